"""Telling measurements from the values that stand for their absence."""

from collections.abc import Sequence
from typing import Literal

import numpy as np

from mvmiss.cubes.cube import Source
from mvmiss.errors import InputError

NoData = float | Sequence[float] | Literal["none"] | None
_HUGE = 1e30  # beyond this only the sign counts: headers round such values, and float32 may not hold them
_USUAL = (-9999, -32768, -32767, -99999, 32767, 65535)


def declare(source: Source, nodata: NoData) -> None:
    """Add the user's nodata values to the file's. Unless told "none", refuse values that look like undeclared ones."""
    if isinstance(nodata, str):
        if nodata.lower() != "none":
            raise InputError(f"nodata must be a number or 'none', not {nodata!r}.")
        return
    source.nodata += np.atleast_1d(np.asarray([] if nodata is None else nodata, float)).tolist()
    _refuse_undeclared(source)


def measurements(source: Source, rows: slice) -> np.ndarray:
    """A fresh array of those rows, in a float type that holds the stored values exactly, with NaN where missing."""
    stored = source.read(rows)
    if stored.dtype.kind not in "biuf":
        raise InputError(f"{source.name} holds values of type {stored.dtype}, but a cube needs real numbers.")
    values = np.array(np.ma.getdata(stored), np.result_type(stored.dtype, np.float32), order="C")
    if np.ma.is_masked(stored):
        values[np.ma.getmaskarray(stored)] = np.nan
    for marker in source.nodata:
        if abs(marker) > _HUGE:
            values[values > _HUGE if marker > 0 else values < -_HUGE] = np.nan
        elif not np.isnan(marker):
            values[values == values.dtype.type(marker)] = np.nan
    if np.isinf(values).any():
        raise InputError(f"{source.name} holds infinities. If they mark missing entries, set them to NaN.")
    return values


def _refuse_undeclared(source: Source) -> None:
    suspects: set[float] = set()
    low, high = np.inf, -np.inf
    for rows in source.strips():
        values = measurements(source, rows)
        for extreme in (np.fmin, np.fmax):
            while (end := float(extreme.reduce(values, None))) in _USUAL or abs(end) > _HUGE:
                suspects.add(end)
                values[(np.abs(values) > _HUGE) if abs(end) > _HUGE else values == end] = np.nan
            low, high = np.fmin(low, end), np.fmax(high, end)
    for value in sorted(suspects):
        # A high value may be a saturated detector, so it must lie much further out than a negative one.
        if abs(value) > _HUGE or value < low - (high - low) / 10 or value > high + 3 * (high - low) > -np.inf:
            shown = f"{value:.2g}" if abs(value) > _HUGE else f"{value:g}"
            raise InputError(
                f"{source.name} holds {shown}, far from all other values, but does not declare it as nodata. "
                f"If it marks missing entries, pass --nodata {shown} (nodata={shown}); if it is a measurement, "
                "--nodata none (nodata='none')."
            )

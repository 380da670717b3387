"""Telling measurements from the values that stand for their absence."""

from collections.abc import Iterable, Sequence
from typing import Literal

import numpy as np

from mvmiss.base.errors import InputError
from mvmiss.cubes.cube import Source

NoData = float | Sequence[float] | Literal["none"] | None
_HUGE = 1e34  # beyond this only the sign counts: headers round such values, and float32 may not hold them
_SATURATED = (32767, 65535)
_USUAL = np.array(
    [
        *(-999, -999.9, -9999, -9999.9, -99999, -999999, -32768, -32767, -(2**31)),
        *(9999, 99999, 999999, 2**31, 2**32, *_SATURATED),
        *(sign * 10.0**power for sign in (-1, 1) for power in range(10, 35)),
    ],
    np.float32,
)
"""What products put where they have no measurement, compared in single precision."""


def declare(source: Source, nodata: NoData) -> None:
    """Add the user's nodata values to the file's. Unless told "none", refuse values that look like undeclared ones."""
    if isinstance(nodata, str) and nodata.lower() == "none":
        return
    try:
        given = np.ravel(np.asarray([] if nodata is None else nodata, float)).tolist()
    except (TypeError, ValueError):
        raise InputError(f"nodata must be a number, several, or 'none', not {nodata!r}.") from None
    source.nodata = source.nodata + given
    suspects, low, high = _extremes(source)
    if low < 0 and (fill := _fill_spectrum(source)) is not None:
        if not any(np.isclose(fill, marker, rtol=1e-5, atol=0).any() for marker in source.nodata):
            raise _undeclared(source, float(fill[0]), f"one repeated spectrum that starts with {fill[0]:g}")
        source.fill_spectrum = fill
        suspects, low, high = _extremes(source)
    for value in sorted(suspects):
        if _is_far(value, low, high):
            raise _undeclared(source, value, _shown(value))


def measurements(source: Source, rows: slice, *, to_read: bool = False) -> np.ndarray:
    """A fresh array of those rows, in a float type that holds the stored values exactly, with NaN where missing.

    If it is only `to_read`, it may be a read-only view of the source's own array.
    """
    stored = source.read(rows)
    if stored.dtype.kind not in "biuf":
        raise InputError(f"{source.name} holds values of type {stored.dtype}, but a cube needs real numbers.")
    markers = [marker for marker in source.nodata if not np.isnan(marker)]
    has_only_nan = source.fill_spectrum is None and not np.ma.is_masked(stored) and not markers
    convert = np.asarray if to_read and has_only_nan else np.array
    values = convert(np.ma.getdata(stored), np.result_type(stored.dtype, np.float32), order="C").view()
    if source.fill_spectrum is not None:
        values[(values == source.fill_spectrum).all(2)] = np.nan
    if np.ma.is_masked(stored):
        values[np.ma.getmaskarray(stored)] = np.nan
    if markers:
        values[is_marker(values, markers)] = np.nan
    if np.isinf(values).any():
        raise InputError(f"{source.name} holds infinities. If they mark missing entries, pass --nodata inf or -inf.")
    values.flags.writeable = not to_read
    return values


def is_marker(values: np.ndarray, markers: Iterable[float]) -> np.ndarray:
    found = np.zeros(values.shape, bool)
    for marker in markers:
        if abs(marker) > _HUGE:
            found |= values > _HUGE if marker > 0 else values < -_HUGE
        else:  # a marker keeps the rounding of single precision when its cube is converted to double
            found |= (values == marker) | (values == np.float32(marker))
    return found


def _extremes(source: Source) -> tuple[set[float], float, float]:
    """The usual markers at either end of the values, and the range of all the others."""
    suspects: set[float] = set()
    low, high = np.inf, -np.inf
    for rows in source.strips():
        values = measurements(source, rows)
        for extreme in (np.fmin, np.fmax):
            while abs(end := float(extreme.reduce(values, None))) > _HUGE or np.float32(end) in _USUAL:
                suspects.add(end)
                values[is_marker(values, [end])] = np.nan
            low, high = np.fmin(low, end), np.fmax(high, end)
    return suspects, low, high


def _is_far(value: float, low: float, high: float) -> bool:
    """Whether a usual marker lies clearly outside the range of the other values."""
    if low > high:  # there are no others
        return abs(value) > _HUGE
    if value < low:
        return value < low - (high - low) / 10 or value < 2 * min(low, 0)
    # The top of an integer type may be a saturated detector, so it must lie much further out.
    return value > high + (3 if value in _SATURATED else 0.5) * (high - low)


def _fill_spectrum(source: Source) -> np.ndarray | None:
    """A fill that was scaled band by band: a spectrum far below the others, negative throughout, repeated exactly."""
    lowest, repeats, fill = 0.0, 0, None
    others = [np.inf, -np.inf]
    for rows in source.strips():
        values = measurements(source, rows)
        level = np.fmax.reduce(values, 2)  # a pixel's highest value
        if np.count_nonzero(~np.isnan(level)) == 0:
            continue
        pixel = np.unravel_index(np.nanargmin(level), level.shape)
        if level[pixel] < lowest:
            others[0] = min(others[0], lowest if repeats else np.inf)
            lowest, repeats, spectrum = level[pixel], 0, values[pixel]
            fill = np.array(np.ma.getdata(source.read(rows))[pixel], values.dtype)
        if fill is not None:
            same = level == lowest
            same[same] = ((values[same] == spectrum) | np.isnan(spectrum)).all(1)
            repeats += int(same.sum())
            level[same] = np.nan
        others = [np.fmin(others[0], np.fmin.reduce(level, None)), np.fmax(others[1], np.fmax.reduce(level, None))]
    if fill is None or repeats < 2 or len(np.unique(fill)) < 2 or not (fill < 0).all():
        return None
    return fill if lowest < others[0] - (others[1] - others[0]) / 10 else None


def _shown(value: float) -> str:
    if abs(value) > _HUGE:
        return f"{value:.2g}"
    return f"{value:.0f}" if value % 1 == 0 and abs(value) < 1e10 else f"{value:g}"


def _undeclared(source: Source, value: float, what: str) -> InputError:
    return InputError(
        f"{source.name} holds {what}, far from all other values, but does not declare it as nodata. "
        f"If it marks missing entries, pass --nodata {_shown(value)} (nodata={_shown(value)}); if it is a measurement, "
        "--nodata none (nodata='none')."
    )

"""Completing a scene: what may be filled, tile by tile, from memory to memory or file to file."""

import inspect
import math
import warnings
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from mvmiss.compute import progress, run_all
from mvmiss.cubes import gaps, tiling
from mvmiss.cubes.colour import Preview
from mvmiss.cubes.completion import LOCAL, METHODS
from mvmiss.cubes.completion.solution import Solution
from mvmiss.cubes.cube import Cube, Report, Source, size_text
from mvmiss.cubes.nodata import NoData, measurements
from mvmiss.cubes.reading import open_cube, wrap
from mvmiss.cubes.sampling import Mosaic
from mvmiss.cubes.survey import survey
from mvmiss.cubes.writing import files_of, writer
from mvmiss.errors import InputError, listing
from mvmiss.files import AnyPath, protect

MOST_UNTILED, MOST_KNNI_PIXELS = 2**28, 2**19


class NotConverged(UserWarning):
    """A solver stopped at its limit of iterations."""


def complete(cube: Cube | ArrayLike, method: str = "auto", *, nodata: NoData = None, **settings: Any) -> Cube:
    """Fill the missing entries of a rows × columns × bands cube, which are NaN, masked or equal to `nodata`.

    Observed values come back unchanged. The result's `filled` marks the estimates, and its `report` says how the
    method fared. `settings` are those of `Completion`.
    """
    job = Completion(wrap(cube, nodata), method, **settings)
    values, filled = np.empty(job.source.shape, job.scene.dtype), np.empty(job.source.shape, bool)
    for rows, part, flags in job.strips():
        values[rows], filled[rows] = part, flags
    if not job.report.converged:
        warnings.warn(f"'{method}' stopped after {job.report.iterations} iterations, unconverged.", NotConverged, 2)
    return Cube(values, job.source.metadata, filled, job.report)


def complete_file(
    path: AnyPath,
    output: AnyPath,
    method: str = "auto",
    *,
    variable: str | None = None,
    nodata: NoData = None,
    mosaic: Mosaic | str | None = None,
    picture: AnyPath | None = None,
    uncertainty: AnyPath | None = None,
    **settings: Any,
) -> Report:
    """Like `complete`, from file to file, holding only a row of tiles in memory.

    `picture` names a before-and-after PNG to write, and `uncertainty` a file for the map of expected errors.
    """
    outputs = [*files_of(Path(output)), *(files_of(Path(uncertainty)) if uncertainty else [])]
    if uncertainty and method != "auto":
        raise InputError(f"Only the method 'auto' estimates its uncertainty; '{method}' does not.")
    source = open_cube(path, variable, nodata, mosaic)
    protect(source.files, outputs + ([Path(picture)] if picture else []))
    job = Completion(source, method, **settings)
    preview = Preview(source, job.scene.counts > 0)
    with writer(Path(output), source.shape, job.scene.dtype, source.metadata, record=True) as write:
        for rows, values, filled in job.strips():
            write(rows, values, filled)
            preview.add(rows, values, filled)
    if picture:
        preview.save(Path(picture))
    if uncertainty and job.report.uncertainty is not None:
        plane = job.report.uncertainty[..., None]
        with writer(Path(uncertainty), plane.shape, plane.dtype, source.metadata.place(), record=False) as write:
            write(slice(0, len(plane)), plane, None)
    return job.report


class Completion:
    """One scene's completion.

    Bands with no observation stay empty unless `fill_bands`, which interpolates them along the spectrum, and the
    scene's border stays empty unless `fill_border`. `tile` caps a tile's side. Other options go to the method.
    """

    def __init__(
        self,
        source: Source,
        method: str,
        *,
        seed: int = 0,
        fill_bands: bool = False,
        fill_border: bool = False,
        tile: int | None = None,
        **options: Any,
    ) -> None:
        _check(source, method, options)
        height, width, bands = source.shape
        self.source, self.fill_bands = source, fill_bands
        self.call = {"method": method, "seed": seed, "options": options}
        side = tile if method in LOCAL else max(height, width)
        self.down, self.across = (tiling.spans(length, bands, side) for length in (height, width))
        self.scene = survey(source, tiled=len(self.down) * len(self.across) > 1)
        self.border = np.zeros((height, width), bool) if fill_border else gaps.border(self.scene.seen)
        self.report = Report(method)
        self._variance = np.zeros((height, width), np.float32)
        self._odd_pixels = 0

    def strips(self) -> Iterator[tuple[slice, np.ndarray, np.ndarray]]:
        """Yield finished rows, top to bottom, with their values and filled flags. Then `report` is whole."""
        height, width, bands = self.source.shape
        total = len(self.down) * len(self.across)
        solutions = iter(progress(run_all(_solve, self._tiles()), "Completing tiles", total))
        carried, energy, gaps_per_pixel = None, 0.0, np.zeros((height, width), np.int16)
        for rows in self.down:
            estimate = np.zeros((rows.stop - rows.start, width, bands), self.scene.dtype)
            if carried is not None:
                estimate[: tiling.OVERLAP] = carried
            for columns in self.across:
                self._blend(next(solutions), rows, columns, estimate[:, columns])
            end = rows.stop if rows.stop == height else rows.stop - tiling.OVERLAP
            carried = estimate[end - rows.start :].copy()
            step = self.source.strips()[0].stop
            for top in range(rows.start, end, step):
                done = slice(top, min(top + step, end))
                values, filled = self._finish(done, estimate[top - rows.start : done.stop - rows.start])
                gaps_per_pixel[done] = np.count_nonzero(filled & (self.scene.counts > 0), 2)
                energy += float(np.square(np.nan_to_num(values), dtype=float).sum())
                yield done, values, filled | self.source.filled(done).astype(bool) if self.source.filled else filled
        next(solutions, None)
        if self.report.method == "auto":
            self._estimate_error(gaps_per_pixel, energy)

    def _tiles(self) -> Iterator[dict[str, Any]]:
        for rows in self.down:
            strip = measurements(self.source, rows)
            for columns in self.across:
                wanted = (np.isnan(strip[:, columns]) & (self.scene.counts > 0)).any(2) & ~self.border[rows, columns]
                yield {"tile": strip[:, columns].copy(), "needed": bool(wanted.any()), **self.call}
            del strip

    def _blend(self, solution: Solution, rows: slice, columns: slice, estimate: np.ndarray) -> None:
        height, width, _ = self.source.shape
        unseen = np.flatnonzero(np.isnan(solution.values[0, 0]) & (self.scene.counts > 0))
        if len(unseen):
            solution.values[..., unseen] = self.scene.overview(rows, columns, unseen)
        weights = np.outer(tiling.fade(rows, height), tiling.fade(columns, width))
        estimate += solution.values * weights[..., None]
        self._variance[rows, columns] += weights * (np.nan if solution.uncertainty is None else solution.uncertainty**2)
        self._odd_pixels += solution.choices.get("odd pixels", 0)
        self.report.iterations = max(self.report.iterations, solution.iterations)
        self.report.converged &= solution.converged
        self.report.choices = solution.choices or self.report.choices

    def _finish(self, rows: slice, estimate: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        values, live = measurements(self.source, rows), self.scene.counts > 0
        filled = np.isnan(values)
        missing = np.count_nonzero(filled)
        filled &= ~self.border[rows, :, None] & (live | self.fill_bands)
        np.copyto(values, estimate, where=filled)
        if self.fill_bands and not live.all():
            values[..., ~live] = values[..., live] @ _across_bands(live, self.source.metadata.wavelengths)
        self.report.filled += int(np.count_nonzero(filled))
        self.report.left_empty += int(missing - np.count_nonzero(filled))
        return values, filled

    def _estimate_error(self, gaps_per_pixel: np.ndarray, energy: float) -> None:
        report, scene = self.report, self.scene
        variance = np.where(self.border, np.float32("nan"), np.where(gaps_per_pixel > 0, self._variance, 0))
        report.uncertainty = np.sqrt(variance)
        judged = int(gaps_per_pixel[~np.isnan(variance)].sum())
        if judged:
            squares = float(np.nansum(variance * gaps_per_pixel, dtype=float))
            report.rmse, report.relative_error = math.sqrt(squares / judged), math.sqrt(squares / (energy or 1))
        if unjudged := int(gaps_per_pixel.sum()) - judged:
            report.relative_error = None
            report.caveats.append(f"No error estimate applies to {unjudged:,} entries, as inside large holes.")
        if judged and not scene.scattered:
            shape = "form a mosaic" if scene.periodic else "are not scattered at random"
            report.caveats.append(f"The gaps {shape}, unlike the held-out entries, so the true error may be higher.")
        if judged and self._odd_pixels:
            report.caveats.append(
                f"{self._odd_pixels} pixels fit nothing around them; their share of the error is rough."
            )
        if self.fill_bands and not scene.counts.all():
            report.caveats.append("No error estimate applies to the bands that had no observation.")


def _check(source: Source, method: str, options: dict[str, Any]) -> None:
    if method not in METHODS:
        raise InputError(f"There is no method {method!r}. Choose from {listing(METHODS, 20)}.")
    if unknown := set(options) - set(inspect.signature(METHODS[method]).parameters):
        raise InputError(f"The method {method!r} has no option {listing(unknown)}.")
    too_many_pixels = method == "knni" and math.prod(source.shape[:2]) > MOST_KNNI_PIXELS
    if too_many_pixels or (method not in LOCAL and math.prod(source.shape) > MOST_UNTILED):
        raise InputError(f"{source.name} ({size_text(source.shape)}) is too large for {method!r}. Use 'auto'.")


def _solve(tile: np.ndarray, needed: bool, method: str, seed: int, options: dict[str, Any]) -> Solution:
    """Run a method on the bands that the tile has, scaled to order 1. Its other bands come back as NaN."""
    peaks = np.fmax.reduce(np.abs(tile), (0, 1))
    live = ~np.isnan(peaks)
    if not needed or not live.any():
        return Solution(np.where(live, np.nan_to_num(tile), np.nan), iterations=0)
    unit = 2.0 ** math.frexp(peaks[live].max())[1]  # a power of two, so that copied values stay exact
    part = tile if live.all() else tile[..., live]
    solution = METHODS[method](np.ascontiguousarray(part / unit, np.float32), seed, **options)
    if live.all():
        np.multiply(solution.values, unit, out=tile, dtype=tile.dtype)
    else:
        tile[..., live] = solution.values.astype(tile.dtype) * unit
    return replace(
        solution, values=tile, uncertainty=None if solution.uncertainty is None else solution.uncertainty * unit
    )


def _across_bands(live: np.ndarray, wavelengths: list[float] | None) -> np.ndarray:
    """The live × empty matrix that interpolates linearly along the spectrum, and holds the ends level."""
    place = np.array(wavelengths if wavelengths and len(set(wavelengths)) == len(live) else range(len(live)), float)
    order = place[live].argsort()
    return np.array([np.interp(place[~live], place[live][order], one[order]) for one in np.eye(len(order))])

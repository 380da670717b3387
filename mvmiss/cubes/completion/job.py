"""One scene's completion, a row of tiles at a time."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial

import numpy as np

from mvmiss.base.devices import Seed, as_seed
from mvmiss.base.errors import InputError, listing
from mvmiss.base.parallel import run_all
from mvmiss.base.progress import progress
from mvmiss.cubes.completion import gaps, tiling
from mvmiss.cubes.completion.empty_bands import interpolate_empty_bands
from mvmiss.cubes.completion.guides import GuideReader
from mvmiss.cubes.completion.methods import LOCAL, Method, check_option
from mvmiss.cubes.completion.methods.solution import Solution
from mvmiss.cubes.completion.stated_error import ErrorTally
from mvmiss.cubes.completion.survey import Survey
from mvmiss.cubes.cube import Cube, Report, Source
from mvmiss.cubes.io.nodata import measurements

FEWEST_TESTED, ALWAYS_TESTED = 3, 30  # observations of a band; between the two, it needs a tenth of the usual count


class Job:
    """The parameters are those of `complete`, with the guides on the source's grid."""

    def __init__(
        self,
        source: Source,
        method: Method,
        seed: Seed = 0,
        fill_bands: bool = False,
        fill_border: bool = False,
        tile: int | None = None,
        guides: Sequence[Source] = (),
    ) -> None:
        method.check_size(source.name, source.shape)
        if tile is not None:
            check_option("tile", tile)
        if guides and not method.is_auto:
            raise InputError(f"Only the method 'auto' takes a guide; '{method.name}' does not.")
        height, width, bands = source.shape
        self.source, self.method, self.seed, self.fill_bands = source, method, as_seed(seed), fill_bands
        in_tiles = tile is not None if method.is_own else method.name in LOCAL
        side = tile if in_tiles else max(height, width)
        self.down, self.across = tiling.spans(height, bands, side), tiling.spans(width, bands, side)
        self.survey = Survey(source, *([span.start for span in spans] for spans in (self.down, self.across)))
        self.live = self.survey.counts > 0
        if not self.live.any():
            raise InputError(f"{source.name} has no observed entry, so there is nothing to complete it from.")
        self.border = np.zeros((height, width), bool) if fill_border else gaps.border(self.survey.seen, source.masked)
        readers = [GuideReader(guide) for guide in guides]
        self.notes = [*source.notes, *(reader.note for reader in readers)]
        self.report = Report(method.name, notes=list(self.notes))
        self._auto = None
        if method.scenewide and self.survey.counts[self.live].min() < height * width - np.count_nonzero(self.border):
            spans = self.down, self.across
            self._auto = method.scenewide(source, self.survey, spans, self.border, readers, self.seed, method.fast)
        self._errors = None
        if method.is_auto and not method.fast:
            self._errors = ErrorTally((height, width), self._auto.units.unit if self._auto else 1.0)

    def whole(self) -> Cube:
        values, filled = np.zeros(self.source.shape, self.survey.dtype), np.empty(self.source.shape, bool)
        for rows, _, flags in self.strips(values):
            filled[rows] = flags
        return Cube(values, self.source.metadata, filled, self.report)

    def strips(self, into: np.ndarray | None = None) -> Iterator[tuple[slice, np.ndarray, np.ndarray]]:
        """Yield finished rows, top to bottom, with their values and filled flags. Then `report` is whole.

        The values are built up `into` zeros of the scene's shape, if given. Otherwise later rows overwrite them.
        """
        step, counts = self.source.strips()[0].stop, self.survey.counts
        untested = counts < np.clip(np.median(counts[self.live]) / 10, FEWEST_TESTED, ALWAYS_TESTED)
        for rows, estimate in self._estimates(into):
            for top in range(rows.start, rows.stop, step):
                strip = slice(top, min(top + step, rows.stop))
                values = estimate[top - rows.start : strip.stop - rows.start]
                filled = self._merge(strip, values)
                if self._errors:
                    self._errors.add_strip(strip, values, filled & self.live & ~self.survey.junk, untested)
                if self.source.filled:
                    filled |= self.source.filled(strip).astype(bool)
                yield strip, values, filled
        self._finish_report()

    def _finish_report(self) -> None:
        if not self.report.filled:
            self.report.notes.append(self.survey.why_nothing_was_filled(self.report.left_empty > 0))
        if not self.method.is_auto:
            return
        if self._errors:
            self._errors.state(self.report, self.border, self.survey.dtype)
        else:
            self.report.caveats.append("The fast form makes no trial, so it states no error.")
        if self.fill_bands and not self.live.all():
            self.report.caveats.append("No error is stated for the bands that had no observation.")
        if self._auto and self.survey.junk.any():
            self.report.junk_bands = (np.flatnonzero(self.survey.junk) + 1).tolist()
            self.report.caveats.append(
                f"Only noise is in the bands {listing(self.report.junk_bands, 100)} (counted from 1). Their gaps got "
                "the band's mean, and the stated error leaves them out."
            )

    def _estimates(self, into: np.ndarray | None) -> Iterator[tuple[slice, np.ndarray]]:
        """Each row of tiles, blended, less the rows that the next one still adds to."""
        height, width, bands = self.source.shape
        solutions = iter(
            progress(
                run_all(self._tasks(), threads=self.method.is_auto),
                "Completing tiles",
                len(self.down) * len(self.across),
            )
        )
        overlap = np.zeros((0, width, bands))
        tallest = max(rows.stop - rows.start for rows in self.down)
        room = np.zeros((tallest, width, bands), self.survey.dtype) if into is None else into
        for rows in self.down:
            estimate = room[: rows.stop - rows.start] if into is None else room[rows]
            if rows.start and into is None:  # the room still holds the last row of tiles
                estimate[:] = 0
            estimate[: len(overlap)] = overlap
            for columns in self.across:
                if solution := next(solutions):
                    self._blend(solution, rows, columns, estimate[:, columns])
            end = height if rows.stop == height else rows.stop - tiling.OVERLAP
            overlap = estimate[end - rows.start :].copy()
            yield slice(rows.start, end), estimate
        next(solutions, None)  # closes the bar and the cluster's client

    def _tasks(self) -> Iterator[Callable[[], Solution | None]]:
        for row, rows in enumerate(self.down):
            if self._auto:
                yield from self._auto.tasks(row)
                continue
            strip = measurements(self.source, rows)
            for columns in self.across:
                tile = strip[:, columns].copy()
                wanted = (np.isnan(tile) & self.live).any(2) & ~self.border[rows, columns]
                if not wanted.any():
                    yield _nothing
                elif self.survey.seen[rows, columns].any():
                    yield partial(self.method.solve, tile, self.seed)
                else:
                    yield partial(Solution, tile, iterations=0)
            del strip

    def _blend(self, solution: Solution, rows: slice, columns: slice, estimate: np.ndarray) -> None:
        height, width, _ = self.source.shape
        weights = np.outer(tiling.fade(rows, height), tiling.fade(columns, width))
        values = self._auto.in_all_bands(solution.values) if self._auto else solution.values
        if not self._auto and len(unseen := np.flatnonzero(np.isnan(values[0, 0]) & self.live)):
            values[..., unseen] = self.survey.overview(rows, columns, unseen)
        fading = weights < 1
        values[fading] *= weights[fading, None].astype(estimate.dtype)
        estimate += values
        if self._errors:
            self._errors.add_tile(solution, rows, columns, weights)
        self.report.iterations = max(self.report.iterations, solution.iterations)
        self.report.converged &= solution.converged
        self.report.choices = solution.choices or self.report.choices

    def _merge(self, rows: slice, estimate: np.ndarray) -> np.ndarray:
        """Put back the measurements, and the gaps that are to stay. Return where the estimate remains."""
        values = measurements(self.source, rows, to_read=True)
        filled = np.isnan(values)
        missing = np.count_nonzero(filled)
        filled[self.border[rows]] = False
        if not self.fill_bands:
            filled[..., ~self.live] = False
        np.copyto(estimate, values, where=~filled)
        if self.fill_bands:
            interpolate_empty_bands(estimate, self.live, self.source.metadata.wavelengths)
        self.report.filled += int(np.count_nonzero(filled))
        self.report.left_empty += int(missing - np.count_nonzero(filled))
        return filled


def _nothing() -> None:
    """For a tile with nothing to fill."""

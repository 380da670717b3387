"""What the default method learns from the whole scene before it fills any tile: one trial, and spectra from afar."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial

import numpy as np
from scipy import ndimage

from mvmiss.base.parallel import run_all
from mvmiss.cubes.completion.guides import GuideReader
from mvmiss.cubes.completion.methods.auto import mosaic_filter, quick, steps, trial
from mvmiss.cubes.completion.methods.auto.mosaic_filter import MosaicFilter
from mvmiss.cubes.completion.methods.auto.partial import SAMPLE, fullest
from mvmiss.cubes.completion.methods.auto.steps import Lessons, Tile
from mvmiss.cubes.completion.methods.solution import Solution
from mvmiss.cubes.completion.survey import Survey
from mvmiss.cubes.completion.units import Units
from mvmiss.cubes.cube import Source
from mvmiss.cubes.io.nodata import measurements

TRIAL_TILES = 12  # whose gaps are copied; a tile with many gaps may serve several times
DEEP = 32, 96  # pixels into a hole between which a tile's own fill gives way to the whole scene's
FEW_SEEN = 0.02  # of a tile's pixels; so few teach it less than the rest of the scene does

Place = tuple[int, int]


class Scenewide:
    """It works on the `bands` that are neither empty nor junk."""

    def __init__(
        self,
        source: Source,
        survey: Survey,
        spans: tuple[list[slice], list[slice]],
        border: np.ndarray,
        guides: list[GuideReader],
        seed: int,
        fast: bool,
    ) -> None:
        self.source, self.survey, self.border, self.guides, self.seed = source, survey, border, guides, seed
        self.down, self.across = spans
        self.bands = np.flatnonzero((survey.counts > 0) & ~survey.junk)
        self.units = Units.of(survey.low[self.bands], survey.high[self.bands], survey.dtype)
        self.is_tiled = len(self.down) * len(self.across) > 1
        self.lessons: Lessons = {}
        self.spectra: dict[Place, np.ndarray] = {}
        self._lent: dict[Place | None, np.ndarray] = {}
        self.fast, self._filter = fast, self._mosaic_filter() if fast else None
        if self.is_tiled and not self._filter:
            self._run_trial()

    def tasks(self, row: int) -> Iterator[Callable[[], Solution]]:
        """For a row of tiles. Each solution is in the scene's `units`."""
        for column, tile in enumerate(self._tiles(row, self.across)):
            rows, columns = self.down[row], self.across[column]
            tile.elsewhere = self._elsewhere((row, column))
            if self._filter:
                task = partial(self._filter.apply, tile.cube, (rows.start, columns.start))
            elif self.fast:
                task = partial(quick.fill, tile, self.seed)
            else:
                task = partial(steps.fill, tile, self.lessons, self.seed)
            seen = self.survey.seen[rows, columns]
            if self.is_tiled and (share := _share_from_afar(seen) * ~tile.border).any():
                overview = self.units.scaled(self.survey.overview(rows, columns, self.bands))
                task = partial(_with_fill_from_afar, task, tile, share, overview, self.seed)
            yield task

    def in_all_bands(self, estimate: np.ndarray) -> np.ndarray:
        """A solution in the scene's own units. A band with no negative measurement gets no negative estimate."""
        values = self.units.unscaled(estimate)
        floors = np.where(self.survey.low[self.bands] < 0, -np.inf, 0).astype(values.dtype)
        np.maximum(values, np.tile(floors, (values.shape[1], 1)), out=values)  # a whole row at a time is quicker
        if len(self.bands) == self.source.shape[2]:
            return values
        everything = np.empty((*values.shape[:2], self.source.shape[2]), values.dtype)
        everything[:] = self.survey.means
        everything[..., self.bands] = values
        return everything

    def _mosaic_filter(self) -> MosaicFilter | None:
        height, width = self.source.shape[:2]
        if not (cell := mosaic_filter.cell_of(self.survey.sample, (height, width))):
            return None
        columns = np.r_[tuple(mosaic_filter.windows(width, cell[1]))]
        strips = (measurements(self.source, rows, to_read=True) for rows in mosaic_filter.windows(height, cell[0]))
        samples = [strip[:, columns] for strip in strips]
        return MosaicFilter.fit(self.units.scaled(np.vstack(samples).take(self.bands, 2)), cell, self.seed)

    def _tiles(self, row: int, across: list[slice]) -> Iterator[Tile]:
        rows = self.down[row]
        strip = measurements(self.source, rows, to_read=True)
        guides = [guide.tiles(rows, across) for guide in self.guides]
        for columns, *own_guides in zip(across, *guides, strict=True):
            cube = strip[:, columns] if len(self.bands) == strip.shape[2] else strip[:, columns].take(self.bands, 2)
            yield Tile(self.units.scaled(cube), self.survey.is_sparse, self.border[rows, columns], own_guides)

    def _tile(self, place: Place) -> Tile:
        return next(self._tiles(place[0], [self.across[place[1]]]))

    def _elsewhere(self, place: Place) -> np.ndarray | None:
        """No tile gets its own spectra back, as they would show a trial what it has hidden."""
        key = place if place in self.spectra else None
        others = [spectra for other, spectra in self.spectra.items() if other != key]
        if others and key not in self._lent:
            pool = np.vstack(others)
            self._lent[key] = pool[fullest(pool, len(self.bands), SAMPLE, np.random.default_rng(self.seed))]
        return self._lent.get(key)

    def _run_trial(self) -> None:
        """Tiles with gaps give their shapes, in proportion to what they lack, to the nearest that have those bands."""
        places = [(row, column) for row in range(len(self.down)) for column in range(len(self.across))]
        observed = self.survey.tile_counts[..., self.bands].reshape(len(places), -1)
        in_holes, in_bands = self._shaped_entries(observed)
        pairs = []
        for lacking in in_holes, in_bands:
            for donor in _in_proportion(lacking.sum(1), trial.FEWEST_COPIES if self.survey.is_sparse else TRIAL_TILES):
                fitness = observed @ (lacking[donor] / lacking[donor].sum())
                distances = np.square(np.subtract(places, places[donor])).sum(1)
                host = np.where(fitness >= fitness.max() / 2, distances, np.inf).argmin()
                pairs.append((places[donor], places[host]))
        if not pairs:
            return

        lenders = {host for _, host in pairs}
        for band in range(len(self.bands)):
            if max(observed[places.index(place), band] for place in lenders) < observed[:, band].max() / 2:
                lenders.add(places[observed[:, band].argmax()])
        lent = run_all((partial(_spectra_of, self._tile(place), self.seed) for place in sorted(lenders)), threads=True)
        self.spectra = dict(zip(sorted(lenders), lent, strict=True))
        if self.fast:
            return
        trials = run_all((self._trial_task(*pair, number) for number, pair in enumerate(pairs)), threads=True)
        self.lessons = steps.learn(records for some in trials for records in some)

    def _shaped_entries(self, observed: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Tiles × bands: about how many entries are missing in holes, and in pixels that have other bands."""
        tops, lefts = self.survey.tops, self.survey.lefts

        def per_tile(plane: np.ndarray) -> np.ndarray:
            return np.vstack([np.add.reduceat(part.sum(0), lefts) for part in np.split(plane, tops[1:])]).reshape(-1, 1)

        seen, empty = per_tile(self.survey.seen), per_tile(~self.survey.seen & ~self.border)
        if not self.survey.is_sparse:
            return np.broadcast_to(empty, observed.shape), seen - observed
        # Chance leaves entries empty all over a sparse scene. Only a tile far below the best has a gap with a shape;
        # smaller ones get a trial in their own tile.
        expected = (seen + empty) * (observed / np.maximum(seen + empty, 1)).max(0)
        return np.zeros(observed.shape), np.where(observed < expected / 2 - 3 * expected**0.5, expected - observed, 0)

    def _trial_task(self, donor: Place, host: Place, number: int) -> Callable[[], list[steps.Records]]:
        tile = replace(self._tile(host), elsewhere=self._elsewhere(host))
        giver = tile if donor == host else self._tile(donor)
        real_gaps = trial.fitted_to(giver.shaped_gaps() & ~giver.border[..., None], tile.cube.shape)
        return partial(steps.try_copies, tile, real_gaps, 1, self.seed + number)


def _in_proportion(amounts: np.ndarray, count: int) -> list[int]:
    """Indices at even steps through the amounts' running total."""
    steps_along = (np.arange(count) + 0.5) / count
    return np.searchsorted(amounts.cumsum() / amounts.sum(), steps_along).tolist() if amounts.any() else []


def _spectra_of(tile: Tile, seed: int) -> np.ndarray:
    cube = tile.with_guides(steps.fill_scattered(tile, tile.shaped_gaps(), seed)[0])
    spectra = cube.reshape(-1, cube.shape[2])
    return spectra[fullest(spectra, tile.cube.shape[2], SAMPLE, np.random.default_rng(seed))]


def _share_from_afar(seen: np.ndarray) -> np.ndarray:
    if seen.all() or ndimage.maximum_filter(seen, DEEP[0]).all():
        return np.zeros(seen.shape)
    if seen.mean() < FEW_SEEN:
        return np.interp(ndimage.distance_transform_edt(~seen), (1, DEEP[0]), (0, 1)) if seen.any() else 1.0 - seen
    return np.interp(ndimage.distance_transform_edt(~seen), DEEP, (0, 1))


def _with_fill_from_afar(
    own: Callable[[], Solution], tile: Tile, share: np.ndarray, overview: np.ndarray, seed: int
) -> Solution:
    """Deep in a hole: the scene's overview or, where a guide is clear, what it stands for in the other tiles."""
    solution, bands = own(), tile.cube.shape[2]
    estimate, variance = overview, np.full(share.shape, np.nan)
    if tile.elsewhere is not None:
        variance[:] = np.nanmean(np.square(tile.elsewhere - np.nanmean(tile.elsewhere, 0))[:, :bands])
        is_clear = ~np.isnan(tile.with_guides(tile.cube)[..., bands:]).all(2)
        if (guided := is_clear & (share > 0)).any():
            proposal = steps.from_other_bands(tile, tile.cube, guided, seed)
            estimate[guided], variance[guided] = proposal.first, proposal.evidence[:, 1]
    share = np.where(np.isnan(solution.values).any(2) & (share > 0), 1, share)
    own_variance = np.where(share < 1, np.nan if solution.uncertainty is None else np.square(solution.uncertainty), 0)
    uncertainty = np.sqrt(np.where(share > 0, own_variance + share * (variance - own_variance), own_variance))
    values = np.nan_to_num(solution.values)
    return replace(solution, values=values + share[..., None] * (estimate - values), uncertainty=uncertainty)

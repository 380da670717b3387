"""The default method on one tile: scattered entries first, then pixels that lack bands, then holes.

A trial takes the same steps with further entries hidden, so nothing that it judges can have reached the fill.
"""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field, replace
from functools import partial as bind

import numpy as np

from mvmiss.base.parallel import side_by_side
from mvmiss.cubes.completion import gaps
from mvmiss.cubes.completion.methods.auto import holes, partial, stages, trial
from mvmiss.cubes.completion.methods.auto.guided import Guide
from mvmiss.cubes.completion.methods.auto.trial import Lesson, Proposal, Record
from mvmiss.cubes.completion.methods.solution import Solution

Lessons = dict[str, Lesson | None]
Records = dict[str, Record]


@dataclass
class Tile:
    cube: np.ndarray
    """Of order 1, with NaN where missing."""
    is_sparse: bool
    border: np.ndarray
    """The pixels that need no fill."""
    guides: list[np.ndarray] = field(default_factory=list)
    """Each one's components, with NaN where it is not clear."""
    elsewhere: np.ndarray | None = None
    """Spectra from other tiles, each followed by the guides' components."""

    def shaped_gaps(self) -> np.ndarray:
        """What is not left to the subspace and its spatial priors."""
        missing = np.isnan(self.cube)
        return gaps.beyond_chance(~missing) if self.is_sparse else missing

    def with_guides(self, cube: np.ndarray) -> np.ndarray:
        return np.dstack([cube, *self.guides]) if self.guides else cube


def auto(cube: np.ndarray, seed: int = 0) -> Solution:
    """A cube with scattered gaps, on its own. `complete` looks at the whole scene first, and calls `fill`."""
    return fill(Tile(cube, True, np.zeros(cube.shape[:2], bool)), {}, seed)


def fill(tile: Tile, lessons: Lessons, seed: int) -> Solution:
    """Kinds of gap that `lessons` does not cover get a trial in this tile."""
    shaped, guide = tile.shaped_gaps(), Guide.of(tile.guides)
    if _kinds(shaped, tile.border) - set(lessons):
        real_gaps = shaped & ~tile.border[..., None]
        count = trial.FEWEST_COPIES if tile.is_sparse else trial.copies_needed(real_gaps)  # each a whole fit, if sparse
        lessons = learn(try_copies(tile, real_gaps, count, seed)) | lessons
    cube, solution = fill_scattered(tile, shaped, seed)
    missing, bands = np.isnan(tile.cube), cube.shape[2]
    variance = np.nan if solution.uncertainty is None else np.square(solution.uncertainty)
    scattered = np.count_nonzero(missing & ~shaped, 2)
    squares = np.where(scattered > 0, variance * scattered, 0).ravel()
    of_totals = [solution.standard_error * np.nansum(squares)]
    for kind, proposal in _proposals(tile, cube, guide, seed):
        lesson, lacking = lessons.get(kind), np.isnan(cube.reshape(-1, bands)[proposal.pixels]).sum(1)
        _enter(cube, proposal, proposal.blend(lesson.weights) if lesson else proposal.first)
        own = lacking * (lesson.variance(proposal.evidence) if lesson else np.nan)
        squares[proposal.pixels] += own
        of_totals.append(lesson.standard_error * own.sum() if lesson else 0)
    uncertainty = np.sqrt(squares.reshape(missing.shape[:2]) / np.maximum(missing.sum(2), 1))
    standard_error = float(np.linalg.norm(of_totals) / (np.nansum(squares) or 1))
    return replace(solution, values=cube, uncertainty=uncertainty, standard_error=standard_error)


def fill_scattered(
    tile: Tile, shaped: np.ndarray, seed: int, solve: Callable[..., Solution] = stages.run_stages
) -> tuple[np.ndarray, Solution]:
    """A copy of the cube in which only the shaped gaps are left."""
    cube = tile.cube.copy()
    scattered = np.isnan(cube) & ~shaped
    if not scattered.any():
        return cube, Solution(cube)
    live = ~np.isnan(cube).all((0, 1))
    bands = slice(None) if live.all() else live
    given, along = np.ascontiguousarray(cube[..., bands]), gaps.long_axes(~np.isnan(cube), shaped)
    solution = solve(given, seed, along=along)
    if clear := [guide for guide in tile.guides if not np.isnan(guide).all()]:
        guided = solve(given, seed, along=along, guides=clear)
        solution = guided if guided.held_out_error < solution.held_out_error else solution
    cube[..., bands] = np.where(scattered[..., bands], solution.values, given)
    return cube, solution


def _kinds(shaped: np.ndarray, border: np.ndarray) -> set[str]:
    empty = shaped.all(2)
    present = {"partial": (shaped.any(2) & ~empty).any(), "holes": (empty & ~border).any()}
    return {kind for kind, found in present.items() if found}


def _proposals(tile: Tile, cube: np.ndarray, guide: Guide | None, seed: int) -> Iterator[tuple[str, Proposal]]:
    """The caller enters each proposal into `cube` before it asks for the next."""
    missing = np.isnan(cube)
    empty = missing.all(2)
    if (lacks_bands := missing.any(2) & ~empty).any():
        yield "partial", from_other_bands(tile, cube, lacks_bands, seed)
    if (wanted := empty & ~tile.border).any() and not empty.all():
        yield "holes", holes.propose(cube, wanted, guide)


def from_other_bands(tile: Tile, cube: np.ndarray, wanted: np.ndarray, seed: int) -> Proposal:
    """The guides count as further bands."""
    return partial.propose(tile.with_guides(cube), wanted, cube.shape[2], tile.elsewhere, seed)


def _enter(cube: np.ndarray, proposal: Proposal, spectra: np.ndarray) -> None:
    flat = cube.reshape(-1, cube.shape[2])
    flat[proposal.pixels] = np.where(np.isnan(flat[proposal.pixels]), spectra, flat[proposal.pixels])


def try_copies(host: Tile, real_gaps: np.ndarray, count: int, seed: int) -> list[Records]:
    """Hide `count` shifted copies of the gaps in the host, one at a time, and record how they are filled."""
    shaped, guide = host.shaped_gaps(), Guide.of(host.guides)
    observed = ~np.isnan(host.cube)

    def try_one(number: int) -> Records:
        rng = np.random.default_rng([seed, number])
        hidden = trial.shifted_copy(real_gaps, ~shaped, rng)
        if not (judged := hidden & observed).any():
            return {}
        without = replace(host, cube=np.where(hidden, np.float32("nan"), host.cube))
        without.border = host.border | _untouched(shaped, shaped | hidden)
        cube, records = fill_scattered(without, shaped | hidden, seed)[0], {}
        for kind, proposal in _proposals(without, cube, guide, seed):
            records[kind] = trial.record(proposal, host.cube, judged, rng)
            _enter(cube, proposal, proposal.first)
        return records

    return list(side_by_side(bind(try_one, number) for number in range(count)))


def _untouched(real_gaps: np.ndarray, all_gaps: np.ndarray) -> np.ndarray:
    """The real holes that no hidden pixel adjoins. A trial need not fill them."""
    real_holes, all_holes = np.asarray(real_gaps.all(2)), np.asarray(all_gaps.all(2))
    return real_holes & ~gaps.connected(all_holes & ~real_holes, all_holes)


def learn(trials: Iterable[Records]) -> Lessons:
    by_kind = defaultdict(list)
    for records in trials:
        for kind, record in records.items():
            by_kind[kind].append(record)
    return {kind: trial.learn(records) for kind, records in by_kind.items()}

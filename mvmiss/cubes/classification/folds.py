"""Folds whose pixels lie as far from their training labels as the map's pixels lie from all labels.

This is k-fold nearest-neighbour distance matching (Linnenbrink et al. 2024), with blocks and whole fields as clusters.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from scipy import ndimage
from scipy.spatial import KDTree
from scipy.stats import wasserstein_distance
from skimage.measure import label as connected_parts

from mvmiss.cubes.classification.components import Components
from mvmiss.cubes.classification.scene import Scene, draw

FOLDS = 5
SAMPLE = 3000  # pixels from which a distribution of distances is taken
LAG = 4  # pixels; a label's outline is often a pixel or two inside its field's
LEAST_PAIRS = 30
OPEN_OUTLINE = 0.135  # on Indian Pines, also noisy or blurred: up to .125 for whole fields, from .14 if blocks cut them
MOST_ALIKE = 0.2  # of unrelated pixels; beyond this a scene shows no edges, and whole fields are the cautious choice
MOST_HOLES = 0.02  # of a field's pixels; with more, its labels are a sample of it
DISTANCE_SHARE = 0.7  # of the map's distances that folds aim at, as they also lose a fifth of the examples
LEAST_TESTED = 0.8  # of the labels that finer folds could test, so that far folds do not cost whole classes


class Folds(NamedTuple):
    groups: np.ndarray
    """For each labelled pixel, the unit that it is held out with."""
    numbers: np.ndarray
    testable: np.ndarray
    """Whether another fold has an observed pixel of its class."""
    distances: np.ndarray
    """From a sample of the testable pixels to their nearest training label."""
    unit: str


def fields_of(labels: np.ndarray) -> np.ndarray:
    """A number from 1 for each connected patch of one class."""
    return connected_parts(labels, connectivity=2).astype(np.int32)


def fills_its_fields(scene: Scene, components: Components, fields: np.ndarray, rng: np.random.Generator) -> bool:
    """Whether the labels end where the ground changes, so that all there is left to map are other fields.

    If a field went on beyond its labels, half of the steps across their outline would be below the median step within.
    If it ended there, only as many would be as among unrelated pixels.
    """
    holes = sum(np.count_nonzero((f[:-2] == f[2:]) & (f[2:] > 0) & (f[1:-1] == 0)) for f in (fields, fields.T))
    if holes > MOST_HOLES * np.count_nonzero(fields):
        return False
    clear = scene.observed & ~ndimage.maximum_filter(fields > 0, 2 * LAG - 3)
    starts = draw((fields > 0) & scene.observed, 4 * SAMPLE, rng).repeat(4, 0)
    ends = starts + LAG * np.tile([(0, 1), (1, 0), (0, -1), (-1, 0)], (len(starts) // 4, 1))
    in_frame = ((ends >= 0) & (ends < scene.frame)).all(1)
    starts, ends = starts[in_frame], ends[in_frame]
    within = (fields[*starts.T] == fields[*ends.T]) & scene.observed[*ends.T]
    across = clear[*ends.T]
    if within.sum() < LEAST_PAIRS or across.sum() < LEAST_PAIRS:
        return bool(within.sum() >= LEAST_PAIRS)

    def steps(first: np.ndarray, second: np.ndarray) -> np.ndarray:
        chosen = rng.permutation(len(first))[:SAMPLE]
        one, other = (components.of(scene.patches(places[chosen])[:, 0, 0]) for places in (first, second))
        return np.square(components.for_edges(one - other)).sum(1)

    usual = np.median(steps(starts[within], ends[within]))
    alike_across = np.mean(steps(starts[across], ends[across]) <= usual)
    elsewhere = draw(clear, SAMPLE, rng)
    alike_by_chance = np.mean(steps(rng.choice(starts, len(elsewhere)), elsewhere) <= usual)
    return bool(
        alike_by_chance > MOST_ALIKE or alike_across - alike_by_chance < OPEN_OUTLINE * (1 - 2 * alike_by_chance)
    )


def nearest(labelled: np.ndarray, places: np.ndarray) -> np.ndarray:
    """The distance of each place from the nearest labelled one."""
    return KDTree(labelled, balanced_tree=False).query(places)[0]


def choose_folds(
    places: np.ndarray,
    codes: np.ndarray,
    observed: np.ndarray,
    fields: np.ndarray,
    map_distances: np.ndarray,
    keep_fields_whole: bool,
    rng: np.random.Generator,
) -> Folds | None:
    """The folds that match `map_distances` best, or None if no folds resemble the map and can test two classes."""
    candidates = list(_ever_coarser(places, codes, observed, fields, map_distances, rng))
    wanted = np.log(DISTANCE_SHARE * map_distances)
    # Fields are cut only if even single ones lie further from the other labels than the map does.
    if not keep_fields_whole and all(np.log(folds.distances).mean() > wanted.mean() for folds in candidates):
        in_blocks = _ever_coarser(places, codes, observed, None, map_distances, rng)
        candidates += [folds for folds in in_blocks if 2 * np.median(folds.distances) >= np.median(map_distances)]
    return min(candidates, key=lambda folds: wasserstein_distance(np.log(folds.distances), wanted), default=None)


def _ever_coarser(
    places: np.ndarray,
    codes: np.ndarray,
    observed: np.ndarray,
    fields: np.ndarray | None,
    map_distances: np.ndarray,
    rng: np.random.Generator,
) -> Iterator[Folds]:
    """Folds of growing blocks, until they lie further off than the map. Given `fields` go where their centre does."""
    anchors, has_areas = places, fields is not None and len(fields) > 2 * len(np.unique(fields))
    if fields is not None:
        sizes = np.bincount(fields).clip(1)
        anchors = np.column_stack([np.bincount(fields, along) / sizes for along in places.T])[fields]
    most_tested = 0
    for side in np.unique(np.round(2 ** np.arange(0, np.log2(places.max() + 2), 0.5)).astype(int)):
        row, column = (anchors // side).astype(int).T
        blocks = fields if fields is not None and side == 1 else row * (column.max() + 1) + column
        groups = np.unique(blocks, return_inverse=True)[1]
        numbers = _assign_folds(groups, codes, rng)
        testable = _testable(numbers, codes, observed)
        most_tested = max(most_tested, int(testable.sum()))
        if len(np.unique(codes[testable])) < 2 or testable.sum() < LEAST_TESTED * most_tested:
            return
        sample = rng.permutation(np.flatnonzero(testable))[:SAMPLE]
        distances = np.concatenate(
            [
                nearest(places[observed & (numbers != fold)], places[sample[numbers[sample] == fold]])
                for fold in np.unique(numbers[sample])
            ]
        )
        yield Folds(groups, numbers, testable, distances, _unit(int(side), has_areas))
        if np.log(distances).mean() >= np.log(map_distances).mean():
            return


def _assign_folds(groups: np.ndarray, codes: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Groups are dealt out in turn, by their rarest class, so that each class reaches as many folds as it can."""
    rarity = np.bincount(codes).argsort().argsort()
    rarest = np.full(groups.max() + 1, len(rarity))
    np.minimum.at(rarest, groups, rarity[codes])
    order = np.lexsort((rng.random(len(rarest)), rarest))
    return (order.argsort() % FOLDS).astype(np.int8)[groups]


def _testable(numbers: np.ndarray, codes: np.ndarray, observed: np.ndarray) -> np.ndarray:
    present = np.zeros((codes.max() + 1, FOLDS), int)
    present[codes[observed], numbers[observed]] = 1
    return (present.sum(1, keepdims=True) > present)[codes, numbers]


def _unit(side: int, whole_fields: bool) -> str:
    if whole_fields:
        return "whole fields" if side == 1 else f"whole fields, together within blocks of {side} pixels"
    return "single pixels" if side == 1 else f"blocks of {side} pixels"

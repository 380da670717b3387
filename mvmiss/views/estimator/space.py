"""A space that the views share, learnt from the samples that have several, in which a sample's views lie close.

Views that a network sees alike share one map, which whitens the differences within pairs. Unlike views each get their
own, by regularised canonical correlation. Whichever finds most held-out partners is kept.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from itertools import permutations

import numpy as np
from scipy.linalg import block_diag
from sklearn.utils.extmath import randomized_svd

from mvmiss.base.blocks import in_blocks
from mvmiss.views.estimator.description import Description, unit

FEWEST_PAIRS, MOST_PAIRS = 12, 2000  # of a view; with fewer, retrieval goes by classes
TRIED_CHOICES = "object in detail", "all layers", "object"
COMPONENTS = 160
SLACK = 0.2  # of the mean variance, added to each, so that a direction that the pairs hardly show is not blown up
CORRELATED = 64  # directions that canonical correlation keeps


@dataclass
class Projection:
    columns: np.ndarray
    """Their start and stop."""
    mean: np.ndarray
    matrix: np.ndarray

    def points(self, features: np.ndarray) -> np.ndarray:
        parts = in_blocks(features[:, slice(*self.columns)])
        return np.vstack([unit((part - self.mean) @ self.matrix) for part in parts])


Space = dict[str, Projection]
Tables = dict[str, tuple[np.ndarray, np.ndarray]]
"""By view: the samples' rows, and their features."""


def fit_space(seen: dict[str, Description], rows: dict[str, np.ndarray], folds: np.ndarray, seed: int) -> Space | None:
    views_of_row = np.bincount(np.concatenate(list(rows.values())))
    paired = np.random.default_rng(seed).permutation(np.flatnonzero(views_of_row > 1))[:MOST_PAIRS]
    if min(np.isin(own, paired).sum() for own in rows.values()) < FEWEST_PAIRS:
        return None

    def tables(wanted: np.ndarray) -> Tables:
        chosen = {view: np.isin(own, wanted) for view, own in rows.items()}
        return {view: (rows[view][kept], seen[view].features[kept]) for view, kept in chosen.items()}

    broadest = {view: one.broadest for view, one in seen.items()}
    ways: list[Callable[[Tables], Space]] = [partial(_each_its_own, broadest)]
    choices = [one.choices for one in seen.values()]
    if all(one.is_image for one in seen.values()) and all(own["object"] == choices[0]["object"] for own in choices):
        names = [name for name in TRIED_CHOICES if name in choices[0]]
        ways[:0] = [partial(_one_for_all, dict.fromkeys(seen, choices[0][name])) for name in names]
    training, held = (tables(paired[(folds[paired] % 3 > 0) == side]) for side in (True, False))
    can_choose = len(ways) > 1 and min(len(own) for own, _ in (*training.values(), *held.values())) > 1
    best = max(ways, key=lambda way: _partners_found(way(training), held)) if can_choose else ways[0]
    return best(tables(paired))


def _standardised(columns: dict[str, slice], tables: Tables) -> tuple[dict[str, np.ndarray], ...]:
    """Each view's features about their mean, that mean, and their deviation."""
    parts = {view: features[:, columns[view]].astype(np.float32) for view, (_, features) in tables.items()}
    means = {view: part.mean(0) for view, part in parts.items()}
    deviations = {view: part.std(0) + 0.02 * np.abs(means[view]) + 1e-3 for view, part in parts.items()}
    return {view: (part - means[view]) / deviations[view] for view, part in parts.items()}, means, deviations


def _axes(rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The principal axes as columns, and their variances."""
    _, lengths, axes = randomized_svd(rows, min(COMPONENTS, *rows.shape), n_iter=1, random_state=0)
    return axes.T, np.square(lengths) / len(rows)


def _projections(
    columns: dict[str, slice], means: dict[str, np.ndarray], deviations: dict[str, np.ndarray], maps: list[np.ndarray]
) -> Space:
    return {
        view: Projection(
            np.array([own.start, own.stop]), means[view], (map_ / deviations[view][:, None]).astype(np.float32)
        )
        for (view, own), map_ in zip(columns.items(), maps, strict=True)
    }


def _one_for_all(columns: dict[str, slice], tables: Tables) -> Space:
    scores, means, deviations = _standardised(columns, tables)
    pooled, rows = np.vstack(list(scores.values())), np.concatenate([own for own, _ in tables.values()])
    axes = _axes(pooled)[0]
    points, (_, sample, counts) = pooled @ axes, np.unique(rows, return_inverse=True, return_counts=True)
    centres = np.zeros((len(counts), points.shape[1]))
    np.add.at(centres, sample, points / counts[sample, None])
    variances, directions = np.linalg.eigh(np.atleast_2d(np.cov((points - centres[sample]).T)))
    whitening = directions / np.sqrt(variances.clip(0) + SLACK * variances.mean() + 1e-12)
    return _projections(columns, means, deviations, [axes @ whitening] * len(tables))


def _each_its_own(columns: dict[str, slice], tables: Tables) -> Space:
    """The sum of all pairwise covariances is maximised (Kettenring 1971). A missing view adds nothing to it."""
    scores, means, deviations = _standardised(columns, tables)
    samples = np.unique(np.concatenate([own for own, _ in tables.values()]))
    whitenings, blocks = [], []
    for view, (rows, _) in tables.items():
        axes, variances = _axes(scores[view])
        whitenings.append(axes / np.sqrt(variances + variances.mean() + 1e-12))
        blocks.append(np.zeros((len(samples), axes.shape[1])))
        blocks[-1][np.searchsorted(samples, rows)] = scores[view] @ whitenings[-1]
    together = np.hstack(blocks)
    strengths, directions = np.linalg.eigh(together.T @ together - block_diag(*(block.T @ block for block in blocks)))
    shared = directions[:, -CORRELATED:] * strengths[-CORRELATED:].clip(0) / (strengths[-1] or 1)
    parts = np.split(shared, np.cumsum([block.shape[1] for block in blocks[:-1]]))
    return _projections(columns, means, deviations, [one @ part for one, part in zip(whitenings, parts, strict=True)])


def _partners_found(space: Space, held: Tables) -> float:
    """The sum of the reciprocal ranks of each sample's own other views."""
    points = {view: space[view].points(features) for view, (_, features) in held.items()}
    total = 0.0
    for one, other in permutations(held, 2):
        _, mine, theirs = np.intersect1d(held[one][0], held[other][0], return_indices=True)
        cosines = points[one][mine] @ points[other][theirs].T
        total += (1 / (cosines >= cosines.diagonal()[:, None]).sum(1)).sum()
    return total

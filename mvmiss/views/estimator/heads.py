"""A calibrated linear head per view, blended from ridge regressions on several choices of features.

Which features are best depends on the data: objects want the last layer, terrain the early ones. So each choice is
fitted out of fold, and the blend that predicts best is kept. A blend of linear maps is again one linear map.
"""

from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
from scipy.linalg import cho_factor, cho_solve
from scipy.optimize import minimize
from scipy.special import log_softmax

from mvmiss.base.blocks import in_blocks
from mvmiss.views.estimator.description import TREES, Description

PENALTIES = (0.01, 0.1, 1.0)
"""For features scaled to unit length."""
SHARED = "object, all views"
CLASS_SETS = 4  # that are left out in turn, to see what a new class looks like
SHRINKAGE = 0.02  # draws the blend towards equal weights, which only matters for a few dozen samples
_LEAST_WEIGHT = 1e-3  # on each ridge, so that their blend exists for the novelty even where only trees count
_START_SUM = 6  # of the blend's weights; ridge scores differ by about 1 between classes, and log odds by about this


@dataclass
class Head:
    weights: np.ndarray
    bias: np.ndarray
    limits: np.ndarray
    """Each feature's range in training. One that was nearly always 0 there must not decide an answer alone."""
    amounts: np.ndarray = field(default_factory=lambda: np.array([1.0, 0.0]))
    """The blend's total weight on the ridge regressions, and its weight on the trees' votes."""

    def scores(self, features: np.ndarray) -> np.ndarray:
        parts = in_blocks(features)
        return np.vstack([part.astype(np.float32).clip(*self.limits) @ self.weights for part in parts]) + self.bias


class Task(NamedTuple):
    """One view's training samples."""

    seen: Description
    choices: dict[str, slice]
    y: np.ndarray
    parts: np.ndarray
    """Each sample's fold, and then its set of classes."""
    judged: np.ndarray
    votes: np.ndarray | None
    """The trees', out of fold."""


class Learnt(NamedTuple):
    head: Head
    logs: np.ndarray
    """Out-of-fold log class scores."""
    misfits: np.ndarray
    """With the sample's fold left out, and with its set of classes."""
    shares: dict[str, float]


def misfit(scores: np.ndarray) -> np.ndarray:
    """The squared distance of ridge scores from the nearest class's target."""
    return np.square(scores).sum(-1) - 2 * scores.max(-1) + 1


@dataclass
class _Ridges:
    """Fits on one choice of columns, one per penalty."""

    columns: slice
    weights: np.ndarray
    """Penalties × (columns + 1) × classes, on all rows. The last row is the intercept."""
    held_out: np.ndarray
    """Partitions × penalties × rows × classes, each row from the fit that left its part out."""


def _ridges(features: np.ndarray, columns: slice, targets: np.ndarray, partitions: np.ndarray) -> _Ridges:
    """W = (XᵀX + αI)⁻¹XᵀY, through whichever Gram matrix is smaller. Every part reuses that one matrix."""
    width = features[:, columns].shape[1]
    x = np.ones((len(features), width + 1), np.float32)
    np.multiply(features[:, columns], width**-0.5, out=x[:, :-1], dtype=np.float32)
    parts = [(way, np.flatnonzero(own == part)) for way, own in enumerate(partitions) for part in np.unique(own)]
    held_out = np.empty((len(partitions), len(PENALTIES), *targets.shape), np.float32)
    if len(x) <= width:
        gram, weights = (x @ x.T).astype(float), []
        for number, penalty in enumerate(PENALTIES):
            inverse = np.linalg.inv(gram + penalty * np.eye(len(x)))
            dual = inverse @ targets
            weights.append(x.T @ dual.astype(np.float32))
            for way, rows in parts:  # leaving rows out, in closed form
                held_out[way, number, rows] = targets[rows] - np.linalg.solve(inverse[np.ix_(rows, rows)], dual[rows])
    else:

        def moments(rows: np.ndarray) -> np.ndarray:
            part = x[rows]
            return np.hstack([part.T @ part, part.T @ targets[rows]]).astype(float)

        def fit(sums: np.ndarray) -> list[np.ndarray]:
            gram, cross = np.hsplit(sums, [width + 1])
            return [_solve_ridge(gram, penalty, cross) for penalty in PENALTIES]

        for way in range(len(partitions)):
            each = [(rows, moments(rows)) for its_way, rows in parts if its_way == way]
            total = sum((own for _, own in each[1:]), each[0][1])
            for rows, own in each:
                held_out[way][:, rows] = x[rows] @ np.stack(fit(total - own))
        weights = fit(total)
    scaled = np.stack(weights)
    scaled[:, :-1] *= width**-0.5
    return _Ridges(columns, scaled, held_out)


def _solve_ridge(gram: np.ndarray, penalty: float, cross: np.ndarray) -> np.ndarray:
    """By Cholesky's factor, in place. SciPy's `solve` takes over twice as long, with its copies and checks."""
    penalised = gram.T.copy("F")
    penalised[np.diag_indices(len(gram))] += penalty
    factor = cho_factor(penalised, overwrite_a=True, check_finite=False)
    return cho_solve(factor, cross, check_finite=False).astype(np.float32)


def _blend(candidates: np.ndarray, y: np.ndarray) -> np.ndarray:
    """Non-negative weights on candidates × rows × classes with the least log loss. This also sets the temperature."""
    count, rows, classes = candidates.shape
    start = np.full(count, _START_SUM / count)
    if rows == 0:
        return start
    smoothing = 1 / (rows + 2)  # as in Platt scaling: a few right answers do not prove certainty
    targets = np.eye(classes)[y] * (1 - smoothing) + smoothing / classes
    flat = candidates.reshape(count, -1)

    def loss(weights: np.ndarray) -> tuple[float, np.ndarray]:
        logs = log_softmax((weights @ flat).reshape(rows, classes), axis=1)
        pull = SHRINKAGE * (weights - start)
        return pull @ (weights - start) / 2 - np.vdot(targets, logs), pull + flat @ (np.exp(logs) - targets).ravel()

    return minimize(loss, start, jac=True, method="L-BFGS-B", bounds=[(0, None)] * count, tol=1e-6).x


def fit_heads(tasks: dict[str, Task], classes: int) -> dict[str, Learnt]:
    """The features are standardised in place.

    Where a network has several choices, the first is also fitted on all images of its width together, which helps
    where views look alike.
    """
    targets = {view: np.eye(classes, dtype=np.float32)[task.y] for view, task in tasks.items()}
    moments = {view: _standardise_(task.seen.features) for view, task in tasks.items()}
    fits = {
        view: {name: _ridges(task.seen.features, own, targets[view], task.parts) for name, own in task.choices.items()}
        for view, task in tasks.items()
    }
    firsts = {view: task.choices["object"] for view, task in tasks.items() if "all layers" in task.choices}
    for width in {columns.stop - columns.start for columns in firsts.values()}:
        alike = [view for view, columns in firsts.items() if columns.stop - columns.start == width]
        if len(alike) > 1:
            pooled = np.vstack([tasks[view].seen.features[:, firsts[view]] for view in alike])
            parts = np.hstack([tasks[view].parts for view in alike])
            shared = _ridges(pooled, slice(None), np.vstack([targets[view] for view in alike]), parts)
            ends = np.cumsum([len(targets[view]) for view in alike])
            for view, own in zip(alike, np.split(shared.held_out, ends[:-1], 2), strict=True):
                fits[view][SHARED] = _Ridges(firsts[view], shared.weights, own)
    return {view: _blend_into_head(task, fits[view], *moments[view]) for view, task in tasks.items()}


def _blend_into_head(
    task: Task, fits: dict[str, _Ridges], mean: np.ndarray, spread: np.ndarray, limits: np.ndarray
) -> Learnt:
    ridges, folds = np.concatenate([fit.held_out for fit in fits.values()], 1, dtype=float), task.parts[0]
    candidates = ridges[0] if task.votes is None else np.concatenate([ridges[0], task.votes[None]])
    fair = learnable(task.y, folds) & task.judged
    held_out = np.empty(candidates.shape[1:])
    for part in np.unique(folds % 5):  # the blend is cross-fitted too, so that these scores stay honest
        inside = folds % 5 == part
        blend = _blend(candidates[:, fair & ~inside], task.y[fair & ~inside])
        held_out[inside] = np.tensordot(blend, candidates[:, inside], 1)

    linear, of_trees = np.split(_blend(candidates[:, fair], task.y[fair]), [ridges.shape[1]])
    linear += _LEAST_WEIGHT
    weights, bias = np.zeros((len(mean), candidates.shape[2])), np.zeros(candidates.shape[2])
    shares = {TREES: of_trees.sum()} if len(of_trees) else {}
    for (name, fit), amounts in zip(fits.items(), linear.reshape(len(fits), -1), strict=True):
        mixed = np.tensordot(amounts, fit.weights, 1)
        weights[fit.columns] += mixed[:-1]
        bias += mixed[-1]
        shares[name] = amounts.sum()
    totals = np.array([linear.sum(), of_trees.sum()])
    head = Head((weights / spread[:, None]).astype(np.float32), bias - mean / spread @ weights, limits, totals)
    misfits = misfit(np.tensordot(linear / totals[0], ridges, (0, 1)))
    return Learnt(
        head, log_softmax(held_out, axis=1), misfits, {n: share / totals.sum() for n, share in shares.items()}
    )


def learnable(y: np.ndarray, folds: np.ndarray) -> np.ndarray:
    """The rows whose class is also in another fold. The others are wrong out of fold, whatever the model."""
    spans = np.bincount(np.unique(np.column_stack([y, folds]), axis=0)[:, 0])
    return spans[y] > 1


def _standardise_(table: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return each feature's mean, deviation and range. In single precision, as NumPy is slow in half."""
    parts = in_blocks(table)
    sums, squares, low, high = np.zeros(table.shape[1]), np.zeros(table.shape[1]), np.inf, -np.inf
    for values in (part.astype(np.float32) for part in parts):
        sums += values.sum(0, dtype=float)
        squares += np.square(values).sum(0, dtype=float)
        low, high = np.minimum(low, values.min(0)), np.maximum(high, values.max(0))
    mean = sums / len(table)
    spread = np.sqrt((squares / len(table) - mean**2).clip(0)) + 0.02 * np.abs(mean) + 1e-3
    for part in parts:
        part[:] = (part - mean) / spread
    return mean, spread, np.stack([low, high])

"""Predictions for held-out labels, and the two things that they decide: the opinions' weights, and confidence."""

from collections import defaultdict
from functools import partial
from itertools import combinations
from typing import NamedTuple, Protocol

import numpy as np
from scipy.optimize import minimize
from scipy.special import expit, logit

from mvmiss.base.parallel import run_all
from mvmiss.base.progress import progress
from mvmiss.cubes.classification.labelled import Labelled, Trial
from mvmiss.cubes.classification.scene import Scene, Tile

CELL, MOST_CELLS = 16, 400  # labels in this many squares of this side are tested, which bounds the time
# Of the second opinion. The first listed is the usual one, and a few dozen groups cannot tell finer steps apart.
WEIGHTS = (0.9, 0.0, 0.25, 1.0)
WEIGHTS_BETWEEN_FIELDS = (0.0, 0.25)  # where no pixel to be mapped shares a field with a label, more is luck
STANDARD_ERRORS = 2  # by which another weight must beat the usual one; the plain best is often a few labels' luck
# Of confidence, before any validation: the intercept, the slope on a score's log odds, and the effect of being filled.
PRIOR, PRECISION = (0.0, 0.6, 0.0), (1.0, 5.0, 1.0)
CLASS_PRECISION = 4.0  # a single class has few groups to go by


class Model(Protocol):
    opinions: int

    def scores(
        self, tile: Tile, labelled: Labelled, wanted: dict[Trial, np.ndarray], opinion: int
    ) -> dict[Trial, np.ndarray]:
        """For each trial, its wanted pixels (flat indices into the tile) × classes."""


class HeldOut(NamedTuple):
    """Of one trial."""

    pixels: np.ndarray
    """Indices into the labelled pixels."""
    scores: np.ndarray
    """Opinions × pixels × classes."""


def trials_for(folds: np.ndarray, opinions: int) -> list[Trial]:
    """Each fold; and, if there is a weight to choose within a fold's training labels, each pair of folds."""
    numbers = np.unique(folds).tolist()
    pairs = list(combinations(numbers, 2)) if opinions > 1 and len(numbers) > 2 else []
    return [(number,) for number in numbers] + [*pairs]


def tested_pixels(places: np.ndarray, testable: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    row, column = places.T // CELL
    cells = row * (column.max() + 1) + column
    return np.flatnonzero(testable & np.isin(cells, rng.permutation(np.unique(cells[testable]))[:MOST_CELLS]))


def hold_out(
    scene: Scene, model: Model, labelled: Labelled, tested: np.ndarray, trials: list[Trial]
) -> dict[Trial, HeldOut]:
    def task(own: np.ndarray) -> "partial[dict[Trial, HeldOut]]":
        tile = scene.tile_around(labelled.places[own])
        positions, folds = tile.positions(labelled.places[own]), labelled.folds[own]
        return partial(_in_tile, model, tile, labelled.within(tile), own, positions, folds, trials)

    parts, found = scene.by_core(labelled.places[tested]), defaultdict(list)
    for result in progress(run_all(task(tested[part]) for part in parts), "Validating", len(parts)):
        for trial, held_out in result.items():
            found[trial].append(held_out)
    return {trial: _joined(pieces) for trial, pieces in found.items()}


def _in_tile(
    model: Model,
    tile: Tile,
    labelled: Labelled,
    pixels: np.ndarray,
    positions: np.ndarray,
    folds: np.ndarray,
    trials: list[Trial],
) -> dict[Trial, HeldOut]:
    left_out = {trial: own for trial in trials if (own := np.isin(folds, trial)).any()}
    wanted = {trial: positions[own] for trial, own in left_out.items()}
    opinions = [model.scores(tile, labelled, wanted, opinion) for opinion in range(model.opinions)]
    return {trial: HeldOut(pixels[own], np.stack([one[trial] for one in opinions])) for trial, own in left_out.items()}


def _joined(pieces: list[HeldOut]) -> HeldOut:
    pixels, scores = zip(*pieces, strict=True)
    return HeldOut(np.concatenate(pixels), np.concatenate(scores, 1))


def choose_weights(
    held_out: list[HeldOut], codes: np.ndarray, groups: np.ndarray, candidates: tuple[float, ...]
) -> np.ndarray:
    """The opinions' weights. The second's is the first of the `candidates`, unless another is clearly better."""
    if not candidates:
        return np.ones(1)
    weight = candidates[0]
    if held_out:
        pixels, (first, second) = _joined(held_out)
        truth = codes[pixels, None] == np.arange(first.shape[1])
        losses = np.array([_brier_scores((1 - share) * first + share * second, truth) for share in candidates])
        bounds = [_upper_bound(excess, groups[pixels]) for excess in losses - losses[0]]
        weight = candidates[np.argmin(bounds)]
    return np.array([1 - weight, weight])


def _brier_scores(scores: np.ndarray, truth: np.ndarray) -> np.ndarray:
    """Per pixel. The scores are sharpened, so that the loss follows the accuracy and not how bold each opinion is."""
    sharpened = scores**3
    return np.square(sharpened / sharpened.sum(1, keepdims=True) - truth).sum(1)


def _upper_bound(values: np.ndarray, groups: np.ndarray) -> float:
    """Of their sum, where the values of a group vary together."""
    deviations = np.bincount(groups, values) - np.bincount(groups) * values.sum() / max(len(values), 1)
    return float(values.sum() + STANDARD_ERRORS * np.linalg.norm(deviations))


def nested_scores(
    held_out: dict[Trial, HeldOut], labelled: Labelled, groups: np.ndarray, candidates: tuple[float, ...]
) -> tuple[np.ndarray, np.ndarray]:
    """The tested pixels and their scores, each fold's under weights for which none of its labels was seen."""
    pixels, scores = [], []
    for (fold,), outer in ((trial, own) for trial, own in held_out.items() if len(trial) == 1):
        inner = [
            _without(own, fold, trial, labelled) for trial, own in held_out.items() if len(trial) == 2 and fold in trial
        ]
        pixels.append(outer.pixels)
        scores.append(np.tensordot(choose_weights(inner, labelled.codes, groups, candidates), outer.scores, 1))
    return np.concatenate(pixels), np.concatenate(scores)


def _without(held_out: HeldOut, fold: int, trial: Trial, labelled: Labelled) -> HeldOut:
    """Less that fold's pixels, and less the classes that the trial could not learn."""
    learnt = np.isin(labelled.codes[held_out.pixels], labelled.codes[labelled.trains(trial)])
    kept = learnt & (labelled.folds[held_out.pixels] != fold)
    return HeldOut(held_out.pixels[kept], held_out.scores[:, kept])


class Calibration:
    """The chance that a class is right: a logistic regression on its score, the class, and whether it is filled."""

    def __init__(self, scores: np.ndarray, observed: np.ndarray, right: np.ndarray, groups: int) -> None:
        terms, share = self._terms(scores, observed), groups / len(right)  # a group's pixels err together
        prior, precision = np.zeros(terms.shape[1]), np.full(terms.shape[1], CLASS_PRECISION)
        prior[:3], precision[:3] = PRIOR, PRECISION

        def loss_and_gradient(coefficients: np.ndarray) -> tuple[float, np.ndarray]:
            odds, offset = terms @ coefficients, coefficients - prior
            loss = share * (np.logaddexp(0, odds) - right * odds).sum() + precision @ offset**2 / 2
            return loss, share * terms.T @ (expit(odds) - right) + precision * offset

        self.coefficients = minimize(loss_and_gradient, prior, jac=True).x

    @staticmethod
    def _terms(scores: np.ndarray, observed: np.ndarray) -> np.ndarray:
        answers = scores.argmax(1)[:, None] == np.arange(scores.shape[1])
        return np.column_stack([np.ones(len(scores)), logit(scores.max(1).clip(0.01, 0.99)), ~observed, answers])

    def confidence(self, scores: np.ndarray, observed: np.ndarray) -> np.ndarray:
        return expit(self._terms(scores, observed) @ self.coefficients)

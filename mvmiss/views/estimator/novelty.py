"""How unlike the training data a sample is, on a scale where ordinary samples are about standard normal.

Three signs count: class scores that fit no class, no training image that looks alike, and none with like statistics.
Which of them tells a new class apart depends on the data, so they are weighed on classes that were left out in turn.
"""

from dataclasses import dataclass

import numpy as np
from scipy.optimize import minimize
from scipy.special import expit
from sklearn.metrics.pairwise import euclidean_distances

from mvmiss.base.blocks import in_blocks
from mvmiss.views.estimator.description import Description, unit
from mvmiss.views.estimator.tabular import Kernel

UNFAMILIAR = 1.645  # the novelty that 5% of ordinary samples pass
ALIEN = 8.0  # the least novelty of values in other units
ALONE = 2.5  # how much further out a single sign must be to flag a sample by itself
LEVEL_MARGIN = 3.0  # the factor beyond the training values' size at which units must differ
HIGHEST_CONFIDENCE, FADING = 0.8, 2.0  # of an unfamiliar sample, and the further novelty that takes 63% of that away


@dataclass
class Familiarity:
    """Of one view."""

    mean_look: np.ndarray
    looks: np.ndarray
    places: np.ndarray
    """The gallery's looks about their mean, and its statistics in the kernel's coordinates."""
    usual: np.ndarray
    """The median and the 95% quantile of each sign, and last of their weighted sum."""
    weights: np.ndarray
    levels: np.ndarray
    """The range of the values' size in training."""

    @classmethod
    def fit(
        cls,
        seen: Description,
        looks: np.ndarray,
        kernel: Kernel,
        misfits: np.ndarray,
        parts: np.ndarray,
        gallery: np.ndarray,
    ) -> "Familiarity":
        """`parts` has each sample's fold and its set of classes, and `misfits` its misfit with either left out."""
        places = kernel.coordinates(seen.table).astype(np.float32)
        levels = np.quantile(level(seen), (0.005, 0.995)) * (1 / LEVEL_MARGIN, LEVEL_MARGIN)
        mean_look = looks.mean(0, np.float32)
        found = cls(
            mean_look,
            unit(looks[gallery] - mean_look).astype(np.float16),
            places[gallery],
            np.empty(0),
            np.empty(0),
            levels,
        )
        ordinary, new = (
            found._signs(looks, places, misfit, (part, part[gallery]))
            for misfit, part in zip(misfits, parts, strict=True)
        )
        usual = _quantiles(ordinary)
        found.weights = _weights(_scores(ordinary, usual), _scores(new, usual))
        found.usual = np.column_stack([usual, _quantiles(_scores(ordinary, usual) @ found.weights)])
        return found

    def novelty(self, seen: Description, kernel: Kernel, misfit: np.ndarray) -> np.ndarray:
        signs = _scores(self._signs(seen.looks(), kernel.coordinates(seen.table), misfit), self.usual[:, :-1])
        novelty = np.maximum(_scores(signs @ self.weights, self.usual[:, -1]), signs.max(1) - ALONE)
        return np.where(self.in_other_units(seen), np.maximum(novelty, ALIEN), novelty)

    def by_statistics(self, seen: Description, kernel: Kernel) -> np.ndarray:
        """The novelty from the one sign that no view's scale enters."""
        sign = _scores(self._by_place(kernel.coordinates(seen.table)), self.usual[:, 2])
        return np.where(self.in_other_units(seen), ALIEN, sign)

    def in_other_units(self, seen: Description) -> np.ndarray:
        return (level(seen) < self.levels[0]) | (level(seen) > self.levels[1])

    def _signs(
        self, looks: np.ndarray, places: np.ndarray, misfit: np.ndarray, parts: tuple[np.ndarray, ...] = ()
    ) -> np.ndarray:
        by_look = _nearest(unit(looks - self.mean_look), self.looks, parts)
        return np.column_stack([misfit, by_look, self._by_place(places, parts)])

    def _by_place(self, places: np.ndarray, parts: tuple[np.ndarray, ...] = ()) -> np.ndarray:
        return np.log(_nearest(places, self.places, parts) + 0.01)


def level(seen: Description) -> np.ndarray:
    """The size of a sample's values."""
    return np.sqrt(np.square(np.nan_to_num(seen.summaries[:, :2]), dtype=float).mean((1, 2)))


def _nearest(queries: np.ndarray, gallery: np.ndarray, parts: tuple[np.ndarray, ...]) -> np.ndarray:
    """The distance to the gallery, less its entries of the query's own part if any other remain."""
    found = []
    for rows in in_blocks(np.arange(len(queries))):
        distances = euclidean_distances(queries[rows], gallery.astype(queries.dtype))
        if parts:
            own = parts[0][rows, None] == parts[1]
            distances = np.where(own, distances.max(1, keepdims=True), distances)
        found.append(distances.min(1))
    return np.concatenate(found)


def _quantiles(values: np.ndarray) -> np.ndarray:
    """The upper one as in conformal prediction, which allows for a small sample."""
    return np.quantile(values, (0.5, min(1, 0.95 * (1 + 1 / len(values)))), axis=0)


def _scores(values: np.ndarray, usual: np.ndarray) -> np.ndarray:
    return UNFAMILIAR * (values - usual[0]) / np.maximum(usual[1] - usual[0], 1e-3)


def _weights(ordinary: np.ndarray, new: np.ndarray) -> np.ndarray:
    """A logistic regression in which no sign counts against novelty, drawn a little towards equal weights."""
    design = np.column_stack([np.vstack([ordinary, new]).clip(-10, 10), np.ones(2 * len(new))])
    is_new, prior = np.arange(len(design)) >= len(new), np.r_[np.ones(new.shape[1]), 0]

    def loss(weights: np.ndarray) -> tuple[float, np.ndarray]:
        logits = design @ weights
        value = (np.logaddexp(0, logits) - is_new * logits).sum() + np.square(weights - prior).sum()
        return value, (expit(logits) - is_new) @ design + 2 * (weights - prior)

    bounds = [*[(1e-3, np.inf)] * new.shape[1], (-np.inf, np.inf)]
    return minimize(loss, prior, jac=True, method="L-BFGS-B", bounds=bounds).x[:-1]


def of_sample(novelties: np.ndarray) -> np.ndarray:
    """From views × samples, with NaN where missing. The views' scores of one sample correlate by about a half."""
    count = np.count_nonzero(~np.isnan(novelties), 0)
    together = np.nansum(novelties, 0) / np.sqrt(np.where(count, count * (count + 1) / 2, np.nan))
    return np.fmax(together, np.fmax.reduce(novelties) - 1)


def humbled(probabilities: np.ndarray, novelty: np.ndarray) -> np.ndarray:
    """An unfamiliar sample's probabilities move towards even. Their order stays."""
    even, beyond = 1 / probabilities.shape[1], np.nan_to_num(novelty - UNFAMILIAR)
    lead = (HIGHEST_CONFIDENCE - even) * np.exp(-beyond.clip(0, 20) / FADING)
    kept = np.where(beyond > 0, np.minimum(1, lead / (probabilities.max(1) - even).clip(1e-12)), 1)
    return even + kept[:, None] * (probabilities - even)

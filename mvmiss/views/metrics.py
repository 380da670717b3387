"""The measures of the missing-view paper, and of calibration."""

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from scipy import stats

_RESAMPLES = 400


def average_precision(hits: np.ndarray, k: int) -> np.ndarray:
    """AP@K for each row of a queries × ranks table: the mean precision at the hits within the top K, or 0 with none."""
    hits = hits[:, :k]
    precisions = hits.cumsum(1) / np.arange(1, hits.shape[1] + 1)
    return (precisions * hits).sum(1) / hits.sum(1).clip(1)


def f1_of_counts(true: np.ndarray, given: np.ndarray, right: np.ndarray) -> float:
    """The F1 of each class, weighted by its size, as in the authors' code. Each argument has a count per class."""
    return float((true * 2 * right / (true + given).clip(1)).sum() / true.sum())


def weighted_f1(y: np.ndarray, scores: np.ndarray) -> float:
    """A study scores thousands of settings, on which scikit-learn's checks of its input would take seconds."""
    answers, classes = scores.argmax(1), scores.shape[1]
    true, given, right = (np.bincount(of, minlength=classes) for of in (y, answers, y[y == answers]))
    return f1_of_counts(true, given, right)


def f1_with_interval(y: np.ndarray, answers: np.ndarray, groups: np.ndarray) -> tuple[float, float, float]:
    """The weighted F1 and its 95% interval, by a bootstrap over whole groups. An answer of −1 is wrong for any class.

    The interval is at least Wilson's for as many single samples: a bootstrap of right answers alone has no width.
    """
    if not len(y):
        return np.nan, np.nan, np.nan
    groups, classes = np.unique(groups, return_inverse=True)[1], max(y.max(), answers.max()) + 2

    def f1(counts: np.ndarray) -> float:
        weights = counts[groups]
        true, given, right = (
            np.bincount(of + 1, w, classes)
            for of, w in ((y, weights), (answers, weights), (y, weights * (y == answers)))
        )
        return f1_of_counts(true, given, right)

    count = groups.max() + 1
    resampled = np.random.default_rng(0).multinomial(count, np.full(count, 1 / count), _RESAMPLES)
    value, (low, high) = f1(np.ones(count)), np.quantile([f1(counts) for counts in resampled], (0.025, 0.975))
    wilson = stats.binomtest(round(value * len(y)), len(y)).proportion_ci(method="wilson")
    return value, float(min(low, wilson.low)), float(max(high, wilson.high))


def reliability(confidence: ArrayLike, right: ArrayLike, bins: int = 10) -> pd.DataFrame:
    """Mean confidence, accuracy and count in equal bins of confidence."""
    rows = pd.DataFrame({"confidence": np.asarray(confidence), "accuracy": np.asarray(right, float)})
    grouped = rows.groupby((rows.confidence * bins).astype(int).clip(upper=bins - 1).rename("bin"))
    return grouped.mean().assign(samples=grouped.size())


def calibration_error(confidence: ArrayLike, right: ArrayLike) -> float:
    """ECE = Σ_b (n_b / n) |accuracy_b − confidence_b| (Guo et al. 2017)."""
    table = reliability(confidence, right)
    return float(np.average((table.accuracy - table.confidence).abs(), weights=table.samples))

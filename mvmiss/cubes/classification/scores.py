"""How well a map agrees with labels, from their confusion matrix of true × predicted classes."""

import numpy as np
from numpy.typing import ArrayLike
from scipy import stats


def confusion_matrix(truth: np.ndarray, predicted: np.ndarray, classes: ArrayLike) -> np.ndarray:
    """Counts of pixels, with the sorted `classes` along both axes."""
    confusion = np.zeros((np.size(classes), np.size(classes)), int)
    np.add.at(confusion, tuple(np.searchsorted(classes, [truth, predicted])), 1)
    return confusion


def overall_accuracy(confusion: np.ndarray) -> float:
    return float(np.trace(confusion) / confusion.sum())


def average_accuracy(confusion: np.ndarray) -> float:
    """The mean recall of the classes that were tested."""
    tested = confusion.sum(1) > 0
    return float((confusion.diagonal()[tested] / confusion.sum(1)[tested]).mean())


def kappa(confusion: np.ndarray) -> float:
    """Cohen's κ = (pₒ − pₑ) / (1 − pₑ), where pₑ is the agreement of independent maps with these class shares."""
    by_chance = confusion.sum(0) @ confusion.sum(1) / confusion.sum() ** 2
    return float((overall_accuracy(confusion) - by_chance) / (1 - by_chance)) if by_chance < 1 else np.nan


def accuracy_interval(right: np.ndarray, groups: np.ndarray, level: float = 0.95) -> tuple[float, float]:
    """Wilson's interval, for as many independent pixels as would vary as much as these groups do (Kish 1965)."""
    numbers = np.unique(groups, return_inverse=True)[1]
    sizes, hits, accuracy = np.bincount(numbers), np.bincount(numbers, right), right.mean()
    if len(sizes) < 2:
        return 0.0, 1.0
    variance = np.square(hits - accuracy * sizes).sum() / sizes.sum() ** 2 * len(sizes) / (len(sizes) - 1)
    count = min(len(right), accuracy * (1 - accuracy) / variance) if variance > 1e-12 else len(sizes)
    spread = stats.t.ppf((1 + level) / 2, len(sizes) - 1) ** 2 / count
    half = np.sqrt(spread * accuracy * (1 - accuracy) + spread**2 / 4)
    low, high = (np.clip((accuracy + spread / 2 + side * half) / (1 + spread), 0, 1) for side in (-1, 1))
    return float(low), float(high)

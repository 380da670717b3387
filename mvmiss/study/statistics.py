"""Summaries over folds and seeds."""

from collections.abc import Sequence

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from scipy import stats


def summary(rows: pd.DataFrame, value: str, index: str | Sequence[str], columns: str) -> pd.DataFrame:
    """A table of "mean ± standard deviation", or of the value where there is one, in order of appearance."""

    def cell(values: pd.Series) -> str:
        return f"{values.mean():.3f}" + (f" ± {values.std():.3f}" if len(values) > 1 else "")

    return rows.pivot_table(value, index, columns, cell, sort=False).fillna("").rename_axis(columns=None).reset_index()


def paired_t_test(first: ArrayLike, second: ArrayLike) -> float:
    """The two-sided p-value of a fold-by-fold comparison: 1 if there is no difference, NaN with a single fold."""
    differences = np.subtract(first, second)
    if len(differences) < 2:
        return np.nan
    return (
        float(stats.ttest_1samp(differences, 0).pvalue) if np.ptp(differences) > 1e-12 else float(not differences.any())
    )


def reliability(confidence: ArrayLike, right: ArrayLike, bins: int = 10) -> pd.DataFrame:
    """Mean confidence, accuracy and count in equal bins of confidence."""
    rows = pd.DataFrame({"confidence": np.asarray(confidence), "accuracy": np.asarray(right, float)})
    grouped = rows.groupby((rows.confidence * bins).astype(int).clip(upper=bins - 1).rename("bin"))
    return grouped.mean().assign(samples=grouped.size())


def calibration_error(confidence: ArrayLike, right: ArrayLike) -> float:
    """ECE = Σ_b (n_b / n) |accuracy_b − confidence_b| (Guo et al. 2017)."""
    table = reliability(confidence, right)
    return float(np.average((table.accuracy - table.confidence).abs(), weights=table.samples))

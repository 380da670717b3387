"""Summaries over folds, seeds and groups."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from scipy import sparse, stats

ALL = "all"
"""In a jackknife, the value with nothing left out."""
MOST_GROUPS = 50  # beyond this, groups are left out several at a time, which changes an interval by little


def jackknife(measure: Callable[[np.ndarray], float], terms: Any, groups: ArrayLike) -> pd.Series:
    """A measure of the summed `terms` (rows × any), over `ALL` rows and then with each group left out.

    Arithmetic on such series gives the jackknife of a difference or a ratio, paired by group.
    """
    numbers = np.unique(np.asarray(groups), return_inverse=True)[1] % MOST_GROUPS
    sums = sparse.csr_array((np.ones(len(numbers)), (numbers, np.arange(len(numbers))))) @ terms
    sums = sums.toarray() if sparse.issparse(sums) else sums
    total = sums.sum(0)
    without = {f"without {number}": measure(total - own) for number, own in enumerate(sums) if len(sums) > 1}
    return pd.Series({ALL: measure(total), **without})


def mean_over_groups(values: ArrayLike, groups: ArrayLike) -> pd.Series:
    terms = np.column_stack([values, np.ones(np.size(values))])
    return jackknife(lambda sums: sums[0] / sums[1], terms, groups) if len(terms) else pd.Series({ALL: np.nan})


def over_runs(values: ArrayLike) -> pd.Series:
    """The jackknife of a mean over independent runs, such as masks."""
    return mean_over_groups(values, np.arange(np.size(values)))


def differences(rows: pd.DataFrame, column: str, reference: str) -> pd.DataFrame:
    """Each row of jackknives less the one that has `reference` in that `column` and is otherwise alike."""
    replicates = jackknife_columns(rows).columns
    others = [name for name in rows if name != column and name not in replicates]
    is_reference = rows[column] == reference
    result = rows[~is_reference].reset_index(drop=True)
    result[replicates] -= result[others].merge(rows[is_reference], "left")[replicates]
    return result


def side_by_side(rows: pd.DataFrame, value: str, index: str, columns: str) -> pd.DataFrame:
    """A table of "value ± half width", from `with_intervals`."""
    cells = rows.assign(cell=[f"{mean:.3f} ± {half:.3f}" for mean, half in zip(rows[value], rows["±"], strict=True)])
    return cells.pivot_table("cell", index, columns, "first", sort=False).rename_axis(columns=None).reset_index()


def jackknife_columns(rows: pd.DataFrame) -> pd.DataFrame:
    return rows.filter(regex=rf"^({ALL}|without \d+)$")


def half_width(replicates: pd.Series, level: float = 0.95) -> float:
    """Of the interval around a jackknife's value, from its standard error and Student's t. NaN with a single group."""
    without = replicates.drop(ALL).dropna().to_numpy(float)
    if len(without) < 2:
        return np.nan
    standard_error = np.sqrt((len(without) - 1) * without.var())
    return float(standard_error * stats.t.ppf((1 + level) / 2, len(without) - 1))


def with_intervals(rows: pd.DataFrame, value: str) -> pd.DataFrame:
    """A table of jackknives as their `value` and the half width, "±", of its 95% interval."""
    replicates = jackknife_columns(rows)
    return rows.drop(columns=replicates.columns).assign(**{value: rows[ALL], "±": replicates.apply(half_width, axis=1)})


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

"""The cube study's chain as cached steps: hide → complete → measure, or → classify."""

import time
import warnings
from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd

from mvmiss.cache import cached
from mvmiss.cubes import classifiers, metrics, sampling
from mvmiss.cubes.completing import NotConverged, complete
from mvmiss.cubes.splits import SPLITS
from mvmiss.indian_pines import Scene
from mvmiss.study.grid import grid

COMPLETE = "complete"
predictions = cached(classifiers.classify)


class Case(NamedTuple):
    """One way to lose part of a cube and get it back. The method "complete" stands for losing nothing."""

    method: str = COMPLETE
    fill: float = 1.0
    seed: int = 0
    pattern: str = "random"
    bands: int | None = None
    """Use only so many evenly spaced bands."""

    def truth(self, cube: np.ndarray) -> np.ndarray:
        return sampling.evenly_spaced(cube, self.bands) if self.bands else cube

    def hidden(self, cube: np.ndarray) -> np.ndarray:
        truth = self.truth(cube)
        return sampling.hide(truth, sampling.PATTERNS[self.pattern](truth.shape, self.fill, self.seed))

    def columns(self) -> dict[str, object]:
        return {
            "method": self.method,
            "fill ratio": self.fill,
            "mask": self.seed,
            "pattern": self.pattern,
            "bands": self.bands,
        }


@cached
def _recovery(cube: np.ndarray, case: Case) -> tuple[np.ndarray, dict[str, object]]:
    hidden, start = case.hidden(cube), time.perf_counter()
    with warnings.catch_warnings(action="ignore", category=NotConverged):  # the tables say so
        result = complete(hidden, case.method, seed=case.seed, fill_bands=True, fill_border=True)
    seconds, report = time.perf_counter() - start, result.report
    assert report is not None
    facts = {"seconds": seconds, "iterations": report.iterations, "converged": report.converged}
    return result.values, {**facts, "estimated error": report.relative_error, "choices": str(report.choices)}


def recovered(cube: np.ndarray, case: Case) -> np.ndarray:
    return case.truth(cube) if case.method == COMPLETE else _recovery(cube, case)[0]


@cached
def _completion_row(cube: np.ndarray, case: Case) -> dict[str, object]:
    values, facts = _recovery(cube, case)
    return (
        case.columns() | {name: measure(case.truth(cube), values) for name, measure in metrics.MEASURES.items()} | facts
    )


def completion_table(cube: np.ndarray, cases: Iterable[Case]) -> pd.DataFrame:
    """Error, time and convergence of each case. Cases run one at a time, so that their times compare."""
    return pd.DataFrame(grid(_completion_row, ({"cube": cube, "case": case} for case in cases), "Completing"))


@cached
def _accuracy_rows(scene: Scene, case: Case, split: str, seed: int, share: float) -> list[dict[str, object]]:
    cube, labels = recovered(scene.cube, case), scene.labels.ravel()
    train, test = SPLITS[split](scene.labels, seed)
    train = train[: round(share * len(train))]
    setting = case.columns() | {"split": split, "seed": seed, "training pixels": len(train)}
    answers = {name: predictions(name, cube, train, labels[train], test, seed) for name in classifiers.CLASSIFIERS}
    return [
        setting | {"classifier": name, "accuracy": (found == labels[test]).mean()} for name, found in answers.items()
    ]


def accuracy_table(
    scene: Scene, cases: Sequence[Case], splits: Sequence[tuple[str, int]], shares: Sequence[float] = (1.0,)
) -> pd.DataFrame:
    """Every classifier and the control, for each case, (split, seed) and share of the training pixels."""
    completion_table(scene.cube, [case for case in cases if case.method != COMPLETE])
    tasks = [
        {"scene": scene, "case": case, "split": split, "seed": seed, "share": float(share)}
        for case in cases
        for split, seed in splits
        for share in shares
    ]
    return pd.DataFrame([row for rows in grid(_accuracy_rows, tasks, "Classifying", processes=True) for row in rows])

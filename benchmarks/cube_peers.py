"""Completion beside its peers, in one process."""

from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
import tensorly
from sklearn.impute import KNNImputer

import mvmiss
from benchmarks import inputs
from benchmarks.measure import Row, timed
from mvmiss.cubes.masks import at_random, hide
from mvmiss.cubes.metrics import psnr, relative_error
from mvmiss.datasets.indian_pines import load_indian_pines

CAP = 60
Method = Callable[[np.ndarray], np.ndarray]


def plain_tmac(cube: np.ndarray, ranks: tuple[int, ...] = (30, 30, 3), iterations: int = 300) -> np.ndarray:
    """TMac as one would first write it in NumPy: fixed ranks and equal weights, from the band means."""
    holes = np.isnan(cube)
    estimate = np.where(holes, np.nanmean(cube, (0, 1), dtype=float), cube)
    rng = np.random.default_rng(0)
    factors = [rng.normal(size=(rank, cube.size // length)) for rank, length in zip(ranks, cube.shape, strict=True)]
    for _ in range(iterations):
        total = np.zeros(cube.shape)
        for mode in range(3):
            matrix = tensorly.unfold(estimate, mode)
            basis, _ = np.linalg.qr(matrix @ factors[mode].T)
            factors[mode] = basis.T @ matrix
            total += tensorly.fold(basis @ factors[mode], mode, cube.shape)
        estimate = np.where(holes, total / 3, cube)
    return estimate


def knn_imputer(cube: np.ndarray) -> np.ndarray:
    return KNNImputer(n_neighbors=1).fit_transform(cube.reshape(-1, cube.shape[2])).reshape(cube.shape)


def _ours(*names: str) -> dict[str, Method]:
    return {name: partial(mvmiss.complete, method=name) for name in names}


def _race(scene: str, truth: np.ndarray, fill: float, methods: dict[str, Method]) -> Iterator[Row]:
    """The first method is the one that the others are divided by. `auto` gets the median of three runs."""
    given, first = hide(truth, at_random(truth.shape, fill, seed=7)), None
    for name, method in methods.items():
        runs = [timed(partial(method, given), CAP) for _ in range(3 if name.startswith("auto") else 1)]
        result, seconds = sorted(runs, key=lambda run: run[1])[len(runs) // 2]
        first = first or seconds
        row = {"scene": scene, "method": name, "finished": result is not None, "seconds": seconds}
        row["times the first"] = seconds / first
        if result is not None:
            row |= {"relative error": relative_error(truth, result), "PSNR": psnr(truth, np.asarray(result))}
        yield row


def run(_: Path) -> Iterator[Row]:
    pines = load_indian_pines().cube
    everyone = _ours("auto") | {"auto, fast": partial(mvmiss.complete, fast=True)}
    everyone |= _ours("tmac", "knni", "alm", "interpolate", "tucker", "cp") | {"plain TMac": plain_tmac}
    yield from _race("Indian Pines", pines, 0.04, everyone | {"KNNImputer": knn_imputer})
    yield from _race("Indian Pines, 70×70", pines[:70, :70], 0.04, _ours("knni") | {"KNNImputer": knn_imputer})
    yield from _race("Farmland", inputs.Farmland(145).truth(slice(None)), 0.04, everyone)
    large = inputs.Farmland(460).truth(slice(None))
    yield from _race("Farmland × 10", large, 0.04, _ours("auto") | {"plain TMac": plain_tmac})


def plot(table: pd.DataFrame, path: Path) -> None:
    import matplotlib.pyplot as plt

    from mvmiss.study.cubes import NAMES
    from mvmiss.study.plots import COLOURS, GREY

    figure, axes = plt.subplots(1, 2, figsize=(10, 3.8), layout="constrained")
    for place, scene in zip(axes, ("Indian Pines", "Farmland"), strict=True):
        rows = table[(table.scene == scene) & table.finished]
        for name, x, y in zip(rows.method, rows.seconds, rows["relative error"], strict=True):
            method, _, form = name.partition(", ")
            colour = COLOURS.get(NAMES.get(method, method).replace(", run to convergence", ""), GREY)
            place.plot(x, y, "D" if form else "o", color=colour, markersize=8, label=name)
        place.set(title=f"{scene}, 4% observed", xlabel="seconds", ylabel="relative error", xscale="log")
        place.set(xlim=(rows.seconds.min() / 2, rows.seconds.max() * 2), ylim=(0, 1.1 * rows["relative error"].max()))
        place.xaxis.set_major_formatter("{x:g}")
    figure.legend(*axes[0].get_legend_handles_labels(), loc="outside right center")
    figure.savefig(path)

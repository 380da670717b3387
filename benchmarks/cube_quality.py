"""Completion's quality on the real cubes under DATA. Seed 0 is the one that development used; the others are fresh."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pandas as pd

import mvmiss
from benchmarks import inputs
from benchmarks.measure import Row
from mvmiss.cubes.masks import PATTERNS, hide
from mvmiss.cubes.metrics import psnr, relative_error

SEEDS = (0, 51, 52, 53)
MEASURES = {relative_error: "relative error", psnr: "PSNR, dB"}


def run(_: Path) -> Iterator[Row]:
    if not inputs.DATA:
        return
    scenes = {name: inputs.real_cube(name) for name in ("Indian Pines", "Salinas-A", "Jasper Ridge", "San Diego")}
    cloth, toy = inputs.real_cube("Cloth"), inputs.real_cube("Toy")
    cases = [(name, cube, "random", 0.04, relative_error) for name, cube in scenes.items()]
    cases += [("Cloth", cloth, "random", fill, psnr) for fill in (0.01, 0.05, 0.1)]
    cases += [("Toy", toy, "random", fill, psnr) for fill in (0.05, 0.1)]
    cases += [("Toy", toy[..., 3:28], "mosaic", 1 / 25, psnr), ("Toy", toy[..., ::2], "mosaic", 1 / 16, psnr)]
    cases += [
        ("San Diego", scenes["San Diego"], gaps, 0.85, relative_error) for gaps in ("dead lines", "stripes", "cloud")
    ]
    for name, truth, pattern, fill, measure in cases:
        runs = []
        for seed in SEEDS[: 1 if pattern == "mosaic" else None]:
            given = hide(truth, PATTERNS[pattern](truth.shape, fill, seed))
            ours, plain = (mvmiss.complete(given, method) for method in ("auto", "interpolate"))
            estimate = (ours.report.relative_error or np.nan) / relative_error(truth, ours)
            runs.append((measure(truth, ours.values), measure(truth, plain.values), estimate))
        values, plain, estimates = np.transpose(runs)
        fast = mvmiss.complete(hide(truth, PATTERNS[pattern](truth.shape, fill, 0)), fast=True)
        yield {
            **{"cube": name, "gaps": pattern, "observed": fill, "measure": MEASURES[measure]},
            **{"seed 0": values[0], "fresh seeds": pd.Series(values[1:]).mean(), "interpolation": plain.mean()},
            "fast, seed 0": measure(truth, fast.values),
            "stated ÷ true error": f"{estimates.min():.2f} to {estimates.max():.2f}",
        }

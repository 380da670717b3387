"""Quality on the real data under DATA. Seed 0 is the one that development used; the others are fresh."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pandas as pd
from sklearn.metrics import f1_score
from sklearn.model_selection import StratifiedGroupKFold

import mvmiss
from benchmarks import inputs
from benchmarks.measure import CLI, Row, command, empty_cache
from mvmiss.cubes.masks import PATTERNS, hide
from mvmiss.cubes.metrics import psnr, relative_error
from mvmiss.views.data.dataset import Dataset
from mvmiss.views.data.splits import hide_views, view_sets
from mvmiss.views.metrics import calibration_error

SEEDS = (0, 11, 12, 13)


def cubes(_: Path) -> Iterator[Row]:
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
        yield {
            **{"cube": name, "gaps": pattern, "fill": fill, "measure": measure.__name__},
            **{"seed 0": values[0], "fresh seeds": pd.Series(values[1:]).mean(), "interpolation": plain.mean()},
            "estimate over true error": f"{estimates.min():.2f} to {estimates.max():.2f}",
        }


def _out_of_fold(data: Dataset, seed: int, training: str, **parameters: str) -> Iterator[Row]:
    tables: dict[tuple[str, ...], list[pd.DataFrame]] = {views: [] for views in view_sets(list(data.paths))}
    groups = data.y.index if data.groups is None else data.groups
    for train, test in StratifiedGroupKFold(5, shuffle=True, random_state=seed).split(data.X, data.y, groups):
        X = hide_views(data.X.iloc[train], 0 if training == "all views" else 0.8, seed)
        X = X.dropna() if training == "the complete 20%" else X
        model = mvmiss.MissingViewClassifier(**parameters).fit(X, data.y[X.index])
        for views, parts in tables.items():
            parts.append(model.predict_table(data.X.iloc[test][list(views)]))
    for views, parts in tables.items():
        table = pd.concat(parts)
        truth = data.y[table.id].to_numpy()
        f1 = f1_score(truth, table.label, average="weighted")
        yield {"available": "+".join(views), "F1": f1, "ECE": calibration_error(table.confidence, table.label == truth)}


def _fit_times(folder: Path, scratch: Path) -> Iterator[Row]:
    for setting, options in {"fast, cold": ["--fast"], "default, cold": [], "default, cached": []}.items():
        if "cold" in setting:
            empty_cache(scratch)
        seconds = command(CLI, "fit", folder, "-o", scratch / "model", "--overwrite", *options)["seconds"]
        yield {"data": folder.name, "setting": f"mvmiss fit, {setting}", "seconds": seconds}


def views(scratch: Path) -> Iterator[Row]:
    settings = {
        "default": ("all views", {}),
        "fusion none": ("all views", {"fusion": "none"}),
        "fusion retrieval": ("all views", {"fusion": "retrieval"}),
        "class token alone": ("all views", {"fusion": "none", "features": "plain"}),
        "fast": ("all views", {"features": "fast"}),
        "80% lack a view": ("80% lack a view", {}),
        "only the complete 20%": ("the complete 20%", {}),
    }
    for name in ("cities", "food") if inputs.DATA else ():
        data = mvmiss.read_views(folder := inputs.DATA / "views" / name)
        yield from _fit_times(folder, scratch) if name == "cities" else []
        for setting, (training, parameters) in settings.items():
            runs = pd.DataFrame(
                row | {"fresh": seed != 0} for seed in SEEDS for row in _out_of_fold(data, seed, training, **parameters)
            )
            for available, rows in runs.groupby("available", sort=False):
                f1 = rows.groupby("fresh").F1.mean()
                row = {
                    "data": name,
                    "setting": setting,
                    "available": available,
                    "seed 0": f1[False],
                    "fresh seeds": f1[True],
                }
                yield row | {"highest ECE": rows.ECE.max()}

"""`classify`: its quality and the truth of what it states, its speed against a grid-searched SVM, and its scale."""

from collections.abc import Iterator
from functools import partial
from pathlib import Path
from unittest.mock import patch

import numpy as np
import pandas as pd
from sklearn.ensemble import RandomForestClassifier
from sklearn.model_selection import GridSearchCV, PredefinedSplit
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.svm import SVC

import mvmiss
from benchmarks import inputs
from benchmarks.measure import CLI, Row, command, timed
from mvmiss.base.parallel import run_all
from mvmiss.cubes.classification import validation
from mvmiss.cubes.classification.splits import SPLITS, labels_at
from mvmiss.cubes.masks import at_random, hide, wedges
from mvmiss.datasets.indian_pines import load_indian_pines
from mvmiss.views.metrics import calibration_error

SEEDS = {"0 to 4": range(5), "fresh": range(301, 306)}


def _run(cube: np.ndarray, labels: np.ndarray, observed_share: float, split: str, seed: int) -> Row:
    train, test = SPLITS[split](labels, seed)
    full = mvmiss.complete(hide(cube, at_random(cube.shape, observed_share, seed)), seed=seed)
    found = mvmiss.classify(full, labels_at(labels, train), seed=seed)
    right, not_given = (found.values == labels).ravel(), np.setdiff1d(np.flatnonzero(labels), train)
    row = {"accuracy": right[test].mean(), "stated": found.report.accuracy, "true": right[not_given].mean()}
    row["calibration error"] = calibration_error(found.confidence.flat[not_given], right[not_given])
    if split == "field":
        spectra, train = full.values.reshape(labels.size, -1), train[~full.filled.all(2).flat[train]]
        forest = RandomForestClassifier(random_state=seed).fit(spectra[train], labels.flat[train])
        row["random forest"] = forest.score(spectra[test], labels.flat[test])
    return row


def quality(_: Path) -> Iterator[Row]:
    pines, splits = load_indian_pines(), ("block", "5 a class", "10 a class", "field")
    cases = [("Indian Pines", pines.cube, pines.labels, share, split) for share in (1.0, 0.04) for split in splits]
    if inputs.DATA:
        folder = inputs.DATA / "cubes"
        clear = inputs.real_cube("Chiapas")
        labels = mvmiss.read_labels(folder / "chiapas/training_data.gtif")
        with_wedges = hide(clear, wedges(clear.shape, 0.75))
        cases += [("Chiapas", clear, labels, 1.0, "field"), ("Chiapas, wedges", with_wedges, labels, 1.0, "field")]
        salinas = inputs.real_cube("Salinas-A"), mvmiss.read_labels(folder / "salinas_a/SalinasA_gt.mat")
        cases += [("Salinas-A", *salinas, 0.04, split) for split in splits[:2]]
    for name, cube, labels, share, split in cases:
        for kind, seeds in SEEDS.items():
            runs = run_all((partial(_run, cube, labels, share, split, seed) for seed in seeds), processes=True)
            yield {"scene": name, "observed": share, "split": split, "seeds": kind} | dict(pd.DataFrame(runs).mean())


def peers(_: Path) -> Iterator[Row]:
    """Both validate on the same folds, and then map every pixel."""
    cube, labels = load_indian_pines()[:2]
    train, test = SPLITS["block"](labels, SEEDS["fresh"][0])
    classify, known, spectra = mvmiss.classify, labels_at(labels, train), cube.reshape(labels.size, -1)
    with patch.object(validation, "trials_for", wraps=validation.trials_for) as watched:
        found, ours = timed(lambda: classify(cube, known))
    yield {"method": "auto", "accuracy": np.mean((found.values == labels).flat[test]), "seconds": ours, "÷ auto": 1}

    grid = {"svc__C": [1, 10, 100, 1000], "svc__gamma": [0.001, 0.005, 0.02]}
    folds = PredefinedSplit(watched.call_args.args[0])
    search = GridSearchCV(make_pipeline(StandardScaler(), SVC()), grid, cv=folds, n_jobs=-1)
    answers, seconds = timed(lambda: search.fit(spectra[known.ravel() > 0], known[known > 0]).predict(spectra))
    accuracy = np.mean(answers[test] == labels.flat[test])
    yield {"method": "grid-searched SVM", "accuracy": accuracy, "seconds": seconds, "÷ auto": seconds / ours}


def scale(scratch: Path) -> Iterator[Row]:
    """Complete scenes, so that the time is that of classifying, with labels at one pixel in a thousand."""
    for side in (1000, 2000):
        scene, labels, output = inputs.Farmland(side), scratch / "labels.npy", scratch / "classes.tif"
        np.save(labels, scene.labels * (np.random.default_rng(0).random(scene.labels.shape) < 1e-3))
        row = command(CLI, "classify", scene.write(scratch / "in.tif", fill=1), "--labels", labels, "-o", output)
        yield {"size": f"{side}×{side}×200", **row, "accuracy": np.mean(mvmiss.read_labels(output) == scene.labels)}

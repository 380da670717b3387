"""The same calls on the processor and on a GPU: their time, and how far their results lie apart."""

import subprocess
import sys
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

import joblib
import numpy as np
import torch

import mvmiss
from benchmarks import inputs
from benchmarks.measure import Row, empty_cache, timed
from mvmiss.cubes.masks import at_random, hide
from mvmiss.cubes.metrics import relative_error
from mvmiss.datasets.indian_pines import load_indian_pines
from mvmiss.study.views import load_study
from mvmiss.views.metrics import weighted_f1
from mvmiss.views.paper.classifier import fit_classifier

IMAGES = 300  # samples of two views, at 256 pixels
TRAINING = {"finetune": True, "epochs": 3, "learning_rate": 1e-3, "schedule": "one-cycle"}
Outcome = tuple[float, float, np.ndarray]
"""The call's seconds, its score, and its result."""


def _complete(method: str, side: int | None, _: Path) -> Outcome:
    truth = inputs.Farmland(side).truth(slice(None)) if side else load_indian_pines().cube
    full, seconds = timed(partial(mvmiss.complete, hide(truth, at_random(truth.shape, 0.04, seed=7)), method))
    return seconds, relative_error(truth, full.values), full.values / np.float32(np.max(truth))


def _fit(scratch: Path) -> Outcome:
    known, new = (mvmiss.read_views(scratch / name) for name in ("known", "new"))
    model, seconds = timed(partial(mvmiss.MissingViewClassifier().fit, known.X, known.y))
    if not (scratch / "model").exists():
        model.save(scratch / "model")
    return seconds, model.score(new.X, new.y), model.predict_proba(new.X)


def _predict(scratch: Path) -> Outcome:
    """With the model that the processor has fitted."""
    model, new = mvmiss.MissingViewClassifier.load(scratch / "model"), mvmiss.read_views(scratch / "new")
    scores, seconds = timed(partial(model.predict_proba, new.X))
    return seconds, model.score(new.X, new.y), scores


def _fine_tune(scratch: Path) -> Outcome:
    study = load_study(str(scratch / "known"), seed=0, folds=1, image_size=224)
    samples, fold, recipe = study.samples, study.folds[1], study.recipe(TRAINING, "resnet18.a1_in1k")
    fitted, seconds = timed(partial(fit_classifier, samples, fold, "air", recipe))
    return seconds, weighted_f1(samples.y[fold.test], fitted.scores[fold.test]), fitted.scores


JOBS: dict[str, Callable[[Path], Outcome]] = {
    **{f"Indian Pines, {name}": partial(_complete, name, None) for name in ("auto", "tmac", "alm", "interpolate")},
    "Farmland × 10, auto": partial(_complete, "auto", 460),
    f"fit {IMAGES} samples": _fit,
    "predict 100 with a saved model": _predict,
    "fine-tune ResNet-18, 3 epochs": _fine_tune,
}


def _in_fresh_process(job: str, scratch: Path, *environment: str) -> Outcome:
    empty_cache(scratch)
    subprocess.run(["env", *environment, sys.executable, "-m", __name__, job, scratch], check=True)
    return joblib.load(scratch / "outcome")


def run(scratch: Path) -> Iterator[Row]:
    if not torch.cuda.is_available():
        return
    inputs.write_views(scratch / "known", IMAGES)
    inputs.write_views(scratch / "new", 100)
    for job in JOBS:
        cpu_seconds, cpu_score, on_cpu = _in_fresh_process(job, scratch, "CUDA_VISIBLE_DEVICES=")
        seconds, score, on_gpu = _in_fresh_process(job, scratch)
        again = _in_fresh_process(job, scratch)[2]
        yield {
            "call": job,
            "processor, s": cpu_seconds,
            "GPU, s": seconds,
            "score, processor": cpu_score,
            "score, GPU": score,
            "devices differ by": float(np.abs(on_cpu - on_gpu).max()),
            "GPU runs differ by": float(np.abs(again - on_gpu).max()),
        }


if __name__ == "__main__":
    joblib.dump(JOBS[sys.argv[1]](Path(sys.argv[2])), Path(sys.argv[2], "outcome"))

"""The cube study's scene, and its chain as cached steps: hide → recover → measure, or → classify."""

import time
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from mvmiss.base.cache import cached
from mvmiss.base.errors import InputError
from mvmiss.base.files import as_path
from mvmiss.cubes import masks, metrics
from mvmiss.cubes.classification.call import classify
from mvmiss.cubes.classification.paper import Classifier, predict_pixels
from mvmiss.cubes.classification.scores import average_accuracy, confusion_matrix, kappa, overall_accuracy
from mvmiss.cubes.classification.splits import labels_at, training_under
from mvmiss.cubes.completion.job import Job
from mvmiss.cubes.completion.methods import Method, OwnFunction, find_method
from mvmiss.cubes.completion.methods.auto.stages import run_stages
from mvmiss.cubes.io.guide import open_guides
from mvmiss.cubes.io.labels import read_labels
from mvmiss.cubes.io.read import read_cube, wrap
from mvmiss.datasets import indian_pines
from mvmiss.study.statistics import jackknife, mean_over_groups

REGIONS = 5  # a side; on Indian Pines a region is then 29 pixels wide, which is about a large field
NAMES = {
    "knni": "KNNI",
    "alm-published": "ALM",
    "tmac-increase": "TMac",
    "alm": "ALM, run to convergence",
    "alm-standardised": "ALM, standardised",
    "tmac-decrease": "TMac, falling ranks",
    "tmac": "TMac, tuned",
    "interpolate": "interpolation",
    "tucker": "Tucker",
    "cp": "CP",
    "auto": "ours",
}
"""What tables and figures call each method. The paper's three, as published, have the plain names."""
COMPLETE = "complete"
"""Stands among the methods for the cube that lost nothing."""
OUR_CLASSIFIER = "our classifier"


class Scene(NamedTuple):
    name: str
    cube: np.ndarray
    labels: np.ndarray
    """0 where unlabelled."""
    wavelengths: np.ndarray | None
    classes: dict[int, str]
    is_papers: bool
    """Whether this is the paper's own data, whole, so that its numbers compare."""


def load_scene(
    scene: str | None, labels: str | None, scene_options: Mapping[str, Any] | None, crop: int | None, band_step: int
) -> Scene:
    """The top left `crop` pixels in every `band_step`-th band, of a user's scene or else of Indian Pines."""
    if scene:
        whole = _read_scene(scene, labels, scene_options or {})
    elif labels:
        raise InputError("Labels need their scene. Give SCENE too.")
    else:
        classes = dict(enumerate(indian_pines.CLASSES, 1))
        whole = Scene(indian_pines.NAME, *indian_pines.load_indian_pines(), classes, True)
    cube = np.ascontiguousarray(whole.cube[:crop, :crop, ::band_step])
    wavelengths = None if whole.wavelengths is None else whole.wavelengths[::band_step]
    part = np.ascontiguousarray(whole.labels[:crop, :crop])
    if whole.labels.any() and len(np.unique(part[part > 0])) < 2:
        raise InputError(f"The labels of {whole.name} have under two classes, with crop={crop}. The study needs more.")
    return Scene(whole.name, cube, part, wavelengths, whole.classes, whole.is_papers and cube.shape == whole.cube.shape)


def _read_scene(path: str, labels: str | None, options: Mapping[str, Any]) -> Scene:
    cube = read_cube(path, **options)
    live = ~np.isnan(cube.values).all((0, 1))
    label_map = read_labels(labels, cube) if labels else np.zeros(cube.shape[:2], int)
    label_map[np.isnan(cube.values).all(2)] = 0
    wavelengths = np.array(cube.metadata.wavelengths)[live] if cube.metadata.wavelengths else None
    classes = {int(label): f"class {label}" for label in np.unique(label_map) if label}
    return Scene(as_path(path).stem, cube.values[..., live], label_map, wavelengths, classes, False)


def named_methods(
    entries: Sequence[str | Mapping[str, Any]], own: Mapping[str, OwnFunction] | None = None
) -> dict[str, Method]:
    """An entry is a name, or a mapping such as {"method": "tucker", "rank": 5}."""
    found = {}
    for entry in entries:
        options = {"method": entry} if isinstance(entry, str) else dict(entry)
        name = str(options.pop("method", None))
        words = [NAMES.get(name, name), *(f"{key.replace('_', ' ')} {value}" for key, value in options.items())]
        found[", ".join(words)] = find_method(name, **options)
    return found | {name: find_method(function) for name, function in (own or {}).items()}


def with_gaps(cube: np.ndarray, observed_share: float, seed: int, pattern: str = "random") -> np.ndarray:
    return masks.hide(cube, masks.PATTERNS[pattern](cube.shape, observed_share, seed))


class Recovery(NamedTuple):
    cube: np.ndarray
    seconds: float
    iterations: int
    converged: bool
    estimated_error: float | None
    estimated_rmse: float | None
    uncertainty: np.ndarray | None


@cached
def recover(hidden: np.ndarray, method: Method, seed: int, guide: np.ndarray | None = None) -> Recovery:
    """Every entry is filled, also in bands and at borders that the mask left empty."""
    start, source = time.perf_counter(), wrap(hidden, "none")
    guides = open_guides(guide, source, nodata="none")
    job = Job(source, method, seed, fill_bands=True, fill_border=True, guides=guides)
    cube, report = job.whole().values, job.report
    effort = time.perf_counter() - start, report.iterations, report.converged
    return Recovery(cube, *effort, report.relative_error, report.rmse, report.uncertainty)


@cached
def stages_of_auto(hidden: np.ndarray, seed: int) -> dict[str, np.ndarray]:
    """The estimate after each stage that `auto` runs."""
    peak, stages = np.nanmax(np.abs(hidden)), dict[str, np.ndarray]()
    run_stages(np.asarray(hidden / peak, np.float32), seed, stages.__setitem__)
    return {name: peak * estimate for name, estimate in stages.items()}


@cached
def measure(truth: np.ndarray, estimate: np.ndarray) -> dict[str, float]:
    """Each measure, and the relative error's jackknife over regions. Entries that the scene lacks do not count."""
    known = ~np.isnan(truth)
    truth, estimate = np.where(known, truth, 0).astype(float), np.where(known, estimate, 0)
    energies = np.column_stack([np.square(part).sum(2).ravel() for part in (truth - estimate, truth)])
    errors = jackknife(lambda sums: np.sqrt(sums[0] / (sums[1] or 1)), energies, _regions(truth.shape))
    return {name: of(truth, estimate) for name, of in metrics.MEASURES.items()} | errors.to_dict()


def _regions(shape: tuple[int, ...]) -> np.ndarray:
    row, column = np.indices(shape[:2])
    return (REGIONS * row // shape[0] * REGIONS + REGIONS * column // shape[1]).ravel()


@cached
def predict(
    classifier: Classifier,
    cube: np.ndarray,
    labels: np.ndarray,
    train: np.ndarray,
    pixels: np.ndarray,
    split: str,
    seed: int,
) -> np.ndarray:
    """The classes of the flat indices `pixels`, learnt from the `labels` at `train` and tuned under that `split`."""
    return predict_pixels(classifier, cube, training_under(split, labels, train, seed), pixels)


class Mapped(NamedTuple):
    classes: np.ndarray
    stated_accuracy: float | None
    nearby_weight: float | None


@cached
def map_classes(cube: np.ndarray, labels: np.ndarray, train: np.ndarray, seed: int) -> Mapped:
    """Our classifier, given the `labels` at the flat indices `train` alone."""
    found = classify(cube, labels_at(labels, train), seed=seed, nodata="none")
    return Mapped(found.values, found.report.accuracy, found.report.nearby_weight)


def score(labels: np.ndarray, test: np.ndarray, answers: np.ndarray) -> dict[str, float]:
    """Overall and average accuracy and κ, and the overall accuracy's jackknife over regions."""
    truth = labels.flat[test]
    confusion = confusion_matrix(truth, answers, np.union1d(truth, answers))
    overall = mean_over_groups(truth == answers, _regions(labels.shape)[test])
    named = {"accuracy": overall_accuracy, "average accuracy": average_accuracy, "κ": kappa}
    return {name: of(confusion) for name, of in named.items()} | overall.to_dict()

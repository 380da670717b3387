"""The paper's six pixel classifiers, and two controls."""

import warnings
from collections import defaultdict
from collections.abc import Callable
from functools import partial

import numpy as np
from sklearn.base import BaseEstimator, clone
from sklearn.dummy import DummyClassifier
from sklearn.exceptions import ConvergenceWarning
from sklearn.metrics.pairwise import polynomial_kernel, rbf_kernel
from sklearn.neighbors import KNeighborsClassifier
from sklearn.svm import SVC
from sklearn.tree import DecisionTreeClassifier

from mvmiss.base.blocks import in_blocks
from mvmiss.base.errors import InputError, listing
from mvmiss.cubes.classification.cnn import patch_cnn
from mvmiss.cubes.classification.splits import Predictor, Training

NEIGHBOURS = 10  # as in the paper
LEAST_SPLIT = 10  # samples in a tree's node; the default of MATLAB, whose names for the classifiers the paper uses
TUNING_PIXELS = 1600  # a side of the inner split, as an SVM's time grows with their square
COSTS = (1.0, 10.0, 100.0, 1000.0)  # for spectra of unit length
GAMMAS = (0.3, 1.5)  # either side of 1/2, at which two unrelated such spectra have a kernel of 1/e
Classifier = Callable[[np.ndarray, Training], Predictor]
Kernel = Callable[[np.ndarray, np.ndarray], np.ndarray]


def find_classifier(classifier: str | BaseEstimator) -> Classifier:
    if isinstance(classifier, str) and classifier in CLASSIFIERS:
        return CLASSIFIERS[classifier]
    if hasattr(classifier, "fit") and hasattr(classifier, "predict"):
        return partial(_per_pixel, estimator=classifier)
    raise InputError(
        f"There is no classifier {classifier!r}. Choose from {listing(CLASSIFIERS)}, or give one of scikit-learn's."
    )


def predict_pixels(classifier: Classifier, cube: np.ndarray, training: Training, pixels: np.ndarray) -> np.ndarray:
    """The classes of the flat indices `pixels`."""
    if len(np.unique(training.labels)) < 2 or len(pixels) == 0:
        raise InputError("The split leaves under two classes to train on, or no pixel to test. Try smaller blocks.")
    cube = np.asarray(cube)
    scores = fit_pixels(classifier, cube, training)(cube, pixels)
    return np.unique(training.labels)[scores.argmax(1)]


def fit_pixels(classifier: Classifier, cube: np.ndarray, training: Training) -> Predictor:
    """Scaling and hyper-parameters come from the training pixels alone."""
    if classifier in CONTROLS.values():
        return classifier(cube, training)
    spectra = _spectra(cube, training.pixels)
    live = ~np.isnan(spectra).all(0)
    spectra = spectra.compress(live, 1)
    least_deviation = 1e-30 + 1e-6 * np.nanmax(np.abs(spectra))  # so that a constant band stays near 0
    mean, deviation = np.nanmean(spectra, 0), np.maximum(np.nanstd(spectra, 0), least_deviation)

    def standardised(values: np.ndarray) -> np.ndarray:
        standard = np.asarray((values if live.all() else values.compress(live, 2)) - mean, np.float32)
        standard /= deviation
        standard[np.isnan(standard)] = 0
        return standard

    predictor = classifier(standardised(cube), training)
    return lambda values, pixels: predictor(standardised(values), pixels)


def _spectra(cube: np.ndarray, pixels: np.ndarray) -> np.ndarray:
    return cube.reshape(-1, cube.shape[2])[pixels]


def _per_pixel(cube: np.ndarray, training: Training, estimator: BaseEstimator) -> Predictor:
    model = clone(estimator, safe=False)
    for name, value in model.get_params().items() if hasattr(model, "get_params") else []:
        if name.endswith("random_state") and value is None:
            model.set_params(**{name: training.seed})
    model.fit(_spectra(cube, training.pixels), training.labels)
    if hasattr(model, "predict_proba"):
        return lambda values, pixels: model.predict_proba(_spectra(values, pixels))
    return lambda values, pixels: model.predict(_spectra(values, pixels))[:, None] == np.unique(training.labels)


def _linear(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    return a @ b.T


def _quadratic(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    return polynomial_kernel(a, b, degree=2, gamma=1)


def _gaussian(a: np.ndarray, b: np.ndarray, gamma: float) -> np.ndarray:
    return rbf_kernel(a, b, gamma)


def _svm(cube: np.ndarray, training: Training, kernels: list[Kernel]) -> Predictor:
    """One-against-one SVMs. Kernel matrices come from BLAS, which is several times quicker than libsvm's own."""
    length = np.float32(cube.shape[2] ** 0.5)
    spectra = _spectra(cube, training.pixels) / length
    kernel, cost = _tune(spectra, training, kernels)
    order = training.labels.argsort(kind="stable")  # libsvm then reads the kernel matrix in runs
    support = spectra[order]
    model = _fit_svm(kernel(support, support), training.labels[order], cost)

    def predict(values: np.ndarray, pixels: np.ndarray) -> np.ndarray:
        parts = in_blocks(_spectra(values, pixels) / length)
        return np.concatenate([model.predict(kernel(part, support)) for part in parts])[:, None] == model.classes_

    return predict


def _fit_svm(gram: np.ndarray, labels: np.ndarray, cost: float) -> SVC:
    """Noise-like spectra would take libsvm hours at a high cost, so it is capped; tuning sees the capped result."""
    with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
        return SVC(C=cost, kernel="precomputed", tol=1e-2, max_iter=15 * len(labels)).fit(gram, labels)


def _tune(spectra: np.ndarray, training: Training, kernels: list[Kernel]) -> tuple[Kernel, float]:
    """The kernel and the cost that score best on the inner splits."""
    rng, labels = np.random.default_rng(training.seed), training.labels
    at_random = np.split(rng.permutation(len(labels)), [2 * len(labels) // 3])
    scores: dict[tuple[Kernel, float], float] = defaultdict(float)
    for parts in training.inner or [at_random]:
        fit, check = (rng.permutation(part)[:TUNING_PIXELS] for part in parts)
        for kernel in kernels if len(np.unique(labels[fit])) > 1 else []:
            gram, cross = (kernel(spectra[part], spectra[fit]).astype(float) for part in (fit, check))
            for cost in COSTS:
                scores[kernel, cost] += _fit_svm(gram, labels[fit], cost).score(cross, labels[check])
    return max(scores, key=scores.__getitem__, default=(kernels[0], COSTS[len(COSTS) // 2]))


def _knn(cube: np.ndarray, training: Training) -> Predictor:
    return _per_pixel(cube, training, KNeighborsClassifier(min(NEIGHBOURS, len(training.pixels))))


def _tree(cube: np.ndarray, training: Training) -> Predictor:
    tree = DecisionTreeClassifier(criterion="gini", min_samples_split=LEAST_SPLIT, random_state=training.seed)
    return _per_pixel(cube, training, tree)


def _coordinates(cube: np.ndarray, training: Training) -> Predictor:
    places = np.indices(cube.shape[:2]).transpose(1, 2, 0)
    nearest = _per_pixel(places, training, KNeighborsClassifier(1))
    return lambda _, pixels: nearest(places, pixels)


def _largest_class(cube: np.ndarray, training: Training) -> Predictor:
    return _per_pixel(cube, training, DummyClassifier())


PAPERS_SIX: dict[str, Classifier] = {
    "LSVM": partial(_svm, kernels=[_linear]),
    "QSVM": partial(_svm, kernels=[_quadratic]),
    "GSVM": partial(_svm, kernels=[partial(_gaussian, gamma=gamma) for gamma in GAMMAS]),
    "KNN": _knn,
    "DT": _tree,
    "CNN": patch_cnn,
}
CONTROLS: dict[str, Classifier] = {"coordinates": _coordinates, "largest class": _largest_class}
"""They see no spectrum, so what they score is due to the split."""
CLASSIFIERS = PAPERS_SIX | CONTROLS

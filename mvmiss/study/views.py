"""A multi-view data set under the paper's protocol, and the cached steps of that study."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse
from scipy.special import softmax
from sklearn.base import BaseEstimator, clone
from sklearn.linear_model import LogisticRegression
from sklearn.preprocessing import StandardScaler

from mvmiss.base.cache import cached
from mvmiss.base.errors import InputError, listing
from mvmiss.datasets import earth
from mvmiss.study.statistics import jackknife
from mvmiss.views.data.checking import BandChoice
from mvmiss.views.data.dataset import Dataset
from mvmiss.views.data.pictures import render
from mvmiss.views.data.read import read_views
from mvmiss.views.data.samples import Samples, prepare
from mvmiss.views.data.splits import Fold, given_fold, make_folds, view_sets
from mvmiss.views.estimator.classifier import MissingViewClassifier
from mvmiss.views.estimator.feature_sets import describe
from mvmiss.views.metrics import f1_of_counts, weighted_f1
from mvmiss.views.paper.training import Recipe
from mvmiss.views.retrieval import ByView, retrieve

THUMBNAIL = 96  # pixels a side


@dataclass
class Trial:
    """One fold, with some views missing from its queries.

    The queries are the test samples and then the validation samples, on which settings are chosen.
    """

    samples: Samples
    number: int
    fold: Fold
    available: tuple[str, ...]
    mirrored: bool = False
    """Whether the fold's test and validation parts have changed places."""

    @property
    def missing(self) -> list[str]:
        return [view for view in self.samples.views if view not in self.available]

    @property
    def queries(self) -> np.ndarray:
        return np.concatenate([self.fold.test, self.fold.validation])

    @property
    def gallery(self) -> np.ndarray:
        """The validation set, as in the paper, topped up with training images of the classes that it is short of.

        The paper's galleries hold every class in proportion. A few whole groups do not, and the product would vote
        against each class that they lack. A class is short if it has under half its share beyond its largest group,
        which a validation query of that group may not retrieve.
        """
        y, (train, validation, _) = self.samples.y, self.fold
        parts = [validation]
        for label in np.unique(y[train]):
            in_training, groups = train[y[train] == label], self.samples.groups[validation[y[validation] == label]]
            share = math.ceil(len(in_training) * len(validation) / len(train))
            held = len(groups) - np.unique(groups, return_counts=True)[1].max(initial=0)
            if held < share / 2:
                parts.append(np.random.default_rng(label).permutation(in_training)[: share - held])
        return np.concatenate(parts)

    @property
    def columns(self) -> dict[str, Any]:
        place = {"fold": self.number, "mirrored": self.mirrored}
        return {"available": "+".join(self.available), "missing": "+".join(self.missing)} | place

    def hide(self, by_view: ByView) -> dict[str, np.ndarray]:
        """A copy with NaN for the missing views of the test samples, so that no method can use them unnoticed."""
        copies = {view: np.array(values, float) for view, values in by_view.items()}
        for view in self.missing:
            copies[view][self.fold.test] = np.nan
        return copies

    def retrieve(self, embeddings: ByView, k: int, gallery: np.ndarray | None = None) -> dict[str, np.ndarray]:
        """For each missing view, the queries' nearest rows of the gallery."""
        visible, groups = self.hide(embeddings), self.samples.groups
        gallery = self.gallery if gallery is None else gallery
        return {
            view: retrieve(visible, self.available, view, self.queries, gallery, groups, k) for view in self.missing
        }

    def row(self, scores: np.ndarray, **setting: Any) -> dict[str, Any]:
        """A table's row for the queries' class scores."""
        if np.shape(scores) != (len(self.queries), len(self.samples.classes)) or np.isnan(scores).any():
            raise InputError(f"{listing(setting.values())} must give each query a score per class, from visible views.")
        y, (test, validation) = self.samples.y, np.split(scores, [len(self.fold.test)])
        marks = {
            "weighted F1": weighted_f1(y[self.fold.test], test),
            "validation F1": weighted_f1(y[self.fold.validation], validation),
            "answer": test.argmax(1),
            "confidence": test.max(1),
            "sample": self.fold.test,
        }
        return self.columns | setting | marks


@dataclass
class Study:
    dataset: Dataset
    samples: Samples
    """Those with every view, which the protocol needs in order to hide each in turn."""
    folds: dict[int, Fold]
    """By their number, from 1."""
    size: int
    seed: int

    def picture(self, view: str, row: int) -> np.ndarray:
        return render(self.samples.pictures[view][row], THUMBNAIL)

    def recipe(self, settings: Mapping[str, Any], backbone: str | None = None) -> Recipe:
        named = {"backbone": backbone} if backbone else {}
        return Recipe(size=self.size, seed=self.seed, **{**settings, **named})

    def frozen_recipe(self, heads: Mapping[str, Any], backbone: str, projection: int | None = None) -> Recipe:
        return self.recipe({**heads, "finetune": False, "projection": projection}, backbone)

    def estimator(self, features: str, fusion: str = "auto") -> MissingViewClassifier:
        return MissingViewClassifier(fusion, features=features, image_size=self.size, random_state=self.seed)

    def frozen_features(self, features: str) -> dict[str, np.ndarray]:
        """By view, every layer that our estimator sees."""
        return {
            view: describe(list(column.values()), features, self.size)[0]
            for view, column in self.samples.pictures.items()
        }

    def trials(self, *settings: Mapping[str, Any]) -> list[Trial]:
        """Each fold with one view available, and with all but one.

        If the networks' `settings` all keep the last epoch, the validation part had no say in them. Each trial is then
        also mirrored, with its test and validation parts swapped, so that five folds test every sample once.
        """
        mirror = bool(settings) and all(one.get("schedule") == "one-cycle" for one in settings)
        trials = []
        for views in view_sets(self.samples.views)[:-1]:
            for number, fold in self.folds.items():
                trials.append(Trial(self.samples, number, fold, views))
                if mirror:
                    trials.append(
                        Trial(self.samples, number, Fold(fold.train, fold.test, fold.validation), views, True)
                    )
        return trials


def load_study(
    data: str | None,
    seed: int,
    folds: int,
    image_size: int | None,
    chip_step: int = 1,
    bands: BandChoice = None,
    views: Sequence[str] = earth.VIEWS,
) -> Study:
    """`data` is a folder or manifest, or None for every `chip_step`-th place of the built-in set, in those `views`."""
    dataset = read_views(data, as_in_paper=True) if data else earth.load_earth(chip_step, views)
    if dataset.paths.shape[1] < 2:
        raise InputError(f"{data} has only the view {listing(dataset.paths)}. The study needs two or more.")
    whole = dataset.paths.notna().all(axis=1)
    if not whole.any():
        raise InputError(f"No sample of {data} has every view. Images are paired by their file's name.")
    if not whole.all():
        note = f"{(~whole).sum()} samples lack a view. The paper's protocol cannot use them; `mvmiss fit` does."
        dataset.notes.append(note)
    samples = prepare(dataset.X[whole], dataset.y[whole], bands=bands)
    if others := {view: kind for view, kind in samples.kinds.items() if kind[:2] != (True, 3)}:
        view, kind = next(iter(others.items()))
        raise InputError(
            f"The view {view} holds {kind}, but the paper's networks take three bands. Choose them with "
            f"SET='bands.{view}=[4,3,2]'. `mvmiss fit` takes any bands, and vectors."
        )
    if samples.notes:
        raise InputError(f"{' '.join(samples.notes)} The paper's protocol needs every view: remove those samples.")
    if dataset.parts is None:
        splits = make_folds(samples.y, samples.groups, seed)
    else:
        splits = [given_fold(roles.to_numpy(), samples.groups) for _, roles in dataset.parts[whole].items()]
        dataset.notes.append(
            "The folds came with the data. An image that two parts share counts only in the later one."
        )
    return Study(dataset, samples, dict(enumerate(splits[:folds], 1)), image_size or samples.side, seed)


@cached
def fit_estimator(model: MissingViewClassifier, training: Samples) -> MissingViewClassifier:
    return clone(model).fit_samples(training)


@cached
def estimator_scores(model: MissingViewClassifier, training: Samples, queries: Samples) -> np.ndarray:
    return fit_estimator(model, training).predict_samples(queries)


def own_scores(method: BaseEstimator | Callable[..., np.ndarray], trial: Trial, features: ByView) -> np.ndarray:
    """A reader's method: a scikit-learn classifier on the available views' features, or a function of both."""
    visible = trial.hide(features)
    if not hasattr(method, "fit"):
        return np.asarray(method(trial, visible))
    table, train = np.hstack([visible[view] for view in trial.available]), trial.fold.train
    model = clone(method, safe=False).fit(table[train], trial.samples.y[train])
    scores = np.zeros((len(trial.queries), len(trial.samples.classes)))
    if hasattr(model, "predict_proba"):
        scores[:, model.classes_] = model.predict_proba(table[trial.queries])
    else:
        scores[np.arange(len(scores)), model.predict(table[trial.queries])] = 1
    return scores


def planted_trial(seed: int = 0) -> tuple[Trial, dict[str, np.ndarray], dict[str, np.ndarray]]:
    """A trial, class scores and embeddings of made-up samples, whose towers know things that their classifiers do not.

    Every score and embedding is the true class under noise of its own.
    """
    rng, count, classes = np.random.default_rng(seed), 3000, 5
    y, rows, views = rng.integers(classes, size=count), np.arange(count), ("first", "second")
    samples = Samples(rows, {view: {} for view in views}, {}, np.arange(classes), y, groups=rows)

    def noisy(strength: float) -> np.ndarray:
        return strength * np.eye(classes)[y] + rng.normal(size=(count, classes))

    scores = {"first": softmax(noisy(1), axis=1), "second": softmax(3 * noisy(3), axis=1)}
    embeddings = {"first": noisy(1.5), "second": noisy(3)}
    return Trial(samples, 1, Fold(*np.split(rows, [0, count // 3])), views[:1]), scores, embeddings


def chosen_on_validation(rows: pd.DataFrame) -> pd.DataFrame:
    """For each method, fold and set of views, the setting with the best validation score. Test scores play no part."""
    rows = rows.reset_index(drop=True)
    return rows.loc[rows.groupby(["method", "available", "fold", "mirrored"], sort=False)["validation F1"].idxmax()]


def answers(rows: pd.DataFrame, samples: Samples) -> pd.DataFrame:
    """Trials' rows as one row per test sample, with its group, its class and whether the answer is right."""
    single = rows.explode(["sample", "answer", "confidence"], ignore_index=True)
    single = single.astype({"sample": int, "answer": int, "confidence": float})
    truth = samples.y[single["sample"]]
    return single.assign(group=samples.groups[single["sample"]], truth=truth, right=single.answer == truth)


def pooled_f1(rows: pd.DataFrame, samples: Samples, by: Sequence[str]) -> pd.DataFrame:
    """Weighted F1 over the test samples of all folds, with its `jackknife` over their groups."""
    count = len(samples.classes)

    def f1(confusion: np.ndarray) -> float:
        matrix = confusion.reshape(count, count)
        return f1_of_counts(matrix.sum(1), matrix.sum(0), matrix.diagonal())

    table = {}
    for key, given in answers(rows[[*by, "sample", "answer", "confidence"]], samples).groupby(list(by), sort=False):
        cells = sparse.eye_array(count**2, format="csr")[given.truth * count + given.answer]
        table[key] = jackknife(f1, cells, given.group)
    return pd.DataFrame(table).T.rename_axis(list(by)).reset_index()


@cached
def probe_scores(features: np.ndarray, y: np.ndarray, train: np.ndarray) -> list[np.ndarray]:
    """Every row's class scores from a logistic regression, for each of three strengths of its penalty."""
    standard = StandardScaler().fit(features[train].astype(np.float32)).transform(features.astype(np.float32))
    model, results = LogisticRegression(max_iter=200, tol=1e-3, warm_start=True), []
    for inverse_penalty in np.array([3, 30, 300]) / features.shape[1]:
        model.set_params(C=inverse_penalty).fit(standard[train], y[train])
        results.append(np.zeros((len(y), y.max() + 1)))
        results[-1][:, model.classes_] = model.predict_proba(standard)
    return results

"""The classifier for users' own images."""

import warnings
from numbers import Integral
from typing import ClassVar, Self

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.utils.validation import check_is_fitted

from mvmiss.base.devices import Seed, as_seed
from mvmiss.base.errors import InputError, listing, memory_errors
from mvmiss.base.files import AnyPath, as_path
from mvmiss.views import backbones
from mvmiss.views.data.checking import BandChoice, Pictures, check_pictures
from mvmiss.views.data.samples import Samples, prepare
from mvmiss.views.estimator import fitting, storage
from mvmiss.views.estimator.description import Description
from mvmiss.views.estimator.evidence import centred, search
from mvmiss.views.estimator.feature_sets import SETTINGS, setting_of
from mvmiss.views.estimator.novelty import UNFAMILIAR
from mvmiss.views.estimator.reading import Reading, read

FUSIONS = ("auto", "retrieval", "none")
SMALLEST_OWN_SIZE = 64  # pixels; ResNet-18's last map is then 2×2, and smaller images are enlarged to it


class QuestionableInput(UserWarning):
    """Some views are blank, or unlike what the model was fitted on."""


class MissingViewClassifier(ClassifierMixin, BaseEstimator):
    """Classify samples from whichever of their views exist, in training as in use.

    X is a DataFrame with a column per view. A cell holds an image of any number of bands, as a path, PIL image, array
    or tensor; or a 1-D array of features; or a list of several; or None or NaN where the view is missing. Its index
    gives the ids. An optional column "group" ties samples that must stay on one side of a split.

    Parameters
    ----------
    fusion : {"auto", "retrieval", "none"}
        "auto" weighs retrieved stand-ins for a missing view as far as they help out of fold, "retrieval" gives them
        the paper's full weight, and "none" uses only the available views.
    features : str
        "auto" blends layers of DINOv2-S and ResNet-18, "fast" layers of ResNet-18, and "plain" is DINOv2-S's class
        token alone. Any other name is that of a timm model.
    k : int
        Images retrieved for each missing view.
    image_size : int, optional
        The side to which images are resized. By default it is their own, within 64 to 224.
    bands : dict, optional
        The bands to use, if not all, counted from 1, such as {"aerial": [4, 3, 2]}.
    random_state : int, generator or None
        Of the inner folds and the gallery.

    Attributes
    ----------
    classes_, views_
        Sorted names.
    cv_scores_ : DataFrame
        Out-of-fold weighted F1 for each set of views, with its 95% interval.
    feature_shares_ : DataFrame
        What each choice of features contributes to each view's head.
    folds_, groups_ : ndarray
        The inner fold and the group of each training sample that has a view.
    notes_ : list of str
        How the samples were grouped, and which images were blank.

    Examples
    --------
    >>> import mvmiss
    >>> data = mvmiss.read_views("images")
    >>> model = mvmiss.MissingViewClassifier(features="fast", image_size=32).fit(data.X, data.y)
    >>> model.predict(data.X[["air"]].head(2)).tolist()
    ['a', 'a']
    >>> model.predict_table(data.X[["air"]]).missing.unique().tolist()
    ['ground']
    """

    __metadata_request__fit: ClassVar = {"groups": True}

    def __init__(
        self,
        fusion: str = "auto",
        *,
        features: str = "auto",
        k: int = 10,
        image_size: int | None = None,
        bands: BandChoice = None,
        random_state: Seed = 0,
    ) -> None:
        self.fusion = fusion
        self.features = features
        self.k = k
        self.image_size = image_size
        self.bands = bands
        self.random_state = random_state

    def fit(self, X: pd.DataFrame, y: ArrayLike, groups: ArrayLike | None = None) -> Self:
        """Learn from all samples, whichever views they have.

        Parameters
        ----------
        X : DataFrame
        y : array_like
            Each sample's class.
        groups : array_like, optional
            Samples of one group stay in one inner fold. They join the groups of X's column "group".
        """
        self._check_parameters()
        self.fit_samples(samples := prepare(X, y, groups, self.bands))
        if doubts := samples.notes + [self.notes_[-1]] * bool(self.cv_scores_["weighted F1"].isna().all()):
            warnings.warn(" ".join(doubts), QuestionableInput, 2)
        return self

    @memory_errors()
    def fit_samples(self, samples: Samples) -> Self:
        """Like `fit`, for samples that are already checked. Classes and views that they lack are left out."""
        self.seed_ = as_seed(self.random_state)
        self.image_size_ = self.image_size or max(samples.side, SMALLEST_OWN_SIZE)
        has_images = any(kind.is_image for kind in samples.kinds.values())
        names = dict(setting_of(self.features).layers) if has_images else {}
        self.backbones_ = {name: backbones.digest(name, self.image_size_) for name in names}
        present, labels = np.unique(samples.y, return_inverse=True)
        fitted = fitting.fit_views(samples, labels, self.features, self.image_size_, self.seed_)
        self.classes_, self.views_, self.kinds_ = samples.classes[present], list(fitted.models), samples.kinds
        self.models_, self.feature_shares_, self.gallery_points_ = fitted.models, fitted.shares, fitted.points
        self.folds_, self.groups_ = fitted.grouping.folds, fitted.grouping.groups
        self.notes_ = [*samples.notes, fitted.grouping.note]
        self.gallery_ids_ = {
            v: samples.ids[rows].tolist() for v, rows in zip(self.views_, fitted.galleries, strict=True)
        }
        self.combiner_, self.cv_scores_ = fitting.fit_combiner(fitted, labels, self.fusion, self.k, self.seed_)
        return self

    def predict_proba(self, X: pd.DataFrame) -> np.ndarray:
        """Samples × `classes_`, from the views that each sample of X has. With none, the training shares."""
        return self.read(X).probabilities(self.combiner_)

    def predict_samples(self, samples: Samples) -> np.ndarray:
        """Like `predict_proba`, for samples that are already checked, with a column for each of their classes."""
        reading = self._read_pictures(samples.pictures, len(samples.ids))
        scores = np.zeros((len(samples.ids), len(samples.classes)))
        scores[:, np.searchsorted(samples.classes, self.classes_)] = reading.probabilities(self.combiner_)
        return scores

    def predict(self, X: pd.DataFrame) -> np.ndarray:
        """The most likely class of each sample of X."""
        probabilities = self.predict_proba(X)
        return self.classes_[probabilities.argmax(1)]

    def predict_table(self, X: pd.DataFrame) -> pd.DataFrame:
        """A row per sample: id, label, confidence, the views used and missing, novelty, and each class's probability.

        A sample with no view has no label.
        """
        reading, views = self.read(X), np.array(self.views_)
        present, probabilities = reading.evidence.present, reading.probabilities(self.combiner_)
        labels = self.classes_[probabilities.argmax(1)]
        if not (has_view := present.any(0)).all():
            labels, probabilities[~has_view] = np.where(has_view, labels.astype(object), None), np.nan  # type: ignore[call-overload]
        columns = {
            "id": X.index,
            "label": labels,
            "confidence": probabilities.max(1),
            "views": ["+".join(views[has]) for has in present.T],
            "missing": ["+".join(views[~has]) for has in present.T],
            "novelty": reading.novelty,
            "unfamiliar": reading.novelty > UNFAMILIAR,
        }
        return pd.DataFrame(columns | {f"p({name})": p for name, p in zip(self.classes_, probabilities.T, strict=True)})

    def retrieve(self, X: pd.DataFrame, gallery: pd.DataFrame | None = None) -> list[dict[str, list[str]]]:
        """For each sample and each view that it lacks, the ids of the samples whose such view suits it, best first.

        Parameters
        ----------
        X : DataFrame
        gallery : DataFrame, optional
            Samples like those of X, to search in place of the training samples.
        """
        return [{view: list(found) for view, found in entry.items()} for entry in self.similarities(X, gallery)]

    def similarities(self, X: pd.DataFrame, gallery: pd.DataFrame | None = None) -> list[dict[str, dict[str, float]]]:
        """Like `retrieve`, with each id's cosine to the query."""
        queries, others = self.read(X), None if gallery is None else self.read(gallery)
        present = queries.evidence.present
        entries: list[dict[str, dict[str, float]]] = [{} for _ in range(len(X))]
        for index, view in enumerate(self.views_):
            if others and gallery is not None:
                has = others.evidence.present[index]
                ids, points = np.array(gallery.index.map(str))[has], others.points[index, has]
            else:
                ids = np.array(self.gallery_ids_[view])
                points = (
                    self.gallery_points_[index] if self.gallery_points_ else centred(self.combiner_.galleries[index])
                )
            if len(ids) and len(rows := np.flatnonzero(~present[index] & present.any(0))):
                found = search(queries.points[:, rows], present[:, rows], points, self.k)
                for row, order, cosines in zip(rows, *found, strict=True):
                    entries[row][view] = dict(zip(ids[order].tolist(), cosines.tolist(), strict=True))
        return entries

    def read(self, X: pd.DataFrame) -> Reading:
        """What each view says of each sample. It warns once of all that is blank or out of place."""
        check_is_fitted(self)
        checked = check_pictures(X, self.bands, self.kinds_)
        reading = self._read_pictures(checked.pictures, len(X))
        doubts = checked.notes + reading.doubts
        if not (has_view := reading.evidence.present.any(0)).all():
            doubts.append(f"These samples have no view at all: {listing(X.index[~has_view])}.")
        if doubts:
            warnings.warn(" ".join(doubts), QuestionableInput, 3)
        return reading

    def save(self, path: AnyPath, *, overwrite: bool = False) -> None:
        """Write a folder with model.json and weights.safetensors. It holds ids and features, never images.

        Parameters
        ----------
        path : path
        overwrite : bool
            Replace a model that is already there.
        """
        check_is_fitted(self)
        storage.save(self, as_path(path), overwrite)

    @classmethod
    def load(cls, path: AnyPath) -> Self:
        """The model that `save` wrote to the folder `path`."""
        model = cls()
        storage.load(model, as_path(path))
        model._check_parameters()
        model._check_backbones()
        return model

    def _check_parameters(self) -> None:
        if self.fusion not in FUSIONS:
            raise InputError(f"fusion must be one of {listing(FUSIONS)}, not {self.fusion!r}.")
        if not isinstance(self.features, str) or not (self.features in SETTINGS or backbones.is_known(self.features)):
            raise InputError(f"features must be one of {listing(SETTINGS)}, or a timm model, not {self.features!r}.")
        size = SMALLEST_OWN_SIZE if self.image_size is None else self.image_size
        if not (isinstance(self.k, Integral) and isinstance(size, Integral)) or self.k < 1 or not 32 <= size <= 1024:
            raise InputError("k must be a whole number from 1 up, and image_size one from 32 to 1024.")

    def _check_backbones(self) -> None:
        for name, digest in self.backbones_.items():
            if backbones.digest(name, self.image_size_) != digest:
                raise InputError(
                    f"The weights of {name} here are not those that the model was fitted with. Fit it anew, or copy "
                    "the Hugging Face cache (HF_HOME) from the machine that fitted it."
                )

    @memory_errors()
    def _read_pictures(self, pictures: Pictures, count: int) -> Reading:
        self._check_backbones()
        seen = {
            view: (np.array(list(column)), Description.of(list(column.values()), self.features, self.image_size_))
            for view, column in pictures.items()
            if column and view in self.models_
        }
        return read(self.models_, self.kinds_, seen, count)

"""How a fitted model fares on labelled samples."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from sklearn.metrics import precision_recall_fscore_support

from mvmiss.base.errors import InputError, listing
from mvmiss.views.data.checking import is_empty
from mvmiss.views.data.dataset import Dataset
from mvmiss.views.data.groups import connect
from mvmiss.views.data.splits import view_sets
from mvmiss.views.estimator.classifier import MissingViewClassifier
from mvmiss.views.estimator.novelty import UNFAMILIAR
from mvmiss.views.metrics import calibration_error, f1_with_interval, reliability

AS_GIVEN = "as given"
"""Stands among the sets of views for whichever each sample has."""


@dataclass
class Evaluation:
    by_views: pd.DataFrame
    by_class: pd.DataFrame
    """For each set of views."""
    confusion: pd.DataFrame
    """Samples by true class and answer, with the views as given."""
    calibration: pd.DataFrame
    notes: list[str]

    def __str__(self) -> str:
        per_class = self.by_class.pivot(index="class", columns="views", values="F1")[self.by_views.views]
        tables = {
            "By the available views, with the 95% interval of F1:": self.by_views.set_index("views"),
            "F1 by class:": per_class,
            "True classes (rows) and answers (columns), with the views as given:": self.confusion,
        }
        parts = [
            f"{title}\n{table.rename_axis(index=None, columns=None).to_string(float_format='%.3f', na_rep='')}"
            for title, table in tables.items()
        ]
        return "\n\n".join(parts + self.notes)


def evaluate(model: MissingViewClassifier, data: Dataset) -> Evaluation:
    """A class that the model never saw counts as its errors."""
    is_labelled = data.y.notna().to_numpy()
    if not is_labelled.any():
        raise InputError(f"{data.name} has no labels. Give <view>/<class>/<id> folders, or a manifest with 'label'.")
    X, truth = data.X[is_labelled], data.y[is_labelled].map(str)
    known = model.classes_.astype(str).tolist()
    unknown = sorted(set(truth) - set(known))
    if set(truth) == set(unknown):
        raise InputError(f"The model knows the classes {listing(known)}, and none of {listing(unknown)}.")
    classes = pd.Index(known + unknown)
    y, reading = classes.get_indexer(truth), model.read(X)
    names = [] if data.groups is None else data.groups[is_labelled]
    groups = connect(len(y), [(row, name) for row, name in enumerate(names) if not is_empty(name)])

    present = reading.evidence.present
    if not present.any():
        raise InputError(f"No labelled sample of {data.name} has a view that is not blank.")
    cases: dict[str, tuple[Any, np.ndarray]] = {AS_GIVEN: (present.any(0), np.ones(len(present), bool))}
    for subset in view_sets(model.views_) if len(model.views_) > 1 else []:
        available = np.isin(model.views_, subset)
        cases["+".join(subset)] = present[available].all(0), available
    by_views, by_class, bins, confusions = [], [], [], []
    for name, (rows, available) in cases.items():
        if not rows.any():
            continue
        part = reading.only(rows, available)
        probabilities = part.probabilities(model.combiner_)
        answers, confidence = probabilities.argmax(1), probabilities.max(1)
        scores = f1_with_interval(y[rows], answers, groups[rows])
        unfamiliar = np.nan if np.isnan(part.novelty).all() else np.mean(part.novelty > UNFAMILIAR)
        by_views.append((name, rows.sum(), *scores, calibration_error(confidence, answers == y[rows]), unfamiliar))
        each = precision_recall_fscore_support(y[rows], answers, labels=range(len(classes)), zero_division=np.nan)
        columns = dict(zip(("precision", "recall", "F1", "samples"), each, strict=True))
        by_class.append(pd.DataFrame({"views": name, "class": classes} | columns))
        bins.append(reliability(confidence, answers == y[rows]).assign(views=name))
        confusions.append(np.bincount(y[rows] * len(classes) + answers, minlength=len(classes) ** 2))

    notes = [f"{(~is_labelled).sum()} samples have no label, and are left out."] * (not is_labelled.all())
    if unknown:
        notes.append(f"The model never saw the classes {listing(unknown)}. Their samples count as errors.")
    if trained_on := set(X.index.map(str)) & {name for ids in model.gallery_ids_.values() for name in ids}:
        notes.append(f"{len(trained_on)} ids are those of training samples. If they are the same, the scores flatter.")
    header = ["views", "samples", "weighted F1", "low", "high", "calibration error", "unfamiliar"]
    confusion = pd.DataFrame(confusions[0].reshape(len(classes), -1), classes.rename("true class"), classes)
    return Evaluation(pd.DataFrame(by_views, columns=header), pd.concat(by_class), confusion, pd.concat(bins), notes)

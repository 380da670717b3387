"""`MissingViewClassifier` under the study's folds."""

from collections.abc import Mapping, Sequence
from itertools import product
from typing import Any

import numpy as np
import pandas as pd

from mvmiss.cache import cached
from mvmiss.study.grid import grid
from mvmiss.study.view_study import Study
from mvmiss.study.view_trials import AT_HAND, F1
from mvmiss.views.descriptors import describe
from mvmiss.views.estimator import MissingViewClassifier
from mvmiss.views.fusion import weighted_f1
from mvmiss.views.samples import Samples
from mvmiss.views.splits import Fold, hide_views, view_sets


def _scores(model: MissingViewClassifier, X: pd.DataFrame, samples: Samples) -> np.ndarray:
    scores = np.zeros((len(X), len(samples.classes)))
    scores[:, model.classes_] = model.predict_proba(X)
    return scores


@cached
def _fold_rows(samples: Samples, fold: Fold, parameters: Mapping[str, Any]) -> list[dict[str, Any]]:
    X, y = samples.table(), samples.y
    model = MissingViewClassifier(**parameters).fit(X.iloc[fold.train], y[fold.train])
    rows = []
    for views in view_sets(samples.views):
        scores = _scores(model, X.iloc[fold.test][list(views)], samples)
        answers = {"confidence": scores.max(1), "right": scores.argmax(1) == y[fold.test]}
        rows.append(
            {
                AT_HAND: "+".join(views),
                F1: weighted_f1(y[fold.test], scores),
                "weight": model.combiner_.weight,
                **answers,
            }
        )
    return rows


def _parameters(study: Study, features: str, **others: Any) -> dict[str, Any]:
    for column in study.samples.pictures.values():  # once, before folds fan out
        describe(list(column.values()), features, study.size)
    return {"features": features, "image_size": study.size, "bands": study.bands, "random_state": study.seed, **others}


def estimator_table(study: Study, features: str, fusion: str = "auto") -> pd.DataFrame:
    """Trained on each fold's training part alone. "confidence" and "right" hold a value per test sample."""
    parameters = _parameters(study, features, fusion=fusion)
    tasks = [{"samples": study.samples, "fold": fold, "parameters": parameters} for fold in study.folds]
    setting = {"method": "ours", "features": features, "fusion": fusion}
    folds = enumerate(grid(_fold_rows, tasks, "Fitting ours"), 1)
    return pd.DataFrame([setting | {"fold": number} | row for number, rows in folds for row in rows])


@cached
def _missing_scores(
    samples: Samples, fold: Fold, parameters: Mapping[str, Any], share: float, by_class: bool
) -> dict[str, float]:
    y = samples.y
    X = hide_views(samples.table(), share, parameters["random_state"], y if by_class else None)
    whole = fold.train[X.iloc[fold.train].notna().all(axis=1)]
    scores = {}
    for name, rows in (("ours", fold.train), ("ours, complete samples only", whole)):
        if len(set(y[rows])) > 1:
            model = MissingViewClassifier(**parameters).fit(X.iloc[rows], y[rows])
            scores[name] = weighted_f1(y[fold.test], _scores(model, X.iloc[fold.test], samples))
    return scores


def missing_share_table(study: Study, features: str, shares: Sequence[float]) -> pd.DataFrame:
    """A share of all samples, training and test alike, loses one view: at random, or always the same in a class."""
    common = {"samples": study.samples, "parameters": _parameters(study, features)}
    settings = list(product(shares, (False, True), range(len(study.folds))))
    tasks = [
        common | {"fold": study.folds[n], "share": share, "by_class": by and share > 0} for share, by, n in settings
    ]
    return pd.DataFrame(
        {
            "share missing a view": share,
            "missing": "by class" if by else "at random",
            "fold": n + 1,
            "method": name,
            F1: score,
        }
        for (share, by, n), scores in zip(
            settings, grid(_missing_scores, tasks, "Hiding views", processes=True), strict=True
        )
        for name, score in scores.items()
    )

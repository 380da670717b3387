"""Scores of the paper's methods: a row per fold, set of views at hand, and setting."""

from collections.abc import Iterator, Mapping, Sequence
from itertools import product

import numpy as np
import pandas as pd

from mvmiss.study.view_study import Study
from mvmiss.views import fusion
from mvmiss.views.baselines import cca
from mvmiss.views.classifiers import Classified
from mvmiss.views.splits import view_sets
from mvmiss.views.towers import Towers

Classifiers = Mapping[str, Mapping[str, Sequence[Classified]]]
AT_HAND, F1 = "at hand", "weighted F1"


class Trial:
    """One fold, with some views missing from the queries."""

    def __init__(self, study: Study, number: int, at_hand: tuple[str, ...]) -> None:
        self.samples, self.number, self.fold, self.at_hand = study.samples, number, study.folds[number], at_hand
        self.missing = [view for view in study.samples.views if view not in at_hand]
        self.columns = {AT_HAND: "+".join(at_hand), "missing": "+".join(self.missing), "fold": number + 1}

    def scores(self, by_view: Mapping[str, Sequence[Classified]]) -> dict[str, np.ndarray]:
        return {view: folds[self.number].scores for view, folds in by_view.items()}

    def retrieve(self, embeddings: fusion.ByView, view: str, queries: np.ndarray, k: int) -> np.ndarray:
        return fusion.retrieve(embeddings, self.at_hand, view, queries, self.fold.validation, self.samples.groups, k)

    def row(self, test: np.ndarray, validation: np.ndarray, **setting: object) -> dict[str, object]:
        y = self.samples.y
        marks = {
            F1: fusion.weighted_f1(y[self.fold.test], test),
            "validation F1": fusion.weighted_f1(y[self.fold.validation], validation),
        }
        return self.columns | setting | marks

    @property
    def parts(self) -> tuple[np.ndarray, np.ndarray]:
        return self.fold.test, self.fold.validation


def trials(study: Study) -> Iterator[Trial]:
    return (
        Trial(study, n, at_hand) for at_hand in view_sets(study.samples.views)[:-1] for n in range(len(study.folds))
    )


def retrieval_table(study: Study, towers: Sequence[Towers], ks: Sequence[int]) -> pd.DataFrame:
    """mAP@K of the test queries, with each view missing in turn, beside that of a random ranking."""
    rows, y, rng = [], study.samples.y, np.random.default_rng(study.seed)
    for trial in (trial for trial in trials(study) if len(trial.missing) == 1):
        test, gallery = trial.parts
        found = trial.retrieve(towers[trial.number].embeddings, trial.missing[0], test, len(gallery))
        for ranking, order in (("towers", found), ("random", rng.permuted(found, axis=1))):
            hits = y[order] == y[test, None]
            rows += [
                trial.columns | {"ranking": ranking, "K": k, "mAP@K": fusion.mean_average_precision(hits, k)}
                for k in ks
            ]
    return pd.DataFrame(rows)


def fusion_table(study: Study, towers: Sequence[Towers], classifiers: Classifiers, ks: Sequence[int]) -> pd.DataFrame:
    """Top-k fusion for each backbone and k. "retrieval" is false where k is over half the smallest gallery."""
    rows, half = [], min(len(fold.validation) for fold in study.folds) / 2
    for trial in trials(study):
        embeddings = towers[trial.number].embeddings
        found = [
            {view: trial.retrieve(embeddings, view, part, max(ks)) for view in trial.missing} for part in trial.parts
        ]
        for (backbone, by_view), k in product(classifiers.items(), ks):
            fused = [
                fusion.fuse(trial.scores(by_view), part, {view: order[:, :k] for view, order in top.items()})
                for part, top in zip(trial.parts, found, strict=True)
            ]
            rows.append(trial.row(*fused, method="top-k fusion", backbone=backbone, k=k, retrieval=k <= max(1, half)))
    return pd.DataFrame(rows)


def baseline_table(
    study: Study, classifiers: Classifiers, embracenets: Mapping[str, Sequence[Mapping[tuple[str, ...], np.ndarray]]]
) -> pd.DataFrame:
    """No fusion, EmbraceNet, CCA and fully paired, for each backbone, and for CCA each size of its space."""
    rows = []
    for trial, (backbone, by_view) in product(trials(study), classifiers.items()):
        scores = trial.scores(by_view)
        plain = {
            "no fusion": fusion.product([scores[view] for view in trial.at_hand]),
            "EmbraceNet": embracenets[backbone][trial.number][trial.at_hand],
            "fully paired": fusion.product(list(scores.values())),
        }
        rows += [
            trial.row(*(s[part] for part in trial.parts), method=name, backbone=backbone) for name, s in plain.items()
        ]
        for width in (16, 64):
            components = {view: folds[trial.number].components[:, :width] for view, folds in by_view.items()}
            known = np.hstack([components[view] for view in trial.at_hand])
            nearest: list[dict[str, np.ndarray]] = [{} for _ in trial.parts]
            for view in trial.missing:
                query, target = cca(known, components[view], trial.fold.train, width // 2)
                space = {**dict.fromkeys(trial.at_hand, query), view: target}
                for part, found in zip(trial.parts, nearest, strict=True):
                    found[view] = trial.retrieve(space, view, part, 1)
            fused = [fusion.fuse(scores, part, found) for part, found in zip(trial.parts, nearest, strict=True)]
            rows.append(trial.row(*fused, method="CCA", backbone=backbone, components=width // 2))
    return pd.DataFrame(rows)


def chosen_on_validation(rows: pd.DataFrame) -> pd.DataFrame:
    """For each method, fold and set of views, the setting with the best validation score. Test scores play no part."""
    rows = rows.reset_index(drop=True)
    return rows.loc[rows.groupby(["method", AT_HAND, "fold"], sort=False)["validation F1"].idxmax()]

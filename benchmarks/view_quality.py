"""`MissingViewClassifier` out of fold: on images, on other sensors, on unseen classes, and as a retriever."""

from collections.abc import Iterator
from itertools import combinations
from pathlib import Path

import numpy as np
import pandas as pd
from scipy import ndimage
from scipy.io import loadmat
from sklearn.ensemble import RandomForestClassifier
from sklearn.metrics import f1_score, roc_auc_score
from sklearn.model_selection import StratifiedGroupKFold

import mvmiss
from benchmarks import inputs
from benchmarks.measure import Row
from mvmiss.datasets.earth import load_earth
from mvmiss.views.data.dataset import Dataset
from mvmiss.views.data.splits import hide_views, view_sets
from mvmiss.views.metrics import calibration_error

FRESH = (21, 22, 23)
Folds = list[tuple[np.ndarray, np.ndarray]]
ABLATIONS = {
    '`features="plain"`': ("all views", {"fusion": "none", "features": "plain"}),
    '`features="fast"`': ("all views", {"features": "fast"}),
    '`fusion="none"`': ("all views", {"fusion": "none"}),
    '`fusion="retrieval"`': ("all views", {"fusion": "retrieval"}),
    "80% of training samples lack a view": ("80% lack a view", {}),
    "Trained only on the other 20%": ("the complete 20%", {}),
}


def _groups(data: Dataset) -> pd.Series:
    return data.y.index.to_series() if data.groups is None else data.groups


def _folds(data: Dataset, seed: int) -> Folds:
    return list(StratifiedGroupKFold(5, shuffle=True, random_state=seed).split(data.y, data.y, _groups(data)))


def _own_first(model: mvmiss.MissingViewClassifier, X: pd.DataFrame, views: list[str], groups: pd.Series) -> list[bool]:
    """Whether the first image retrieved from among the queries' own fold shows the query's object or place."""
    if len(views) != 1 or len(model.views_) != 2:
        return [np.nan] * len(X)
    firsts = [next(iter(found.values()))[0] for found in model.retrieve(X[views], gallery=X)]
    return (groups.rename(index=str)[firsts].to_numpy() == groups[X.index].to_numpy()).tolist()


def _out_of_fold(
    data: Dataset, folds: Folds, seed: int, training: str = "all views", **options: object
) -> pd.DataFrame:
    """A row for each set of views."""
    tables: dict[tuple[str, ...], list[pd.DataFrame]] = {views: [] for views in view_sets(list(data.paths))}
    for train, test in folds:
        X = data.X.iloc[train] if training == "all views" else hide_views(data.X.iloc[train], 0.8, seed)
        X = X.dropna() if training == "the complete 20%" else X
        model, queries = mvmiss.MissingViewClassifier(**options).fit(X, data.y[X.index]), data.X.iloc[test]
        for views, parts in tables.items():
            own_first = _own_first(model, queries, list(views), _groups(data))
            parts.append(model.predict_table(queries[list(views)]).assign(own_first=own_first))
    rows = {}
    for views, parts in tables.items():
        table = pd.concat(parts)
        truth = data.y[table.id].to_numpy()
        rows["+".join(views)] = {
            "F1": f1_score(truth, table.label, average="weighted"),
            "calibration error": calibration_error(table.confidence, table.label == truth),
            "unfamiliar": table.unfamiliar.mean(),
            "own first": table.own_first.mean(),
        }
    return pd.DataFrame(rows).T


def _novelty(data: Dataset, seed: int) -> pd.Series:
    """The AUROC of each set of views, as a quarter of the classes is left out in turn, each on another fold."""
    classes, runs = np.random.default_rng(seed).permutation(data.y.unique()), []
    for quarter, (train, test) in enumerate(_folds(data, seed)[:4]):
        is_new = data.y.isin(classes[quarter::4]).to_numpy()
        known = train[~is_new[train]]
        model = mvmiss.MissingViewClassifier().fit(data.X.iloc[known], data.y.iloc[known])
        novelties = {
            "+".join(v): model.predict_table(data.X.iloc[test][list(v)]).novelty for v in view_sets(model.views_)
        }
        runs.append({views: roc_auc_score(is_new[test], novelty) for views, novelty in novelties.items()})
    return pd.DataFrame(runs).mean()


def _default(data: Dataset, with_novelty: bool = False) -> Iterator[Row]:
    first, *fresh = (_out_of_fold(data, _folds(data, seed), seed) for seed in (0, *FRESH))
    table = sum(fresh) / len(fresh)
    table.insert(0, "F1, seed 0", first.F1)
    if with_novelty:
        table["AUROC"] = sum(_novelty(data, seed) for seed in FRESH) / len(FRESH)
    else:
        table = table.drop(columns="own first")
    for views, row in table.iterrows():
        yield {"set": f"`{data.name}`", "available": views, **row}


def images(_: Path) -> Iterator[Row]:
    sets = [mvmiss.read_views(inputs.DATA / "views" / name) for name in ("cities", "food") if inputs.DATA]
    for data in sets:
        yield from _default(data, with_novelty=True)
    for setting, (training, options) in ({"Default": ("all views", {})} | ABLATIONS).items() if sets else []:
        row = {"table": "view-ablations", "setting": setting}
        for data in sets:
            scores = _out_of_fold(data, _folds(data, FRESH[0]), FRESH[0], training, **options).F1
            row |= {f"`{data.name}` {view}": scores[view] for view in data.paths}
        yield row


def _houston() -> tuple[Dataset, Folds]:
    """Its rows are in scene order, so each class is cut into five runs."""
    names = {"spectra": "HSI_TrSet", "lidar": "LiDAR_TrSet", "y": "TrLabel"}
    stored = {key: loadmat(inputs.DATA / f"views/houston/{name}.mat")[name] for key, name in names.items()}
    y = pd.Series(stored.pop("y").ravel())
    runs = 5 * y.groupby(y).cumcount() // y.groupby(y).transform("size")
    data = Dataset("houston", pd.DataFrame({view: list(rows) for view, rows in stored.items()}), y, 5 * y + runs)
    return data, [(np.flatnonzero(runs != run), np.flatnonzero(runs == run)) for run in range(5)]


def _chiapas() -> Dataset:
    """9×9 chips around the labelled pixels, with fields as groups."""
    scene = np.pad(inputs.real_cube("Chiapas"), ((4, 4), (4, 4), (0, 0)), "reflect")
    labels = np.asarray(mvmiss.read_labels(inputs.DATA / "cubes/chiapas/training_data.gtif"))
    fields = sum(
        100 * label * (labels == label) + ndimage.label(labels == label, np.ones((3, 3)))[0]
        for label in np.unique(labels)[1:].tolist()
    )
    chips = [scene[row : row + 9, column : column + 9] for row, column in np.argwhere(labels)]
    X = pd.DataFrame({"chip": pd.Series(chips, dtype=object)})
    return Dataset("Chiapas", X, pd.Series(labels[labels > 0]), pd.Series(fields[labels > 0]))


def _forest(data: Dataset, folds: Folds, bands: list[int]) -> float:
    """On each band's mean, deviation and centre."""
    chips, answers = np.stack(data.X.chip)[..., bands], data.y.copy()
    table = np.hstack([chips.mean((1, 2)), chips.std((1, 2)), chips[:, 4, 4]])
    for train, test in folds:
        answers.iloc[test] = (
            RandomForestClassifier(random_state=0).fit(table[train], data.y.iloc[train]).predict(table[test])
        )
    return f1_score(data.y, answers, average="weighted")


def sensors(_: Path) -> Iterator[Row]:
    yield from _default(load_earth())
    if not inputs.DATA:
        return
    for views, row in _out_of_fold(*_houston(), 0).drop(columns="own first").iterrows():
        yield {"set": "`houston`", "available": views, **row}
    chips = _chiapas()
    yield from _default(chips)
    every = {seed: _folds(chips, seed) for seed in (0, *FRESH)}
    best = max(combinations(range(6), 3), key=lambda bands: _forest(chips, every[0], list(bands)))
    chosen = {"chip": [band + 1 for band in best]}
    peers = {
        f"its bands {chosen['chip']}": lambda seed: _out_of_fold(chips, every[seed], seed, bands=chosen).F1.item(),
        "all bands, by a random forest": lambda seed: _forest(chips, every[seed], list(range(6))),
    }
    for name, score in peers.items():
        yield {"set": "`Chiapas`", "available": name, "F1, seed 0": score(0), "F1": np.mean([*map(score, FRESH)])}

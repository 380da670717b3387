"""The steps of the estimator's fit: a model for each view, and then how the views add up, all judged out of fold."""

from typing import NamedTuple

import numpy as np
import pandas as pd

from mvmiss.base.blocks import in_blocks
from mvmiss.views.data.samples import Samples
from mvmiss.views.data.splits import view_sets
from mvmiss.views.estimator.description import KERNEL, Description, unit
from mvmiss.views.estimator.evidence import Combiner, Evidence, fit_overlap, fit_weight, pick_gallery
from mvmiss.views.estimator.feature_sets import setting_of
from mvmiss.views.estimator.grouping import Grouping, group
from mvmiss.views.estimator.heads import CLASS_SETS, Task, fit_heads, learnable
from mvmiss.views.estimator.novelty import Familiarity
from mvmiss.views.estimator.space import fit_space
from mvmiss.views.estimator.tabular import Forest, Kernel
from mvmiss.views.estimator.view_model import ViewModel
from mvmiss.views.metrics import f1_with_interval

_TUNING_ROWS = 5000  # enough to score a set of views to within .01
_SKETCH_WIDTH = 256  # random directions that keep the cosines between features to about .06
NO_ANSWER = -1


class Fitted(NamedTuple):
    models: dict[str, ViewModel]
    grouping: Grouping
    held_out: Evidence
    galleries: list[np.ndarray]
    """Per view, the rows of its samples that are kept for retrieval."""
    points: list[np.ndarray]
    """Those samples in the shared space, if there is one."""
    shares: pd.DataFrame


def fit_views(samples: Samples, y: np.ndarray, setting: str, size: int, seed: int) -> Fitted:
    rows = {view: np.array(list(column)) for view, column in samples.pictures.items() if column}
    seen, kernels, classes = {}, {}, y.max() + 1
    for view in rows:
        described = Description.of(list(samples.pictures[view].values()), setting, size, for_training=True)
        kernels[view] = Kernel.fit(described.table, seed)
        seen[view] = described.with_kernel(kernels[view])
    grouping = group(samples, y, {view: _sketch(one, seed) for view, one in seen.items() if one.is_image}, seed)
    space = fit_space(seen, rows, grouping.folds, seed) or {}
    kept = {view: pick_gallery(y[own], seed) for view, own in rows.items()}
    points = [
        projection.points(seen[view].features[kept[view]]).astype(np.float16) for view, projection in space.items()
    ]
    looks = {view: one.looks().copy() for view, one in seen.items()}

    tasks, forests = {}, dict[str, Forest]()
    for view, own in rows.items():
        choices, votes = dict(seen[view].choices), None
        if setting_of(setting).with_statistics or samples.kinds[view][:2] != (True, 3):
            forests[view], votes = Forest.fit(seen[view].table, y[own], grouping.folds[own], classes, seed)
        else:
            del choices[KERNEL]
        parts = np.stack([grouping.folds[own], y[own] % CLASS_SETS])
        tasks[view] = Task(seen[view], choices, y[own], parts, grouping.judged[own], votes)
    learnt = fit_heads(tasks, classes)

    models = {}
    for view, task in tasks.items():
        known = Familiarity.fit(task.seen, looks[view], kernels[view], learnt[view].misfits, task.parts, kept[view])
        models[view] = ViewModel(learnt[view].head, kernels[view], forests.get(view), known, space.get(view))
    held_out = Evidence.of(
        list(rows), (len(y), classes), {view: (own, learnt[view].logs) for view, own in rows.items()}
    )
    shares = pd.DataFrame({view: one.shares for view, one in learnt.items()}).fillna(0)
    return Fitted(models, grouping, held_out, [own[kept[view]] for view, own in rows.items()], points, shares)


def _sketch(seen: Description, seed: int) -> np.ndarray:
    """Short unit vectors from all layers, among which copies and overlapping chips are near."""
    features = seen.features[:, seen.broadest]
    sample = features[:: 1 + len(features) // 1000].astype(np.float32)
    directions = np.random.default_rng(seed).standard_normal((features.shape[1], _SKETCH_WIDTH), np.float32)
    directions /= sample.std(0)[:, None] + 0.02 * np.abs(sample.mean(0))[:, None] + 1e-3
    return np.vstack([unit((part - sample.mean(0)) @ directions) for part in in_blocks(features)])


def fit_combiner(fitted: Fitted, y: np.ndarray, fusion: str, k: int, seed: int) -> tuple[Combiner, pd.DataFrame]:
    """Choose how views add up and what retrieval weighs, and score each set of views."""
    held_out, grouping, views = fitted.held_out, fitted.grouping, list(fitted.models)
    classes, folds = held_out.logs.shape[2], grouping.folds
    counts = np.array([np.bincount(y[has], minlength=classes) for has in held_out.present])
    combiner = Combiner(counts, np.bincount(y) / len(y), list(held_out.logs), k)
    combiner = combiner.with_entries(fitted.galleries)
    fair = learnable(y, folds) & grouping.judged
    combiner.overlap = fit_overlap(combiner, held_out.only(fair), y[fair])

    scored = (np.random.default_rng(seed).permutation(len(y)) < _TUNING_ROWS) & grouping.judged
    trials, rows_of = {}, {}
    for subset in view_sets(views):
        available = np.isin(views, subset)
        if not (has := held_out.present[available].all(0)).any():
            continue
        rows = np.flatnonzero(has & scored)
        evidence, stand_ins = held_out.only(rows, available), np.zeros((len(views), len(rows), classes))
        for fold in np.unique(folds[rows]) if fusion != "none" else []:
            others = combiner.with_entries([folds[gallery] != fold for gallery in fitted.galleries])
            stand_ins[:, folds[rows] == fold] = others.stand_ins(evidence.only(folds[rows] == fold))
        trials["+".join(subset)] = evidence, stand_ins, y[rows]
        # A class that these views never saw would be their error every time.
        rows_of["+".join(subset)] = np.r_[rows, np.flatnonzero(scored & (counts[available].sum(0) == 0)[y])]
    combiner.weight = fit_weight(combiner, list(trials.values())) if fusion == "auto" else float(fusion == "retrieval")

    scores = []
    for name, (evidence, stand_ins, _) in trials.items():
        rows, answers = rows_of[name], combiner.log_scores(evidence, stand_ins).argmax(1)
        answers = np.pad(answers, (0, len(rows) - len(answers)), constant_values=NO_ANSWER)
        scores.append((name, len(rows), *f1_with_interval(y[rows], answers, grouping.groups[rows])))

    for logs, has, gallery in zip(combiner.galleries, held_out.present, fitted.galleries, strict=True):
        # Out of fold, a class with a single group is unknown, and its gallery images would vote against it.
        alone = np.isin(gallery, np.flatnonzero(has)[~learnable(y[has], folds[has])])
        logs[alone] = np.log(0.9 * np.eye(classes) + 0.1 / classes)[y[gallery[alone]]]
    return combiner, pd.DataFrame(scores, columns=["views", "samples", "weighted F1", "low", "high"])

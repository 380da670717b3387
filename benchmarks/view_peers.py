"""Classifying queries that lack a view, beside a timm loop with k + 1 passes a query, and one in batches.

Training is not timed.
"""

from collections.abc import Iterator
from functools import partial
from pathlib import Path

import numpy as np
import timm
import torch
from PIL import Image
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import f1_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import mvmiss
from benchmarks import inputs
from benchmarks.measure import Row, empty_cache, timed
from mvmiss.views import backbones, fusion
from mvmiss.views.data.pictures import Unchecked, inspect
from mvmiss.views.features import DINO, FINAL, RESNET, embed
from mvmiss.views.retrieval import rank

K, CAP = 10, 120
TRAIN, GALLERY, QUERIES = slice(0, 120), slice(120, 170), slice(170, 270)


def _features(paths: list[str], backbone: str) -> np.ndarray:
    return embed(inspect([Unchecked(path, None) for path in paths]), backbone, 224)[FINAL].astype(np.float32)


def _transform(network: torch.nn.Module) -> object:
    return timm.data.create_transform(
        **timm.data.resolve_data_config({"img_size": 224, "crop_pct": 1.0}, model=network)
    )


def plain_loop(network: torch.nn.Module, heads: dict, queries: list[str], gallery: list[str]) -> np.ndarray:
    """Like the authors' code, but with one pass serving both retrieval and classification, and the k in a batch."""
    transform = _transform(network)

    @torch.inference_mode()
    def scores(view: str, paths: list[str]) -> np.ndarray:
        batch = torch.stack([transform(Image.open(path).convert("RGB")) for path in paths])
        return heads[view].predict_proba(network(batch).numpy())

    index, answers = scores("ground", gallery), []
    for query in queries:
        own = scores("air", [query])
        answers.append(own[0] * scores("ground", [gallery[i] for i in rank(own, index, K)[0]]).mean(0))
    return heads["air"].classes_[np.argmax(answers, 1)]


def batched(network: torch.nn.Module, head: object, queries: list[str]) -> np.ndarray:
    """What a user would write: features in batches, and a logistic regression on the available view alone."""
    transform = _transform(network)
    with torch.inference_mode():
        batches = (queries[start : start + 16] for start in range(0, len(queries), 16))
        found = [
            network(torch.stack([transform(Image.open(path).convert("RGB")) for path in paths])) for paths in batches
        ]
    return head.predict(torch.cat(found).numpy())


def one_pass(backbone: str, heads: dict, queries: list[str], gallery: list[str]) -> np.ndarray:
    """The same method on our parts."""
    own, index = (
        heads[v].predict_proba(_features(paths, backbone)) for v, paths in (("air", queries), ("ground", gallery))
    )
    return heads["air"].classes_[fusion.product([own, fusion.mean_of_retrieved(index, rank(own, index, K))]).argmax(1)]


def run(scratch: Path) -> Iterator[Row]:
    dataset = mvmiss.read_views(inputs.write_views(scratch / "textures", QUERIES.stop))
    order = np.random.default_rng(0).permutation(QUERIES.stop)
    X, y = dataset.X.iloc[order], dataset.y.iloc[order]
    images = list(X.air[QUERIES]), list(X.ground[GALLERY])
    calls = {}
    for features in ("auto", "fast"):
        model = mvmiss.MissingViewClassifier(features=features).fit(X[TRAIN], y[TRAIN])
        calls[f"MissingViewClassifier, {features}"] = partial(model.predict, X[QUERIES][["air"]])
    for backbone in (RESNET, DINO):
        heads = {
            view: make_pipeline(StandardScaler(), LogisticRegression()).fit(
                _features(X[view][TRAIN], backbone), y[TRAIN]
            )
            for view in X
        }
        network = backbones.create(backbone, 224).to("cpu", memory_format=torch.contiguous_format)
        calls[f"top-k fusion, {backbone}"] = partial(one_pass, backbone, heads, *images)
        calls[f"plain loop, {backbone}"] = partial(plain_loop, network, heads, *images)
        calls[f"batched features, {backbone}"] = partial(batched, network, heads["air"], images[0])
    for name, call in calls.items():
        empty_cache(scratch)
        answers, seconds = timed(call, CAP)
        f1 = None if answers is None else f1_score(y[QUERIES], answers, average="weighted")
        yield {"method": name, "finished": answers is not None, "seconds": seconds, "weighted F1": f1}

"""Ranking a gallery, scoring the ranking, and fusing class scores (Machado et al. 2022, Eqs. 1, 3 and 4)."""

from collections.abc import Mapping, Sequence

import numpy as np
from scipy.special import softmax
from sklearn.metrics import f1_score
from sklearn.preprocessing import normalize

ByView = Mapping[str, np.ndarray]


def rank(queries: np.ndarray, gallery: np.ndarray, k: int, barred: np.ndarray | None = None) -> np.ndarray:
    """Each query's k nearest gallery rows by 2(1 − q·g) on unit vectors, nearest first.

    `barred` (queries × gallery) rules pairs out; where too few remain, the rest of the row is −1.
    """
    distances = 2 * (1 - normalize(queries) @ normalize(gallery).T)
    if barred is not None:
        distances[barred] = np.inf
    order = distances.argsort(1, kind="stable")[:, :k]
    return np.where(np.take_along_axis(distances, order, 1) < np.inf, order, -1)


def retrieve(
    embeddings: ByView,
    at_hand: Sequence[str],
    missing: str,
    queries: np.ndarray,
    gallery: np.ndarray,
    groups: np.ndarray,
    k: int,
) -> np.ndarray:
    """The rows whose `missing` view is nearest to the mean of each query's views, never of the query's own group."""
    query = np.mean([embeddings[view][queries] for view in at_hand], 0)
    order = rank(query, embeddings[missing][gallery], k, groups[queries, None] == groups[gallery])
    return np.where(order < 0, -1, gallery[order])


def mean_average_precision(hits: np.ndarray, k: int) -> float:
    """mAP@K of a queries × ranks table: the mean precision at the hits within the top K, and 0 with no hit."""
    hits = hits[:, :k]
    precisions = hits.cumsum(1) / np.arange(1, hits.shape[1] + 1)
    return float(((precisions * hits).sum(1) / hits.sum(1).clip(1)).mean())


def mean_of_retrieved(scores: np.ndarray, retrieved: np.ndarray) -> np.ndarray:
    """σ = Σᵢ σᵢ / k over each query's retrieved rows. With nothing retrieved, every class is as likely."""
    found = (retrieved >= 0)[..., None]
    total = (scores[retrieved] * found).sum(1) + 1e-30
    return total / total.sum(1, keepdims=True)


def product(scores: Sequence[np.ndarray]) -> np.ndarray:
    """∏ᵥ σᵥ, normalised."""
    return softmax(np.log(np.clip(scores, 1e-30, None)).sum(0), axis=1)


def fuse(scores: ByView, queries: np.ndarray, retrieved: ByView) -> np.ndarray:
    """The product over all views: a view in `retrieved` is missing, and the mean of those rows stands in for it."""
    return product([mean_of_retrieved(s, retrieved[v]) if v in retrieved else s[queries] for v, s in scores.items()])


def weighted_f1(y: np.ndarray, scores: np.ndarray) -> float:
    return float(f1_score(y, scores.argmax(1), average="weighted", zero_division=0))

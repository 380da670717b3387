"""Ranking a gallery for a query (Machado et al. 2022, Eq. 1)."""

from collections.abc import Mapping, Sequence

import numpy as np
import torch
from sklearn.metrics.pairwise import cosine_distances

ByView = Mapping[str, np.ndarray]
NOTHING = -1
"""Fills a ranking where the gallery has run out."""
_PAIRS_AT_ONCE = 2**24


def rank(queries: np.ndarray, gallery: np.ndarray, k: int, barred: np.ndarray | None = None) -> np.ndarray:
    """Each query's k nearest gallery rows by 2(1 − q·g) on unit vectors, nearest first.

    `barred` (queries × gallery) rules pairs out.
    """
    distances = cosine_distances(queries, gallery)
    if barred is not None:
        distances[barred] = np.inf
    order = distances.argsort(1, kind="stable")[:, :k]
    return np.where(np.take_along_axis(distances, order, 1) < np.inf, order, NOTHING)


def retrieve(
    embeddings: ByView,
    available: Sequence[str],
    missing: str,
    queries: np.ndarray,
    gallery: np.ndarray,
    groups: np.ndarray,
    k: int,
) -> np.ndarray:
    """The rows whose `missing` view is nearest to the mean of each query's views, never of the query's own group."""
    query = np.mean([embeddings[view][queries] for view in available], 0)
    same_group = groups[queries, None] == groups[gallery]
    order = rank(query, embeddings[missing][gallery], k, same_group)
    return np.where(order == NOTHING, NOTHING, gallery[order])


def nearest(
    queries: np.ndarray, gallery: np.ndarray, k: int, groups: tuple[np.ndarray, np.ndarray] | None = None
) -> tuple[np.ndarray, np.ndarray]:
    """For unit vectors, each query's k most similar gallery rows, and their cosines. It works in bounded memory.

    With the `groups` of both sides, a query's own group comes last, at a cosine of −1.
    """
    step, found = max(1, _PAIRS_AT_ONCE // len(gallery)), []
    for start in range(0, len(queries), step):
        cosines = torch.from_numpy(queries[start : start + step]).float() @ torch.from_numpy(gallery).float().T
        if groups:
            cosines.masked_fill_(torch.from_numpy(groups[0][start : start + step, None] == groups[1]), -1)
        found.append(cosines.topk(min(k, len(gallery))))
    return np.vstack([part.indices for part in found]), np.vstack([part.values for part in found])

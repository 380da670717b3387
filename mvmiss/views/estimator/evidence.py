"""From each view's class scores to one calibrated answer, with retrieved stand-ins for the views that are missing."""

from dataclasses import dataclass, replace

import numpy as np
from scipy.optimize import minimize_scalar
from scipy.special import log_softmax

from mvmiss.base.blocks import in_blocks
from mvmiss.views.estimator.description import unit
from mvmiss.views.fusion import mean_of_retrieved
from mvmiss.views.retrieval import nearest, rank

GALLERY = 2000  # images a view; it bounds a saved model's size and the time of a query
WEIGHTS = (0.1, 0.25, 0.5, 1.0)  # that a retrieved view may get; 1 is the paper's


@dataclass
class Evidence:
    """Log class scores of some views, views × samples × classes, and which of them each sample has."""

    logs: np.ndarray
    present: np.ndarray

    @classmethod
    def of(
        cls, views: list[str], shape: tuple[int, int], found: dict[str, tuple[np.ndarray, np.ndarray]]
    ) -> "Evidence":
        """For samples × classes, from some views' rows and log class scores."""
        evidence = cls(np.zeros((len(views), *shape)), np.zeros((len(views), shape[0]), bool))
        for view, (rows, logs) in found.items():
            evidence.logs[views.index(view), rows], evidence.present[views.index(view), rows] = logs, True
        return evidence

    def only(self, rows: np.ndarray, views: np.ndarray | bool = True) -> "Evidence":
        return Evidence(self.logs[:, rows], self.present[:, rows] & np.reshape(views, (-1, 1)))


@dataclass
class Combiner:
    counts: np.ndarray
    """Training images, views × classes."""
    prior: np.ndarray
    galleries: list[np.ndarray]
    """Per view, the log class scores of its gallery. Stand-ins are found among these: by the shared space, they vote
    for what the query merely looks like, and lower the accuracy."""
    k: int
    overlap: float = 0.5
    """How much views repeat each other: the evidence of n views is divided by n to this power."""
    weight: float = 0.0
    """Of each retrieved view, where an available view has 1."""

    def with_entries(self, kept: list[np.ndarray]) -> "Combiner":
        return replace(self, galleries=[gallery[rows] for gallery, rows in zip(self.galleries, kept, strict=True)])

    def stand_ins(self, evidence: Evidence) -> np.ndarray:
        """Like `evidence.logs`, from retrieved entries, where a view is missing."""
        logs = np.zeros_like(evidence.logs)
        for view, lacking in enumerate(~evidence.present):
            if lacking.any() and len(self.galleries[view]):
                queries = (centred(evidence.logs) * evidence.present[..., None]).sum(0)[lacking]
                parts = in_blocks(queries)
                # With two classes most cosines tie, so this needs `rank`'s stable order.
                found = np.vstack([rank(part, centred(self.galleries[view]), self.k) for part in parts])
                logs[view, lacking] = np.log(mean_of_retrieved(np.exp(self.galleries[view]), found))
        return logs

    def log_scores(self, evidence: Evidence, stand_ins: np.ndarray | None = None) -> np.ndarray:
        """log p(c) + Σᵥ log(pᵥ(c | x) / pᵥ(c)), tempered. A view says nothing of a class that it never saw."""
        priors = np.log(self.counts.clip(1) / self.counts.sum(1, keepdims=True))[:, None]
        known = (self.counts > 0)[:, None]
        have = evidence.present.sum(0)[:, None].clip(1)
        total = ((evidence.logs - priors) * known * evidence.present[..., None]).sum(0)
        if self.weight:
            stand_ins = self.stand_ins(evidence) if stand_ins is None else stand_ins
            lacking = ~evidence.present & evidence.present.any(0)
            total += self.weight * ((stand_ins - priors) * known * lacking[..., None]).sum(0)
            total *= have / (have + self.weight * (len(self.counts) - have))  # a stand-in adds no certainty
        return log_softmax(np.log(self.prior) + total / have**self.overlap, axis=1)


def search(points: np.ndarray, present: np.ndarray, gallery: np.ndarray, k: int) -> tuple[np.ndarray, np.ndarray]:
    """The k gallery entries nearest to the mean of each sample's available views, and their cosines."""
    return nearest(unit((points * present[..., None]).sum(0)), unit(gallery), k)


def centred(logs: np.ndarray) -> np.ndarray:
    return logs - logs.mean(-1, keepdims=True)


def pick_gallery(y: np.ndarray, seed: int) -> np.ndarray:
    """All rows or, past GALLERY, as many from each class in turn."""
    order = np.random.default_rng(seed).permutation(len(y))
    order = order[y[order].argsort(kind="stable")]
    turn = np.arange(len(y)) - np.searchsorted(y[order], y[order])
    return np.sort(order[turn.argsort(kind="stable")[:GALLERY]])


def fit_overlap(combiner: Combiner, evidence: Evidence, y: np.ndarray) -> float:
    if not (several := evidence.present.sum(0) > 1).any():
        return combiner.overlap
    evidence, y = evidence.only(several), y[several]

    def loss(overlap: float) -> float:
        return (
            -replace(combiner, overlap=overlap).log_scores(evidence)[np.arange(len(y)), y].sum() + (overlap - 0.5) ** 2
        )

    return float(minimize_scalar(loss, bounds=(0, 1), options={"xatol": 0.01}).x)


def fit_weight(combiner: Combiner, trials: list[tuple[Evidence, np.ndarray, np.ndarray]]) -> float:
    """The weight that is right most often on (evidence, stand-ins, labels), if it clearly beats 0 by a sign test."""

    def right(weight: float) -> np.ndarray:
        trying = replace(combiner, weight=weight)
        return np.concatenate([trying.log_scores(e, extra).argmax(1) == y for e, extra, y in trials], dtype=int)

    plain = right(0)
    changes = {weight: right(weight) - plain for weight in WEIGHTS}
    best = max(WEIGHTS, key=lambda weight: changes[weight].sum())
    return best if changes[best].sum() > 2 * np.count_nonzero(changes[best]) ** 0.5 else 0.0

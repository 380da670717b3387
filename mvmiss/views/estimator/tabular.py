"""Learning from a table of numbers: a vector view, or the statistics of an image's bands.

Unlike a network's features, these need a model that is not linear. A Gaussian kernel suits spectra, whose bands say
much the same; trees suit unlike quantities, such as LiDAR's.
"""

from dataclasses import dataclass
from itertools import combinations

import numpy as np
from sklearn.metrics.pairwise import euclidean_distances
from sklearn.tree import ExtraTreeClassifier

from mvmiss.base.blocks import in_blocks
from mvmiss.views.data.facts import STATISTICS

LANDMARKS = 600  # samples that the kernel is taken to; more gain little, and each is stored
COMPONENTS = 96  # of the table, that distances are measured in
SHARPNESS = 2.0  # the kernel falls to 1/e at this fraction of the median squared distance
TREES = 60  # for each of five folds
MOST_ROWS = 5000  # that one tree grows on; it bounds the time, and the size of a saved model
MOST_RATIO_BANDS = 13  # Sentinel-2's; the pairs of more would crowd out the rest


def as_table(summaries: np.ndarray) -> np.ndarray:
    """Samples × numbers. An image also gets the normalised difference of each two bands, of which NDVI is one."""
    columns = [summaries.reshape(len(summaries), -1)]
    if summaries.shape[1] > 1 and summaries.shape[2] <= MOST_RATIO_BANDS:
        levels = summaries[:, [STATISTICS.index("mean"), STATISTICS.index("around the centre")]]
        for one, other in combinations(np.moveaxis(levels, 2, 0), 2):
            columns.append((one - other) / (np.abs(one) + np.abs(other) + 1e-30))
    return np.hstack(columns)


@dataclass
class Kernel:
    """Features whose products approach a Gaussian kernel (Williams & Seeger 2001), on half-whitened components."""

    centre: np.ndarray
    axes: np.ndarray
    landmarks: np.ndarray
    mixing: np.ndarray

    @classmethod
    def fit(cls, table: np.ndarray, seed: int) -> "Kernel":
        sample = np.ma.masked_invalid(np.random.default_rng(seed).permutation(table)[:MOST_ROWS].astype(float))
        centre, deviation = np.ma.median(sample, 0).filled(0), sample.std(0).filled(0)
        deviation = np.where(deviation > 1e-6 * np.abs(centre), deviation, np.inf)
        scores = ((sample - centre).filled(0) / deviation)[: 2 * LANDMARKS]
        _, lengths, directions = np.linalg.svd(scores - scores.mean(0), full_matrices=False)
        variances = np.square(lengths[:COMPONENTS]) + 1e-4 * np.square(lengths).mean() + 1e-20
        axes = directions[:COMPONENTS].T / variances**0.25
        distances = euclidean_distances(scores[:LANDMARKS] @ axes, squared=True)
        width = (np.median(distances) or 1) / SHARPNESS
        values, vectors = np.linalg.eigh(np.exp(-distances / width))
        mixing = vectors / np.sqrt(values.clip(0) + 1e-3) @ vectors.T
        axes /= np.sqrt(width)
        return cls(centre, axes / deviation[:, None], scores[:LANDMARKS] @ axes, mixing.astype(np.float32))

    def filled(self, table: np.ndarray) -> np.ndarray:
        return np.where(np.isnan(table), self.centre, table)

    def coordinates(self, table: np.ndarray) -> np.ndarray:
        return (self.filled(table) - self.centre) @ self.axes

    def features(self, table: np.ndarray) -> np.ndarray:
        distances = euclidean_distances(self.coordinates(table), self.landmarks, squared=True)
        return (np.exp(-distances, dtype=np.float32) @ self.mixing).astype(np.float16)


@dataclass
class Forest:
    """Extremely randomised trees (Geurts et al. 2006) as plain arrays, a row per node, so that no code is stored."""

    roots: np.ndarray
    children: np.ndarray
    """A leaf is its own child."""
    column: np.ndarray
    threshold: np.ndarray
    label: np.ndarray

    @classmethod
    def fit(
        cls, table: np.ndarray, y: np.ndarray, folds: np.ndarray, classes: int, seed: int
    ) -> tuple["Forest", np.ndarray]:
        """The trees of all folds together, and each row's votes from the trees that left its fold out."""
        rng, table = np.random.default_rng(seed), table.astype(np.float32)
        trees, held_out = [], np.zeros((len(y), classes), np.float32)
        for fold in np.unique(folds % 5):
            inside = folds % 5 == fold
            rows = np.flatnonzero(~inside if not inside.all() else inside)
            grown = []
            for _ in range(min(TREES, 2 * len(rows))):
                some = rng.permutation(rows)[:MOST_ROWS]
                grown.append(ExtraTreeClassifier(random_state=rng.integers(2**31)).fit(table[some], y[some]))
            if not inside.all():
                held_out[inside] = cls._of(grown).votes(table[inside], classes)
            trees += grown
        return cls._of(trees), held_out

    @classmethod
    def _of(cls, trees: list[ExtraTreeClassifier]) -> "Forest":
        nodes = [tree.tree_ for tree in trees]
        roots = np.cumsum([0, *(one.node_count for one in nodes[:-1])])
        children = []
        for root, one in zip(roots, nodes, strict=True):
            pairs = np.column_stack([one.children_left, one.children_right])
            children.append(root + np.where(pairs < 0, np.arange(len(pairs))[:, None], pairs))
        return cls(
            roots,
            np.vstack(children).astype(np.int32),
            np.concatenate([one.feature.clip(0) for one in nodes]).astype(np.int32),
            np.concatenate([one.threshold for one in nodes]).astype(np.float32),
            np.concatenate([tree.classes_[tree.tree_.value[:, 0].argmax(1)] for tree in trees]).astype(np.int16),
        )

    def votes(self, table: np.ndarray, classes: int) -> np.ndarray:
        """Each class's share of the trees."""
        shares = []
        for part in in_blocks(table.astype(np.float32)):
            rows = np.arange(len(part))[:, None]
            nodes, previous = np.tile(self.roots, (len(part), 1)), None
            while previous is None or (nodes != previous).any():
                goes_right = part[rows, self.column[nodes]] > self.threshold[nodes]
                nodes, previous = self.children[nodes, goes_right.astype(int)], nodes
            counts = np.bincount((rows * classes + self.label[nodes]).ravel(), minlength=len(part) * classes)
            shares.append(counts.reshape(-1, classes) / len(self.roots))
        return np.vstack(shares)

"""Training and test pixels, as flat indices into a label map in which 0 is unlabelled.

Training pixels come in random order, so that any share from the front is a random sample.
"""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np
from scipy import ndimage

Split = tuple[np.ndarray, np.ndarray]
Predictor = Callable[[np.ndarray, np.ndarray], np.ndarray]
"""From a cube and flat indices into it to a score, from 0 to 1, for each class of the training labels in order."""
INNER_SPLITS = 3  # a single one has so few blocks or fields that its choice is mostly luck
PATCH = 5  # pixels a side that the CNN sees, as in the paper


class Training(NamedTuple):
    """What a classifier learns from."""

    pixels: np.ndarray
    labels: np.ndarray
    seed: int = 0
    inner: tuple[Split, ...] = ()
    """Positions among the pixels to fit on and to check on, for choosing hyper-parameters. With none, at random."""


def random_split(labels: np.ndarray, seed: int = 0, share: float = 0.7) -> Split:
    """The paper's split: on Indian Pines, 7174 training and 3075 test pixels."""
    pixels = np.random.default_rng(seed).permutation(np.flatnonzero(labels))
    return pixels[: int(share * len(pixels))], pixels[int(share * len(pixels)) :]


def block_split(labels: np.ndarray, seed: int = 0, share: float = 0.7, block: int = 15) -> Split:
    """Whole blocks go to training. A pixel is tested only if its patch shares no pixel with a training patch."""
    row, column = np.indices(labels.shape) // block
    blocks = row * (column.max() + 1) + column
    rng = np.random.default_rng(seed)
    used = rng.permutation(np.unique(blocks[labels > 0]))
    return _buffered(labels, np.isin(blocks, used[: round(share * len(used))]), rng)


def field_split(labels: np.ndarray, seed: int = 0, share: float = 0.7) -> Split:
    """Whole fields go to one side, with the same buffer. A class with a single field is only trained on."""
    rng, training = np.random.default_rng(seed), np.zeros(labels.shape, bool)
    for label in np.unique(labels[labels > 0]):
        fields, count = ndimage.label(labels == label, np.ones((3, 3)))
        training |= np.isin(fields, 1 + rng.permutation(count)[: max(1, int(share * count))])
    return _buffered(labels, training, rng)


def few_labels(labels: np.ndarray, seed: int = 0, count: int = 10) -> Split:
    """`count` pixels of each class, but at most half of it, as in Sellars et al. (2020). All others are tested."""
    rng, drawn = np.random.default_rng(seed), []
    for label in np.unique(labels[labels > 0]):
        members = rng.permutation(np.flatnonzero(labels == label))
        drawn.append(members[: min(count, len(members) // 2)])
    train = rng.permutation(np.concatenate(drawn))
    return train, np.setdiff1d(np.flatnonzero(labels), train)


def _buffered(labels: np.ndarray, training: np.ndarray, rng: np.random.Generator) -> Split:
    training = training & (labels > 0)
    near = ndimage.maximum_filter(training, 2 * PATCH - 1)
    return rng.permutation(np.flatnonzero(training)), np.flatnonzero((labels > 0) & ~near)


SPLITS: dict[str, Callable[..., Split]] = {
    "random": random_split,
    "block": block_split,
    "field": field_split,
    **{f"{count} a class": partial(few_labels, count=count) for count in (5, 10)},
}


def labels_at(labels: np.ndarray, pixels: np.ndarray) -> np.ndarray:
    """The label map, with all but these pixels unlabelled."""
    known = np.zeros_like(labels)
    known.flat[pixels] = labels.flat[pixels]
    return known


def training_under(split: str, labels: np.ndarray, train: np.ndarray, seed: int) -> Training:
    """The pixels `train`, split again in the same way, so that tuning meets the kind of test that the result will."""
    known, position = labels_at(labels, train), np.zeros(labels.size, int)
    position[train] = np.arange(len(train))
    inner = []
    for repeat in range(1 if split == "random" else INNER_SPLITS):
        fit, check = SPLITS[split](known, seed + repeat)
        if len(check) > 0 and len(np.unique(labels.flat[fit])) > 1:
            inner.append((position[fit], position[check]))
    return Training(train, labels.flat[train], seed, tuple(inner))

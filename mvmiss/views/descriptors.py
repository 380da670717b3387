"""The feature settings of the classifier. A saved model names one, so a setting's meaning never changes."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from mvmiss.views.features import DINO, FINAL, RESNET, TAPS, embed
from mvmiss.views.pictures import Picture


class Setting(NamedTuple):
    layers: list[tuple[str, str]]
    """Backbone and layer, from the most abstract to the most local."""
    choices: dict[str, tuple[int, int]]
    """Runs of those layers that compete."""


SETTINGS = {
    "auto": Setting(
        [*((DINO, layer) for layer in (FINAL, *TAPS[DINO][::-1])), *((RESNET, layer) for layer in TAPS[RESNET][2::-1])],
        {"object": (0, 1), "object and parts": (0, 2), "all layers": (0, 8), "texture": (5, 8)},
    ),
    "fast": Setting(
        [(RESNET, layer) for layer in (FINAL, *TAPS[RESNET][::-1])],
        {"object": (0, 1), "object and parts": (0, 2), "all layers": (0, 5), "texture": (2, 5)},
    ),
    "plain": Setting([(DINO, FINAL)], {"object": (0, 1)}),
}


def describe(pictures: Sequence[Picture], setting: str, size: int) -> tuple[np.ndarray, list[slice]]:
    """Pictures × features, and the columns of each of the setting's choices."""
    layers, choices = SETTINGS[setting]
    found = {backbone: embed(pictures, backbone, size) for backbone in dict(layers)}
    blocks = [found[backbone][layer] for backbone, layer in layers]
    edges = np.cumsum([0, *(block.shape[1] for block in blocks)])
    return np.hstack(blocks), [slice(edges[first], edges[last]) for first, last in choices.values()]

"""The feature settings of the classifier. A saved model names one, so a setting's meaning never changes."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from mvmiss.views.data.pictures import Picture
from mvmiss.views.features import DINO, FINAL, RESNET, TAPS, embed


class Setting(NamedTuple):
    layers: list[tuple[str, str]]
    """Backbone and layer."""
    choices: dict[str, tuple[int, int]]
    """Runs of those layers that compete. The first is also fitted on all views together."""
    with_statistics: bool = False
    """Whether the bands' statistics compete too. For other than one or three bands they always do."""
    last_stages: Mapping[str, int] = {}
    """Where a backbone can stop, as no later layer is used."""


SETTINGS = {
    "auto": Setting(
        [
            *((DINO, f"blocks.{i} class") for i in (8, 9, 10)),
            (DINO, FINAL),
            *((DINO, f"blocks.{i}") for i in (11, 8, 5, 2)),
            *((RESNET, layer) for layer in TAPS[RESNET][2::-1]),
        ],
        {
            "object": (3, 4),
            "object in detail": (0, 4),
            "object and parts": (3, 5),
            "all layers": (3, 11),
            "texture": (8, 11),
        },
        with_statistics=True,
        last_stages={RESNET: 2},
    ),
    "fast": Setting(
        [(RESNET, layer) for layer in (FINAL, *TAPS[RESNET][::-1])],
        {"object": (0, 1), "object and parts": (0, 2), "all layers": (0, 5), "texture": (2, 5)},
        with_statistics=True,
    ),
    "plain": Setting([(DINO, FINAL)], {"object": (0, 1)}),
}


def setting_of(name: str) -> Setting:
    """Any other name is that of a timm model, whose own output is the only choice."""
    return SETTINGS.get(name) or Setting([(name, FINAL)], {"object": (0, 1)})


def describe(
    pictures: Sequence[Picture], setting: str, size: int, for_training: bool = False
) -> tuple[np.ndarray, dict[str, slice]]:
    """Pictures × features, and the columns of each of the setting's choices. Vectors have neither.

    A layer has its features for each three bands side by side, as their mean over a sample's images.
    """
    layers, choices, _, last_stages = setting_of(setting)
    if not (triples := len(pictures[0].triples)):
        return np.zeros((len(pictures), 0), np.float16), {}
    passes = [triple for picture in pictures for one in picture.all for triple in one.triples]
    found = {
        backbone: embed(passes, backbone, size, last_stages.get(backbone), for_training) for backbone in dict(layers)
    }
    blocks = [found[backbone][layer].reshape(len(passes) // triples, -1) for backbone, layer in layers]
    edges = np.cumsum([0, *(block.shape[1] for block in blocks)]).tolist()
    columns = {name: slice(edges[first], edges[last]) for name, (first, last) in choices.items()}
    return _per_sample(np.hstack(blocks), pictures), columns


def summarise(pictures: Sequence[Picture]) -> np.ndarray:
    """Pictures × statistics × bands, in stored values; or pictures × 1 × a vector's values."""
    summaries = [one.facts.summary * (255 if one.scale == (0, 1) else 1) for picture in pictures for one in picture.all]
    return _per_sample(np.array(summaries, np.float32), pictures)


def _per_sample(table: np.ndarray, pictures: Sequence[Picture]) -> np.ndarray:
    if len(table) == len(pictures):
        return table
    ends = np.cumsum([len(picture.all) for picture in pictures])
    return np.array([rows.mean(0, np.float32) for rows in np.split(table, ends[:-1])], table.dtype)

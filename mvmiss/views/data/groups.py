"""Which samples must stay together: those of one group, and those that share an image."""

from collections.abc import Hashable, Sequence

import numpy as np
import pandas as pd
from scipy import sparse

from mvmiss.views.data.checking import Pictures

TELLING_LENGTH = 32  # of a vector; shorter ones are often equal by chance
PLACEHOLDER_USES = 3  # an image that so many samples share, in several classes, stands for "no image"
PLACEHOLDER_SHARE = 0.1  # of a view's samples; one that as many share does so within a single class too


def shared_images(pictures: Pictures, y: np.ndarray) -> list[tuple[int, str]]:
    """Each row with the digests of its images. Uniform images and placeholders say nothing of a shared place."""
    found = [
        (row, one.facts.digest, len(column))
        for column in pictures.values()
        for row, picture in column.items()
        for one in picture.all
        if one.facts.thumbnail is not None or (not one.facts.side and one.facts.width >= TELLING_LENGTH)
    ]
    table = pd.DataFrame(found, columns=["row", "digest", "in_view"])
    by_image = table.assign(label=y[table.row.to_numpy(int)]).groupby("digest")
    uses, classes = by_image.row.transform("nunique"), by_image.label.transform("nunique")
    is_common = uses > np.maximum(PLACEHOLDER_SHARE * table.in_view, 1 / PLACEHOLDER_SHARE)
    kept = table[~(((uses >= PLACEHOLDER_USES) & (classes > 1)) | is_common)]
    return list(zip(kept.row, kept.digest, strict=True))


def connect(count: int, ties: Sequence[tuple[int, Hashable]]) -> np.ndarray:
    """Number the rows so that those tied to one name, however indirectly, share a number."""
    if not ties:
        return np.arange(count)
    rows, names = zip(*ties, strict=True)
    nodes = count + pd.factorize(np.array(names, object))[0]
    graph = sparse.coo_array((np.ones(len(rows)), (rows, nodes)), (nodes.max() + 1,) * 2)
    return sparse.csgraph.connected_components(graph, directed=False)[1][:count]

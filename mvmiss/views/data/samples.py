"""Samples that are ready for learning: images checked, classes numbered, and copies grouped."""

from dataclasses import dataclass, field

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from mvmiss.base.errors import InputError, listing
from mvmiss.views.data.checking import BandChoice, Kind, Pictures, check_pictures, is_empty
from mvmiss.views.data.dataset import GROUP
from mvmiss.views.data.folders import view_name
from mvmiss.views.data.groups import connect, shared_images

MOST_CLASSES = 1000  # far above any set that we know of; more is usually a wrong column


@dataclass
class Samples:
    ids: np.ndarray
    pictures: Pictures
    kinds: dict[str, Kind]
    classes: np.ndarray
    y: np.ndarray
    """Indices into `classes`."""
    groups: np.ndarray
    notes: list[str] = field(default_factory=list)

    @property
    def views(self) -> list[str]:
        return list(self.pictures)

    @property
    def side(self) -> int:
        """The usual size of the largest view's images, brought within what pretrained networks take."""
        sides = [np.median([one.facts.side for one in column.values()]) for column in self.pictures.values() if column]
        return int(np.clip(max(sides), 32, 224))

    def subset(self, rows: np.ndarray, present: np.ndarray | bool = True) -> "Samples":
        """Those rows, numbered anew. `present` (rows × views, or one entry a view) says which views they keep."""
        keeps = np.broadcast_to(present, (len(rows), len(self.views)))
        pictures = {
            view: {new: column[old] for new, old in enumerate(rows) if old in column and keeps[new, index]}
            for index, (view, column) in enumerate(self.pictures.items())
        }
        return Samples(self.ids[rows], pictures, self.kinds, self.classes, self.y[rows], self.groups[rows])


def prepare(X: pd.DataFrame, y: ArrayLike, groups: ArrayLike | None = None, bands: BandChoice = None) -> Samples:
    """Samples that share a group, or an image, get one group."""
    labels = np.asarray(y).ravel()
    if len(labels) != len(X) or (groups is not None and np.size(groups) != len(X)):
        raise InputError(f"X has {len(X)} rows. The labels and the groups need one entry for each.")
    if pd.isna(labels).any():
        raise InputError(
            f"These samples have no label: {listing(X.index[pd.isna(labels)])}. Training needs their classes."
        )
    try:
        classes, codes = np.unique(labels, return_inverse=True)
    except TypeError:
        kinds = {type(label).__name__: repr(label) for label in labels}
        raise InputError(f"The labels mix text and numbers, such as {listing(kinds.values())}. Use one kind.") from None
    if not 2 <= len(classes) <= MOST_CLASSES:
        raise InputError(
            f"Training needs at least two classes and at most {MOST_CLASSES}, but found: {listing(classes)}."
        )
    checked = check_pictures(X, bands)
    if empty := [view for view, column in checked.pictures.items() if not column]:
        raise InputError(f"No sample has the view {listing(empty)}, other than blank. Remove that column.")
    has_view = np.isin(np.arange(len(X)), [row for column in checked.pictures.values() for row in column])
    given = [X[name] for name in X if view_name(name) == GROUP] + ([] if groups is None else [groups])
    ties = shared_images(checked.pictures, codes)
    for number, names in enumerate(given):
        ties += [(row, f"{number}:{name}") for row, name in enumerate(np.ravel(names)) if not is_empty(name)]
    ids = np.array(X.index.map(str), object)
    samples = Samples(ids, checked.pictures, checked.kinds, classes, codes, connect(len(X), ties), checked.notes)
    if has_view.all():
        return samples
    samples = samples.subset(np.flatnonzero(has_view))
    samples.notes = [*checked.notes, f"Left out the samples that have no view at all: {listing(ids[~has_view])}."]
    return samples

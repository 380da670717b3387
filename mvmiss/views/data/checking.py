"""From the cells of X to checked images and vectors, each like the others of its view."""

import operator
import os
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pandas as pd
from PIL import Image

from mvmiss.base.errors import InputError, listing
from mvmiss.base.files import as_path
from mvmiss.views.data.dataset import GROUP
from mvmiss.views.data.decoding import Bands, as_pixels, shown
from mvmiss.views.data.folders import view_name
from mvmiss.views.data.pictures import Picture, Scale, Unchecked, fit_scale, inspect

MOST_SAMPLES = 500_000  # their features take about 8 GB a pair of views
MOST_VIEWS = 32  # far above any set that we know of; more is usually a wrong column
BandChoice = Mapping[str, Sequence[int]] | None
Pictures = dict[str, dict[int, Picture]]
"""By view, then by row. A missing view has no entry."""


class Kind(NamedTuple):
    """What a view holds."""

    is_image: bool = True
    width: int = 3
    scale: Scale | None = None

    def __str__(self) -> str:
        if not self.is_image:
            return f"a vector of {self.width} values"
        return "an image of one or three bands" if self.width == 3 else f"an image of {self.width} bands"


@dataclass
class Checked:
    pictures: Pictures
    kinds: dict[str, Kind]
    notes: list[str]
    """Which images count as missing."""


def check_pictures(X: pd.DataFrame, bands: BandChoice, kinds: Mapping[str, Kind] | None = None) -> Checked:
    """Open every cell of X. The views and their kinds are those of `kinds`, or else are found here."""
    if not isinstance(X, pd.DataFrame) or X.empty:
        raise InputError("X must be a DataFrame with a row per sample and a column of image paths per view.")
    X = X.rename(columns=view_name).drop(columns=GROUP, errors="ignore")
    if len(X) > MOST_SAMPLES or X.shape[1] > MOST_VIEWS:
        raise InputError(
            f"{len(X):,} samples in {X.shape[1]} views are past the limits of {MOST_SAMPLES:,} and {MOST_VIEWS}."
        )
    if X.columns.has_duplicates:
        raise InputError(f"Two views have the same name: {listing(X.columns)}.")
    known = list(X.columns if kinds is None else kinds)
    chosen = _chosen_bands(bands, known)
    if unknown := {*X.columns, *chosen} - set(known):
        raise InputError(f"There is no view {listing(sorted(unknown))} among those trained on: {listing(known)}.")

    checked = Checked({}, dict(kinds or {}), [])
    for view, opened in _open(X, chosen, sorted(known)).items():
        usable = {row: kept for row, own in opened.items() if (kept := [one for one in own if not one.facts.is_blank])}
        if blank := [row for row in opened if row not in usable]:
            checked.notes.append(
                f"The view {view} is all zero or all nodata in {len(blank)} samples, and counts as missing there: "
                f"{listing(X.index[blank])}."
            )
        if kinds is None:
            checked.kinds[view] = _usual_kind([one for own in usable.values() for one in own])
        fitted = {
            row: [_conformed(one, view, X.index[row], checked.kinds) for one in own] for row, own in usable.items()
        }
        checked.pictures[view] = {row: own[0]._replace(further=tuple(own[1:])) for row, own in fitted.items()}
    return checked


def _open(X: pd.DataFrame, bands: Mapping[str, Bands], views: list[str]) -> dict[str, dict[int, list[Picture]]]:
    cells = [
        (view, row, Unchecked(_source(item, view, bands.get(view)), bands.get(view)))
        for view in X
        for row, cell in enumerate(X[view])
        for item in _items(cell)
    ]
    opened: dict[str, dict[int, list[Picture]]] = {view: {} for view in views}
    for (view, row, _), picture in zip(cells, inspect([cell[2] for cell in cells]), strict=True):
        opened[view].setdefault(row, []).append(picture)
    return opened


def _kind_of(picture: Picture) -> Kind:
    return Kind(picture.facts.side > 0, picture.facts.width)


def _usual_kind(pictures: list[Picture]) -> Kind:
    if not pictures:
        return Kind()
    usual = Counter(map(_kind_of, pictures)).most_common(1)[0][0]
    return usual._replace(scale=fit_scale([one for one in pictures if _kind_of(one) == usual]))


def _conformed(picture: Picture, view: str, name: object, kinds: Mapping[str, Kind]) -> Picture:
    """On its view's scale."""
    own, kind = _kind_of(picture), kinds[view]
    if own[:2] != kind[:2]:
        fitting = [other for other, its in kinds.items() if its[:2] == own[:2]]
        hint = f" It would fit the view {listing(fitting)}: are they swapped?" if fitting else ""
        hint = hint or (f" Choose bands with --bands {view}=… (bands=…)." if own.is_image and kind.is_image else "")
        raise InputError(f"In the view {view}, {name} is {own}, where {kind} is expected.{hint}")
    if picture.scale and not kind.scale and _runs_to_one(picture):
        return picture._replace(scale=(0.0, 1.0))
    if picture.scale and not kind.scale:
        raise InputError(f"The {view} image of {name} has over 8 bits, unlike all that the model learnt from.")
    return picture._replace(scale=picture.scale and kind.scale)


def _runs_to_one(picture: Picture) -> bool:
    """Whether an array in memory is an 8-bit picture over 255, as torchvision's ToTensor gives. Resizing overshoots."""
    source = picture.source
    is_float = isinstance(source, np.ndarray) and source.dtype.kind == "f"
    return is_float and -0.25 <= np.nanmin(source) <= np.nanmax(source) <= 1.25


def _chosen_bands(bands: BandChoice, views: list[str]) -> dict[str, tuple[int, ...]]:
    try:
        items = {} if bands is None else bands.items()
        return {view_name(view): tuple(map(operator.index, np.ravel(choice))) for view, choice in items}
    except (AttributeError, TypeError):
        example = {views[0] if views else "aerial": [4, 3, 2]}
        raise InputError(
            f"bands gives each view's bands as numbers from 1, such as {example}, not {bands!r}."
        ) from None


def is_empty(cell: object) -> bool:
    return pd.api.types.is_scalar(cell) and (pd.isna(cell) or (isinstance(cell, str) and not cell.strip()))


def _items(cell: object) -> list[object]:
    """A list of numbers is one vector. Any other list holds several images or vectors."""
    if not isinstance(cell, list | tuple):
        return [] if is_empty(cell) else [cell]
    if cell and all(pd.api.types.is_number(item) for item in cell):
        return [np.array(cell, float)]
    return [item for item in cell if not is_empty(item)]


def _source(cell: object, view: str, bands: Bands) -> str | np.ndarray:
    if isinstance(cell, str | os.PathLike):
        return str(as_path(cell).absolute())  # a cluster's workers have another working folder
    if isinstance(cell, Image.Image):
        return shown(cell, bands)
    if hasattr(cell, "__array__") and not np.isscalar(cell):
        return as_pixels(cell)
    raise InputError(
        f"The column {view!r} holds {cell!r}, which is no image path. X takes views and a column 'group'; a view of "
        "features has a 1-D array in each cell."
    )

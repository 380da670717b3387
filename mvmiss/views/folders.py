"""Data sets laid out as <view>/<class>/<id>.<ext>, or without labels as <view>/<id>.<ext>."""

import unicodedata
from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

import pandas as pd

from mvmiss.errors import InputError, listing
from mvmiss.files import entries, images_in
from mvmiss.views.dataset import Dataset


class Entry(NamedTuple):
    view: str
    label: str | None
    id: str
    path: str


def plain(name: str) -> str:
    """macOS stores an accent apart from its letter; other systems and spreadsheets join them."""
    return unicodedata.normalize("NFC", name)


def view_name(name: object) -> str:
    return plain(str(name)).strip().lower()


def scan(folder: Path, view: str, skipped: list[Path]) -> list[Entry]:
    """The images of one view. Whatever else is found joins `skipped`."""
    found = []
    classes = [path for path in entries(folder) if path.is_dir()]
    for place in (folder, *classes):
        images = images_in(place)
        label = None if place == folder else plain(place.name)
        found += [Entry(view, label, plain(path.stem), str(path.absolute())) for path in images]
        skipped += sorted(set(entries(place)) - {*images, *classes})
    return found


def assemble(name: str, found: Iterable[Entry], skipped: list[Path]) -> Dataset:
    """Pair images by id, whatever their suffix and letter case."""
    table = pd.DataFrame(found, columns=Entry._fields, dtype=object)
    for column in ("id", "label"):
        folded = table[column].map(str.casefold, na_action="ignore")
        if table[column].groupby([table.view, folded]).nunique().max() == 1:  # case tells nothing apart within a view
            table[column] = table[column].groupby(folded).transform("first")
    labels = table.groupby("id", sort=False).label
    if len(torn := table[labels.transform("nunique") > 1]):
        first = torn[torn.id == torn.id.iloc[0]]
        raise InputError(
            f"The id {first.id.iloc[0]!r} is under two classes ({listing(first.path)}). Give each sample its own name."
        )
    if len(twice := table[table.duplicated(["view", "id"], keep=False)]):
        first = twice[twice.id == twice.id.iloc[0]]
        raise InputError(f"The id {first.id.iloc[0]!r} is repeated ({listing(first.path)}). Keep one image per view.")
    y = labels.first()
    paths = table.pivot(index="id", columns="view", values="path").loc[y.index].rename_axis(columns=None)
    notes = [f"Left out, as no image of a sample: {listing(skipped, 4)}."] if skipped else []
    return Dataset(name, paths.astype(object).where(paths.notna(), None), y, notes=notes)

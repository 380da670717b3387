"""A CSV with the columns id, label, optionally group, and one of paths per view."""

import csv
import fnmatch
import io
import os
import re
from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np
import pandas as pd

from mvmiss.base.errors import InputError, listing
from mvmiss.base.files import as_path, natural
from mvmiss.base.spreadsheet import unescape
from mvmiss.views.data.dataset import GROUP, Dataset
from mvmiss.views.data.decoding import is_image_name
from mvmiss.views.data.folders import plain, view_name

_AGAIN = ", again in column "
_NO_NUMBER = ("na", "nan", "n/a", "#n/a", "null", "none", "-")
Columns = Mapping[str, str | Sequence[str]] | None


def read_manifest(path: Path, columns: Columns = None) -> Dataset:
    table, vectors = _vectors(path, _read_table(path), columns or {})
    if (blank := table.id.isna()).any():
        raise InputError(f"{path}, line {table.index[blank][0]}: the id is empty. Give every sample one.")
    if (twice := table.id.duplicated(keep=False)).any():
        name = table.id[twice].iloc[0]
        raise InputError(f"{path}: the id {name!r} is repeated, on lines {listing(table.index[table.id == name])}.")
    table, vectors = table.set_index("id"), vectors.set_axis(pd.Index(table.id))
    y = table.pop("label") if "label" in table else pd.Series(None, table.index, object)
    groups = table.pop(GROUP) if GROUP in table else None
    for what, names in (("class", y), (GROUP, groups)):
        spellings = pd.Series([] if names is None else names.dropna().unique(), dtype=object)
        if len(alike := spellings[spellings.map(str.casefold).duplicated(keep=False)]):
            raise InputError(
                f"{path}: the {what} names {listing(alike)} differ only in case. Spell them alike, or apart."
            )
    notes = [f"Left out the column {name!r}, which is empty." for name in table if table[name].isna().all()]
    table = table.dropna(axis=1, how="all")
    items = table.map(lambda cell: _items(path, cell), "ignore")
    paths = items.map(lambda listed: _one_or_all([_resolved(path, item) for item in listed]), "ignore")
    if others := [name for name in table if not _names_images(path, items[name].dropna().explode())]:
        numeric = any(_numbers(table[name].dropna()).notna().all() for name in others)
        hint = " Columns of numbers make a view with --columns VIEW=A,B (columns=…)." * numeric
        notes.append(f"Left out these columns, which name no image: {listing(map(repr, others), 20)}.{hint}")
    if clashing := set(vectors) & (set(paths) - set(others)):
        raise InputError(f"{path} already has a view {listing(clashing)}. Give the columns' view another name.")
    paths = pd.concat([paths.drop(columns=others), vectors], axis=1)
    for name in table:
        first, again, _ = name.partition(_AGAIN)
        if again and (name in paths or first in ("id", "label", GROUP)):
            raise InputError(f"{path}: the column {first!r} is repeated in the header.")
    if paths.empty:
        raise InputError(
            f"{path} names no image. It needs a row per sample and a column of paths per view, "
            "or --columns VIEW=A,B for columns of numbers."
        )
    name = path.absolute().parent.name if path.stem.lower() == "manifest" else path.stem
    return Dataset(name, paths.sort_index(axis=1), y, groups, notes, manifest=path)


def _resolved(manifest: Path, item: str) -> str:
    return str(manifest.absolute().parent / as_path(item.replace("\\", "/")))


def _items(manifest: Path, cell: str) -> list[str]:
    """A cell may list several images. A file's own name may hold a separator too."""
    items = [item.strip() for item in re.split(r"[;|,\n]", cell) if item.strip()]
    is_list = items and all(map(is_image_name, items)) and (len(items) == 1 or not _is_file(manifest, cell))
    return items if is_list else [cell]


def _one_or_all(items: list[str]) -> str | list[str]:
    return items[0] if len(items) == 1 else items


def _is_file(manifest: Path, item: str) -> bool:
    return os.path.isfile(_resolved(manifest, item))  # noqa: PTH113 (a remark may be too long for a name)


def _names_images(manifest: Path, cells: pd.Series) -> bool:
    """Whether most cells name a file, or are meant to: a view whose paths are all wrong must not pass for remarks."""
    looks_like_image = cells.map(
        lambda cell: is_image_name(cell) and re.search(r"[/\\]", cell) and "://" not in cell
    ).astype(bool)
    return looks_like_image.mean() >= 0.5 or cells.map(lambda cell: _is_file(manifest, cell)).mean() >= 0.5


def _numbers(cells: pd.Series) -> pd.Series:
    """With a decimal point or comma. NaN for anything else, also a comma that could be one of thousands."""
    text = cells.astype("string").str.replace("−", "-")
    could_be_thousands = text.str.fullmatch(r"[-+]?[1-9]\d{0,2},\d{3}|[^,]*").all()
    return pd.to_numeric(text if could_be_thousands else text.str.replace(",", "."), errors="coerce").astype(float)


def _vectors(
    path: Path, table: pd.DataFrame, columns: Mapping[str, str | Sequence[str]]
) -> tuple[pd.DataFrame, pd.DataFrame]:
    """The rest of the table, and the named columns as a view of vectors each. All cells empty is a missing view."""
    views, free = {}, [name for name in table if name not in ("id", "label", GROUP)]
    for view, patterns in columns.items():
        names = []
        for pattern in map(view_name, patterns.split(",") if isinstance(patterns, str) else patterns):
            if not (found := [pattern] if pattern in free else fnmatch.filter(free, pattern)):
                raise InputError(f"{path} has no column {pattern!r}. It has {listing(free, 20)}.")
            names += sorted(found, key=natural)  # b2 before b10, wherever the columns stand
        if repeated := [name for name in free if _AGAIN in name and name.partition(_AGAIN)[0] in names]:
            raise InputError(f"{path}: the column {repeated[0].partition(_AGAIN)[0]!r} is repeated in the header.")
        cells = table[names].mask(table[names].map(lambda cell: cell.lower() in _NO_NUMBER, "ignore").eq(True))
        numbers = cells.apply(_numbers)
        for (line, name), cell in cells.where(numbers.isna()).stack().dropna().items():
            raise InputError(
                f"{path}, line {line}: {cell!r} in the column {name!r} is no plain number. Write it like 1234.5."
            )
        views[view_name(view)] = [None if np.isnan(row).all() else row for row in numbers.to_numpy()], names
    vectors = {view: pd.Series(rows, table.index, object) for view, (rows, _) in views.items()}
    taken = [name for _, names in views.values() for name in names]
    return table.drop(columns=taken), pd.DataFrame(vectors, table.index)


def _read_table(path: Path) -> pd.DataFrame:
    """The rows below the header, as text, indexed by line. The header is the first row with a cell "id"."""
    try:
        text = path.read_text(encoding="utf-8-sig")
        for separator in ",;\t|":
            reader = csv.reader(io.StringIO(text), delimiter=separator, skipinitialspace=True)
            header = next((names for row in reader if "id" in (names := [*map(view_name, row)]) and len(row) > 1), None)
            if header:
                rows = [(reader.line_num, cells) for row in reader if any(cells := [*map(str.strip, row)])]
                break
        else:
            raise InputError(f"{path} has no header row with a column 'id'. A manifest is a CSV: id,label,<view>,…")
    except (UnicodeDecodeError, csv.Error) as error:
        raise InputError(f"{path} is not a CSV in UTF-8 ({error}). Save it as 'CSV UTF-8'.") from error
    header = [unescape(name) for name in header]
    header = [f"{name}{_AGAIN}{i + 1}" if name and name in header[:i] else name for i, name in enumerate(header)]
    named = [name for name in header if name]
    records = {}
    for line, cells in rows:
        if len(cells) < len(named) or any(cell and not (i < len(header) and header[i]) for i, cell in enumerate(cells)):
            raise InputError(f"{path}, line {line}: the cells do not match the header's columns ({listing(named)}).")
        records[line] = {name: unescape(cell) or None for name, cell in zip(header, cells, strict=False) if name}
    table = pd.DataFrame(records.values(), list(records), named, object)
    for name in {"id", "label", GROUP} & set(named):
        table[name] = table[name].map(plain, "ignore").astype(object)
    return table

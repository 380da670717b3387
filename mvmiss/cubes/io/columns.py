"""Finding the classes in the attribute table of vector labels."""

import re

import numpy as np
import pandas as pd

from mvmiss.base.errors import InputError, listing
from mvmiss.cubes.io.classes import LARGEST_NUMBER, Labels, check_count, renumbered, tidy_name

_CLASS_COLUMN = re.compile(
    r"class|label|categor|land.?(cover|use)|lulc|^(lc|cover|crop|crop_?type|type)$", re.IGNORECASE
)
_NAME_COLUMN = re.compile(r"name|descr", re.IGNORECASE)
_ROW_NUMBER = re.compile(r"(fid|ogc_fid|objectid|gid)", re.IGNORECASE)


class NoSuchColumn(InputError):
    """The column that holds the class could not be found."""


def classes_in(name: str, table: pd.DataFrame, column: str | None) -> tuple[np.ndarray, Labels]:
    """Each row's class as a number, 0 where it has none, and labels that lack only their map.

    Where one column has names and another a number for each of them, both are used.
    """
    cells = pd.DataFrame(
        {title: _tidy(table[title]) for title in table if not _ROW_NUMBER.fullmatch(title)}, table.index
    )
    cells = cells.dropna(axis=1, how="all")
    chosen = _choose(name, cells, column)
    twins = [chosen, *(other for other in cells if other != chosen and _is_twin(cells[chosen], cells[other]))]
    twins = [chosen, *sorted(twins[1:], key=lambda title: not _CLASS_COLUMN.search(title))]
    if cells[chosen].nunique() == cells[chosen].count():  # then any column of ids would pass for the classes' own
        twins = [title for title in twins if title == chosen or _CLASS_COLUMN.search(title)]
    check_count(f"the column {chosen} of {name}", cells[chosen].nunique())

    rows = cells[cells[chosen].notna()].drop_duplicates(chosen)
    numeric = [title for title in twins if rows[title].str.fullmatch(r"-?\d+").all()]
    wordy = [title for title in twins if title == chosen or _CLASS_COLUMN.search(title) or _NAME_COLUMN.search(title)]
    worded = [title for title in wordy if title not in numeric and table[title].dtype.kind != "f"]
    if chosen not in numeric + worded:
        raise InputError(f"The column {chosen} of {name} holds fractions, which are no classes. Pass --column.")
    names, labels = rows[[*worded, chosen][0]], Labels(name, np.zeros(0), {})
    used = listing(dict.fromkeys([chosen, *worded[:1], *numeric[:1]]))
    labels.notes.append(f"The {len(rows)} classes of {name} are read from: {used}.")
    own = rows[numeric[0]].map(int) if numeric else names.str.casefold()
    labels.has_own_numbers = bool(numeric) and own.between(1, LARGEST_NUMBER).all() and own.is_unique
    numbers = own if labels.has_own_numbers else own.rank(method="first").astype(int)
    if chosen in numeric and not labels.has_own_numbers:
        names = rows[chosen]
        labels.notes.append(renumbered(name))
    labels.names = dict(sorted(zip(numbers.tolist(), names, strict=True)))
    return cells[chosen].map(dict(zip(rows[chosen], numbers, strict=True))).fillna(0).to_numpy(int), labels


def _tidy(cells: pd.Series) -> pd.Series:
    """As text, NaN where empty. Spellings that differ only in case or spaces become the commonest of them."""
    texts = cells.dropna().map(tidy_name).astype(str)
    texts = texts[texts != ""]
    commonest = {spelling.casefold(): spelling for spelling in texts.value_counts().index[::-1]}
    return texts.map(lambda spelling: commonest[spelling.casefold()]).reindex(cells.index)


def _choose(name: str, cells: pd.DataFrame, column: str | None) -> str:
    titles = list(cells)
    if column is not None:
        # A shapefile cuts a column's name to ten letters.
        found = [title for title in titles if title.casefold() in (column.casefold(), column[:10].casefold())]
    else:
        found = [title for title in titles if _CLASS_COLUMN.search(title)] or titles
    if found and all(_is_twin(cells[found[0]], cells[other]) for other in found):
        return found[0]
    wanted = "Say which holds the class" if column is None else f"It has no {column!r}. Choose one"
    raise NoSuchColumn(f"{name} has the columns: {listing(titles, 30) or 'none'}. {wanted} with --column (column=).")


def _is_twin(one: pd.Series, other: pd.Series) -> bool:
    """Whether both part the rows in the same way."""
    return np.array_equal(one.factorize()[0], other.factorize()[0])

"""A multi-view data set as files and labels, before any image is opened."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path

import pandas as pd

GROUP = "group"


def files_in(cells: Iterable[object]) -> list[Path]:
    items = (item for cell in cells for item in (cell if isinstance(cell, list) else [cell]))
    return [Path(item) for item in items if isinstance(item, str | Path)]


@dataclass
class Dataset:
    name: str
    paths: pd.DataFrame
    """A row per sample, indexed by id, and a column per view; None where the view is missing."""
    y: pd.Series
    """The class, or None where there is no label."""
    groups: pd.Series | None = None
    notes: list[str] = field(default_factory=list)
    """What was left out, and why."""
    parts: pd.DataFrame | None = None
    """Folds that came with the data: a column each, of "train", "validation" and "test"."""
    manifest: Path | None = None

    def __post_init__(self) -> None:
        self.paths = self.paths.astype(object).where(self.paths.notna(), None)

    def files(self) -> list[Path]:
        return files_in([self.manifest, *self.paths.to_numpy().flat])

    @property
    def X(self) -> pd.DataFrame:
        """What the classifier takes. Groups travel in it, so that every scikit-learn tool passes them on."""
        return self.paths if self.groups is None else self.paths.assign(**{GROUP: self.groups})

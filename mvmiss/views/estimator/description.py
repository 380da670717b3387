"""What the estimator knows of one view's samples, before any class comes into it."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from mvmiss.base.blocks import in_blocks
from mvmiss.views.data.pictures import Picture
from mvmiss.views.estimator import feature_sets
from mvmiss.views.estimator.tabular import Kernel, as_table

KERNEL, TREES = "statistics, by kernel", "statistics, by trees"


@dataclass
class Description:
    features: np.ndarray
    """Samples × the networks' features, and then the kernel's."""
    choices: dict[str, slice]
    summaries: np.ndarray
    table: np.ndarray
    """The statistics of an image's bands, or a vector itself."""

    @classmethod
    def of(cls, pictures: Sequence[Picture], setting: str, size: int, for_training: bool = False) -> "Description":
        summaries = feature_sets.summarise(pictures)
        return cls(*feature_sets.describe(pictures, setting, size, for_training), summaries, as_table(summaries))

    def with_kernel(self, kernel: Kernel | None) -> "Description":
        if kernel is None:
            return self
        parts = in_blocks(self.table)
        features = np.hstack([self.features, np.vstack([kernel.features(part) for part in parts])])
        choices = self.choices | {KERNEL: slice(self.features.shape[1], features.shape[1])}
        return Description(features, choices, self.summaries, kernel.filled(self.table))

    @property
    def is_image(self) -> bool:
        return self.summaries.shape[1] > 1

    @property
    def broadest(self) -> slice:
        return self.choices.get("all layers") or next(iter(self.choices.values()))

    def looks(self) -> np.ndarray:
        """The first choice's features: for an image, what a network takes it to show."""
        return self.features[:, next(iter(self.choices.values()))]


def unit(rows: np.ndarray) -> np.ndarray:
    rows = rows.astype(np.float32)
    return rows / np.linalg.norm(rows, axis=1, keepdims=True).clip(1e-20)

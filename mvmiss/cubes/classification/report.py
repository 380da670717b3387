"""A class map, and the accuracy that comes with it."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import DTypeLike

from mvmiss.base.errors import listing
from mvmiss.cubes.classification.scores import (
    accuracy_interval,
    average_accuracy,
    confusion_matrix,
    kappa,
    overall_accuracy,
)
from mvmiss.cubes.cube import Metadata, Report, size_text

CONFUSION_CORNER = "true class (rows) and mapped class (columns)"


class Answers(NamedTuple):
    """For pixels whose labels the classifier has not seen. Classes are their numbers in the map."""

    truth: np.ndarray
    mapped: np.ndarray
    control: np.ndarray
    """The class of the nearest training label."""
    observed: np.ndarray
    groups: np.ndarray


@dataclass
class MapReport:
    """Every figure is None where no trial could be made that resembles the map."""

    method: str
    trial: str = ""
    """In words, what the figures were measured on, or why there are none."""
    accuracy: float | None = None
    interval: tuple[float, float] | None = None
    """Of 95%, over the groups of pixels that were held out together."""
    average_accuracy: float | None = None
    kappa: float | None = None
    observed_accuracy: float | None = None
    filled_accuracy: float | None = None
    """On pixels without any measurement."""
    coordinates_accuracy: float | None = None
    """Of a control that sees no spectrum, and names the class of the nearest training label."""
    per_class: pd.DataFrame | None = field(default=None, repr=False)
    confusion: pd.DataFrame | None = field(default=None, repr=False)
    untested: list[str] = field(default_factory=list)
    nearby_weight: float | None = None
    """From 0 to 1, how far "auto" follows the labels nearby."""
    completion: Report | None = field(default=None, repr=False)
    notes: list[str] = field(default_factory=list)
    files: list[Path] = field(default_factory=list)
    """Those that were written."""

    def assess(self, answers: Answers, names: dict[int, str]) -> None:
        numbers, right = sorted(names), answers.truth == answers.mapped
        confusion = confusion_matrix(answers.truth, answers.mapped, numbers)
        self.accuracy, self.interval = overall_accuracy(confusion), accuracy_interval(right, answers.groups)
        self.average_accuracy, self.kappa = average_accuracy(confusion), kappa(confusion)
        self.observed_accuracy, self.filled_accuracy = (
            float(right[part].mean()) if part.any() else None for part in (answers.observed, ~answers.observed)
        )
        self.coordinates_accuracy = float(np.mean(answers.truth == answers.control))
        classes = [names[number] for number in numbers]
        self.confusion = pd.DataFrame(confusion, pd.Index(classes, name=CONFUSION_CORNER), classes)
        hits, tested = pd.Series(confusion.diagonal(), classes), confusion.sum(1)
        self.per_class = pd.DataFrame(
            {
                "number": numbers,
                "tested pixels": tested,
                "producer's accuracy": hits / tested,
                "user's accuracy": (hits / confusion.sum(0)).where(tested > 0),
            }
        )
        self.untested = self.per_class.index[tested == 0].tolist()

    def __str__(self) -> str:
        lines = [*self.notes, self.trial]
        if self.per_class is not None and self.interval:
            low, high = self.interval
            lines += [
                f"Overall accuracy {self.accuracy:.3f} (95% interval {low:.3f} to {high:.3f}), "
                f"average accuracy {self.average_accuracy:.3f}, κ {self.kappa:.3f}.",
                f"Coordinates alone, without any spectrum, score {self.coordinates_accuracy:.3f}.",
            ]
            if self.filled_accuracy is not None:
                on_observed = "none tested" if self.observed_accuracy is None else f"{self.observed_accuracy:.3f}"
                lines.append(f"On observed pixels: {on_observed}. On wholly filled pixels: {self.filled_accuracy:.3f}.")
            if self.untested:
                lines.append(f"Could not be tested, and are not in these figures: {listing(self.untested, 255)}.")
            lines.append(self.per_class.to_string(float_format="{:.3f}".format, na_rep="–"))
        if self.files:
            lines.append(f"Wrote {listing(self.files)}.")
        return "\n".join(lines)


@dataclass(repr=False)
class ClassMap:
    """`np.asarray(found)` gives the classes' numbers: rows × columns, and 0 where the scene is empty."""

    values: np.ndarray
    confidence: np.ndarray
    """The chance that a pixel's class is right. NaN where it has none, and everywhere if nothing could be tested."""
    names: dict[int, str]
    report: MapReport
    metadata: Metadata

    @property
    def shape(self) -> tuple[int, ...]:
        return self.values.shape

    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> np.ndarray:
        return np.array(self.values, dtype=dtype, copy=copy)

    def __repr__(self) -> str:
        return f"ClassMap({size_text(self.shape)}, {len(self.names)} classes)"

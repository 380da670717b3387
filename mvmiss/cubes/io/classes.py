"""Labels on a scene's grid, with the names of their classes."""

import re
import unicodedata
from collections import Counter
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np

from mvmiss.base.errors import InputError

MOST_CLASSES = 255  # national crop maps have about a hundred; more are most likely the numbers of single fields
LARGEST_NUMBER = 2**16 - 1  # that a GeoTIFF's palette can give a colour
NAME_TAG = "CLASS_"
"""With a class's number, the tag of a GeoTIFF that holds its name."""


@dataclass
class Labels:
    name: str
    values: np.ndarray
    """Rows × columns, and 0 where unlabelled."""
    names: dict[int, str]
    """By number. A class without a name of its own goes by its number in the file."""
    notes: list[str] = field(default_factory=list)
    files: list[Path] = field(default_factory=list)
    has_own_numbers: bool = True
    """False if the file gave none that a map could hold."""

    @property
    def has_names(self) -> bool:
        return not all(name.lstrip("-").isdecimal() for name in self.names.values())


def tidy_name(cell: object) -> str:
    """A class's name as one line of text, with single spaces, and with 3.0 as 3."""
    words = "".join(letter if letter.isprintable() else " " for letter in unicodedata.normalize("NFC", str(cell)))
    return re.sub(r"^(-?\d+)\.0*$", r"\1", " ".join(words.split()))


def check_count(name: str, classes: int) -> None:
    if classes > MOST_CLASSES:
        raise InputError(
            f"There are {classes:,} classes in {name}, past the limit of {MOST_CLASSES}. "
            "Check that they are classes, and not the numbers of fields or a band's values."
        )


def from_map(name: str, values: np.ndarray, names: dict[int, str]) -> Labels:
    """From a map of whole numbers, and the names that are known for some of them."""
    numbers = np.unique(values[values > 0]).astype(int)
    check_count(name, len(numbers))
    named = {number: tidy_name(names.get(number, "")) or str(number) for number in numbers.tolist()}
    uses = Counter(name.casefold() for name in named.values())
    named = {number: name if uses[name.casefold()] == 1 else f"{name} ({number})" for number, name in named.items()}
    if numbers.max(initial=0) <= LARGEST_NUMBER:
        return Labels(name, values.astype(np.int32), named)
    values = np.searchsorted(numbers, values, "right").astype(np.int32)
    return Labels(name, values, dict(enumerate(named.values(), 1)), [renumbered(name)], has_own_numbers=False)


def renumbered(name: str) -> str:
    return (
        f"A map holds classes from 1 to {LARGEST_NUMBER:,}, so those of {name} are numbered anew. Theirs are the names."
    )


def numbered_like(training: Labels, test: Labels) -> Labels:
    """The test labels under the training labels' numbers: matched by name if both have names, and else by number."""
    by_name = training.has_names == test.has_names
    if not by_name and not (training if training.has_names else test).has_own_numbers:
        raise InputError(f"Of {training.name} and {test.name}, one has names and the other numbers. Use one kind.")
    notes, shared = (
        list(test.notes),
        set.intersection(*({*map(str.casefold, one.names.values())} for one in (training, test))),
    )
    if training.has_names and test.has_names and not shared:
        if not (training.has_own_numbers and test.has_own_numbers):
            raise InputError(f"{training.name} and {test.name} have no class name in common. Name the classes alike.")
        by_name = False
        notes.append("The test labels share no class name with the training labels, so they are matched by number.")

    def key(labels: Labels, number: int) -> str:
        return labels.names[number].casefold() if by_name or not labels.has_names else str(number)

    known, names = {key(training, number): number for number in training.names}, dict(training.names)
    lookup = np.zeros(max(test.names, default=0) + 1, np.int32)
    for number, name in test.names.items():
        if key(test, number) not in known:
            known[key(test, number)] = max(names) + 1
            names[max(names) + 1] = name
            notes.append(f"The test labels' class {name} has no training label, so all its pixels count as errors.")
        lookup[number] = known[key(test, number)]
    return replace(test, values=lookup[test.values], names=names, notes=notes)

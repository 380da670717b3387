"""Completing many files in one process, each into a file of its own name."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from mvmiss.base.errors import InputError, listing
from mvmiss.base.files import protect
from mvmiss.cubes.completion.call import complete_file
from mvmiss.cubes.completion.methods import find_method
from mvmiss.cubes.cube import Report
from mvmiss.cubes.io.outputs import SUFFIXES, plan

Targets = dict[str, Path]
"""For one input, by the parameter of `complete_file`."""


def targets(paths: Sequence[Path], folders: dict[str, Path], suffix: str) -> list[Targets]:
    """Refuse, before any work, names that would replace one another or an input, also where letter case is ignored."""
    for folder in folders.values():
        if folder.suffix.lower() in (*SUFFIXES, ".png") and not folder.is_dir():
            raise InputError(f"{folder} names a file, but a folder is needed. Choose the format with --suffix.")
    suffix = f".{suffix.lstrip('.')}"
    endings = {"output": suffix, "picture": ".png", "uncertainty": f".uncertainty{suffix}"}
    found, writers = [], defaultdict(list)
    for path in paths:
        name = path.resolve().name if path.is_dir() else path.stem
        found.append({role: folder / f"{name}{endings[role]}" for role, folder in folders.items()})
        for role, target in found[-1].items():
            for file in [target] if role == "picture" else plan(target).files():
                writers[str(file.resolve()).casefold()].append((path, file))
    for claims in writers.values():
        if len(claims) > 1:
            raise InputError(
                f"{listing(path for path, _ in claims)} would each write {claims[0][1]}. "
                "Rename one, or complete them into different folders."
            )
    protect(paths, [claims[0][1] for claims in writers.values()])
    return found


def complete_files(
    paths: Sequence[Path], planned: Sequence[Targets], method: str, fast: bool, **settings: Any
) -> Iterator[Report | Exception]:
    """Yield each file's report, or why it failed. The others go on."""
    find_method(method, fast)
    for path, own in zip(paths, planned, strict=True):
        arguments: dict[str, Any] = settings | own
        try:
            yield complete_file(path, method=method, fast=fast, **arguments)
        except (InputError, OSError, MemoryError) as error:
            yield error

"""Listing and writing files without surprises."""

import os
import re
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

from mvmiss.errors import InputError

AnyPath = str | os.PathLike[str]
IMAGE_SUFFIXES = {".bmp", ".gif", ".jpeg", ".jpg", ".pgm", ".png", ".ppm", ".tif", ".tiff", ".webp"}
_CLUTTER = {"__macosx", "__pycache__", "thumbs.db", "desktop.ini"}


def entries(folder: Path) -> list[Path]:
    """What a folder holds, in numeric order (2 before 10), without what systems and editors leave in it."""
    kept = (p for p in folder.iterdir() if not p.name.startswith(".") and p.name.lower() not in _CLUTTER)
    return sorted(kept, key=lambda p: (_natural(p.name), p.name))


def _natural(name: str) -> list[str | int]:
    return [int(part) if i % 2 else part for i, part in enumerate(re.split(r"(\d+)", name.lower()))]


def images_in(folder: Path) -> list[Path]:
    return [p for p in entries(folder) if p.suffix.lower() in IMAGE_SUFFIXES and not p.is_dir()]


@contextmanager
def atomic(path: Path) -> Iterator[Path]:
    """Yield a scratch path, which takes the name `path` only if the block succeeds.

    Files written beside the scratch path, such as a header, move too. They move first, while `path` is absent, so
    that a file is never seen with another run's companions.
    """
    if path.is_dir():
        raise InputError(f"{path} is a folder. Give the name of a file to write.")
    path.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix=".partial-", dir=path.parent) as folder:
        scratch = Path(folder, path.name)
        yield scratch
        for companion in set(Path(folder).iterdir()) - {scratch}:
            path.unlink(missing_ok=True)
            companion.replace(path.with_name(companion.name))
        scratch.replace(path)


def write_text(path: Path, text: str) -> None:
    with atomic(path) as scratch:
        scratch.write_text(text, encoding="utf-8")


def protect(inputs: Iterable[Path], outputs: Iterable[Path]) -> None:
    """Refuse outputs that would replace an input, under any spelling or link, or one another."""
    outputs = list(outputs)
    if len({path.resolve() for path in outputs}) < len(outputs):
        raise InputError("Two outputs would have the same file name. Give each a name of its own.")
    existing = [path for path in outputs if path.exists()]
    for source in inputs if existing else []:
        for target in existing:
            if source.exists() and target.samefile(source):
                raise InputError(f"Writing {target} would replace an input. Choose another name for the output.")


def bundled() -> Path:
    """The folder with the Makefile, notebooks and published tables: in the wheel, or the checkout itself."""
    package = Path(__file__).parent
    return package / "bundled" if (package / "bundled").is_dir() else package.parent

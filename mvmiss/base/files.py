"""Listing and writing files without surprises."""

import contextlib
import os
import re
import shutil
import socket
import tempfile
import time
import zlib
from collections.abc import Iterable, Iterator
from pathlib import Path

import psutil

from mvmiss.base.errors import InputError

AnyPath = str | os.PathLike[str]
_CLUTTER = {"__macosx", "__pycache__", "thumbs.db", "desktop.ini"}
_SCRATCH = re.compile(r"\.partial-mvmiss-(?P<host>[0-9a-f]{8})-(?P<process>\d+)-\w+")
_ABANDONED_AFTER = 7 * 24 * 3600  # seconds; longer than any job on another host, whose processes we cannot see


def as_path(path: AnyPath) -> Path:
    """A path as a user gave it, with `~` for the home folder."""
    if not isinstance(path, str | os.PathLike):
        raise InputError(f"Expected the path of a file or folder, not a {type(path).__name__}.")
    return Path(os.path.expanduser(path))  # noqa: PTH111 (Path.expanduser fails on a name such as "~old.tif")


def entries(folder: Path) -> list[Path]:
    """What a folder holds, in numeric order (2 before 10), without what systems and editors leave in it."""
    kept = (p for p in folder.iterdir() if not p.name.startswith(".") and p.name.lower() not in _CLUTTER)
    return sorted(kept, key=lambda p: (natural(p.name), p.name))


def natural(name: str) -> list[str | int]:
    return [int(part) if i % 2 else part for i, part in enumerate(re.split(r"(\d+)", name.lower()))]


def siblings(path: Path) -> dict[str, Path]:
    """The files whose names start with the stem of `path`, by the rest of their name in lower case, such as ".hdr"."""
    found = path.parent.iterdir() if path.parent.is_dir() else []
    return {p.name[len(path.stem) :].lower(): p for p in found if p.name.startswith(path.stem) and p.is_file()}


@contextlib.contextmanager
def scratch_in(folder: Path) -> Iterator[Path]:
    """A hidden folder for files that are not whole yet. Those that killed runs left in `folder` are removed."""
    folder.mkdir(parents=True, exist_ok=True)
    host = f"{zlib.crc32(socket.gethostname().encode()):08x}"
    for old in folder.glob(".partial-mvmiss-*"):
        with contextlib.suppress(FileNotFoundError):  # its owner has just finished
            if _is_abandoned(old, host):
                shutil.rmtree(old, ignore_errors=True)
    with tempfile.TemporaryDirectory(prefix=f".partial-mvmiss-{host}-{os.getpid()}-", dir=folder) as scratch:
        yield Path(scratch)


def _is_abandoned(scratch: Path, host: str) -> bool:
    if not (owner := _SCRATCH.fullmatch(scratch.name)):
        return False
    if owner["host"] == host:
        return not psutil.pid_exists(int(owner["process"]))
    return time.time() - scratch.stat().st_mtime > _ABANDONED_AFTER


@contextlib.contextmanager
def atomic(path: Path, outdated: Iterable[Path] = (), workplace: Path | None = None) -> Iterator[Path]:
    """Yield a scratch path, which takes the name `path` only if the block succeeds.

    Files written beside the scratch path, such as a header, move too, and the files in `outdated` are removed. That
    happens while `path` is absent, so that a file is never seen with another run's companions. The scratch path
    lies beside `path`, or in a `workplace` on the same disk.
    """
    check_writable(path)
    path.parent.mkdir(parents=True, exist_ok=True)
    with scratch_in(workplace or path.parent) as folder:
        scratch = folder / path.name
        try:
            yield scratch
        except OSError as error:
            if error.errno and not error.filename:  # a full disk names no file
                error.filename = str(path)
            raise
        companions, outdated = set(folder.iterdir()) - {scratch}, list(outdated)
        for old in [path, *outdated] if companions or outdated else []:
            old.unlink(missing_ok=True)
        for companion in companions:
            companion.replace(path.with_name(companion.name))
        scratch.replace(path)


def check_writable(path: Path) -> None:
    if path.is_dir():
        raise InputError(f"{path} is a folder. Give the name of a file to write.")
    folder = next(parent for parent in path.absolute().parents if parent.exists())
    if not folder.is_dir() or not os.access(folder, os.W_OK):
        raise InputError(f"{path} cannot be written, as {folder} is not a folder that you may write to.")


def write_text(path: Path, text: str) -> None:
    with atomic(path) as scratch:
        scratch.write_text(text, encoding="utf-8")


def protect(inputs: Iterable[Path], outputs: Iterable[Path]) -> None:
    """Refuse outputs that cannot be written, or would replace one another or an input, under any spelling or link."""
    outputs = list(outputs)
    for path in outputs:
        check_writable(path)
    if len({path.resolve() for path in outputs}) < len(outputs):
        raise InputError("Two outputs would have the same file name. Give each a name of its own.")
    existing = [path for path in outputs if path.exists()]
    for source in inputs if existing else []:
        for target in existing:
            if source.exists() and target.samefile(source):
                raise InputError(f"Writing {target} would replace an input. Choose another name for the output.")


def bundled() -> Path:
    """The folder with the Makefile, notebooks and published tables: in the wheel, or the checkout itself."""
    package = Path(__file__).parents[1]
    return package / "bundled" if (package / "bundled").is_dir() else package.parent

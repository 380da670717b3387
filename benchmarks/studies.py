"""The default `make reproduce`: from an empty cache, from a full one, and with every page up to date."""

import shutil
from collections.abc import Iterator
from pathlib import Path

from benchmarks.measure import CLI, Row, command


def _reproduce(*, every_page: bool) -> Row:
    if every_page:
        shutil.rmtree(Path("reports", ".keys"), ignore_errors=True)
    return command("env", "-u", "MVMISS_DATA", CLI, "reproduce")


def run(_: Path) -> Iterator[Row]:
    yield {"from": "an empty cache"} | _reproduce(every_page=True)


def again(_: Path) -> Iterator[Row]:
    _reproduce(every_page=True)  # fills the usual cache
    yield {"from": "a full cache, with every page made anew"} | _reproduce(every_page=True)
    yield {"from": "a full cache, with every page up to date"} | _reproduce(every_page=False)

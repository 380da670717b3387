"""The default `make reproduce`: from an empty cache, from a full one, and with every page up to date."""

import shutil
from collections.abc import Iterator
from pathlib import Path

from benchmarks.measure import CLI, Row, command


def run(_: Path) -> Iterator[Row]:
    for state in ("an empty cache", "a full cache", "every page up to date"):
        if "cache" in state:
            shutil.rmtree(Path("reports", ".keys"), ignore_errors=True)
        yield {"from": state} | command("env", "-u", "MVMISS_DATA", CLI, "reproduce")

"""make benchmark [ONLY="cube-peers scale …"] [DATA=folder]. docs/benchmarks.md explains each part."""

import os
import tempfile
import warnings
from collections import defaultdict
from pathlib import Path

import click
import pandas as pd

from benchmarks import (
    class_maps,
    cube_peers,
    cube_quality,
    devices,
    inputs,
    interfaces,
    page,
    real_gaps,
    released,
    scale,
    studies,
    view_peers,
    view_quality,
)
from mvmiss.base.spreadsheet import write_csv
from mvmiss.views.estimator.classifier import QuestionableInput

PARTS = {
    "cube-peers": cube_peers.run,
    "view-peers": view_peers.run,
    "interfaces": interfaces.run,
    "released": released.run,
    "scale": scale.run,
    "growth": scale.growth,
    "cube-quality": cube_quality.run,
    "gap-quality": real_gaps.quality,
    "gap-robustness": real_gaps.robustness,
    "gap-scale": real_gaps.scale,
    "view-quality": view_quality.images,
    "view-sensors": view_quality.sensors,
    "map-quality": class_maps.quality,
    "map-peers": class_maps.peers,
    "map-scale": class_maps.scale,
    "devices": devices.run,
    "studies": studies.run,
    "studies-again": studies.again,
}
NEED_DATA = (
    "released",
    "cube-quality",
    "gap-quality",
    "gap-robustness",
    "gap-scale",
    "map-quality",
    "view-quality",
    "view-sensors",
)
"""The parts whose tables would lose rows without DATA."""
KEEP_CACHE = "view-quality", "view-sensors", "studies-again"
"""The parts that use the usual cache. The others start from an empty one."""
CACHE = os.environ.get("MVMISS_CACHE", ".cache")
RESULTS = Path("reports", "benchmarks")


@click.command()
@click.argument("parts", nargs=-1, type=click.Choice(list(PARTS)))
def main(parts: tuple[str, ...]) -> None:
    warnings.filterwarnings("ignore", "'.*' stopped after|The least populated class")
    warnings.filterwarnings("ignore", category=QuestionableInput)
    for name in parts or PARTS:
        print(f"\n{name}", flush=True)
        with tempfile.TemporaryDirectory(prefix="mvmiss-benchmark-") as scratch:
            os.environ["MVMISS_CACHE"] = CACHE if name in KEEP_CACHE else f"{scratch}/cache"
            tables = defaultdict(list)
            for row in PARTS[name](Path(scratch)):
                tables[row.pop("table", name)].append(row)
        if not tables:
            print("Skipped: it needs DATA, or a GPU.")
        for title, rows in tables.items():
            print(page.markdown(table := pd.DataFrame(rows)), flush=True)
            write_csv(table, RESULTS / f"{title}.csv")
            if inputs.DATA or name not in NEED_DATA:
                page.enter(title, table)
            if title == "cube-peers":
                cube_peers.plot(table, page.PAGE.with_name("error-against-time.png"))


main()

"""make benchmark [ONLY="cube-peers scale …"] [DATA=folder]. docs/benchmarks.md explains each part."""

import os
import tempfile
import warnings
from pathlib import Path

import click
import pandas as pd

from benchmarks import class_maps, cube_peers, interfaces, quality, real_gaps, scale, view_peers
from mvmiss.base.spreadsheet import write_csv

PARTS = {
    "cube-peers": cube_peers.run,
    "view-peers": view_peers.run,
    "interfaces": interfaces.run,
    "scale": scale.run,
    "cube-quality": quality.cubes,
    "gap-quality": real_gaps.quality,
    "gap-robustness": real_gaps.robustness,
    "gap-scale": real_gaps.scale,
    "view-quality": quality.views,
    "map-quality": class_maps.quality,
    "map-peers": class_maps.peers,
    "map-scale": class_maps.scale,
}
RESULTS = Path("reports", "benchmarks")


@click.command()
@click.argument("parts", nargs=-1, type=click.Choice(list(PARTS)))
def main(parts: tuple[str, ...]) -> None:
    warnings.filterwarnings("ignore", "'.*' stopped after|The least populated class")
    for name in parts or PARTS:
        print(f"\n{name}", flush=True)
        with tempfile.TemporaryDirectory(prefix="mvmiss-benchmark-") as scratch:
            os.environ["MVMISS_CACHE"] = f"{scratch}/cache"
            table = pd.DataFrame(PARTS[name](Path(scratch)))
        if table.empty:
            print("Skipped: it needs DATA.")
            continue
        print(table.to_string(index=False, na_rep="", float_format="{:.4g}".format), flush=True)
        write_csv(table, RESULTS / f"{name}.csv")
        if name == "cube-peers":
            cube_peers.plot(table, RESULTS / "error-against-time.png")


main()

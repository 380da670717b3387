"""The largest jobs that the docs promise."""

from collections.abc import Iterator
from functools import partial
from pathlib import Path

import numpy as np

import mvmiss
from benchmarks import inputs
from benchmarks.measure import CLI, Row, command, script, timed
from mvmiss.cubes.io.read import open_cube
from mvmiss.cubes.masks import at_random, hide

# Small images keep the backbones quick. The features, which are what takes memory, have their full width.
_FIT = "d = mvmiss.read_views(argv[1]); mvmiss.MissingViewClassifier(image_size=32).fit(d.X, d.y)"


def run(scratch: Path) -> Iterator[Row]:
    for side in (1000, 2000):
        scene = inputs.Farmland(side)
        row = command(CLI, "complete", scene.write(scratch / "in.tif"), "-o", scratch / "out.tif")
        result, rows = open_cube(scratch / "out.tif", nodata="none"), scene.strips()[5]
        error = np.linalg.norm(result.read(rows) - scene.truth(rows)) / np.linalg.norm(scene.truth(rows))
        yield {"job": f"complete {side}×{side}×200", **row, "relative error across a seam": error}
    yield {"job": "fit 50,000 samples", **script(_FIT, inputs.write_views(scratch / "views", 50_000, side=32))}


def growth(_: Path) -> Iterator[Row]:
    for bands in 1024, 2048, 4096:
        truth = inputs.Farmland(100, bands).truth(slice(0, 16))[:, :16]
        given, complete = hide(truth, at_random(truth.shape, 0.1)), mvmiss.complete
        yield {"cube": f"16×16×{bands}", "seconds": timed(partial(complete, given))[1]}

"""Users' jobs against the first release: each from a fresh process with an empty cache. It needs the git history."""

import os
import subprocess
import sys
import tarfile
from collections.abc import Iterator
from pathlib import Path

import numpy as np

import mvmiss
from benchmarks import inputs
from benchmarks.measure import Row, command, empty_cache
from mvmiss.cubes.metrics import relative_error

RELEASE = "164fcb9"
ROUNDS = 3  # for the jobs near their target, as single runs of them differ by up to half
_CALL = """
import sys, time, mvmiss
frame, complete = mvmiss.read_cube(sys.argv[1], mosaic="5x5"), mvmiss.complete
start = time.perf_counter()
complete(frame, **({"fast": True} if sys.argv[2:] else {}))
print(time.perf_counter() - start)
"""


def _python(code: Path) -> list[str]:
    return ["env", f"PYTHONPATH={code}", sys.executable, "-P"]


def _row(job: str, before: float, now: float, **further: object) -> Row:
    return {"job": job, "released, s": before, "now, s": now, "times as fast": before / now, **further}


def _medians(times: list[float]) -> np.ndarray:
    """One for each of the jobs that took turns for `ROUNDS` rounds."""
    return np.median(np.reshape(times, (ROUNDS, -1)), 0)


def run(scratch: Path) -> Iterator[Row]:
    subprocess.run(["git", "archive", RELEASE, "-o", scratch / "release.tar"], check=True)
    with tarfile.open(scratch / "release.tar") as archive:
        archive.extractall(old := scratch / "release", filter="data")
    new, output = Path.cwd(), scratch / "out.tif"

    def seconds(code: Path, *words: object) -> float:
        empty_cache(scratch)
        output.unlink(missing_ok=True)  # so that neither side pays for replacing or flushing the other's file
        os.sync()
        return command(*_python(code), "-c", "from mvmiss.cli import main; main()", *words)["seconds"]

    scene, times, errors = inputs.Farmland(580), [], {}
    given, truth = scene.write(scratch / "in.tif"), np.vstack([scene.truth(rows) for rows in scene.strips()])
    for code in (old, new) * ROUNDS:
        times.append(seconds(code, "complete", given, "-o", output))
        if code not in errors:
            errors[code] = f"{relative_error(truth, mvmiss.read_cube(output).values):.4f}"
    yield _row("complete 580×580×200 at 4%", *_medians(times), **{"error: released, now": ", ".join(errors.values())})

    sets = {"fit 300 chips of 64 pixels": inputs.write_views(scratch / "chips", 300, 64)}
    if inputs.DATA:
        sets["fit `cities`"] = inputs.DATA / "views" / "cities"
        frame = next((inputs.DATA / "cubes" / "ximea_mosaic").glob("*.png"))
        words = "complete", frame, "--mosaic", "5x5", "--offset", "3,0", "-o", output
        turns = (old, words), (new, words), (new, (*words, "--fast"))
        before, now, fast = _medians([seconds(code, *typed) for code, typed in turns * ROUNDS])
        yield _row("demosaic the Ximea frame", before, now)
        yield _row("the same with `--fast`", before, fast)
        calls = [*_python(old), "-c", _CALL, frame], [*_python(new), "-c", _CALL, frame, "fast"]
        yield _row("its call alone", *_medians([float(subprocess.check_output(call)) for call in calls * ROUNDS]))
    for job, folder in sets.items():
        yield _row(job, *(seconds(code, "fit", folder, "-o", scratch / "model", "--overwrite") for code in (old, new)))

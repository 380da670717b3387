"""Completion of the gaps that sensors leave: against peers, under bad conditions, and on a whole Landsat scene."""

from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd

import mvmiss
from benchmarks import inputs
from benchmarks.measure import CLI, Row, command, timed
from mvmiss.cubes import masks
from mvmiss.cubes.cube import Metadata
from mvmiss.cubes.io.write import writer
from mvmiss.cubes.masks import hide
from mvmiss.study import gap_peers as peers

FRESH = (41, 42, 43)
CASES = [
    *[(scene, "wedges") for scene in ("Chiapas", "Olinda")],
    ("Chiapas", "clouds"),
    *[(scene, "dead columns") for scene in ("Olinda", "San Diego")],
    *[(scene, "dead elements") for scene in ("Indian Pines", "Jasper Ridge", "San Diego", "Salinas-A")],
    *[(scene, "short swath") for scene in ("Olinda", "Jasper Ridge", "San Diego")],
    *[("Chiapas", f"{gap}, guided") for gap in ("wedges", "clouds")],
]


def _observed(gap: str, shape: tuple[int, ...], seed: int) -> np.ndarray:
    """The clouds are those of Chiapas's other date, mirrored, and for a seed other than 0 also turned."""
    if gap.startswith("clouds"):
        clear = ~np.isnan(inputs.real_cube("Chiapas, cloudy")[:, ::-1, :1])
        return np.broadcast_to(np.rot90(clear, seed), shape)
    short_bands = 1 if shape[2] < 10 else -(-shape[2] // 3)
    pattern, share = {
        "wedges": (masks.wedges, 0.75),
        "dead columns": (masks.dead_lines, 0.9),
        "dead elements": (masks.stripes, 0.98),
        "short swath": (masks.short_swath, 1 - short_bands / shape[2] / 3),
    }[gap.removesuffix(", guided")]
    return pattern(shape, share, seed)


def _peers(given: np.ndarray, guide: np.ndarray | None) -> dict[str, Callable[[], np.ndarray]]:
    found = {"GDAL": partial(peers.gdal, given)}
    if np.isnan(given).all(2).any():
        found["scikit-image"] = partial(peers.biharmonic, given)
    else:
        found["nearby bands"] = partial(peers.nearby_bands, given)
    for name, peer in {"regression": peers.regression, "similar pixels": peers.similar_pixels}.items():
        if guide is not None:
            found[name] = partial(peer, given, guide)
            found[f"{name}, corrected"] = lambda peer=peer: peers.corrected(given, peer(given, guide))
    return found


def _rmse(estimate: np.ndarray, truth: np.ndarray, judged: np.ndarray) -> float:
    return float(np.sqrt(np.square(np.asarray(estimate)[judged] - truth[judged], dtype=float).mean()))


def _race(scene: str, gap: str, seed: int) -> Row:
    """A guided case is judged where the guide is clear, and its stated error on all filled entries."""
    truth, guide = inputs.real_cube(scene), inputs.real_cube("Chiapas, cloudy") if "guided" in gap else None
    hidden = ~_observed(gap, truth.shape, seed)
    given, judged = hide(truth, ~hidden), hidden if guide is None else hidden & ~np.isnan(guide)
    ours, seconds = timed(lambda: mvmiss.complete(given, guide=guide, fill_border=True, seed=seed))
    fast, fast_seconds = timed(lambda: mvmiss.complete(given, guide=guide, fast=True, fill_border=True, seed=seed))
    runs = {name: timed(peer) for name, peer in _peers(given, guide).items()}
    errors = {name: _rmse(estimate, truth, judged) for name, (estimate, _) in runs.items()}
    best, error, pixels = min(errors, key=errors.get), _rmse(ours, truth, judged), hidden.any(2)
    per_pixel = np.sqrt((np.square(ours.values - truth) * hidden).sum(2)[pixels] / hidden.sum(2)[pixels])
    return {
        **{"RMSE": error, "best peer": best, "÷ best peer": error / errors[best]},
        "stated ÷ true": ours.report.rmse / (overall := _rmse(ours, truth, hidden)),
        "in the interval": ours.report.rmse_interval[0] <= overall <= ours.report.rmse_interval[1],
        "within twice the map": np.mean(per_pixel <= 2 * ours.report.uncertainty[pixels]),
        "times": {
            **{"auto, s": seconds, "fast, s": fast_seconds, "GDAL, s": runs["GDAL"][1]},
            **{"scikit-image, s": runs.get("scikit-image", (None, np.nan))[1], "best peer, s": runs[best][1]},
            **{"RMSE ÷ GDAL's: auto": error / errors["GDAL"], "fast": _rmse(fast, truth, judged) / errors["GDAL"]},
        },
    }


def quality(_: Path) -> Iterator[Row]:
    for scene, gap in CASES if inputs.DATA else []:
        first, fresh = _race(scene, gap, 0), pd.DataFrame(_race(scene, gap, seed) for seed in FRESH)
        stated = fresh["stated ÷ true"]
        yield {"table": "gap-speed", "scene": scene, "gaps": gap, **first["times"]}
        yield (
            {"scene": scene, "gaps": gap}
            | {name: first[name] for name in ("RMSE", "best peer", "÷ best peer")}
            | {
                "fresh: mean": fresh["÷ best peer"].mean(),
                "fresh: worst": fresh["÷ best peer"].max(),
                "stated ÷ true": ", ".join(f"{ratio:.2f}" for ratio in stated),
                "in the interval": f"{fresh['in the interval'].sum()} of {len(FRESH)}",
                "within twice the map": fresh["within twice the map"].mean(),
            }
        )


def robustness(_: Path) -> Iterator[Row]:
    """Each row is an error under a bad condition, over the error without it."""
    if not inputs.DATA:
        return
    rng, fill = np.random.default_rng(FRESH[0]), partial(mvmiss.complete, fill_border=True, seed=FRESH[0])
    truth = inputs.real_cube("Jasper Ridge")
    good = rng.permutation(truth.shape[2]) >= truth.shape[2] // 10
    noisy = np.where(good, truth, rng.normal(0, 10 * truth.std(), truth.shape))
    for gap in ("4% at random", "dead elements", "wedges"):
        observed = masks.at_random(truth.shape, 0.04) if "random" in gap else _observed(gap, truth.shape, FRESH[0])
        fills = fill(hide(noisy, observed)).values[..., good], fill(hide(truth, observed)[..., good])
        errors = [_rmse(estimate, truth[..., good], ~observed[..., good]) for estimate in fills]
        yield {
            "condition": "a tenth of the bands is noise",
            "case": f"Jasper Ridge, {gap}",
            "ratio": np.divide(*errors),
        }

    truth, unrelated = inputs.real_cube("Chiapas"), inputs.real_cube("Olinda")[:250, :250]
    for condition, options in {"a useless guide": {"guide": unrelated}, "tiles of 96 pixels": {"tile": 96}}.items():
        for gap in ("wedges", "clouds", "short swath"):
            given = hide(truth, observed := _observed(gap, truth.shape, FRESH[0]))
            errors = [_rmse(fill(given, **chosen), truth, ~observed) for chosen in (options, {})]
            yield {"condition": condition, "case": f"Chiapas, {gap}", "ratio": np.divide(*errors)}

    truth = inputs.Farmland(800, 12).truth(slice(0, 60))
    observed = (np.arange(800)[:, None] < 250) | (np.arange(12) != 5) | np.zeros(truth.shape, bool)
    errors = [_rmse(fill(hide(truth, observed), tile=side), truth, ~observed) for side in (None, 800)]
    yield {"condition": "tiles that lack a band", "case": "Farmland, 60×800×12", "ratio": np.divide(*errors)}


def _write_landsat(path: Path, rows: int, columns: int) -> Path:
    """Farmland, mirrored over and over, in a slanted footprint and with wedges."""
    ground = inputs.Farmland(1000, 6).truth(slice(None))
    ground = np.pad(ground, ((0, 0), (0, columns - 1000), (0, 0)), "symmetric")
    with writer(path, (rows, columns, 6), np.dtype("float32"), Metadata(), with_record=False) as write:
        for top in range(0, rows, 500):
            row, column = np.ogrid[top : top + 500, :columns]
            inside = np.abs(column - columns / 2 + 0.158 * (row - rows / 2)) < 0.42 * columns
            part = (ground[::-1] if top // 1000 % 2 else ground)[top % 1000 :][:500]
            write(slice(top, top + 500), hide(part, inside[..., None] & masks.wedges(part.shape, 0.78, top)), None)
    return path


def scale(scratch: Path) -> Iterator[Row]:
    output = scratch / "out.tif"
    if inputs.DATA:
        options = "--bands", "1-6", "--mask", 8, "--mask-values", "2,4", "--guide", inputs.real_path("Chiapas")
        yield {"job": "Chiapas"} | command(CLI, "complete", inputs.real_path("Chiapas, cloudy"), *options, "-o", output)
    for rows, columns in (3500, 4000), (7000, 8000):
        scene = _write_landsat(scratch / "in.tif", rows, columns)
        yield {"job": f"{rows}×{columns}×6, wedges"} | command(CLI, "complete", scene, "-o", output)

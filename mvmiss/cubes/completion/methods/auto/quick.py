"""`fast=True` on one tile: for each kind of gap the one candidate that is usually near the best, and no trial."""

from dataclasses import replace

import numpy as np
import torch

from mvmiss.cubes.completion.methods.auto import guided, partial, stages, steps
from mvmiss.cubes.completion.methods.auto.diffusion import nearby_mean
from mvmiss.cubes.completion.methods.auto.field import Field
from mvmiss.cubes.completion.methods.auto.gaussian import Incomplete
from mvmiss.cubes.completion.methods.auto.guided import Guide
from mvmiss.cubes.completion.methods.auto.holes import NARROW
from mvmiss.cubes.completion.methods.auto.steps import Tile
from mvmiss.cubes.completion.methods.auto.subspace import standardise
from mvmiss.cubes.completion.methods.interpolate import interpolate, kernel_width
from mvmiss.cubes.completion.methods.solution import Solution

ROUNDS = 2  # of EM; they bring most of what the field gains over interpolation


def fill(tile: Tile, seed: int) -> Solution:
    cube = steps.fill_scattered(replace(tile, guides=[]), tile.shaped_gaps(), seed, _by_field)[0]
    missing = np.isnan(cube)
    known = ~missing.all(2)
    if (lacks_bands := missing.any(2) & known).any():
        cube[lacks_bands] = _by_other_bands(tile, cube, lacks_bands, seed)
    if known.any() and not (known | tile.border).all():
        cube = np.where(known[..., None], cube, _by_pixels_around(cube, known, Guide.of(tile.guides)))
    return Solution(cube)


def _by_field(cube: np.ndarray, seed: int, along: tuple[int, ...]) -> Solution:
    if min(cube.shape[:2]) < 2:
        return interpolate(cube)
    observed, (seen, centre, scale) = ~np.isnan(cube), standardise(cube)
    rank = min(stages.LEAST_RANK, cube.shape[2])
    field = Field(seen, rank, kernel_width(observed), torch.Generator().manual_seed(seed))
    for _ in range(ROUNDS):
        field.infer(seen)
        field.learn(seen)
    field.infer(seen, stiff=True)
    return Solution(torch.addcmul(centre, field.model.spectra(), scale).T.reshape(cube.shape).cpu().numpy())


def _by_other_bands(tile: Tile, cube: np.ndarray, wanted: np.ndarray, seed: int) -> np.ndarray:
    stacked, bands = tile.with_guides(cube), cube.shape[2]
    fit, centre, scale, _ = partial.learn(stacked.reshape(wanted.size, -1), bands, tile.elsewhere, seed)
    spectra = Incomplete((stacked[wanted] - centre) / scale).fill(fit.model)
    return (spectra.numpy() * scale + centre)[:, :bands]


def _by_pixels_around(cube: np.ndarray, known: np.ndarray, guide: Guide | None) -> np.ndarray:
    """A guide adds the detail that a regression on it predicts."""
    if guide is None or not (teaches := known & (guide.clear > 0)).any():
        return nearby_mean(cube, known, NARROW)
    predicted = guided.regression(cube, teaches, guide.maps)
    return predicted + nearby_mean(cube - predicted, known, NARROW)

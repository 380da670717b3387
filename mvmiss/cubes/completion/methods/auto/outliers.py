"""Pixels that fit nothing around them. They are too rare to be held out, yet can hold most of the squared error."""

from typing import NamedTuple

import torch
from torch import Tensor

from mvmiss.cubes.completion.methods.auto.subspace import Observations

OUTLYING_WEIGHT = 0.2  # a robust weight below this means twice the misfit at which a pixel counts half
_LEAST_SUPPORT = 0.05  # far from any observed band, the deviation fades to 0


class Outliers(NamedTuple):
    pixels: Tensor
    deviation: Tensor
    """From the estimate, bands × those pixels."""
    variance: Tensor
    """Of that deviation's error, per pixel and in the cube's units."""


def set_outliers_aside(
    robust_weight: Tensor, estimate: Tensor, everything: Observations, training: Observations, scale: Tensor
) -> Outliers:
    """Interpolate each one's misfit along its own spectrum, and put the estimate in place of its observations."""
    pixels = (robust_weight < OUTLYING_WEIGHT).nonzero()[:, 0]
    if not len(pixels):
        return Outliers(pixels, estimate[:, :0], robust_weight[:0])
    weights = everything.weights[:, pixels]
    misfit = (everything.values[:, pixels] - estimate[:, pixels]) * weights * scale
    for seen in (everything, training):
        seen.values[:, pixels] = estimate[:, pixels] * seen.weights[:, pixels]

    bands = torch.arange(len(scale), device=scale.device)
    spacing = 1 / weights.mean().nan_to_num(1)
    kernel = (-2 * (bands[:, None] - bands).abs() / spacing).exp()
    sums, support = kernel @ misfit, kernel @ weights + _LEAST_SUPPORT
    leave_one_out = (misfit - (sums - misfit) / (support - weights)) * weights
    deviation = (sums / support / scale).nan_to_num(0, 0, 0)
    return Outliers(pixels, deviation, leave_one_out.square().sum(0) / weights.sum(0))

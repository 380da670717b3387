"""Each band from its own neighbouring pixels."""

from collections.abc import Iterator

import numpy as np
import torch
from torch.nn import functional

from mvmiss.base.devices import device
from mvmiss.cubes.completion.methods.solution import Solution

COARSE_WEIGHT = 0.01  # of one observation, so that the coarser estimate counts only where the kernel finds nothing
_BLOCK = 32  # rows of a kernel's matrix at a time; more would mostly multiply zeros


def kernel_blocks(length: int, sigma: float, like: torch.Tensor) -> Iterator[tuple[slice, slice, torch.Tensor]]:
    """A Gaussian kernel's banded matrix in blocks: rows, columns and weights. Products with them beat a convolution."""
    reach = min(int(sigma * 32**0.5), length)  # where the weight has fallen to the rounding of single precision
    distances = (torch.arange(_BLOCK)[:, None] - torch.arange(-reach, _BLOCK + reach)).abs().to(like)
    weights = (-(distances.clamp(max=reach) / sigma).square() / 2).exp() * (distances <= reach)
    for start in range(0, length, _BLOCK):
        first, last = max(0, start - reach), min(length, start + _BLOCK + reach)
        inside = slice(first - start + reach, last - start + reach)
        yield slice(start, start + _BLOCK), slice(first, last), weights[: length - start, inside]


def blur(maps: torch.Tensor, sigma: float) -> torch.Tensor:
    """Gaussian-weighted sums over the last two axes, with weight 1 at the centre and nothing beyond the frame."""
    rows = maps.reshape(-1, maps.shape[-1])
    across, result = rows.new_empty(rows.shape), maps.new_empty(maps.shape)
    for block, near, weights in kernel_blocks(maps.shape[-1], sigma, maps):
        torch.mm(rows[:, near], weights.T, out=across[:, block])
    for block, near, weights in kernel_blocks(maps.shape[-2], sigma, maps):
        result[..., block, :] = weights @ across.view(maps.shape)[..., near, :]
    return result


def spread(values: torch.Tensor, weights: torch.Tensor, sigma: float) -> torch.Tensor:
    """Normalised convolution G∗(wx) / G∗w of bands × rows × columns, where `values` is wx (Knutsson & Westin 1993).

    Where the kernel finds nothing, the same estimate at half the resolution takes over, so holes of any size close.
    """
    if max(values.shape[1:]) == 1:
        return values / weights.clamp(min=1e-30)
    halve = {"kernel_size": 2, "ceil_mode": True, "divisor_override": 4}
    coarse = spread(functional.avg_pool2d(values, **halve), functional.avg_pool2d(weights, **halve), sigma)  # type: ignore[arg-type]
    wider = functional.interpolate(coarse[None], values.shape[1:], mode="bilinear")[0]
    return blur(values, sigma).add_(wider, alpha=COARSE_WEIGHT).div_(blur(weights, sigma).add_(COARSE_WEIGHT))


def kernel_width(observed: np.ndarray) -> float:
    """A width in pixels that follows the spacing of a band's observations."""
    return float(0.45 / np.sqrt(np.count_nonzero(observed) / observed.size))


def interpolate(cube: np.ndarray, seed: int = 0) -> Solution:
    """Gaussian-weighted mean of the observed pixels of the same band."""
    observed = ~np.isnan(cube)
    planes = torch.from_numpy(cube).to(device()).permute(2, 0, 1).contiguous()
    filled = spread(planes.nan_to_num(0), (~planes.isnan()).float(), kernel_width(observed))
    return Solution(filled.permute(1, 2, 0).cpu().numpy())

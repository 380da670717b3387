"""Small linear systems, one per pixel.

Vectors are rank × pixels and matrices rank × rank × pixels. With the pixels last, every step is an operation on
whole image planes, which is many times quicker than a batch of tiny matrix routines.
"""

from collections.abc import Callable, Iterator

import torch
from torch import Tensor
from torch.nn import functional

_CACHED_PIXELS = 8192  # whose matrices or spectra stay in the processor's cache from one step to the next


def runs(*tensors: Tensor) -> Iterator[tuple[Tensor, ...]]:
    """Views of the same few pixels in each tensor, one run after another. A GPU takes all pixels at once."""
    length = _CACHED_PIXELS if tensors[0].is_cpu else tensors[0].shape[-1]
    return zip(*(tensor.split(length, -1) for tensor in tensors), strict=True)


def times(matrices: Tensor, vectors: Tensor) -> Tensor:
    """Each pixel's symmetric matrix times its vector."""
    product = matrices[0] * vectors[0]
    for column, entry in zip(matrices[1:], vectors[1:], strict=True):
        product.addcmul_(column, entry)
    return product


def invert_(matrices: Tensor) -> Tensor:
    """Invert each pixel's positive definite matrix in place, by the sweep operator (Goodnight 1979)."""
    for (part,) in runs(matrices):
        _sweep_(part)
    return matrices


def _sweep_(matrices: Tensor) -> None:
    floors = matrices.diagonal().T * 1e-6  # rounding must not turn a pivot negative
    for k in range(len(matrices)):
        pivot = matrices[k, k].maximum(floors[k]).reciprocal()
        column = matrices[k].clone()
        row = column * pivot
        matrices.addcmul_(column[:, None], row, value=-1)
        matrices[k] = matrices[:, k] = row
        matrices[k, k] = -pivot
    matrices.neg_()


def solve(blocks: Tensor, coupling: Callable[[Tensor], Tensor], residual: Tensor, steps: int) -> Tensor:
    """Approach x in (blocks + coupling) x = residual by conjugate gradients, preconditioned by the blocks.

    `blocks` is left inverted. Its product with the search direction follows a recurrence, so it is not needed.
    """
    inverse = invert_(blocks)
    solution = torch.zeros_like(residual)
    direction, pushed = times(inverse, residual), residual.clone()
    size = float(residual.flatten() @ direction.flatten())
    for _ in range(steps):
        image = coupling(direction).add_(pushed)
        curvature = float(direction.flatten() @ image.flatten())
        if min(size, curvature) <= 1e-20:
            break
        solution.add_(direction, alpha=size / curvature)
        residual = residual.sub(image, alpha=size / curvature)
        scaled = times(inverse, residual)
        previous, size = size, float(residual.flatten() @ scaled.flatten())
        direction = scaled.add_(direction, alpha=size / previous)
        pushed = residual.add(pushed, alpha=size / previous)
    return solution


def cluster(points: Tensor, count: int, generator: torch.Generator) -> Tensor:
    """Labels from 0 up, none unused, from a few k-means steps on a sample. Rough clusters serve as well as exact."""
    sample = points[torch.randperm(len(points), generator=generator)[:8000].to(points.device)]
    centres = sample[:count]

    def nearest(rows: Tensor) -> Tensor:
        return torch.addmm(centres.square().sum(1), rows, centres.T, alpha=-2).min(1).indices

    for _ in range(6):
        labels = nearest(sample)
        sizes = labels.bincount(minlength=len(centres))
        # On a GPU, index_add_ would add in any order, and two runs would differ.
        sums = functional.embedding_bag(labels.argsort(stable=True), sample, sizes.cumsum(0) - sizes, mode="sum")
        centres = sums / sizes.clamp(min=1)[:, None]
    return nearest(points).unique(return_inverse=True)[1]

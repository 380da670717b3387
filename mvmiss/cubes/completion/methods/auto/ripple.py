"""The faint grid that a mosaic leaves: a colour that the subspace misses becomes a brightness of the cell's period."""

from functools import reduce

from torch import Tensor
from torch.nn import functional

from mvmiss.cubes.completion.methods.interpolate import blur

WIDTH = 4.0  # cells over which the grid is measured; over fewer, real texture would pass for it
CALM = 0.3  # of the median energy of detail; any calmer ground counts alike


def ripple(spectra: Tensor, frame: tuple[int, int], cell: tuple[int, int]) -> Tensor:
    """The part of bands × pixels that repeats from cell to cell, measured mostly on calm ground."""
    (height, width), (down, across) = frame, cell
    planes = spectra.view(-1, *frame)
    padded = functional.pad(planes, (across // 2, (across - 1) // 2, down // 2, (down - 1) // 2), "replicate")
    detail = planes.sub(_running_sum(_running_sum(padded, down, 1), across, 2), alpha=1 / (down * across))
    energy = blur(detail.square().mean(0), max(cell) / 2)
    weights = 1 / (energy + CALM * energy.median() + 1e-20)
    weights /= weights.max()

    def by_phase(maps: Tensor) -> Tensor:
        whole = functional.pad(maps, (0, -width % across, 0, -height % down))
        return whole.view(len(maps), -1, down, whole.shape[2] // across, across).permute(0, 2, 4, 1, 3).contiguous()

    repeating = blur(by_phase(detail * weights), WIDTH) / (blur(by_phase(weights[None]), WIDTH) + 1e-30)
    return repeating.permute(0, 3, 1, 4, 2).flatten(3).flatten(1, 2)[:, :height, :width].flatten(1)


def _running_sum(planes: Tensor, count: int, axis: int) -> Tensor:
    """Of `count` neighbours along an axis. Adding shifted planes is several times as quick as pooling."""
    first, *others = planes.unfold(axis, count, 1).unbind(-1)
    return reduce(Tensor.add_, others, first.clone())

"""Demosaicing by one linear filter, which imitates the default method on samples of the frame itself.

It maps the measurements of a cell and of the cells around it to all the entries of that cell. A filter from another
scene can be 9 dB worse.
"""

import math
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from mvmiss.cubes.completion import gaps
from mvmiss.cubes.completion.methods.auto import stages
from mvmiss.cubes.completion.methods.interpolate import spread
from mvmiss.cubes.completion.methods.solution import Solution

REACH = 5  # pixels around a cell that the filter sees, in whole cells
WINDOW, WINDOWS = 30, 7  # a sample's side in pixels, and the samples along each axis; many meet more colours
RIDGE = 5e-4  # of a measurement's variance
MOST_INPUTS = 128  # measurements in a cell; the fit's time grows with their cube


def cell_of(sample: np.ndarray, frame: tuple[int, ...]) -> tuple[int, int] | None:
    """The mosaic's cell, if the sample is of a mosaic whose frame is larger than the samples would be together."""
    observed = ~np.isnan(sample)
    cell = gaps.mosaic_cell(observed)
    if not cell or math.prod(frame) <= (WINDOW * WINDOWS) ** 2 or any(np.less(frame, np.multiply(cell, 2 * REACH + 3))):
        return None
    return cell


def windows(length: int, cell: int) -> list[slice]:
    """Along one axis, of whole cells and without overlap."""
    cells = max(2, round(WINDOW / cell))
    count = min(WINDOW * WINDOWS // (cells * cell), length // (cells * cell))
    starts = np.linspace(0, length // cell - cells, count).astype(int).tolist()
    return [slice(start * cell, (start + cells) * cell) for start in starts]


def _cells(cube: np.ndarray, cell: tuple[int, ...]) -> np.ndarray:
    """Cells down × cells across × a cell's rows × its columns × bands."""
    return cube.reshape(-1, cell[0], cube.shape[1] // cell[1], cell[1], cube.shape[2]).swapaxes(1, 2)


@dataclass
class MosaicFilter:
    pattern: np.ndarray
    """A cell's rows × columns × bands, for a cell at the scene's corner."""
    weights: Tensor
    """A cell's entries × its measurements × cells down × cells across."""
    bias: Tensor

    @classmethod
    def fit(cls, collage: np.ndarray, cell: tuple[int, int], seed: int) -> "MosaicFilter | None":
        """From `windows` side by side, or None if their gaps are not those of a mosaic.

        Their completion is measured anew at each shift. The seams between them serve as sharp edges.
        """
        counts = _cells(~np.isnan(collage), cell).sum((0, 1))
        pattern = counts > counts.max() / 2
        if pattern.sum() > MOST_INPUTS or not pattern.any((0, 1)).all() or counts[~pattern].any():
            return None
        full = np.where(np.isnan(collage), stages.run_stages(collage, seed).values, collage)
        shifts = [
            full[row:, column:][: len(full) - cell[0], : full.shape[1] - cell[1]] for row, column in np.ndindex(cell)
        ]
        cells, (down, across) = [torch.from_numpy(_cells(shifted, cell)) for shifted in shifts], _reach(pattern)
        x = torch.stack([_around(one[:, :, pattern], pattern) for one in cells]).flatten(3).flatten(0, 2)
        y = torch.stack([one[down:-down, across:-across] for one in cells]).flatten(3).flatten(0, 2)
        x_mean, y_mean = x.mean(0), y.mean(0)
        x -= x_mean
        gram = (x.T @ x).double()
        gram.diagonal().add_(RIDGE * gram.diagonal().mean() + 1e-20)
        weights = torch.linalg.solve(gram, (x.T @ y.sub_(y_mean)).double()).float()
        kernels = weights.T.unflatten(1, (-1, 2 * down + 1, 2 * across + 1))
        return cls(pattern, kernels.contiguous(memory_format=torch.channels_last), y_mean - x_mean @ weights)

    def apply(self, cube: np.ndarray, corner: tuple[int, int]) -> Solution:
        """To a tile that starts at this row and column of the scene."""
        (height, width, bands), cell = cube.shape, self.pattern.shape[:2]
        top, left = corner[0] % cell[0], corner[1] % cell[1]
        grid = -(-(top + height) // cell[0]), -(-(left + width) // cell[1])
        measured = np.empty((self.pattern.sum(), *grid), np.float32)
        for plane, (row, column, band) in zip(measured, np.argwhere(self.pattern), strict=True):
            values = cube[(row - top) % cell[0] :: cell[0], (column - left) % cell[1] :: cell[1], band]
            before = np.array([row < top, column < left], int)  # in a cell that the tile's edge cuts
            plane[:] = np.pad(values, np.column_stack([before, grid - before - values.shape]), "edge")
        planes = torch.from_numpy(measured)
        if (lacking := planes.isnan()).any():
            planes = planes.where(~lacking, spread(planes.nan_to_num(0), (~lacking).float(), 0.5))
        down, across = _reach(self.pattern)
        padded = functional.pad(planes, (across, across, down, down), "replicate")
        cells = functional.conv2d(padded[None], self.weights, self.bias)[0].permute(1, 2, 0)
        whole = cells.reshape(*grid, *cell, bands).transpose(1, 2).reshape(grid[0] * cell[0], -1, bands)
        return Solution(whole[top : top + height, left : left + width].numpy())


def _reach(pattern: np.ndarray) -> list[int]:
    return [max(1, round(REACH / length)) for length in pattern.shape[:2]]


def _around(measured: Tensor, pattern: np.ndarray) -> Tensor:
    """From cells down × cells across × measurements, a view that gives each inner cell those around it too."""
    down, across = _reach(pattern)
    return measured.unfold(0, 2 * down + 1, 1).unfold(1, 2 * across + 1, 1)

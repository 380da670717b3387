"""Interpolation that minimises an energy of slopes and curvatures, evenly or along the scene's own edges."""

from collections.abc import Callable

import numpy as np
import torch
from scipy import ndimage, sparse
from scipy.sparse.linalg import splu

from mvmiss.cubes.completion.methods.interpolate import spread

ACROSS_EDGES = 0.03  # the conductance across a sharp edge, relative to that along it
FAINT = 0.02  # of the mean energy of slopes; weaker structure has no direction


def smooth(maps: np.ndarray, sigma: float) -> np.ndarray:
    return ndimage.gaussian_filter(maps, sigma, truncate=3, axes=(0, 1))


def nearby_mean(maps: np.ndarray, known: np.ndarray, sigma: float) -> np.ndarray:
    """Of the known pixels of rows × columns × maps, from as far away as need be."""
    weights = torch.from_numpy(known[None].astype(np.float32))
    values = torch.from_numpy(np.where(known[..., None], maps, np.float32(0))).permute(2, 0, 1).contiguous()
    return spread(values, weights, sigma).permute(1, 2, 0).contiguous().numpy()


def even_graph(frame: tuple[int, ...]) -> sparse.csr_array:
    ones = np.ones((frame[0] + 1, frame[1] + 1))
    return _laplacian(ones, ones, 0 * ones)


def steered_graph(maps: np.ndarray, sigma: float, power: float = 0.5) -> sparse.csr_array:
    """It conducts along the edges of the maps, by their structure tensor over `sigma` pixels (Weickert 1998).

    With a `power` of a half only the direction counts. With less, a busy place also conducts less than a calm one.
    """
    padded = np.pad(maps, ((1, 1), (1, 1), (0, 0)), "edge")
    falling, rising = padded[1:, 1:] - padded[:-1, :-1], padded[1:, :-1] - padded[:-1, 1:]
    down, right = falling + rising, falling - rising
    pairs = (down, down), (right, right), (down, right)
    yy, xx, xy = (smooth(np.einsum("ijk,ijk->ij", *pair), sigma).astype(float) for pair in pairs)
    unit = (xx + yy).mean() or 1
    floor = FAINT * unit + ACROSS_EDGES * (xx + yy)
    yy, xx, xy = (yy + floor) / unit, (xx + floor) / unit, xy / unit
    size = (xx * yy - xy**2) ** (1 - power)
    return _laplacian(xx / size, yy / size, -xy / size)


def _laplacian(down: np.ndarray, right: np.ndarray, mixed: np.ndarray) -> sparse.csr_array:
    """The energy Σ ∇uᵀ D ∇u as a matrix, from the tensor D at the corners of the pixels."""
    height, width = down.shape[0] - 1, down.shape[1] - 1
    index = np.arange(height * width, dtype=np.int32).reshape(height, width)
    links = [
        (index[:-1], index[1:], (down[1:-1, :-1] + down[1:-1, 1:]) / 2),
        (index[:, :-1], index[:, 1:], (right[:-1, 1:-1] + right[1:, 1:-1]) / 2),
    ]
    if mixed.any():
        links.append((index[:-1, :-1], index[1:, 1:], mixed[1:-1, 1:-1] / 2))
        links.append((index[:-1, 1:], index[1:, :-1], -mixed[1:-1, 1:-1] / 2))
    start, end, weight = (np.concatenate([part.ravel() for part in parts]) for parts in zip(*links, strict=True))
    one_way = sparse.csr_array((weight, (start, end)), (index.size, index.size))
    both_ways = one_way + one_way.T
    return sparse.diags_array(both_ways.sum(1), format="csr") - both_ways


def interpolator(graph: sparse.csr_array, free: np.ndarray, stiffness: float = 0) -> Callable[[np.ndarray], np.ndarray]:
    """A function that sets the `free` pixels of maps to minimise uᵀ (Q + stiffness · Q²) u, and holds the others."""
    pixels = np.flatnonzero(free)
    rows = graph[pixels]
    if stiffness:
        rows = rows + stiffness * (rows @ graph)
    system = rows[:, pixels].tocsc().astype(np.float32)
    factors = splu(system, "MMD_AT_PLUS_A", diag_pivot_thresh=0, options={"SymmetricMode": True})

    def solve(maps: np.ndarray) -> np.ndarray:
        result = maps.reshape(free.size, -1).copy()
        result[pixels] -= factors.solve((rows @ result).astype(np.float32))
        return result.reshape(maps.shape)

    return solve

"""Candidates from a guide: another date or sensor of the same ground."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from scipy import ndimage
from scipy.spatial import KDTree

from mvmiss.cubes.completion.methods.auto import diffusion, gaussian
from mvmiss.cubes.completion.methods.auto.diffusion import nearby_mean, smooth
from mvmiss.cubes.completion.methods.auto.gaussian import Incomplete

SIMILAR = 14  # pixels that are averaged, as in NSPI (Chen et al. 2011)
SEARCHES = (0.01, 3), (0.05, 1)
"""A wide and a close one: a pixel's distance in the guide's deviations, and one in how many pixels is searched."""
LOOKS = 6  # components by which pixels are compared; a tree of more is slow to search
SLACK = 2.0  # a neighbour may lie this much further off than the true one, which makes the search ten times as quick
DETAIL = 3.0  # pixels; the regression is fitted on what is finer, as interpolation supplies the rest
EDGE_SCALE, EDGE_POWER = 0.7, 0.35  # of the graph that follows the guide's edges, which are known at every pixel


@dataclass
class Guide:
    maps: np.ndarray
    """Rows × columns × standardised components, with their own gaps filled."""
    clear: np.ndarray
    """Per pixel, from 0 where no guide saw the ground to 1 where all did."""

    @classmethod
    def of(cls, guides: list[np.ndarray]) -> "Guide | None":
        """From components with NaN. A gap in one guide is filled from the others, or else from around it."""
        if not guides:
            return None
        maps = np.dstack(guides)
        clear = np.array([~np.isnan(guide[..., 0]) for guide in guides], np.float32).mean(0)
        if (some := clear > 0).any() and (clear[some] < 1).any():
            spectra = Incomplete(maps[some])
            maps[some] = spectra.fill(gaussian.fit(spectra).model).numpy()
        return cls(np.where(some[..., None], maps, nearby_mean(maps, some, 1)), clear)


def candidates(
    first: np.ndarray,
    known: np.ndarray,
    wanted: np.ndarray,
    free: np.ndarray,
    guide: Guide,
    evenly: Callable[[np.ndarray], np.ndarray],
) -> list[np.ndarray]:
    """Predictions from the guide: as they are, and with their misfit at the rim carried into the hole."""

    def rough_misfit(prediction: np.ndarray) -> np.ndarray:
        return np.where(known[..., None], first - prediction, nearby_mean(first - prediction, known, 1))

    teaches = known & (guide.clear > 0)
    teaches = teaches if teaches.sum() > SIMILAR else known
    along_edges = diffusion.interpolator(diffusion.steered_graph(guide.maps, EDGE_SCALE, EDGE_POWER), free)
    predicted = regression(first, teaches, guide.maps)
    found = [along_edges(first), predicted + along_edges(rough_misfit(predicted))]
    asked = ndimage.maximum_filter(wanted, 3)
    looks = _looks(guide.maps)
    for nearness, thinning in SEARCHES:
        searched = teaches & (np.arange(teaches.size).reshape(teaches.shape) % thinning == 0)
        similar = _similar_pixels(first, searched if searched.sum() > SIMILAR else teaches, asked, looks, nearness)
        misfit = np.where((known & asked)[..., None], first - similar, 0)
        found += [similar, similar + evenly(misfit)]
    return found


def regression(maps: np.ndarray, teaches: np.ndarray, guide: np.ndarray) -> np.ndarray:
    """On the guide, its blur, and its slopes, which make up for a shift of under a pixel between the two."""
    padded = np.pad(guide, ((1, 1), (1, 1), (0, 0)), "edge")
    slopes = padded[2:, 1:-1] - padded[:-2, 1:-1], padded[1:-1, 2:] - padded[1:-1, :-2]
    terms = np.dstack([guide, smooth(guide, 1), *slopes])
    x, y = ((part - nearby_mean(part, teaches, DETAIL))[teaches] for part in (terms, maps))
    normal = (x.T @ x).astype(float)
    ridge = 1e-3 * normal.diagonal() + 1e-3
    return terms @ np.linalg.solve(normal + np.diag(ridge), x.T @ y).astype(np.float32)


def _looks(guide: np.ndarray) -> np.ndarray:
    """A pixel and its surroundings, half whitened: faint components tell kinds of ground apart, but are noisy."""
    looks = np.dstack([guide, 0.7 * smooth(guide, 1.5)])
    variances, axes = np.linalg.eigh(np.cov(looks[::2, ::2].reshape(-1, looks.shape[2]).T, bias=True))
    return looks @ (axes[:, -LOOKS:] / (variances[-LOOKS:].clip(0) + 1e-3) ** 0.25)


def _similar_pixels(
    maps: np.ndarray, teaches: np.ndarray, asked: np.ndarray, looks: np.ndarray, nearness: float
) -> np.ndarray:
    """The mean of nearby known pixels that look alike in the guide, other than the pixel itself."""
    points = np.dstack([looks, nearness * np.indices(asked.shape).transpose(1, 2, 0)])
    count = min(SIMILAR + 1, int(teaches.sum()))
    tree = KDTree(points[teaches], balanced_tree=False)
    nearest = tree.query(points[asked], range(1, count + 1), eps=SLACK)[1]
    is_other = np.flatnonzero(teaches)[nearest] != np.flatnonzero(asked)[:, None]
    shares = (is_other / np.maximum(is_other.sum(1, keepdims=True), 1)).astype(np.float32)
    result = maps.copy()
    result[asked] = np.einsum("pn,pnc->pc", shares, maps[teaches][nearest])
    return result

"""Images that show the same ground: near-copies, and chips that overlap, by their pixels or by their footprints."""

import numpy as np
import shapely
import torch
from scipy import fft, ndimage

from mvmiss.views.data.facts import Footprint

CANDIDATES = 6  # nearest in features; an overlap that is not among them does not leak much either
LEAST_OVERLAP = 0.35  # of an image, for its pixels to show it; chips that share less are chained by those between
LEAST_FOOTPRINT = 0.05  # of the smaller footprint; chips that merely touch share less, by rounding
CORRELATION = 0.8  # of fine detail in shifted chips, which a shift by part of a thumbnail's pixel lowers
IN_PLACE = 0.8  # of an image; with more overlap, two things on one backdrop correlate highly too
COPY_CORRELATION = 0.92  # which they stay below
SIGNIFICANCE = 10.0  # Fisher's z, which raises that bar for tiny chips
_PAIRS_AT_ONCE = 512


def by_footprints(footprints: list[Footprint | None]) -> np.ndarray:
    """Pairs of indices."""
    pairs = [np.zeros((0, 2), int)]
    for crs in {footprint.crs for footprint in footprints if footprint}:
        own = {row: one.bounds for row, one in enumerate(footprints) if one and one.crs == crs}
        rows, bounds = np.array(list(own)), np.array(list(own.values()))
        bounds, first, copy_of = np.unique(bounds, axis=0, return_index=True, return_inverse=True)
        if len(bounds) == 1:  # a writer's default place, and not a real one
            continue
        boxes = shapely.box(*bounds.T)
        one, other = shapely.STRtree(boxes).query(boxes)
        sides = np.minimum(bounds[one, 2:], bounds[other, 2:]) - np.maximum(bounds[one, :2], bounds[other, :2])
        smaller = np.minimum(shapely.area(boxes)[one], shapely.area(boxes)[other])
        shared = (one < other) & (sides.prod(1) >= LEAST_FOOTPRINT * smaller)
        pairs += [rows[first[np.column_stack([one, other])[shared]]], np.column_stack([rows, rows[first[copy_of]]])]
    found = np.vstack(pairs)
    return found[found[:, 0] != found[:, 1]]


def by_pixels(thumbnails: list[np.ndarray | None], nearest: np.ndarray) -> np.ndarray:
    """Those pairs of each image and its `nearest` whose detail agrees after a shift, a flip or a quarter turn."""
    candidates = np.column_stack([np.arange(len(nearest)).repeat(nearest.shape[1]), nearest.ravel()])
    candidates = np.unique(np.sort(candidates, 1), axis=0)
    pairs = [np.zeros((0, 2), int)]
    for shape in {thumbnail.shape for thumbnail in thumbnails if thumbnail is not None and min(thumbnail.shape) > 4}:
        fits = np.array([thumbnail is not None and thumbnail.shape == shape for thumbnail in thumbnails])
        alike = candidates[fits[candidates].all(1) & (candidates[:, 0] != candidates[:, 1])]
        for start in range(0, len(alike), _PAIRS_AT_ONCE):
            batch = alike[start : start + _PAIRS_AT_ONCE]
            rows, places = np.unique(batch, return_inverse=True)
            details = _detail(np.array([thumbnails[row] for row in rows], np.float32))
            pairs.append(batch[_agree(details, *places.reshape(-1, 2).T)])
    return np.vstack(pairs)


def _detail(thumbnails: np.ndarray) -> torch.Tensor:
    """Compressed, so that one strong edge or spot, which many images share, counts no more than the texture."""
    is_tiny = thumbnails.shape[1] < 24
    soft = thumbnails if is_tiny else ndimage.gaussian_filter(thumbnails, 0.7, axes=(1, 2))
    detail = (soft - ndimage.uniform_filter(soft, 3, axes=(1, 2)))[:, 1:-1, 1:-1]
    usual = np.abs(detail).mean((1, 2), keepdims=True)
    return torch.from_numpy(detail / (np.abs(detail) + usual + 1e-3))


def _agree(details: torch.Tensor, one: np.ndarray, other: np.ndarray) -> np.ndarray:
    """Normalised cross-correlation over the shared part, at all shifts at once (Padfield 2012)."""
    frame = details.shape[1:]
    padded = [fft.next_fast_len(int((2 - LEAST_OVERLAP) * length) + 1, real=True) for length in frame]
    whole, spectra = torch.fft.rfft2(torch.ones(frame), padded), torch.fft.rfft2(details, padded)
    area = torch.fft.irfft2(whole * whole.conj(), padded)
    allowed = area >= LEAST_OVERLAP * frame.numel()
    bar = torch.tanh(SIGNIFICANCE / area[allowed].sqrt()).clamp(min=CORRELATION)
    bar[area[allowed] > IN_PLACE * frame.numel()] = max(COPY_CORRELATION, float(bar.min()))
    energy = torch.fft.irfft2(torch.fft.rfft2(details.square(), padded) * whole.conj(), padded)
    opposite = energy.flip(1, 2).roll((1, 1), (1, 2))
    least = 0.05 * area[allowed]  # two blank parts agree, and that says nothing
    norms = (energy[:, allowed].maximum(least)[one] * opposite[:, allowed].maximum(least)[other]).sqrt()
    agree = (torch.fft.irfft2(spectra[one] * spectra[other].conj(), padded)[:, allowed] > bar * norms).any(1)

    unit = details / details.square().sum((1, 2), keepdim=True).clamp(min=float(least.max())).sqrt()
    for turned in [unit, unit.mT] if frame[0] == frame[1] else [unit]:
        for axes in ([], [1], [2], [1, 2]):
            agree |= (unit[one] * turned.flip(axes)[other]).sum((1, 2)) > bar[0]
    return agree.numpy()

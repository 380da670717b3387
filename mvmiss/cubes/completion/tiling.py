"""Overlapping tiles, and the weights that blend them without a seam."""

from itertools import pairwise

import numpy as np

OVERLAP = 24  # pixels; several times the spacing of a band's observations at 4%
ALIGNMENT = 4  # pixels; matrix products over planes of such sides are up to twice as quick as over odd ones
TILE_ENTRIES = 2**24  # a solver's dozen copies of a tile then stay under a gigabyte
WIDEST_TILE = 384  # pixels; a larger area has more kinds of ground for one subspace to fit


def spans(length: int, bands: int, side: int | None = None) -> list[slice]:
    """Cover an axis with nearly equal spans of at most `side` pixels that overlap by OVERLAP."""
    side = max(side or min(WIDEST_TILE, int((TILE_ENTRIES / bands) ** 0.5)), 4 * OVERLAP)
    side -= side % ALIGNMENT * (length > side)
    count = max(1, -(-(length - OVERLAP) // (side - OVERLAP)))
    starts = np.ceil(np.linspace(0, length - OVERLAP, count + 1)[:-1] / ALIGNMENT).astype(int) * ALIGNMENT
    return [slice(start, following + OVERLAP) for start, following in pairwise([*starts.tolist(), length - OVERLAP])]


def fade(span: slice, length: int) -> np.ndarray:
    """Weights along a span. Those of neighbouring spans add up to one."""
    weights = np.ones(span.stop - span.start)  # single precision would round away the detail above a large offset
    rise = np.sin(np.pi / 2 * (np.arange(OVERLAP) + 0.5) / OVERLAP) ** 2
    if span.start > 0:
        weights[:OVERLAP] = rise
    if span.stop < length:
        weights[-OVERLAP:] = 1 - rise
    return weights

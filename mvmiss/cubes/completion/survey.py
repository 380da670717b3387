"""One pass over a scene, for what no single tile can know."""

import math
from collections.abc import Sequence
from functools import cached_property, partial

import numpy as np
import torch
from torch.nn import functional

from mvmiss.base.parallel import side_by_side
from mvmiss.cubes.completion.junk import junk_bands
from mvmiss.cubes.completion.methods.interpolate import spread
from mvmiss.cubes.cube import Source
from mvmiss.cubes.io.nodata import measurements

OVERVIEW_SIDE = 64  # cells along the scene's longer side
SAMPLE_ENTRIES = 2**22  # as Indian Pines; at 4% it shows each of 200 bands 800 times
LONE_PIXELS = 0.05  # above this share of pixels whose gaps are unlike their neighbours', the gaps count as scattered
MOST_BANDS, PIXELS_PER_BAND = 512, 5  # beyond these, a full covariance of the bands is too slow or too poorly known
FULL_PIXELS, FULL_BANDS = 0.1, 0.9  # and it needs this share of the pixels to have this share of the bands


class Survey:
    """The tiles start at the rows `tops` and the columns `lefts`."""

    def __init__(self, source: Source, tops: Sequence[int] = (0,), lefts: Sequence[int] = (0,)) -> None:
        height, width, bands = source.shape
        self.seen = np.empty((height, width), bool)
        """Per pixel: observed in any band."""
        self.tile_counts = np.zeros((len(tops), len(lefts), bands), int)
        """Observations of each band from a tile's start up to the next tile's."""
        self.low, self.high = np.full((2, bands), np.nan)
        self.sample = np.full((1, 1, bands), np.nan)
        """The window with the most observations."""
        self.tops, self.lefts = tops, lefts
        self._cell = -(-max(height, width) // OVERVIEW_SIDE)
        self._sums, self._weights = np.zeros((2, -(-height // self._cell), -(-width // self._cell), bands))
        self._pixels_by_bands = np.zeros(bands + 1, int)
        self._lone_pixels = self._zeros = self._in_sample = 0
        self._is_grey = bands <= 3
        for rows in source.strips():
            self._add(rows, measurements(source, rows, to_read=True))
        self.counts = self.tile_counts.sum((0, 1))
        self.dtype = self.sample.dtype

    def _add(self, rows: slice, values: np.ndarray) -> None:
        observed = ~np.isnan(values)
        steps = self._add_pixels, self._add_sums
        list(side_by_side(partial(step, rows, values, observed) for step in steps))

    def _add_pixels(self, rows: slice, values: np.ndarray, observed: np.ndarray) -> None:
        patterns = np.packbits(observed, 2)
        per_pixel = np.einsum("ijk->ij", np.bitwise_count(patterns), dtype=int)
        self.seen[rows] = per_pixel > 0
        self._pixels_by_bands += np.bincount(per_pixel.ravel(), minlength=values.shape[2] + 1)
        whole = patterns.view(f"V{patterns.shape[2]}")[..., 0]
        differs = (whole[1:, 1:] != whole[:-1, 1:]) & (whole[1:, 1:] != whole[1:, :-1])
        self._lone_pixels += int(np.count_nonzero(differs & (per_pixel[1:, 1:] > 0)))
        self._is_grey = self._is_grey and bool((values == values[..., :1]).all())
        self._zeros += int(np.count_nonzero(values == 0))
        self._keep_densest(values, per_pixel)

    def _add_sums(self, rows: slice, values: np.ndarray, observed: np.ndarray) -> None:
        self.low = np.fmin(self.low, np.fmin.reduce(np.fmin.reduce(values)))
        self.high = np.fmax(self.high, np.fmax.reduce(np.fmax.reduce(values)))
        row = rows.start + np.arange(len(values))
        _add_up(self.tile_counts, observed, np.searchsorted(self.tops, row, "right") - 1, self.lefts)
        cells = row // self._cell, list(range(0, values.shape[1], self._cell))
        _add_up(self._weights, observed, *cells)
        _add_up(self._sums, np.where(observed, values, 0), *cells)

    def _keep_densest(self, values: np.ndarray, per_pixel: np.ndarray) -> None:
        area = max(1, SAMPLE_ENTRIES // values.shape[2])
        height = min(len(values), max(math.isqrt(area), area // values.shape[1]))
        for top in range(0, len(values), height):
            for left in range(0, values.shape[1], area // height):
                window = np.s_[top : top + height, left : left + area // height]
                if (count := per_pixel[window].sum()) > self._in_sample:
                    self.sample, self._in_sample = values[window].copy(), count

    @property
    def means(self) -> np.ndarray:
        return self._sums.sum((0, 1)) / np.maximum(self.counts, 1)

    @cached_property
    def junk(self) -> np.ndarray:
        return junk_bands(self.sample)

    @property
    def is_sparse(self) -> bool:
        """Whether it needs the subspace and its spatial priors: too few pixels can show how the bands are related."""
        bands, seen = np.count_nonzero(self.counts), self._pixels_by_bands[1:].sum()
        if self._lone_pixels > LONE_PIXELS * seen:
            return True
        if self._pixels_by_bands[bands] == seen:
            return False
        full = self._pixels_by_bands[math.ceil(FULL_BANDS * bands) :].sum()
        return bool(bands > MOST_BANDS or full < max(FULL_PIXELS * seen, PIXELS_PER_BAND * bands))

    def why_nothing_was_filled(self, some_left_empty: bool) -> str:
        hints = ["Nothing else is missing." if some_left_empty else "Nothing is missing."]
        if self._zeros:
            share = self._zeros / self.counts.sum()
            hints.append(f"{share:.1%} of the values are 0: if they mark gaps, pass --nodata 0 (nodata=0).")
        if self._is_grey:
            hints.append("If this is a snapshot sensor's raw frame, give its cell: --mosaic 5x5 (mosaic='5x5').")
        return " ".join(hints)

    def overview(self, rows: slice, columns: slice, bands: np.ndarray) -> np.ndarray:
        """A coarse interpolation of the whole scene, for where a tile has no observation to go by."""
        sums, weights = (torch.from_numpy(part[..., bands]).permute(2, 0, 1) for part in (self._sums, self._weights))
        coarse = spread(sums, weights, 0.7)
        extent = np.multiply(coarse.shape[1:], self._cell)
        at = 2 * (np.mgrid[rows, columns].transpose(1, 2, 0) + 0.5) / extent - 1
        fine = functional.grid_sample(coarse[None], torch.from_numpy(at).flip(2)[None], "bilinear", "border", False)
        return fine[0].permute(1, 2, 0).numpy()


def _add_up(totals: np.ndarray, strip: np.ndarray, cell_of_row: np.ndarray, lefts: Sequence[int]) -> None:
    for cell in np.unique(cell_of_row):
        first, last = np.flatnonzero(cell_of_row == cell)[[0, -1]]
        totals[cell] += np.add.reduceat(strip[first : last + 1].sum(0, totals.dtype), lefts)

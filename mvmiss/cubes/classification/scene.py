"""A completed scene that is read a tile at a time, so that it need not fit in memory."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from functools import cached_property
from itertools import pairwise, product
from pathlib import Path
from typing import Any

import numpy as np
from scipy import ndimage

from mvmiss.cubes.completion.job import Job

HALO = 40  # pixels around a tile that bear on it: three times the distance over which a label's say falls to 1/e
WIDEST_CORE = 288  # pixels; the time to factorise a tile's graph grows faster than its area
TILE_ENTRIES = 2**25  # 128 MiB in single precision
SAMPLE_WINDOWS, SAMPLE_SIDE = 64, 32  # 65,536 pixels, from which a large scene's statistics are taken


@dataclass
class Tile:
    rows: slice
    columns: slice
    values: np.ndarray
    inside: np.ndarray
    """The pixels to work on. The others are empty, or too far from any that is wanted to matter."""
    derived: dict[str, Any] = field(default_factory=dict)
    """What a classifier has computed from it, and can use again."""

    def positions(self, places: np.ndarray) -> np.ndarray:
        """The flat indices here of the scene's (row, column) pairs, or −1 for those beyond the tile."""
        local = places - (self.rows.start, self.columns.start)
        within = ((local >= 0) & (local < self.inside.shape)).all(1)
        return np.where(within, local[:, 0] * self.inside.shape[1] + local[:, 1], -1)


class Scene:
    """Runs the completion `job`, and keeps the bands that hold data: in memory, or in the file `spool`."""

    def __init__(self, job: Job, spool: Path | None = None, side: int | None = None) -> None:
        bands = job.live | job.fill_bands
        self.frame: tuple[int, int] = (job.source.shape[0], job.source.shape[1])
        self.shape = (*self.frame, int(bands.sum()))
        self.mapped = np.empty(self.frame, bool)
        """The pixels that have values, measured or filled."""
        self.observed = np.empty(self.frame, bool)
        """Those with a measurement in at least one band."""
        self._values = self._store(self._strips(job, bands), job.survey.dtype, spool)
        self._side = side or int(np.clip((TILE_ENTRIES / self.shape[2]) ** 0.5 - 2 * HALO, HALO, WIDEST_CORE))
        self._whole: Tile | None = None
        if max(self.frame) <= self._side:
            self._whole = self._tile(slice(0, self.frame[0]), slice(0, self.frame[1]))

    def _strips(self, job: Job, bands: np.ndarray) -> Iterator[tuple[slice, np.ndarray]]:
        for rows, values, filled in job.strips():
            values, filled = values.compress(bands, 2), filled.compress(bands, 2)
            self.mapped[rows] = ~np.isnan(values).any(2)
            self.observed[rows] = self.mapped[rows] & ~filled.all(2)
            yield rows, values

    def _store(
        self, strips: Iterator[tuple[slice, np.ndarray]], dtype: np.dtype, spool: Path | None
    ) -> Callable[[], np.ndarray]:
        if spool is None:
            whole = np.empty(self.shape, dtype)
            for rows, values in strips:
                whole[rows] = values
            return lambda: whole
        with spool.open("wb") as file:
            for _, values in strips:
                file.write(values.data)
        return lambda: np.memmap(spool, dtype, "r", shape=self.shape)  # anew each time, which frees the pages read

    def _tile(self, rows: slice, columns: slice) -> Tile:
        return Tile(rows, columns, np.array(self._values()[rows, columns]), self.mapped[rows, columns].copy())

    def cores(self, wanted: np.ndarray) -> list[tuple[slice, slice]]:
        """The parts of the frame, which do not overlap, that hold a pixel of the mask `wanted`."""
        ends = (np.linspace(0, length, -(-length // self._side) + 1).astype(int).tolist() for length in self.frame)
        down, across = ([slice(*span) for span in pairwise(along)] for along in ends)
        return [core for core in product(down, across) if wanted[core].any()]

    def tile_around(self, places: np.ndarray) -> Tile:
        """The (row, column) pairs of one core, with their halo."""
        if self._whole:
            return self._whole
        first, last = np.maximum(places.min(0) - HALO, 0), np.minimum(places.max(0) + HALO + 1, self.frame)
        tile = self._tile(slice(first[0], last[0]), slice(first[1], last[1]))
        tile.inside &= surroundings(tile.positions(places), tile.inside.shape)
        return tile

    def by_core(self, places: np.ndarray) -> list[np.ndarray]:
        """Indices into the (row, column) pairs, for each core that has any."""
        cores = self.cores(np.broadcast_to(True, self.frame))
        tops, lefts = (np.unique([core[axis].start for core in cores]) for axis in (0, 1))
        core = np.searchsorted(tops, places[:, 0], "right") * len(lefts) + np.searchsorted(lefts, places[:, 1], "right")
        order = core.argsort(kind="stable")
        return np.split(order, np.flatnonzero(np.diff(core[order])) + 1) if len(order) else []

    def patches(self, places: np.ndarray, side: int = 1) -> np.ndarray:
        """Places × side × side × bands. Beyond the frame, the edge's pixels repeat."""
        offsets = np.arange(side) - side // 2
        rows, columns = (np.clip(places[:, [axis]] + offsets, 0, self.frame[axis] - 1) for axis in (0, 1))
        patches = np.empty((len(places), side, side, self.shape[2]), self._values().dtype)
        for part in self.by_core(places):
            patches[part] = self._values()[rows[part, :, None], columns[part, None, :]]
        return patches

    @cached_property
    def sample(self) -> Tile:
        """The scene if it is small, or else windows from all over it, one below the other with an empty row between."""
        height, width = self.frame
        if height * width <= SAMPLE_WINDOWS * SAMPLE_SIDE**2:
            return self._whole or self._tile(slice(0, height), slice(0, width))
        corners = draw(self.mapped, SAMPLE_WINDOWS, np.random.default_rng(0))
        size = np.minimum(self.frame, SAMPLE_SIDE + 1)
        corners = np.minimum(corners, self.frame - size)
        windows = [self._tile(slice(top, top + size[0]), slice(left, left + size[1])) for top, left in corners]
        for window in windows if size[0] > SAMPLE_SIDE else []:
            window.inside[-1] = False
        inside = np.vstack([window.inside for window in windows])
        return Tile(slice(0, len(inside)), slice(0, size[1]), np.vstack([w.values for w in windows]), inside)


def surroundings(positions: np.ndarray, frame: tuple[int, ...]) -> np.ndarray:
    """A mask of all that lies within the halo of these flat indices."""
    marked = np.zeros(frame, bool)
    marked.flat[positions] = True
    return ndimage.maximum_filter(marked, 2 * HALO + 1)


def draw(mask: np.ndarray, count: int, rng: np.random.Generator) -> np.ndarray:
    """At most `count` of a mask's pixels at random, as (row, column) pairs, without listing them all."""
    ends = np.cumsum(np.count_nonzero(mask, 1))
    ranks = rng.choice(ends[-1], min(count, ends[-1]), replace=False)
    rows = np.searchsorted(ends, ranks, "right")
    columns = [np.flatnonzero(mask[row])[rank - ends[row]] for row, rank in zip(rows, ranks, strict=True)]
    return np.column_stack([rows, columns]).astype(int)

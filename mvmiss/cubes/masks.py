"""How entries get lost. A mask is True where an entry is observed."""

import re
from dataclasses import dataclass

import numpy as np

from mvmiss.base.errors import InputError

Shape = tuple[int, ...]
_WEDGE_PERIOD, _WEDGE_SLOPE = 32, 0.158  # rows of a scan there and back, and the orbit's slant of 9°


@dataclass(frozen=True)
class Mosaic:
    """A snapshot sensor's cell of rows × columns filters, repeated over the frame.

    Parameters
    ----------
    rows, columns : int
        The cell's size.
    offset : (int, int)
        The frame's row and column at which a cell starts.
    order : sequence of int, optional
        The band, from 0, behind each of a cell's pixels, row by row.

    Examples
    --------
    >>> import mvmiss
    >>> mvmiss.Mosaic(2, 2, order=(0, 1, 1, 2)).band_map((2, 4)).tolist()
    [[0, 1, 0, 1], [1, 2, 1, 2]]
    """

    rows: int
    columns: int
    offset: tuple[int, ...] = (0, 0)
    order: tuple[int, ...] | None = None

    def __post_init__(self) -> None:
        cell = self.rows * self.columns
        if not (1 <= min(self.rows, self.columns) <= max(self.rows, self.columns) <= 16 and cell > 1):
            raise InputError(f"A mosaic has at least 2 filters and at most 16×16, not {self.rows}×{self.columns}.")
        if len(self.offset) != 2:
            raise InputError("A mosaic's offset is a row and a column, such as 3,0.")
        if self.order and (len(self.order) != cell or set(self.order) != set(range(self.bands))):
            raise InputError(f"The band order needs {cell} numbers, one per filter, that count from 0 and skip none.")

    @classmethod
    def parse(cls, size: str, offset: tuple[int, ...] = (0, 0), order: tuple[int, ...] | None = None) -> "Mosaic":
        if not (match := re.fullmatch(r"\s*(\d+)\s*[xX×]\s*(\d+)\s*", size)):
            raise InputError(f"A mosaic's size is written like 5x5, not {size!r}.")
        return cls(int(match[1]), int(match[2]), offset, order)

    @property
    def bands(self) -> int:
        return max(self.order) + 1 if self.order else self.rows * self.columns

    def band_map(self, frame: Shape) -> np.ndarray:
        cell = np.reshape(self.order or range(self.bands), (self.rows, self.columns))
        row, column = np.ogrid[: frame[0], : frame[1]]
        return cell[(row - self.offset[0]) % self.rows, (column - self.offset[1]) % self.columns]


def hide(cube: np.ndarray, observed: np.ndarray) -> np.ndarray:
    """A copy with NaN where not observed: all that a completion method gets to see."""
    return np.where(observed, cube, np.float32("nan"))


def at_random(shape: Shape, observed_share: float, seed: int = 0) -> np.ndarray:
    """Each entry is observed with probability `observed_share`."""
    return np.random.default_rng(seed).random(shape) < observed_share


def mosaic(shape: Shape, observed_share: float, seed: int = 0) -> np.ndarray:
    """A square snapshot mosaic with one filter per band, so `observed_share` is 1/bands."""
    side = round(shape[2] ** 0.5)
    if side**2 != shape[2] or not np.isclose(observed_share * shape[2], 1):
        raise InputError(f"A square mosaic with a fill ratio of {observed_share:g} cannot cover {shape[2]} bands.")
    return Mosaic(side, side).band_map(shape)[..., None] == np.arange(shape[2])


def dead_lines(shape: Shape, observed_share: float, seed: int = 0) -> np.ndarray:
    """Whole columns are lost in every band."""
    return np.broadcast_to(at_random((1, shape[1], 1), observed_share, seed), shape)


def stripes(shape: Shape, observed_share: float, seed: int = 0) -> np.ndarray:
    """Each band loses columns of its own, as with dead cells on a push-broom detector."""
    return np.broadcast_to(at_random((1, *shape[1:]), observed_share, seed), shape)


def cloud(shape: Shape, observed_share: float, seed: int = 0) -> np.ndarray:
    """A disc inside the frame is lost in every band."""
    radius = np.sqrt((1 - observed_share) * shape[0] * shape[1] / np.pi)
    centre = np.random.default_rng(seed).uniform(radius + 2, np.subtract(shape[:2], radius + 3))
    row, column = np.ogrid[: shape[0], : shape[1]]
    return np.broadcast_to((np.hypot(row - centre[0], column - centre[1]) > radius)[..., None], shape)


def wedges(shape: Shape, observed_share: float, seed: int = 0) -> np.ndarray:
    """Slanted gaps in every band that widen across the frame, as Landsat 7 has left since 2003. A seed shifts them."""
    row, column = np.indices(shape[:2])
    width = (1 - observed_share) * _WEDGE_PERIOD * (0.5 + column / shape[1])
    return np.broadcast_to(((row + seed - _WEDGE_SLOPE * column) % _WEDGE_PERIOD >= width)[..., None], shape)


def short_swath(shape: Shape, observed_share: float, seed: int = 0) -> np.ndarray:
    """The last third of the bands, or the last of a few, lacks the columns at one side: the left for an even seed."""
    observed, bands = np.ones(shape, bool), 1 if shape[2] < 10 else -(-shape[2] // 3)
    observed[:, : int((1 - observed_share) * shape[1] * shape[2] / bands + 1e-6), -bands:] = False
    return observed[:, ::-1] if seed % 2 else observed


PATTERNS = {
    "random": at_random,
    "mosaic": mosaic,
    "dead lines": dead_lines,
    "stripes": stripes,
    "cloud": cloud,
    "wedges": wedges,
    "short swath": short_swath,
}


def evenly_spaced(cube: np.ndarray, bands: int) -> np.ndarray:
    return cube[..., np.linspace(0, cube.shape[2] - 1, bands).round().astype(int)]

"""A cube in memory, a cube still on disk, and what is known about either."""

import json
import math
from collections.abc import Callable
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from mvmiss.errors import InputError

FORMAT = 1
MOST_BANDS, MOST_SIDE, MOST_PIXELS, MOST_ROW_ENTRIES = 4096, 2**17, 2**28, 2**23
MOST_IN_MEMORY = 2**31
EVERYTHING = slice(None)


@dataclass
class Metadata:
    wavelengths: list[float] | None = None
    wavelength_units: str | None = None
    fwhm: list[float] | None = None
    band_names: list[str] | None = None
    crs: str | None = None
    """As WKT."""
    transform: list[float] | None = None
    """The six affine coefficients, in rasterio's order."""
    gcps: list[dict[str, Any]] | None = None
    rpcs: dict[str, Any] | None = None
    scales: list[float] | None = None
    """Carried along and never applied, like `offsets`: values stay as stored."""
    offsets: list[float] | None = None
    tags: dict[str, str] = field(default_factory=dict)

    def place(self) -> "Metadata":
        """The georeferencing alone, for another raster on the same grid."""
        return Metadata(crs=self.crs, transform=self.transform, gcps=self.gcps, rpcs=self.rpcs)

    def to_json(self) -> str:
        return json.dumps({"mvmiss_format": FORMAT, **asdict(self)})

    @classmethod
    def from_json(cls, text: str) -> "Metadata":
        fields = json.loads(text)
        if fields.pop("mvmiss_format") > FORMAT:
            raise InputError("This cube was written by a newer mvmiss. Upgrade mvmiss to read it.")
        return cls(**fields)


@dataclass(repr=False)
class Cube:
    """Rows × columns × bands, with NaN where missing. `np.asarray(cube)` gives the values."""

    values: np.ndarray
    metadata: Metadata = field(default_factory=Metadata)
    filled: np.ndarray | None = None
    """True where a value is an estimate and not a measurement."""
    report: "Report | None" = None
    """How the completion went, if this cube is the result of one."""

    @property
    def shape(self) -> tuple[int, ...]:
        return self.values.shape

    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> np.ndarray:
        return np.array(self.values, dtype=dtype, copy=copy)

    def __repr__(self) -> str:
        return f"Cube({size_text(self.shape)}, {np.isnan(self.values).mean():.1%} missing)"


@dataclass
class Report:
    method: str
    filled: int = 0
    left_empty: int = 0
    iterations: int = 0
    converged: bool = True
    choices: dict[str, Any] = field(default_factory=dict)
    """What the method chose, for the last tile if there were several."""
    rmse: float | None = None
    """The estimated root mean square error of a filled entry."""
    relative_error: float | None = None
    """The estimated ‖X − X̂‖/‖X‖ of the whole cube, unless it has holes for which there is no estimate."""
    caveats: list[str] = field(default_factory=list)
    """Where the estimates do not apply."""
    uncertainty: np.ndarray | None = field(default=None, repr=False)
    """Per pixel, the estimated RMSE of its filled entries: 0 with none, NaN where no estimate applies."""

    def __str__(self) -> str:
        ending = "" if self.converged else ", stopping at its limit before it had converged"
        lines = [f"Filled {self.filled:,} entries with '{self.method}'{ending}."]
        if self.left_empty:
            lines.append(f"Left {self.left_empty:,} entries empty, in bands with no observation or the scene's border.")
        if self.rmse is not None:
            whole = "" if self.relative_error is None else f"; relative error of the cube {self.relative_error:.3g}"
            lines.append(f"Estimated from held-out entries: RMSE of a filled entry {self.rmse:.3g}{whole}.")
        return "\n".join(lines + self.caveats)


@dataclass
class Source:
    """A cube that is read some rows at a time, so that a scene need not fit in memory."""

    name: str
    shape: tuple[int, ...]
    read: Callable[[slice], np.ndarray]
    metadata: Metadata = field(default_factory=Metadata)
    files: list[Path] = field(default_factory=list)
    nodata: list[float] = field(default_factory=list)
    filled: Callable[[slice], np.ndarray] | None = None

    def __post_init__(self) -> None:
        check_shape(self.name, self.shape)

    def strips(self) -> list[slice]:
        step = max(1, 2**24 // math.prod(self.shape[1:]))
        return [slice(top, min(top + step, self.shape[0])) for top in range(0, self.shape[0], step)]


def size_text(shape: tuple[int, ...]) -> str:
    return "×".join(map(str, shape))


def check_shape(name: str, shape: tuple[int, ...]) -> None:
    if len(shape) != 3 or 0 in shape:
        raise InputError(f"{name} has the shape {shape}, but a cube needs three axes: rows × columns × bands.")
    rows, columns, bands = map(int, shape)
    if (
        bands > MOST_BANDS
        or max(shape) > MOST_SIDE
        or rows * columns > MOST_PIXELS
        or columns * bands > MOST_ROW_ENTRIES
    ):
        raise InputError(
            f"{name} claims to be {size_text(shape)}, past the limits of {MOST_BANDS:,} bands, {MOST_SIDE:,} pixels a "
            f"side, {MOST_PIXELS:,} pixels and {MOST_ROW_ENTRIES:,} entries a row. Check its header, or split it."
        )


def check_fits_memory(name: str, shape: tuple[int, ...]) -> None:
    if math.prod(map(int, shape)) > MOST_IN_MEMORY:
        raise InputError(
            f"{name} is {size_text(shape)}, past the limit of {MOST_IN_MEMORY:,} entries in memory. "
            "`mvmiss complete` works on larger GeoTIFF, ENVI, NumPy and MATLAB v7.3 files, tile by tile."
        )

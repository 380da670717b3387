"""A cube in memory, a cube still on disk, and what is known about either."""

import json
import math
from collections.abc import Callable
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from mvmiss.base.errors import InputError

FORMAT = 2
MOST_BANDS = 4096  # imaging spectrometers have a few hundred, and laboratory ones about two thousand
MOST_SIDE, MOST_PIXELS = 2**17, 2**28  # over twice a Sentinel-2 tile's pixels, and any flight line's length
MOST_ROW_ENTRIES = 2**23  # so that a row of tiles fits in memory
MOST_IN_MEMORY = 2**31  # entries, or 8 GiB in single precision
STRIP_ENTRIES = 2**24  # read at a time: 64 MiB in single precision
EVERYTHING = slice(None)
_PER_BAND = ("wavelengths", "fwhm", "band_names", "scales", "offsets", "good_bands")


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
    """A GeoTIFF's further tags, or an ENVI header's further fields, with a list as "{a, b}"."""
    good_bands: list[bool] | None = None
    """False for a band that the file calls bad, as ENVI's bbl does. It is read as missing."""

    def place(self) -> "Metadata":
        """The georeferencing alone, for another raster on the same grid."""
        return Metadata(crs=self.crs, transform=self.transform, gcps=self.gcps, rpcs=self.rpcs)

    def add_place(self, other: "Metadata") -> None:
        """Adopt from the other whatever georeferencing is lacking here."""
        for name in ("crs", "transform", "gcps", "rpcs"):
            setattr(self, name, getattr(self, name) or getattr(other, name))

    def fits(self, bands: int) -> bool:
        return all(values is None or len(values) == bands for values in (getattr(self, name) for name in _PER_BAND))

    def of_bands(self, chosen: list[int], bands: int) -> "Metadata":
        """For some of the cube's `bands`."""
        lists = {name: [values[i] for i in chosen] for name in _PER_BAND if (values := getattr(self, name))}
        tags = {key: value for key, value in self.tags.items() if key != "default_bands"}
        for key, value in tags.items():
            if value.startswith("{") and len(cells := value.strip("{}").split(",")) == bands:
                tags[key] = "{" + ", ".join(cells[i].strip() for i in chosen) + "}"
        return replace(self, **lists, tags=tags)  # type: ignore[arg-type]

    def with_plain_lists(self) -> "Metadata":
        """A copy in which arrays that a user has put in are lists."""
        lists = {name: getattr(self, name) for name in (*_PER_BAND, "transform")}
        plain = {name: None if values is None else np.array(values).tolist() for name, values in lists.items()}
        plain["transform"] = plain["transform"] and plain["transform"][:6]  # rasterio's Affine has nine
        crs = self.crs.to_wkt() if hasattr(self.crs, "to_wkt") else self.crs  # type: ignore[union-attr]
        return replace(self, **plain, crs=crs, tags={str(k): str(v) for k, v in self.tags.items()})  # type: ignore[arg-type]

    def to_json(self) -> str:
        return json.dumps({"mvmiss_format": FORMAT, **asdict(self)})

    @classmethod
    def from_json(cls, text: str) -> "Metadata":
        fields = json.loads(text)
        check_format(fields.pop("mvmiss_format"))
        return cls(**fields)


@dataclass(repr=False)
class Cube:
    """Rows × columns × bands, with NaN where missing. `np.asarray(cube)` gives the values.

    Parameters
    ----------
    values : ndarray
        A masked array's mask becomes NaN.
    metadata : Metadata
        Wavelengths, georeferencing and what else the file said.
    filled : ndarray of bool, optional
        True where a value is an estimate and not a measurement.
    report : Report, optional
        How the completion went, if this cube is the result of one.
    notes : list of str
        What reading left out, and why.
    masked : ndarray of bool, optional
        The pixels that a mask has hidden. They are filled even where they reach the scene's edge.

    Examples
    --------
    >>> import numpy as np, mvmiss
    >>> mvmiss.Cube(np.ma.masked_equal(np.arange(8).reshape(2, 2, 2), 0))
    Cube(2×2×2, 12.5% missing)
    """

    values: np.ndarray
    metadata: Metadata = field(default_factory=Metadata)
    filled: np.ndarray | None = None
    report: "Report | None" = None
    notes: list[str] = field(default_factory=list)
    masked: np.ndarray | None = None

    def __post_init__(self) -> None:
        if hasattr(self.values, "dims"):
            raise InputError(
                "A Cube would ignore an xarray's dimensions. Pass it to `complete` or `write_cube` itself."
            )
        values = as_array(self.values)
        if np.ma.isMaskedArray(values):
            values = masked_to_nan(values)
        self.values = values

    @property
    def shape(self) -> tuple[int, ...]:
        return self.values.shape

    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> np.ndarray:
        return np.array(self.values, dtype=dtype, copy=copy)

    def __repr__(self) -> str:
        return "\n".join([f"Cube({size_text(self.shape)}, {np.isnan(self.values).mean():.1%} missing)", *self.notes])

    def to_xarray(self) -> Any:
        """An `xarray.DataArray` of (y, x, band), georeferenced as the CF conventions and rioxarray expect."""
        try:
            import xarray
        except ModuleNotFoundError as error:
            raise ImportError("Cube.to_xarray needs xarray: pip install xarray") from error

        about, (rows, columns, bands) = self.metadata.with_plain_lists(), self.shape
        coordinates: dict[str, Any] = {"band": about.band_names or np.arange(1, bands + 1)}
        lists = {"wavelength": about.wavelengths, "fwhm": about.fwhm, "bbl": about.good_bands}
        lists |= {"band_scale": about.scales, "band_offset": about.offsets}
        for name, values in lists.items():
            if values:
                units = about.wavelength_units if name in ("wavelength", "fwhm") else None
                coordinates[name] = ("band", np.array(values, float), {"units": units} if units else {})
        mapping = {"crs_wkt": about.crs, "spatial_ref": about.crs} if about.crs else {}
        if about.transform:
            a, b, left, d, e, top = about.transform
            mapping["GeoTransform"] = " ".join(map(str, (left, a, b, top, d, e)))
            if b == d == 0:  # a rotated grid has no coordinates along its axes
                coordinates |= {"y": top + e * (np.arange(rows) + 0.5), "x": left + a * (np.arange(columns) + 0.5)}
        if mapping:
            coordinates["spatial_ref"] = ((), 0, mapping)
        if self.filled is not None:
            coordinates["filled"] = (("y", "x", "band"), self.filled)
        return xarray.DataArray(self.values, coordinates, ("y", "x", "band"), "cube", about.tags)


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
    rmse_interval: tuple[float, float] | None = None
    """Its 95% interval, which is wide where a few pixels hold most of the error."""
    relative_error: float | None = None
    """The estimated ‖X − X̂‖/‖X‖ of the whole cube, unless it has entries for which there is no estimate."""
    junk_bands: list[int] = field(default_factory=list)
    """The bands, from 1, that hold only noise."""
    caveats: list[str] = field(default_factory=list)
    """Where the estimates do not apply."""
    uncertainty: np.ndarray | None = field(default=None, repr=False)
    """Per pixel, the estimated RMSE of its filled entries: 0 with none, NaN where no estimate applies."""
    notes: list[str] = field(default_factory=list)
    """What reading left out, and what to try if nothing was missing."""

    def __str__(self) -> str:
        ending = "" if self.converged else ", stopping at its limit before it had converged"
        lines = [f"Filled {self.filled:,} entries with '{self.method}'{ending}."]
        if self.left_empty:
            lines.append(f"Left {self.left_empty:,} entries empty, in bands with no observation or the scene's border.")
        if self.rmse is not None and self.rmse_interval:
            whole = "" if self.relative_error is None else f"; relative error of the cube {self.relative_error:.3g}"
            low, high = (_rounded(end) for end in self.rmse_interval)
            lines.append(
                f"Estimated from held-out entries, hidden as the gaps lie: RMSE of a filled entry "
                f"{_rounded(self.rmse)} (95% interval {low} to {high}){whole}."
            )
        return "\n".join(lines + self.caveats + self.notes)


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
    notes: list[str] = field(default_factory=list)
    fill_spectrum: np.ndarray | None = None
    """A pixel with exactly this spectrum is missing."""
    stored_axes: str | None = None
    """The order in the file, where the file states it."""
    marks: dict[str, str] = field(default_factory=dict)
    """The tags that mvmiss wrote into the file."""
    masked: np.ndarray | None = None
    """Per pixel: measured, but hidden by a mask."""
    stored_bands: int = 0
    """How many there were before any were chosen."""

    def __post_init__(self) -> None:
        check_shape(self.name, self.shape)
        self.stored_bands = self.stored_bands or self.shape[2]

    def strips(self) -> list[slice]:
        step = max(1, STRIP_ENTRIES // math.prod(self.shape[1:]))
        return [slice(top, min(top + step, self.shape[0])) for top in range(0, self.shape[0], step)]


def _rounded(value: float) -> str:
    """To three digits, and without an exponent in the thousands."""
    return f"{float(f'{value:.3g}'):g}"


def as_array(values: ArrayLike) -> np.ndarray:
    """A masked array stays one, and a tensor leaves its graph and its device."""
    if hasattr(values, "detach"):
        tensor: Any = values.detach().cpu()
        values = tensor.float() if tensor.is_floating_point() and tensor.element_size() < 4 else tensor
    try:
        return np.ma.asanyarray(values) if isinstance(values, list | tuple) else np.asanyarray(values)
    except ValueError as error:
        raise InputError(f"The cube is no array of numbers ({error}).") from error


def masked_to_nan(values: np.ndarray) -> np.ndarray:
    """A copy in a float type that holds the values exactly."""
    return np.ma.filled(values.astype(np.result_type(values.dtype, np.float32)), np.nan)


def check_format(version: int) -> None:
    if version > FORMAT:
        raise InputError("This cube was written by a newer mvmiss. Upgrade mvmiss to read it.")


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
            f"side, {MOST_PIXELS:,} pixels and {MOST_ROW_ENTRIES:,} entries a row. "
            "Check its header and its order of axes (--axes), or split it."
        )


def check_fits_memory(name: str, shape: tuple[int, ...]) -> None:
    if math.prod(map(int, shape)) > MOST_IN_MEMORY:
        raise InputError(
            f"{name} is {size_text(shape)}, past the limit of {MOST_IN_MEMORY:,} entries in memory. "
            "`mvmiss complete` works on larger files tile by tile, unless they are MATLAB v5 or .npz."
        )

"""Cubes, raw mosaic frames and label maps from files or arrays."""

import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from zipfile import BadZipFile

import numpy as np
from numpy.typing import ArrayLike
from scipy.io.matlab import MatReadError

from mvmiss.cubes.cube import EVERYTHING, Cube, Source, check_fits_memory, size_text
from mvmiss.cubes.formats import matlab, npy, raster
from mvmiss.cubes.nodata import NoData, declare, measurements
from mvmiss.cubes.sampling import Mosaic
from mvmiss.cubes.writing import filled_path
from mvmiss.errors import InputError
from mvmiss.files import AnyPath


def read_cube(
    path: AnyPath, variable: str | None = None, *, nodata: NoData = None, mosaic: Mosaic | str | None = None
) -> Cube:
    """Read MATLAB, ENVI, GeoTIFF, ERDAS, NumPy, or a folder with an image per band.

    `variable` names the array in a .mat or .npz file that has several. `nodata` gives values that mark missing
    entries, beyond those that the file declares. With `mosaic`, such as "5x5", the file is a raw frame.
    """
    source = open_cube(path, variable, nodata, mosaic, whole=True)
    filled = source.filled(EVERYTHING).astype(bool) if source.filled else None
    return Cube(measurements(source, EVERYTHING), source.metadata, filled)


def read_labels(path: AnyPath, cube: Cube | np.ndarray | None = None, variable: str | None = None) -> np.ndarray:
    """A map of whole-number classes, 0 where unlabelled or nodata. Given the `cube`, check that it fits."""
    source = _open_plane(Path(path), variable)
    labels = np.nan_to_num(measurements(source, EVERYTHING)[..., 0])
    if cube is not None and labels.shape != cube.shape[:2]:
        sizes = size_text(labels.shape), size_text(cube.shape[:2])
        raise InputError(f"The label map {path} is {sizes[0]}, but the cube is {sizes[1]}. Put both on one grid.")
    if (labels % 1).any() or labels.min() < 0:
        raise InputError(f"The label map {path} must hold whole numbers from 1 up, and 0 where there is no label.")
    return labels.astype(int)


def open_cube(
    path: AnyPath, variable: str | None, nodata: NoData, mosaic: Mosaic | str | None, whole: bool = False
) -> Source:
    path = Path(path)
    if not path.exists():  # an ENVI pair, named without its extensions
        path = next((header for end in ("hdr", "HDR") if (header := Path(f"{path}.{end}")).is_file()), path)
    source = _spread_frame(_open_plane(path, variable), mosaic) if mosaic else _open(path, variable)
    if whole:
        check_fits_memory(source.name, source.shape)
    if not mosaic and path.is_file() and (record := filled_path(source.files[0])).is_file():
        flags = _open(record, None)
        if flags.shape == source.shape:
            source.filled, source.files = flags.read, source.files + flags.files
    with _readable(path):
        declare(source, nodata)
    return source


def wrap(cube: Cube | ArrayLike, nodata: NoData) -> Source:
    """A cube in memory as a source."""
    values = cube.values if isinstance(cube, Cube) else np.asanyarray(cube)
    source = Source("The cube", values.shape, lambda rows: values[rows])
    if isinstance(cube, Cube):  # its reader has settled what is nodata
        source.metadata, nodata = cube.metadata, "none" if nodata is None else nodata
        source.filled = None if cube.filled is None else cube.filled.__getitem__
    declare(source, nodata)
    return source


@contextmanager
def _readable(path: Path) -> Iterator[None]:
    if not path.exists():
        raise InputError(f"{path} does not exist. Check the path.")
    try:
        yield
    except InputError:
        raise
    except (OSError, ValueError, EOFError, IndexError, TypeError, MatReadError, BadZipFile, zlib.error) as error:
        cause = str(error).split(". ")[0]
        raise InputError(f"{path} cannot be read ({cause}). Check that it is whole and holds plain numbers.") from error


def _open(path: Path, variable: str | None) -> Source:
    with _readable(path):
        if path.is_dir():
            return raster.open_folder(path)
        if path.suffix.lower() == ".mat":
            return matlab.open_source(path, variable)
        if path.suffix.lower() in (".npy", ".npz"):
            return npy.open_source(path, variable)
        return raster.open_source(path)


def _open_plane(path: Path, variable: str | None) -> Source:
    with _readable(path):
        if path.suffix.lower() in (".mat", ".npy", ".npz"):
            plane = matlab.read_plane(path, variable) if path.suffix.lower() == ".mat" else npy.load(path, variable, 2)
            source = Source(str(path), np.atleast_3d(plane).shape, np.atleast_3d(plane).__getitem__, files=[path])
        else:
            source = raster.open_source(path)
        check_fits_memory(source.name, source.shape)
        if source.shape[2] > 1 and np.ptp(source.read(EVERYTHING), axis=2).any():
            raise InputError(f"{path} is {size_text(source.shape)}, but a label map or a raw frame has one band.")
    return source


def _spread_frame(frame: Source, mosaic: Mosaic | str) -> Source:
    """Each pixel of a raw frame in the band that its filter passes."""
    pattern = Mosaic.parse(mosaic) if isinstance(mosaic, str) else mosaic
    plane = frame.read(EVERYTHING)[..., :1]
    band = pattern.band_map(plane.shape[:2])

    def read(rows: slice) -> np.ndarray:
        return np.ma.array(plane[rows].repeat(pattern.bands, 2), mask=band[rows, :, None] != np.arange(pattern.bands))

    return replace(frame, shape=(*band.shape, pattern.bands), read=read, metadata=frame.metadata.place())

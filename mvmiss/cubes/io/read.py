"""Cubes and raw mosaic frames, from files or arrays."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from mvmiss.base.errors import InputError
from mvmiss.base.files import AnyPath, as_path
from mvmiss.cubes.cube import EVERYTHING, Cube, Source, as_array, check_fits_memory, masked_to_nan, size_text
from mvmiss.cubes.io import container, folder, labelled, npy, record
from mvmiss.cubes.io.axes import Axes, Variable, orient
from mvmiss.cubes.io.bands import Bands, hide_bad, pick, select
from mvmiss.cubes.io.formats import check_axes, open_file, readable, variables_of
from mvmiss.cubes.io.mask import Mask, apply_mask
from mvmiss.cubes.io.nodata import NoData, declare, measurements
from mvmiss.cubes.masks import Mosaic

AnyMask = Mask | AnyPath | ArrayLike | Cube | None


def read_cube(
    path: AnyPath,
    variable: str | None = None,
    axes: Axes = None,
    bands: Bands = None,
    mask: AnyMask = None,
    *,
    nodata: NoData = None,
    mosaic: Mosaic | str | None = None,
) -> Cube:
    """Read GeoTIFF, a TIFF stack, ENVI, MATLAB, HDF5, netCDF-4, NumPy, or a folder with an image per band.

    Parameters
    ----------
    path : path
        A file or a folder. An ENVI pair goes by either of its files.
    variable : str, optional
        The cube's path in a file of several arrays, such as "hsi.Data".
    axes : str, optional
        The stored order, such as "bands,rows,columns".
    bands : str or sequence, optional
        The bands to keep, by name or by number from 1, such as "1-6,B8A".
    mask : Mask, path, str, int or array_like, optional
        Pixels to hide, such as clouds: a `Mask`, or its source alone. A band that serves as the mask is no band of the
        cube, unless `bands` names it.
    nodata : float, sequence of float or "none", optional
        Values that mark missing entries, beyond those that the file declares.
    mosaic : str or Mosaic, optional
        The file is a snapshot sensor's raw frame with this cell of filters, such as "5x5".

    Returns
    -------
    Cube

    Examples
    --------
    >>> import numpy as np, mvmiss
    >>> np.save("bands_first.npy", np.arange(24).reshape(4, 2, 3))
    >>> mvmiss.read_cube("bands_first.npy", axes="bands,rows,columns", bands="1-2", nodata=0)
    Cube(2×3×2, 8.3% missing)
    """
    source = open_cube(path, variable, axes, bands, mask, nodata=nodata, mosaic=mosaic, whole=True)
    with readable(source.files[0]):
        filled = source.filled(EVERYTHING).astype(bool) if source.filled else None
        return Cube(measurements(source, EVERYTHING), source.metadata, filled, notes=source.notes, masked=source.masked)


def open_cube(
    path: AnyPath,
    variable: str | None = None,
    axes: Axes = None,
    bands: Bands = None,
    mask: AnyMask = None,
    *,
    nodata: NoData = None,
    mosaic: Mosaic | str | None = None,
    whole: bool = False,
) -> Source:
    """Like `read_cube`, but the values stay on disk. With `whole`, refuse a cube that would not fit in memory."""
    path = as_path(path)
    if not path.exists():  # an ENVI pair, named without its extensions
        path = next((header for end in ("hdr", "HDR") if (header := Path(f"{path}.{end}")).is_file()), path)
    mask = as_mask(mask)
    with readable(path):
        if mosaic:
            source, plane = _split(_spread_frame(open_plane(path, variable), mosaic), bands, mask)
        elif path.is_dir():
            source, plane = _from_folder(path, bands, mask)
            source.stored_axes = "bands,rows,columns"
            check_axes(source, axes)
        else:
            source = open_file(path, variable, axes)
            record.attach(source)
            source, plane = _split(hide_bad(source), bands, mask)
        if whole:
            check_fits_memory(source.name, source.shape)
        declare(source, nodata)
        return apply_mask(source, mask, plane) if mask and plane else source


def as_mask(mask: AnyMask) -> Mask | None:
    return mask if mask is None or isinstance(mask, Mask) else Mask(mask)


def _split(source: Source, bands: Bands, mask: Mask | None) -> tuple[Source, Source | None]:
    """The chosen bands, and the mask's plane."""
    if mask is None or not mask.is_band:
        return select(source, bands), _own_plane(mask) if mask else None
    with _naming_the_mask(mask):
        index, *further = pick(source.name, mask.source, source.shape[2], source.metadata.band_names)
    _check_one_band(mask, 1 + len(further))
    others = [number for number in range(1, source.shape[2] + 1) if number != index + 1]
    return select(source, others if bands is None else bands), select(source, index + 1)


def _from_folder(path: Path, bands: Bands, mask: Mask | None) -> tuple[Source, Source | None]:
    """A folder's quality layers are no bands of its cube, and may be on another grid."""
    source = folder.open_source(path, bands)
    if mask is None or not mask.is_band:
        return source, _own_plane(mask) if mask else None
    with _naming_the_mask(mask):
        plane = folder.open_source(path, mask.source)
    _check_one_band(mask, plane.shape[2])
    if bands is None and set(plane.metadata.band_names or []) & set(source.metadata.band_names or []):
        return _split(source, None, mask)
    return source, plane


@contextmanager
def _naming_the_mask(mask: Mask) -> Iterator[None]:
    try:
        yield
    except InputError as error:
        raise InputError(f"The mask {mask.source!r} is neither a file nor a band. {error}") from error


def _check_one_band(mask: Mask, count: int) -> None:
    if count > 1:
        raise InputError(f"A mask is a single band, not {mask.source!r}.")


def _own_plane(mask: Mask) -> Source:
    if isinstance(mask.source, str | os.PathLike):
        return open_plane(as_path(mask.source), None, indices=True)
    return wrap_plane(mask.source, "the mask")


def wrap(
    cube: Cube | ArrayLike, nodata: NoData, axes: Axes = None, bands: Bands = None, mask: AnyMask = None
) -> Source:
    """A cube in memory as a source."""
    if isinstance(cube, Cube):
        source, _ = orient("The cube", Variable.holding(cube.values), axes)
        source.metadata, source.notes = cube.metadata.with_plain_lists(), list(cube.notes)
        if cube.filled is not None:
            if np.shape(cube.filled) != cube.shape:
                raise InputError(f"The cube is {size_text(cube.shape)}, but its `filled` has another shape.")
            source.filled = orient("The record", Variable.holding(cube.filled), axes)[0].read
        if cube.masked is not None and np.shape(cube.masked) == source.shape[:2]:
            source.masked = cube.masked
        nodata = "none" if nodata is None else nodata  # its reader has settled what is nodata
    elif labelled.is_xarray(cube):
        source = labelled.open_source(cube, axes)
    else:
        source, _ = orient("The cube", Variable.holding(as_array(cube)), axes)
    mask = as_mask(mask)
    source, plane = _split(source, bands, mask)
    declare(source, nodata)
    return apply_mask(source, mask, plane) if mask and plane else source


def wrap_plane(plane: Any, name: str) -> Source:
    """A single image in memory. A Cube and an xarray keep their place on the map."""
    if labelled.is_xarray(plane):
        plane = plane.expand_dims("band") if np.ndim(plane) == 2 else plane
    elif not isinstance(plane, Cube):
        plane = as_array(plane)
        if plane.dtype.kind not in "biuf" or plane.ndim not in (2, 3):
            raise InputError(f"Give {name} as a path, or as an array of numbers with the scene's rows and columns.")
        plane = np.ma.atleast_3d(plane)
    source = wrap(plane, "none")
    if source.shape[2] != 1:
        raise InputError(f"Give {name} with one value for each row and column, and not as {size_text(source.shape)}.")
    source.name, source.notes = name, []
    return source


def open_plane(path: Path, variable: str | None, colour: bool = False, indices: bool = False) -> Source:
    """A single image of one band or, with `colour`, perhaps three. Either option keeps a palette's indices."""
    with readable(path):
        if path.is_dir():
            raise InputError(f"{path} is a folder, but a label map, a mask or a raw frame is a single file.")
        variables = variables_of(path)
        if path.suffix.lower() == ".npy":
            variables = {"array": npy.mapped(path)}
        source = container.open_plane(str(path), variables, variable) if variables is not None else None
        source = source or open_file(path, variable, palette=not (colour or indices))
        source.files = source.files or [path]
        check_fits_memory(source.name, source.shape)
        if source.shape[2] not in ((1, 3) if colour else (1,)) and np.ptp(source.read(EVERYTHING), axis=2).any():
            raise InputError(
                f"{path} is {size_text(source.shape)}, but a label map, a mask or a raw frame has one band."
            )
    return source


def _spread_frame(frame: Source, mosaic: Mosaic | str) -> Source:
    """Each pixel of a raw frame in the band that its filter passes."""
    pattern = mosaic if isinstance(mosaic, Mosaic) else Mosaic.parse(str(mosaic))
    plane = masked_to_nan(frame.read(EVERYTHING)[..., :1])
    band = pattern.band_map(plane.shape[:2])

    def read(rows: slice) -> np.ndarray:
        strip = np.full((*band[rows].shape, pattern.bands), np.nan, plane.dtype)
        np.put_along_axis(strip, band[rows, :, None], plane[rows], 2)
        return strip

    return replace(frame, shape=(*band.shape, pattern.bands), read=read, metadata=frame.metadata.place(), filled=None)

"""GeoTIFF, ERDAS, ESRI, JPEG 2000 and plain images, through GDAL."""

import errno
import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import rasterio
from rasterio.control import GroundControlPoint
from rasterio.crs import CRS
from rasterio.enums import ColorInterp, MaskFlags
from rasterio.errors import RasterioError
from rasterio.rpc import RPC

from mvmiss.base.errors import InputError
from mvmiss.base.gdal import DRIVERS, alpha_band, open_raster, session
from mvmiss.cubes.cube import FORMAT, Metadata, Source, size_text
from mvmiss.cubes.io import marks

_BAND_TAGS = {"wavelength": "wavelengths", "fwhm": "fwhm", "bbl": "good_bands"}
_DESCRIPTION = "TIFFTAG_IMAGEDESCRIPTION"
_LAYOUT_DESCRIPTIONS = ('{"shape"', "ImageJ=", "<?xml", "<OME")  # true of their own file alone, so never carried
_STORED_AXES = {"BAND": "bands,rows,columns", "LINE": "rows,bands,columns"}
_UNWRITTEN_BYTES = 2**22  # if they filled GDAL's cache, each block read in the meantime would search through them all


def open_source(path: Path, palette: bool = True, drivers: Sequence[str] = DRIVERS) -> Source:
    """With `palette`, an image that has one gives what it shows; otherwise its indices."""
    with open_raster(path, drivers) as file:
        alpha = alpha_band(file)
        bands = [band for band in file.indexes if band != alpha]
        flags = file.mask_flag_enums[0]
        has_mask = MaskFlags.per_dataset in flags and not {MaskFlags.alpha, MaskFlags.nodata} & set(flags)
        source = Source(str(path), (*file.shape, len(bands)), lambda rows: read(rows), _metadata(file, bands))
        source.files = [path, *map(Path, file.files)]
        source.nodata = sorted({float(value) for value in file.nodatavals if value is not None})
        source.stored_axes = _STORED_AXES.get(file.tags(ns="IMAGE_STRUCTURE").get("INTERLEAVE"))
        if file.driver == "EHdr":
            _check_raw_size(path, source, np.dtype(file.dtypes[0]))

    def read(rows: slice) -> np.ndarray:
        with open_raster(path) as file:
            window = (rows.indices(file.height)[:2], (0, file.width))
            values = file.read(bands, window=window).transpose(1, 2, 0)
            if alpha:
                values = masked(values, file.read(alpha, window=window)[..., None] == 0)
            if has_mask:
                values = masked(values, file.read_masks(1, window=window)[..., None] == 0)
        return values

    return through_palette(source, path, drivers) if palette else source


def masked(values: np.ndarray, hidden: np.ndarray) -> np.ndarray:
    return np.ma.array(values, mask=np.ma.getmaskarray(values) | hidden) if hidden.any() else values


def through_palette(indices: Source, path: Path, drivers: Sequence[str] = DRIVERS) -> Source:
    """Grey values if the file's palette shows only greys; transparent entries are missing.

    Otherwise a picture gives red, green and blue, and a TIFF its stored values, which the palette only tints.
    """
    with open_raster(path, drivers) as file:
        if file.colorinterp[0] != ColorInterp.palette or file.tags(ns="IMAGE_STRUCTURE").get("MINISWHITE"):
            return indices
        table, is_picture = file.colormap(1), file.driver in ("PNG", "GIF", "BMP")
    colours = np.array([table.get(index, (0, 0, 0, 255)) for index in range(max(256, max(table) + 1))], np.uint8)
    used = np.unique(np.concatenate([np.unique(np.ma.getdata(indices.read(rows))) for rows in indices.strips()]))
    grey = not np.ptp(colours[used, :3], axis=1).any()
    if not grey and not is_picture:
        return indices

    def read(rows: slice) -> np.ndarray:
        stored = indices.read(rows)
        shown = colours[np.ma.getdata(stored)]
        hidden = np.ma.getmaskarray(stored) | np.isin(stored, indices.nodata) | (shown[..., 3] == 0)
        return masked(shown[..., 0] if grey else shown[:, :, 0, :3], hidden)

    if grey:
        return replace(indices, read=read, nodata=[])
    return replace(indices, shape=(*indices.shape[:2], 3), read=read, metadata=indices.metadata.place(), nodata=[])


def check_size(data: Path, needed: int, shape: tuple[int, ...], dtype: np.dtype) -> None:
    """A raw file may end in a footer, but not in what looks like further rows, columns or bands."""
    actual, payload = data.stat().st_size, math.prod(shape) * dtype.itemsize
    excess = actual - needed
    whole_planes = excess > 0 and any(excess % (payload // length) == 0 for length in shape)
    if excess < 0 or whole_planes or excess >= payload / 2:
        raise InputError(
            f"{data} has {actual} bytes, but its header describes {needed} ({size_text(shape)} of {dtype.name}). "
            "Copy the file again, or correct the header's size or data type."
        )


def _check_raw_size(path: Path, source: Source, dtype: np.dtype) -> None:
    """For ESRI's headers, whose rows may be padded: only a file twice as long as declared is surely wrong."""
    needed = math.prod(source.shape) * dtype.itemsize
    if path.stat().st_size >= 2 * needed and path.stat().st_size % needed == 0:
        check_size(path, needed, source.shape, dtype)


def place_of(file: Any) -> Metadata:
    points, points_crs = file.gcps
    crs = file.crs or points_crs
    if crs and crs.to_wkt().startswith('LOCAL_CS["Arbitrary"'):  # ENVI's word for none
        crs = None
    return Metadata(
        crs=crs.to_wkt() if crs else None,
        transform=None if file.transform.is_identity else list(file.transform)[:6],
        gcps=[point.asdict() for point in points] or None,
        rpcs=file.rpcs.to_dict() if file.rpcs else None,
    )


def _metadata(file: Any, bands: list[int]) -> Metadata:
    metadata = place_of(file)
    tags = [file.tags(band) for band in bands]
    for key, name in _BAND_TAGS.items():
        if all(cells := [own.get(key) for own in tags]):
            setattr(metadata, name, [float(cell) != 0 if key == "bbl" else float(cell) for cell in cells])
    names, scales, offsets = ([every[b - 1] for b in bands] for every in (file.descriptions, file.scales, file.offsets))
    metadata.wavelength_units = tags[0].get("wavelength_units")
    metadata.band_names = names if all(names) else None
    metadata.scales = scales if set(scales) != {1} else None
    metadata.offsets = offsets if any(offsets) else None
    metadata.tags = {k: v for k, v in file.tags().items() if not k.startswith("Band_") and k != "wavelength_units"}
    if metadata.tags.get(_DESCRIPTION, "").startswith(_LAYOUT_DESCRIPTIONS):
        del metadata.tags[_DESCRIPTION]
    return metadata


def place_options(metadata: Metadata) -> dict[str, Any]:
    """The georeferencing, as rasterio takes it for a new file."""
    if metadata.transform:
        return {"crs": metadata.crs, "transform": rasterio.Affine(*metadata.transform)}
    if metadata.gcps:
        return {"crs": metadata.crs or CRS(), "gcps": [GroundControlPoint(**point) for point in metadata.gcps]}
    return {"crs": metadata.crs}


@contextmanager
def create(
    path: Path,
    shape: tuple[int, ...],
    dtype: np.dtype,
    metadata: Metadata,
    palette: dict[int, tuple[int, ...]] | None = None,
) -> Iterator[Callable[[slice, np.ndarray], None]]:
    """A GeoTIFF. One with a `palette` has 0 as its nodata."""
    rows, columns, bands = shape
    options = place_options(metadata) | {"photometric": "minisblack", "bigtiff": "if_safer", "interleave": "band"}
    options |= {"nodata": np.nan} if dtype.kind == "f" else {"compress": "deflate", "zlevel": 1}
    if palette:
        options |= {"photometric": "palette", "nodata": 0}
    if metadata.rpcs:
        options["rpcs"] = RPC(**metadata.rpcs)
    try:
        with (
            session(_UNWRITTEN_BYTES, GDAL_PAM_ENABLED=False),
            rasterio.open(path.absolute(), "w", "GTiff", columns, rows, bands, dtype=dtype, **options) as file,
        ):
            if palette:
                file.write_colormap(1, {0: (0, 0, 0, 0), **palette})
            yield lambda part, block: file.write(
                block.transpose(2, 0, 1), window=((part.start, part.stop), (0, columns))
            )
            _describe(file, metadata)
        # GDAL flushes on closing and only logs a failure then. The tags are the last that it writes.
        with session(), rasterio.open(path.absolute()) as file:
            file.read(window=((rows - 1, rows), (0, columns)))
            if marks.FORMAT not in file.tags():
                raise RasterioError("its tags are missing")
    except RasterioError as error:
        cause = error.__cause__ or error
        raise OSError(errno.EIO, f"Writing failed, most likely for lack of space on the disk ({cause})") from error


def _describe(file: Any, metadata: Metadata) -> None:
    if metadata.band_names:
        file.descriptions = metadata.band_names
    if metadata.scales:
        file.scales = metadata.scales
    if metadata.offsets:
        file.offsets = metadata.offsets
    reserved = ("bidx", "ns")  # the names of update_tags' own parameters
    file.update_tags(**{k: v for k, v in metadata.tags.items() if k not in reserved} | {marks.FORMAT: FORMAT})
    lists = {key: values for key, name in _BAND_TAGS.items() if (values := getattr(metadata, name))}
    units = {"wavelength_units": metadata.wavelength_units} if metadata.wavelength_units else {}
    for band in file.indexes:
        file.update_tags(band, **{key: values[band - 1] * 1 for key, values in lists.items()}, **units)

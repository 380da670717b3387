"""Opening rasters through GDAL, with only the drivers that cannot run code or reach other files and hosts."""

import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import rasterio
from rasterio.enums import ColorInterp
from rasterio.errors import NotGeoreferencedWarning, RasterioError

from mvmiss.base.errors import InputError

DRIVERS = ("GTiff", "PNG", "JPEG", "JP2OpenJPEG", "WEBP", "GIF", "BMP", "PNM", "HFA", "LAN", "EHdr")
_SAMPLED_SIDE = 512  # pixels that are looked at to tell transparency from data
warnings.filterwarnings("ignore", category=NotGeoreferencedWarning)  # a laboratory cube has no place on a map


def session(cache_bytes: int = 2**27, **options: Any) -> rasterio.Env:
    # Our own check of a raw file's size can name both sizes. GDAL's block cache would grow to 5% of the memory.
    options |= {"RAW_CHECK_FILE_SIZE": False, "GDAL_CACHEMAX": cache_bytes, "GDAL_PNG_WHOLE_IMAGE_OPTIM": False}
    return rasterio.Env(**options)


@contextmanager
def open_raster(path: Path, drivers: Sequence[str] = DRIVERS, page: int | None = None) -> Iterator[Any]:
    """`page` is the offset of a TIFF's page in the file."""
    name = path.absolute() if page is None else f"GTIFF_DIR:off:{page}:{path.absolute()}"
    try:
        with session(), rasterio.io.DatasetReader(name, driver=list(drivers)) as file:
            yield file
    except RasterioError as error:
        cause = str(error.__cause__ or error)
        if "not recognized as" in cause:
            raise InputError(f"{path} is empty, or in no format that mvmiss reads. Convert it to GeoTIFF.") from error
        raise InputError(f"{path} cannot be read ({cause.rstrip('.')}). Check that it is whole.") from error


def alpha_band(file: Any) -> int | None:
    """The number of the band that holds transparency, if any.

    GDAL and tifffile label any fourth band of a TIFF as alpha, near-infrared too. So that one counts only if it looks
    the part: wholly opaque in four fifths of the pixels that are neither clear nor a plain white border.
    """
    if file.count < 2 or ColorInterp.alpha not in file.colorinterp:
        return None
    band = file.count - file.colorinterp[::-1].index(ColorInterp.alpha)
    if band != 4 or file.driver == "PNG":
        return band
    first, fourth = file.read((1, 4), out_shape=(2, min(file.height, _SAMPLED_SIDE), min(file.width, _SAMPLED_SIDE)))
    opaque = np.isin(fourth, (255, 32767, 65535, 1) if fourth.dtype.kind == "f" else (255, 32767, 65535))
    partly = (fourth != 0) & ~opaque
    return (
        band if opaque.any() and 4 * np.count_nonzero(partly) <= np.count_nonzero(opaque & (first != fourth)) else None
    )

"""Opening rasters through GDAL, with only the drivers that cannot run code or reach other files and hosts."""

import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import rasterio
from rasterio.errors import NotGeoreferencedWarning, RasterioError

from mvmiss.errors import InputError

_DRIVERS = ["GTiff", "PNG", "JPEG", "BMP", "PNM", "HFA", "LAN", "ENVI"]
warnings.filterwarnings("ignore", category=NotGeoreferencedWarning)  # a laboratory cube has no place on a map


def session(**options: Any) -> rasterio.Env:
    # Our own check of a raw file's size can name both sizes. GDAL's block cache would grow to 5% of the memory.
    return rasterio.Env(RAW_CHECK_FILE_SIZE=False, GDAL_CACHEMAX=2**27, GDAL_PNG_WHOLE_IMAGE_OPTIM=False, **options)


@contextmanager
def open_raster(path: Path) -> Iterator[Any]:
    try:
        with session(), rasterio.io.DatasetReader(path.absolute(), driver=_DRIVERS) as file:
            yield file
    except RasterioError as error:
        cause = error.__cause__ or error
        raise InputError(
            f"{path} cannot be read: {cause} Check that it is whole, and an ENVI file has its header."
        ) from error

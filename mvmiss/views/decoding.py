"""An image file as the picture that a viewer shows."""

from pathlib import Path

import numpy as np
from PIL import ExifTags, Image, ImageOps, UnidentifiedImageError

from mvmiss.errors import InputError

MOST_PIXELS = 2**27
Bands = tuple[int, ...] | None
# For each EXIF orientation: quarter turns anticlockwise, after a mirroring or not.
_UPRIGHT = {2: (0, True), 3: (2, False), 4: (2, True), 5: (1, True), 6: (3, False), 7: (3, True), 8: (1, False)}


def decode(source: str | np.ndarray, bands: Bands = None) -> np.ndarray:
    """Rows × columns × 3: uint8 from an 8-bit image, otherwise float32 as stored, with NaN where transparent.

    `bands` are those to show as red, green and blue, or one for grey, counted from 1.
    """
    if isinstance(source, np.ndarray):
        array = np.atleast_3d(source)
        return _as_rgb(array[..., _choose("An image array", list(range(array.shape[2])), bands)])
    path = Path(source)
    if not path.is_file():
        raise InputError(f"{path} does not exist.")
    try:
        with Image.open(path) as image:
            _check_size(path, image.size)
            # Pillow would cut 16-bit colour to 8 bits, and drop a TIFF's further bands.
            if image.format == "TIFF" or (image.format == "PNG" and ";16" in str(image.tile[0].args)):
                pixels = _through_gdal(path, bands)
                if pixels is not None:
                    turns, mirrored = _UPRIGHT.get(image.getexif().get(ExifTags.Base.Orientation, 1), (0, False))
                    return np.ascontiguousarray(np.rot90(pixels[:, ::-1] if mirrored else pixels, turns))
            upright = ImageOps.exif_transpose(image)
            if upright.has_transparency_data:
                upright = Image.alpha_composite(Image.new("RGBA", upright.size, "white"), upright.convert("RGBA"))
            return decode(np.asarray(upright if upright.mode[0] in "IF" else upright.convert("RGB")), bands)
    except UnidentifiedImageError:
        if path.suffix.lower() in (".tif", ".tiff") and (pixels := _through_gdal(path, bands)) is not None:
            return pixels
        raise InputError(f"{path} is empty, or is not an image.") from None
    except (OSError, SyntaxError, Image.DecompressionBombError) as error:
        raise InputError(f"{path} cannot be decoded ({error}).") from error


def _through_gdal(path: Path, bands: Bands) -> np.ndarray | None:
    """None for an ordinary 8-bit picture, which Pillow shows as a viewer does."""
    from rasterio.enums import ColorInterp

    from mvmiss.gdal import open_raster

    with open_raster(path) as file:
        _check_size(path, file.shape)
        colours = [i for i, kind in enumerate(file.colorinterp, 1) if kind != ColorInterp.alpha]
        plain = len(colours) == 1 or file.colorinterp[0] == ColorInterp.red
        if not bands and plain and file.dtypes[0] == "uint8" and len(colours) <= 3:
            return None
        chosen = _choose(str(path), list(file.indexes) if bands else colours, bands)
        pixels = file.read(chosen, masked=not bands or file.nodata is not None).transpose(1, 2, 0)
    if pixels.dtype != np.uint8:
        pixels = np.ma.filled(pixels.astype(np.float32), np.nan)
    return _as_rgb(np.ma.getdata(pixels))


def _choose(name: str, present: list[int], bands: Bands) -> list[int]:
    if not bands:
        if len(present) in (1, 3):
            return present
        raise InputError(
            f"{name} has {len(present)} bands. Choose three, from 1: --bands VIEW=4,3,2 (bands={{'VIEW': [4, 3, 2]}})."
        )
    if len(bands) not in (1, 3) or not 1 <= min(bands) <= max(bands) <= len(present):
        raise InputError(f"{name} has bands 1 to {len(present)}. Choose one or three of those, not {list(bands)}.")
    return [present[band - 1] for band in bands]


def _as_rgb(pixels: np.ndarray) -> np.ndarray:
    if pixels.dtype != np.uint8:
        pixels = np.where(np.isfinite(pixels), pixels, np.nan).astype(np.float32)
    return pixels.repeat(3 // pixels.shape[2], 2)


def _check_size(path: Path, size: tuple[int, int]) -> None:
    if size[0] * size[1] > MOST_PIXELS:
        raise InputError(f"{path} is {size[0]}×{size[1]}, past the limit of {MOST_PIXELS:,} pixels. Cut it into chips.")

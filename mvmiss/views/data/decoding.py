"""An image or a vector, in a file or in memory, as an array. A picture comes as a viewer shows it."""

import functools
from pathlib import Path
from typing import Any

import numpy as np
from PIL import ExifTags, Image, ImageOps, ImageStat, UnidentifiedImageError

from mvmiss.base.errors import InputError

MOST_PIXELS = 2**27
MOST_WIDTH = 2**14  # bands of an image, or values of a vector; a network's embedding has a few thousand
Bands = tuple[int, ...] | None
# For each EXIF orientation: quarter turns anticlockwise, after a mirroring or not.
_UPRIGHT = {2: (0, True), 3: (2, False), 4: (2, True), 5: (1, True), 6: (3, False), 7: (3, True), 8: (1, False)}
_NO_PICTURES = {"BUFR", "EPS", "GRIB", "HDF5", "MPEG", "WMF"}  # Pillow only names these, or starts a program for them
_TIFF = (".tif", ".tiff", ".gtif")


@functools.cache
def suffixes() -> dict[str, str]:
    """The format behind each suffix that Pillow opens."""
    known = Image.registered_extensions() | dict.fromkeys(_TIFF, "TIFF")
    return {suffix: name for suffix, name in known.items() if name in Image.OPEN and name not in _NO_PICTURES}


def is_image_name(name: str | Path) -> bool:
    return Path(name).suffix.lower() in (*suffixes(), ".npy")


def is_tiff(name: str | Path) -> bool:
    return Path(name).suffix.lower() in _TIFF


def decode(source: str | np.ndarray, bands: Bands = None) -> np.ndarray:
    """Rows × columns × bands, with grey as three; or a vector. uint8 stays, and all else is float32 with NaN if masked.

    `bands` are those to keep, counted from 1.
    """
    if isinstance(source, np.ndarray):
        if source.ndim == 1:
            return _as_float(source[_choose("A vector", list(range(len(source))), bands)])
        array = np.ma.atleast_3d(source) if np.ma.isMaskedArray(source) else np.atleast_3d(source)
        return _as_image(array[..., _choose("An image array", list(range(array.shape[2])), bands)])
    path = Path(source)
    if not path.is_file():
        raise InputError(f"{path} does not exist.")
    if path.suffix.lower() == ".npy":
        return decode(_from_npy(path), bands)
    try:
        with Image.open(path, formats=list(dict.fromkeys(suffixes().values()))) as image:
            _check_size(path, image.size)
            if image.format == "TIFF" and image.is_animated and (stack := _stack_of_pages(path)) is not None:  # type: ignore[attr-defined]
                return decode(stack, bands)
            # Pillow would cut 16-bit colour to 8 bits, and lacks a TIFF's further bands and some of its codecs.
            deep_png = image.format == "PNG" and ";16" in str(image.tile[0].args)
            if deep_png or (image.format in ("TIFF", "JPEG2000") and not _needs_converting(image)):
                turns, mirrored = _UPRIGHT.get(image.getexif().get(ExifTags.Base.Orientation, 1), (0, False))
                pixels = _through_gdal(path, bands)
                return np.ascontiguousarray(np.rot90(pixels[:, ::-1] if mirrored else pixels, turns))
            return decode(shown(image, bands), bands)
    except UnidentifiedImageError:
        if path.suffix.lower() in (*_TIFF, ".jp2"):
            return _through_gdal(path, bands)
        raise InputError(f"{path} is empty, or is not an image.") from None
    except InputError:
        raise
    except (OSError, SyntaxError, ValueError, Image.DecompressionBombError) as error:
        raise InputError(f"{path} cannot be decoded ({error}).") from error


def _from_npy(path: Path) -> np.ndarray:
    try:
        stored = np.load(path, mmap_mode="r")
        values = as_pixels(stored.reshape(-1) if stored.ndim == 2 and 1 in stored.shape else stored)
    except (OSError, ValueError, EOFError, AttributeError, InputError) as error:
        raise InputError(f"{path} is no array of numbers ({error}).") from error
    _check_size(path, (len(values), values.shape[1] if values.ndim > 1 else 1))
    return values


def _needs_converting(image: Any) -> bool:
    """A palette, another colour space, or white as zero, which GDAL would hand over as stored."""
    white_is_zero = image.format == "TIFF" and image.tag_v2.get(ExifTags.Base.PhotometricInterpretation) == 0
    few_bits = image.format == "TIFF" and np.min(image.tag_v2.get(ExifTags.Base.BitsPerSample, 1)) < 8
    return image.mode in ("1", "P", "PA", "CMYK", "LAB") or few_bits or (white_is_zero and image.mode == "L")


def shown(image: Image.Image, bands: Bands = None) -> np.ndarray:
    """Upright, and in its mean colour where transparent, unless `bands` names the alpha channel as data."""
    upright = ImageOps.exif_transpose(image)
    if bands and upright.mode in ("RGBA", "LA") and (len(upright.mode) in bands or image.format == "TIFF"):
        return np.asarray(upright)
    if upright.has_transparency_data:
        upright = upright.convert("RGBA")
        if not (opacity := upright.getchannel("A")).getbbox():
            return np.zeros((upright.height, upright.width, 3), np.uint8)  # nothing to see: a missing view
        mean = tuple(map(round, ImageStat.Stat(upright, opacity).mean[:3]))
        upright = Image.alpha_composite(Image.new("RGBA", upright.size, mean), upright)
    return np.asarray(upright if upright.mode[0] in "IF" else upright.convert("RGB"))


def as_pixels(image: Any) -> np.ndarray:
    """An array or a tensor, with its channels first or last, as rows × columns × channels."""
    is_tensor = hasattr(image, "detach")
    if is_tensor:
        image = image.detach().cpu()
        image = image.float() if image.is_floating_point() else image
    pixels = np.asanyarray(image)
    if not 1 <= pixels.ndim <= 3 or not pixels.size or pixels.dtype.kind not in "biuf":
        raise InputError(f"An array of shape {pixels.shape} and type {pixels.dtype} is not an image.")
    if pixels.ndim == 3 and _has_channels_first(pixels.shape, is_tensor):
        pixels = pixels.transpose(1, 2, 0)
    return pixels


def _has_channels_first(shape: tuple[int, ...], is_tensor: bool) -> bool:
    """The channels are the end that is 1 or 3 long, or else the one beside a square, or else the shorter one."""
    first, middle, last = shape
    if first == last:
        return is_tensor
    if (first in (1, 3)) != (last in (1, 3)) and first != middle:
        return first in (1, 3)
    return middle == last if middle in (first, last) else first < last


def _stack_of_pages(path: Path) -> np.ndarray | None:
    """The array of a TIFF that spreads it over several pages, as tifffile and ImageJ do."""
    import tifffile

    with tifffile.TiffFile(path, _multifile=False) as file:
        series = file.series[0]
        return as_pixels(series.asarray()) if series.kind in ("shaped", "imagej", "ome") and len(series) > 1 else None


def _through_gdal(path: Path, bands: Bands) -> np.ndarray:
    from mvmiss.base.gdal import alpha_band, open_raster

    with open_raster(path) as file:
        _check_size(path, file.shape)
        alpha = alpha_band(file)
        alpha = None if alpha in (bands or ()) else alpha
        colours = [band for band in file.indexes if bands or band != alpha]
        chosen = _choose(str(path), colours, bands)
        by_alpha = "alpha" in {flag.name for flag in file.mask_flag_enums[0]}
        pixels = file.read(chosen, masked=not by_alpha).transpose(1, 2, 0)
        opacity = file.read(alpha)[..., None] if alpha else None
    if opacity is not None:
        pixels = np.ma.masked_where(np.broadcast_to(opacity == 0, pixels.shape), pixels)
    return _as_image(pixels)


def _choose(name: str, present: list[int], bands: Bands) -> list[int]:
    if bands and not 1 <= min(bands) <= max(bands) <= len(present):
        raise InputError(f"{name} has bands 1 to {len(present)}, and not all of {list(bands)}.")
    chosen = [present[band - 1] for band in bands] if bands else present
    if len(chosen) > MOST_WIDTH:
        raise InputError(f"{name} has {len(chosen):,} bands or values, past the limit of {MOST_WIDTH:,}.")
    return chosen


def _as_float(values: np.ndarray) -> np.ndarray:
    floats = np.array(np.ma.filled(values.astype(np.float32), np.nan))
    floats[np.isinf(floats)] = np.nan
    return floats


def _as_image(pixels: np.ndarray) -> np.ndarray:
    """Eight bits have no NaN, so a masked pixel gets the mean colour. A nodata of 0 in one band is just dark."""
    if pixels.dtype != np.uint8:
        pixels = _as_float(pixels)
    elif np.ma.is_masked(pixels):
        pixels, masked = np.array(np.ma.getdata(pixels)), np.ma.getmaskarray(pixels).all(2)
        pixels[masked] = 0 if masked.all() else pixels[~masked].mean(0).round()
    pixels = np.ma.getdata(pixels)
    return pixels.repeat(3, 2) if pixels.shape[2] == 1 else pixels


def _check_size(path: Path, size: tuple[int, int]) -> None:
    if size[0] * size[1] > MOST_PIXELS:
        raise InputError(f"{path} is {size[0]}×{size[1]}, past the limit of {MOST_PIXELS:,} pixels. Cut it into chips.")

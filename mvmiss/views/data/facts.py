"""What one look at an image or a vector tells, so that nothing but a network has to decode it again."""

import hashlib
from pathlib import Path
from typing import NamedTuple

import numpy as np
from PIL import Image

from mvmiss.views.data.decoding import Bands, decode, is_tiff

THUMBNAIL = 48  # pixels a side; a shift of a tenth is then five pixels, and half a million take a gigabyte
SUMMARY_SIDE = 64  # pixels a side that a band's statistics are taken from
STATISTICS = ("mean", "deviation", "low", "median", "high", "centre", "around the centre", "roughness")

Range = tuple[tuple[float, ...], tuple[float, ...]]
"""Each band's low, and each band's high."""


class Footprint(NamedTuple):
    crs: str
    bounds: tuple[float, float, float, float]
    """Left, bottom, right and top."""


class Facts(NamedTuple):
    digest: str
    """Of the decoded values, so that a copy in another lossless format is known too."""
    side: int
    """0 for a vector."""
    width: int
    """An image's bands, with grey as three, or a vector's length."""
    range: Range | None
    """Of an image of over 8 bits."""
    summary: np.ndarray
    """`STATISTICS` × bands, or 1 × the vector."""
    is_blank: bool
    """All nodata, or for an image all zero."""
    thumbnail: np.ndarray | None = None
    """In grey, unless the image is uniform."""
    footprint: Footprint | None = None


def digest_of(values: np.ndarray) -> str:
    return hashlib.sha1(f"{values.shape}{values.dtype}".encode() + values.tobytes()).hexdigest()


def facts_of(source: str | np.ndarray, bands: Bands) -> Facts:
    values = decode(source, bands)
    if values.ndim == 1:
        return Facts(digest_of(values), 0, len(values), None, values[None], bool(np.isnan(values).all()))
    is_blank = not np.nan_to_num(values).any() if values.dtype != np.uint8 else not values.any()
    step = -(-max(values.shape[:2]) // SUMMARY_SIDE)
    sample = values[::step, ::step].astype(np.float32)
    extremes = None
    if values.dtype != np.uint8:
        low, high = _percentiles(sample, (0.5, 99.5)).astype(float)
        extremes = tuple(low.tolist()), tuple(high.tolist())
    footprint = _footprint(source) if isinstance(source, str) and is_tiff(source) else None
    summary = _summary(values, sample)
    thumbnail = _thumbnail(values, summary)
    return Facts(
        digest_of(values), min(values.shape[:2]), values.shape[2], extremes, summary, is_blank, thumbnail, footprint
    )


def _percentiles(sample: np.ndarray, percents: tuple[float, ...]) -> np.ndarray:
    """Per band, of what is not NaN. NumPy's own function for this loops over the bands."""
    ordered = np.sort(sample.reshape(-1, sample.shape[2]), 0)
    last = (len(ordered) - np.isnan(ordered).sum(0) - 1).clip(0)
    return np.take_along_axis(ordered, np.rint(np.outer(percents, last) / 100).astype(int), 0)


def _mean(values: np.ndarray) -> np.ndarray:
    """Per band, and NaN where there is nothing."""
    counts = np.count_nonzero(~np.isnan(values), (0, 1))
    return np.nansum(values, (0, 1), float) / np.where(counts, counts, np.nan)


def _summary(values: np.ndarray, sample: np.ndarray) -> np.ndarray:
    """A chip is often labelled by its centre, so that counts apart."""
    mean, (row, column) = _mean(sample), np.floor_divide(values.shape[:2], 2)
    reach = max(1, min(values.shape[:2]) // 8)
    around = values[max(0, row - reach) : row + reach + 1, max(0, column - reach) : column + reach + 1]
    roughness = (_mean(np.abs(np.diff(sample, axis=0))) + _mean(np.abs(np.diff(sample, axis=1)))) / 2
    spread = np.sqrt(_mean(np.square(sample - mean)))
    rows = [mean, spread, *_percentiles(sample, (10, 50, 90)), values[row, column], _mean(around), roughness]
    return np.array(rows, np.float32)


def _thumbnail(values: np.ndarray, summary: np.ndarray) -> np.ndarray | None:
    grey = np.nan_to_num((values - summary[0]).sum(2) if values.dtype != np.uint8 else values.sum(2, np.float32))
    if max(grey.shape) > THUMBNAIL:
        grey = np.asarray(Image.fromarray(grey).resize((THUMBNAIL, THUMBNAIL), Image.Resampling.BILINEAR))
    low, high = grey.min(), grey.max()
    return np.rint((grey - low) / (high - low) * 255).astype(np.uint8) if high > low else None


def _footprint(path: str) -> Footprint | None:
    from mvmiss.base.gdal import open_raster

    with open_raster(Path(path)) as file:
        if not file.crs or file.transform.is_identity:
            return None
        x, y = file.transform * np.array([[0, file.width, 0, file.width], [0, 0, file.height, file.height]])
        return Footprint(file.crs.to_string(), (x.min(), y.min(), x.max(), y.max()))

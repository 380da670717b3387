"""Checked images, known by their content, and their way into a network."""

import hashlib
import math
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import NamedTuple

import joblib
import numpy as np
from PIL import Image

from mvmiss import cache
from mvmiss.compute import progress
from mvmiss.errors import InputError
from mvmiss.views.decoding import Bands, decode

Scale = tuple[float, float]


class Picture(NamedTuple):
    source: str | np.ndarray
    bands: Bands
    digest: str
    """Of the decoded pixels, so that a copy in another lossless format is known too."""
    side: int
    scale: Scale | None
    """For an image of over 8 bits, the values shown as black and white."""


def inspect(sources: Sequence[tuple[str | np.ndarray, Bands]]) -> list[Picture]:
    """Decode each image that was never decoded before, and name those that fail."""
    code = cache.code_digest(__name__)

    def one(item: tuple[str | np.ndarray, Bands]) -> Picture | InputError:
        source, bands = item
        try:
            if isinstance(source, np.ndarray) or not Path(source).is_file():
                return Picture(source, bands, *_facts(decode(source, bands)))
            key = hashlib.sha1(f"{code}{bands}".encode() + Path(source).read_bytes()).hexdigest()
            if (facts := cache.load(key)) is None:
                cache.store(key, facts := _facts(decode(source, bands)))
            return Picture(source, bands, *facts)
        except InputError as error:
            return error

    with ThreadPoolExecutor(joblib.cpu_count()) as pool:
        results = list(progress(pool.map(one, sources), "Checking images", len(sources)))
    if failures := [str(result) for result in results if isinstance(result, InputError)]:
        shown = failures[: 1 if "--bands" in failures[0] else 5]
        raise InputError(f"{len(failures)} of {len(sources)} images cannot be used: {' '.join(shown)}")
    return [result for result in results if isinstance(result, Picture)]


def _facts(pixels: np.ndarray) -> tuple[str, int, Scale | None]:
    digest = hashlib.sha1(f"{pixels.shape}{pixels.dtype}".encode() + pixels.tobytes()).hexdigest()
    if pixels.dtype == np.uint8:
        return digest, min(pixels.shape[:2]), None
    finite = pixels[~np.isnan(pixels)]
    low, high = np.percentile(finite, (0.5, 99.5)) if finite.size else (0, 0)
    return digest, min(pixels.shape[:2]), (float(low), float(high))


def fit_scale(pictures: Sequence[Picture]) -> Scale | None:
    """One scale for a view's deep images, rounded outwards so that most subsets of the images agree on it."""
    scales = np.array([picture.scale for picture in pictures if picture.scale])
    if not len(scales):
        return None
    low, high = np.quantile(scales[:, 0], 0.02), np.quantile(scales[:, 1], 0.98)
    step = 2.0 ** math.frexp(high - low)[1] / 4
    return math.floor(low / step) * step, (math.floor(high / step) + 1) * step


def render(picture: Picture, size: int | None = None) -> np.ndarray:
    """Rows × columns × 3 in float32, 0 for black and 1 for white, squeezed to a square if `size` is given.

    A deep image may go beyond its view's scale, and is not clipped.
    """
    pixels = decode(picture.source, picture.bands)

    def resized(plane: np.ndarray) -> np.ndarray:
        return np.asarray(Image.fromarray(plane).resize((size, size), Image.Resampling.BICUBIC)) if size else plane

    if picture.scale is None:
        return resized(pixels) / np.float32(255)
    low, high = picture.scale
    return np.dstack(
        [resized(plane) for plane in np.nan_to_num((pixels - low) / (high - low), nan=1).transpose(2, 0, 1)]
    )

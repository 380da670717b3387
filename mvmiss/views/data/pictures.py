"""Checked images and vectors, known by their content, and an image's way into a network."""

import hashlib
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path
from typing import NamedTuple

import joblib
import numpy as np
from PIL import Image

from mvmiss.base import cache
from mvmiss.base.errors import InputError
from mvmiss.views.data.decoding import Bands, decode
from mvmiss.views.data.facts import Facts, digest_of, facts_of

Scale = tuple[float | Sequence[float], float | Sequence[float]]
"""The values shown as black and as white: for each band, or for all."""
MOST_TRIPLES = 4  # passes through a network for one image; beyond 12 bands, neighbouring ones are averaged
_CHECKED_AT_ONCE = 64
_FAILURES_SHOWN = 5


class Picture(NamedTuple):
    source: str | np.ndarray
    bands: Bands
    facts: Facts
    scale: Scale | None
    """For an image of over 8 bits."""
    triple: int = 0
    """Which three of its bands a network is shown."""
    further: tuple["Picture", ...] = ()
    """Other images of the same sample and view."""

    @property
    def content_key(self) -> str:
        return "".join([f"{self.facts.digest}{self.scale}{self.triple}", *(one.content_key for one in self.further)])

    @property
    def all(self) -> list["Picture"]:
        return [self._replace(further=()), *self.further]

    @property
    def triples(self) -> list["Picture"]:
        """Three bands at a time, as a network takes them. A vector has none."""
        count = min(MOST_TRIPLES, -(-self.facts.width // 3)) if self.facts.side else 0
        return [self._replace(triple=triple) for triple in range(count)]


class Unchecked(NamedTuple):
    source: str | np.ndarray
    bands: Bands

    @property
    def content_key(self) -> str:
        """Reading a file's bytes is far quicker than decoding them."""
        return f"{hashlib.sha1(Path(str(self.source)).read_bytes()).hexdigest()}{self.bands}"


def inspect(images: Sequence[Unchecked]) -> list[Picture]:
    """Decode each image that was never decoded before, and name those that fail."""
    files = [row for row, image in enumerate(images) if isinstance(image.source, str) and Path(image.source).is_file()]
    checks = cache.each(
        partial(_check), [images[row] for row in files], _CHECKED_AT_ONCE, "Checking images", local=True
    )
    known = {files[index]: facts for index, facts in checks}
    pictures, failures = [], []
    for row, image in enumerate(images):
        try:
            facts = known.get(row) or facts_of(*image)
            pictures.append(Picture(image.source, image.bands, facts, facts.range))
        except InputError as error:
            failures.append(str(error))
    if failures:
        shown = " ".join(failures[:_FAILURES_SHOWN])
        raise InputError(f"{len(failures)} of {len(images)} images cannot be used: {shown}")
    return pictures


def _check(images: list[Unchecked]) -> list[Facts | None]:
    def one(image: Unchecked) -> Facts | None:
        try:
            return facts_of(*image)
        except InputError:
            return None

    with ThreadPoolExecutor(joblib.cpu_count()) as pool:
        return list(pool.map(one, images))


def fit_scale(pictures: Sequence[Picture]) -> Scale | None:
    """For each band of a view's deep images, rounded outwards so that most subsets of the images agree on it."""
    ranges = np.array([one.facts.range for picture in pictures for one in picture.all if one.facts.range])
    if not len(ranges):
        return None
    ranges[:, :, np.isnan(ranges).all((0, 1))] = 0
    low, high = np.nanquantile(ranges[:, 0], 0.02, axis=0), np.nanquantile(ranges[:, 1], 0.98, axis=0)
    step = 2.0 ** np.frexp(high - low)[1] / 8
    return tuple((np.floor(low / step) * step).tolist()), tuple(((np.floor(high / step) + 1) * step).tolist())


def render(picture: Picture, size: int | None = None) -> np.ndarray:
    """Rows × columns × 3 in float32, 0 for black and 1 for white, squeezed to a square if `size` is given.

    A deep image may go beyond its view's scale, and is not clipped. Its masked pixels get their band's mean.
    """
    pixels = decode(picture.source, picture.bands)
    if digest_of(pixels) != picture.facts.digest:  # or its features would be cached as those of the earlier image
        name = picture.source if isinstance(picture.source, str) else "An image array"
        raise InputError(f"{name} has changed since it was checked. Load the data again.")

    def resized(plane: np.ndarray) -> np.ndarray:
        return np.asarray(Image.fromarray(plane).resize((size, size), Image.Resampling.BICUBIC)) if size else plane

    if picture.scale is None and pixels.shape[2] == 3:
        return resized(pixels) / np.float32(255)
    low, high = np.array(picture.scale or (0, 255), np.float32)
    scaled = (np.where(np.isnan(pixels), picture.facts.summary[0], pixels) - low) / (high - low)
    three = _three_bands(np.nan_to_num(scaled, nan=0.5), picture.triple)
    return np.dstack([resized(np.ascontiguousarray(plane)) for plane in three.transpose(2, 0, 1)])


def _three_bands(scaled: np.ndarray, triple: int) -> np.ndarray:
    """Two bands get their mean as the third. A last triple that would fall short reaches back into the one before."""
    if scaled.shape[2] == 2:
        return np.dstack([scaled, scaled.mean(2)])
    if scaled.shape[2] > 3 * MOST_TRIPLES:
        scaled = np.dstack([bands.mean(2) for bands in np.array_split(scaled, 3 * MOST_TRIPLES, 2)])
    start = min(3 * triple, scaled.shape[2] - 3)
    return scaled[..., start : start + 3]

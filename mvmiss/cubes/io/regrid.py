"""A guide on the scene's grid, resampled some rows at a time."""

import math
from dataclasses import replace

import numpy as np
from rasterio import Affine, warp
from rasterio.enums import Resampling

from mvmiss.base.errors import InputError
from mvmiss.cubes import grids
from mvmiss.cubes.cube import STRIP_ENTRIES, Metadata, Source, size_text
from mvmiss.cubes.io.nodata import measurements

_MARGIN = 4  # of the guide's pixels around a strip: a cubic kernel's reach, and the bend of a strip's outline
_OUTLINE_POINTS = 32  # along each side of a strip


def on_grid_of(guide: Source, scene: Source) -> Source:
    """Without georeferencing on both, they are taken to cover the same ground from corner to corner."""
    own, theirs, frame = guide.metadata, scene.metadata, scene.shape[:2]
    if not (own.transform and theirs.transform):
        if own.gcps and theirs.gcps and not grids.same_points(own, theirs):
            raise InputError(
                f"{guide.name} and the cube are not tied to the same control points. Put both on one grid."
            )
        down, across = np.divide(frame, guide.shape[:2])
        if abs(frame[1] / down - guide.shape[1]) > 1:
            raise InputError(
                f"The guide {guide.name} is {size_text(guide.shape)} and the cube {size_text(scene.shape)}, so they "
                "are not of the same ground. Georeference both, or crop the guide, and check its order of axes."
            )
        own = Metadata(transform=[10 * across, 0, 1, 0, -10 * down, 1])  # GDAL takes the identity for no place at all
        theirs = Metadata(transform=[10, 0, 1, 0, -10, 1])
    if guide.shape[:2] == frame and grids.aligned(own, theirs, frame):
        return guide

    corners = _in_guide(np.array([[0, 1, 0], [0, 0, 1]]), theirs, own)
    is_finer = abs(np.linalg.det(corners[:, 1:] - corners[:, :1])) > 1.5
    how = Resampling.average if is_finer else Resampling.cubic

    def read(rows: slice) -> np.ndarray:
        top, bottom, _ = rows.indices(frame[0])
        result = np.full((bottom - top, frame[1], guide.shape[2]), np.nan, np.float32)
        step = max(1, STRIP_ENTRIES * frame[0] // math.prod(guide.shape))
        for start in range(top, bottom, step):
            part = result[start - top : start - top + step]
            _resample_strip(guide, own, _from_row(theirs, start), how, part)
        return result

    return Source(guide.name, (*frame, guide.shape[2]), read, files=guide.files)


def _resample_strip(guide: Source, own: Metadata, strip: Metadata, how: Resampling, result: np.ndarray) -> None:
    lattice = np.meshgrid(*(np.linspace(0, length, _OUTLINE_POINTS) for length in result.shape[1::-1]))
    rows = _in_guide(np.reshape(lattice, (2, -1)), strip, own)[1]
    if len(rows := rows[np.isfinite(rows)]):
        first, last = np.clip([rows.min() - _MARGIN, rows.max() + _MARGIN], 0, guide.shape[0]).astype(int)
        if first < last:
            values = measurements(guide, slice(first, last))
            for band in range(guide.shape[2]):
                result[..., band] = grids.resample(values[..., band], _from_row(own, first), strip, result.shape, how)


def _from_row(place: Metadata, row: int) -> Metadata:
    assert place.transform
    return replace(place, transform=list(Affine(*place.transform) * Affine.translation(0, row))[:6])


def _in_guide(points: np.ndarray, scene: Metadata, guide: Metadata) -> np.ndarray:
    """The guide's columns and rows at those of the scene."""
    assert scene.transform and guide.transform
    x, y = Affine(*scene.transform) * tuple(points)
    if scene.crs and guide.crs:
        x, y = np.array(warp.transform(scene.crs, guide.crs, x, y))
    return np.array(~Affine(*guide.transform) * (x, y))

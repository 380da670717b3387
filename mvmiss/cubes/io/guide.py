"""Opening a guide as the scene was opened, and putting it on the scene's grid."""

import os
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from mvmiss.base.errors import InputError
from mvmiss.base.files import AnyPath, as_path
from mvmiss.cubes.cube import Cube, Source
from mvmiss.cubes.io.axes import Axes
from mvmiss.cubes.io.bands import Bands
from mvmiss.cubes.io.nodata import NoData
from mvmiss.cubes.io.read import AnyMask, as_mask, open_cube, wrap
from mvmiss.cubes.io.regrid import on_grid_of

OneGuide = Cube | ArrayLike | AnyPath
Guides = OneGuide | Sequence[OneGuide] | None
MOST_GUIDES = 24  # two years of monthly dates; the time grows with the square of their number


def open_guides(
    guides: Guides,
    scene: Source,
    variable: str | None = None,
    axes: Axes = None,
    bands: Bands = None,
    mask: AnyMask = None,
    nodata: NoData = None,
) -> list[Source]:
    """A guide of the scene's own layout is read with its options, but for a mask that is no band."""
    listed = [] if guides is None else list(guides) if _is_several(guides) else [guides]  # type: ignore[arg-type]
    if len(listed) > MOST_GUIDES:
        raise InputError(f"There are {len(listed)} guides, past the limit of {MOST_GUIDES}. Give the clearest.")
    mask = as_mask(mask)
    options: dict[str, Any] = {"bands": bands, "mask": mask if mask and mask.is_band else None}
    opened = []
    for number, guide in enumerate(listed, 1):
        if isinstance(guide, str | os.PathLike):
            read = partial(open_cube, guide, nodata=nodata)
            layout: dict[str, Any] = {"variable": variable, "axes": axes} | (options if as_path(guide).is_dir() else {})
        else:
            read = partial(wrap, np.ma.atleast_3d(guide) if _is_plane(guide) else guide, nodata=nodata)  # type: ignore[arg-type]
            layout = {"axes": axes}
        source = read(**layout | options) if _is_alike(partial(read, **layout), scene) else read()
        if not source.files:
            source.name = f"number {number}"
        opened.append(on_grid_of(source, scene))
    return opened


def _is_several(guides: object) -> bool:
    if not isinstance(guides, list | tuple):
        return False
    return not any(isinstance(guide, list | tuple) for guide in guides)


def _is_plane(guide: object) -> bool:
    return isinstance(guide, np.ndarray) and guide.ndim == 2


def _is_alike(read: Callable[[], Source], scene: Source) -> bool:
    try:
        return read().stored_bands == scene.stored_bands
    except InputError:
        return False

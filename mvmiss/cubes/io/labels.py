"""Label maps, on the grid of their cube."""

import os

import numpy as np
from numpy.typing import ArrayLike
from rasterio.enums import Resampling
from scipy import ndimage

from mvmiss.base.errors import InputError
from mvmiss.base.files import AnyPath, as_path
from mvmiss.cubes import grids
from mvmiss.cubes.cube import EVERYTHING, Cube, Source
from mvmiss.cubes.io.classes import NAME_TAG, Labels, from_map
from mvmiss.cubes.io.nodata import measurements
from mvmiss.cubes.io.read import open_plane, wrap, wrap_plane

MOST_COLOURS = 256  # beyond this it is a photograph, or a map that lossy compression has blurred
_BACKGROUND_SHARE = 0.8  # of a map without unlabelled pixels; so large a class is likely to be its background
_VECTORS = (".shp", ".gpkg", ".geojson", ".json")


def read_labels(
    path: AnyPath, cube: Cube | ArrayLike | None = None, variable: str | None = None, *, column: str | None = None
) -> np.ndarray:
    """A map of whole-number classes, 0 where unlabelled or nodata.

    Parameters
    ----------
    path : path
        An image of one band, or a colour image with a class per colour, in order of red, green and blue, and black for
        no label. Or a shapefile, GeoPackage or GeoJSON, whose class names are numbered in alphabetical order.
    cube : Cube or array_like, optional
        A georeferenced map on another grid is put on this cube's by nearest neighbour. Any other must have its size.
    variable : str, optional
        The map's path in a file of several arrays, or its layer in a GeoPackage.
    column : str, optional
        The column of vector labels that holds the class.

    Returns
    -------
    ndarray of int

    Examples
    --------
    >>> import numpy as np, mvmiss
    >>> np.save("labels.npy", [[0, 2], [np.nan, 1]])
    >>> mvmiss.read_labels("labels.npy").tolist()
    [[0, 2], [0, 1]]
    """
    scene = None if cube is None else wrap(np.atleast_3d(cube) if np.ndim(cube) == 2 else cube, "none")
    path = as_path(path)
    if path.suffix.lower() not in _VECTORS:
        return _classes_of(open_plane(path, variable, colour=True), scene)[0].astype(int)
    if scene is None:
        raise InputError(f"{path} holds shapes, which need a grid. Give the cube too.")
    return labels_for(scene, path, variable, column).values.astype(int)


def labels_for(scene: Source, labels: ArrayLike | AnyPath, layer: str | None, column: str | None) -> Labels:
    """A map, or a raster or vector file, on the scene's grid."""
    if not isinstance(labels, str | os.PathLike):
        source = wrap_plane(labels, "the labels")
    elif (path := as_path(labels)).suffix.lower() in _VECTORS:
        from mvmiss.cubes.io.vectors import read_vector_labels  # a second GDAL, which rasters do without

        return read_vector_labels(path, scene, layer, column)
    else:
        source = open_plane(path, layer, colour=True)
    values, colours = _classes_of(source, scene)
    found = from_map(source.name, values, colours or _class_names(source.metadata.tags))
    found.notes, found.files = found.notes + source.notes, source.files
    found.has_own_numbers &= not colours
    sizes = np.bincount(found.values.ravel())
    if sizes[0] == 0 and sizes.max() > _BACKGROUND_SHARE * sizes.sum():
        name = found.names[int(sizes.argmax())]
        found.notes.append(
            f"Nearly all of {source.name} is the class {name}. If that means no label, make it 0 or black."
        )
    return found


def _classes_of(source: Source, scene: Source | None) -> tuple[np.ndarray, dict[int, str]]:
    """The map and, for a colour image, each class's colour."""
    values, colours = measurements(source, EVERYTHING), dict[int, str]()
    if values.shape[2] > 1 and np.ptp(np.nan_to_num(values), axis=2).any():
        labels, colours = _number_colours(source.name, values)
    else:
        labels = np.nan_to_num(values[..., 0])
        if np.isnan(values).any() and (zeros := np.count_nonzero(values[..., 0] == 0)):
            source.notes.append(
                f"Besides its nodata, {zeros:,} pixels of {source.name} are 0 and so unlabelled. "
                "If 0 is a class, number the classes from 1."
            )
    if (wrong := (labels % 1 != 0) | (labels < 0)).any():
        raise InputError(
            f"The label map {source.name} must hold whole numbers from 1 up, and 0 where there is no label. "
            f"It holds {labels[wrong][0]:g}."
        )
    return _on_grid(labels, source, scene) if scene else labels, colours


def _class_names(tags: dict[str, str]) -> dict[int, str]:
    """From an ENVI classification's header, or a class map of ours."""
    names = dict(enumerate(tags.get("class_names", "").strip("{}").split(",")))
    numbers = {key: key.removeprefix(NAME_TAG) for key in tags}
    return names | {int(number): tags[key] for key, number in numbers.items() if key != number and number.isdecimal()}


def _number_colours(name: str, picture: np.ndarray) -> tuple[np.ndarray, dict[int, str]]:
    packed = np.nan_to_num(picture) @ np.array([2.0**32, 2.0**16, 1])
    colours = np.union1d(packed, [0])
    if len(colours) > MOST_COLOURS:
        raise InputError(f"{name} has {len(colours):,} colours, too many for classes. Save the labels as PNG or TIFF.")
    channels = colours.astype(int)[:, None] >> (32, 16, 0) & 0xFFFF
    names = {number: "#{:02x}{:02x}{:02x}".format(*colour) for number, colour in enumerate(channels)}
    return np.searchsorted(colours, packed).astype(float), names


def _on_grid(labels: np.ndarray, source: Source, scene: Source) -> np.ndarray:
    moved = grids.onto_scene(labels, source, scene, "label map")
    if moved is labels:
        return labels
    own, theirs, frame = source.metadata, scene.metadata, scene.shape[:2]
    # Labels that are smaller than a pixel of the scene may miss every centre.
    commonest = grids.resample(np.where(labels > 0, labels, np.nan), own, theirs, frame, Resampling.mode)
    moved = np.nan_to_num(np.where(ndimage.maximum_filter(moved > 0, 3), moved, commonest))
    if labels.any() and not moved.any():
        raise InputError(f"No label of {source.name} lies inside the cube. Check the place and the CRS of both.")
    covered = grids.resample(np.ones(frame, np.float32), theirs, own, labels.shape, Resampling.nearest)
    if outside := np.count_nonzero((labels > 0) & np.isnan(covered)):
        source.notes.append(f"{outside:,} labelled pixels of {source.name} lie outside the scene.")
    return moved

"""Cubes to GeoTIFF, ENVI, MATLAB and NumPy files, with the record of which entries were filled."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

import numpy as np
from numpy.typing import ArrayLike

from mvmiss.cubes.cube import Cube, Metadata, check_shape
from mvmiss.cubes.formats import matlab, npy, raster
from mvmiss.errors import InputError, listing
from mvmiss.files import AnyPath, atomic

_ENVI = (".img", ".dat", ".bsq", ".hdr")
_SUFFIXES = (".tif", ".tiff", *_ENVI, ".mat", ".npy")
Write = Callable[[slice, np.ndarray, np.ndarray | None], None]


def write_cube(cube: Cube | ArrayLike, path: AnyPath) -> None:
    """Write in the format that the suffix names. A cube's `filled` record is written with it."""
    if not isinstance(cube, Cube):
        array = np.asanyarray(cube)
        cube = Cube(np.ma.filled(array.astype(np.result_type(array.dtype, np.float32)), np.nan))
    check_shape("The cube", cube.shape)
    with writer(Path(path), cube.shape, cube.values.dtype, cube.metadata, record=cube.filled is not None) as write:
        write(slice(0, cube.shape[0]), cube.values, cube.filled)


def filled_path(path: Path) -> Path:
    return path.with_name(f"{path.stem}.filled{path.suffix}")


def files_of(path: Path) -> list[Path]:
    """Every file that writing to `path` may replace, the data file first."""
    suffix = path.suffix.lower()
    if suffix not in _SUFFIXES:
        raise InputError(f"{path}: the suffix names no format that can be written. Use one of {listing(_SUFFIXES)}.")
    data = path.with_suffix(".img") if suffix == ".hdr" else path
    files = [data] if suffix == ".mat" else [data, filled_path(data)]
    if suffix in _ENVI:
        if (header := data.with_suffix(".hdr")).exists() and not data.exists():
            others = [p for p in data.parent.iterdir() if p.stem == data.stem and p != header]
            if others:
                raise InputError(f"{header} is the header of another file, {others[0].name}. Choose another name.")
        files += [file.with_suffix(".hdr") for file in files]
    return [*files, npy.metadata_path(data) if suffix == ".npy" else data.with_name(f"{data.name}.aux.xml")]


@contextmanager
def writer(path: Path, shape: tuple[int, ...], dtype: np.dtype, metadata: Metadata, record: bool) -> Iterator[Write]:
    """Yield `write(rows, values, filled)`, to be called top to bottom. The files appear only when all is written."""
    data, *companions = files_of(path)
    with atomic(data) as scratch:
        with ExitStack() as stack:
            if data.suffix.lower() == ".mat":
                yield stack.enter_context(matlab.create(scratch, shape, dtype, metadata))
            else:
                create = npy.create if data.suffix.lower() == ".npy" else raster.create
                write_values = stack.enter_context(create(scratch, shape, dtype, metadata))
                if record:
                    place = metadata.place() if create is raster.create else Metadata()
                    write_flags = stack.enter_context(create(filled_path(scratch), shape, np.dtype("uint8"), place))

                def write(rows: slice, values: np.ndarray, filled: np.ndarray | None) -> None:
                    write_values(rows, values)
                    if filled is not None:
                        write_flags(rows, filled.astype(np.uint8))

                yield write
        for stale in (data, *companions):
            stale.unlink(missing_ok=True)

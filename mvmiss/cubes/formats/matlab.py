"""MATLAB files: v5 through SciPy, v7.3 through h5py."""

import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

import h5py
import numpy as np
import scipy.io

from mvmiss.cubes.cube import EVERYTHING, Metadata, Source, check_fits_memory, check_shape, size_text
from mvmiss.errors import InputError, listing

_NUMERIC = {"double", "single", *(f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64))}
_SIZE_NAMES = [("nrow", "ncol"), ("nrows", "ncols"), ("rows", "cols"), ("rows", "columns"), ("h", "w"), ("nr", "nc"),
               ("height", "width"), ("lines", "samples"), ("nl", "nc")]  # fmt: skip
_WAVELENGTH_NAMES = {"wavelength", "wavelengths", "wl", "wvl", "lambda"}
_METADATA, _FILLED = "mvmiss_metadata", "filled"
MOST_BYTES = 2**31 - 2**10


class _File:
    """Variables in MATLAB's own order of axes, whichever version stores them."""

    def __init__(self, path: Path) -> None:
        self.path, self.hdf5 = path, h5py.is_hdf5(path)
        if self.hdf5:
            with h5py.File(path) as file:
                found = [
                    (name, item.shape[::-1], np.asarray(item.attrs.get("MATLAB_class", "double"), str).item())
                    for name in file
                    if isinstance(file.get(name, getlink=True), h5py.HardLink)
                    and isinstance(item := file[name], h5py.Dataset)
                    and not (item.external or item.is_virtual)
                ]
        else:
            found = scipy.io.whosmat(path)
        self.shapes = {name: shape for name, shape, _ in found}
        self.numeric = {name: shape for name, shape, kind in found if kind in _NUMERIC}
        self.loaded: dict[str, np.ndarray] = {}

    def read(self, name: str, rows: slice = EVERYTHING) -> np.ndarray:
        if self.hdf5 and rows != EVERYTHING:
            with h5py.File(self.path) as file:
                return file[name][..., rows].T
        if name not in self.loaded:
            check_fits_memory(f"{self.path} ({name})", self.shapes[name])
            if self.hdf5:
                with h5py.File(self.path) as file:
                    self.loaded[name] = file[name][()].T
            else:
                self.loaded[name] = scipy.io.loadmat(self.path, variable_names=[name])[name]
        return self.loaded[name][rows]

    def frames(self) -> list[tuple[int, int]]:
        """The image sizes that pairs of scalar variables state."""
        scalars = {name.lower().replace("_", ""): name for name, shape in self.numeric.items() if math.prod(shape) == 1}
        pairs = [pair for pair in _SIZE_NAMES if set(pair) <= set(scalars)]
        return [(int(self.read(scalars[a]).item()), int(self.read(scalars[b]).item())) for a, b in pairs]

    def choose(self, candidates: list[str], variable: str | None, what: str) -> str:
        if variable in self.shapes or (variable is None and len(candidates) == 1):
            return variable or candidates[0]
        names = candidates if candidates and not variable else list(self.shapes)
        holds = listing((f"{name} ({size_text(self.shapes[name])})" for name in names), 20) or "nothing"
        problem = f"no variable {variable!r}" if variable else f"several {what}s" if candidates else f"no {what}"
        raise InputError(f"{self.path} has {problem}; it holds {holds}. Name one with --variable (variable=).")


def open_source(path: Path, variable: str | None = None) -> Source:
    file = _File(path)
    frames = {rows * columns: (rows, columns) for rows, columns in file.frames()}
    matrices = [name for name, shape in file.numeric.items() if len(shape) == 2 and min(shape) > 1]
    cubes = [name for name, shape in file.numeric.items() if len(shape) == 3]
    cubes = cubes or [name for name in matrices if set(file.shapes[name]) & set(frames)] or matrices
    name = file.choose(cubes, variable, "cube")
    shape = file.shapes[name]
    if len(shape) == 2:
        if not (counts := set(shape) & set(frames)):
            raise InputError(
                f"{path}: {name} is a {size_text(shape)} matrix, and no variables give an image size that fits it. "
                "If it is bands × pixels, save the size beside it as nRow and nCol."
            )
        pixels = max(counts)
        check_shape(str(path), shape := (*frames[pixels], math.prod(shape) // pixels))
        matrix = file.read(name)
        cube = (matrix.T if matrix.shape[1] == pixels else matrix).reshape(shape, order="F")
        source = Source(str(path), shape, lambda rows: cube[rows], files=[path])
    else:
        source = Source(str(path), shape, lambda rows: file.read(name, rows), files=[path])
    if _METADATA in file.shapes and not file.hdf5:
        source.metadata = Metadata.from_json(file.read(_METADATA).item())
        if file.shapes.get(_FILLED) == shape:
            source.filled = lambda rows: file.read(_FILLED, rows)
    for other, size in file.numeric.items():
        if other.lower() in _WAVELENGTH_NAMES and math.prod(size) == shape[2]:
            source.metadata.wavelengths = file.read(other).astype(float).ravel().tolist()
    return source


def read_plane(path: Path, variable: str | None = None) -> np.ndarray:
    file = _File(path)
    planes = [name for name, shape in file.shapes.items() if len(shape) == 2 and min(shape) > 1]
    return file.read(file.choose(planes, variable, "image"))


@contextmanager
def create(path: Path, shape: tuple[int, ...], dtype: np.dtype, metadata: Metadata) -> Iterator[Callable[..., None]]:
    """A v5 file, which every MATLAB and SciPy reads. The record of filled entries is a variable in it."""
    if math.prod(shape) * dtype.itemsize > MOST_BYTES:
        raise InputError(f"A cube of {size_text(shape)} is past MATLAB's 2 GB a variable. Write .tif, .img or .npy.")
    variables: dict[str, np.ndarray] = {"cube": np.empty(shape, dtype, order="F")}

    def write(rows: slice, values: np.ndarray, filled: np.ndarray | None = None) -> None:
        variables["cube"][rows] = values
        if filled is not None:
            variables.setdefault(_FILLED, np.zeros(shape, bool, order="F"))[rows] = filled

    yield write
    wavelengths = {"wavelengths": metadata.wavelengths} if metadata.wavelengths else {}
    scipy.io.savemat(path, {**variables, **wavelengths, _METADATA: metadata.to_json()}, appendmat=False)

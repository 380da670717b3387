"""NumPy files. What an array cannot hold goes into a JSON file beside it."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np

from mvmiss.cubes.cube import Metadata, Source, check_fits_memory, size_text
from mvmiss.errors import InputError, listing


def metadata_path(path: Path) -> Path:
    return path.with_name(f"{path.name}.json")


def load(path: Path, variable: str | None, axes: int) -> np.ndarray:
    """Map an .npy file, or read the one array of an .npz file that has so many axes."""
    stored = np.load(path, mmap_mode="r", allow_pickle=False)
    if isinstance(stored, np.ndarray):
        return stored
    with stored:
        shapes = {}
        for name in stored.files:
            with stored.zip.open(f"{name}.npy") as member:
                major, _ = np.lib.format.read_magic(member)
                header = np.lib.format.read_array_header_1_0 if major == 1 else np.lib.format.read_array_header_2_0
                shapes[name] = header(member)[0]
        names = [name for name, shape in shapes.items() if (name == variable if variable else len(shape) == axes)]
        if len(names) != 1:
            holds = listing(f"{name} ({size_text(shape)})" for name, shape in shapes.items())
            raise InputError(f"{path} holds {holds}. Name the array with --variable (variable=).")
        check_fits_memory(str(path), shapes[names[0]])
        return stored[names[0]]


def open_source(path: Path, variable: str | None = None) -> Source:
    array = load(path, variable, 3)
    mapped = isinstance(array, np.memmap)
    # Mapped anew for each read, so that the pages of rows already done do not stay in memory.
    source = Source(str(path), array.shape, lambda rows: (load(path, None, 3) if mapped else array)[rows], files=[path])
    beside = metadata_path(path)
    if beside.is_file() and "mvmiss_format" in (text := beside.read_text(encoding="utf-8")):
        source.metadata = Metadata.from_json(text)
        source.files.append(beside)
    return source


@contextmanager
def create(
    path: Path, shape: tuple[int, ...], dtype: np.dtype, metadata: Metadata
) -> Iterator[Callable[[slice, np.ndarray], None]]:
    """Rows must come in order."""
    with path.open("wb") as file:

        def write(rows: slice, values: np.ndarray) -> None:
            file.write(np.ascontiguousarray(values, dtype).data)

        header = {"descr": dtype.str, "fortran_order": False, "shape": tuple(map(int, shape))}
        np.lib.format.write_array_header_1_0(file, header)
        yield write
    if metadata != Metadata():
        metadata_path(path).write_text(metadata.to_json(), encoding="utf-8")

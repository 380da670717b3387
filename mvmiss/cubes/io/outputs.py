"""Which files an output takes up.

We replace only the file that the user named and the companions that belong to it. A companion that is left from an
earlier file of that name would change what the new one reads back as, so it goes too.
"""

import glob
from dataclasses import dataclass
from pathlib import Path

from mvmiss.base.errors import InputError, listing
from mvmiss.base.files import siblings
from mvmiss.cubes.io import envi, npy, record
from mvmiss.cubes.io.formats import open_file

TIFF, ENVI = (".tif", ".tiff"), (".img", ".dat", ".bsq", ".hdr")
SUFFIXES = (*TIFF, *ENVI, ".mat", ".npy")
_AFTER_NAME = (".aux.xml", ".msk", ".msk.ovr", ".msk.aux.xml", ".ovr", ".ovr.aux.xml", ".hdr")
"""What GDAL reads along with x.tif under names such as x.tif.msk."""
_AFTER_STEM = {
    **dict.fromkeys((".tfw", ".tifw", ".tiffw"), TIFF),
    ".tab": (*TIFF, ".dat", ".png", ".jpg", ".jp2"),  # MapInfo's, not a table of text
    ".wld": (*TIFF, ".png", ".jpg", ".jpeg", ".jp2", ".bmp", ".gif"),
    **dict.fromkeys((".rpb", "_rpc.txt"), (*TIFF, ".ntf", ".jp2", ".til")),
}
"""What it reads under names such as x.tfw, with the suffixes of the files that such a companion may belong to."""


@dataclass
class Output:
    data: Path
    header: Path | None
    record: Path | None
    """Where a record of filled entries would go. A MATLAB file holds its own."""
    outdated: list[Path]
    """The existing companions, which writing removes or replaces."""

    @property
    def record_name_is_taken(self) -> bool:
        return self.record not in (None, next(record.names_for(self.data)))

    def files(self) -> list[Path]:
        named = [path for path in (self.data, self.header, self.record) if path]
        return list(dict.fromkeys(named + self.outdated))


def plan(path: Path) -> Output:
    """Refuse an output that would damage another file."""
    suffix = path.suffix.lower()
    if suffix not in SUFFIXES:
        raise InputError(f"{path}: the suffix names no format that can be written. Use one of {listing(SUFFIXES)}.")
    if suffix == ".mat":
        return Output(path, None, None, [])
    data, header = _envi_pair(path) if suffix in ENVI else (path, None)
    outdated = _companions(data)
    try:
        earlier = open_file(data) if data.is_file() else None
    except InputError:
        earlier = None
    for old in record.ours_beside(data, earlier):
        outdated += [old.files[0], *_companions(old.files[0])]
    free = (name for name in record.names_for(data) if name in outdated or not _is_taken(name))
    return Output(data, header, next(free), outdated)


def _is_taken(name: Path) -> bool:
    """By a file of that name, or by one that could be mistaken for its companion."""
    try:
        return name.exists() or name.is_symlink() or bool(_companions(name)) or _has_foreign_json(name)
    except InputError:
        return True


def _envi_pair(path: Path) -> tuple[Path, Path]:
    if path.suffix.lower() != ".hdr":
        return path, path.with_suffix(".hdr")
    data = path.with_suffix("") if Path(path.stem).suffix.lower() in ENVI else path.with_suffix(".img")
    if data.exists() and not (path.exists() and data in envi.data_files_of(path)):
        raise InputError(f"The values of {path} would replace {data.name}, which is not its data. Choose another name.")
    return data, path


def _has_foreign_json(data: Path) -> bool:
    return (beside := npy.metadata_path(data)).is_file() and not npy.is_our_metadata(beside)


def _companions(data: Path) -> list[Path]:
    suffix, beside = data.suffix.lower(), siblings(data)
    if suffix == ".npy":
        return [path] if (path := npy.metadata_path(data)).is_file() and npy.is_our_metadata(path) else []
    owners: dict[Path, list[Path]] = {}
    for path in data.parent.glob(f"{glob.escape(data.stem)}*"):
        name, ending = path.name[: len(data.name)], path.name[len(data.name) :]
        if name.lower() == data.name.lower() and ending.lower() in _AFTER_NAME:  # GDAL ignores the letter case
            owners[path] = [data.with_name(name)]
    for ending, suffixes in _AFTER_STEM.items() if suffix in TIFF else []:
        if ending in beside and (ending != ".tab" or beside[ending].read_bytes()[:6].lower() == b"!table"):
            owners[beside[ending]] = [beside[other] for other in suffixes if other in beside]
    if header := beside.get(".hdr"):
        if suffix in ENVI:
            owners[header] = _possible_owners(header, data)
        elif envi.is_envi(header) and envi.describes_tiff(envi.read_header(header)):
            owners[header] = envi.data_files_of(header)
    for companion, files in owners.items():
        if others := [file.name for file in files if file.exists() and not (data.exists() and file.samefile(data))]:
            raise InputError(f"{companion} belongs to another file, {others[0]}. Choose another name than {data.stem}.")
    return list(owners)


def _possible_owners(header: Path, data: Path) -> list[Path]:
    """Of a header that writing `data` would replace. Only of our own can we be sure what it describes."""
    likely, namesakes = envi.data_files_of(header), envi.namesakes(header)
    if envi.is_ours(header):
        return likely
    if likely == [data]:
        return [path for end, path in namesakes.items() if end in envi.DATA_SUFFIXES]
    if not envi.is_envi(header):
        raise InputError(f"{header} would be replaced, and is not the header of {data.name}. Choose another name.")
    return likely + list(namesakes.values())

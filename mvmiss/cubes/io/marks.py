"""The tags by which we know our own files, and the digest that ties a companion file to a cube's values."""

import hashlib

import numpy as np

from mvmiss.cubes.cube import Source, check_format

FORMAT = "mvmiss_format"
VALUES = "mvmiss_values"
"""The digest of the values that this metadata was written for."""
RECORD_OF = "mvmiss_record_of"
"""On a record of filled entries: the digest of its cube."""
NAME_TAKEN = "mvmiss_record_name_taken"
"""On a cube: the file that has the usual name of its record is somebody else's."""


class Digest:
    """Of stored values that arrive row by row. It is the same in every format and for every kind of NaN."""

    def __init__(self, shape: tuple[int, ...]) -> None:
        self._hash = hashlib.sha256(str(tuple(map(int, shape))).encode())

    def update(self, rows: np.ndarray) -> None:
        for row in np.ma.getdata(rows):
            values = np.array(row, np.result_type(row.dtype, np.float32).newbyteorder("<"), order="C")
            if not np.isfinite(values).all():
                np.nan_to_num(values, copy=False, nan=np.nan)
            self._hash.update(values.data)

    def text(self) -> str:
        return self._hash.hexdigest()


def belongs(digest: str | None, source: Source) -> bool:
    """Whether a companion with this digest was written for the values of `source`. Format 1 has none, and passes."""
    if digest is None:
        return True
    actual = Digest(source.shape)
    for rows in source.strips():
        actual.update(source.read(rows))
    return actual.text() == digest


def take(source: Source) -> dict[str, str]:
    """Remove our tags from the metadata, so that no copy inherits them, and return them."""
    ours = {key: source.metadata.tags.pop(key) for key in list(source.metadata.tags) if key.startswith("mvmiss_")}
    check_format(int(ours.get(FORMAT, 1)))
    return ours

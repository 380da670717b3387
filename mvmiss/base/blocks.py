"""Working through a long table a part at a time."""

import numpy as np

_ROWS = 2048  # with a few thousand columns each, a block's working copies then take tens of megabytes


def in_blocks(table: np.ndarray) -> list[np.ndarray]:
    """Views of nearly equal runs of rows. An empty table is one block."""
    return np.array_split(table, 1 + len(table) // _ROWS)

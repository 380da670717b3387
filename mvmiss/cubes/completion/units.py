"""Bringing a cube to order 1 in single precision, and back."""

import math
from typing import NamedTuple

import numpy as np

_FAR_FROM_ZERO = 256  # times a band's range; single precision then has only 16 of its 24 bits left for that range


class Units(NamedTuple):
    offset: np.ndarray
    """Per band, in the cube's own type."""
    unit: float
    """A power of two, so that copied values stay exact."""

    @classmethod
    def of(cls, low: np.ndarray, high: np.ndarray, dtype: np.dtype) -> "Units":
        """For bands with these extremes."""
        offset = np.where(np.abs(low) / _FAR_FROM_ZERO > high - low, low, 0)
        peak = np.maximum(np.abs(low - offset), np.abs(high - offset)).max()
        return cls(offset.astype(dtype), 2.0 ** math.frexp(peak)[1])

    def scaled(self, values: np.ndarray) -> np.ndarray:
        centred = values - self.offset if self.offset.any() else values
        return np.ascontiguousarray(centred / self.unit, np.float32)

    def unscaled(self, values: np.ndarray) -> np.ndarray:
        result = np.multiply(values, self.unit, dtype=self.offset.dtype)
        return np.add(result, self.offset, out=result) if self.offset.any() else result

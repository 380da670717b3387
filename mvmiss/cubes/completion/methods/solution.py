"""What every completion method returns."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np


@dataclass
class Solution:
    """A method's estimate of every entry. The caller puts the observed values back."""

    values: np.ndarray
    iterations: int = 1
    converged: bool = True
    choices: dict[str, Any] = field(default_factory=dict)
    uncertainty: np.ndarray | None = None
    """Per pixel, the expected root mean square error of a missing entry."""
    standard_error: float = 0.0
    """Of the expected mean squared error, relative to it."""
    held_out_error: float = np.inf
    """The mean squared error on the entries that the method held out."""

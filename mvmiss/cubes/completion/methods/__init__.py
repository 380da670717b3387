"""Completion methods, a file each.

A solver takes a float32 cube of order 1 with NaN in its holes and an observation in every band, and a seed. It leaves
the cube unchanged and returns a `Solution`.
"""

import inspect
import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from functools import partial
from numbers import Integral, Real
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import ArrayLike

from mvmiss.base.errors import InputError, listing
from mvmiss.cubes.completion.methods import alm, decompositions, interpolate, knni, tmac
from mvmiss.cubes.completion.methods.auto import steps
from mvmiss.cubes.completion.methods.solution import Solution
from mvmiss.cubes.completion.units import Units
from mvmiss.cubes.cube import size_text

if TYPE_CHECKING:
    from mvmiss.cubes.completion.scenewide import Scenewide

METHODS: dict[str, Callable[..., Solution]] = {
    "auto": steps.auto,
    "interpolate": interpolate.interpolate,
    "knni": knni.knni,
    "alm": alm.alm,
    "alm-published": alm.alm_published,
    "alm-standardised": alm.alm_standardised,
    "tmac": tmac.tmac,
    "tmac-increase": partial(tmac.tmac_published, scheme="increase"),
    "tmac-decrease": partial(tmac.tmac_published, scheme="decrease"),
    "tucker": decompositions.masked_tucker,
    "cp": decompositions.masked_cp,
}
LOCAL = ("auto", "interpolate")
"""The methods that look only nearby, and so can work tile by tile."""
MOST_UNTILED = 2**28  # entries; the solvers hold several copies of the cube
MOST_KNNI_PIXELS = 2**19  # KNNI compares all pairs of pixels, so this size takes some 600 times as long as Indian Pines

OwnFunction = Callable[[np.ndarray], ArrayLike]


@dataclass
class Method:
    """A solver with its options, or a user's own function from a cube with NaN to a cube."""

    name: str
    function: Callable[..., Any]
    options: Mapping[str, Any] = field(default_factory=dict)
    is_own: bool = False
    fast: bool = False
    scenewide: Callable[..., "Scenewide"] | None = None
    """What studies the whole scene first. It is handed over, so that no other method's cache key rests on its code."""

    @property
    def is_auto(self) -> bool:
        return self.scenewide is not None

    def check_size(self, name: str, shape: tuple[int, ...]) -> None:
        too_many_pixels = self.name == "knni" and shape[0] * shape[1] > MOST_KNNI_PIXELS
        if too_many_pixels or (self.name not in LOCAL and not self.is_own and math.prod(shape) > MOST_UNTILED):
            raise InputError(f"{name} ({size_text(shape)}) is too large for {self.name!r}. Use 'auto'.")

    def solve(self, tile: np.ndarray, seed: int) -> Solution:
        """In the tile's own units, and in its memory. Bands with no observation come back as NaN."""
        live = ~np.isnan(np.fmin.reduce(tile, (0, 1)))
        if self.is_own:
            return Solution(np.where(live, self._own_estimate(tile, live), np.nan).astype(tile.dtype))
        part = tile if live.all() else tile[..., live]
        units = Units.of(np.fmin.reduce(part, (0, 1)), np.fmax.reduce(part, (0, 1)), tile.dtype)
        solution = self.function(units.scaled(part), seed, **self.options)
        tile[..., slice(None) if live.all() else live] = units.unscaled(solution.values)
        return replace(solution, values=tile)

    def _own_estimate(self, tile: np.ndarray, live: np.ndarray) -> np.ndarray:
        estimate = np.asarray(self.function(tile.copy()))
        if estimate.shape != tile.shape:
            raise InputError(f"{self.name} returned the shape {estimate.shape} for a cube of {tile.shape}.")
        if unfilled := np.count_nonzero(~np.isfinite(estimate) & np.isnan(tile) & live):
            raise InputError(f"{self.name} left {unfilled:,} entries without a value. It must fill every hole.")
        return np.where(np.isnan(tile), estimate, tile)


def find_method(method: str | OwnFunction, fast: bool = False, **options: Any) -> Method:
    """Options that are None keep the solver's default."""
    from mvmiss.cubes.completion.scenewide import Scenewide  # which imports this package

    options = {name: value for name, value in options.items() if value is not None}
    if callable(method):
        found, accepted = Method(getattr(method, "__name__", "your function"), method, is_own=True), []
    elif isinstance(method, str) and method in METHODS:
        found = Method(method, METHODS[method], options, fast=fast, scenewide=Scenewide if method == "auto" else None)
        accepted = [
            name for name in inspect.signature(found.function).parameters if name not in ("cube", "seed", "scheme")
        ]
    else:
        raise InputError(f"There is no method {method!r}. Choose from {listing(METHODS, 20)}, or give a function.")
    if fast and not found.is_auto:
        raise InputError(f"Only the method 'auto' has a fast form; '{found.name}' does not.")
    if unknown := set(options) - set(accepted):
        raise InputError(f"The method {found.name!r} has no option {listing(sorted(unknown))}.")
    for name, value in options.items():
        is_triple = name == "rank" and method == "tucker" and np.shape(value) == (3,)
        for number in value if is_triple else [value]:
            check_option(name, number)
    return found


def check_option(name: str, value: object) -> None:
    if name in ("tol", "settle"):
        if not (isinstance(value, Real) and float(value) >= 0):
            raise InputError(f"{name} must be a number from 0 up, not {value!r}.")
    elif not (isinstance(value, Integral) and int(value) > 0):
        raise InputError(f"{name} must be a whole number from 1 up, not {value!r}.")

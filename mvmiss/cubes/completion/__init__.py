"""Completion methods, a file each.

A method takes a float32 cube of order 1 with NaN in its holes and an observation in every band, and a seed. It leaves
the cube unchanged and returns a `Solution`.
"""

from collections.abc import Callable
from functools import partial

from mvmiss.cubes.completion import alm, auto, decompositions, interpolate, knni, tmac
from mvmiss.cubes.completion.solution import Solution

METHODS: dict[str, Callable[..., Solution]] = {
    "auto": auto.auto,
    "interpolate": interpolate.interpolate,
    "knni": knni.knni,
    "alm": alm.alm,
    "tmac": tmac.tmac,
    "tmac-increase": partial(tmac.tmac_published, scheme="increase"),
    "tmac-decrease": partial(tmac.tmac_published, scheme="decrease"),
    "tucker": decompositions.masked_tucker,
    "cp": decompositions.masked_cp,
}
LOCAL = ("auto", "interpolate")
"""The methods that look only nearby, and so can work tile by tile."""

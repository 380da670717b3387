"""Classify imagery when part of it was never recorded."""

import os
from importlib import import_module
from typing import TYPE_CHECKING

# Large tensors then get huge pages, as NumPy's arrays do. Faulting in small ones took up to a third of a solver's time.
os.environ.setdefault("THP_MEM_ALLOC_ENABLE", "1")

__all__ = [
    "Cube",
    "InputError",
    "Mask",
    "MissingViewClassifier",
    "Mosaic",
    "classify",
    "classify_file",
    "complete",
    "complete_file",
    "copy_gaps",
    "read_cube",
    "read_labels",
    "read_views",
    "write_cube",
]

if TYPE_CHECKING:
    from mvmiss.base.errors import InputError
    from mvmiss.cubes.classification.call import classify, classify_file
    from mvmiss.cubes.completion.call import complete, complete_file
    from mvmiss.cubes.completion.own_trial import copy_gaps
    from mvmiss.cubes.cube import Cube
    from mvmiss.cubes.io.labels import read_labels
    from mvmiss.cubes.io.mask import Mask
    from mvmiss.cubes.io.read import read_cube
    from mvmiss.cubes.io.write import write_cube
    from mvmiss.cubes.masks import Mosaic
    from mvmiss.views.data.read import read_views
    from mvmiss.views.estimator.classifier import MissingViewClassifier
else:
    # Imported on first use, so that `mvmiss --help` does not wait for torch.
    _HOMES = {
        "Cube": "cubes.cube",
        "InputError": "base.errors",
        "Mask": "cubes.io.mask",
        "MissingViewClassifier": "views.estimator.classifier",
        "Mosaic": "cubes.masks",
        "classify": "cubes.classification.call",
        "classify_file": "cubes.classification.call",
        "complete": "cubes.completion.call",
        "complete_file": "cubes.completion.call",
        "copy_gaps": "cubes.completion.own_trial",
        "read_cube": "cubes.io.read",
        "read_labels": "cubes.io.labels",
        "read_views": "views.data.read",
        "write_cube": "cubes.io.write",
    }

    def __getattr__(name: str) -> object:
        if name not in _HOMES:
            raise AttributeError(f"module 'mvmiss' has no attribute {name!r}")
        return getattr(import_module(f"mvmiss.{_HOMES[name]}"), name)

    def __dir__() -> list[str]:
        return __all__

"""A fitted classifier on disk: model.json and weights.safetensors, neither of which can hold code."""

import hashlib
import json
from dataclasses import fields
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from safetensors import SafetensorError
from safetensors import numpy as safetensors

from mvmiss.base.errors import InputError
from mvmiss.base.files import atomic, check_writable, entries
from mvmiss.views.data.checking import Kind
from mvmiss.views.estimator.evidence import Combiner
from mvmiss.views.estimator.heads import Head
from mvmiss.views.estimator.novelty import Familiarity
from mvmiss.views.estimator.space import Projection
from mvmiss.views.estimator.tabular import Forest, Kernel
from mvmiss.views.estimator.view_model import ViewModel

FORMAT = 2
SETTINGS, WEIGHTS = "model.json", "weights.safetensors"
_PARTS = {"head": Head, "kernel": Kernel, "forest": Forest, "familiarity": Familiarity, "projection": Projection}
"""Of a view's model. Each is a dataclass of arrays, stored as <view's number>.<part>.<field>."""


def check_target(folder: Path, overwrite: bool) -> None:
    """Saving replaces a model's two files and nothing else, so hidden files such as .git may stay beside them."""
    check_writable(folder / SETTINGS)
    held = {path.name for path in entries(folder)} if folder.exists() else set()
    if held - {SETTINGS, WEIGHTS} or (held and not _is_ours(folder / SETTINGS)):
        raise InputError(f"{folder} exists and is not only a model, so it is never replaced. Choose another name.")
    if held and not overwrite:
        raise InputError(f"{folder} already holds a model. Pass --overwrite (overwrite=True) to replace it.")


def _is_ours(settings: Path) -> bool:
    """Other programs use the same two file names."""
    return settings.is_file() and all(key in settings.read_bytes() for key in (b'"format_version"', b'"views"'))


def save(model: Any, folder: Path, overwrite: bool) -> None:
    check_target(folder, overwrite)
    combiner = model.combiner_
    settings = {
        "format_version": FORMAT,
        "parameters": _plain_parameters(model),
        "backbones": model.backbones_,
        "classes": model.classes_,
        "views": model.views_,
        "kinds": {view: kind._asdict() for view, kind in model.kinds_.items()},
        "image_size": model.image_size_,
        "notes": model.notes_,
        "overlap": combiner.overlap,
        "retrieval_weight": combiner.weight,
        "cv_scores": model.cv_scores_.to_dict("list"),
        "feature_shares": model.feature_shares_.to_dict(),
        "gallery_ids": model.gallery_ids_,
    }
    arrays = {"counts": combiner.counts, "prior": combiner.prior}
    for index, view in enumerate(model.views_):
        for name in _PARTS:
            if part := getattr(model.models_[view], name):
                arrays |= {f"{index}.{name}.{field.name}": getattr(part, field.name) for field in fields(part)}
        if model.gallery_points_:
            arrays[f"{index}.points"] = model.gallery_points_[index]
        arrays[f"{index}.gallery"] = combiner.galleries[index]
    weights = safetensors.save({name: np.ascontiguousarray(array) for name, array in arrays.items()})
    settings["weights_sha256"] = hashlib.sha256(weights).hexdigest()
    with atomic(folder / WEIGHTS) as scratch:
        scratch.write_bytes(weights)
        scratch.with_name(SETTINGS).write_text(json.dumps(settings, indent=1, default=lambda value: value.tolist()))


def _plain_parameters(model: Any) -> dict[str, Any]:
    """A generator of random numbers is stored as the seed that was drawn from it."""
    parameters = model.get_params()
    if isinstance(model.random_state, np.random.RandomState | np.random.Generator):
        parameters["random_state"] = model.seed_
    if model.bands:
        parameters["bands"] = {view: np.ravel(chosen) for view, chosen in model.bands.items()}
    return parameters


def load(model: Any, folder: Path) -> None:
    if not (folder / SETTINGS).is_file():
        raise InputError(f"{folder} is not a model: it has no {SETTINGS}. Make one with `mvmiss fit`.")
    try:
        settings = json.loads((folder / SETTINGS).read_bytes())
        if (version := settings["format_version"]) > FORMAT:
            raise InputError(
                f"{folder} has the newer format {version}; this mvmiss reads up to {FORMAT}. Upgrade mvmiss."
            )
        weights = (folder / WEIGHTS).read_bytes()
        if version > 1 and hashlib.sha256(weights).hexdigest() != settings["weights_sha256"]:
            raise ValueError(f"{WEIGHTS} is not the file that was saved with {SETTINGS}")
        arrays = safetensors.load(weights)
        if version == 1:
            settings, arrays = _from_format_1(settings, arrays)
        model.backbones_, model.image_size_, model.notes_ = (settings[n] for n in ("backbones", "image_size", "notes"))
        model.set_params(**settings["parameters"])
        model.classes_, model.views_ = np.array(settings["classes"]), settings["views"]
        model.kinds_ = {view: _kind(**kind) for view, kind in settings["kinds"].items()}
        model.models_ = {view: _view_model(arrays, index) for index, view in enumerate(model.views_)}
        galleries = [arrays[f"{index}.gallery"] for index in range(len(model.views_))]
        model.gallery_points_ = [arrays[f"{index}.points"] for index in range(len(galleries)) if "0.points" in arrays]
        chosen = settings["overlap"], settings["retrieval_weight"]
        model.combiner_ = Combiner(arrays["counts"], arrays["prior"], galleries, model.k, *chosen)
        model.gallery_ids_ = settings["gallery_ids"]
        model.cv_scores_, model.feature_shares_ = (
            pd.DataFrame(settings[name]) for name in ("cv_scores", "feature_shares")
        )
    except InputError:
        raise
    except (OSError, KeyError, TypeError, ValueError, SafetensorError) as error:
        raise InputError(f"The model {folder} is damaged ({error}). Copy it again, or fit it anew.") from error


def _kind(is_image: bool, width: int, scale: list[Any] | None) -> Kind:
    return Kind(is_image, width, scale and tuple(tuple(np.ravel(end).tolist()) for end in scale))  # type: ignore[arg-type]


def _view_model(arrays: dict[str, np.ndarray], index: int) -> ViewModel:
    parts: dict[str, Any] = {}
    for name, kind in _PARTS.items():
        prefix = f"{index}.{name}."
        if own := {key.removeprefix(prefix): array for key, array in arrays.items() if key.startswith(prefix)}:
            parts[name] = kind(**own)
    return ViewModel(**parts)


def _from_format_1(settings: dict[str, Any], arrays: dict[str, np.ndarray]) -> tuple[dict[str, Any], dict[str, Any]]:
    """It had only a head for each view, and images of three bands on one scale."""
    kinds = {view: {"is_image": True, "width": 3, "scale": scale} for view, scale in settings["scales"].items()}
    added = {"kinds": kinds, "backbones": {}, "image_size": settings["parameters"]["image_size"], "notes": []}
    of_head = ("weights", "bias", "limits")
    renamed = {key.replace(".", ".head.") if key.endswith(of_head) else key: array for key, array in arrays.items()}
    return settings | added, renamed

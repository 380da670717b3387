"""A fitted classifier on disk: model.json and weights.safetensors, neither of which can hold code."""

import json
import tempfile
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from safetensors import SafetensorError
from safetensors import numpy as safetensors

from mvmiss.errors import InputError
from mvmiss.files import entries
from mvmiss.views.evidence import Combiner
from mvmiss.views.heads import Head

FORMAT = 1
SETTINGS, WEIGHTS = "model.json", "weights.safetensors"
_HEAD = ("weights", "bias", "limits")


def check_target(folder: Path, overwrite: bool) -> None:
    if not folder.exists():
        return
    held = {path.name for path in entries(folder)} if folder.is_dir() else {folder.name, ""}
    if held - {SETTINGS, WEIGHTS} or folder.resolve() == Path.cwd():
        raise InputError(f"{folder} exists and is not only a model, so it is never replaced. Choose another name.")
    if held and not overwrite:
        raise InputError(f"{folder} already holds a model. Pass --overwrite (overwrite=True) to replace it.")


def save(model: Any, folder: Path, overwrite: bool) -> None:
    check_target(folder, overwrite)
    combiner = model.combiner_
    settings = {
        "format_version": FORMAT,
        "parameters": model.get_params(),
        "classes": model.classes_,
        "views": model.views_,
        "scales": model.scales_,
        "overlap": combiner.overlap,
        "retrieval_weight": combiner.weight,
        "cv_scores": model.cv_scores_.to_dict("list"),
        "feature_shares": model.feature_shares_.to_dict(),
        "gallery_ids": model.gallery_ids_,
    }
    arrays = {"counts": combiner.counts, "prior": combiner.prior}
    for index, view in enumerate(model.views_):
        arrays |= {f"{index}.{name}": getattr(model.heads_[view], name) for name in _HEAD}
        arrays[f"{index}.gallery"] = combiner.galleries[index]
    folder.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix=".partial-", dir=folder.parent) as scratch:
        new, old = Path(scratch, "new"), Path(scratch, "old")
        new.mkdir()
        (new / SETTINGS).write_text(json.dumps(settings, indent=1, default=lambda value: value.tolist()))
        (new / WEIGHTS).write_bytes(safetensors.save({name: np.ascontiguousarray(a) for name, a in arrays.items()}))
        if folder.exists():
            folder.rename(old)
        new.rename(folder)


def load(model: Any, folder: Path) -> None:
    if not (folder / SETTINGS).is_file():
        raise InputError(f"{folder} is not a model: it has no {SETTINGS}. Make one with `mvmiss fit`.")
    try:
        settings = json.loads((folder / SETTINGS).read_bytes())
        if (version := settings["format_version"]) > FORMAT:
            raise InputError(
                f"{folder} has the newer format {version}; this mvmiss reads up to {FORMAT}. Upgrade mvmiss."
            )
        arrays = safetensors.load((folder / WEIGHTS).read_bytes())
        model.set_params(**settings["parameters"])
        model.classes_, model.views_ = np.array(settings["classes"]), settings["views"]
        model.scales_ = {view: scale and tuple(scale) for view, scale in settings["scales"].items()}
        model.heads_ = {view: Head(*(arrays[f"{i}.{name}"] for name in _HEAD)) for i, view in enumerate(model.views_)}
        galleries = [arrays[f"{index}.gallery"] for index in range(len(model.views_))]
        model.combiner_ = Combiner(
            arrays["counts"], arrays["prior"], galleries, model.k, settings["overlap"], settings["retrieval_weight"]
        )
        model.gallery_ids_ = settings["gallery_ids"]
        model.cv_scores_, model.feature_shares_ = (
            pd.DataFrame(settings[name]) for name in ("cv_scores", "feature_shares")
        )
    except InputError:
        raise
    except (OSError, KeyError, TypeError, ValueError, SafetensorError) as error:
        raise InputError(f"The model {folder} is damaged ({error}). Copy it again, or fit it anew.") from error

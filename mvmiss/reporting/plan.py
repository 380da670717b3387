"""What a run will do, checked before any notebook starts: its parameters, its data, its notebooks and its folder."""

import hashlib
import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import nbformat

from mvmiss.base.errors import InputError, listing
from mvmiss.base.files import as_path, bundled
from mvmiss.base.fingerprint import fingerprint
from mvmiss.reporting import profiles
from mvmiss.study.parameters import check_parameters

NOTEBOOKS, REPORTS = Path("notebooks"), Path("reports")


@dataclass
class Page:
    notebook: Path
    parameters: dict[str, Any]
    key: str
    """Of all that the page depends on."""
    reads_earlier_tables: bool


@dataclass
class Plan:
    folder: Path
    pages: list[Page]
    facts: dict[str, Any]
    """What the report says of the run."""
    environment: dict[str, str]
    """Further variables for the notebooks' kernels."""


def numbered(folder: Path) -> list[Path]:
    return sorted(folder.glob("[0-9][0-9]_*.ipynb"))


def make_plan(profile: str, paths: dict[str, str], overrides: str) -> Plan:
    """`paths` has the user's data, scene and labels, where given."""
    settings = profiles.split(overrides)
    given = profiles.read_profile(NOTEBOOKS / "profiles", profile, settings) | paths
    declared = {notebook: profiles.declared(notebook) for notebook in numbered(NOTEBOOKS)}
    defaults = {name: value for own in declared.values() for name, value in own.items()}
    if unknown := sorted(set(given) - set(defaults)):
        raise InputError(
            f"No notebook has the parameter {listing(unknown)}. They have: {listing(sorted(defaults), 40)}."
        )
    if given.get("scene") and not given.get("data") and not any(pair.startswith("studies=") for pair in settings):
        given["studies"] = ["cubes"]
    check_parameters(defaults | given)
    given |= {name: str(as_path(given[name]).absolute()) for name in ("data", "scene", "labels") if given.get(name)}
    values = defaults | given

    facts = {"profile": profile, "set": " ".join(settings), "seed": values["seed"]}
    contents: dict[str, str] = {}
    environment: dict[str, str] = {}
    if "views" in values["studies"]:
        contents["data"], environment = _check_views(values, facts)
    if "cubes" in values["studies"]:
        contents["scene"] = _check_scene(values, facts)

    pages: list[Page] = []
    shared = fingerprint(_sources(), facts)
    for notebook, own in declared.items():
        if _is_wanted(own, values):
            parameters = {name: given[name] for name in own if name in given}
            inputs = [content for name, content in contents.items() if name in own]
            if reads_earlier_tables := not {"data", "scene"} & set(own):
                measured = sorted((bundled() / "data").glob("measured/*/*"))
                inputs = [page.key for page in pages] + [fingerprint(path.read_bytes()) for path in measured]
            cells = [cell.source for cell in nbformat.read(notebook, 4).cells]
            pages.append(
                Page(notebook, parameters, fingerprint(shared, cells, parameters, inputs), reads_earlier_tables)
            )
    return Plan(_folder(values, facts), pages, facts, environment)


def _is_wanted(own: dict[str, Any], values: dict[str, Any]) -> bool:
    """A notebook belongs to a study by its parameters. One that splits labelled pixels needs labels."""
    if "studies" in own:
        return True
    if "split_seeds" in own and values["scene"] and not values["labels"]:
        return False
    return all(study in values["studies"] for name, study in (("data", "views"), ("scene", "cubes")) if name in own)


def _check_views(values: dict[str, Any], facts: dict[str, Any]) -> tuple[str, dict[str, str]]:
    """Load the data and the weights, and add them to the `facts`. Return their fingerprint and the digests."""
    from mvmiss.datasets.airound_cvbrct import AIROUND, CV_BRCT
    from mvmiss.study.views import load_study
    from mvmiss.views.backbones import Backbone, hand_down
    from mvmiss.views.estimator.feature_sets import SETTINGS

    study = load_study(*(values[name] for name in ("data", "seed", "folds", "image_size", "chip_step", "bands")))
    dataset, towers = study.dataset, values["retrieval"]["backbone"]
    ours = [name for name, _ in SETTINGS[values["features"]].layers]
    names = dict.fromkeys([*values["backbones"], *values["frozen_backbones"], towers, *ours])
    weights = hand_down(Backbone(name, study.size) for name in names)
    tuned = "fine-tuned" if values["training"]["finetune"] else "frozen, in place of the paper's fine-tuned ones"
    facts["views"] = dataset.name
    facts["papers_views"] = dataset.name in (AIROUND.name, CV_BRCT.name)
    facts["networks"] = f"{', '.join(values['backbones'])} at {study.size} pixels ({tuned}); retrieval with {towers}"
    listed = dataset.notes, dataset.y.to_json(), dataset.paths.isna().to_json()
    return fingerprint(study.samples, study.folds, listed, weights), weights


def _check_scene(values: dict[str, Any], facts: dict[str, Any]) -> str:
    from mvmiss.study.cubes import load_scene, named_methods

    scene = load_scene(*(values[name] for name in ("scene", "labels", "scene_options", "crop", "band_step")))
    for method in named_methods([*values["methods"], *values["tuned"], *values["peers"]]).values():
        method.check_size(scene.name, scene.cube.shape)
    facts["scene"], facts["papers_scene"] = scene.name, scene.is_papers
    return fingerprint(scene)


def _sources() -> list[bytes]:
    """A notebook can reach any of the library, and a reader's modules beside it. The cache makes a rerun cheap."""
    library = Path(__file__).parents[1]
    files = [*library.rglob("*.py"), *library.glob("reporting/templates/*"), *NOTEBOOKS.rglob("*.py")]
    files += (bundled() / "data").glob("published/*.csv")
    return [path.read_bytes() for path in sorted(files)]


def _folder(values: dict[str, Any], facts: dict[str, Any]) -> Path:
    """Only the plain default run writes to the tracked folder, and no run with SET replaces one without."""
    if facts["profile"] == "default" and not (values["data"] or values["scene"] or facts["set"]):
        return REPORTS
    parts = [
        facts["profile"],
        facts.get("views"),
        facts.get("scene") if values["scene"] or "views" not in facts else "",
    ]
    parts.append(facts["set"] and f"set-{hashlib.sha256(facts['set'].encode()).hexdigest()[:8]}")
    return REPORTS / re.sub(r"[^\w.-]+", "-", "-".join(filter(None, parts))).lower()

"""Any supported layout on disk, as a `Dataset`."""

from collections.abc import Sequence
from pathlib import Path

from mvmiss.base.errors import InputError, listing
from mvmiss.base.files import AnyPath, as_path, entries
from mvmiss.datasets import airound_cvbrct
from mvmiss.views.data.dataset import Dataset, files_in
from mvmiss.views.data.folders import assemble, check_levels, scan, view_name
from mvmiss.views.data.manifest import Columns, read_manifest


def read_views(
    path: AnyPath, views: Sequence[str] | None = None, *, columns: Columns = None, as_in_paper: bool = False
) -> Dataset:
    """Read a manifest, a folder that holds `manifest.csv`, or <view>/<class>/<id> or <view>/<id> folders.

    Parameters
    ----------
    path : path
    views : sequence of str, optional
        Keep only these views.
    columns : dict, optional
        Views of features from a manifest's columns of numbers, such as {"spectra": "b*", "lidar": ["height", "slope"]}.
    as_in_paper : bool
        Cut AiRound and CV-BrCT down to what the paper used.

    Returns
    -------
    Dataset
        With `X` and `y` for the classifier, `groups`, and `notes` on what was left out.

    Examples
    --------
    >>> import mvmiss
    >>> data = mvmiss.read_views("images")  # images/<view>/<class>/<id>.png
    >>> list(data.X.columns), sorted(set(data.y))
    (['air', 'ground'], ['a', 'b', 'c'])
    """
    path = as_path(path)
    if not path.exists():
        raise InputError(
            f"{path} does not exist. Give a folder of <view>/<class>/<id> images, or a manifest. "
            f"AiRound and CV-BrCT are downloaded from {airound_cvbrct.HOME}."
        )
    manifests = [path] if path.is_file() else [p for p in entries(path) if p.name.lower() == "manifest.csv"]
    if manifests:
        dataset = read_manifest(manifests[0], columns)
    elif columns:
        raise InputError(f"{path} has no manifest, so it has no columns to make a view of.")
    else:
        dataset = airound_cvbrct.read_fold_folders(path) or _read_tree(path, as_in_paper)
    if views:
        wanted = [view_name(view) for view in (views.split(",") if isinstance(views, str) else views)]
        if unknown := set(wanted) - set(dataset.paths):
            raise InputError(f"{path} has no view {listing(unknown)}. Its views are {listing(dataset.paths)}.")
        dataset.paths = dataset.paths[sorted(set(wanted))]
    for view, column in dataset.paths.items():
        named = files_in(column)
        if manifests and named and not any(file.is_file() for file in named):
            raise InputError(
                f"{manifests[0]}: no cell of the column {view!r} names a file, such as {named[0]}. "
                "Paths are relative to the manifest. Remove a column that is no view, or choose with --views."
            )
    return dataset


def _read_tree(root: Path, as_in_paper: bool) -> Dataset:
    check_levels(root)
    skipped: list[Path] = []
    found = [
        entry for folder in entries(root) if folder.is_dir() for entry in scan(folder, view_name(folder.name), skipped)
    ]
    if not found:
        raise InputError(f"{root} holds no manifest.csv and no images laid out as <view>/<class>/<id>.<ext>.")
    name, notes = root.resolve().name, list[str]()
    known = airound_cvbrct.recognise(name, {entry.view for entry in found}, {entry.label or "" for entry in found})
    if known and all(entry.label for entry in found):
        name, found = known.name, [airound_cvbrct.standardise(entry) for entry in found]
        if as_in_paper:
            found, notes = airound_cvbrct.as_in_paper(known, found)
    dataset = assemble(name, found, skipped)
    dataset.notes += notes
    return dataset

"""A multi-view data set under the paper's protocol, and its networks trained fold by fold."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, TypeVar

import numpy as np

from mvmiss.errors import InputError, listing
from mvmiss.study.grid import grid
from mvmiss.views.baselines import fit_embracenet
from mvmiss.views.classifiers import Classified, fit_classifier
from mvmiss.views.dataset import Dataset
from mvmiss.views.embedded import load_embedded
from mvmiss.views.features import embed
from mvmiss.views.pictures import render
from mvmiss.views.reading import read_views
from mvmiss.views.samples import BandChoice, Samples, prepare
from mvmiss.views.splits import Fold, given_fold, make_folds
from mvmiss.views.towers import Towers, fit_towers
from mvmiss.views.training import Recipe

T = TypeVar("T")
Settings = Mapping[str, Any]


@dataclass
class Study:
    dataset: Dataset
    samples: Samples
    """Those with every view, which the protocol needs in order to hide each in turn."""
    folds: list[Fold]
    size: int
    seed: int
    bands: BandChoice

    def picture(self, view: str, row: int) -> np.ndarray:
        return render(self.samples.pictures[view][row], 96)

    def towers(self, retrieval: Settings) -> list[Towers]:
        return self._per_fold(fit_towers, retrieval)

    def classifiers(self, backbones: Sequence[str], training: Settings) -> dict[str, dict[str, list[Classified]]]:
        """By backbone, view and fold."""
        return {
            name: {
                view: self._per_fold(fit_classifier, {**training, "backbone": name}, view)
                for view in self.samples.views
            }
            for name in backbones
        }

    def embracenets(
        self, backbones: Sequence[str], training: Settings
    ) -> dict[str, list[dict[tuple[str, ...], np.ndarray]]]:
        return {name: self._per_fold(fit_embracenet, {**training, "backbone": name}) for name in backbones}

    def _per_fold(self, fit: Callable[..., T], settings: Settings, view: str | None = None) -> list[T]:
        recipe = Recipe(size=self.size, seed=self.seed, **settings)
        for name in [] if recipe.finetune else [view] if view else self.samples.views:
            embed(list(self.samples.pictures[name].values()), recipe.backbone, self.size)  # once, before folds fan out
        tasks = [
            {"samples": self.samples, "fold": f, "recipe": recipe, **({"view": view} if view else {})}
            for f in self.folds
        ]
        return grid(fit, tasks, f"{fit.__name__} {view or ''}")


def load_study(
    data: str | None, seed: int, folds: int, image_size: int | None, chip_step: int = 1, bands: BandChoice = None
) -> Study:
    """`data` is a folder or manifest, or None for every `chip_step`-th chip of the embedded set."""
    dataset = read_views(data, as_in_paper=True) if data else load_embedded(chip_step)
    if dataset.paths.shape[1] < 2:
        raise InputError(f"{data} has only the view {listing(dataset.paths)}. The study needs two or more.")
    whole = dataset.paths.notna().all(axis=1)
    if not whole.any():
        raise InputError(f"No sample of {data} has every view. Images are paired by their file's name.")
    if not whole.all():
        dataset.notes.append(
            f"{(~whole).sum()} samples lack a view. The paper's protocol cannot use them; `mvmiss fit` does."
        )
    samples = prepare(dataset.X[whole], dataset.y[whole], bands=bands)
    if dataset.parts is None:
        splits = make_folds(samples.y, samples.groups, seed)
    else:
        splits = [given_fold(roles.to_numpy(), samples.groups) for _, roles in dataset.parts[whole].items()]
        dataset.notes.append(
            "The folds came with the data. An image that two parts share counts only in the later one."
        )
    if not 1 <= folds <= 5:
        raise InputError(f"folds must be from 1 to 5, not {folds}.")
    return Study(dataset, samples, splits[:folds], image_size or samples.side, seed, bands)

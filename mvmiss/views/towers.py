"""One tower per view, trained so that images of one class lie close whatever their view."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.functional import normalize, softplus

from mvmiss.cache import cached, key_of
from mvmiss.compute import device, seeded
from mvmiss.views.fusion import mean_average_precision, retrieve
from mvmiss.views.samples import Samples
from mvmiss.views.splits import Fold
from mvmiss.views.training import Recipe, encoder, evaluate, train


class Towers(NamedTuple):
    embeddings: dict[str, np.ndarray]
    """Per view, a unit vector for every sample."""
    history: list[tuple[float, float]]


def triplet_loss(first: Tensor, second: Tensor, gamma: float = 10.0) -> Tensor:
    """The weighted soft-margin triplet loss ln(1 + exp(γ(d_ap − d_an))), with d = 2(1 − F₁F₂ᵀ) (Eqs. 1 and 2).

    Row i of both batches is of class i. Every other row is a negative, and each side is the anchor in turn.
    """
    distances = 2 * (1 - first @ second.T)
    margins = distances.diagonal()[:, None] - torch.stack([distances, distances.T])
    return softplus(gamma * margins[:, ~torch.eye(len(first), dtype=torch.bool)]).mean()


@cached
def fit_towers(samples: Samples, fold: Fold, recipe: Recipe) -> Towers:
    """Keep the epoch with the best mAP@10 within the validation set. With N views, the query is the mean of some."""
    views, y = samples.views, samples.y
    by_class = [fold.train[y[fold.train] == label] for label in np.unique(y[fold.train])]
    with seeded(recipe.seed):
        encoders = [encoder(samples, view, fold.train, recipe) for view in views]
        tops = [nn.Linear(e.width, recipe.projection) if recipe.projection else nn.Identity() for e in encoders]
        towers = nn.ModuleList(map(nn.Sequential, encoders, tops)).to(device())

        def losses(rng: np.random.Generator) -> Iterator[Tensor]:
            for _ in range(len(fold.train) // len(by_class)):
                # Each view draws its own image of a class: at test time the true partner is never there.
                outputs = [tower(np.array([rows[rng.integers(len(rows))] for rows in by_class])) for tower in towers]
                target, *others = (normalize(outputs[i]) for i in rng.permutation(len(views)))
                yield triplet_loss(normalize(torch.stack(others[: rng.integers(len(others)) + 1]).sum(0)), target)

        def embed(rows: np.ndarray) -> dict[str, np.ndarray]:
            return {
                view: normalize(evaluate(tower, rows)).cpu().numpy() for view, tower in zip(views, towers, strict=True)
            }

        def judge() -> float:
            vectors, rows = embed(fold.validation), np.arange(len(fold.validation))
            labels, groups = y[fold.validation], samples.groups[fold.validation]
            found = [retrieve(vectors, [v for v in views if v != lost], lost, rows, rows, groups, 10) for lost in views]
            return float(
                np.mean([mean_average_precision((labels[f] == labels[:, None]) & (f >= 0), 10) for f in found])
            )

        optimiser = torch.optim.Adam(
            towers.parameters(), recipe.learning_rate, weight_decay=recipe.weight_decay, fused=True
        )
        history = train(towers, optimiser, losses, judge, recipe, key_of(fit_towers, samples, fold, recipe))
        return Towers(embed(np.arange(len(y))), history)

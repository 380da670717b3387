"""The paper's two baselines from the literature."""

from collections.abc import Iterator, Sequence
from functools import partial

import numpy as np
import torch
from scipy.linalg import svd
from torch import Tensor, nn
from torch.nn.functional import cross_entropy

from mvmiss.cache import cached, key_of
from mvmiss.compute import device, seeded
from mvmiss.views.samples import Samples
from mvmiss.views.splits import Fold, view_sets
from mvmiss.views.training import Recipe, encoder, evaluate, sgd, shuffled, train


class EmbraceNet(nn.Module):
    """Dock each view to 256 features, and draw each feature from one available view (Choi & Lee 2019).

    Half the training samples lose views at random. At test time the draw is replaced by its expectation.
    """

    def __init__(self, encoders: dict[str, nn.Module], classes: int, width: int = 256) -> None:
        super().__init__()
        self.views = list(encoders)
        self.docks = nn.ModuleList(nn.Sequential(e, nn.Linear(e.width, width), nn.ReLU()) for e in encoders.values())  # type: ignore[arg-type]
        self.head = nn.Linear(width, classes)

    def forward(self, rows: np.ndarray, at_hand: Sequence[str]) -> Tensor:
        docked = torch.stack([self.docks[self.views.index(view)](rows) for view in at_hand], 1)
        if not self.training:
            return self.head(docked.mean(1))
        luck = torch.rand(docked.shape[:2], device=docked.device)
        kept = (luck > 0.5) | (luck == luck.amax(1, keepdim=True)) | (torch.rand_like(luck[:, :1]) < 0.5)
        drawn = torch.multinomial(kept.float(), docked.shape[2], replacement=True)
        return self.head(docked.gather(1, drawn[:, None])[:, 0])


@cached
def fit_embracenet(samples: Samples, fold: Fold, recipe: Recipe) -> dict[tuple[str, ...], np.ndarray]:
    """Class scores of every sample, for each set of views at hand."""
    targets, sets = torch.from_numpy(samples.y).to(device()), view_sets(samples.views)
    with seeded(recipe.seed):
        model = EmbraceNet({v: encoder(samples, v, fold.train, recipe) for v in samples.views}, len(samples.classes))
        model.to(device())

        def losses(rng: np.random.Generator) -> Iterator[Tensor]:
            for rows in shuffled(fold.train, recipe.batch, rng):
                yield cross_entropy(model(rows, samples.views), targets[rows])

        def judge() -> float:
            logits = [evaluate(partial(model, at_hand=views), fold.validation) for views in sets[:-1]]
            return -float(cross_entropy(torch.cat(logits), targets[fold.validation].repeat(len(logits))))

        train(model, sgd(model, recipe), losses, judge, recipe, key_of(fit_embracenet, samples, fold, recipe))
    rows = np.arange(len(targets))
    return {views: evaluate(partial(model, at_hand=views), rows).softmax(1).cpu().numpy() for views in sets}


def cca(first: np.ndarray, second: np.ndarray, train: np.ndarray, components: int) -> tuple[np.ndarray, np.ndarray]:
    """Both sides in their canonical space, each direction weighted by its correlation (as in Srivastava et al. 2019).

    On whitened data the canonical directions are the singular vectors of the cross-covariance.
    """

    def whitened(features: np.ndarray) -> np.ndarray:
        centred = features - features[train].mean(0)
        _, spread, axes = svd(centred[train], full_matrices=False)
        return centred @ axes.T / (spread + 1e-3 * spread[0] + 1e-12)

    first, second = whitened(first), whitened(second)
    left, correlations, right = svd(first[train].T @ second[train], full_matrices=False)
    return (first @ left * correlations)[:, :components], (second @ right.T * correlations)[:, :components]

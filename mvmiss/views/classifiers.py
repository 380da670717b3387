"""One classifier per view."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import torch
from sklearn.decomposition import PCA
from torch import Tensor, nn
from torch.nn.functional import cross_entropy

from mvmiss.cache import cached, key_of
from mvmiss.compute import device, seeded
from mvmiss.views.samples import Samples
from mvmiss.views.splits import Fold
from mvmiss.views.training import Recipe, encoder, evaluate, sgd, shuffled, train


class Classified(NamedTuple):
    scores: np.ndarray
    """Samples × classes. A gallery's scores are looked up here, not computed for each query."""
    components: np.ndarray
    """The leading principal components of the last hidden layer, whitened on the training rows, for CCA."""
    history: list[tuple[float, float]]


@cached
def fit_classifier(samples: Samples, fold: Fold, view: str, recipe: Recipe) -> Classified:
    """A backbone and a linear layer, trained by SGD and stopped early on the validation loss."""
    targets = torch.from_numpy(samples.y).to(device())
    with seeded(recipe.seed):
        body = encoder(samples, view, fold.train, recipe)
        head = nn.Linear(body.width, len(samples.classes))
        nn.init.zeros_(head.weight)
        model = nn.Sequential(body, head).to(device())

        def losses(rng: np.random.Generator) -> Iterator[Tensor]:
            return (cross_entropy(model(rows), targets[rows]) for rows in shuffled(fold.train, recipe.batch, rng))

        def judge() -> float:
            return -float(cross_entropy(evaluate(model, fold.validation), targets[fold.validation]))

        history = train(
            model, sgd(model, recipe), losses, judge, recipe, key_of(fit_classifier, samples, fold, view, recipe)
        )
    hidden = evaluate(body, np.arange(len(targets)))
    scores, features = head(hidden).detach().softmax(1).cpu().numpy(), hidden.cpu().numpy()
    pca = PCA(min(128, len(fold.train) - 1, body.width), whiten=True, svd_solver="randomized", random_state=recipe.seed)
    return Classified(scores, pca.fit(features[fold.train]).transform(features), history)

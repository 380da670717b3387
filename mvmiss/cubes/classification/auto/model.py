"""Two opinions on each pixel: from its features alone, and with the labels nearby. Validation weighs them."""

from functools import partial

import numpy as np
from scipy import ndimage

from mvmiss.base.parallel import in_threads, run_all
from mvmiss.base.progress import progress
from mvmiss.cubes.classification.auto.evidence import ANYWHERE, NEARBY, Discriminants, Examples, KernelRidge
from mvmiss.cubes.classification.auto.features import Smoother
from mvmiss.cubes.classification.auto.graph import EdgeScale, adjacency, walk
from mvmiss.cubes.classification.components import Components
from mvmiss.cubes.classification.labelled import Labelled, Trial
from mvmiss.cubes.classification.scene import Scene, Tile, surroundings

EXAMPLES, LEAST_PER_CLASS = 1600, 20  # more examples change little, as the walk still sees every label
LINEAR_SHARE = 0.3  # of the first opinion; the discriminants carry further, to fields unlike any example
PULL = 4e-3  # of the evidence against the neighbours: a walk then covers about 13 pixels before it ends
PRIOR_POWER = 0.6  # examples are balanced, so the classes' shares of the scene are partly put back
CLASS_EDGES, CLASS_EDGE_GAIN = EdgeScale(sharpness=1.5, power=0.6), 1.7  # about the weights of the image's own edges
MIXING = 0.7  # pixels; a sensor's blur, so that a field's mixed rim goes with it while a line of one pixel stays


class AutoModel:
    opinions = 2

    def __init__(
        self, components: Components, scene: Scene, labelled: Labelled, trials: list[Trial], rng: np.random.Generator
    ) -> None:
        sample = scene.sample
        self.smoother, self.components = Smoother(components, sample), len(components.strength)
        usual = self.smoother.features(sample)
        self.mean, deviation = usual.values.mean(0), usual.values.std(0)
        self.deviation = np.maximum(deviation, 1e-4 * deviation.max() + 1e-20)  # a constant feature stays near 0

        chosen = labelled.examples(max(EXAMPLES // labelled.classes, LEAST_PER_CLASS), rng)
        places, targets = labelled.places[chosen], np.eye(labelled.classes, dtype=np.float32)[labelled.codes[chosen]]
        used = {trial: labelled.trains(trial)[chosen] for trial in trials}
        examples = Examples(self._standardised(self._features_at(scene, places)), places, targets, used)
        self.anywhere, self.nearby = (KernelRidge(one, examples, components.strength) for one in (ANYWHERE, NEARBY))
        self.discriminants = {trial: Discriminants(examples, trial) for trial in trials}

        standard, self.priors, self.class_edges = self._standardised(usual.values), {}, {}
        for trial, linear in self.discriminants.items():
            self.priors[trial] = (linear.probabilities(standard).mean(0) + 1e-4) ** PRIOR_POWER
            self.class_edges[trial] = CLASS_EDGES.fitted(linear.contrasts(standard, self.components), usual.pairs)

    def _standardised(self, features: np.ndarray) -> np.ndarray:
        return (features - self.mean) / self.deviation

    def _features_at(self, scene: Scene, places: np.ndarray) -> np.ndarray:
        parts = scene.by_core(places)
        tasks = (partial(_gather, self.smoother, scene.tile_around(places[part]), places[part]) for part in parts)
        found = np.vstack(list(progress(run_all(tasks), "Reading examples", len(parts))))
        return found[np.concatenate(parts).argsort()]

    def scores(
        self, tile: Tile, labelled: Labelled, wanted: dict[Trial, np.ndarray], opinion: int
    ) -> dict[Trial, np.ndarray]:
        features = self._standardised(self.smoother.features(tile).values)
        places = np.argwhere(tile.inside) + np.array([tile.rows.start, tile.columns.start])
        if opinion == 0:
            return self._from_features(features, places, {t: _among(tile.inside, own) for t, own in wanted.items()})
        regressions = self.nearby.probabilities(features, places, list(wanted))
        walks = (
            partial(self._with_nearby_labels, tile, labelled, trial, pixels, features, regressions[trial])
            for trial, pixels in wanted.items()
        )
        return dict(zip(wanted, in_threads(walks), strict=True))

    def _from_features(
        self, features: np.ndarray, places: np.ndarray, wanted: dict[Trial, np.ndarray]
    ) -> dict[Trial, np.ndarray]:
        needed = np.unique(np.concatenate(list(wanted.values())))
        regressions, found = self.anywhere.probabilities(features[needed], places[needed], list(wanted)), {}
        for trial, pixels in wanted.items():
            linear = self.discriminants[trial].probabilities(features[pixels])
            found[trial] = (1 - LINEAR_SHARE) * regressions[trial][
                np.searchsorted(needed, pixels)
            ] + LINEAR_SHARE * linear
        return found

    def _with_nearby_labels(
        self,
        tile: Tile,
        labelled: Labelled,
        trial: Trial,
        pixels: np.ndarray,
        features: np.ndarray,
        regression: np.ndarray,
    ) -> np.ndarray:
        linear, (_, pairs, image_weights) = self.discriminants[trial], self.smoother.features(tile)
        evidence = (regression + linear.probabilities(features)) * self.priors[trial]
        evidence /= evidence.sum(1, keepdims=True)
        class_weights = self.class_edges[trial].weights(linear.contrasts(features, self.components), pairs)
        graph = adjacency(image_weights / 2 + CLASS_EDGE_GAIN * class_weights, pairs, len(features))

        near = surroundings(pixels, tile.inside.shape) & tile.inside
        kept = near[tile.inside]
        ends = np.zeros((*near.shape, labelled.classes), np.float32)
        ends[near] = walk(graph[kept][:, kept], evidence[kept], labelled.training_map(tile, trial)[near], PULL)
        mixed = ndimage.gaussian_filter(ends, MIXING, radius=2, axes=(0, 1)).reshape(near.size, -1)[pixels]
        return mixed / mixed.sum(1, keepdims=True)


def _among(mask: np.ndarray, pixels: np.ndarray) -> np.ndarray:
    """Where these flat indices are in `values[mask]`."""
    return (np.cumsum(mask) - 1)[pixels]


def _gather(smoother: Smoother, tile: Tile, places: np.ndarray) -> np.ndarray:
    return smoother.features(tile).values[_among(tile.inside, tile.positions(places))]

"""From a completed scene and its labels to a class map: choose folds, validate, then classify tile by tile."""

from collections.abc import Iterator
from functools import partial

import numpy as np

from mvmiss.base.errors import InputError, listing
from mvmiss.base.parallel import run_all
from mvmiss.base.progress import progress
from mvmiss.cubes.classification import folds, validation
from mvmiss.cubes.classification.auto.model import AutoModel
from mvmiss.cubes.classification.components import fit_components
from mvmiss.cubes.classification.labelled import FINAL, Labelled
from mvmiss.cubes.classification.paper import Classifier
from mvmiss.cubes.classification.per_pixel import PerPixelModel
from mvmiss.cubes.classification.report import Answers, MapReport
from mvmiss.cubes.classification.scene import Scene, Tile, draw
from mvmiss.cubes.classification.validation import Calibration, Model
from mvmiss.cubes.io.classes import Labels

NOTABLE_SHARE = 0.1  # of the map; a twentieth lies beyond the 95th percentile even under perfect folds
LEAST_FIELDS = 10  # of test labels, for an interval over fields; fewer are cut into cells


class Mapping:
    """`classifier` is None for ours. Nothing here sees test labels."""

    def __init__(self, scene: Scene, labels: Labels, classifier: Classifier | None, report: MapReport, seed: int):
        self.scene, self.labels, self.report, self.rng = scene, labels, report, np.random.default_rng(seed)
        self.numbers = _trainable_classes(scene, labels, report)
        usable = np.where(scene.mapped & np.isin(labels.values, self.numbers), labels.values, 0)
        places = np.argwhere(usable)
        codes, observed = np.searchsorted(self.numbers, usable[*places.T]), scene.observed[*places.T]
        components, fields = fit_components(scene.sample), folds.fields_of(usable)

        to_map = scene.mapped & (usable == 0)
        self.map_distances = np.ones(1)
        if to_map.any():
            self.map_distances = folds.nearest(places[observed], draw(to_map, folds.SAMPLE, self.rng))
        whole = folds.fills_its_fields(scene, components, fields, self.rng)
        self.folds = folds.choose_folds(places, codes, observed, fields[*places.T], self.map_distances, whole, self.rng)
        fold_numbers = self.folds.numbers if self.folds else np.zeros(len(places), int)
        self.labelled = Labelled(places, codes, observed, fold_numbers, self.numbers)

        opinions = PerPixelModel.opinions if classifier else AutoModel.opinions
        trials = validation.trials_for(fold_numbers, opinions) if self.folds else []
        fit = partial(PerPixelModel, classifier) if classifier else partial(AutoModel, components)
        self.model: Model = fit(scene, self.labelled, [FINAL, *trials], self.rng)
        self.candidates = () if classifier else validation.WEIGHTS_BETWEEN_FIELDS if whole else validation.WEIGHTS
        self.weights = np.array([1.0] if classifier else [1.0, 0.0])  # nearby labels count only once validated
        self.calibration: Calibration | None = None
        if self.folds:
            self._validate(self.folds, trials)
        else:
            report.trial = (
                "No accuracy and no confidence can be given: under two classes have labels in more than one field, so "
                "nothing can be held out that resembles the rest of the map. Label each class in further places."
            )
        report.nearby_weight = None if classifier else float(self.weights[1])

    def _validate(self, chosen: folds.Folds, trials: list[tuple[int, ...]]) -> None:
        labelled = self.labelled
        tested = validation.tested_pixels(labelled.places, chosen.testable, self.rng)
        held_out = validation.hold_out(self.scene, self.model, labelled, tested, trials)
        outer = [own for trial, own in held_out.items() if len(trial) == 1]
        self.weights = validation.choose_weights(outer, labelled.codes, chosen.groups, self.candidates)

        tested, scores = validation.nested_scores(held_out, labelled, chosen.groups, self.candidates)
        truth, mapped = self.numbers[labelled.codes[tested]], self.numbers[scores.argmax(1)]
        control = np.empty_like(truth)
        for fold in np.unique(labelled.folds[tested]):
            own = labelled.folds[tested] == fold
            control[own] = self.numbers[labelled.nearest_class(labelled.places[tested[own]], (fold,))]
        observed, groups = labelled.observed[tested], chosen.groups[tested]
        self.calibration = Calibration(scores, observed, truth == mapped, len(np.unique(groups)))
        self.report.assess(Answers(truth, mapped, control, observed, groups), self.labels.names)
        self.report.trial = _describe(chosen, self.map_distances, truth == mapped)

    def classify(self) -> tuple[np.ndarray, np.ndarray]:
        """The class of every pixel that has values, and the confidence in it."""
        classes = np.zeros(self.scene.frame, self.numbers.dtype)
        confidence = np.full(self.scene.frame, np.nan, np.float32)
        cores = self.scene.cores(self.scene.mapped)
        results = progress(run_all(self._tasks(cores)), "Classifying tiles", len(cores))
        for core, scores in zip(cores, results, strict=True):
            mapped = self.scene.mapped[core]
            classes[core][mapped] = self.numbers[scores.argmax(1)]
            if self.calibration:
                confidence[core][mapped] = self.calibration.confidence(scores, self.scene.observed[core][mapped])
        return classes, confidence

    def _tasks(self, cores: list[tuple[slice, slice]]) -> Iterator["partial[np.ndarray]"]:
        for rows, columns in cores:
            places = np.argwhere(self.scene.mapped[rows, columns]) + np.array([rows.start, columns.start])
            tile = self.scene.tile_around(places)
            yield partial(_blend, self.model, self.weights, tile, self.labelled.within(tile), tile.positions(places))

    def test(self, classes: np.ndarray, test: Labels) -> None:
        """Put the accuracy on independent labels, numbered as the training labels are, in the report."""
        report, given = self.report, test.values > 0
        shared, empty = given & (self.labels.values > 0), given & (classes == 0)
        for pixels, what in ((shared, "are also training labels"), (empty & ~shared, "lie where the scene is empty")):
            if pixels.any():
                report.notes.append(f"Left out {np.count_nonzero(pixels):,} test pixels that {what}.")
        places = np.argwhere(given & ~shared & ~empty)
        if len(places) == 0:
            raise InputError(f"No test label of {test.name} lies on the scene and apart from the training labels.")
        if report.accuracy is not None:
            report.notes.append(f"Cross-validation on the training labels gave an accuracy of {report.accuracy:.3f}.")
        groups = folds.fields_of(test.values)[*places.T]
        if len(np.unique(groups)) < LEAST_FIELDS:
            groups = np.ravel_multi_index(tuple(places.T // validation.CELL), classes.shape)
        control = self.numbers[self.labelled.nearest_class(places, FINAL)]
        answers = Answers(test.values[*places.T], classes[*places.T], control, self.scene.observed[*places.T], groups)
        report.assess(answers, test.names)
        report.trial = f"Tested on {len(places):,} pixels of {test.name}."


def _describe(chosen: folds.Folds, map_distances: np.ndarray, right: np.ndarray) -> str:
    """What the figures were measured on, and what they do not cover."""
    sentences = [
        f"Cross-validated on {len(right):,} labelled pixels, holding out {chosen.unit}. Their median distance from a "
        f"training label is {np.median(chosen.distances):.0f} pixels, and the map's {np.median(map_distances):.0f}."
    ]
    reach = np.quantile(chosen.distances, 0.95)
    if (further := np.mean(map_distances > reach)) >= NOTABLE_SHARE:
        sentences.append(
            f"The figures do not cover the {further:.0%} of the map that is over {reach:.0f} pixels from any label."
        )
    if not chosen.testable.all():
        sentences.append(
            f"{1 - chosen.testable.mean():.0%} of the labels cannot be tested, as no other fold has their class. "
            f"If they were all wrong, the overall accuracy would be {right.mean() * chosen.testable.mean():.3f}."
        )
    return " ".join(sentences)


def _blend(model: Model, weights: np.ndarray, tile: Tile, labelled: Labelled, pixels: np.ndarray) -> np.ndarray:
    scores = np.zeros((len(pixels), labelled.classes), np.float32)
    for opinion in np.flatnonzero(weights).tolist():
        scores += weights[opinion] * model.scores(tile, labelled, {FINAL: pixels}, opinion)[FINAL]
    return scores


def _trainable_classes(scene: Scene, labels: Labels, report: MapReport) -> np.ndarray:
    given = labels.values > 0
    if empty := np.count_nonzero(given & ~scene.mapped):
        report.notes.append(f"Left out {empty:,} labelled pixels in the scene's empty border.")
    numbers = np.unique(labels.values[given & scene.observed])
    if len(numbers) < 2:
        found = f"only one class, {labels.names[numbers[0]]}," if len(numbers) else "no label"
        raise InputError(f"There is {found} on the scene's observed pixels in {labels.name}. A map needs two classes.")
    if filled := np.count_nonzero(np.isin(labels.values, numbers) & scene.mapped & ~scene.observed):
        report.notes.append(f"{filled:,} labelled pixels have no observation, and are not trained on.")
    if lost := [name for number, name in labels.names.items() if number not in numbers]:
        report.notes.append(f"Not in the map, as they have no label on an observed pixel: {listing(lost, 255)}.")
    return numbers

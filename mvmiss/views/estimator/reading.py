"""What a fitted model's views say of new samples, and whether those samples are what the model expects."""

from dataclasses import dataclass

import numpy as np

from mvmiss.views.data.checking import Kind
from mvmiss.views.estimator import novelty
from mvmiss.views.estimator.description import Description
from mvmiss.views.estimator.evidence import Combiner, Evidence
from mvmiss.views.estimator.novelty import UNFAMILIAR
from mvmiss.views.estimator.view_model import ViewModel

FEWEST_FOR_WARNING = 3  # unfamiliar samples, as well as most of a view's; one or two may be so by chance


@dataclass
class Reading:
    evidence: Evidence
    novelties: np.ndarray
    """Views × samples."""
    points: np.ndarray
    """Views × samples × dimensions of the shared space. Without one, views meet in their class scores."""
    doubts: list[str]

    @property
    def novelty(self) -> np.ndarray:
        return novelty.of_sample(np.where(self.evidence.present, self.novelties, np.nan))

    def only(self, rows: np.ndarray, views: np.ndarray) -> "Reading":
        return Reading(self.evidence.only(rows, views), self.novelties[:, rows], self.points[:, rows], self.doubts)

    def probabilities(self, combiner: Combiner) -> np.ndarray:
        return novelty.humbled(np.exp(combiner.log_scores(self.evidence)), self.novelty)


def read(
    models: dict[str, ViewModel], kinds: dict[str, Kind], seen: dict[str, tuple[np.ndarray, Description]], count: int
) -> Reading:
    """`seen` has the rows and the description of each view that any of the `count` samples has."""
    views, found, points, doubts = list(models), {}, {}, []
    novelties = np.full((len(views), count), np.nan)
    for view, (rows, described) in seen.items():
        logs, own, points[view] = models[view].read(described)
        found[view] = rows, logs
        twins = [other for other in views if other != view and kinds[other][:2] == kinds[view][:2]]
        as_others = {other: _novelty_as(models[other], described, kinds[other] == kinds[view]) for other in twins}
        for theirs in as_others.values():  # an image that is much more like another view's is out of place
            own = np.where(theirs < UNFAMILIAR, np.maximum(own, own - theirs), own)
        novelties[views.index(view), rows] = own
        if cause := _likely_cause(models[view], described, own, as_others):
            flagged = np.count_nonzero(own > UNFAMILIAR)
            doubts.append(f"{flagged} of {len(rows)} samples of the view {view} are unlike the training data: {cause}")
    first = models[views[0]]
    classes = len(first.head.bias)
    all_points = np.zeros(
        (len(views), count, first.projection.matrix.shape[1] if first.projection else classes), np.float16
    )
    for view, (rows, _) in seen.items():
        all_points[views.index(view), rows] = points[view]
    return Reading(Evidence.of(views, (count, classes), found), novelties, all_points, doubts)


def _novelty_as(other: ViewModel, seen: Description, same_scale: bool) -> np.ndarray:
    """A network's features serve another view's model only if they were taken on that view's scale."""
    if other.familiarity and other.kernel and not same_scale:
        return other.familiarity.by_statistics(seen, other.kernel)
    return other.read(seen)[1]


def _likely_cause(model: ViewModel, seen: Description, own: np.ndarray, as_others: dict[str, np.ndarray]) -> str | None:
    is_flagged = own > UNFAMILIAR
    if model.familiarity is None or is_flagged.mean() <= 0.5:
        return None
    for other, theirs in as_others.items():
        if is_flagged.sum() >= FEWEST_FOR_WARNING and np.mean(theirs < UNFAMILIAR) > 0.5:
            return f"they look like the view {other}. Are the two swapped?"
    if model.familiarity.in_other_units(seen).mean() > 0.5:
        size, usual = np.median(novelty.level(seen)), np.sqrt(model.familiarity.levels.prod())
        return f"their values are about {size:.2g} in size, and {usual:.2g} in training. Are they in other units?"
    if is_flagged.sum() >= FEWEST_FOR_WARNING:
        return "are they from another sensor, in another order of bands, or of other classes?"
    return None

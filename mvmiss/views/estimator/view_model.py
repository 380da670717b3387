"""All that is learnt of one view."""

from dataclasses import dataclass

import numpy as np
from scipy.special import log_softmax

from mvmiss.views.estimator.description import Description
from mvmiss.views.estimator.evidence import centred
from mvmiss.views.estimator.heads import Head, misfit
from mvmiss.views.estimator.novelty import Familiarity
from mvmiss.views.estimator.space import Projection
from mvmiss.views.estimator.tabular import Forest, Kernel


@dataclass
class ViewModel:
    """A model of format 1 has only the head."""

    head: Head
    kernel: Kernel | None = None
    forest: Forest | None = None
    familiarity: Familiarity | None = None
    projection: Projection | None = None

    def read(self, described: Description) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Log class scores, novelty, and the points in the shared space."""
        seen = described.with_kernel(self.kernel)
        linear = self.head.scores(seen.features)
        votes = self.head.amounts[1] * self.forest.votes(seen.table, linear.shape[1]) if self.forest else 0
        novelty = np.full(len(linear), np.nan)
        if self.familiarity and self.kernel:
            novelty = self.familiarity.novelty(seen, self.kernel, misfit(linear / self.head.amounts[0]))
        logs = log_softmax(linear + votes, axis=1)
        return logs, novelty, self.projection.points(seen.features) if self.projection else centred(logs)

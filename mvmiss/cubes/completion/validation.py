"""Observed entries that are held out to judge a method on scattered gaps."""

import numpy as np

HELD_SHARE = 0.04  # small, as the fit goes without them until its last round
MOST_HELD = 8000  # their mean square is then known to a few percent, and a change in it much better


def hold_out(
    observed: np.ndarray, rng: np.random.Generator, share: float = HELD_SHARE, along: tuple[int, ...] = ()
) -> np.ndarray:
    """Flat indices of observed entries to set aside, from bands that keep at least as many.

    They are whole lines `along` the axes that the real gaps run along, so that the trial resembles the task.
    """
    bands = observed.shape[2]
    lines = observed.any(along, keepdims=True) if along else observed
    units = np.flatnonzero(lines)
    chosen = rng.choice(units, min(int(share * len(units)), MOST_HELD), replace=False)
    if along:
        picked = np.zeros(lines.shape, bool)
        picked.flat[chosen] = True
        chosen = np.flatnonzero(picked & observed)
    can_spare = observed.sum((0, 1)) > 2 * np.bincount(chosen % bands, minlength=bands)
    return np.sort(chosen[can_spare[chosen % bands]])

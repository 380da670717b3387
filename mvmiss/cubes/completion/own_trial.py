"""A trial that users run themselves, to compare methods on their own scene."""

import numpy as np
from numpy.typing import ArrayLike

from mvmiss.base.devices import Seed, as_seed
from mvmiss.base.errors import InputError
from mvmiss.cubes.completion import gaps, validation
from mvmiss.cubes.completion.methods.auto import trial
from mvmiss.cubes.completion.methods.auto.steps import Tile
from mvmiss.cubes.completion.survey import Survey
from mvmiss.cubes.cube import EVERYTHING, Cube
from mvmiss.cubes.io.nodata import measurements
from mvmiss.cubes.io.read import wrap


def copy_gaps(cube: Cube | ArrayLike, seed: Seed = 0) -> np.ndarray:
    """Observed entries that lie as the cube's own gaps do. Hide them, and any method can be scored on them.

    Parameters
    ----------
    cube : Cube or array_like
        Rows × columns × bands, with NaN where missing. Its empty border and its empty bands are no gaps.
    seed : int, generator or None
        Each gives another copy.

    Returns
    -------
    ndarray of bool
        True for the entries to hide.

    Examples
    --------
    >>> import numpy as np, mvmiss
    >>> cube = np.ones((30, 30, 4))
    >>> cube[:, 10:12] = np.nan
    >>> hidden = mvmiss.copy_gaps(cube)
    >>> int(hidden.all((0, 2)).sum()), int(hidden.any((0, 2)).sum())
    (2, 2)
    """
    source, rng = wrap(cube, None), np.random.default_rng(as_seed(seed))
    survey = Survey(source)
    if not survey.counts.any():
        raise InputError("The cube has no observed entry to hide.")
    live, border = survey.counts > 0, gaps.border(survey.seen, source.masked)
    tile = Tile(measurements(source, EVERYTHING)[..., live], survey.is_sparse, border)
    observed, shaped = ~np.isnan(tile.cube), tile.shaped_gaps()
    hidden = trial.shifted_copy(shaped & ~border[..., None], ~shaped, rng) & observed
    if (~observed & ~shaped).any():
        hidden.flat[validation.hold_out(observed, rng, along=gaps.long_axes(observed, shaped))] = True
    if not hidden.any():
        raise InputError("The cube has no gaps to copy, or too few observations to hide any.")
    result = np.zeros(source.shape, bool)
    result[..., live] = hidden
    return result

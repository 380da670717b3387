"""Bands that hold only noise. They would take the subspace's places, and steer every choice by their loudness."""

import numpy as np

PER_CELL = 2  # observations of a band in a cell, on average; larger cells would blur fine ground into noise
STRUCTURED = 0.2  # the correlation within cells that the scene's better bands need, for a lack of it to mean anything
FAINT = 0.05  # a correlation that is of no use even if it is real
RELATED = 0.3  # the correlation with a band nearby in the spectrum that makes a band worth filling
ENOUGH, RUN = 6000, 14  # observations, which give a correlation to about .01; and rows that are kept together
TAILS = 0.02  # the share clipped at each end, so that a few corrupt pixels do not pass for noise


def junk_bands(sample: np.ndarray) -> np.ndarray:
    """True for bands that resemble neither themselves a few pixels away, nor the bands beside them."""
    sample = _enough_of(sample)
    observed = ~np.isnan(sample)
    scores = _standard_scores(sample, observed)
    side = max(2, round((PER_CELL / observed[observed.any(2)].mean()) ** 0.5))
    counts, sums, squares = (_per_cell(part, side) for part in (observed, scores, np.square(scores)))
    pairs = np.maximum((counts * (counts - 1)).sum(0), 1)
    correlation = (np.square(sums) - squares).sum(0) / pairs
    standard_error = np.sqrt(2 / pairs)
    usual = np.quantile(correlation, 0.75)
    if usual < STRUCTURED:
        return np.zeros(len(correlation), bool)
    junk = (correlation < FAINT + 3 * standard_error) & (correlation + 2 * standard_error < usual / 2)
    if not junk.any():
        return junk
    deviations = np.sqrt(np.nansum(np.square(sample - _mean(sample, observed)), (0, 1)) / observed.sum((0, 1)).clip(1))
    is_loud = deviations > np.quantile(deviations[correlation >= usual / 2], 0.75)
    junk &= is_loud | (correlation + 2 * standard_error < FAINT)  # a quiet band does little harm, and needs more proof
    junk &= scores.any((0, 1))
    for band in np.flatnonzero(junk):
        beside = [other for other in range(band - 2, band + 3) if other != band and 0 <= other < len(junk)]
        shared = np.maximum((observed[..., [band]] & observed[..., beside]).sum((0, 1)), 1)
        likeness = np.abs((scores[..., [band]] * scores[..., beside]).sum((0, 1))) / shared
        junk[band] = (likeness < np.maximum(RELATED, 5 / np.sqrt(shared))).all()
    return junk


def _enough_of(sample: np.ndarray) -> np.ndarray:
    """Evenly spaced runs of rows, which hold about ENOUGH observations of a band."""
    step = max(1, np.count_nonzero(~np.isnan(sample)) // (ENOUGH * sample.shape[2]))
    return sample[np.arange(len(sample)) // RUN % step == 0]


def _mean(sample: np.ndarray, observed: np.ndarray) -> np.ndarray:
    return np.nansum(sample, (0, 1), float) / observed.sum((0, 1)).clip(1)


def _standard_scores(sample: np.ndarray, observed: np.ndarray) -> np.ndarray:
    """0 where missing, and throughout a constant band."""
    counts = np.maximum(observed.sum((0, 1)), 1)
    ordered = np.sort(sample.reshape(-1, len(counts)).T)
    ends = (ordered[np.arange(len(counts)), (share * counts).astype(int)] for share in (TAILS, 1 - TAILS))
    low, high = map(np.nan_to_num, ends)
    above_low = np.fmin(np.fmax(sample, low), high) - low  # which is 0 where missing
    scores = (above_low / np.where(high > low, high - low, 1)).astype(np.float32, copy=False)
    scores -= observed * (scores.sum((0, 1)) / counts).astype(np.float32)
    return scores / np.sqrt(np.square(scores).sum((0, 1)) / counts + 1e-30).astype(np.float32)


def _per_cell(planes: np.ndarray, side: int) -> np.ndarray:
    down, across = (max(1, length // side) for length in planes.shape[:2])
    whole = planes[: down * side, : across * side]
    cells = whole.reshape(down, len(whole) // down, across, -1, planes.shape[2])
    return cells.sum(1, dtype=np.float32).sum(2).reshape(-1, planes.shape[2])

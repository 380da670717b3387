"""The trial: shifted copies of the real gaps are hidden and filled, to weigh the candidates and learn their error."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy import ndimage
from scipy.optimize import lsq_linear, minimize

FEWEST_COPIES, MOST_COPIES = 2, 6  # one meets too little of the scene, and often understates the error
REGIONS_WANTED = 600  # that the copies of holes should meet together
SHIFTS_TRIED = 30  # for each copy
LEAST_COVERED, MOST_REPEATS = 0.05, 200  # a copy repeats rare gaps until they cover this share of the pixels
MOST_HIDDEN = 0.4  # of a band's observations; the rest must teach the fill nearly as well as all would
MOST_PIXELS = 20_000  # of one band in one copy; more would cost time and teach little
LEAST_JUDGED, MOST_JUDGED = 20, 30_000  # entries: in all, and of one copy
RIDGE = 0.02  # of each candidate's energy; candidates are much alike, and their weights would cancel
WEIGHT_RANGE = -0.5, 1.0  # more would extrapolate from the trial's ground to other ground
LOUDEST = 30.0  # times the mean; a larger squared error counts as this much in the weights
OTHER_GROUND = 0.15  # the relative error of a variance that comes of the gaps' lying on other ground than the copies
REGION = 16  # pixels a side; errors further apart count as independent


@dataclass
class Proposal:
    """A first fill of some pixels, and the changes that other candidates would make to it."""

    pixels: np.ndarray
    """Flat indices."""
    first: np.ndarray
    """Pixels × bands."""
    changes: np.ndarray
    """Candidates × pixels × components."""
    basis: np.ndarray | None
    """Components × bands, or None if the components are the bands."""
    situations: np.ndarray
    """Pixels × situations, adding up to 1. Each situation, such as the rim of a hole, has its own weights."""
    evidence: np.ndarray
    """Pixels × positive quantities that tell how large the error will be."""

    def blend(self, weights: np.ndarray) -> np.ndarray:
        shares = (self.situations @ weights.reshape(self.situations.shape[1], -1)).astype(np.float32)
        change = np.einsum("pk,kpc->pc", shares, self.changes)
        return self.first + (change if self.basis is None else change @ self.basis)


class Record(NamedTuple):
    """A row for each judged entry."""

    errors: np.ndarray
    terms: np.ndarray
    evidence: np.ndarray
    regions: np.ndarray
    bands: np.ndarray


@dataclass
class Lesson:
    """What a trial has taught."""

    weights: np.ndarray
    exponents: np.ndarray
    """The variance is a product of powers of the evidence."""
    typical: np.ndarray
    limits: np.ndarray
    """The evidence's range in the trial, beyond which the powers are not trusted."""
    factor: float
    standard_error: float
    """Of a mean squared error, relative to it."""

    def variance(self, evidence: np.ndarray) -> np.ndarray:
        known = np.clip(evidence, *self.limits)
        beyond = np.maximum(evidence[:, 0] / known[:, 0], 1)  # the first is itself a variance, and counts in full
        return self.factor * beyond * np.exp(np.log(known / self.typical) @ self.exponents)


def copies_needed(gaps: np.ndarray) -> int:
    """An even number, for two cores. Gaps in single bands all over the tile already give many independent errors."""
    row, column = np.nonzero(gaps.any(2))
    regions = len(np.unique(row // REGION * gaps.shape[1] + column // REGION))
    if not gaps.all(2).any() and regions * REGION**2 >= gaps[..., 0].size:
        return FEWEST_COPIES
    return min(MOST_COPIES, 2 * -(-REGIONS_WANTED // (2 * regions)))


def shifted_copy(gaps: np.ndarray, known: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """The known entries under a copy of the gaps. The holes and the other gaps each get their own shift."""
    holes, hidden = np.atleast_3d(gaps.all(2)), np.zeros_like(known)
    if holes.any():
        hidden |= _shifted(holes, np.atleast_3d(known.any(2)), rng) & known
    if (others := gaps & ~holes).any():
        hidden |= _shifted(others, known, rng)
    return hidden


def _shifted(gaps: np.ndarray, known: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    frame, pixels = known.shape[:2], gaps.any(2)
    repeats = min(MOST_REPEATS, int(LEAST_COVERED / pixels.mean()))
    if repeats > 1:
        row, column, band = np.nonzero(gaps)
        down, right = rng.integers(0, frame, (repeats, 2)).T[..., None]
        moved = np.zeros_like(gaps)
        moved[(row + down) % frame[0], (column + right) % frame[1], band] = True
        return _cut_back(moved & known, known, rng)
    worst = np.argsort(-gaps.sum((0, 1)), kind="stable")[:4]
    shifts = rng.integers(0, frame, (SHIFTS_TRIED, 2))
    moved, ground = gaps[..., worst], known[..., worst]
    covered = [np.count_nonzero(np.roll(moved, shift, (0, 1)) & ground) for shift in shifts]
    # Any shift that covers nearly as much as the best will do: the best itself would always be much the same.
    shift = shifts[np.argmax(covered >= 0.9 * np.max(covered))]
    return _cut_back(np.roll(gaps, shift, (0, 1)) & known, known, rng)


def _cut_back(hidden: np.ndarray, known: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """A copy that hides too much keeps only some of its pieces. A random line cuts one that is too large in two."""
    counts = known.sum((0, 1))
    band = (hidden.sum((0, 1)) / np.maximum(counts, 1)).argmax()
    plane, most = hidden[..., band], min(MOST_HIDDEN * counts[band], MOST_PIXELS)
    if plane.sum() <= most:
        return hidden
    pieces = 2 * ndimage.label(plane)[0]
    if np.bincount(pieces[plane]).max() > MOST_HIDDEN * counts[band]:
        along = np.tensordot(rng.normal(size=2), np.indices(plane.shape), 1)
        pieces += along <= np.median(along[plane])
    order = rng.permutation(np.unique(pieces[plane]))
    total = np.bincount(pieces[plane])[order].cumsum()
    hidden = hidden & ~np.isin(pieces, order[max(1, np.count_nonzero(total <= most)) :])[..., None]
    return hidden & (hidden.sum((0, 1)) < counts)


def fitted_to(gaps: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
    """Another tile's gaps in a frame that may be a few pixels larger or smaller."""
    more = np.maximum(np.subtract(shape, gaps.shape), 0)
    return np.pad(gaps, [(0, length) for length in more], "edge")[: shape[0], : shape[1]]


def record(proposal: Proposal, truth: np.ndarray, judged: np.ndarray, rng: np.random.Generator) -> Record:
    """How the proposal fares on the entries that are `judged`."""
    width, bands = truth.shape[1:]
    entries = np.flatnonzero(judged.reshape(-1, bands)[proposal.pixels])
    entries = rng.choice(entries, min(len(entries), MOST_JUDGED), replace=False, shuffle=False)
    at, band = np.divmod(np.sort(entries), bands)
    if proposal.basis is None:
        changes = proposal.changes[:, at, band].T
    else:
        changes = np.einsum("kec,ec->ek", proposal.changes[:, at], proposal.basis.T[band])
    terms = proposal.situations[at, :, None] * changes[:, None]
    row, column = np.divmod(proposal.pixels[at], width)
    errors = truth[row, column, band] - proposal.first[at, band]
    regions = row // REGION * width + column // REGION
    return Record(errors, terms.reshape(len(at), terms.shape[1] * terms.shape[2]), proposal.evidence[at], regions, band)


def learn(records: list[Record]) -> Lesson | None:
    """None where too little could be judged."""
    if sum(len(one.errors) for one in records) < LEAST_JUDGED:
        return None
    errors, terms, evidence, regions, bands = (
        np.concatenate(parts, dtype=float) for parts in zip(*records, strict=True)
    )
    regions = np.unique(regions, return_inverse=True)[1]
    weights = _weights(terms, errors, bands.astype(int))
    squares = np.square(errors - terms @ weights)
    typical = np.exp(np.log(evidence).mean(0))
    limits = np.quantile(evidence, (0.001, 0.999), axis=0)
    exponents = _exponents(np.log(np.clip(evidence, *limits) / typical), squares)
    lesson = Lesson(weights, exponents, typical, limits, 1.0, 0.0)
    expected = lesson.variance(evidence)
    say = np.minimum(1, LOUDEST * np.quantile(expected, 0.9) / expected)
    squares, expected = say * squares, say * expected
    lesson.factor = squares.sum() / expected.sum()
    copies = np.repeat(np.arange(len(records)), [len(one.errors) for one in records])
    excess = squares - lesson.factor * expected
    # Errors go together within a region, and within a whole copy if that is one large hole.
    by_chance = max(np.square(np.bincount(groups, excess)).sum() for groups in (regions, copies))
    # The real gaps vary by chance as a single copy does, and the trial's own chance adds to that.
    of_chance = np.sqrt((1 + len(records)) * by_chance) / (squares.sum() or 1)
    lesson.standard_error = float(np.hypot(of_chance, OTHER_GROUND))
    return lesson


def _weights(terms: np.ndarray, errors: np.ndarray, bands: np.ndarray) -> np.ndarray:
    """Ridge regression, in which neither a few wild entries nor a few noisy bands decide."""
    of_band = np.bincount(bands, np.square(errors)) / np.bincount(bands).clip(1)
    say = 1 / np.sqrt(np.maximum(of_band / (np.square(errors).mean() or 1), 1))[bands]
    terms, errors = terms * say[:, None], errors * say
    loudness = np.square(errors) + np.square(terms).sum(1) / terms.shape[1]
    cap = LOUDEST * loudness.mean() + 1e-300
    weighted = terms * (cap / np.maximum(loudness, cap))[:, None]
    normal = weighted.T @ terms
    # A situation that the trial hardly met keeps the first fill.
    ridge = RIDGE * normal.diagonal() + LEAST_JUDGED * np.square(errors).mean() + 1e-30
    root = np.linalg.cholesky(normal + np.diag(ridge))
    return lsq_linear(root.T, np.linalg.solve(root, weighted.T @ errors), WEIGHT_RANGE, "bvls").x


def _exponents(logs: np.ndarray, squares: np.ndarray) -> np.ndarray:
    """A Gamma regression with a log link: the Gaussian likelihood of the errors, with a weak prior against slopes."""
    design = np.column_stack([np.ones(len(squares)), logs])
    relative = squares / (squares.mean() or 1) + 1e-9
    penalty = np.r_[0, np.full(logs.shape[1], 1e-3 + LEAST_JUDGED / len(squares))]

    def loss(coefficients: np.ndarray) -> tuple[float, np.ndarray]:
        log_variance = design @ coefficients
        ratio = relative * np.exp(-log_variance)
        value = np.mean(log_variance + ratio) + penalty @ coefficients**2
        return value, (1 - ratio) @ design / len(design) + 2 * penalty * coefficients

    bounds = [(-50, 50), *[(0, 1)] * logs.shape[1]]  # a line search would overflow beyond these
    return minimize(loss, np.zeros(design.shape[1]), jac=True, method="L-BFGS-B", bounds=bounds).x[1:]

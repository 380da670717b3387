"""Scattered gaps: a field, then patches, then interpolation, each as far as held-out entries support it."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
import torch
from scipy.optimize import lsq_linear
from torch import Tensor

from mvmiss.base.devices import device
from mvmiss.cubes.completion import gaps, validation
from mvmiss.cubes.completion.methods.auto import patches
from mvmiss.cubes.completion.methods.auto.field import Field
from mvmiss.cubes.completion.methods.auto.outliers import set_outliers_aside
from mvmiss.cubes.completion.methods.auto.ripple import ripple
from mvmiss.cubes.completion.methods.auto.subspace import Observations, standardise
from mvmiss.cubes.completion.methods.interpolate import COARSE_WEIGHT, blur, interpolate, kernel_width, spread
from mvmiss.cubes.completion.methods.solution import Solution

LEAST_ROUNDS = 5  # of EM; the edges need this many to form, and the held-out error may stall before
MOST_ROUNDS, MOST_PATCH_ROUNDS = 12, 6  # they bound the time where the held-out error keeps creeping down
MANY_BANDS, FEW_PATCH_ROUNDS = 100, 3  # a pixel of so many bands leans less on its patches, and a round costs more
WORTHWHILE = 0.01  # the fall in held-out squared error that earns another round
LEAST_RANK, MOST_RANK = 10, 20  # real spectra need about 10, and the time grows with the rank's cube
MOSAIC_RANK = 6  # with one band a pixel, further components gained nothing on six scenes, and double the time
GUIDE_COMPONENTS = 4  # each takes a place in the subspace, and the time grows with the cube of its rank
LEAST_SUPPORT = 0.05  # of one observation; with less nearby, the leftover fades to 0
FURTHEST = 20  # pixels from a held-out entry that are looked at; the kernel is wider only below 1% observed
SLIGHT = 0.01  # a share of interpolation that is not worth its time
DAMPING = 0.7  # the newest patch round's share of the estimate; the rest averages over the shifted grids of patches

Shares = tuple[float, float, np.ndarray]


@dataclass
class HeldOut:
    """Entries that the fit does not see."""

    band: Tensor
    pixel: Tensor
    values: Tensor
    scale: Tensor
    robust_weight: Tensor | float = 1.0
    """Near 0 in an outlying pixel, which must not decide anything."""

    def residuals(self, predicted: Tensor) -> Tensor:
        """In the cube's own proportions between bands."""
        return (self.values - predicted) * self.scale * self.robust_weight

    def pick(self, spectra: Tensor) -> Tensor:
        return spectra[self.band, self.pixel]

    def squared_error(self, spectra: Tensor) -> float:
        return float(self.residuals(self.pick(spectra)).square().mean())


def run_stages(
    cube: np.ndarray,
    seed: int = 0,
    show: Callable[[str, np.ndarray], None] | None = None,
    along: tuple[int, ...] = (),
    guides: Sequence[np.ndarray] = (),
) -> Solution:
    """Complete a cube from a spectral subspace and spatial priors that are fitted to its observed entries alone.

    `show` is handed the name and the estimate of each stage. The gaps run `along` some axes. The leading components of
    the `guides` count as further bands.
    """
    observed, bands = ~np.isnan(cube), cube.shape[2]
    chosen = validation.hold_out(observed, np.random.default_rng(seed), along=along)
    if min(cube.shape[:2]) < 2 or len(chosen) == 0:
        return interpolate(cube)
    stacked = np.dstack([cube, *(guide[..., :GUIDE_COMPONENTS] for guide in guides)]) if guides else cube
    everything, centre, scale = standardise(stacked)
    training, held = _split(everything, np.divmod(chosen, bands), scale)

    def as_cube(spectra: Tensor) -> np.ndarray:
        return torch.addcmul(centre, spectra, scale)[:bands].T.reshape(cube.shape).cpu().numpy()

    # A mosaic shows each band at one phase only. Held-out entries share that phase, so they cannot reveal the
    # aliasing that more fitting brings: a mosaic gets the fewest rounds and no patches.
    cell = gaps.mosaic_cell(observed)
    is_mosaic = cell is not None
    width, generator = kernel_width(observed), torch.Generator().manual_seed(seed)
    rank = min(MOSAIC_RANK, bands) if is_mosaic and observed.mean() * bands <= 1 else largest_rank(observed)
    field = Field(training, rank + len(scale) - bands, width, generator)
    if show:
        show("subspace", as_cube(field.model.spectra()))
    rounds, settled = _fit_field(field, training, held, LEAST_ROUNDS if is_mosaic else MOST_ROUNDS)
    field.truncate(_best_rank(field, held))
    field.infer(training, stiff=True, materials=True)
    estimate = field.model.spectra()
    if show:
        show("field", as_cube(estimate))
    outliers = set_outliers_aside(field.robust_weight, estimate, everything, training, scale)

    patch_rounds = 0
    if not is_mosaic and min(cube.shape[:2]) >= 4 * patches.SIDE and not _is_mostly_noise(field, held, estimate):
        estimate, patch_rounds = _fit_patches(estimate, training, held, generator)
    shares = _mosaic_shares if is_mosaic else _fit_shares
    leftover_share, plain_share, squares = shares(estimate, training, held, width)

    # The choices are made, so the held-out entries join the rest for the last round.
    if patch_rounds:
        estimate = _patch_round(estimate, everything, patch_rounds, generator)
    else:
        field.learn(everything)
        field.infer(everything, stiff=True, materials=True)
        estimate = field.model.spectra()
    if show and patch_rounds:
        show("patches", as_cube(estimate))
    if cell:
        estimate -= ripple(estimate, everything.frame, cell)
    if leftover_share > 0:
        estimate.add_(_leftover(estimate, everything, width), alpha=leftover_share)
    if plain_share > 0:
        estimate.lerp_(_interpolation(everything, width), plain_share)
    estimate[:, outliers.pixels] += outliers.deviation

    scale_of_cube = scale * (torch.arange(len(scale), device=scale.device) < bands)[:, None]
    variance = _model_variance(field, scale_of_cube)
    variance *= squares.mean() / (variance[held.pixel].mean() + 1e-30)
    variance.index_add_(0, outliers.pixels, outliers.variance)
    choices = {"rank": len(field.model.maps), "field rounds": rounds, "patch rounds": patch_rounds}
    return Solution(
        as_cube(estimate),
        rounds + patch_rounds,
        settled or is_mosaic,
        choices | {"odd pixels": len(outliers.pixels)},
        variance.sqrt().view(cube.shape[:2]).cpu().numpy(),
        standard_error=float(squares.std() / len(squares) ** 0.5 / (squares.mean() or 1)),
        held_out_error=float(squares.mean()),
    )


def largest_rank(observed: np.ndarray) -> int:
    """A pixel can pin down about as many coefficients as it has observed bands, and its neighbours lend six more.

    The line was fitted on the development cubes.
    """
    bands = observed.shape[2]
    seen_per_pixel = bands * observed.mean()
    return min(bands, int(np.clip(5.7 + 0.8 * seen_per_pixel, LEAST_RANK, MOST_RANK)))


def _split(everything: Observations, chosen: tuple[np.ndarray, ...], scale: Tensor) -> tuple[Observations, HeldOut]:
    pixel, band = torch.from_numpy(np.stack(chosen)).to(device())
    training = Observations(everything.values.clone(), everything.weights.clone(), everything.frame)
    training.values[band, pixel] = training.weights[band, pixel] = 0
    return training, HeldOut(band, pixel, everything.values[band, pixel], scale[band, 0])


def _fit_field(field: Field, training: Observations, held: HeldOut, most: int) -> tuple[int, bool]:
    """Run EM until the held-out error stops falling. Return the rounds, and whether it did stop."""
    rounds, error, settled = 0, np.inf, False
    while rounds < most and not settled:
        field.infer(training)
        held.robust_weight = field.robust_weight[held.pixel].square()
        previous = error
        error = float(held.residuals(field.model.at(held.band, held.pixel)).square().mean())
        field.learn(training)
        rounds += 1
        settled = rounds >= LEAST_ROUNDS and error >= (1 - 2 * WORTHWHILE) * previous
    field.infer(training, stiff=True)
    field.learn(training)
    return rounds, settled


def _best_rank(field: Field, held: HeldOut) -> int:
    """The lowest rank that is clearly better than the full one on held-out entries, or no different from it."""
    model = field.model
    varying = model.terms(held.band, held.pixel) - model.basis[held.band] * model.maps.mean(1)
    up_to_rank = varying.cumsum(1).T
    predictions = model.at(held.band, held.pixel) - up_to_rank[-1] + up_to_rank
    squares = held.residuals(predictions).square()
    excess = squares - squares[-1]
    standard_error = excess.std(1, correction=0) / len(held.band) ** 0.5
    clearly_better = excess.mean(1) < -3 * standard_error
    no_different = excess.abs().mean(1) <= 2 * WORTHWHILE * squares[-1].median()
    return int(excess.mean(1).argmin() if clearly_better.any() else no_different.nonzero()[0]) + 1


def _is_mostly_noise(field: Field, held: HeldOut, estimate: Tensor) -> bool:
    """No spatial prior can lower such an error."""
    noise = (field.model.noise[held.band] * held.scale.square()).mean()
    return bool(noise > held.squared_error(estimate) / 2)


def _patch_round(estimate: Tensor, seen: Observations, number: int, generator: torch.Generator) -> Tensor:
    return patches.refine(estimate, seen, number, generator).spectra().lerp_(estimate, 1 - DAMPING)


def _fit_patches(
    estimate: Tensor, training: Observations, held: HeldOut, generator: torch.Generator
) -> tuple[Tensor, int]:
    error = held.squared_error(estimate)
    most = FEW_PATCH_ROUNDS if len(estimate) > MANY_BANDS else MOST_PATCH_ROUNDS
    for number in range(most):
        sharper = _patch_round(estimate, training, number, generator)
        previous, error = error, held.squared_error(sharper)
        if not error < (1 - WORTHWHILE / 2) * previous:
            return estimate, number
        estimate = sharper
    return estimate, most


def _fit_shares(estimate: Tensor, training: Observations, held: HeldOut, width: float) -> Shares:
    """How much of the nearby leftover and of plain interpolation to add, and the squared errors that remain."""
    residuals = held.residuals(held.pick(estimate)).double().cpu().numpy()
    steps = _steps_at(held, estimate, training, width)
    corrections = (torch.stack(steps) * held.scale * held.robust_weight).T.double().cpu().numpy()
    shares = lsq_linear(corrections, residuals, (0, 1), "bvls").x
    gains = np.square(corrections * shares).mean(0)
    shares[gains <= WORTHWHILE / 2 * np.square(residuals).mean()] = 0
    return float(shares[0]), float(shares[1]), np.square(residuals - corrections @ shares)


def _steps_at(held: HeldOut, estimate: Tensor, seen: Observations, width: float) -> tuple[Tensor, Tensor]:
    """At the held-out entries alone: the nearby leftover, and the step from the estimate to plain interpolation."""
    (height, across), reach = seen.frame, min(int(4 * width), FURTHEST)
    offsets = torch.arange(-reach, reach + 1, device=estimate.device)
    rows, columns = (held.pixel // across)[:, None] + offsets, (held.pixel % across)[:, None] + offsets
    kernel = (-(offsets / width).square() / 2).exp()
    down, right = kernel * (rows >= 0) * (rows < height), kernel * (columns >= 0) * (columns < across)
    starts = (held.band[:, None] * height + rows.clamp(0, height - 1)) * across
    places = starts[:, :, None] + columns.clamp(0, across - 1)[:, None]
    weights = seen.weights.take(places) * down[:, :, None] * right[:, None]
    support = weights.sum((1, 2))
    measured, estimated = ((weights * spectra.take(places)).sum((1, 2)) for spectra in (seen.values, estimate))
    leftover = (measured - estimated) / (support + LEAST_SUPPORT)
    return leftover, (measured - support * held.pick(estimate)) / (support + COARSE_WEIGHT)


def _mosaic_shares(estimate: Tensor, training: Observations, held: HeldOut, width: float) -> Shares:
    """The fewer bands a mosaic has, the less they can say of each other, and the more interpolation counts.

    With more, the leftover is spread, or each band's observations would stand out as a lattice of dots.
    """
    plain_share = min(0.5, 4 / len(estimate) ** 2)
    leftover_share = max(0.0, 1 - 4 * plain_share)
    _, to_interpolation = _steps_at(held, estimate, training, width)
    blended = held.pick(estimate) + plain_share * to_interpolation
    return leftover_share, plain_share * (plain_share > SLIGHT), held.residuals(blended).square().cpu().numpy()


def _leftover(estimate: Tensor, seen: Observations, width: float) -> Tensor:
    """What the subspace left unexplained nearby, band by band. It fades to 0 away from observations."""
    misfit = torch.addcmul(seen.values, estimate, seen.weights, value=-1).view(-1, *seen.frame)
    support = blur(seen.weights.view_as(misfit), width)
    return blur(misfit, width).div_(support.add_(LEAST_SUPPORT)).flatten(1)


def _interpolation(seen: Observations, width: float) -> Tensor:
    return spread(seen.values.view(-1, *seen.frame), seen.weights.view(-1, *seen.frame), width).flatten(1)


def _model_variance(field: Field, scale: Tensor) -> Tensor:
    """Per pixel, the model's own variance of an entry, averaged over the bands."""
    basis = field.model.basis * scale
    spatial = (basis.T @ basis).flatten() @ field.covariance.flatten(0, 1) / len(basis)
    return spatial.clamp(min=0) + (field.model.noise * scale[:, 0].square()).mean()

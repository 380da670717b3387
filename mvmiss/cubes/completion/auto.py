"""The default method: a field, then patches, then interpolation, each as far as held-out entries support it."""

from dataclasses import dataclass

import numpy as np
import torch
from scipy.optimize import lsq_linear
from torch import Tensor

from mvmiss.compute import device
from mvmiss.cubes import gaps
from mvmiss.cubes.completion import patches
from mvmiss.cubes.completion.field import Field
from mvmiss.cubes.completion.interpolate import blur, interpolate, kernel_width, spread
from mvmiss.cubes.completion.solution import Solution
from mvmiss.cubes.completion.subspace import Observations

LEAST_ROUNDS, MOST_ROUNDS, MOST_PATCH_ROUNDS = 5, 12, 6
WORTHWHILE = 0.01  # the fall in held-out squared error that earns another round
DAMPING = 0.7  # the newest patch round's share of the estimate


@dataclass
class _HeldOut:
    band: Tensor
    pixel: Tensor
    values: Tensor
    scale: Tensor
    trust: Tensor | float = 1.0
    """A corrupt pixel must not decide anything."""

    def misses(self, estimate: Tensor) -> Tensor:
        """In the cube's own proportions between bands."""
        return (self.values - estimate) * self.scale * self.trust

    def error(self, estimate: Tensor) -> float:
        return float(self.misses(estimate).square().mean())

    def pick(self, spectra: Tensor) -> Tensor:
        return spectra[self.band, self.pixel]


def auto(cube: np.ndarray, seed: int = 0) -> Solution:
    """Complete a cube from a spectral subspace and spatial priors that are fitted to its observed entries alone."""
    observed = ~np.isnan(cube)
    rows, columns, bands = cube.shape
    chosen = gaps.hold_out(observed, np.random.default_rng(seed))
    if min(rows, columns) < 2 or len(chosen) == 0:
        return interpolate(cube)
    everything, centre, scale = _standardise(cube)
    pixel, band = torch.from_numpy(np.stack(np.divmod(chosen, bands))).to(device())
    held = _HeldOut(band, pixel, everything.values[band, pixel], scale[band, 0])
    seen = Observations(everything.values.clone(), everything.weights.clone(), (rows, columns))
    seen.values[band, pixel] = seen.weights[band, pixel] = 0

    # A mosaic shows each band at one phase only. Held-out entries share that phase, so they cannot reveal the
    # aliasing that more fitting brings: a mosaic gets the fewest rounds and no patches.
    mosaic = gaps.is_periodic(observed)
    width, generator = kernel_width(observed), torch.Generator().manual_seed(seed)
    ceiling = min(bands, int(np.clip(5.7 + 0.8 * bands * observed.mean(), 10, 20)))
    field = Field(seen, ceiling, width, generator)
    rounds, settled = _fit(field, seen, held, LEAST_ROUNDS if mosaic else MOST_ROUNDS)
    field.truncate(_best_rank(field, held))
    field.infer(seen, stiff=True, materials=True)
    estimate = field.model.spectra()
    odd = (field.trust < 0.2).nonzero()[:, 0]
    oddness, odd_error = _along_spectrum(
        everything.values[:, odd] - estimate[:, odd], everything.weights[:, odd], scale
    )
    for part in (seen, everything):
        part.values[:, odd] = estimate[:, odd] * part.weights[:, odd]

    # Where most of the error is noise, no spatial prior can lower it.
    noisy = (field.model.noise[band] * held.scale.square()).mean() > held.error(held.pick(estimate)) / 2
    turns = 0
    while turns < MOST_PATCH_ROUNDS and not (mosaic or noisy) and min(rows, columns) >= 4 * patches.SIDE:
        sharper = patches.refine(estimate, seen, turns, generator).spectra().lerp_(estimate, 1 - DAMPING)
        if not held.error(held.pick(sharper)) < (1 - WORTHWHILE / 2) * held.error(held.pick(estimate)):
            break
        estimate, turns = sharper, turns + 1

    misses = held.misses(held.pick(estimate))
    steps = [held.pick(_leftover(estimate, seen, width)), held.pick(_plain(seen, width)) - held.pick(estimate)]
    fixes = (torch.stack(steps) * held.scale * held.trust).T
    shares = lsq_linear(fixes.double().cpu().numpy(), misses.double().cpu().numpy(), (0, 1), "bvls").x
    shares *= (not mosaic) & (
        fixes.square().mean(0).cpu().numpy() * shares**2 > WORTHWHILE / 2 * held.error(held.pick(estimate))
    )
    if mosaic:  # the fewer its bands, the less they can say of each other
        shares[1] = min(0.5, 4 / bands**2)
    error = float((misses - fixes @ fixes.new_tensor(shares)).square().mean())

    # The choices are made, so the held-out entries join the rest for the last round.
    if turns:
        estimate = patches.refine(estimate, everything, turns, generator).spectra().lerp_(estimate, 1 - DAMPING)
    else:
        field.learn(everything)
        field.infer(everything, stiff=True, materials=True)
        estimate = field.model.spectra()
    depth = torch.from_numpy(gaps.hole_depth(observed.any(2))).to(estimate).flatten()
    if shares[0] > 0:
        estimate.addcmul_(_leftover(estimate, everything, width), float(shares[0]) * (1 - depth))
    if shares[1] > 0 or depth.any():
        estimate.lerp_(_plain(everything, width), depth.clamp(min=shares[1]))
    estimate[:, odd] += oddness

    variance = _variance(field, scale)
    variance *= error / (variance[pixel].mean() + 1e-30)
    uncertainty = variance.index_add_(0, odd, odd_error).sqrt().masked_fill_(depth == 1, torch.nan)
    return Solution(
        torch.addcmul(centre, estimate, scale).T.reshape(cube.shape).cpu().numpy(),
        iterations=rounds + turns,
        converged=settled or mosaic,
        choices={"rank": len(field.model.maps), "field rounds": rounds, "patch rounds": turns, "odd pixels": len(odd)},
        uncertainty=uncertainty.view(rows, columns).cpu().numpy(),
    )


def _standardise(cube: np.ndarray) -> tuple[Observations, Tensor, Tensor]:
    spectra = torch.from_numpy(cube).to(device()).flatten(0, 1).T.clone(memory_format=torch.contiguous_format)
    weights = (~spectra.isnan()).float()
    counts = weights.sum(1, keepdim=True)
    centre = spectra.nan_to_num_(0).sum(1, keepdim=True) / counts
    spectra.sub_(centre).mul_(weights)
    scale = spectra.norm(dim=1, keepdim=True) / counts.sqrt()
    return Observations(spectra.div_(scale.clamp(min=1e-20)), weights, (cube.shape[0], cube.shape[1])), centre, scale


def _fit(field: Field, seen: Observations, held: _HeldOut, most: int) -> tuple[int, bool]:
    """Run EM until the held-out error stops falling. Return the rounds, and whether it did stop."""
    rounds, error, settled = 0, np.inf, False
    while rounds < most and not settled:
        field.infer(seen)
        held.trust = field.trust[held.pixel].square()
        previous, error = error, held.error(field.model.at(held.band, held.pixel))
        field.learn(seen)
        rounds += 1
        settled = rounds >= LEAST_ROUNDS and error >= (1 - 2 * WORTHWHILE) * previous
    field.infer(seen, stiff=True)
    field.learn(seen)
    return rounds, settled


def _best_rank(field: Field, held: _HeldOut) -> int:
    """The lowest rank that is clearly better than the full one on held-out entries, or no different from it."""
    model = field.model
    varying = (model.terms(held.band, held.pixel) - model.basis[held.band] * model.maps.mean(1)).cumsum(1).T
    squares = held.misses(model.at(held.band, held.pixel) - varying[-1] + varying).square()
    loss = squares - squares[-1]
    better = loss.mean(1) < -3 * loss.std(1, correction=0) / len(held.band) ** 0.5
    same = loss.abs().mean(1) <= 0.02 * squares[-1].median()
    return int(loss.mean(1).argmin() if better.any() else same.nonzero()[0]) + 1


def _along_spectrum(misfit: Tensor, weights: Tensor, scale: Tensor) -> tuple[Tensor, Tensor]:
    """Fill pixels that fit nothing around them from their own bands, and say how well, by leaving one band out.

    Such pixels are too rare to be held out, yet can hold most of a scene's squared error.
    """
    misfit = misfit * weights * scale
    bands = torch.arange(len(scale), device=scale.device)
    near = (-(bands[:, None] - bands).abs() * weights.mean().nan_to_num(1) * 2).exp()
    sums, support = near @ misfit, near @ weights + 0.05
    misses = (misfit - (sums - misfit) / (support - weights)) * weights
    return (sums / support / scale).nan_to_num(0, 0, 0), misses.square().sum(0) / weights.sum(0)


def _leftover(estimate: Tensor, seen: Observations, width: float) -> Tensor:
    """What the subspace left unexplained nearby, band by band."""
    misfit = torch.addcmul(seen.values, estimate, seen.weights, value=-1).view(-1, *seen.frame)
    return blur(misfit, width).div_(blur(seen.weights.view_as(misfit), width).add_(0.05)).flatten(1)


def _plain(seen: Observations, width: float) -> Tensor:
    return spread(seen.values.view(-1, *seen.frame), seen.weights.view(-1, *seen.frame), width).flatten(1)


def _variance(field: Field, scale: Tensor) -> Tensor:
    """Per pixel, the model's own variance of an entry, averaged over the bands."""
    basis = field.model.basis * scale
    spatial = (basis.T @ basis).flatten() @ field.covariance.flatten(0, 1) / len(basis)
    return spatial.clamp(min=0) + (field.model.noise * scale[:, 0].square()).mean()

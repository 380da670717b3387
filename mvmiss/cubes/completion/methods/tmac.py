"""Tensor completion by parallel matrix factorisation (Xu, Hao, Yin & Su 2013).

Minimise Σₙ αₙ ‖Z₍ₙ₎ − Uₙ Bₙ‖² over the factors of all three unfoldings, with Z equal to the data where observed.
"""

from typing import Literal

import numpy as np
import torch
from torch import Tensor

from mvmiss.base.devices import device
from mvmiss.cubes.completion import gaps, validation
from mvmiss.cubes.completion.methods.interpolate import interpolate
from mvmiss.cubes.completion.methods.solution import Solution

Scheme = Literal["increase", "decrease", "fixed"]
WEIGHTS = (1.0, 1.0, 0.27)  # the spectral mode fits each pixel on its own, so with full weight it adds speckle
LEAST_RANK = 3  # without a floor, the mean of a positive cube is such a gap that every rank is cut to 1
RELAXATION = 1.9  # overshooting the observed entries saves iterations; over-relaxation converges only below 2
TRIAL = 40  # iterations that each start gets before one is chosen
PATIENCE = 20  # iterations between looks at the held-out error, which is too noisy step by step


class _Factorisation:
    """`weights=None` renews them at each step as αₙ ∝ 1/residualₙ²."""

    def __init__(
        self, start: Tensor, ranks: list[int], limits: list[int], scheme: Scheme, weights: tuple[float, ...] | None
    ) -> None:
        self.estimate, self.spare = start.clone(memory_format=torch.contiguous_format), start.new_empty(start.shape)
        self.limits, self.scheme, self.adaptive = limits, scheme, weights is None
        self.weights = np.array(weights or (1.0, 1.0, 1.0))
        self.bases = [
            torch.linalg.eigh((part @ part.mT).sum(0).double())[1][:, -rank:].float()
            for part, rank in zip(self._unfold(self.estimate), ranks, strict=True)
        ]
        self.residuals = np.full(3, np.inf)

    @staticmethod
    def _unfold(tensor: Tensor) -> list[Tensor]:
        """Each unfolding as a stack of matrices that share the tensor's memory."""
        return [tensor.view(1, len(tensor), -1), tensor, tensor.view(1, -1, tensor.shape[2]).mT]

    def step(self, at: Tensor, data: Tensor, generator: torch.Generator, relaxation: float = 1.0) -> float:
        """One sweep over the modes. Return the relative misfit on the observed entries."""
        self.estimate.put_(at, self.estimate.take(at).lerp_(data, relaxation))
        total, so_far = self.spare.zero_(), torch.zeros_like(data)
        shares = self.weights / self.weights.sum()
        for mode, (part, out) in enumerate(zip(self._unfold(self.estimate), self._unfold(total), strict=True)):
            basis = self.bases[mode]
            factor = basis.T @ part
            if mode == 2:
                out[0].T.addmm_(factor[0].T, basis.T, alpha=shares[mode])
            else:
                out.baddbmm_(basis.expand(len(part), -1, -1), factor, alpha=shares[mode])
            before, so_far = so_far, total.take(at)
            residual = float(((so_far - before) / shares[mode] - data).norm()) + 1e-20
            span = self._adjust_rank((part @ factor.mT).sum(0), mode, residual, generator)
            self.bases[mode], self.residuals[mode] = torch.linalg.qr(span)[0], residual
        if self.adaptive:
            self.weights = np.maximum((self.residuals.min() / self.residuals) ** 2, 1e-3)
        self.estimate, self.spare = total, self.estimate
        return float((so_far - data).norm() / (data.norm() + 1e-20))

    def _adjust_rank(self, span: Tensor, mode: int, residual: float, generator: torch.Generator) -> Tensor:
        rank = span.shape[1]
        if self.scheme == "increase":
            if abs(1 - residual / self.residuals[mode]) < 0.01 and rank < self.limits[mode]:
                return torch.cat([span, torch.randn(len(span), 1, generator=generator).to(span)], 1)
        elif self.scheme == "decrease" and rank > LEAST_RANK + 1:
            vectors, values, _ = torch.linalg.svd(span, full_matrices=False)
            drops = values[LEAST_RANK - 1 : -1] / (values[LEAST_RANK:] + 1e-30)
            if (len(drops) - 1) * drops.max() > 10 * (drops.sum() - drops.max()):
                return vectors[:, : int(drops.argmax()) + LEAST_RANK]
        return span


def _observations(cube: Tensor) -> tuple[Tensor, Tensor]:
    at = (~cube.isnan()).flatten().nonzero()[:, 0]
    return at, cube.take(at)


def tmac_published(
    cube: np.ndarray,
    seed: int = 0,
    *,
    scheme: Scheme = "increase",
    rank: int | None = None,
    max_rank: int = 50,
    tol: float = 1e-4,
    max_iter: int = 500,
) -> Solution:
    """TMac with its authors' settings: a zero start, adaptive weights, and a stop after three small changes in a row.

    Under "increase" a mode's rank starts at `rank` (3) and rises by one whenever its residual changes by under 1%.
    Under "decrease" it starts at `rank` (12) and is cut where a ratio of successive eigenvalues is over ten
    times the mean of the other ratios.
    """
    tensor = torch.from_numpy(cube).to(device())
    at, data = _observations(tensor)
    ranks = [rank or (LEAST_RANK if scheme == "increase" else min(12, n)) for n in cube.shape]
    fit = _Factorisation(tensor.nan_to_num(0), ranks, [min(max_rank, n) for n in cube.shape], scheme, None)
    generator = torch.Generator().manual_seed(seed)
    iteration, calm, misfit = 0, 0, np.inf
    while iteration < max_iter and calm < 3 and misfit > tol:
        previous, misfit = misfit, fit.step(at, data, generator)
        iteration, calm = iteration + 1, calm + 1 if abs(previous - misfit) < tol * misfit else 0
    choices = {"ranks": [basis.shape[1] for basis in fit.bases]}
    return Solution(fit.estimate.cpu().numpy(), iteration, calm >= 3 or misfit <= tol, choices)


def tmac(cube: np.ndarray, seed: int = 0, *, max_iter: int = 500) -> Solution:
    """TMac on standardised bands, over-relaxed, with its start and its stop chosen by held-out entries.

    Two starts compete: low ranks that increase, which finds an exactly low-rank tensor, and generous fixed ranks
    from the interpolated cube, which suits real scenes.
    """
    centre, scale = np.nanmean(cube, (0, 1)), np.nanstd(cube, (0, 1))
    standard = (cube - centre) / np.maximum(scale, 1e-20)
    observed = ~np.isnan(cube)
    whole_pixels = (2,) if 2 in gaps.long_axes(observed, np.zeros_like(observed)) else ()
    chosen = validation.hold_out(observed, np.random.default_rng(seed), 0.02, whole_pixels)
    tensor, held = torch.tensor(standard, device=device()), torch.from_numpy(chosen).to(device())
    everything, truth = _observations(tensor), tensor.take(held)
    tensor.put_(held, torch.full_like(truth, torch.nan))
    training = _observations(tensor)
    generator = torch.Generator().manual_seed(seed)

    def advance(fit: _Factorisation, steps: int) -> float:
        for _ in range(steps):
            fit.step(*training, generator, RELAXATION)
        return float((fit.estimate.take(held) - truth).norm())

    # Ranks of 35, 35 and 8 on a scene of 145 × 145 × 200 with 4% observed, and more with more data.
    room = (len(everything[0]) / cube.size / 0.04) ** 0.4
    limits = [
        min(n, max(1, round(r * room))) for n, r in zip(cube.shape, (*2.9 * np.sqrt(cube.shape[:2]), 8), strict=True)
    ]
    smooth = torch.from_numpy(interpolate(tensor.cpu().numpy()).values).to(tensor)
    rivals = [
        _Factorisation(smooth, limits, limits, "fixed", WEIGHTS),
        _Factorisation(tensor.nan_to_num(0), [1, 1, 1], limits, "increase", None),
    ]
    errors = [advance(fit, TRIAL) for fit in rivals]
    fit, error = rivals[int(np.argmin(errors))], min(errors)
    iteration, converged = TRIAL, False
    while iteration < max_iter and not converged:
        previous, error = error, advance(fit, PATIENCE)
        iteration, converged = iteration + PATIENCE, error >= 0.997 * previous or error < 1e-4 * float(truth.norm())
    for _ in range(PATIENCE):
        fit.step(*everything, generator, RELAXATION)
    choices = {"ranks": [basis.shape[1] for basis in fit.bases], "scheme": fit.scheme}
    return Solution(fit.estimate.cpu().numpy() * scale + centre, iteration + PATIENCE, converged, choices)

"""A Gaussian Markov random field on the coefficient maps of a spectral subspace, fitted by EM.

The maps a minimise  Σ (x − m − E a)² / σ²  +  Σ wᵢⱼ ‖aᵢ − aⱼ‖²  over observed entries and neighbouring pixels i, j,
in coordinates where the steps aᵢ − aⱼ have unit covariance. The weights w fall where the maps have an edge.
The constants were tuned together on the development cubes that docs/benchmarks.md lists.
"""

from dataclasses import replace

import torch
from torch import Tensor
from torch.nn import functional

from mvmiss.cubes.completion.methods.auto import pixelwise
from mvmiss.cubes.completion.methods.auto.subspace import Observations, Subspace, principal_axes
from mvmiss.cubes.completion.methods.interpolate import blur, kernel_blocks, spread

START_WIDTH = 0.56  # of the interpolation that starts the fit, relative to plain interpolation's
START_BANDS = 3.0  # the start is also smoothed over about this many bands
START_LIKENESS = 0.2  # but only while their correlation is within about this of 1
START_NOISE = 0.02  # of a band's variance; EM corrects it in the first round
START_ROUGHNESS = 8.5  # real steps have this many times the variance of the interpolation's
STEPS = 10  # of conjugate gradients per round
UNSEEN_ROUGHNESS = 0.64  # the posterior variance's share in the covariance of steps
UNSEEN_EDGES = 0.35  # and its share in the strength of edges
NOISE_MARGIN = 1.17  # the residuals understate the noise, as the maps were fitted to them
EDGE_BLUR = 0.8  # pixels; an edge is a line, so its neighbours are evidence for it
EDGE_FLOOR = 0.047  # of the mean energy of steps; it caps the weight inside a flat region
EDGE_POWER = 0.79  # weights fall as energy to this power: 1 would be a Cauchy prior on steps, and 0.5 total variation
EDGE_FOCUS = 1.4  # above 1, so that the strong components, whose steps are best known, place the edges
ANISOTROPY = 0.12  # further weight along the scene's smoother axis
STIFFNESS = 25.0  # the weight of curvature against slope, once the basis has settled
OUTLYING = 40.0  # a pixel that misfits by this many times the 90th percentile counts half
MATERIALS = 32  # clusters of spectra; a tile rarely shows more kinds of ground
MATERIAL_PULL = 0.19  # well below 1, as the clusters come from the estimate itself
MATERIAL_SLACK = 0.09  # the share of the posterior covariance that widens each cluster


class Field:
    """The state of a fit. `infer` is the E step and `learn` the M step."""

    def __init__(self, seen: Observations, rank: int, width: float, generator: torch.Generator) -> None:
        self.frame, self.generator = seen.frame, generator
        shape = (-1, *seen.frame)
        start = spread(seen.values.view(shape), seen.weights.view(shape), START_WIDTH * width).flatten(1)
        cells = [max(min(length, 4), round(length / 6 / width)) for length in seen.frame]
        wide = functional.normalize(functional.adaptive_avg_pool2d(start.view(shape), (cells[0], cells[1])).flatten(1))
        start = _smoothed_over_bands(start, wide)
        basis = principal_axes(start, rank)
        zeros = start.new_zeros(len(start))
        self.model = Subspace(zeros, basis, basis.T @ start, zeros + START_NOISE)
        self.weights = [start.new_ones(step.shape[1:]) for step in self._steps()]
        self.covariance = start.new_empty(0)
        """Of each pixel's coefficients, given its neighbours."""
        self.posterior_covariance = start.new_zeros(rank, rank)
        """That covariance on average, on the scale of steps."""
        self.robust_weight = torch.ones_like(start[0])
        """Per pixel: near 0 where the spectrum fits nothing around it, as that of a corrupt pixel."""
        self._whiten(START_ROUGHNESS * self._roughness())

    def infer(self, seen: Observations, *, stiff: bool = False, materials: bool = False) -> None:
        """Update the maps. `stiff` also penalises curvature; `materials` draws each pixel to similar ones."""
        self._weigh_pixels(seen)
        blocks, information = (part.mul_(self.robust_weight) for part in self.model.likelihood(seen))
        if materials:
            self._pull_to_materials(blocks, information)
        degree = self._degree()
        curved = STIFFNESS / (1 + STIFFNESS) if stiff else 0.0
        blocks.diagonal().add_(((1 + curved / 4) * degree)[:, None])

        def coupling(maps: Tensor) -> Tensor:
            # (1 − c) L + c L D⁻¹ L with L = D − W, less the diagonal that the blocks hold.
            around = self._neighbours(maps)
            if not stiff:
                return around.neg_()
            twice = self._neighbours(around / degree).addcmul_(maps, degree, value=-0.25)
            return twice.mul_(curved).sub_(around, alpha=1 + curved)

        maps = self.model.maps
        residual = information - pixelwise.times(blocks, maps) - coupling(maps)
        self.model = replace(self.model, maps=maps + pixelwise.solve(blocks, coupling, residual, STEPS))
        self.covariance = blocks
        self.posterior_covariance = (blocks.flatten(0, 1) @ degree).view_as(self.posterior_covariance) / len(degree)

    def learn(self, seen: Observations) -> None:
        """Regress each band on the maps, then renew the covariance of steps and the edges."""
        maps, rank = self.model.maps, len(self.model.maps)
        relative_variance = self.covariance[0, 0] / self.covariance[0, 0].mean()
        moments = self.covariance.addcmul_(maps[:, None], maps).mul_(self.robust_weight).flatten(0, 1)
        lifted = torch.cat([maps * self.robust_weight, self.robust_weight[None]]).T
        normal = maps.new_empty(len(seen.weights), rank + 1, rank + 1)
        normal[:, :rank, :rank] = (seen.weights @ moments.T).view(-1, rank, rank)
        normal[:, rank] = normal[:, :, rank] = seen.weights @ lifted
        target = (seen.values @ lifted).double()
        ridge = torch.diag_embed(1e-6 * normal.diagonal(dim1=1, dim2=2) + 1e-3)
        fit = torch.linalg.solve((normal + ridge).double(), target)
        energy = sum(values.square() @ weight for values, weight in pixelwise.runs(seen.values, self.robust_weight))
        noise = NOISE_MARGIN * (energy - (fit * target).sum(1)) / normal[:, rank, rank]
        self.model = Subspace(fit[:, rank].float(), fit[:, :rank].float(), maps, noise.float().clamp(min=1e-5))
        self._whiten(self._roughness() + UNSEEN_ROUGHNESS * self.posterior_covariance)
        self._find_edges(relative_variance.view(self.frame))

    def truncate(self, rank: int) -> None:
        """Keep the leading components, and count the others as noise."""
        model = self.model
        dropped, centre = model.basis[:, rank:], model.maps[rank:].mean(1)
        rest = dropped @ (model.maps[rank:] - centre[:, None])
        mean, noise = model.mean + dropped @ centre, model.noise + rest.square().mean(1)
        self.model = Subspace(mean, model.basis[:, :rank], model.maps[:rank], noise)
        self.posterior_covariance = self.posterior_covariance[:rank, :rank]

    def _weigh_pixels(self, seen: Observations) -> None:
        misfit = self.model.misfit(seen) / seen.counts.clamp(min=1)
        usual = misfit[seen.counts > 0].quantile(0.9).clamp(min=1)
        self.robust_weight = (1 + (misfit / (OUTLYING * usual)).square()).reciprocal()

    def _steps(self) -> list[Tensor]:
        maps = self.model.maps.view(-1, *self.frame)
        return [maps.diff(dim=1), maps.diff(dim=2)]

    def _neighbours(self, maps: Tensor) -> Tensor:
        """W a: the weighted sum over each pixel's four neighbours."""
        maps = maps.view(-1, *self.frame)
        down, right = self.weights
        total = torch.zeros_like(maps)
        total[:, 1:].addcmul_(down, maps[:, :-1])
        total[:, :-1].addcmul_(down, maps[:, 1:])
        total[:, :, 1:].addcmul_(right, maps[:, :, :-1])
        total[:, :, :-1].addcmul_(right, maps[:, :, 1:])
        return total.flatten(1)

    def _degree(self) -> Tensor:
        return self._neighbours(torch.ones_like(self.model.maps[:1]))[0]

    def _roughness(self) -> Tensor:
        steps = torch.cat([(s * w.sqrt()).flatten(1) for s, w in zip(self._steps(), self.weights, strict=True)], 1)
        return steps @ steps.T / self.model.maps.shape[1]

    def _whiten(self, roughness: Tensor) -> None:
        """Change coordinates so that steps have unit covariance and components are in order of visible effect."""
        variances, axes = torch.linalg.eigh(roughness.double())
        root = axes * variances.clamp(min=1e-7 * max(1.0, float(variances[-1]))).sqrt()
        root = root @ principal_axes((self.model.basis.double() @ root).T, len(root)).double()
        back = torch.linalg.inv(root).float()
        self.model = replace(self.model, basis=self.model.basis @ root.float(), maps=back @ self.model.maps)
        self.posterior_covariance = back @ self.posterior_covariance @ back.T

    def _find_edges(self, relative_variance: Tensor) -> None:
        effect = self.model.basis.square().sum(0) ** EDGE_FOCUS + 1e-30
        effect /= effect.sum()
        unseen = relative_variance * (UNSEEN_EDGES / 4 * (self.posterior_covariance.diagonal() @ effect))
        ends = [unseen[1:] + unseen[:-1], unseen[:, 1:] + unseen[:, :-1]]
        energy = [
            blur(torch.tensordot(effect, step.square(), 1) + end, EDGE_BLUR) + 1e-20
            for step, end in zip(self._steps(), ends, strict=True)
        ]
        down, right = (e.mean() for e in energy)
        logs = [-EDGE_POWER * (EDGE_FLOOR + 2 * e / (down + right)).log() for e in energy]
        centre, tilt = (logs[0].mean() + logs[1].mean()) / 2, ANISOTROPY * (down / right).log()
        self.weights = [(logs[0] - centre - tilt).exp(), (logs[1] - centre + tilt).exp()]

    def _pull_to_materials(self, blocks: Tensor, information: Tensor) -> None:
        """Add a weak Gaussian prior from each pixel's cluster: real spectra fill only a curved part of the subspace."""
        maps, rank = self.model.maps, len(self.model.maps)
        colours = maps[:3].T * self.model.basis[:, :3].norm(dim=0)
        labels = pixelwise.cluster(colours, min(MATERIALS, 1 + len(colours) // 100), self.generator)
        members = maps.T[labels.argsort()].split(labels.bincount().tolist())
        centres = torch.stack([group.mean(0) for group in members]).double()
        spreads = torch.stack([group.T.double().cov(correction=0).view(rank, rank) for group in members])
        slack = MATERIAL_SLACK * self.posterior_covariance + 1e-4 * torch.eye(rank, device=maps.device)
        pulls = MATERIAL_PULL * torch.linalg.inv(spreads + slack)
        belongs = functional.one_hot(labels).T.float()
        blocks.flatten(0, 1).addmm_(pulls.flatten(1).T.float(), belongs)
        information.addmm_((pulls @ centres[..., None])[..., 0].T.float(), belongs)


def _smoothed_over_bands(spectra: Tensor, wide: Tensor) -> Tensor:
    """Each band is averaged with those beside it whose `wide` unit vectors are like its own."""
    result = torch.empty_like(spectra)
    for block, near, weights in kernel_blocks(len(spectra), START_BANDS, spectra):
        weights = weights * ((wide[block] @ wide[near].T - 1) / START_LIKENESS).exp()
        torch.mm(weights / weights.sum(1, keepdim=True), spectra[near], out=result[block])
    return result

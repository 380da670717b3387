"""A prior learned from the scene's own patches, which restores edges and texture that the field smooths away.

Patches of a first estimate are clustered and each cluster is taken as a Gaussian. The maps then minimise the data
term plus Σ (p − μ)ᵀ Σ⁻¹ (p − μ) over all patches p at once, as in EPLL (Zoran & Weiss 2011).
"""

from dataclasses import replace

import torch
from torch import Tensor
from torch.nn import functional

from mvmiss.cubes.completion.methods.auto import pixelwise
from mvmiss.cubes.completion.methods.auto.subspace import Observations, Subspace, principal_axes

SIDE, STRIDE = 5, 2  # pixels; larger patches have more covariances than a tile can estimate
RANK = 10  # the time grows with its square, and further components are mostly noise
CLUSTERS, LEAST_PATCHES = 96, 330  # at most, and what each needs on average for a covariance of SIDE² × RANK values
STEPS = 8  # of conjugate gradients
WELL_SEEN, FEW_STEPS = 6, 3  # with so many observed bands a pixel, its own block decides most, and these steps do
SLACK = 0.015  # the share of a cluster's spectral covariance that each pixel may add on its own
NOISE_FLOOR = 2e-4  # of a band's variance, so that no observation counts as exact
TAIL = 2.0  # how much less an atypical patch counts
DIRECTION, CONTRAST, COLOUR, CHANGE = 2.0, 0.6, 0.8, 2.0  # the weights of what patches are clustered by, tuned together


def refine(pilot: Tensor, seen: Observations, number: int, generator: torch.Generator) -> Subspace:
    """One round, from the bands × pixels estimate `pilot`. Each `number` shifts the grid of patches."""
    model = _subspace_of(torch.lerp(pilot, seen.values, seen.weights), seen)
    rank = len(model.maps)
    places = _places(seen.frame, number).to(pilot.device)
    patches = model.maps.T[places]
    labels = pixelwise.cluster(_describe(patches), min(CLUSTERS, 1 + len(places) // LEAST_PATCHES), generator)
    labels, order = labels.sort()
    places, sizes = places[order], labels.bincount().tolist()
    groups = patches[order].split(sizes)
    precisions = torch.stack([_precision(group) for group in groups]) * (STRIDE**2 / SIDE**2)
    deviations = torch.cat([group - group.mean(0) for group in groups]).flatten(1)
    product = torch.empty_like(deviations)

    def by_cluster(rows: Tensor) -> Tensor:
        for part, precision, out in zip(rows.split(sizes), precisions, product.split(sizes), strict=True):
            torch.mm(part, precision, out=out)
        return product

    surprise = (by_cluster(deviations) * deviations).sum(1)
    robust_weight = torch.cat(
        [(1 + TAIL) / (1 + TAIL * part / (part.mean() + 1e-20)) for part in surprise.split(sizes)]
    )
    pixels, slots = places.flatten().sort()
    starts = functional.pad(pixels.bincount().cumsum(0)[:-1], (1, 0))
    shares = robust_weight[slots // SIDE**2]

    def per_pixel(rows: Tensor, table: Tensor) -> Tensor:
        """Sum over each pixel's places in patches, where `rows` gives each place's row of `table`."""
        return functional.embedding_bag(rows, table, starts, mode="sum", per_sample_weights=shares).T.contiguous()

    own = precisions.view(-1, SIDE**2, rank, SIDE**2, rank).diagonal(dim1=1, dim2=3)
    blocks, information = model.likelihood(seen)
    residual = information - pixelwise.times(blocks, model.maps) - per_pixel(slots, product.view(-1, rank))
    kinds = labels[slots // SIDE**2] * SIDE**2 + slots % SIDE**2
    blocks += per_pixel(kinds, own.permute(0, 3, 1, 2).reshape(-1, rank**2)).view_as(blocks)
    own.zero_()  # now in the blocks

    def coupling(maps: Tensor) -> Tensor:
        torch.index_select(maps.T.contiguous(), 0, places.flatten(), out=deviations.view(-1, rank))
        return per_pixel(slots, by_cluster(deviations).view(-1, rank))

    steps = FEW_STEPS if seen.counts.mean() >= WELL_SEEN else STEPS
    return replace(model, maps=model.maps + pixelwise.solve(blocks, coupling, residual, steps))


def _subspace_of(spectra: Tensor, seen: Observations) -> Subspace:
    mean = spectra.mean(1)
    centred = spectra.sub_(mean[:, None])
    basis = principal_axes(centred, RANK)
    maps = basis.T @ centred
    misfit = centred.addmm_(basis, maps, alpha=-1).square_().mul_(seen.weights)
    return Subspace(mean, basis, maps, misfit.sum(1) / seen.weights.sum(1) + NOISE_FLOOR)


def _places(frame: tuple[int, int], number: int) -> Tensor:
    """The pixels of every patch, patches × SIDE². The patches cover the frame."""
    shifts = (number % STRIDE, (number + number // STRIDE) % STRIDE)
    top, left = (
        torch.tensor(sorted({0, *range(shift, length - SIDE, STRIDE), length - SIDE}))
        for shift, length in zip(shifts, frame, strict=True)
    )
    inside = torch.arange(SIDE)
    return (top[:, None] * frame[1] + left).view(-1, 1) + (inside[:, None] * frame[1] + inside).flatten()


def _describe(patches: Tensor) -> Tensor:
    """Each patch's direction, contrast, mean colour and the way its colour changes."""
    lead = patches[..., 0].view(-1, SIDE, SIDE)
    down, right = lead.diff(dim=1), lead.diff(dim=2)
    slope = torch.complex(down[:, :, 1:] + down[:, :, :-1], right[:, 1:] + right[:, :-1]) / 2
    energy = slope.abs().square().sum((1, 2))[:, None] + 1e-4
    direction = torch.view_as_real(slope.square().sum((1, 2))) / energy
    colour = patches[..., :3].mean(1)
    detail = patches[..., :4] - patches[..., :4].mean(1, keepdim=True)
    detail = detail / (detail.std((0, 1)).sqrt() + 1e-6)
    change = (detail.mT @ detail).flatten(1) / (detail.square().sum((1, 2))[:, None] + 1e-12)
    colour = colour / (colour.std(0, correction=0) + 1e-6)
    return torch.cat([DIRECTION * direction, CONTRAST * energy.log(), COLOUR * colour, CHANGE * change], 1)


def _precision(group: Tensor) -> Tensor:
    centred = (group - group.mean(0)).flatten(1)
    detail = (group - group.mean(1, keepdim=True)).flatten(0, 1)
    covariance = (centred.T @ centred / len(centred)).double()
    covariance += torch.block_diag(*[SLACK * detail.T @ detail / len(detail)] * SIDE**2)
    covariance.diagonal().add_(1e-5 + 1e-7 * covariance.trace())
    return torch.cholesky_inverse(torch.linalg.cholesky(covariance)).float()

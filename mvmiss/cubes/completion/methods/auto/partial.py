"""Pixels that lack some bands, as under dead detector elements or a short swath: candidates from their other bands."""

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from mvmiss.cubes.completion.methods.auto import gaussian, pixelwise
from mvmiss.cubes.completion.methods.auto.gaussian import Fit, Gaussian, Incomplete, moments
from mvmiss.cubes.completion.methods.auto.holes import TINY
from mvmiss.cubes.completion.methods.auto.subspace import principal_axes
from mvmiss.cubes.completion.methods.auto.trial import Proposal

SAMPLE = 12_000  # pixels that the covariances are fitted to: 60 for each of 200 bands
NEARLY_ALL = 0.9  # of the bands that the fullest pixels have
MATERIALS = 12  # Gaussians in the mixture, at most
MATERIAL_PIXELS = 5  # for each band, that a material needs on average
SOFTNESS = 0.5  # of the mean squared distance to a material's centre; materials overlap by this much
UNFAMILIAR = 5.0  # a spectrum of this surprise is half taken for a material that the fit never saw
DEPARTURE, DEPARTURE_WIDTH = 0.01, 0.5  # such a material's further variance, and its width as a share of the bands
CORRUPT = 2000.0  # the surprise of a spliced or garbled spectrum; new materials stay below
NEAR_BANDS = 10  # that a corrupt spectrum is filled from


def propose(cube: np.ndarray, wanted: np.ndarray, bands: int, elsewhere: np.ndarray | None, seed: int) -> Proposal:
    """For the first `bands` of the `wanted` pixels. `elsewhere` holds spectra from the rest of the scene."""
    flat, pixels = cube.reshape(-1, cube.shape[2]), np.flatnonzero(wanted)
    chosen = fullest(flat, bands, SAMPLE, np.random.default_rng(seed))
    sample = flat[chosen] if elsewhere is None else np.vstack([flat[chosen], _lent(elsewhere, flat[chosen])])
    counts = np.maximum(np.count_nonzero(~np.isnan(sample), 0), 1)
    centre = (np.nansum(sample, 0, float) / counts).astype(np.float32)
    scale = np.sqrt(np.nansum(np.square(sample - centre), 0) / counts + TINY).astype(np.float32)
    fit = gaussian.fit(Incomplete((sample - centre) / scale))

    image = (flat - centre) / scale
    spectra = Incomplete(image[pixels])
    usual = spectra.fill(fit.model)
    surprise = spectra.surprise(fit.model, usual)
    familiar = 1 / (1 + (surprise[:, None] / UNFAMILIAR).square())
    novel = spectra.fill(_with_departures(fit.model))
    first = torch.lerp(novel, usual, familiar)
    _mend_corrupt(first, spectra, surprise > CORRUPT, fit.model)

    image[pixels] = first.numpy()
    by_materials = _by_materials(spectra, usual, fit, seed) - usual
    by_neighbours = _by_neighbours(image.reshape(cube.shape), ~np.isnan(cube), pixels, chosen, fit)
    changes = (torch.stack([novel - usual, by_materials, by_neighbours]).mul_(familiar).numpy() * scale)[..., :bands]

    lacking = spectra.missing[:, :bands].sum(1).numpy()
    expected = spectra.variance(fit.model, torch.from_numpy(scale * (np.arange(len(scale)) < bands))).numpy() / lacking
    disagreement = np.einsum("kpb,kpb->p", changes, changes) / lacking
    evidence = np.column_stack([expected * (1 + surprise.numpy()), expected, disagreement + 0.01 * expected]) + TINY
    return Proposal(
        pixels, (first.numpy() * scale + centre)[:, :bands], changes, None, np.ones((len(pixels), 1)), evidence
    )


def _lent(elsewhere: np.ndarray, own: np.ndarray) -> np.ndarray:
    """As many spectra from elsewhere as make up for what the tile's own lack. Its own ground is the better teacher."""
    shortfall = SAMPLE - np.count_nonzero(~np.isnan(own), 0).min()
    return elsewhere[:: -(-len(elsewhere) // max(shortfall, SAMPLE // 10))]


def fullest(spectra: np.ndarray, bands: int, count: int, rng: np.random.Generator) -> np.ndarray:
    """At most about `count` of the pixels that have most of the first `bands`, and more for any band that those lack.

    Pixels that lack many bands are left out where possible: EM would bend the fit to explain its own fill of them.
    """
    observed = ~np.isnan(spectra)
    counts = np.count_nonzero(observed[:, :bands], 1)
    observed &= counts[:, None] > 0
    enough = min(MATERIAL_PIXELS * spectra.shape[1], len(counts))
    is_full = (counts > 0) & (counts >= NEARLY_ALL * np.partition(counts, -enough)[-enough])
    order = rng.permutation(len(counts))
    chosen = order[is_full[order]][:count]
    for band in np.flatnonzero(observed[chosen].sum(0) < len(chosen) / 10):
        chosen = np.union1d(chosen, order[observed[order, band]][: count // 10])
    return chosen


def _with_departures(model: Gaussian) -> Gaussian:
    """It allows for a departure that is smooth along the spectrum, which would otherwise be extrapolated wildly."""
    index = torch.arange(len(model.mean)).double()
    likeness = (-(index[:, None] - index).abs() / (DEPARTURE_WIDTH * len(index))).exp()
    return Gaussian(model.mean, model.covariance + DEPARTURE * likeness)


def _mend_corrupt(filled: Tensor, spectra: Incomplete, corrupt: Tensor, model: Gaussian) -> None:
    """Such a spectrum may still be sound over a short range, so an entry between observed bands goes by these alone."""
    for pixel in corrupt.nonzero()[: SAMPLE // 100, 0]:
        lacking, have = (side.nonzero()[:, 0] for side in (spectra.missing[pixel], ~spectra.missing[pixel]))
        distance, near = (lacking[:, None] - have).abs().topk(min(NEAR_BANDS, len(have)), largest=False)
        enclosed = distance[:, -1] < NEAR_BANDS
        lacking, near = lacking[enclosed], have[near[enclosed]]
        among, between = model.covariance[near[:, :, None], near[:, None]], model.covariance[lacking[:, None], near]
        slopes = torch.linalg.solve(among, between[..., None])[..., 0].float()
        filled[pixel, lacking] = model.mean[lacking] + (slopes * (filled[pixel] - model.mean)[near]).sum(1)


def _by_materials(spectra: Incomplete, first: Tensor, fit: Fit, seed: int) -> Tensor:
    """The conditional mean under a Gaussian for each kind of ground: bands are related differently in each."""
    pooled, bands = fit.model, len(fit.model.mean)
    axes = principal_axes(pooled.root, min(bands, 8))
    colours = fit.spectra @ axes
    prior_pixels = bands + 20  # what the pooled covariance counts for in a material's own
    count = max(1, min(MATERIALS, len(colours) // (MATERIAL_PIXELS * prior_pixels)))
    labels = pixelwise.cluster(colours, count, torch.Generator().manual_seed(seed))
    centres = functional.normalize(functional.one_hot(labels).T.float(), p=1) @ colours
    width = SOFTNESS * (colours - centres[labels]).square().sum(1).mean() + 1e-12

    def shares(points: Tensor) -> Tensor:
        return (-torch.cdist(points, centres).square() / width).softmax(1).T

    result = torch.zeros_like(first)
    for members, share in zip(shares(colours) * fit.weights, shares(first @ axes), strict=True):
        inside = members > 0.01
        mean, own = moments(fit.spectra[inside], members[inside])
        pooled_share = prior_pixels / (prior_pixels + float(members.sum()))
        material = Gaussian(mean, torch.lerp(own + fit.error_covariance, pooled.covariance, pooled_share))
        result.addcmul_(spectra.fill(material), share[:, None])
    return torch.where(spectra.missing, result, first)


def _by_neighbours(image: np.ndarray, observed: np.ndarray, pixels: np.ndarray, chosen: np.ndarray, fit: Fit) -> Tensor:
    """The change that makes a pixel differ from its neighbours in the missing bands as it does in the others."""
    planes, weights = torch.from_numpy(image), torch.from_numpy(observed)
    seen = ~planes.isnan().any(2, keepdim=True)
    planes = torch.where(seen, planes, 0)
    neighbours = _around(seen.float()).clamp(min=1)
    steps = (planes - _around(planes) / neighbours).flatten(0, 1)
    support = _around(weights.to(torch.uint8)).flatten(0, 1)[pixels] / neighbours.flatten(0, 1)[pixels]

    in_sample = fit.weights[: len(chosen)] * seen.flatten()[chosen]
    model = Gaussian(torch.zeros(image.shape[2]), moments(steps[chosen], in_sample)[1] + fit.error_covariance)
    own = steps[pixels]
    expected = Incomplete(torch.where(weights.flatten(0, 1)[pixels], own, torch.nan).numpy()).fill(model)
    return expected.sub_(own).mul_(support)


def _around(planes: Tensor) -> Tensor:
    """The sum over each pixel's eight neighbours."""
    padded = functional.pad(planes, (0, 0, 1, 1, 1, 1))
    rows = padded[:-2] + padded[1:-1] + padded[2:]
    return rows[:, :-2] + rows[:, 1:-1] + rows[:, 2:] - planes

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
SCARCE = 0.75  # a band that fewer of those pixels have
MATERIALS = 12  # Gaussians in the mixture, at most
MATERIAL_PIXELS = 5  # for each band, that a material needs on average
SOFTNESS = 0.5  # of the mean squared distance to a material's centre; materials overlap by this much
UNFAMILIAR = 5.0  # a spectrum of this surprise is half taken for a material that the fit never saw
DEPARTURE, DEPARTURE_WIDTH = 0.01, 0.5  # such a material's further variance, and its width as a share of the bands
CORRUPT = 2000.0  # the surprise of a spliced or garbled spectrum; new materials stay below
MOST_CORRUPT = 200  # in a tile; each takes a millisecond
NEAR_BANDS = 10  # that a corrupt spectrum is filled from


def learn(
    spectra: np.ndarray, bands: int, elsewhere: np.ndarray | None, seed: int
) -> tuple[Fit, np.ndarray, np.ndarray, np.ndarray]:
    """A Gaussian of standardised spectra, their centre and scale, and the rows that it was fitted to."""
    chosen = fullest(spectra, bands, SAMPLE, np.random.default_rng(seed))
    sample = spectra[chosen] if elsewhere is None else _with_lent(spectra[chosen], elsewhere, bands)
    counts = np.maximum(np.count_nonzero(~np.isnan(sample), 0), 1)
    centre = (np.nansum(sample, 0, float) / counts).astype(np.float32)
    scale = np.sqrt(np.nansum(np.square(sample - centre), 0) / counts + TINY).astype(np.float32)
    return gaussian.fit(Incomplete((sample - centre) / scale)), centre, scale, chosen


def propose(cube: np.ndarray, wanted: np.ndarray, bands: int, elsewhere: np.ndarray | None, seed: int) -> Proposal:
    """For the first `bands` of the `wanted` pixels. `elsewhere` holds spectra from the rest of the scene."""
    flat, pixels = cube.reshape(-1, cube.shape[2]), np.flatnonzero(wanted)
    fit, centre, scale, chosen = learn(flat, bands, elsewhere, seed)
    image = (flat - centre) / scale
    spectra = Incomplete(image[pixels])
    usual = spectra.fill(fit.model)
    surprise = spectra.surprise(fit.model, usual)
    familiar = 1 / (1 + (surprise[:, None] / UNFAMILIAR).square())
    novel = spectra.fill(_with_departures(fit.model))
    first = torch.lerp(novel, usual, familiar)
    units = torch.from_numpy(scale * (np.arange(len(scale)) < bands))
    variance = spectra.variance(fit.model, units)
    doubt = variance * (1 + surprise)
    for pixel in surprise.topk(min(int((surprise > CORRUPT).sum()), MOST_CORRUPT)).indices:
        lacking, estimates, variances = _by_near_bands(first[pixel], spectra.missing[pixel], fit.model)
        first[pixel, lacking] = estimates
        doubt[pixel] = torch.lerp(
            doubt[pixel], variances @ units[lacking].square(), len(lacking) / int(spectra.missing[pixel].sum())
        )

    image[pixels] = first.numpy()
    by_materials, of_materials = _by_materials(spectra, usual, fit, units, seed)
    by_neighbours = _by_neighbours(image.reshape(cube.shape), ~np.isnan(cube), pixels, chosen, fit)
    changes = (torch.stack([novel - usual, by_materials - usual, *by_neighbours]).mul_(familiar).numpy() * scale)[
        ..., :bands
    ]

    disagreement = np.einsum("kpb,kpb->p", changes, changes) + 0.01 * variance.numpy()
    sums = np.column_stack([doubt, variance, of_materials, disagreement])
    evidence = sums / spectra.missing[:, :bands].sum(1, keepdim=True).clamp(min=1).numpy() + TINY
    return Proposal(
        pixels, (first.numpy() * scale + centre)[:, :bands], changes, None, np.ones((len(pixels), 1)), evidence
    )


def _with_lent(own: np.ndarray, elsewhere: np.ndarray, bands: int) -> np.ndarray:
    """As many spectra from elsewhere as make up for what the tile's own lack. Its own ground is the better teacher."""
    shortfall = SAMPLE - np.count_nonzero(~np.isnan(own), 0).min()
    pool = np.vstack([own, elsewhere[:: -(-len(elsewhere) // max(shortfall, SAMPLE // 10))]])
    return pool[fullest(pool, bands, len(pool), np.random.default_rng(0))]


def fullest(spectra: np.ndarray, bands: int, count: int, rng: np.random.Generator) -> np.ndarray:
    """About `count` of the pixels that have most of the first `bands`, and more for any band that those lack.

    Pixels that lack many bands, or a band that many lack, are left out where enough others remain: EM would bend the
    fit to explain its own fill of them.
    """
    observed = ~np.isnan(spectra)
    counts = np.count_nonzero(observed[:, :bands], 1)
    observed &= counts[:, None] > 0
    enough = min(MATERIAL_PIXELS * spectra.shape[1], len(counts))
    is_full = (counts > 0) & (counts >= NEARLY_ALL * np.partition(counts, -enough)[-enough])
    presence = observed[is_full, :bands].sum(0) / max(is_full.sum(), 1)
    has_scarce = is_full & observed[:, np.flatnonzero((presence > 0) & (presence < SCARCE))].all(1)
    if has_scarce.sum() >= max(enough, is_full.sum() / 10):
        is_full = has_scarce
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


def _by_near_bands(spectrum: Tensor, missing: Tensor, model: Gaussian) -> tuple[Tensor, Tensor, Tensor]:
    """A corrupt spectrum may be sound over a short range. Return the bands amid observed ones, fill and variance."""
    lacking, have = missing.nonzero()[:, 0], (~missing).nonzero()[:, 0]
    distance, near = (lacking[:, None] - have).abs().topk(min(NEAR_BANDS, len(have)), largest=False)
    enclosed = distance[:, -1] < NEAR_BANDS
    lacking, near = lacking[enclosed], have[near[enclosed]]
    precision = torch.linalg.inv(model.covariance[near[:, :, None], near[:, None]])
    between, departure = model.covariance[lacking[:, None], near], (spectrum - model.mean).double()[near]

    def product(left: Tensor, right: Tensor) -> Tensor:
        return torch.einsum("ei,eij,ej->e", left, precision, right)

    variance = model.covariance[lacking, lacking] - product(between, between)
    surprise = product(departure, departure) / near.shape[1]
    return lacking, model.mean[lacking] + product(between, departure).float(), (variance * (1 + surprise)).float()


def _by_materials(spectra: Incomplete, first: Tensor, fit: Fit, units: Tensor, seed: int) -> tuple[Tensor, Tensor]:
    """The conditional mean and variance under a Gaussian for each kind of ground, whose bands relate in its own way."""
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

    result, variance = torch.zeros_like(first), torch.zeros(len(first))
    for members, share in zip(shares(colours) * fit.weights, shares(first @ axes), strict=True):
        inside = members > 0.01
        mean, own = moments(fit.spectra[inside], members[inside])
        pooled_share = prior_pixels / (prior_pixels + float(members.sum()))
        material = Gaussian(mean, torch.lerp(own + fit.error_covariance, pooled.covariance, pooled_share))
        result.addcmul_(spectra.fill(material), share[:, None])
        variance.addcmul_(spectra.variance(material, units), share)
    return torch.where(spectra.missing, result, first), variance


def _by_neighbours(
    image: np.ndarray, observed: np.ndarray, pixels: np.ndarray, chosen: np.ndarray, fit: Fit
) -> list[Tensor]:
    """Changes that make a pixel differ from its neighbours in the missing bands as it does in the others.

    There is one for the neighbours in its row, and one for those in its column.
    """
    planes, weights = torch.from_numpy(image), torch.from_numpy(observed)
    seen = ~planes.isnan().any(2, keepdim=True)
    planes = torch.where(seen, planes, 0)
    changes = []
    for axis in (0, 1):
        neighbours = _beside(seen.float(), axis).clamp(min=1)
        support = _beside(weights.to(torch.uint8), axis).flatten(0, 1)[pixels] / neighbours.flatten(0, 1)[pixels]
        missing = ~weights.flatten(0, 1)[pixels]
        if not support[missing].any():  # as along a dead line
            changes.append(torch.zeros_like(support))
            continue
        steps = (planes - _beside(planes, axis) / neighbours).flatten(0, 1)
        sample, own = steps[chosen], steps[pixels]
        sizes = fit.model.distances(sample + fit.model.mean) / image.shape[2]
        say = seen.flatten()[chosen] / (1 + (sizes / gaussian.STRAY).square())
        model = Gaussian(torch.zeros(image.shape[2]), moments(sample, say)[1] + fit.error_covariance)
        expected = Incomplete(own.masked_fill(missing, torch.nan).numpy()).fill(model)
        changes.append(expected.sub_(own).mul_(support))
    return changes


def _beside(planes: Tensor, axis: int) -> Tensor:
    """The sum over each pixel's two neighbours along an axis."""
    total = torch.zeros_like(planes)
    source, target = planes.movedim(axis, 0), total.movedim(axis, 0)
    target[1:] += source[:-1]
    target[:-1] += source[1:]
    return total

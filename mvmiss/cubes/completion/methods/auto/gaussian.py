"""Spectra with some bands missing, under a Gaussian: x_m = μ_m − P_mm⁻¹ P_mo (x_o − μ_o) for the precision P."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

LEAST_ROUNDS, MOST_ROUNDS = 2, 30  # of EM
SETTLED = 0.05  # EM ends when a round moves the fill by less than this share of its expected squared error
RIDGE = 1e-6  # of a band's variance, so that copied and constant bands can be inverted
STRAY = 10.0  # a spectrum of this surprise counts half in the fit, so that a corrupt one cannot explain itself


class Gaussian:
    def __init__(self, mean: Tensor, covariance: Tensor) -> None:
        self.mean, self.covariance = mean, covariance + RIDGE * torch.eye(len(mean))
        self.root = torch.linalg.cholesky(self.covariance)
        self.precision = torch.cholesky_inverse(self.root)

    def distances(self, spectra: Tensor) -> Tensor:
        """Squared, after Mahalanobis. For a spectrum that `fill` completed, it is that of the observed bands alone."""
        whitening = torch.linalg.solve_triangular(self.root, torch.eye(len(self.mean)).double(), upper=False)
        return ((spectra - self.mean) @ whitening.float().T).square_().sum(1)


class _Batch(NamedTuple):
    """Blocks of about as many pixels, each of which lacks its own equally many bands."""

    pixels: Tensor
    """Blocks × pixels, padded with repeats."""
    sizes: Tensor
    bands: Tensor
    spectra: Tensor


class Incomplete:
    """Spectra with NaN. Those that lack the same bands share one small system, and systems are solved in batches."""

    def __init__(self, spectra: np.ndarray) -> None:
        missing = np.isnan(spectra)
        self.missing, self.spectra = torch.from_numpy(missing), torch.from_numpy(spectra).nan_to_num(0)
        self.observed_bands = torch.from_numpy(missing.shape[1] - np.count_nonzero(missing, 1))
        packed = np.ascontiguousarray(np.packbits(missing, 1))
        kinds = np.unique(packed.view(f"V{packed.shape[1]}")[:, 0], return_inverse=True)[1]
        order, sizes = kinds.argsort(kind="stable"), np.bincount(kinds)
        starts = sizes.cumsum() - sizes
        lacking = missing[order[starts]]
        counts, size_class = lacking.sum(1), np.log2(sizes).astype(int)
        self._batches = []
        for count, size in np.unique(np.column_stack([counts, size_class])[counts > 0], axis=0):
            alike = np.flatnonzero((counts == count) & (size_class == size))
            places = np.minimum(np.arange(sizes[alike].max()), sizes[alike, None] - 1)
            pixels = torch.from_numpy(order[starts[alike, None] + places])
            bands = torch.from_numpy(np.nonzero(lacking[alike])[1].reshape(-1, count))
            self._batches.append(_Batch(pixels, torch.from_numpy(sizes[alike]), bands, self.spectra[pixels]))

    def _conditional_covariances(self, model: Gaussian) -> Iterator[tuple[_Batch, Tensor]]:
        for batch in self._batches:
            yield batch, torch.linalg.inv(model.precision[batch.bands[:, :, None], batch.bands[:, None]])

    def fill(self, model: Gaussian) -> Tensor:
        filled = self.spectra.clone()
        for batch, covariance in self._conditional_covariances(model):
            slopes = -(covariance @ model.precision[batch.bands]).float().mT
            # A band's slope on itself is −1, and its gap holds 0, so this also adds its mean.
            estimates = batch.spectra @ slopes - (model.mean @ slopes)[:, None]
            filled[batch.pixels[:, :, None], batch.bands[:, None]] = estimates
        return filled

    def variance(self, model: Gaussian, scale: Tensor) -> Tensor:
        """Per pixel, the sum over its missing entries, with each band on its own scale."""
        result = torch.zeros(len(self.spectra))
        for batch, covariance in self._conditional_covariances(model):
            in_units = covariance.diagonal(dim1=1, dim2=2).float() * scale[batch.bands].square()
            result[batch.pixels] = in_units.sum(1, keepdim=True)
        return result

    def error_covariance(self, model: Gaussian) -> Tensor:
        """What filled spectra lack of the true ones' covariance."""
        total = torch.zeros_like(model.precision)
        for batch, covariance in self._conditional_covariances(model):
            pairs = batch.bands[:, :, None], batch.bands[:, None]
            total.index_put_(pairs, covariance * batch.sizes[:, None, None], accumulate=True)
        return total / len(self.spectra)

    def surprise(self, model: Gaussian, filled: Tensor) -> Tensor:
        """About 1 for a spectrum like those of the model."""
        return model.distances(filled) / self.observed_bands


def moments(spectra: Tensor, weights: Tensor) -> tuple[Tensor, Tensor]:
    shares = weights / weights.sum().clamp(min=1e-20)
    mean = shares @ spectra
    scaled = (spectra - mean).mul_(shares.sqrt()[:, None]).double()
    return mean, scaled.T @ scaled


class Fit(NamedTuple):
    model: Gaussian
    spectra: Tensor
    """Filled."""
    weights: Tensor
    error_covariance: Tensor


def fit(sample: Incomplete) -> Fit:
    """By EM. Where bands nearly copy each other, it is slow to shed a poor first fill, so it gets a fair one."""
    spectra, unseen = _from_next_bands(sample), torch.zeros(1, dtype=torch.float64)
    weights = torch.ones(len(spectra))
    for number in range(1, MOST_ROUNDS + 1):
        mean, covariance = moments(spectra, weights)
        model, previous = Gaussian(mean, covariance + unseen), spectra
        spectra, unseen = sample.fill(model), sample.error_covariance(model)
        weights = 1 / (1 + (sample.surprise(model, spectra) / STRAY).square())
        moved = weights @ (spectra - previous).square_() / len(spectra)
        if number >= LEAST_ROUNDS and (moved <= SETTLED * unseen.diagonal() + 1e-12).all():
            break
    mean, covariance = moments(spectra, weights)
    return Fit(Gaussian(mean, covariance + unseen), spectra, weights, unseen)


def _from_next_bands(sample: Incomplete) -> Tensor:
    """A missing entry of standardised spectra gets the mean of the nearest observed band on each side."""
    total, count = torch.zeros_like(sample.spectra), torch.zeros_like(sample.spectra)
    for flip in ([], [1]):
        places = torch.arange(total.shape[1]).where(~sample.missing.flip(flip), -1).cummax(1).values
        total += (sample.spectra.flip(flip).gather(1, places.clamp(min=0)) * (places >= 0)).flip(flip)
        count += (places >= 0).flip(flip)
    return total / count.clamp(min=1)

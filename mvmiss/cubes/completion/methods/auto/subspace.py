"""Spectra as x = m + E a + noise: the part of the model that both spatial priors share."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from mvmiss.base.devices import device
from mvmiss.cubes.completion.methods.auto import pixelwise

_MANY_BANDS, _SPARSE = 80, 0.15  # with more bands and a lower observed share, adding up rows beats a matrix product
_MOST_EXACT, _POWER_STEPS = 256, 3  # rows; the exact axes of more would take a time cubic in their number


@dataclass
class Observations:
    """Standardised values and their 0/1 weights, each bands × pixels. Values are 0 where the weight is."""

    values: Tensor
    weights: Tensor
    frame: tuple[int, int]

    @cached_property
    def counts(self) -> Tensor:
        """Of each pixel's observed bands."""
        return self.weights.sum(0)

    @cached_property
    def _bands_by_pixel(self) -> tuple[Tensor, Tensor] | None:
        if len(self.weights) < _MANY_BANDS or self.weights.mean() > _SPARSE:
            return None
        counts = self.counts.long()
        return self.weights.T.nonzero()[:, 1].contiguous(), counts.cumsum(0) - counts

    def sum_over_bands(self, table: Tensor) -> Tensor:
        """Columns × pixels: the sum of a bands × columns table over the bands that each pixel has."""
        if self._bands_by_pixel is None:
            return table.T @ self.weights
        bands, starts = self._bands_by_pixel
        return functional.embedding_bag(bands, table, starts, mode="sum").T.contiguous()


def standardise(cube: np.ndarray) -> tuple[Observations, Tensor, Tensor]:
    """The observations with each band at mean 0 and deviation 1, and the bands' means and deviations as columns."""
    spectra = torch.from_numpy(cube).to(device()).flatten(0, 1).T.clone(memory_format=torch.contiguous_format)
    weights = (~spectra.isnan()).float()
    counts = weights.sum(1, keepdim=True)
    centre = spectra.nan_to_num_(0).sum(1, keepdim=True) / counts
    spectra.sub_(centre).mul_(weights)
    scale = spectra.norm(dim=1, keepdim=True) / counts.sqrt()
    spectra.div_(scale.clamp(min=1e-20))
    return Observations(spectra, weights, (cube.shape[0], cube.shape[1])), centre, scale


@dataclass
class Subspace:
    mean: Tensor
    """m, per band."""
    basis: Tensor
    """E, bands × rank."""
    maps: Tensor
    """a, rank × pixels."""
    noise: Tensor
    """Variance per band."""

    def spectra(self) -> Tensor:
        return torch.addmm(self.mean[:, None], self.basis, self.maps)

    def terms(self, band: Tensor, pixel: Tensor) -> Tensor:
        """Each component's share of the listed entries, entries × rank."""
        return self.basis[band] * self.maps[:, pixel].T

    def at(self, band: Tensor, pixel: Tensor) -> Tensor:
        return self.mean[band] + self.terms(band, pixel).sum(1)

    def misfit(self, seen: Observations) -> Tensor:
        """Per pixel, Σ (x − m − E a)² / σ² over its observed bands."""
        sums = []
        for maps, values, weights in pixelwise.runs(self.maps, seen.values, seen.weights):
            errors = replace(self, maps=maps).spectra().sub_(values)
            sums.append(self.noise.reciprocal() @ errors.square_().mul_(weights))
        return torch.cat(sums)

    def likelihood(self, seen: Observations) -> tuple[Tensor, Tensor]:
        """Per pixel, the precision Eᵀ W E / σ² and the information Eᵀ W (x − m) / σ² that its observations give."""
        rank = self.basis.shape[1]
        scaled = self.basis / self.noise[:, None]
        row, column = torch.triu_indices(rank, rank, device=scaled.device)
        precision = scaled.new_empty(rank, rank, seen.values.shape[1])
        precision[row, column] = precision[column, row] = seen.sum_over_bands(scaled[:, row] * self.basis[:, column])
        information = (scaled.T @ seen.values).sub_(seen.sum_over_bands(scaled * self.mean[:, None]))
        return precision, information


def principal_axes(rows: Tensor, count: int) -> Tensor:
    """The leading left singular vectors of a matrix, as columns."""
    if len(rows) > _MOST_EXACT:
        axes = torch.randn(len(rows), 2 * count, generator=torch.Generator().manual_seed(0)).to(rows)
        for _ in range(_POWER_STEPS):  # Halko et al. 2011
            axes = torch.linalg.qr(rows @ (rows.T @ axes))[0]
        return axes.float() @ principal_axes(axes.T @ rows, count)
    return torch.linalg.eigh((rows @ rows.T).double())[1][:, -count:].flip(1).float()

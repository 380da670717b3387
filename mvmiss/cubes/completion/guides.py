"""Guides: other dates or sensors of the same ground, on the scene's grid and reduced to a few components."""

import numpy as np

from mvmiss.base.errors import InputError
from mvmiss.cubes.completion.methods.interpolate import interpolate
from mvmiss.cubes.completion.survey import Survey
from mvmiss.cubes.cube import Source
from mvmiss.cubes.io.nodata import measurements

COMPONENTS = 8  # of each guide; further ones are mostly noise, and each adds to the time


class GuideReader:
    """Of a guide that lies on the scene's grid."""

    def __init__(self, source: Source) -> None:
        self.source = source
        survey = Survey(source)
        if not survey.counts.any():
            raise InputError(f"The guide {source.name} has no data over the scene. Check its place, CRS and mask.")
        self.bands = np.flatnonzero((survey.counts > 0) & ~survey.junk)
        clear = survey.seen.mean()
        self.note = f"The guide {source.name} has {len(self.bands)} bands, and is clear at {clear:.1%} of the pixels."
        span = (survey.high - survey.low)[self.bands]
        self._centre, self._span = survey.means[self.bands], np.where(span > 0, span, 1)
        sample = self._whole_spectra(survey.sample)
        sample = sample[~np.isnan(sample[..., 0])].astype(float)
        deviation = np.sqrt(np.square(sample).mean(0)) + 1e-6
        axes = np.linalg.eigh((sample / deviation).T @ (sample / deviation))[1][:, ::-1][:, :COMPONENTS]
        # A hyperspectral guide then counts for as much as one of a few bands.
        self._projection = (axes / deviation[:, None] * (axes.shape[1] / len(axes)) ** 0.5).astype(np.float32)

    def _whole_spectra(self, values: np.ndarray) -> np.ndarray:
        """Scaled, with all bands at each pixel that has any."""
        scaled = ((values[..., self.bands] - self._centre) / self._span).astype(np.float32)
        missing = np.isnan(scaled)
        clear = ~missing.all(2)
        if missing[clear].any():
            scaled = np.where(missing & clear[..., None], interpolate(scaled).values, scaled)
        return scaled

    def tiles(self, rows: slice, across: list[slice]) -> list[np.ndarray]:
        """The components, with NaN where the guide is not clear."""
        strip = measurements(self.source, rows)
        return [self._whole_spectra(strip[:, columns]) @ self._projection for columns in across]

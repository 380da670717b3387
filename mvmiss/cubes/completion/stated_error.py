"""The error that a completion states, gathered over its tiles."""

import math

import numpy as np

from mvmiss.cubes.completion.methods.solution import Solution
from mvmiss.cubes.cube import Report

DISPERSION = 2.0  # the variance of a pixel's squared error over the square of its mean, as for a Gaussian error


class ErrorTally:
    """Gathers the tiles' own estimates into one for the scene. It counts in multiples of `unit`."""

    def __init__(self, frame: tuple[int, int], unit: float) -> None:
        self.unit = unit
        self.variance = np.zeros(frame, np.float32)
        self.energy = self.squares = self.concentration = self.standard_error = 0.0
        self.covered = self.uncovered = 0
        self._tile_errors: list[float] = []

    def add_tile(self, solution: Solution, rows: slice, columns: slice, weights: np.ndarray) -> None:
        variance = np.nan if solution.uncertainty is None else np.square(solution.uncertainty)
        self.variance[rows, columns] += weights * variance
        if solution.standard_error:
            self._tile_errors.append(solution.standard_error)

    def add_strip(self, rows: slice, values: np.ndarray, counted: np.ndarray, untested: np.ndarray) -> None:
        """`counted` are the filled entries that the error is stated for. No trial has met the `untested` bands."""
        filled_bands, variance = np.count_nonzero(counted, 2), self.variance[rows]
        variance[filled_bands == 0] = 0
        variance[counted[..., untested].any(2)] = np.nan
        squares = np.nan_to_num(variance).astype(float) * filled_bands
        self.squares += float(squares.sum())
        self.concentration += float(np.square(squares).sum())
        self.uncovered += int(filled_bands[np.isnan(variance)].sum())
        self.covered += int(filled_bands[~np.isnan(variance)].sum())
        energies = values / self.unit
        np.square(energies, out=energies)
        self.energy += float(np.fmax(energies, 0, out=energies).sum(dtype=float))  # which leaves out NaN

    def state(self, report: Report, border: np.ndarray, dtype: np.dtype) -> None:
        self.variance[border] = np.nan
        report.uncertainty = np.sqrt(self.variance, out=self.variance).astype(dtype, copy=False)
        report.uncertainty *= self.unit
        if self.uncovered:
            report.caveats.append(
                f"No error is stated for {self.uncovered:,} entries: too little was observed to try a fill like theirs."
            )
        if self.covered > self.uncovered:
            report.rmse = self.unit * math.sqrt(self.squares / self.covered)
            # The trial's own chance, and that of the few pixels that may hold most of the error.
            of_trial = float(np.median(self._tile_errors or [0]))
            spread = math.sqrt(of_trial**2 + DISPERSION * self.concentration / (self.squares**2 or 1))
            factor = math.exp(1.96 * spread / 2)
            report.rmse_interval = report.rmse / factor, report.rmse * factor
        if self.covered and not self.uncovered:
            report.relative_error = math.sqrt(self.squares / (self.energy or 1))

"""How close a completed cube is to the true one."""

import numpy as np
from skimage.metrics import structural_similarity


def relative_error(truth: np.ndarray, estimate: np.ndarray) -> float:
    """‖X − X̂‖ / ‖X‖ over all entries: our reading of the paper's "NMSE"."""
    truth = np.asarray(truth, float)
    return float(np.linalg.norm(truth - estimate) / (np.linalg.norm(truth) or 1))


def psnr(truth: np.ndarray, estimate: np.ndarray) -> float:
    """The mean over bands of 10 log₁₀(peak² / MSE), with the cube's maximum as the peak.

    A band that is constant in the truth is left out: any method gets it exactly, which would give infinity.
    """
    truth = np.asarray(truth, float)
    errors = np.square((truth - estimate) / (np.abs(truth).max() or 1)).mean((0, 1))
    varying = np.ptp(truth, axis=(0, 1)) > 0
    return float(-10 * np.log10((errors[varying] if varying.any() else errors).clip(1e-15)).mean())


def ssim(truth: np.ndarray, estimate: np.ndarray) -> float:
    """The mean over bands of the structural similarity (Wang et al. 2004), with the cube's range as the range."""
    span = np.ptp(truth) or 1
    return float(structural_similarity(truth / span, np.asarray(estimate) / span, data_range=1, channel_axis=2))


def spectral_angle(truth: np.ndarray, estimate: np.ndarray) -> float:
    """The mean over pixels of arccos(x·x̂ / ‖x‖‖x̂‖), in degrees. Pixels that are all zero have no angle."""
    truth, estimate = np.asarray(truth, float), np.asarray(estimate, float)
    lengths = np.linalg.norm(truth, axis=2) * np.linalg.norm(estimate, axis=2)
    cosines = np.vecdot(truth, estimate)[lengths > 0] / lengths[lengths > 0]
    return float(np.degrees(np.arccos(cosines.clip(-1, 1))).mean()) if len(cosines) else 0.0


MEASURES = {"relative error": relative_error, "PSNR (dB)": psnr, "SSIM": ssim, "spectral angle (°)": spectral_angle}

"""Pixels that have no band at all, as in wedges, clouds and dead lines: candidates from the pixels around them."""

import numpy as np
from scipy import ndimage

from mvmiss.cubes.completion.methods.auto import diffusion, guided
from mvmiss.cubes.completion.methods.auto.diffusion import nearby_mean
from mvmiss.cubes.completion.methods.auto.guided import Guide
from mvmiss.cubes.completion.methods.auto.trial import Proposal

COMPONENTS = 12  # beyond these, a spectrum has little that the next pixel shares
REACH, EDGE_REACH = 32, 6  # pixels into a hole that diffusion is solved for, and that edges are followed
RIM = 3.0  # pixels over which the rim's weights give way to those of the depth
NARROW, WIDE = 0.7, 8.0  # pixels; the widths of two plain means
EDGE_SCALES = 2.0, 5.0  # pixels over which an edge's direction is taken
TINY = 1e-14  # a variance below single precision's, for a cube of order 1


def propose(cube: np.ndarray, wanted: np.ndarray, guide: Guide | None) -> Proposal:
    """For the `wanted` pixels. Every other pixel has all its bands or none."""
    known = ~np.isnan(cube[..., 0])
    mean, basis = _components(cube[known])
    maps = np.nan_to_num((cube - mean) @ basis.T)
    depth = ndimage.distance_transform_edt(~known)
    free = wanted & (depth <= REACH)

    evenly = diffusion.interpolator(diffusion.even_graph(known.shape), free)
    even = evenly(np.where(known[..., None], maps, nearby_mean(maps, known, NARROW)))
    graphs = (diffusion.steered_graph(even, scale) for scale in EDGE_SCALES)
    fine, coarse = (diffusion.interpolator(graph, wanted & (depth <= EDGE_REACH), 1)(even) for graph in graphs)
    first = (fine + coarse) / 2
    broad = nearby_mean(maps, known, WIDE)
    candidates = [broad, np.zeros_like(maps), even, fine]
    rim = np.exp((1 - depth[wanted]) / RIM)
    situations = np.column_stack([rim, 1 - rim])
    if guide:
        candidates += guided.candidates(first, known, wanted, free, guide, evenly)
        clear = guide.clear[wanted][:, None]
        situations = np.hstack([situations * clear, situations * (1 - clear)])
    changes = np.stack([candidate[wanted] - first[wanted] for candidate in candidates])

    spectra = mean + first[wanted] @ basis
    if len(basis) < len(mean):
        rest = nearby_mean(cube - mean - maps @ basis, known, 2 * NARROW)
        spectra += rim[:, None].astype(np.float32) * rest[wanted]
    exposure = 1 / (diffusion.smooth(known.astype(np.float32), NARROW)[wanted] + 0.05)
    disagreement = np.square(changes[2:]).sum(2).mean(0)
    variances = _variances(first, broad, known)[wanted].T
    evidence = [*variances, disagreement + 1e-3 * variances[0], depth[wanted], exposure]
    if guide:
        evidence.append(2 - guide.clear[wanted])
    return Proposal(np.flatnonzero(wanted), spectra, changes, basis, situations, np.column_stack(evidence) + TINY)


def _components(spectra: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The mean, and orthonormal rows that span the leading components, with quiet bands given more say."""
    sample = spectra[:: 1 + len(spectra) // 20_000].astype(float)
    mean, scale = sample.mean(0), np.sqrt(sample.std(0)) + TINY
    scaled = (sample - mean) / scale
    if len(scaled) < scaled.shape[1]:
        axes = np.linalg.svd(scaled, full_matrices=False)[2].T
    else:
        axes = np.linalg.eigh(scaled.T @ scaled)[1][:, ::-1]
    basis = np.linalg.qr(axes[:, :COMPONENTS] * scale[:, None])[0].T
    return mean.astype(np.float32), basis.astype(np.float32)


def _variances(maps: np.ndarray, broad: np.ndarray, known: np.ndarray) -> np.ndarray:
    """How much the known pixels around each pixel vary: over a wide area, and from their next neighbours."""
    from_broad = np.square(maps - broad).sum(2, keepdims=True)
    from_next = np.square(maps - diffusion.smooth(maps, 1)).sum(2, keepdims=True)
    wide = nearby_mean(np.dstack([from_broad, from_next]), known, WIDE)
    return np.dstack([wide, nearby_mean(from_next, known, 2 * NARROW)])

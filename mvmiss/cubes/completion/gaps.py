"""What the shape of the gaps means: a border, a hole, a mosaic, or entries scattered at random."""

import math

import numpy as np
from scipy import ndimage

WIDEST_STRIPE = 16
"""In pixels. A wider empty strip through a fully observed scene counts as border."""
_NEIGHBOURHOOD = 63  # pixels a side over which density is taken: several observations even at 0.1%
_LOG_ODDS = 14  # an empty area of n pixels has the chance (1 − density)ⁿ, and e⁻¹⁴ is one in a million
_SURE_LOG_ODDS = 20  # so that chance makes no hole even in a large tile, which would cost it a trial
_NARROWEST_WIDE = 12  # pixels; a band's narrower gaps are bridged from their sides
_PERSISTENT = 0.5  # the correlation between neighbours at which gaps run along an axis
_STRIP_PIXELS = 2**22  # that a filter works on at a time, at some 40 bytes each


def _rare_area(density: float, log_odds: float = _LOG_ODDS) -> float:
    """A count of pixels that chance practically never leaves all empty."""
    return log_odds / -math.log1p(-min(max(density, 1e-4), 0.999))


def _density(seen: np.ndarray) -> float:
    """Of seen pixels, where there are any."""
    around = []
    step = max(_NEIGHBOURHOOD, _STRIP_PIXELS // seen.shape[1])
    for top in range(0, len(seen), step):
        strip = seen[top : top + step]
        around.append(
            ndimage.uniform_filter(strip.astype(np.float32), _NEIGHBOURHOOD)[strip][:: 1 + seen.size // 10**6]
        )
    return float(np.median(np.concatenate(around)))


def _distances(targets: np.ndarray, most: float) -> np.ndarray:
    """From each pixel to the nearest target, up to `most`. Only near a strip can targets matter to it."""
    result = np.full(targets.shape, most, np.float16)
    reach = math.ceil(most)
    step = max(reach, _STRIP_PIXELS // targets.shape[1])
    for top in range(0, len(targets), step):
        start = max(0, top - reach)
        if (near := targets[start : top + step + reach]).any():
            result[top : top + step] = np.minimum(ndimage.distance_transform_edt(~near)[top - start :][:step], most)
    return result


def connected(seeds: np.ndarray, area: np.ndarray) -> np.ndarray:
    """The parts of the area that hold a seed."""
    parts, count = ndimage.label(area)
    is_seeded = np.zeros(count + 1, bool)
    is_seeded[parts[seeds & area]] = True
    return np.vstack([is_seeded[strip] for strip in np.array_split(parts, 1 + parts.size // _STRIP_PIXELS)])


def border(seen: np.ndarray, masked: np.ndarray | None = None) -> np.ndarray:
    """The empty pixels that a wide disc can reach from outside the frame, where they lie far from any seen one.

    What a mask has hidden counts as seen.
    """
    seen = seen if masked is None else seen | masked
    if seen.all():
        return ~seen
    gap = max(3.0, _rare_area(_density(seen)) ** 0.5)
    radius = max(gap, WIDEST_STRIPE / 2)
    pad = int(radius) + 2
    inside = (slice(pad, -pad),) * 2
    distance = _distances(np.pad(seen, pad), 2 * radius + 2)
    if distance[inside].max() <= gap:
        return np.zeros_like(seen)
    corner = np.zeros(distance.shape, bool)
    corner[0, 0] = True
    centres = connected(corner, distance > radius)
    swept = (_distances(centres, 2 * radius) <= radius * 1.2)[inside] & ~seen
    # A stripe that leaves the frame at a slant ends in a sliver, as deep as the stripe is wide. That is no border.
    stripes = connected(swept, ~seen) & ~swept
    stripe_width = 2 * np.minimum(distance[inside][stripes], WIDEST_STRIPE / 2).max(initial=0)
    return connected(distance[inside] > max(gap, stripe_width), swept)


def _holds(area: np.ndarray, size: tuple[int, int]) -> np.ndarray:
    """The part of the area that rectangles of this size can cover."""
    if size[0] > area.shape[0] or size[1] > area.shape[1]:
        return np.zeros_like(area)
    return ndimage.grey_opening(area, size, mode="constant")


def beyond_chance(observed: np.ndarray) -> np.ndarray:
    """Among scattered gaps, those with a shape: holes, dead lines, and wide areas that lack a band."""
    seen = np.asarray(observed.any(2))
    if not seen.any():
        return ~observed
    length = math.ceil(_rare_area(_density(seen), _SURE_LOG_ODDS))
    side = math.ceil(length**0.5)
    holes = _holds(~seen, (side, side)) | _holds(~seen, (1, length)) | _holds(~seen, (length, 1))
    shaped = np.repeat(holes[..., None], observed.shape[2], 2)
    if holes.all():
        return shaped

    densities = observed.sum((0, 1)) / np.count_nonzero(~holes)
    in_lines = {0, 1} & set(long_axes(observed, shaped))  # then a square holds only as many draws as it is wide
    areas = np.array([_rare_area(density, _SURE_LOG_ODDS) for density in densities])
    sides = np.ceil(areas if in_lines else areas**0.5).clip(_NARROWEST_WIDE).astype(int).tolist()
    cell = int(np.median(sides))
    down, across = (length // cell for length in seen.shape)
    cells = (observed | shaped)[: down * cell, : across * cell].reshape(down, cell, across, cell, observed.shape[2])
    for band in np.flatnonzero(~cells.any(1).any(2).all((0, 1))):
        shaped[..., band] |= _holds(~observed[..., band], (sides[band], sides[band]))
    shaped[..., densities == 0] = True
    return shaped


def mosaic_cell(observed: np.ndarray) -> tuple[int, int] | None:
    """The rows and columns after which the mask repeats, if it has other bands in the next row, as a snapshot has."""
    down, across = _period(observed), _period(observed.swapaxes(0, 1))
    return (down, across or 1) if down and down > 1 else None


def _period(observed: np.ndarray) -> int | None:
    sample = np.ascontiguousarray(observed[:, :: max(1, observed.shape[1] // 32)])
    periods = range(1, min(17, len(sample) // 2))
    repeats = [np.count_nonzero(sample[p:] & sample[:-p]) / (np.count_nonzero(sample[p:]) or 1) for p in periods]
    if not repeats or repeats[0] >= 0.5 or max(repeats) <= 0.8:
        return None
    return 1 + int(np.argmax(np.greater(repeats, 0.95 * max(repeats))))


def long_axes(observed: np.ndarray, shaped: np.ndarray) -> tuple[int, ...]:
    """The axes along which the scattered gaps run, such as the rows for a detector's dead elements."""
    counted, axes = ~shaped, []
    share = np.count_nonzero(observed) / np.count_nonzero(counted)
    for axis in np.flatnonzero(np.array(observed.shape) > 1):
        along, valid = np.moveaxis(observed, axis, 0), np.moveaxis(counted, axis, 0)
        followed = np.count_nonzero(along[1:] & along[:-1]) / (np.count_nonzero(valid[1:] & along[:-1]) or 1)
        if followed - share > _PERSISTENT * (1 - share):
            axes.append(int(axis))
    return tuple(axes)

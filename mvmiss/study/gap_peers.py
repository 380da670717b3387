"""What users would otherwise fill real gaps with. Each takes a cube with NaN, and can be given to `complete`."""

import numpy as np
from rasterio.fill import fillnodata
from scipy import ndimage
from skimage.restoration import inpaint_biharmonic
from sklearn.linear_model import LinearRegression
from sklearn.neighbors import NearestNeighbors


def gdal(cube: np.ndarray) -> np.ndarray:
    """GDAL's fillnodata: each band by inverse distance from the nearest pixels in four directions."""
    result = np.ascontiguousarray(np.moveaxis(cube, 2, 0), np.float32).copy()
    for band in result:
        known = ~np.isnan(band)
        band[:] = fillnodata(np.nan_to_num(band), known.view(np.uint8), max_search_distance=sum(band.shape))
    return np.moveaxis(result, 0, 2)


def biharmonic(cube: np.ndarray) -> np.ndarray:
    """scikit-image's inpainting, of every pixel that lacks a band."""
    return inpaint_biharmonic(np.nan_to_num(cube), np.isnan(cube).any(2), channel_axis=2)


def nearby_bands(cube: np.ndarray, count: int = 10) -> np.ndarray:
    """A linear regression of each missing band on the nearest bands that the pixel has."""
    result = cube.reshape(-1, cube.shape[2]).astype(float)
    spectra, observed = result.copy(), ~np.isnan(result)
    patterns, pattern_of = np.unique(observed, axis=0, return_inverse=True)
    for number, has in enumerate(patterns):
        pixels, available = np.flatnonzero(pattern_of == number), np.flatnonzero(has)
        for band in np.flatnonzero(~has):
            nearest = available[np.abs(available - band).argsort(kind="stable")[:count]]
            terms = np.column_stack([spectra[:, nearest], np.ones(len(spectra))])
            teaches = observed[:, [band, *nearest]].all(1)
            result[pixels, band] = terms[pixels] @ np.linalg.lstsq(terms[teaches], spectra[teaches, band])[0]
    return result.reshape(cube.shape)


def regression(cube: np.ndarray, guide: np.ndarray) -> np.ndarray:
    """One linear map from the guide's bands to the cube's."""
    teaches = ~np.isnan(np.dstack([cube, guide])).any(2)
    model = LinearRegression().fit(guide[teaches], cube[teaches])
    return model.predict(gdal(guide).reshape(teaches.size, -1)).reshape(cube.shape)


def similar_pixels(cube: np.ndarray, guide: np.ndarray, count: int = 20, nearness: float = 0.02) -> np.ndarray:
    """The mean of other pixels that are near and look alike in the guide, after NSPI (Chen et al. 2011)."""
    whole = gdal(guide)
    scores = (whole - whole.mean((0, 1))) / whole.std((0, 1))
    surroundings = 0.7 * ndimage.gaussian_filter(scores, 1.5, axes=(0, 1))
    points = np.dstack([scores, surroundings, *(nearness * np.indices(cube.shape[:2]))])
    known = ~np.isnan(cube).any(2)
    search, result = NearestNeighbors(n_neighbors=count).fit(points[known]), np.empty_like(cube)
    result[known] = cube[known][search.kneighbors(return_distance=False)].mean(1)
    result[~known] = cube[known][search.kneighbors(points[~known], return_distance=False)].mean(1)
    return result


def corrected(cube: np.ndarray, estimate: np.ndarray) -> np.ndarray:
    """An estimate, with its misfit around each gap carried inwards by GDAL."""
    return estimate + gdal(cube - estimate)

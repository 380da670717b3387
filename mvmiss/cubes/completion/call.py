"""The two public calls: completing a cube in memory, and from file to file."""

import warnings
from collections.abc import Sequence

from numpy.typing import ArrayLike

from mvmiss.base.devices import Seed
from mvmiss.base.errors import InputError, memory_errors
from mvmiss.base.files import AnyPath, as_path, protect
from mvmiss.cubes.colour import Preview
from mvmiss.cubes.completion.job import Job
from mvmiss.cubes.completion.methods import OwnFunction, find_method
from mvmiss.cubes.cube import Cube, Report
from mvmiss.cubes.io.axes import Axes
from mvmiss.cubes.io.bands import Bands
from mvmiss.cubes.io.guide import Guides, open_guides
from mvmiss.cubes.io.nodata import NoData
from mvmiss.cubes.io.outputs import plan
from mvmiss.cubes.io.read import AnyMask, open_cube, wrap
from mvmiss.cubes.io.write import check_output, writer
from mvmiss.cubes.masks import Mosaic


class NotConverged(UserWarning):
    """A solver stopped at its limit of iterations."""


def complete(
    cube: Cube | ArrayLike,
    method: str | OwnFunction = "auto",
    guide: Guides = None,
    fast: bool = False,
    *,
    nodata: NoData = None,
    axes: Axes = None,
    bands: Bands = None,
    mask: AnyMask = None,
    seed: Seed = 0,
    fill_bands: bool = False,
    fill_border: bool = False,
    tile: int | None = None,
    rank: int | Sequence[int] | None = None,
    max_rank: int | None = None,
    tol: float | None = None,
    max_iter: int | None = None,
    settle: float | None = None,
) -> Cube:
    """Fill the missing entries of a cube. Observed values come back unchanged.

    Parameters
    ----------
    cube : Cube or array_like
        Rows × columns × bands, with NaN or a mask where missing. An xarray's named dimensions are obeyed.
    method : str or callable
        "auto", "interpolate", "knni", "alm", "alm-published", "alm-standardised", "tmac", "tmac-increase",
        "tmac-decrease", "tucker" or "cp"; or a function that takes the array with NaN and returns one without.
    guide : Cube, array_like, path or a list of them, optional
        Other dates or sensors of the same ground, with any bands and gaps, on any grid. `bands`, and a mask that is a
        band, also apply to a guide that has as many bands as the cube.
    fast : bool
        Trade some accuracy and the stated error for speed: a few times as quick, and more on holes and large mosaics.
    nodata : float, sequence of float or "none", optional
        Further values that mark missing entries. "none" says that a value such as −9999 was measured.
    axes : str, optional
        The array's order of axes, such as "bands,rows,columns".
    bands : str or sequence, optional
        The bands to keep, by name or by number from 1, such as "1-6,B8A".
    mask : Mask, path, str, int or array_like, optional
        Pixels to hide and fill, such as clouds: a `Mask`, or its source alone. A band that serves as the mask
        is no band of the cube, unless `bands` names it.
    seed : int, generator or None
        Of the method's random choices.
    fill_bands : bool
        Also interpolate, along the spectrum, the bands that have no observation.
    fill_border : bool
        Also fill the empty region around the scene.
    tile : int, optional
        The most pixels a side that "auto", "interpolate" or your function get at a time.
    rank, max_rank : int, optional
        For "tmac-increase" and "tmac-decrease", the starting rank and its limit. "tucker" takes one rank or three,
        and "cp" one.
    tol, max_iter : optional
        When an iterative method stops.
    settle : float, optional
        For "alm": how little a step must change for its penalty to grow.

    Returns
    -------
    Cube
        Its `filled` marks the estimates, and its `report` says how the method fared.

    Examples
    --------
    >>> import numpy as np, mvmiss
    >>> cube = np.tile([1.0, 2.0, 3.0], (8, 8, 1))
    >>> cube[4, 4, 1] = np.nan
    >>> full = mvmiss.complete(cube)
    >>> full.values[4, 4].round(3).tolist(), int(full.filled.sum())
    ([1.0, 2.0, 3.0], 1)
    >>> mvmiss.complete(cube, np.nan_to_num).values[4, 4].tolist()
    [1.0, 0.0, 3.0]
    """
    solver = find_method(method, fast, rank=rank, max_rank=max_rank, tol=tol, max_iter=max_iter, settle=settle)
    with memory_errors():
        source = wrap(cube, nodata, axes, bands, mask)
        guides = open_guides(guide, source, None, axes, bands, mask, nodata)
        full = Job(source, solver, seed, fill_bands, fill_border, tile, guides).whole()
    if full.report and not full.report.converged:
        warnings.warn(
            f"'{solver.name}' stopped after {full.report.iterations} iterations, unconverged.", NotConverged, 2
        )
    return full


def complete_file(
    path: AnyPath,
    output: AnyPath,
    method: str | OwnFunction = "auto",
    *,
    guide: Guides = None,
    fast: bool = False,
    variable: str | None = None,
    axes: Axes = None,
    bands: Bands = None,
    mask: AnyMask = None,
    nodata: NoData = None,
    mosaic: Mosaic | str | None = None,
    picture: AnyPath | None = None,
    uncertainty: AnyPath | None = None,
    seed: Seed = 0,
    fill_bands: bool = False,
    fill_border: bool = False,
    tile: int | None = None,
    rank: int | Sequence[int] | None = None,
    max_rank: int | None = None,
    tol: float | None = None,
    max_iter: int | None = None,
    settle: float | None = None,
) -> Report:
    """Like `complete`, from file to file, holding only a row of tiles in memory.

    Parameters
    ----------
    path, output : path
        The cube to read, and the file to write in the format that its suffix names.
    variable, axes, bands, mask, nodata, mosaic : optional
        As for `read_cube`.
    picture : path, optional
        A before-and-after PNG to write.
    uncertainty : path, optional
        A file for the map of expected errors.
    method, guide, fast, seed, fill_bands, fill_border, tile, rank, max_rank, tol, max_iter, settle : optional
        As for `complete`.

    Returns
    -------
    Report

    Examples
    --------
    >>> import numpy as np, mvmiss
    >>> np.save("gaps.npy", np.where(np.eye(8)[..., None], np.nan, [1.0, 2.0]))
    >>> mvmiss.complete_file("gaps.npy", "full.tif").filled
    16
    """
    solver = find_method(method, fast, rank=rank, max_rank=max_rank, tol=tol, max_iter=max_iter, settle=settle)
    if uncertainty and method != "auto":
        raise InputError(f"Only the method 'auto' estimates its uncertainty; '{solver.name}' does not.")
    if uncertainty and fast:
        raise InputError("The fast form makes no trial, so it has no uncertainty to write. Leave out one of the two.")
    output = as_path(output)
    picture = as_path(picture) if picture else None
    uncertainty = as_path(uncertainty) if uncertainty else None
    outputs = plan(output).files() + (plan(uncertainty).files() if uncertainty else [])
    source = open_cube(path, variable, axes, bands, mask, nodata=nodata, mosaic=mosaic)
    guides = open_guides(guide, source, variable, axes, bands, mask, nodata)
    protect([path for one in (source, *guides) for path in one.files], outputs + ([picture] if picture else []))
    check_output(output, source.shape, source.metadata, with_record=True)
    if uncertainty:
        check_output(uncertainty, source.shape, source.metadata.place(), with_record=False)

    job = Job(source, solver, seed, fill_bands, fill_border, tile, guides)
    preview = Preview(source, job.survey.counts > 0)
    with memory_errors(), writer(output, source.shape, job.survey.dtype, source.metadata, with_record=True) as write:
        for rows, values, filled in job.strips():
            write(rows, values, filled)
            if picture:
                preview.add(rows, values, filled)
    if picture:
        preview.save(picture)
    if uncertainty and job.report.uncertainty is not None:
        plane = job.report.uncertainty[..., None]
        with writer(uncertainty, plane.shape, plane.dtype, source.metadata.place(), with_record=False) as write:
            write(slice(0, len(plane)), plane, None)
    return job.report

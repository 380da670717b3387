"""The two public calls: classifying a cube in memory, and from file to file."""

from functools import partial
from pathlib import Path

from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator

from mvmiss.base.devices import Seed
from mvmiss.base.errors import InputError, listing, memory_errors
from mvmiss.base.files import AnyPath, as_path, scratch_in
from mvmiss.cubes.classification.mapping import Mapping
from mvmiss.cubes.classification.outputs import MapFiles
from mvmiss.cubes.classification.paper import PAPERS_SIX, Classifier, find_classifier
from mvmiss.cubes.classification.report import ClassMap, MapReport
from mvmiss.cubes.classification.scene import Scene
from mvmiss.cubes.completion.job import Job
from mvmiss.cubes.completion.methods import OwnFunction, check_option, find_method
from mvmiss.cubes.cube import Cube, Source
from mvmiss.cubes.io.axes import Axes
from mvmiss.cubes.io.bands import Bands
from mvmiss.cubes.io.classes import Labels, numbered_like
from mvmiss.cubes.io.columns import NoSuchColumn
from mvmiss.cubes.io.guide import Guides, open_guides
from mvmiss.cubes.io.labels import labels_for
from mvmiss.cubes.io.nodata import NoData
from mvmiss.cubes.io.read import AnyMask, open_cube, wrap
from mvmiss.cubes.masks import Mosaic

LEAST_UNOBSERVED = 0.005  # of the map; a smaller share would be printed as 0%


def classify(
    cube: Cube | ArrayLike,
    labels: ArrayLike | AnyPath,
    method: str | BaseEstimator = "auto",
    seed: Seed = 0,
    *,
    test_labels: ArrayLike | AnyPath | None = None,
    column: str | None = None,
    layer: str | None = None,
    test_layer: str | None = None,
    nodata: NoData = None,
    axes: Axes = None,
    bands: Bands = None,
    mask: AnyMask = None,
    guide: Guides = None,
    completion: str | OwnFunction = "auto",
    fast: bool = False,
    fill_bands: bool = False,
    fill_border: bool = False,
    tile: int | None = None,
) -> ClassMap:
    """Give every pixel of a scene a class, after filling its gaps, and say how often that class is right.

    Parameters
    ----------
    cube : Cube or array_like
        Rows × columns × bands, complete or not, as for `complete`.
    labels : array_like or path
        A map of whole numbers with 0 where unlabelled; or a raster, shapefile, GeoPackage or GeoJSON.
    method : str or estimator
        "auto"; one of the paper's "LSVM", "QSVM", "GSVM", "KNN", "DT" and "CNN"; or a scikit-learn classifier, which
        gets each pixel's standardised spectrum.
    seed : int, generator or None
        Of the completion, the folds and the choice of examples.
    test_labels : array_like or path, optional
        Independent labels to measure the accuracy on, in place of cross-validation. They steer nothing.
    column : str, optional
        The column of vector labels that holds the class, as a name or a number.
    layer, test_layer : str, optional
        Which layer of a GeoPackage, or variable of a file of several arrays, holds the labels. With `test_layer`
        alone, the test labels are in the file of the training labels.
    nodata, axes, bands, mask, guide, fill_bands, fill_border : optional
        As for `complete`.
    completion : str or callable
        The `method` of `complete`.
    fast : bool
        Fill them as `complete(fast=True)` does.
    tile : int, optional
        The most pixels a side that are classified at a time.

    Returns
    -------
    ClassMap
        With `confidence`, the classes' `names`, and a `report` that prints the accuracy.

    Examples
    --------
    >>> import numpy as np, mvmiss
    >>> truth = np.repeat([1, 2], 200).reshape(20, 20)
    >>> cube = truth[..., None] + np.random.default_rng(0).normal(0, 0.1, (20, 20, 4))
    >>> cube[3, 3] = np.nan
    >>> labels = np.zeros_like(truth)
    >>> labels[::4, ::4] = truth[::4, ::4]
    >>> found = mvmiss.classify(cube, labels)
    >>> bool((np.asarray(found) == truth).all()), found.report.accuracy
    (True, 1.0)
    """
    classifier, solver, source = _find(method), find_method(completion, fast), wrap(cube, nodata, axes, bands, mask)
    training, test = _read_both(source, labels, test_labels, column, layer, test_layer)
    guides = open_guides(guide, source, None, axes, bands, mask, nodata)
    with memory_errors():
        job = Job(source, solver, seed, fill_bands, fill_border, guides=guides)
        return _classify(job, training, test, classifier, str(method), tile)


def classify_file(
    path: AnyPath,
    labels: AnyPath,
    output: AnyPath,
    method: str | BaseEstimator = "auto",
    seed: Seed = 0,
    *,
    confidence: AnyPath | None = None,
    picture: AnyPath | None = None,
    confusion: AnyPath | None = None,
    test_labels: AnyPath | None = None,
    column: str | None = None,
    layer: str | None = None,
    test_layer: str | None = None,
    variable: str | None = None,
    axes: Axes = None,
    bands: Bands = None,
    mask: AnyMask = None,
    nodata: NoData = None,
    mosaic: Mosaic | str | None = None,
    guide: Guides = None,
    completion: str | OwnFunction = "auto",
    fast: bool = False,
    fill_bands: bool = False,
    fill_border: bool = False,
    tile: int | None = None,
) -> ClassMap:
    """Like `classify`, from file to file. The completed scene waits on disk beside the output, and not in memory.

    Parameters
    ----------
    path, labels, output : path
        The scene, its labels, and the GeoTIFF to write.
    confidence : path, optional
        A file for the chance that each pixel's class is right.
    picture : path, optional
        A PNG of the map, with a legend.
    confusion : path, optional
        The CSV for the confusion matrix, in place of <output>.confusion.csv.
    variable, axes, bands, mask, nodata, mosaic : optional
        As for `read_cube`.
    method, seed, test_labels, column, layer, test_layer, guide, completion, fast, fill_bands, fill_border, tile :
        As for `classify`.

    Returns
    -------
    ClassMap

    Examples
    --------
    >>> import numpy as np, mvmiss
    >>> truth = np.repeat([1, 2], 200).reshape(20, 20)
    >>> np.save("scene.npy", truth[..., None] + np.random.default_rng(0).normal(0, 0.1, (20, 20, 4)))
    >>> np.save("few.npy", truth * np.eye(20, dtype=int))
    >>> mvmiss.classify_file("scene.npy", "few.npy", "classes.tif")
    ClassMap(20×20, 2 classes)
    """
    classifier, solver = _find(method), find_method(completion, fast)
    files = MapFiles(as_path(output), *(as_path(one) if one else None for one in (confidence, picture, confusion)))
    source = open_cube(path, variable, axes, bands, mask, nodata=nodata, mosaic=mosaic)
    training, test = _read_both(source, labels, test_labels, column, layer, test_layer)
    guides = open_guides(guide, source, variable, axes, bands, mask, nodata)
    files.check(source, [path for one in (source, training, test, *guides) if one for path in one.files])
    with memory_errors(), scratch_in(as_path(output).parent) as scratch:
        job = Job(source, solver, seed, fill_bands, fill_border, guides=guides)
        found = _classify(job, training, test, classifier, str(method), tile, scratch / "completed")
    files.write(found)
    return found


def _find(method: str | BaseEstimator) -> Classifier | None:
    by_name: dict[str, Classifier | None] = {"auto": None, **PAPERS_SIX}
    if not isinstance(method, str | type):
        return find_classifier(method)
    for name, classifier in by_name.items():
        if name.lower() == str(method).lower():
            return classifier
    raise InputError(
        f"There is no classifier {method!r}. Choose from {listing(by_name)}, or give an instance of scikit-learn's."
    )


def _read_both(
    source: Source,
    labels: ArrayLike | AnyPath,
    test_labels: ArrayLike | AnyPath | None,
    column: str | None,
    layer: str | None,
    test_layer: str | None,
) -> tuple[Labels, Labels | None]:
    training = labels_for(source, labels, layer, column)
    if len(training.names) < 2:
        found = f"only one class, {listing(training.names.values())}," if training.names else "no label"
        raise InputError(f"There is {found} inside the scene in {training.name}. A map needs two classes.")
    if test_labels is None and test_layer is None:
        return training, None
    read_test = partial(labels_for, source, labels if test_labels is None else test_labels, test_layer)
    try:
        test = read_test(column)
    except NoSuchColumn:  # the test labels need not call it the same
        test = read_test(None)
    return training, numbered_like(training, test)


def _classify(
    job: Job,
    labels: Labels,
    test: Labels | None,
    classifier: Classifier | None,
    method: str,
    tile: int | None,
    spool: Path | None = None,
) -> ClassMap:
    if tile is not None:
        check_option("tile", tile)
    scene = Scene(job, spool, tile)
    notes = [*job.notes, *labels.notes, *(test.notes if test else [])]
    if job.report.filled:
        notes.append(f"Filled {job.report.filled:,} entries with '{job.report.method}'.")
    report = MapReport(method, completion=job.report, notes=notes)
    mapping = Mapping(scene, labels, classifier, report, job.seed)
    classes, confidence = mapping.classify()
    if test:
        mapping.test(classes, test)
    if report.accuracy is not None and report.filled_accuracy is None:
        unobserved = (scene.mapped & ~scene.observed).sum() / scene.mapped.sum()
        if unobserved >= LEAST_UNOBSERVED:
            notes.append(f"{unobserved:.0%} of the map is wholly filled. No label tests it, and it may be worse.")
    names = {number: labels.names[number] for number in mapping.numbers.tolist()}
    return ClassMap(classes, confidence, names, report, job.source.metadata.place())

"""The command line. Heavy imports wait until a command needs them."""

import os
import shutil
import signal
import sys
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import Any

import click

from mvmiss.base import files
from mvmiss.base.errors import InputError, listing, memory_errors
from mvmiss.base.startup import collect_garbage_rarely

PATH = click.types.FuncParamType(files.as_path)
PATH.name = "path"


def run(command: click.Command) -> None:
    """Run a command, with one line and a non-zero status for whatever the user can mend."""
    previous = signal.signal(signal.SIGTERM, signal.default_int_handler)  # a job's end then clears up, like Ctrl-C
    try:
        with memory_errors(), warnings.catch_warnings():
            warnings.showwarning = lambda message, *_: click.echo(f"Warning: {message}", err=True)
            sys.exit(command.main(standalone_mode=False))
    except click.exceptions.NoArgsIsHelpError as error:
        sys.exit(error.format_message())
    except click.ClickException as error:
        message = error.format_message()
    except click.Abort:
        message = "Interrupted."
    except (InputError, OSError) as error:
        message = str(error)
    except MemoryError:
        message = "Out of memory. Close other programs, or use a smaller part of the data."
    except ImportError as error:
        message = f"A library cannot be imported ({error}). Install mvmiss again, in a fresh environment."
    finally:
        signal.signal(signal.SIGTERM, previous)
    sys.exit(f"Error: {' '.join(message.splitlines())}")


def _integers(text: str) -> tuple[int, ...]:
    try:
        return tuple(int(part) for part in text.split(","))
    except ValueError:
        raise InputError(f"Expected whole numbers between commas, such as 4,3,2, not {text!r}.") from None


def _scheduler(command: Callable[..., None]) -> Callable[..., None]:
    def use(_: click.Context, __: click.Parameter, address: str | None) -> None:
        if address:
            os.environ["MVMISS_SCHEDULER"] = address

    return click.option("--scheduler", metavar="ADDRESS", callback=use, expose_value=False, help="A Dask scheduler.")(
        command
    )


@click.group(context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(package_name="mvmiss")
def mvmiss() -> None:
    """Classify imagery when part of it was never recorded."""


@mvmiss.command()
@click.argument("folder", metavar="DIR", type=PATH)
def init(folder: Path) -> None:
    """Copy the notebooks, profiles and Makefile into a new folder."""
    if folder.exists() and any(folder.iterdir()):
        raise InputError(f"{folder} is not empty. Choose a new folder.")
    shutil.copytree(
        files.bundled() / "notebooks",
        folder / "notebooks",
        ignore=shutil.ignore_patterns(".*", "output", "*.py", "__*"),
    )
    shutil.copy(files.bundled() / "Makefile", folder)
    (folder / ".python").write_text(sys.executable)
    (folder / ".gitignore").write_text(".cache/\n.python\nreports/\nnotebooks/howto/output/\n")
    click.echo(f"Created {folder}. Run `make reproduce` in it.")


@mvmiss.command()
@click.option(
    "--profile", default="default", envvar="MVMISS_PROFILE", help="quick, default, paper, or one of your own."
)
@click.option("--data", envvar="MVMISS_DATA", help="A multi-view folder or manifest.")
@click.option("--scene", envvar="MVMISS_SCENE", help="A cube for the cube study.")
@click.option("--labels", envvar="MVMISS_LABELS", help="The scene's label map.")
@click.option("--set", "overrides", default="", envvar="MVMISS_SET", help='Parameters, such as "folds=2 ks=[1,5]".')
@click.option("--keep", is_flag=True, help="Copy the view study's scores to data/measured/, for the summary.")
@_scheduler
def reproduce(profile: str, overrides: str, keep: bool, **paths: str | None) -> None:
    """Run the notebooks of this folder and render the report, as `make reproduce` does."""
    from mvmiss.reporting import plan, runner, tables

    if not plan.numbered(plan.NOTEBOOKS):
        raise InputError("This folder has no notebooks. Run this in a clone, or in a folder from `mvmiss init`.")
    planned = plan.make_plan(profile, {name: path for name, path in paths.items() if path}, overrides)
    front = runner.reproduce(planned, lambda line: click.echo(line, err=True))
    click.echo(f"The report is {front.as_posix()}")
    if keep:
        click.echo(f"Kept its scores in {tables.keep_as_measured(planned)}.")


def _scene_options(command: Callable[..., None]) -> Callable[..., None]:
    """How a scene is read and filled. `_scene_settings` turns these into the library's parameters."""
    options = [
        click.option("--variable", help="The cube's name or path in a MATLAB, HDF5, netCDF or .npz file."),
        click.option("--axes", metavar="bands,rows,columns", help="The order in which the axes are stored."),
        click.option("--bands", metavar="1-6,B8A", help="Use only these bands, by name or by number from 1."),
        click.option("--nodata", multiple=True, metavar="V", help="A value that marks missing entries, or 'none'."),
        click.option("--mask", metavar="FILE|BAND", help="Hide and fill the pixels that this raster or band marks."),
        click.option("--mask-values", metavar="2,4", help="The mask's values that hide a pixel."),
        click.option("--mask-bits", metavar="3,4", help="The mask's bits, from 0, that hide a pixel."),
        click.option("--mask-grow", type=int, default=0, metavar="PIXELS", help="Widen what the mask hides."),
        click.option(
            "--guide", type=PATH, multiple=True, help="Another date or sensor of the same ground; repeatable."
        ),
        click.option("--mosaic", metavar="5x5", help="The scene is a raw frame with this cell of filters."),
        click.option("--offset", metavar="ROW,COL", help="Where a cell of the mosaic starts."),
        click.option("--band-order", metavar="0,1,…", help="The band, from 0, behind a cell's filters, row by row."),
        click.option("--fast", is_flag=True, help="Fill more quickly and less exactly, with no stated error."),
        click.option("--fill-bands", is_flag=True, help="Also fill bands that have no observation."),
        click.option("--fill-border", is_flag=True, help="Also fill the scene's empty border."),
        click.option("--seed", type=click.IntRange(0), default=0),
    ]
    for option in reversed(options):
        command = option(command)
    return command


def _scene_settings(
    nodata: tuple[str, ...], mosaic: str | None, offset: str | None, band_order: str | None, **rest: Any
) -> dict[str, Any]:
    from mvmiss.cubes.io.mask import Mask
    from mvmiss.cubes.masks import Mosaic

    mask, values, bits, grow = (rest.pop(name) for name in ("mask", "mask_values", "mask_bits", "mask_grow"))
    if mask:
        rest["mask"] = Mask(mask, _integers(values) if values else None, _integers(bits) if bits else None, grow)
    elif values or bits or grow:
        raise InputError("--mask-values, --mask-bits and --mask-grow describe a mask. Give it too, with --mask.")
    if mosaic:
        rest["mosaic"] = Mosaic.parse(mosaic, _integers(offset or "0,0"), _integers(band_order) if band_order else None)
    elif offset or band_order:
        raise InputError("--offset and --band-order describe a mosaic. Give its size too, such as --mosaic 5x5.")
    if [value.lower() for value in nodata] == ["none"]:
        rest["nodata"] = "none"
    else:
        rest["nodata"] = [click.FLOAT(value) for value in nodata]
    return rest


@mvmiss.command()
@click.argument("paths", metavar="IN...", type=PATH, nargs=-1, required=True)
@click.option(
    "-o", "--output", type=PATH, required=True, help="A .tif, .img or .hdr (ENVI), .mat or .npy file; or a folder."
)
@click.option("--suffix", metavar=".tif", help="The format of the files in an output folder.")
@click.option("--method", default="auto", help="auto (the default), interpolate, knni, alm, tmac, tucker or cp.")
@click.option("--picture", type=PATH, help="Write a before-and-after PNG, or a folder of them.")
@click.option("--uncertainty", type=PATH, help="Write a map of the expected error, or a folder of them.")
@_scene_options
@_scheduler
def complete(paths: tuple[Path, ...], suffix: str | None, **options: Any) -> None:
    """Fill the missing entries of a cube or raw frame, or of many into a folder."""
    from mvmiss.cubes.completion import batch, call

    settings, output = _scene_settings(**options), options["output"]
    if len(paths) == 1 and output.suffix and not (output.is_dir() or suffix):
        click.echo(f"Completing {paths[0]} …", err=True)
        click.echo(call.complete_file(paths[0], **settings))
        click.echo(f"Wrote {output}.")
        return
    folders = {role: folder for role in ("output", "picture", "uncertainty") if (folder := settings.pop(role))}
    planned, failed = batch.targets(paths, folders, suffix or ".tif"), []
    for path, own, outcome in zip(paths, planned, batch.complete_files(paths, planned, **settings), strict=True):
        if isinstance(outcome, Exception):
            failed.append(path)
            click.echo(f"Skipped {path}: {str(outcome) or 'Out of memory.'}", err=True)
        else:
            click.echo(f"{outcome}\nWrote {own['output']}.")
    if failed:
        raise InputError(f"{len(failed)} of {len(paths)} inputs failed: {listing(failed)}.")


@mvmiss.command()
@click.argument("path", metavar="SCENE", type=PATH)
@click.option("--labels", type=PATH, required=True, help="A raster, shapefile, GeoPackage or GeoJSON.")
@click.option("-o", "--output", type=PATH, required=True, help="The class map, a .tif file.")
@click.option("--method", default="auto", help="auto (the default), or the paper's LSVM, QSVM, GSVM, KNN, DT or CNN.")
@click.option("--column", help="The column of vector labels that holds the class.")
@click.option("--layer", help="The labels' layer or variable, in a file of several.")
@click.option("--test-labels", type=PATH, help="Independent labels to measure the accuracy on.")
@click.option("--test-layer", help="Their layer or variable.")
@click.option("--confidence", type=PATH, help="Write a map of the chance that each class is right.")
@click.option("--picture", type=PATH, help="Write a PNG with a legend.")
@click.option("--confusion", type=PATH, help="The confusion matrix's CSV, if not beside the class map.")
@click.option("--completion", default="auto", help="How gaps are filled: a --method of `mvmiss complete`.")
@_scene_options
@_scheduler
def classify(**options: Any) -> None:
    """Map the classes of a scene, complete or not, from a few labels."""
    from mvmiss.cubes.classification.call import classify_file

    settings = _scene_settings(**options)
    click.echo(f"Classifying {options['path']} …", err=True)
    click.echo(classify_file(**settings).report)


def _view_options(command: Callable[..., None]) -> Callable[..., None]:
    """How a multi-view set is read: the parameters of `_read`."""
    views = click.option("--views", metavar="A,B", help="Use only these views.")
    columns = click.option(
        "--columns", multiple=True, metavar="VIEW=a,b*", help="A view of features from a manifest's columns."
    )
    return views(columns(command))


@mvmiss.command()
@click.argument("data", type=PATH)
@click.option("-o", "--output", type=PATH, required=True, help="The folder to save the model in.")
@click.option("--fast", is_flag=True, help="Use a small backbone: several times quicker, a little less accurate.")
@click.option("--features", metavar="NAME", help="auto (the default), fast, plain, or any timm model.")
@click.option(
    "--image-size", type=int, metavar="PIXELS", help="Resize to this, and not to their own size within 64 to 224."
)
@click.option("--fusion", type=click.Choice(["auto", "retrieval", "none"]), default="auto")
@click.option("--bands", multiple=True, metavar="VIEW=4,3,2", help="Use only these bands, from 1, of a view.")
@click.option("--overwrite", is_flag=True, help="Replace an existing model.")
@click.option("--seed", type=click.IntRange(0), default=0)
@_view_options
@_scheduler
def fit(
    data: Path,
    output: Path,
    fast: bool,
    features: str | None,
    image_size: int | None,
    fusion: str,
    bands: tuple[str, ...],
    overwrite: bool,
    seed: int,
    **reading: Any,
) -> None:
    """Learn from <view>/<class>/<id> folders, or a manifest."""
    from mvmiss.views.estimator.classifier import MissingViewClassifier
    from mvmiss.views.estimator.storage import check_target

    if fast and features:
        raise InputError("--fast is short for --features fast. Give one of the two.")
    check_target(output, overwrite)
    dataset = _read(data, **reading)
    chosen = {view: _integers(numbers) for view, _, numbers in (text.rpartition("=") for text in bands)}
    features = features or ("fast" if fast else "auto")
    model = MissingViewClassifier(
        fusion, features=features, image_size=image_size, bands=chosen or None, random_state=seed
    )
    model.fit(dataset.X, dataset.y).save(output, overwrite=overwrite)
    click.echo(model.notes_[-1])
    click.echo(
        f"{len(model.folds_)} samples in {len(model.classes_)} classes. Cross-validated, by the available views:"
    )
    click.echo(model.cv_scores_.to_string(index=False, float_format="%.3f", na_rep="none"))
    click.echo(f"Weight of retrieved views: {model.combiner_.weight:g}. Saved {output}.")


@mvmiss.command()
@click.argument("folder", metavar="MODEL", type=PATH)
@click.argument("data", type=PATH)
@click.option("-o", "--output", type=PATH, default="evaluation", help="The folder for the CSV files and the figure.")
@_view_options
@_scheduler
def evaluate(folder: Path, data: Path, output: Path, **reading: Any) -> None:
    """Score a model on labelled samples that it has not seen."""
    from mvmiss.reporting.evaluation import FILES, write
    from mvmiss.views.estimator import evaluation
    from mvmiss.views.estimator.classifier import MissingViewClassifier

    model, dataset = MissingViewClassifier.load(folder), _read(data, **reading)
    files.protect([*folder.iterdir(), *dataset.files()], [output / name for name in FILES])
    click.echo(found := evaluation.evaluate(model, dataset))
    write(found, output)
    click.echo(f"Wrote {', '.join(FILES)} to {output}.")


@mvmiss.command()
@click.argument("folder", metavar="MODEL", type=PATH)
@click.argument("data", type=PATH)
@click.option("-o", "--output", type=PATH, required=True, help="The CSV to write.")
@click.option("--page", type=PATH, help="Write an HTML page of the images that stood in for missing views.")
@click.option("--training", type=PATH, help="The data that the model was fitted on, for --page.")
@_view_options
@_scheduler
def predict(folder: Path, data: Path, output: Path, page: Path | None, training: Path | None, **reading: Any) -> None:
    """Classify <view>/<id> folders, labelled ones, or a manifest."""
    from mvmiss.base.spreadsheet import write_csv
    from mvmiss.views.estimator.classifier import MissingViewClassifier
    from mvmiss.views.estimator.stand_ins import stand_in_page

    if page and not training:
        raise InputError(
            "A model holds no images, so --page needs them: add --training with the data it was fitted on."
        )
    model = MissingViewClassifier.load(folder)
    datasets = [
        _read(data, **reading),
        *([_read(training, ",".join(model.views_), reading["columns"])] if training else []),
    ]
    inputs = [*folder.iterdir(), *(path for dataset in datasets for path in dataset.files())]
    files.protect(inputs, filter(None, (output, page)))
    write_csv(table := model.predict_table(datasets[0].X), output)
    click.echo(f"Wrote {len(table)} predictions to {output}.")
    if page:
        files.write_text(page, stand_in_page(model, datasets[0].X, datasets[1].X))
        click.echo(f"Wrote {page}.")


def _read(path: Path, views: str | None, columns: tuple[str, ...]) -> Any:
    from mvmiss.views.data.read import read_views

    if not all("=" in text for text in columns):
        raise InputError("--columns names a view and then its columns, such as --columns 'spectra=b*'.")
    named = {view: names for view, _, names in (text.partition("=") for text in columns)}
    dataset = read_views(path, views.split(",") if views else None, columns=named)
    for note in dataset.notes:
        click.echo(note, err=True)
    return dataset


def main() -> None:
    collect_garbage_rarely()
    run(mvmiss)

"""The files of `mvmiss evaluate`."""

from pathlib import Path

import numpy as np
from matplotlib import rc_context
from matplotlib.figure import Figure

from mvmiss.base.files import atomic
from mvmiss.base.spreadsheet import write_csv
from mvmiss.views.estimator.evaluation import Evaluation

FILES = "by-views.csv", "by-class.csv", "confusion.csv", "calibration.csv", "evaluation.png"
MOST_NAMED = 40  # classes whose names still fit along the matrix
FEWEST_IN_BIN = 5  # samples; a bin of fewer says nothing of calibration


def write(found: Evaluation, folder: Path) -> None:
    confusion = found.confusion.reset_index(allow_duplicates=True)
    for name, table in zip(FILES, (found.by_views, found.by_class, confusion, found.calibration), strict=False):
        write_csv(table, folder / name)
    with rc_context({"text.parse_math": False}), atomic(folder / FILES[-1]) as scratch:
        _figure(found).savefig(scratch, format="png", dpi=130)


def _figure(found: Evaluation) -> Figure:
    figure = Figure((15, 5), layout="constrained")
    scores, matrix, calibration = figure.subplots(1, 3, width_ratios=(1, 1.4, 1))
    rows = found.by_views
    spread = np.abs(rows[["low", "high"]].to_numpy().T - rows["weighted F1"].to_numpy())
    scores.errorbar(rows["weighted F1"], range(len(rows)), xerr=spread, fmt="o", color="#0072B2", capsize=3)
    scores.set(xlim=(0, 1.02), ylim=(len(rows) - 0.5, -0.5), xlabel="weighted F1, with its 95% interval")
    scores.set_yticks(range(len(rows)), rows.views)
    scores.set_title("By the available views")

    counts, names = found.confusion.to_numpy(), found.confusion.index
    shown = matrix.imshow(counts / counts.sum(1, keepdims=True).clip(1), vmin=0, vmax=1, cmap="Blues")
    figure.colorbar(shown, label="share of the true class")
    matrix.set(xlabel="answer", ylabel="true class", title="With the views as given")
    if len(names) <= MOST_NAMED:
        matrix.set_xticks(range(len(names)), names, rotation=90)
        matrix.set_yticks(range(len(names)), names)

    calibration.plot((0, 1), (0, 1), ":", color="grey")
    lines = []
    for name in rows.views:
        bins = found.calibration[(found.calibration.views == name) & (found.calibration.samples >= FEWEST_IN_BIN)]
        lines += calibration.plot(bins.confidence, bins.accuracy, "o-")
    calibration.legend(lines, rows.views.tolist())
    calibration.set(xlabel="confidence", ylabel="accuracy", title=f"Calibration, in bins of {FEWEST_IN_BIN} or more")
    return figure

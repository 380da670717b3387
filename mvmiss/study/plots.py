"""One look for every figure: a colour per method, safe for colour-blind readers, and users' text left as text."""

from collections.abc import Mapping, Sequence
from typing import Any

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import seaborn as sns
from matplotlib.axes import Axes

sns.set_theme("paper", "whitegrid", "colorblind", font_scale=1.1, rc={"text.parse_math": False, "figure.dpi": 90})
BLUE, ORANGE, GREEN, RED, PURPLE, BROWN, PINK, GREY, YELLOW, SKY = sns.color_palette("colorblind")
COLOURS: dict[str, Any] = {
    **{"auto": RED, "tmac": BLUE, "alm": GREEN, "knni": ORANGE, "interpolate": PURPLE, "complete": "black"},
    **{"tmac-increase": SKY, "tmac-decrease": GREY, "tucker": BROWN, "cp": PINK},
    **{"LSVM": SKY, "QSVM": GREEN, "GSVM": BLUE, "KNN": ORANGE, "DT": BROWN, "CNN": PURPLE, "coordinates": GREY},
    **{"ours": RED, "top-k fusion": BLUE, "CCA": GREEN, "EmbraceNet": ORANGE, "no fusion": PURPLE},
    **{"fully paired": "black", "ours, complete samples only": PINK},
}


def _palette(names: pd.Series) -> dict[str, Any] | str:
    return COLOURS if set(names) <= set(COLOURS) else "colorblind"


def _tidy(chart: sns.FacetGrid, log: str) -> sns.FacetGrid:
    chart.set(**{f"{axis}scale": "log" for axis in log})
    return chart.set_titles(col_template="{col_var}: {col_name}", row_template="{row_name}")


def curves(rows: pd.DataFrame, x: str, y: str, hue: str, *, log: str = "", **facets: Any) -> sns.FacetGrid:
    """Means as lines, with a band of one standard deviation. `log` names the logarithmic axes."""
    facets = {"marker": "o", "height": 3, "aspect": 1.1 if "col" in facets else 1.7, **facets}
    style = {"kind": "line", "errorbar": "sd", "palette": _palette(rows[hue])}
    return _tidy(sns.relplot(rows, x=x, y=y, hue=hue, **style, **facets), log)


def bars(rows: pd.DataFrame, x: str, y: str, hue: str, **facets: Any) -> sns.FacetGrid:
    facets = {"height": 3, "aspect": 1.6 if "col" in facets else 2.8, **facets}
    style = {"kind": "bar", "errorbar": "sd", "err_kws": {"linewidth": 1, "color": "0.4"}, "saturation": 1}
    return _tidy(sns.catplot(rows, x=x, y=y, hue=hue, palette=_palette(rows[hue]), **style, **facets), "")


def panels(images: Mapping[str, np.ndarray], columns: int = 4, scale: str = "", **style: Any) -> None:
    """Titled images side by side. `scale` labels a shared colour bar."""
    columns = min(columns, len(images))
    axes = _blank(-(-len(images) // columns), columns, 2.4, 2.55)
    for place, (title, image) in zip(axes.flat, images.items(), strict=False):
        shown = place.imshow(image, interpolation="nearest", **style)
        place.set_title(title)
    if scale:
        plt.colorbar(shown, ax=axes, label=scale, shrink=0.8, extend="max")


def class_maps(maps: Mapping[str, np.ndarray], columns: int = 4) -> None:
    """Label maps in shared colours, white where 0."""
    classes = np.unique(np.concatenate([np.unique(labels) for labels in maps.values()] + [np.zeros(1, int)]))
    colours = np.array([(1, 1, 1), *sns.color_palette("tab20", len(classes) - 1)])
    panels({title: colours[np.searchsorted(classes, labels)] for title, labels in maps.items()}, columns)


def contact_sheet(rows: Sequence[Sequence[tuple[np.ndarray, str]]]) -> None:
    """Rows of small captioned pictures."""
    axes = _blank(len(rows), max(map(len, rows)), 1.25, 1.5)
    for places, row in zip(axes, rows, strict=True):
        for place, (image, caption) in zip(places, row, strict=False):
            place.imshow(image.clip(0, 1))
            place.set_title(caption, fontsize=8)


def confusions(tables: Mapping[str, pd.DataFrame]) -> None:
    """Confusion matrices side by side, each row as shares of its true class."""
    side = min(7, 2.2 + 0.15 * len(next(iter(tables.values()))))
    _, axes = plt.subplots(
        1, len(tables), figsize=(side * len(tables) + 1.5, side + 0.8), squeeze=False, layout="constrained"
    )
    for place, (title, counts) in zip(axes[0], tables.items(), strict=True):
        first, last = place is axes[0, 0], place is axes[0, -1]
        shares = counts.div(counts.sum(axis=1).clip(lower=1), axis=0)
        key = {"label": "share of the true class"}
        sns.heatmap(
            shares, vmin=0, vmax=1, cmap="Blues", ax=place, xticklabels=True, yticklabels=first, cbar=last, cbar_kws=key
        )
        place.set(title=title, xlabel="predicted", ylabel="true" if first else "")


def _blank(rows: int, columns: int, width: float, height: float) -> np.ndarray:
    _, axes = plt.subplots(rows, columns, figsize=(width * columns, height * rows), squeeze=False, layout="constrained")
    place: Axes
    for place in axes.flat:
        place.set_axis_off()
    return axes

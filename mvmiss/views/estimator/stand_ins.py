"""A page that shows each query beside the training images that stood in for its missing views."""

import base64
import functools
import io

import jinja2
import numpy as np
import pandas as pd
from PIL import Image

from mvmiss.base.errors import InputError, listing
from mvmiss.views.data.checking import check_pictures
from mvmiss.views.data.pictures import Picture, render
from mvmiss.views.estimator.classifier import MissingViewClassifier

MOST_QUERIES, MOST_SHOWN = 300, 5
SIDE = 96  # pixels of a thumbnail
_PAGE = """<!doctype html>
<html lang="en"><meta charset="utf-8"><title>Stand-ins for missing views</title>
<style>body{font:15px system-ui;margin:2em}figure{display:inline-block;margin:0 6px 0 0;width:96px;font-size:11px;
vertical-align:top;overflow-wrap:anywhere}td,th{padding:6px 12px;border-top:1px solid #ddd;text-align:left}</style>
<h1>Stand-ins for missing views</h1>
<p>{{ rows|length }} of the {{ total }} samples that lack a view, least confident first.
Similarity is the cosine {{ 'in a space learnt from the training pairs' if shared else 'between class scores' }}.
{% if weight and not shared %}Each retrieved view weighs {{ weight }} times as much as an available view.
{% else %}These images show what a query resembles, and did not change its label.
{% if weight %}Others, found by their class scores, weigh {{ weight }} times as much as an available view.{% endif %}
{% endif %}</p>
{% macro figures(items) %}{% for image, caption in items %}<figure><img alt="" src="data:image/jpeg;base64,{{ image }}">
<figcaption>{{ caption }}</figcaption></figure>{% endfor %}{% endmacro %}
<table><tr><th>Sample<th>Available<th>Retrieved
{% for row in rows %}<tr><td>{{ row.id }}<br><b>{{ row.label }}</b> {{ "%.2f"|format(row.confidence) }}
<td>{{ figures(row.own) }}<td>{% for items in row.retrieved %}<div>{{ figures(items) }}</div>{% endfor %}
{% endfor %}</table></html>
"""


def stand_in_page(model: MissingViewClassifier, X: pd.DataFrame, training: pd.DataFrame) -> str:
    """One self-contained HTML page. `training` is the X that the model was fitted on."""
    table = model.predict_table(X)
    lacking = table[(table.missing != "") & (table.views != "")].sort_values("confidence")
    shown = lacking.head(MOST_QUERIES)
    training = training.set_axis(training.index.map(str))
    found = model.similarities(X.iloc[shown.index]) if len(shown) else []
    if absent := {name for entry in found for names in entry.values() for name in names} - set(training.index):
        raise InputError(
            f"The training data lacks the samples {listing(sorted(absent))}. Give what the model was fitted on."
        )

    def thumbnails(sample: pd.DataFrame) -> dict[str, str]:
        pictures = check_pictures(sample, model.bands, model.kinds_).pictures
        return {view: _jpeg(_shown(column[0])) for view, column in pictures.items() if column}

    @functools.cache
    def stand_in(name: str) -> dict[str, str]:
        return thumbnails(training.loc[[name]])

    rows = [
        {
            **shown.loc[row],
            "own": [(image, view) for view, image in thumbnails(X.iloc[[row]]).items()],
            "retrieved": [
                [(stand_in(n).get(view, ""), f"{view}: {n}, similarity {names[n]:.2f}") for n in [*names][:MOST_SHOWN]]
                for view, names in entry.items()
            ],
        }
        for row, entry in zip(shown.index, found, strict=True)
    ]
    return jinja2.Template(_PAGE, autoescape=True).render(
        rows=rows, total=len(lacking), weight=model.combiner_.weight, shared=bool(model.gallery_points_)
    )


def _shown(picture: Picture) -> np.ndarray:
    """A vector becomes a row of bars."""
    if picture.facts.side:
        return render(picture, SIDE)
    values = np.nan_to_num(picture.facts.summary[0])
    heights = (values - values.min()) / (np.ptp(values) or 1)
    is_above = np.linspace(1, 0, SIDE)[:, None] > heights[np.arange(SIDE) * len(values) // SIDE]
    return np.where(is_above[..., None], 0.95, (0.0, 0.45, 0.7))


def _jpeg(image: np.ndarray) -> str:
    Image.fromarray((255 * image.clip(0, 1)).astype(np.uint8)).save(buffer := io.BytesIO(), "JPEG")
    return base64.b64encode(buffer.getvalue()).decode()

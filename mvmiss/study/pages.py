"""The report's HTML: a page per notebook and a front page. They hold no script and need no network."""

import csv
import importlib.metadata
import platform
import re
from pathlib import Path
from typing import Any

import jinja2
import joblib

from mvmiss.files import write_text
from mvmiss.spreadsheet import unescape

_TEMPLATES = jinja2.Environment(
    loader=jinja2.PackageLoader("mvmiss.study"), autoescape=jinja2.select_autoescape(), trim_blocks=True
)
_TEMPLATES.filters["markdown"] = lambda text: re.sub(r"[\\`*_|<>$&\[\]]", r"\\\g<0>", str(text))
_LIBRARIES = ("mvmiss", "torch", "timm", "numpy", "scikit-learn", "tensorly")


def title_of(notebook: Any) -> str:
    return notebook.cells[0].source.splitlines()[0].lstrip("# ")


def render_notebook(notebook: Any, path: Path, run: dict[str, Any]) -> None:
    from nbconvert import HTMLExporter
    from pygments.formatters import HtmlFormatter

    for cell in notebook.cells:
        if cell.cell_type == "code":  # progress bars went to the terminal
            cell.outputs = [output for output in cell.outputs if output.get("name") != "stderr"]
    exporter = HTMLExporter(
        template_name="basic", exclude_input_prompt=True, exclude_output_prompt=True, exclude_anchor_links=True
    )
    body = exporter.from_notebook_node(notebook)[0]
    colours = HtmlFormatter().get_style_defs(".highlight")
    write_text(
        path,
        _TEMPLATES.get_template("notebook.html").render(title=title_of(notebook), body=body, colours=colours, run=run),
    )


def render_front(folder: Path, titles: dict[str, str], run: dict[str, Any]) -> None:
    """summary.md, and last of all index.html, whose presence says that the run is whole."""
    claims = {}
    for path in sorted(folder.glob("tables/*-claims-*.csv")):
        with path.open(encoding="utf-8", newline="") as file:
            claims[path.stem.rpartition("-")[2]] = [
                {name: unescape(cell) for name, cell in row.items()} for row in csv.DictReader(file)
            ]
    tables = {page: sorted(path.name for path in folder.glob(f"tables/{page[:2]}-*.csv")) for page in titles}
    for name in ("summary.md", "index.html"):
        write_text(
            folder / name,
            _TEMPLATES.get_template(name).render(
                title="mvmiss report", titles=titles, tables=tables, claims=claims, run=run
            ),
        )


def environment() -> dict[str, str]:
    import torch

    gpu = torch.cuda.get_device_name() if torch.cuda.is_available() else "no GPU"
    versions = ", ".join(f"{name} {importlib.metadata.version(name)}" for name in _LIBRARIES)
    processor = f"{joblib.cpu_count()} {platform.machine()} cores ({torch.backends.cpu.get_cpu_capability()})"
    return {
        "versions": f"Python {platform.python_version()}, {versions}",
        "hardware": f"{platform.system()}, {processor}, {gpu}",
    }

"""Writing a part's table into docs/benchmarks.md, between the comments that bear its name."""

import datetime
import os
import platform
import re
from pathlib import Path

import pandas as pd
import torch

from mvmiss.base.files import write_text

PAGE = Path("docs", "benchmarks.md")


def _cell(value: object) -> str:
    if isinstance(value, bool):
        return "yes" if value else "no"
    if pd.isna(value):
        return ""
    if isinstance(value, float):
        return f"{value:,.0f}" if abs(value) >= 1000 else f"{value:.{4 if abs(value) >= 10 else 3}g}"
    return str(value)


def markdown(table: pd.DataFrame) -> str:
    rows = [table.columns, ["---"] * table.shape[1], *(map(_cell, row) for row in table.itertuples(index=False))]
    return "\n".join(f"| {' | '.join(row)} |" for row in rows)


def _processor() -> str:
    listing = Path("/proc/cpuinfo")
    name = re.search(r"model name\s*: (.*)", listing.read_text()) if listing.is_file() else None
    gpu = f", with an {torch.cuda.get_device_name()}" if torch.cuda.is_available() else ""
    return (name[1] if name else platform.machine()) + gpu


def enter(name: str, table: pd.DataFrame, page: Path = PAGE) -> None:
    before, start, rest = page.read_text(encoding="utf-8").partition(f"<!-- {name} -->")
    _, end, after = rest.partition("<!-- end -->")
    if not end:
        raise ValueError(f"{page} has no place for the table {name}.")
    measured = f"Measured on {datetime.date.today()}, on {os.cpu_count()} cores of {_processor()}."
    write_text(page, f"{before}{start}\n{markdown(table)}\n\n{measured}\n{end}{after}")

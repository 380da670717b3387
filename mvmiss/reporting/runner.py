"""Running the notebooks whose pages are out of date."""

import os
import sys
import tempfile
import time
from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from mvmiss.base import cache
from mvmiss.base.errors import InputError
from mvmiss.base.files import write_text
from mvmiss.base.parallel import has_cluster, in_threads
from mvmiss.reporting import pages
from mvmiss.reporting.plan import Page, Plan

_STARTUP = "import mvmiss.base.startup as _startup; _startup.collect_garbage_rarely()"
_ONE_THREAD = dict.fromkeys(("OMP_NUM_THREADS", "MKL_NUM_THREADS", "OPENBLAS_NUM_THREADS"), "1")


def reproduce(plan: Plan, say: Callable[[str], None]) -> Path:
    """Return the front page, whose presence says that the run is whole."""
    folder = plan.folder
    stale = [page for page in plan.pages if not _is_current(folder, page)]
    for page in stale:
        _remove(folder, page)
    # A page whose steps are all in the cache mostly waits for imports, on one core.
    quick = [page for page in stale if cache.is_noted(page.key) and not page.reads_earlier_tables]
    if len(quick) > 1 and not has_cluster():
        say(f"Running {', '.join(page.notebook.stem for page in quick)} from the cache")
        on_one_core = replace(plan, environment=plan.environment | _ONE_THREAD)
        in_threads(partial(_make, page, on_one_core) for page in reversed(quick))
    for page in stale:
        if not _is_current(folder, page):
            say(f"Running {page.notebook.stem}")
            start = time.perf_counter()
            _make(page, plan)
            say(f"  took {time.perf_counter() - start:.0f} s")
    return pages.render_front(plan)


def _make(page: Page, plan: Plan) -> None:
    try:
        notebook = execute(page.notebook, page.parameters, plan.folder, plan.environment)
    except BaseException:
        _remove(plan.folder, page)
        raise
    pages.render_notebook(notebook, plan.folder / f"{page.notebook.stem}.html", plan)
    write_text(_stamp(plan.folder, page), page.key)
    cache.note(page.key)


def _stamp(folder: Path, page: Page) -> Path:
    return folder / ".keys" / page.notebook.stem


def _is_current(folder: Path, page: Page) -> bool:
    stamp, html = _stamp(folder, page), folder / f"{page.notebook.stem}.html"
    return html.is_file() and stamp.is_file() and stamp.read_text() == page.key


def _remove(folder: Path, page: Page) -> None:
    """The page, its tables and figures, and the front page."""
    number = page.notebook.name[:2]
    made = [*folder.glob(f"tables/{number}-*.csv"), *folder.glob(f"figures/{number}-*.png")]
    for path in (folder / "index.html", folder / "summary.md", folder / f"{page.notebook.stem}.html", *made):
        path.unlink(missing_ok=True)


def execute(notebook: Path, parameters: dict[str, Any], folder: Path, environment: Mapping[str, str] = {}) -> Any:
    """Run a notebook in a kernel of its own, which writes its tables and figures to `folder`.

    This process keeps its own directory and environment, so several threads can each run a notebook.
    """
    import papermill
    from jupyter_client.manager import AsyncKernelManager
    from traitlets.config import Config

    folders = {"MVMISS_REPORT": str(folder.absolute()), "MVMISS_CACHE": str(cache.location())}
    variables = {**os.environ, **environment, **folders}

    class KernelBesideNotebook(AsyncKernelManager):
        async def start_kernel(self, **options: Any) -> None:  # type: ignore[override]
            await super().start_kernel(**options, cwd=notebook.parent, env=variables)

    # A socket's path may have only about a hundred characters, which a long TMPDIR would use up.
    short = "/tmp" if os.access("/tmp", os.W_OK) else None
    with tempfile.TemporaryDirectory(dir=short) as sockets:
        transport = {"transport": "ipc", "ip": f"{sockets}/kernel"} if os.name == "posix" else {}  # opens no port
        try:
            return papermill.execute_notebook(
                notebook.absolute(),
                None,
                parameters,
                progress_bar=sys.stderr.isatty(),
                shutdown_kernel="immediate",
                extra_arguments=[f"--IPKernelApp.code_to_run={_STARTUP}"],
                kernel_manager_class=KernelBesideNotebook,
                config=Config(KernelManager=transport),
            )
        except papermill.PapermillExecutionError as error:
            raise InputError(f"{notebook} failed in cell {error.exec_count}. {error.ename}: {error.evalue}") from error

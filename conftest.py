import os
import shutil
import subprocess
import sys

import numpy as np
import pytest
import torch
from PIL import Image
from scipy import ndimage

from mvmiss import cli


@pytest.fixture(scope="session", autouse=True)
def own_cache(tmp_path_factory):
    os.environ["MVMISS_CACHE"] = str(tmp_path_factory.mktemp("cache"))
    os.environ.pop("MVMISS_SCHEDULER", None)


@pytest.fixture
def empty_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("MVMISS_CACHE", str(tmp_path / "cache"))
    return tmp_path / "cache"


@pytest.fixture
def two_threads():
    """`make test` gives a process one thread, with which no tiles or batches would run side by side."""
    before = torch.get_num_threads()
    torch.set_num_threads(2)
    yield
    torch.set_num_threads(before)


@pytest.fixture
def make_scene():
    """Patches of four materials with smooth spectra, under a smooth light and a little noise."""

    def make(rows=48, columns=44, bands=16, seed=0):
        rng = np.random.default_rng(seed)
        shares = np.exp(60 * ndimage.gaussian_filter(rng.normal(size=(rows, columns, 4)), (4, 4, 0)))
        spectra = 1 + 3 * ndimage.gaussian_filter1d(rng.normal(size=(4, bands)), bands / 8).clip(-0.3)
        light = 1 + ndimage.gaussian_filter(rng.normal(size=(rows, columns, 1)), (2, 2, 0))
        clean = light * (shares / shares.sum(2, keepdims=True)) @ spectra
        return (1000 * clean + rng.normal(0, 3, clean.shape)).astype(np.float32)

    return make


@pytest.fixture(scope="session")
def make_views():
    """Write <view>/<class>/<id>.png. A class is a colour, a different one in each view, under `noise`."""

    def make(root, views=("air", "ground"), classes=("a", "b", "c"), each=12, noise=25, seed=0):
        rng = np.random.default_rng(seed)
        for v, view in enumerate(views):
            for c, label in enumerate(classes):
                (root / view / label).mkdir(parents=True)
                colour = np.roll([200, 60, 60], v + c)
                for i in range(each):
                    pixels = colour + rng.normal(0, noise / 3, 3) + rng.normal(0, noise, (8, 8, 3))
                    Image.fromarray(pixels.clip(0, 255).astype(np.uint8)).save(root / view / label / f"{c}-{i}.png")
        return root

    return make


@pytest.fixture(scope="session")
def views_folder(make_views, tmp_path_factory):
    return make_views(tmp_path_factory.mktemp("views") / "toy")


@pytest.fixture
def command(monkeypatch, capsys):
    """Run the command line in this process. Return its error message, or None, and what it printed."""

    def run(*arguments):
        monkeypatch.setattr(sys, "argv", ["mvmiss", *map(str, arguments)])
        with pytest.raises(SystemExit) as stop:
            cli.main()
        return stop.value.code or None, capsys.readouterr().out

    return run


@pytest.fixture
def python():
    def run(*arguments, **options):
        return subprocess.run([sys.executable, *map(str, arguments)], capture_output=True, text=True, **options)

    return run


@pytest.fixture(autouse=True)
def folder_for_examples(request):
    """The docstrings' examples run in an empty folder, beside a small set of images."""
    if isinstance(request.node, pytest.DoctestItem):
        folder = request.getfixturevalue("tmp_path")
        shutil.copytree(request.getfixturevalue("views_folder"), folder / "images")
        request.getfixturevalue("monkeypatch").chdir(folder)

"""The Makefile, on a copy of the project whose notebooks are cut down to what each test needs."""

import os
import re
import shutil
import subprocess
import sys
from functools import partial
from pathlib import Path

import nbformat
import numpy as np
import pytest

from mvmiss.base.files import bundled
from mvmiss.base.parallel import in_threads
from mvmiss.reporting import plan, profiles
from mvmiss.reporting.runner import execute
from mvmiss.study.parameters import RULES, check_parameters
from mvmiss.views.backbones import Backbone, digest, hand_down

NOTEBOOKS = bundled() / "notebooks"
NUMBERED = sorted(NOTEBOOKS.glob("0*.ipynb"))
DEFAULTS = {name: value for notebook in NUMBERED for name, value in profiles.declared(notebook).items()}


@pytest.fixture
def project(tmp_path):
    """Notebook 01 whole, and a notebook 02 that only declares every parameter and saves a table."""
    shutil.copytree(NOTEBOOKS / "profiles", tmp_path / "notebooks" / "profiles")
    shutil.copy(NOTEBOOKS / "01_data.ipynb", tmp_path / "notebooks")
    shutil.copy(bundled() / "Makefile", tmp_path)
    write_second(tmp_path, "")
    return tmp_path


def write_second(project, ending):
    notebook = nbformat.read(NUMBERED[0], 4)
    declarations = "\n".join(f"{name} = {value!r}" for name, value in DEFAULTS.items())
    code = (
        "import pandas\nfrom mvmiss.study import display\ndisplay.table('02-t', pandas.DataFrame({'a': [seed]}), '')\n"
    )
    notebook.cells = [
        nbformat.v4.new_markdown_cell("# Second"),
        nbformat.v4.new_code_cell(declarations, metadata={"tags": ["parameters"]}),
        nbformat.v4.new_code_cell(code + ending),
    ]
    nbformat.write(notebook, project / "notebooks" / "02_second.ipynb")


def make(project, *settings):
    clean = {name: value for name, value in os.environ.items() if not name.startswith("MAKE")}
    line = ["make", "reproduce", f"PYTHON={sys.executable}", "PROFILE=quick", *settings]
    return subprocess.run(line, cwd=project, env=clean, capture_output=True, text=True)


def test_a_run_on_awkward_data_rebuilds_only_what_changed_and_fails_cleanly(project, make_views):
    data = make_views(project / 'it\'s "$(touch ran)" `touch ran` #1', classes=("<b>x", "$a_b$", "=1+1"))
    (data / "air" / "=1+1" / "2-0.png").unlink()
    first = make(project, f"DATA={data}")
    assert first.returncode == 0, first.stderr
    (folder,) = (project / "reports").iterdir()
    page = (folder / "01_data.html").read_text()
    assert "&lt;b&gt;x" in page
    assert "1 samples lack a view" in page
    assert "<script" not in page
    assert "'=1+1" in (folder / "tables" / "01-classes.csv").read_text()
    assert "02-t.csv" in (folder / "index.html").read_text()
    assert not (project / "ran").exists()

    write_second(project, "raise ValueError('on purpose')")
    second = make(project, f"DATA={data}")
    assert second.returncode != 0
    assert "on purpose" in second.stderr
    assert "Running 01" not in second.stderr
    assert [path.name for path in folder.glob("*.html")] == ["01_data.html"]
    assert not list(folder.glob("tables/02-*"))


def test_notebooks_run_side_by_side_with_the_callers_cache_and_digests(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("MVMISS_CACHE", "relative")
    backbone = Backbone("resnet18.a1_in1k@3", 32)
    code = (
        "import os, sys\nfrom mvmiss.views.backbones import digest\nfrom mvmiss.base import cache\n"
        "from mvmiss.study.parameters import check_parameters\n"
        f"check_parameters({{'backbones': [{backbone.name!r}]}})\n"
        "assert cache.location().parent == cache.Path.cwd().parent\n"
        f"print(os.getcwd(), os.environ['MVMISS_REPORT'], digest{tuple(backbone)}, 'timm' in sys.modules)"
    )
    notebook = nbformat.read(NUMBERED[0], 4)
    notebook.cells = [nbformat.v4.new_code_cell(code)]
    folders = [tmp_path / "one", tmp_path / "two"]
    for folder in folders:
        folder.mkdir()
        nbformat.write(notebook, folder / "n.ipynb")
    before = Path.cwd(), os.environ.get("MVMISS_REPORT")
    known = hand_down([backbone])

    ran = in_threads(partial(execute, folder / "n.ipynb", {}, folder / "report", known) for folder in folders)

    for folder, done in zip(folders, ran, strict=True):
        assert done.cells[0].outputs[-1].text == f"{folder} {folder / 'report'} {digest(*backbone)} False\n"
    assert (Path.cwd(), os.environ.get("MVMISS_REPORT")) == before


@pytest.mark.parametrize(
    ("setting", "cause"),
    [
        ("PROFILE=fast", "Choose from default, paper, quick"),
        ("SET=sede=1", "No notebook has the parameter sede"),
        ("DATA=no/such", "no/such does not exist"),
        ("SET=backbones=[resnet18.no_such_weights]", "cannot be loaded"),
    ],
)
def test_bad_input_stops_before_any_notebook(setting, cause, project, command, monkeypatch):
    monkeypatch.chdir(project)
    name, value = setting.split("=", 1)
    assert cause in command("reproduce", "--profile=quick", f"--{name.lower()}={value}")[0]
    assert not (project / "reports").exists()


def test_each_kind_of_run_has_a_folder_of_its_own(project, monkeypatch, make_scene):
    monkeypatch.chdir(project)
    np.save("My scene.npy", make_scene())
    runs = [({}, ""), ({}, "seed=1"), ({}, "seed=2"), ({"scene": "My scene.npy"}, "")]
    plans = [plan.make_plan("quick", *run) for run in runs]
    assert len({one.folder for one in plans}) == 4
    assert plans[1].facts["set"] == "seed=1"
    assert (plans[3].folder.name, [page.notebook.stem for page in plans[3].pages]) == ("quick-my-scene", ["02_second"])


def test_any_change_to_the_library_renews_a_page(project, monkeypatch):
    monkeypatch.chdir(project)
    shutil.copytree(bundled() / "mvmiss", "library")
    monkeypatch.setattr(plan, "__file__", str(project / "library" / "reporting" / "plan.py"))
    keys = [plan.make_plan("quick", {}, "studies=[cubes]").pages[0].key for _ in range(2)]
    (project / "library" / "cubes" / "completion" / "methods" / "alm.py").write_text("")
    assert keys[0] == keys[1] != plan.make_plan("quick", {}, "studies=[cubes]").pages[0].key


def test_a_readers_own_scene_method_and_classifier_reach_every_table(tmp_path, make_scene):
    cube = make_scene(30, 30, 6)
    np.save(tmp_path / "scene.npy", cube)
    np.save(tmp_path / "labels.npy", 1 + (cube[..., 0] > np.median(cube[..., 0])))
    paths = {"scene": str(tmp_path / "scene.npy"), "labels": str(tmp_path / "labels.npy")}
    few = {
        "band_step": 1,
        "methods": [{"method": "cp", "rank": 2}],
        "tuned": [],
        "peers": [],
        "fills": [0.3],
        "table_fills": [0.3],
    }
    briefly_trained = "from mvmiss.cubes.classification import cnn\ncnn.STEPS = 20"
    for path in NUMBERED[6:]:
        notebook = nbformat.read(path, 4)
        for cell in notebook.cells:
            cell.source = re.sub(r"(?m)^# (own_|from sklearn)", r"\1", cell.source)
        notebook.cells.insert(1, nbformat.v4.new_code_cell(briefly_trained))
        nbformat.write(notebook, tmp_path / path.name)
        own = {
            name: value
            for name, value in (paths | few | {"verdicts": True, "mosaics": [], "training_shares": [1]}).items()
            if name in profiles.declared(path)
        }
        execute(tmp_path / path.name, own, tmp_path)
    tables = {path.stem: path.read_text() for path in tmp_path.glob("tables/0[67]-*.csv")}
    assert {name for name, text in tables.items() if "band means" not in text} == {
        "07-splits",
        "07-training-size",
        "07-size-runs",
    }
    assert {name for name, text in tables.items() if name > "07" and "extra trees" not in text} == {
        "07-splits",
        "07-stated",
    }
    assert not any("published" in text for text in tables.values())
    assert "not tested" in (tmp_path / "tables" / "08-claims-cubes.csv").read_text()


def test_the_notebooks_defaults_are_the_quick_profile():
    quick = profiles.read_profile(NOTEBOOKS / "profiles", "quick")
    for notebook in NUMBERED:
        own = profiles.declared(notebook)
        assert own == {name: quick[name] for name in own}, notebook


@pytest.mark.parametrize("profile", ["quick", "default", "paper"])
def test_every_profile_sets_every_parameter(profile):
    values = profiles.read_profile(NOTEBOOKS / "profiles", profile)
    assert set(values) == set(DEFAULTS)
    assert set(values) == set(RULES)
    check_parameters(values)


def test_overrides_keep_their_types():
    overrides = ["training.learning_rate=1e-5", "training.finetune=true", "ks=[1,2]"]
    values = profiles.read_profile(NOTEBOOKS / "profiles", "quick", overrides)
    assert (values["training"]["learning_rate"], values["training"]["finetune"], values["ks"]) == (1e-5, True, [1, 2])


@pytest.mark.parametrize("notebook", sorted(NOTEBOOKS.glob("**/[!.]*.ipynb")), ids=lambda path: path.stem)
def test_every_committed_cell_has_run(notebook):
    """nbval would not compare the others."""
    assert all(cell.execution_count for cell in nbformat.read(notebook, 4).cells if cell.cell_type == "code")


def test_a_broken_solver_fails_nbval(tmp_path, python):
    shutil.copytree(bundled() / "mvmiss", tmp_path / "mvmiss")
    for name in ("06_hsi_completion.ipynb", "conftest.py"):
        shutil.copy(NOTEBOOKS / name, tmp_path)
    solver = tmp_path / "mvmiss" / "cubes" / "completion" / "methods" / "tmac.py"
    solver.write_text(solver.read_text() + "\nRELAXATION = 0.0\n")  # it then never looks at the data again
    result = python("-m", "pytest", "-x", "--nbval", "--nbval-current-env", "06_hsi_completion.ipynb", cwd=tmp_path)
    assert result.returncode == 1
    assert "TMac, tuned has broken" in result.stdout


def test_set_takes_apostrophes_spaces_and_quotes():
    assert profiles.split(" data=/it's my set  ks='[1, 5]' 'folds=2'") == [
        "data=/it's my set",
        "ks=[1, 5]",
        "folds=2",
    ]


def test_each_notebook_links_to_the_next_and_the_first_to_all():
    texts = ["".join(cell.source for cell in nbformat.read(path, 4).cells) for path in NUMBERED]
    for text, following in zip(texts, NUMBERED[1:], strict=False):
        assert f"]({following.name})" in text
        assert f"]({following.name})" in texts[0]


def test_an_old_python_is_refused_before_it_leaves_an_environment(project):
    for name in ("pyproject.toml", "constraints.txt"):
        (project / name).touch()
    (old := project / "bin" / "python3").parent.mkdir()
    old.write_text(f"#!{sys.executable}\nimport sys\nsys.version_info = (3, 9)\nexec(sys.argv[2])\n")
    old.chmod(0o755)
    environment = {"PATH": f"{old.parent}{os.pathsep}{os.environ['PATH']}"}
    done = subprocess.run(["make", ".venv/ready"], cwd=project, env=environment, capture_output=True, text=True)
    assert "3.11 or newer" in done.stderr
    assert not (project / ".venv").exists()

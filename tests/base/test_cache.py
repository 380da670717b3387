import re
import shutil
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

import numpy as np
import pytest
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer

import mvmiss
from mvmiss.base import cache
from mvmiss.base.files import atomic
from mvmiss.cubes.classification.paper import find_classifier
from mvmiss.cubes.completion.methods import METHODS, find_method, interpolate, tmac
from mvmiss.cubes.completion.methods.auto import pixelwise
from mvmiss.cubes.completion.methods.solution import Solution
from mvmiss.cubes.masks import at_random
from mvmiss.study.cubes import predict, recover, with_gaps

PACKAGE = Path(mvmiss.__file__).parent
HIDDEN = with_gaps(np.random.default_rng(0).random((12, 12, 4)), 0.5, 0)


def key(method):
    return cache.key_of(partial(recover, HIDDEN, find_method(method), 0))


@pytest.mark.parametrize("damage", [lambda b: b"", lambda b: b[:-9], lambda b: b[:-40] + b"\7" + b[-39:]])
def test_a_damaged_entry_is_recomputed(damage, empty_cache):
    function = cache.cached(at_random)
    expected = function((9, 9), 0.5)
    (entry,) = empty_cache.glob("*/*")
    whole = entry.read_bytes()
    entry.write_bytes(damage(whole))
    np.testing.assert_array_equal(function((9, 9), 0.5), expected)
    assert entry.read_bytes() == whole


def test_keys_follow_content_and_not_spelling():
    plain = cache.key_of(partial(at_random, (2, 2), 0.5))
    assert plain == cache.key_of(partial(at_random, observed_share=0.5, shape=(2, 2), seed=0))
    assert plain != cache.key_of(partial(at_random, (2, 2), 0.5, 1))


def test_a_step_is_answered_from_the_cache(empty_cache):
    first = recover(HIDDEN, find_method("interpolate"), 0)
    assert (
        cache.run({"again": partial(recover, HIDDEN.copy(), find_method("interpolate"), 0)}, "")["again"][1:]
        == first[1:]
    )


def test_an_array_that_changes_between_two_grids_gets_new_results(empty_cache):
    cube, method = HIDDEN.copy(), find_method("interpolate")
    calls = {"own": partial(recover, cube, method, 0), "other": partial(recover, cube + 1, method, 0)}
    before = cache.run(calls, "")
    np.testing.assert_allclose(before["other"].cube, before["own"].cube + 1, atol=1e-3)
    cube += 2
    np.testing.assert_allclose(cache.run(calls, "")["own"].cube, before["own"].cube + 2, atol=1e-3)


def test_a_constant_or_a_helper_changes_only_the_keys_that_rest_on_it(monkeypatch):
    before = {name: key(name) for name in ("tmac", "alm", "auto")}
    monkeypatch.setattr(tmac, "RELAXATION", 1.0)
    assert [key(name) == old for name, old in before.items()] == [False, True, True]
    monkeypatch.setattr(pixelwise.times, "__code__", pixelwise.invert_.__code__)
    assert [key(name) == old for name, old in before.items()] == [False, True, False]


def test_a_redefined_method_gives_its_new_result(empty_cache, monkeypatch):
    recover(HIDDEN, find_method("knni"), 0)
    for value in (1, -1):
        monkeypatch.setitem(METHODS, "knni", lambda cube, seed, value=value: Solution(np.full(cube.shape, value)))
        assert set(np.sign(recover(HIDDEN, find_method("knni"), 0).cube[np.isnan(HIDDEN)])) == {value}


def test_a_readers_own_function_is_never_cached(empty_cache):
    calls = []

    def own(values):
        calls.append(1)
        return np.nan_to_num(values)

    labels, pixels = 1 + np.arange(144).reshape(12, 12) % 2, np.arange(144)
    inside_a_pipeline = find_classifier(make_pipeline(FunctionTransformer(own), KNeighborsClassifier()))
    steps = {
        1: partial(recover, HIDDEN, find_method(own), 0),
        2: partial(predict, inside_a_pipeline, HIDDEN, labels, pixels, pixels, "random", 0),
    }
    for _ in range(2):
        cache.run(steps, "", processes=True)
    assert len(calls) == 6
    assert not empty_cache.exists()


def test_workers_that_load_other_code_do_not_answer(empty_cache, monkeypatch):
    monkeypatch.setattr(interpolate, "kernel_width", interpolate.kernel_width)
    monkeypatch.setattr(interpolate.kernel_width, "__code__", (lambda observed: 9.0).__code__)
    calls = {seed: partial(recover, HIDDEN, find_method("interpolate"), seed) for seed in range(2)}
    expected = mvmiss.complete(HIDDEN, "interpolate", fill_border=True)
    np.testing.assert_array_equal(cache.run(calls, "", processes=True)[1].cube, expected)


EDITING = """
import os, pathlib, time
from functools import partial
import numpy as np
from mvmiss.base import cache
from mvmiss.cubes.completion.methods import find_method
from mvmiss.study.cubes import recover, with_gaps
from mvmiss.views.paper.classifier import fit_classifier

def edit(name, old, new):
    path = pathlib.Path("mvmiss", name)
    assert old in (text := path.read_text())
    path.write_text(text.replace(old, new))
    os.utime(path, (later := time.time() + next(clock), later))

def show():
    hidden = with_gaps(np.random.default_rng(0).random((12, 12, 4)), 0.5, 0)
    total = recover(hidden, find_method("interpolate"), 0).cube.sum()
    print("result", total, cache.key_of(partial(fit_classifier, 0, 0, 0, 0)))

clock = iter(range(10, 100, 10))
"""


def test_edits_under_autoreload_leave_no_wrong_result(tmp_path, python, empty_cache):
    shutil.copytree(PACKAGE, tmp_path / "mvmiss")
    (tmp_path / "cells.py").write_text(EDITING)
    solver = "cubes/completion/methods/interpolate.py"
    cells = [
        *("%load_ext autoreload", "%autoreload 2", EDITING),
        *(f"edit('{solver}', '0.45 /', '4.5 /')", "show()", f"edit('{solver}', '4.5 /', '0.45 /')", "show()"),
        "edit('base/errors.py', ' more', ' others'); edit('views/paper/training.py', 'Higher', 'More')",
    ]
    shell = "from IPython import InteractiveShell as S; import sys; [S.instance().run_cell(c) for c in sys.argv[1:]]"
    printed = python("-c", shell, *cells, cwd=tmp_path).stdout
    printed += python("-c", "import cells; cells.show()", cwd=tmp_path).stdout
    edited, reverted, fresh = re.findall(r"result (\S+) (\w{64})", printed)
    assert edited[0] != reverted[0]
    assert fresh == reverted
    assert float(fresh[0]) == pytest.approx(mvmiss.complete(HIDDEN, "interpolate").values.sum())


def test_writers_can_share_an_entry(empty_cache):
    def use(_):
        cache._store("shared", bytes(500_000))
        return cache._load("shared")

    with ThreadPoolExecutor(4) as pool:
        assert set(pool.map(use, range(40))) == {bytes(500_000)}


def test_storing_an_entry_does_not_list_the_others(empty_cache, monkeypatch):
    listed, glob = [], Path.glob
    monkeypatch.setattr(Path, "glob", lambda folder, pattern: listed.extend(folder.iterdir()) or glob(folder, pattern))
    for number in range(3):
        cache._store(f"ab{number}", number)
    assert [cache._load(f"ab{number}") for number in range(3)] == [0, 1, 2]
    assert not listed


def test_a_file_appears_only_when_whole(tmp_path):
    with atomic(path := tmp_path / "x") as scratch:
        scratch.write_text("whole")
        assert not path.exists()
    with pytest.raises(OSError, match="disk full"), atomic(path) as scratch:
        scratch.write_text("part")
        raise OSError("disk full")
    assert [(p.name, p.read_text()) for p in tmp_path.iterdir()] == [("x", "whole")]

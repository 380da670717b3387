from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from mvmiss import cache
from mvmiss.cubes.sampling import at_random
from mvmiss.files import atomic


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
    assert cache.key_of(at_random, (2, 2), 0.5) == cache.key_of(at_random, fill=0.5, shape=(2, 2), seed=0)
    assert cache.key_of(at_random, (2, 2), 0.5) != cache.key_of(at_random, (2, 2), 0.5, 1)


def test_keys_cover_the_code_that_a_result_rests_on():
    names = {path.name for path in cache.sources("mvmiss.study.cube_trials")}
    assert {"tmac.py", "field.py", "cnn.py"} <= names
    assert "towers.py" not in names


def test_writers_can_share_an_entry(empty_cache):
    def use(_):
        cache.store("shared", bytes(500_000))
        return cache.load("shared")

    with ThreadPoolExecutor(4) as pool:
        assert set(pool.map(use, range(40))) == {bytes(500_000)}


def test_a_file_appears_only_when_whole(tmp_path):
    with atomic(path := tmp_path / "x") as scratch:
        scratch.write_text("whole")
        assert not path.exists()
    with pytest.raises(OSError, match="disk full"), atomic(path) as scratch:
        scratch.write_text("part")
        raise OSError("disk full")
    assert [(p.name, p.read_text()) for p in tmp_path.iterdir()] == [("x", "whole")]


def test_the_studies_import_neither_each_other_nor_plots():
    package = cache.sources("mvmiss.errors")[0].parent
    for own, other in (("views", "cubes"), ("cubes", "views")):
        for path in (package / own).rglob("*.py"):
            assert not any(name in path.read_text() for name in (f"mvmiss.{other}", "mvmiss.study", "matplotlib")), path

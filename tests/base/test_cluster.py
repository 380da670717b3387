"""Against a real Dask cluster of two worker processes on this machine."""

import os
import re
import signal
from functools import partial
from pathlib import Path

import numpy as np
import pytest
import torch
from distributed import Client, LocalCluster
from threadpoolctl import threadpool_info

import mvmiss
from mvmiss.base.cache import run
from mvmiss.base.parallel import run_all, side_by_side
from mvmiss.cubes.completion.job import Job
from mvmiss.cubes.completion.methods import find_method
from mvmiss.cubes.io.read import wrap
from mvmiss.cubes.masks import at_random, hide
from mvmiss.cubes.metrics import relative_error
from mvmiss.study.cubes import named_methods, recover, with_gaps
from mvmiss.views.data.samples import prepare
from mvmiss.views.features import FINAL, RESNET, embed

pytestmark = [pytest.mark.filterwarnings("error:The workers have other code"), pytest.mark.usefixtures("two_threads")]


@pytest.fixture(scope="module")
def client():
    settings = {"n_workers": 2, "threads_per_worker": 1, "host": "127.0.0.1", "dashboard_address": "127.0.0.1:0"}
    with LocalCluster(**settings) as cluster, Client(cluster, set_as_default=False) as client:
        yield client


@pytest.fixture
def go_remote(client, empty_cache, monkeypatch, tmp_path):
    def go():
        monkeypatch.setenv("MVMISS_SCHEDULER", client.scheduler.address)
        monkeypatch.setenv("MVMISS_CACHE", str(tmp_path / "another"))

    return go


def test_work_leaves_this_process(go_remote):
    go_remote()
    assert os.getpid() not in set(run_all([os.getpid] * 4))


def test_a_grid_matches_the_local_run(go_remote, make_scene):
    methods = named_methods(["alm", "auto"])
    calls = {
        (m, f): partial(recover, with_gaps(make_scene(), f, 0), methods[m], 0) for m in methods for f in (0.2, 0.6)
    }
    local = run(calls, "")
    go_remote()
    for name, remote in run(calls, "").items():
        assert relative_error(local[name].cube, remote.cube) < 0.005


def test_embeddings_match_the_local_run(go_remote, views_folder):
    dataset = mvmiss.read_views(views_folder)
    pictures = list(prepare(dataset.X, dataset.y).pictures["air"].values())
    local = embed(pictures, RESNET, 128)[FINAL]
    go_remote()
    np.testing.assert_allclose(embed(pictures, RESNET, 128)[FINAL], local, atol=0.01)


@pytest.mark.parametrize("method", ["auto", "GSVM"])
def test_a_class_map_matches_the_local_run(go_remote, make_scene, method):
    cube = make_scene(rows=100)
    labels = (1 + (cube[..., 0] > np.median(cube[..., 0]))) * (np.random.default_rng(0).random(cube.shape[:2]) < 0.03)
    local = mvmiss.classify(cube, labels, method, tile=50)
    go_remote()
    remote = mvmiss.classify(cube, labels, method, tile=50)
    assert np.mean(remote.values == local.values) > 0.999
    np.testing.assert_allclose(remote.confidence, local.confidence, atol=0.01)


def test_tiles_survive_a_killed_worker(client, go_remote, make_scene):
    given = hide(truth := make_scene(600, 96, 8), at_random(truth.shape, 0.3))
    local = mvmiss.complete(given, tile=96).values
    go_remote()
    strips = Job(wrap(given, None), find_method("auto"), tile=96).strips()
    parts = [next(strips)[1].copy()]
    os.kill(next(iter(client.run(os.getpid).values())), signal.SIGKILL)
    parts += [values.copy() for _, values, _ in strips]
    assert np.linalg.norm(np.vstack(parts) - local) < 0.2 * np.linalg.norm(local - truth)


def test_the_slurm_recipe_gives_a_worker_its_cores(monkeypatch):
    recipe = (Path(__file__).parents[2] / "docs" / "cluster.md").read_text(encoding="utf-8")
    for name in ("OMP_NUM_THREADS", "MKL_NUM_THREADS", "OPENBLAS_NUM_THREADS"):
        monkeypatch.delenv(name, raising=False)
    cores = min(2, os.cpu_count())
    for name in re.findall(r"(\w+_NUM_THREADS)=8", recipe):
        monkeypatch.setenv(name, str(cores))
    with LocalCluster(n_workers=1, threads_per_worker=1, host="127.0.0.1", dashboard_address="127.0.0.1:0") as cluster:
        monkeypatch.setenv("MVMISS_SCHEDULER", cluster.scheduler_address)
        of_torch, pools = run_all([torch.get_num_threads, threadpool_info])
    assert {of_torch, *(pool["num_threads"] for pool in pools)} == {cores}


@pytest.mark.parametrize("count", range(6))
def test_tasks_side_by_side_keep_their_order_and_give_the_cores_back(count):
    cores = torch.get_num_threads()
    assert list(side_by_side(partial(int, number) for number in range(count))) == list(range(count))
    assert torch.get_num_threads() == cores

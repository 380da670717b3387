import numpy as np
import pytest
import torch

import mvmiss
from mvmiss.cubes import masks
from mvmiss.cubes.completion.methods.auto import pixelwise, stages
from mvmiss.cubes.completion.methods.auto.subspace import Subspace, principal_axes, standardise
from mvmiss.cubes.masks import hide
from mvmiss.cubes.metrics import relative_error

pytestmark = [pytest.mark.filterwarnings("ignore:'auto' stopped"), pytest.mark.usefixtures("two_threads")]


@pytest.mark.parametrize("tile", [None, 96])
@pytest.mark.parametrize(
    ("pattern", "share", "bar"),
    [("random", 0.2, 0.7), ("wedges", 0.8, 1.05), ("stripes", 0.95, 0.5), ("short swath", 0.9, 0.3)],
)
def test_the_fast_form_fills_every_kind_of_gap(pattern, share, bar, tile, make_scene):
    truth = make_scene(60, 150)
    given = hide(truth, observed := masks.PATTERNS[pattern](truth.shape, share, 1))
    fast = mvmiss.complete(given, fast=True, fill_border=True, tile=tile)
    plain = mvmiss.complete(given, "interpolate", fill_border=True)
    np.testing.assert_array_equal(fast.values[observed], given[observed])
    assert relative_error(truth, fast) < bar * relative_error(truth, plain)
    assert (fast.report.rmse, fast.report.uncertainty) == (None, None)
    assert "states no error" in str(fast.report)


def test_the_fast_form_uses_a_guide(make_scene):
    truth = make_scene(60, 60)
    given = hide(truth, masks.wedges(truth.shape, 0.7))
    alone, guided = (mvmiss.complete(given, guide=guide, fast=True) for guide in (None, 3 - 2 * truth[..., ::2]))
    assert relative_error(truth, guided) < relative_error(truth, alone) / 2


@pytest.mark.parametrize("mosaic", [mvmiss.Mosaic(4, 4, (3, 1)), mvmiss.Mosaic(2, 2, order=(0, 1, 1, 2))])
def test_one_filter_demosaics_tiles_at_any_phase_and_around_dead_pixels(mosaic, make_scene):
    truth = make_scene(223, 230, mosaic.bands)
    given = hide(truth, mosaic.band_map(truth.shape)[..., None] == np.arange(mosaic.bands))
    given[50:53, 70:73] = np.nan
    whole, tiled = (mvmiss.complete(given, fast=True, tile=tile) for tile in (None, 101))
    assert relative_error(truth, whole) < relative_error(truth, mvmiss.complete(given, "interpolate"))
    assert relative_error(truth, tiled) < 1.02 * relative_error(truth, whole)


def test_fast_refuses_what_it_cannot_give(tmp_path):
    with pytest.raises(mvmiss.InputError, match="has a fast form"):
        mvmiss.complete(np.ones((4, 4, 2)), "tmac", fast=True)
    with pytest.raises(mvmiss.InputError, match="no uncertainty"):
        mvmiss.complete_file(tmp_path / "in.npy", tmp_path / "out.tif", fast=True, uncertainty=tmp_path / "error.tif")


def test_the_axes_of_many_bands_span_a_planted_subspace():
    generator = torch.Generator().manual_seed(0)
    basis = torch.linalg.qr(torch.randn(900, 4, generator=generator))[0]
    rows = basis @ torch.randn(4, 300, generator=generator) + 1e-3 * torch.randn(900, 300, generator=generator)
    assert torch.linalg.svdvals(basis.T @ principal_axes(rows, 4)).min() > 0.999


@pytest.mark.parametrize("bands", [12, 90])
def test_the_likelihood_and_the_misfit_equal_their_definitions(bands, make_scene, monkeypatch):
    monkeypatch.setattr(pixelwise, "_CACHED_PIXELS", 70)
    truth = make_scene(20, 24, bands).astype(np.float32)
    seen = standardise(hide(truth, masks.at_random(truth.shape, 0.1)))[0]
    generator = torch.Generator().manual_seed(0)
    shapes = (bands,), (bands, 3), (3, 480), (bands,)
    model = Subspace(*(torch.rand(shape, generator=generator).add(0.5).to(seen.values) for shape in shapes))
    trust = seen.weights / model.noise[:, None]
    precision, information = model.likelihood(seen)
    torch.testing.assert_close(precision, torch.einsum("bi,bj,bp->ijp", model.basis, model.basis, trust))
    torch.testing.assert_close(information, model.basis.T @ (trust * (seen.values - model.mean[:, None])))
    torch.testing.assert_close(model.misfit(seen), (trust * (seen.values - model.spectra()).square()).sum(0))


def test_sums_over_few_entries_equal_those_over_whole_planes(make_scene):
    truth = make_scene(20, 24, 90).astype(np.float32)
    seen = standardise(hide(truth, masks.at_random(truth.shape, 0.1)))[0]
    table = torch.arange(180.0).view(90, 2).to(seen.values)
    torch.testing.assert_close(seen.sum_over_bands(table), table.T @ seen.weights)
    band, pixel = torch.tensor([[0, 7, 89], [0, 250, 479]], device=table.device)
    held = stages.HeldOut(band, pixel, table.new_zeros(3), table.new_ones(3))
    estimate = torch.linspace(-1, 1, seen.values.numel()).view_as(seen.values).to(table)
    leftover, _ = stages._steps_at(held, estimate, seen, 1.5)
    torch.testing.assert_close(leftover, held.pick(stages._leftover(estimate, seen, 1.5)), atol=5e-3, rtol=0)


@pytest.fixture
def scenes(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for level, name in enumerate(("a.npy", "b c.npy"), 1):
        np.save(name, np.where(np.eye(8)[..., None], np.nan, [level, 5.0]))
    return tmp_path


def test_one_bad_file_does_not_lose_the_others(scenes, command):
    (scenes / "bad.npy").write_bytes(b"cut")
    error, _ = command("complete", "a.npy", "bad.npy", "b c.npy", "-o", "full", "--picture", "pictures")
    assert "1 of 3 inputs failed: bad.npy" in error
    for level, name in enumerate(("a", "b c"), 1):
        np.testing.assert_allclose(mvmiss.read_cube(f"full/{name}.tif").values[3, 3], [level, 5], rtol=1e-5)
        assert (scenes / "pictures" / f"{name}.png").is_file()


def test_a_pattern_that_matches_one_file_also_writes_into_the_folder(scenes, command):
    assert command("complete", "a.npy", "-o", "full", "--suffix", "npy", "--fast")[0] is None
    assert mvmiss.read_cube("full/a.npy").filled.sum() == 16


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["a.npy", "other/A.mat", "-o", "full"], "would each write"),
        (["a.npy", "a.filled.npy", "-o", "full"], "would each write"),
        (["a.npy", "b c.npy", "-o", ".", "--suffix", ".npy"], "would replace an input"),
        (["a.npy", "b c.npy", "-o", "full.tif"], "a folder is needed"),
        (["a.npy", "b c.npy", "-o", "full", "--method", "magic"], "no method 'magic'"),
    ],
)
def test_colliding_names_are_refused_before_any_work(arguments, cause, scenes, command):
    assert cause in command("complete", *arguments)[0]
    assert sorted(path.name for path in scenes.iterdir()) == ["a.npy", "b c.npy"]


@pytest.mark.parametrize(("fast", "nodata"), [(False, None), (True, None), (True, -1.0)])
def test_the_callers_array_is_neither_changed_nor_locked_nor_shared(fast, nodata, make_scene):
    given = make_scene()
    given[::3, ::2, ::2] = np.nan if nodata is None else nodata
    before = given.copy()
    full = mvmiss.complete(given, fast=fast, nodata=nodata)
    np.testing.assert_array_equal(given, before)
    assert given.flags.writeable
    assert not np.shares_memory(full.values, given)

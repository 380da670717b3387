import numpy as np
import pytest

import mvmiss
from mvmiss.cubes import masks
from mvmiss.cubes.completion import gaps
from mvmiss.cubes.completion.job import Job
from mvmiss.cubes.completion.methods import find_method
from mvmiss.cubes.completion.methods.auto import diffusion, gaussian, trial
from mvmiss.cubes.io.read import wrap
from mvmiss.cubes.masks import at_random, hide
from mvmiss.datasets.indian_pines import load_indian_pines
from mvmiss.study import gap_peers

pytestmark = [pytest.mark.filterwarnings("ignore:'auto' stopped"), pytest.mark.usefixtures("two_threads")]


@pytest.fixture(scope="module")
def pines():
    return np.ascontiguousarray(load_indian_pines().cube[..., 4::14], np.float32)


def rmse(estimate, truth, observed):
    return np.sqrt(np.square(np.asarray(estimate) - truth)[~observed].mean())


@pytest.mark.parametrize(
    ("pattern", "share", "peer"),
    [
        ("wedges", 0.75, gap_peers.biharmonic),
        ("dead lines", 0.9, gap_peers.biharmonic),
        ("cloud", 0.95, gap_peers.gdal),
        ("stripes", 0.98, gap_peers.nearby_bands),
        ("short swath", 0.9, gap_peers.nearby_bands),
    ],
)
def test_it_matches_the_peer_and_states_its_true_error(pattern, share, peer, pines):
    given = hide(pines, observed := masks.PATTERNS[pattern](pines.shape, share, 4))
    result = mvmiss.complete(given)
    report, error, pixels = result.report, rmse(result, pines, observed), ~observed.all(2)
    assert error < 1.03 * min(rmse(fill(given), pines, observed) for fill in (peer, gap_peers.gdal))
    factor = 1.5 if pattern == "cloud" else 1.3  # a single cloud may happen to cover calm ground
    assert 1 / factor < report.rmse / error < factor
    assert report.rmse_interval[0] < error < report.rmse_interval[1] or pattern == "cloud"
    assert not report.caveats
    per_pixel = np.sqrt(np.square(result.values - pines).sum(2)[pixels] / (~observed).sum(2)[pixels])
    assert np.mean(per_pixel < 2 * report.uncertainty[pixels]) > 0.9
    assert not report.uncertainty[~pixels].any()


@pytest.mark.parametrize("pattern", ["wedges", "short swath"])
def test_shaped_gaps_among_scattered_ones(pattern, pines):
    truth = pines[:90, :90]
    observed = at_random(truth.shape, 0.3) & (shaped := masks.PATTERNS[pattern](truth.shape, 0.85))
    found = gaps.beyond_chance(observed)
    assert np.mean(found == ~shaped) > 0.97
    result = mvmiss.complete(hide(truth, observed))
    assert 1 / 1.3 < result.report.rmse / rmse(result, truth, observed) < 1.3


@pytest.mark.parametrize("share", [0.01, 0.2, 0.9])
def test_chance_alone_makes_no_shape(share):
    assert not gaps.beyond_chance(at_random((200, 200, 8), share)).any()


def test_a_band_seen_at_one_pixel_gets_no_number(make_scene):
    given = make_scene()
    given[1:, :, 3] = given[0, 1:, 3] = np.nan
    result = mvmiss.complete(given)
    assert np.isfinite(result.values).all()
    assert result.report.rmse is None
    assert np.isnan(result.report.uncertainty[1:]).all()
    assert "No error is stated for 2,111 entries" in str(result.report)


def test_one_corrupt_pixel_spoils_no_other_and_widens_the_interval(make_scene):
    truth = make_scene(60, 60, 40)
    observed = masks.stripes(truth.shape, 0.97)
    clean = mvmiss.complete(hide(truth, observed))
    column = np.flatnonzero(~observed[0].all(1))[0]
    truth[30, column, 20:] += 30_000
    spoilt = mvmiss.complete(hide(truth, observed))
    others = np.arange(60) != 30
    assert rmse(spoilt.values[others], truth[others], observed[others]) < 1.1 * rmse(
        clean.values[others], truth[others], observed[others]
    )
    widths = [np.divide(*result.report.rmse_interval[::-1]) for result in (clean, spoilt)]
    assert widths[0] < 1.6 and widths[1] > 3


@pytest.mark.parametrize("pattern", ["random", "stripes", "wedges"])
def test_junk_bands_are_named_and_do_no_harm(pattern, make_scene):
    truth, junk = make_scene(70, 70, 20), [4, 13]
    observed = masks.PATTERNS[pattern](truth.shape, 0.2 if pattern == "random" else 0.9)
    noisy = truth.copy()
    noisy[..., junk] = np.random.default_rng(0).normal(0, 10_000, (70, 70, 2))
    result, dropped = mvmiss.complete(hide(noisy, observed)), mvmiss.complete(np.delete(hide(truth, observed), junk, 2))
    np.testing.assert_allclose(np.delete(result.values, junk, 2), dropped, rtol=1e-3)
    assert (result.report.junk_bands, dropped.report.junk_bands) == ([5, 14], [])
    assert "bands 5, 14" in str(result.report)


def test_spectra_in_no_order_are_no_junk(make_scene):
    truth = np.random.default_rng(0).permutation(make_scene().reshape(-1, 16)).reshape(48, 44, 16)
    result = mvmiss.complete(hide(truth, observed := masks.stripes(truth.shape, 0.97)))
    assert not result.report.junk_bands
    assert rmse(result, truth, observed) < 5


@pytest.mark.parametrize("pattern", ["random", "wedges", "short swath"])
def test_only_data_with_negatives_get_negative_estimates(pattern, make_scene):
    truth = make_scene(60, 60)
    truth = np.maximum(truth - np.median(truth, (0, 1)), 0)
    observed = masks.PATTERNS[pattern](truth.shape, 0.8)
    assert mvmiss.complete(hide(truth, observed)).values.min() == 0
    assert mvmiss.complete(hide(truth - 1, observed)).values.min() < -1


@pytest.mark.parametrize("share", [1.0, 0.4])
def test_a_tile_without_a_band_learns_it_from_other_tiles(share, make_scene):
    truth = make_scene(30, 260, 8)
    observed = at_random(truth.shape, share)
    observed[:, 90:, 5] = False
    tiled, whole = (mvmiss.complete(hide(truth, observed), tile=side) for side in (96, None))
    assert rmse(tiled, truth, observed) < 1.1 * rmse(whole, truth, observed)
    assert 0.5 < tiled.report.rmse / rmse(tiled, truth, observed) < 2


def test_a_tile_that_lies_in_a_hole(pines):
    truth = np.pad(pines[..., :4], ((0, 100), (0, 100), (0, 0)), "symmetric")
    observed = np.ones(truth.shape, bool)
    observed[40:210, 40:210] = False
    tiled, whole = (mvmiss.complete(hide(truth, observed), tile=side) for side in (96, None))
    assert rmse(tiled, truth, observed) < 1.05 * rmse(whole, truth, observed)
    assert 1 / 1.5 < tiled.report.rmse / rmse(tiled, truth, observed) < 1.5


@pytest.mark.parametrize("seed", range(30))
def test_any_small_cube_with_any_shaped_gaps_is_filled(seed):
    rng = np.random.default_rng(seed)
    shape = (*rng.choice([1, 2, 5, 13, 40], 2), rng.choice([1, 2, 7]))
    truth = rng.normal(size=shape).cumsum(0) * rng.choice([0, 1, 1, 1], shape[2])
    observed = np.ones(shape, bool)
    for _ in range(3):
        corner = rng.integers(0, shape)
        observed[tuple(slice(start, start + rng.integers(1, 9)) for start in corner)] = False
    observed[0, 0] = True
    guide = hide(rng.normal(size=(*shape[:2], 2)), observed[::-1, :, :1]) if seed % 2 else None
    result = mvmiss.complete(hide(truth, observed), guide=guide, fill_border=True)
    assert np.abs(result.values).max() <= 3 * np.abs(truth).max() + 1e-3
    np.testing.assert_array_equal(result.values[observed], truth[observed])
    assert result.report.rmse is None or np.isfinite(result.report.rmse_interval).all()


def test_the_conditional_mean_and_variance_are_the_textbook_ones():
    import torch

    model = gaussian.Gaussian(torch.tensor([1.0, 2.0]), torch.tensor([[4.0, 3.0], [3.0, 9.0]]).double())
    spectra = gaussian.Incomplete(np.array([[3, np.nan], [np.nan, 5], [5, np.nan], [7, 7]], np.float32))
    np.testing.assert_allclose(spectra.fill(model), [[3, 3.5], [2, 5], [5, 5], [7, 7]], rtol=1e-5)
    np.testing.assert_allclose(spectra.variance(model, torch.ones(2)), [6.75, 3, 6.75, 0], rtol=1e-5)


def test_diffusion_restores_a_slope_and_steering_an_edge():
    row, column = np.indices((40, 40), np.float32)
    free = (np.abs(row - 20) < 3) & (np.abs(column - 20) < 12)
    evenly = diffusion.interpolator(diffusion.even_graph((40, 40)), free)
    slope, edge = (2 * row - column)[..., None], np.tanh(column - 20)[..., None]
    np.testing.assert_allclose(evenly(slope * ~free[..., None]), slope, atol=1e-3)
    even = evenly(edge * ~free[..., None])
    steered = diffusion.interpolator(diffusion.steered_graph(even, 2), free, 1)(even)
    assert np.abs(steered - edge).max() < np.abs(even - edge).max() / 2


def test_a_trial_finds_planted_weights_and_a_planted_variance():
    rng = np.random.default_rng(0)
    terms, evidence = rng.normal(size=(20_000, 2)), rng.lognormal(size=(20_000, 2))
    errors = terms @ [0.7, 0] + rng.normal(size=20_000) * np.sqrt(0.1 * evidence[:, 0] ** 0.5)
    lesson = trial.learn([trial.Record(errors, terms, evidence, np.arange(20_000), np.zeros(20_000))])
    np.testing.assert_allclose(lesson.weights, [0.7, 0], atol=0.03)
    np.testing.assert_allclose(lesson.variance(np.array([[1.0, 1], [4, 1], [1, 4]])), [0.1, 0.2, 0.1], rtol=0.06)


@pytest.mark.parametrize("pattern", ["wedges", "stripes", "short swath", "random"])
def test_a_copy_of_the_gaps_lies_on_observed_entries_as_the_gaps_do(pattern):
    observed = masks.PATTERNS[pattern]((64, 64, 12), 0.8).copy()
    observed[..., 3] = False
    given = hide(np.ones(observed.shape), observed)
    hidden = mvmiss.copy_gaps(given, 1)
    assert hidden.any() and observed[hidden].all()
    assert not np.array_equal(hidden, mvmiss.copy_gaps(given, 2))
    whole_pixels, whole_columns = (hidden == observed & hidden.any(axis, keepdims=True) for axis in (2, 0))
    assert whole_pixels.all() == (pattern == "wedges")
    assert whole_columns.all() == (pattern == "stripes") or pattern == "short swath"
    assert hidden[..., :8].any() == (pattern != "short swath")


def test_a_whole_cube_has_no_gaps_to_copy():
    with pytest.raises(mvmiss.InputError, match="no gaps"):
        mvmiss.copy_gaps(np.ones((9, 9, 3)))


def test_the_nearest_tiles_lend_a_band_that_others_lack(make_scene):
    given = make_scene(30, 600, 6)
    given[:, 450:, 2] = np.nan
    job = Job(wrap(given, None), find_method("auto"), tile=96)
    assert {job.across[column].start for _, column in job._auto.spectra} == {360}

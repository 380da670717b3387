import numpy as np
import pytest

import mvmiss
from mvmiss.cubes import masks
from mvmiss.cubes.completion import gaps, tiling
from mvmiss.cubes.masks import at_random, hide
from mvmiss.cubes.metrics import relative_error
from mvmiss.datasets.indian_pines import load_indian_pines

pytestmark = pytest.mark.usefixtures("two_threads")


def test_indian_pines_at_four_percent():
    truth = load_indian_pines().cube
    result = mvmiss.complete(hide(truth, at_random(truth.shape, 0.04)))
    error = relative_error(truth, result)
    assert error <= 0.035
    assert result.report.relative_error == pytest.approx(error, rel=0.25)


@pytest.mark.parametrize(
    ("pattern", "fill"),
    [("random", 0.1), ("random", 0.9), ("mosaic", 1 / 25), ("dead lines", 0.8), ("stripes", 0.8), ("cloud", 0.85)],
)
@pytest.mark.parametrize("scene", ["made", "real"])
def test_no_worse_than_interpolation(pattern, fill, scene, make_scene):
    truth = make_scene(60, 60, 25) if scene == "made" else masks.evenly_spaced(load_indian_pines(60).cube, 25)
    given = hide(truth, masks.PATTERNS[pattern](truth.shape, fill, 3))
    ours, plain = (relative_error(truth, mvmiss.complete(given, method)) for method in ("auto", "interpolate"))
    assert ours <= plain * (1.03 if pattern == "cloud" else 1)  # deep in one cloud, both can only guess


@pytest.mark.parametrize("bands", [4, 9, 16, 25])
def test_mosaics_of_unlike_bands_in_any_order(bands):
    truth = masks.evenly_spaced(load_indian_pines(80).cube, bands)[..., np.random.default_rng(0).permutation(bands)]
    given = hide(truth, masks.mosaic(truth.shape, 1 / bands))
    ours, plain = (relative_error(truth, mvmiss.complete(given, method)) for method in ("auto", "interpolate"))
    assert ours <= plain


@pytest.mark.parametrize(("factor", "shift"), [(1e-9, 0), (1e6, 0), (1, -5000), (-1, 0)])
def test_units_do_not_matter(factor, shift, make_scene):
    truth = make_scene()
    observed = at_random(truth.shape, 0.3)
    usual = relative_error(truth, mvmiss.complete(hide(truth, observed)))
    other = (mvmiss.complete(hide(truth * factor + shift, observed)).values - shift) / factor
    assert relative_error(truth, other) == pytest.approx(usual, rel=0.1)


def test_integers_masked_arrays_and_constant_bands(make_scene):
    truth = make_scene().astype(np.int32)
    truth[..., 2], truth[..., 5] = 0, 2**24 + 1
    observed = at_random(truth.shape, 0.3)
    result = mvmiss.complete(np.ma.array(truth, mask=~observed))
    np.testing.assert_array_equal(result.values[observed], truth[observed])
    np.testing.assert_allclose(result.values[..., [2, 5]], truth[..., [2, 5]], rtol=1e-6)
    assert relative_error(truth[..., 6:], result.values[..., 6:]) < 0.03


def test_a_whole_cube_comes_back_as_it_is(make_scene):
    result = mvmiss.complete(truth := make_scene())
    np.testing.assert_array_equal(result, truth)
    assert not result.filled.any()


@pytest.mark.parametrize(
    ("cube", "cause"),
    [
        (np.full((4, 4, 3), np.nan), "no observed entry"),
        (np.array([[[1, np.inf, np.nan]]]), "infinities"),
        (np.ones((4, 4)), "three axes"),
        (np.ones((4, 0, 3)), "three axes"),
        (np.ones((2, 2, 2), complex), "real numbers"),
    ],
)
def test_unusable_cubes(cube, cause):
    with pytest.raises(mvmiss.InputError, match=cause):
        mvmiss.complete(cube)


def test_an_empty_band_stays_empty_unless_asked(make_scene):
    given = hide(truth := make_scene(), at_random(truth.shape, 0.5))
    given[..., 7] = np.nan
    left = mvmiss.complete(given)
    assert np.isnan(left.values[..., 7]).all()
    assert not left.filled[..., 7].any()

    asked = mvmiss.complete(given, fill_bands=True)
    assert asked.filled[..., 7].all()
    np.testing.assert_allclose(asked.values[..., 7], asked.values[..., [6, 8]].mean(2), rtol=1e-5)


def test_empty_bands_are_filled_by_wavelength():
    cube = mvmiss.Cube(np.tile([400.0, 900.0, np.nan, 500.0], (3, 3, 1)))
    cube.metadata.wavelengths = [400, 900, 450, 500]
    np.testing.assert_allclose(mvmiss.complete(cube, fill_bands=True).values[..., 2], 450)


@pytest.mark.parametrize("fill", [1.0, 0.1])
def test_the_border_stays_empty_but_dead_lines_do_not(fill, make_scene):
    given = hide(truth := make_scene(90, 90), at_random(truth.shape, fill))
    distance = np.add(*np.indices((90, 90)))
    given[distance < 40] = given[:, 60:62] = given[-1] = np.nan

    result = mvmiss.complete(given)
    assert np.isnan(result.values[distance < 38]).all()
    assert np.isfinite(result.values[distance > 46]).all()
    assert np.isfinite(mvmiss.complete(given, fill_border=True).values).all()


def test_a_very_sparse_mask_has_no_border(make_scene):
    given = hide(truth := make_scene(90, 90), at_random(truth.shape, 0.005))
    assert np.isfinite(mvmiss.complete(given).values).all()


@pytest.mark.parametrize("length", [5, 96, 97, 250, 1001])
def test_the_weights_of_tiles_add_up_to_one(length):
    total = np.zeros(length)
    for span in tiling.spans(length, 10, 96):
        assert span.stop - span.start <= 96
        total[span] += tiling.fade(span, length)
    np.testing.assert_allclose(total, 1, rtol=1e-6)


def test_tiles_show_no_seams(make_scene):
    given = hide(truth := make_scene(168, 168, 12), at_random(truth.shape, 0.15))
    whole, tiled = (mvmiss.complete(given, tile=side).values - truth for side in (None, 96))
    assert np.linalg.norm(tiled) < 1.1 * np.linalg.norm(whole)
    for axis in (0, 1):
        jumps = [np.square(np.diff(error, axis=axis)).mean((1 - axis, 2)) ** 0.5 for error in (tiled, whole)]
        ratio, overlap = jumps[0] / jumps[1], np.arange(70, 98)
        assert ratio[overlap].max() < 1.1 * np.delete(ratio, overlap).max()


def test_completing_twice_keeps_the_record(make_scene):
    first = mvmiss.complete(hide(truth := make_scene(), at_random(truth.shape, 0.5)))
    np.testing.assert_array_equal(mvmiss.complete(first).filled, first.filled)


@pytest.mark.parametrize("shift", range(0, 32, 5))
def test_wedges_are_no_border_up_to_their_ends(shift):
    row, column = np.indices((250, 250))
    wedges, corner = (row + shift - 0.158 * column) % 32 < 4 + column / 32, row + column < 90
    assert not gaps.border(~wedges).any()
    found = gaps.border(~wedges & ~corner)
    assert found[corner].all() and not found[(row + column > 110) & (row > 16)].any()  # a sliver may join it


def test_a_large_border_is_found_strip_by_strip_as_it_is_at_once(monkeypatch):
    row, column = np.indices((300, 200))
    seen = masks.wedges((300, 200, 1), 0.75)[..., 0] & (np.abs(column - 100 + (row - 150) / 6) < 70)
    at_once = gaps.border(seen)
    monkeypatch.setattr(gaps, "_STRIP_PIXELS", 200 * 20)
    np.testing.assert_array_equal(gaps.border(seen), at_once)
    assert at_once[150, :25].all() and not at_once[:, 70:130].any()


def test_a_mosaic_leaves_no_grid_on_flat_ground(make_scene):
    truth = make_scene(120, 120, 25)
    truth[:, 50:] = 1500 + 150 * np.sin(np.arange(25)) + np.random.default_rng(0).normal(0, 10, (120, 70, 25))
    flat = mvmiss.complete(hide(truth, masks.mosaic(truth.shape, 1 / 25))).values[10:110, 80:115]
    by_phase = flat.reshape(20, 5, 7, 5, 25).mean((0, 2))
    assert by_phase.std((0, 1)).mean() < 0.3


@pytest.mark.parametrize("cell", [(2, 2), (4, 4), (5, 5), (2, 3)])
def test_a_mosaics_cell_is_read_from_its_mask(cell):
    bands = mvmiss.Mosaic(*cell).band_map((60, 60))
    assert gaps.mosaic_cell(bands[..., None] == np.arange(bands.max() + 1)) == cell
    assert gaps.mosaic_cell(at_random((60, 60, 9), 1 / 9)) is None

import numpy as np
import pytest
import rasterio
from rasterio import warp
from rasterio.crs import CRS

import mvmiss
from mvmiss.cubes import masks
from mvmiss.cubes.cube import Metadata
from mvmiss.cubes.io import regrid
from mvmiss.cubes.io.read import wrap
from mvmiss.cubes.masks import hide

pytestmark = pytest.mark.filterwarnings("ignore:'auto' stopped")
UTM = CRS.from_epsg(32615).to_wkt()


@pytest.fixture
def dates(make_scene):
    """The scene, what is observed of it, and a guide whose bands are other mixtures of the same ground."""
    truth = make_scene(80, 80, 6)
    guide = np.sqrt(truth @ np.random.default_rng(1).random((6, 4))).astype(np.float32)
    return truth, masks.cloud(truth.shape, 0.85, 1), guide


def error(truth, observed, **options):
    return np.sqrt(np.square(mvmiss.complete(hide(truth, observed), **options).values - truth)[~observed].mean())


def placed(values, size=30, left=500_000):
    return mvmiss.Cube(values, Metadata(crs=UTM, transform=[size, 0, left, 0, -size, 1_700_000]))


@pytest.mark.parametrize("tile", [None, 96])
def test_a_guide_shows_what_lies_under_a_cloud(tile, make_scene):
    truth = make_scene(60, 250, 6)
    observed = np.ones(truth.shape, bool)
    observed[:, 70:180] = False
    options = {"tile": tile, "fill_border": True}
    assert error(truth, observed, guide=np.sqrt(truth[..., ::-1]), **options) < error(truth, observed, **options) / 3


@pytest.mark.parametrize("pattern", ["wedges", "short swath", "random"])
def test_a_useless_guide_costs_little(pattern, dates, make_scene):
    truth = dates[0]
    observed = masks.PATTERNS[pattern](truth.shape, 0.4 if pattern == "random" else 0.95)
    assert error(truth, observed, guide=make_scene(80, 80, 3, seed=9)) < 1.04 * error(truth, observed)


def test_guides_with_gaps_of_their_own_make_up_for_each_other(dates):
    truth, observed, guide = dates
    top, bottom = guide.copy(), guide[..., ::-1].copy()
    top[50:] = bottom[:30] = np.nan
    bottom[:, ::9, 1] = np.nan
    both = error(truth, observed, guide=[top, bottom])
    assert both < min(error(truth, observed, guide=one) for one in (top, bottom))
    assert both < error(truth, observed) / 3


def test_a_guide_on_another_grid_is_resampled(dates):
    truth, observed, guide = dates
    finer = placed(np.pad(guide.repeat(3, 0).repeat(3, 1), ((0, 0), (30, 0), (0, 0))), 10, 500_000 - 300)
    on_grid, resampled = (mvmiss.complete(placed(hide(truth, observed)), guide=one).values for one in (guide, finer))
    np.testing.assert_allclose(resampled, on_grid, rtol=0.02)
    coarser = guide.reshape(40, 2, 40, 2, 4).mean((1, 3))
    assert error(truth, observed, guide=coarser) < error(truth, observed) / 2


def test_a_guide_in_another_crs_is_read_strip_by_strip(monkeypatch):
    west, south, east, north = warp.transform_bounds(UTM, "EPSG:4326", 499_000, 1_696_000, 504_000, 1_701_000)
    transform = rasterio.transform.from_bounds(west, south, east, north, 100, 100)
    longitude, latitude = transform * np.meshgrid(np.arange(100) + 0.5, np.arange(100) + 0.5)
    northing = np.reshape(warp.transform("EPSG:4326", UTM, longitude.ravel(), latitude.ravel())[1], (100, 100, 1))
    guide = mvmiss.Cube(1_700_000 - northing, Metadata(crs=CRS.from_epsg(4326).to_wkt(), transform=list(transform)[:6]))
    monkeypatch.setattr(regrid, "STRIP_ENTRIES", 1000)
    found = regrid.on_grid_of(wrap(guide, None), wrap(placed(np.ones((80, 70, 1))), None)).read(slice(10, 80))
    np.testing.assert_allclose(found[..., 0], np.tile(30 * (np.arange(10, 80) + 0.5), (70, 1)).T, atol=0.5)


def test_two_files_to_a_cloud_free_one_in_one_command(dates, tmp_path, command):
    truth, observed, _ = dates
    observed = observed & (np.add(*np.indices((80, 80))) > 25)[..., None]  # also a cloud in a corner
    clouds = ~observed[..., :1]
    other_clouds = clouds[::-1, ::-1] & ~clouds
    for name, values, hidden in ("now", truth, clouds), ("then", 0.8 * truth + 50, other_clouds):
        stack = np.dstack([np.where(hidden, 9000, values), np.full((80, 80), 2900), 4 * hidden]).astype(np.int16)
        mvmiss.write_cube(placed(stack), tmp_path / f"{name}.tif")
    options = "--bands", "1-6", "--mask", 8, "--mask-values", "2,4", "--guide", tmp_path / "then.tif"
    failure, printed = command("complete", tmp_path / "now.tif", *options, "-o", tmp_path / "clear.tif")
    assert failure is None
    assert f"then.tif has 6 bands, and is clear at {1 - other_clouds.mean():.1%}" in printed
    clear = mvmiss.read_cube(tmp_path / "clear.tif")
    assert np.sqrt(np.square(clear.values - truth)[~observed].mean()) < truth.std() / 10

    before = (tmp_path / "then.tif").read_bytes()
    assert command("complete", tmp_path / "now.tif", *options, "-o", tmp_path / "then.tif")[0].startswith("Error")
    assert (tmp_path / "then.tif").read_bytes() == before


def test_the_scenes_bands_do_not_apply_to_another_sensor(dates):
    truth, observed, guide = dates
    report = mvmiss.complete(hide(truth, observed), guide=[guide, truth, guide[..., 0]], bands="5-6").report
    assert [note.split(" has ")[1][0] for note in report.notes] == ["4", "2", "1"]


def test_a_class_map_takes_a_guide(dates):
    truth, observed, guide = dates
    classes = 1 + (truth[..., 0] > np.median(truth[..., 0]))
    labels = classes * (np.random.default_rng(0).random(classes.shape) < 0.03)
    maps = [mvmiss.classify(hide(truth, observed), labels, "KNN", guide=one).values for one in (guide, None)]
    guided, plain = (np.mean((found != classes)[~observed[..., 0]]) for found in maps)
    assert guided < plain / 2


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"guide": np.ones((30, 80, 2))}, "not of the same ground"),
        ({"guide": np.full((80, 80, 2), np.nan)}, "no data over the scene"),
        ({"guide": placed(np.ones((80, 80, 2)), left=900_000)}, "no data over the scene"),
        ({"guide": np.ones((80, 80, 2)), "method": "tmac"}, "Only the method 'auto' takes a guide"),
        ({"guide": [np.ones((80, 80, 2))] * 25}, "past the limit of 24"),
        ({"guide": "absent.tif"}, "absent.tif"),
    ],
)
def test_unusable_guides(options, cause, dates):
    with pytest.raises(mvmiss.InputError, match=cause):
        mvmiss.complete(placed(hide(*dates[:2])), **options)

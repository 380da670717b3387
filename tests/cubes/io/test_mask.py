import numpy as np
import pytest
import rasterio

import mvmiss

from files_made import SCENE, UTM, geotiff

FMASK = np.zeros(SCENE.shape[:2], np.uint16)
FMASK[0], FMASK[4, 5], FMASK[7:9, 10:] = 1, 2, 4
CLOUDS = FMASK > 1


def hidden(cube):
    missing = np.isnan(cube.values)
    assert (missing == missing[..., :1]).all()
    return missing[..., 0]


@pytest.fixture
def stack(tmp_path):
    names = {"descriptions": [*"abcdef", "Fmask"]}
    return geotiff(tmp_path / "stack.tif", np.dstack([SCENE, FMASK]), about=names, **UTM)


@pytest.mark.parametrize("band", [7, "7", "fmask"])
@pytest.mark.parametrize("rule", [{"values": [2, 4]}, {"bits": [1, 2]}, {"values": 2, "bits": 2}])
def test_a_band_hides_by_values_or_bits_and_leaves_the_cube(stack, band, rule):
    cube = mvmiss.read_cube(stack, mask=mvmiss.Mask(band, **rule))
    np.testing.assert_array_equal(cube.values, np.where(CLOUDS[..., None], np.nan, SCENE))
    assert cube.metadata.band_names == [*"abcdef"]
    assert mvmiss.read_cube(stack, bands="2-3", mask=mvmiss.Mask(band, **rule)).shape[2] == 2


def test_a_raster_on_any_grid_or_an_array_hides_what_is_not_0(stack, tmp_path):
    finer = UTM | {"transform": UTM["transform"] * rasterio.Affine.scale(0.5)}
    masks = [
        geotiff(tmp_path / "plain.tif", CLOUDS.astype("u1") * 255, nodata=0),
        geotiff(tmp_path / "finer.tif", CLOUDS.repeat(2, 0).repeat(2, 1).astype("u1"), **finer),
        geotiff(tmp_path / "nodata.tif", np.where(FMASK == 1, 255, CLOUDS).astype("u1"), nodata=255, **UTM),
    ]
    for mask in (*masks, str(masks[0]), CLOUDS):
        np.testing.assert_array_equal(hidden(mvmiss.read_cube(stack, mask=mask)), CLOUDS)


def test_a_mask_grows(stack):
    wanted = np.zeros_like(CLOUDS)
    wanted[2:7, 3:8] = True
    np.testing.assert_array_equal(hidden(mvmiss.read_cube(stack, mask=mvmiss.Mask(7, [2], grow=2))), wanted)


def test_landsats_quality_layer_needs_no_bits(tmp_path):
    clear, water, cloud, shadow = 21824, 21952, 22280, 23888
    quality = np.array([clear, water, shadow, 0, cloud], np.uint16)[FMASK]
    for band in range(6):
        geotiff(tmp_path / f"LC08_SR_B{band + 1}.TIF", SCENE[..., band], **UTM)
    path = geotiff(tmp_path / "LC08_QA_PIXEL.TIF", quality, **UTM)
    for mask in ("QA_PIXEL", "qa_pixel", path):
        cube = mvmiss.read_cube(tmp_path, mask=mask)
        assert cube.shape == SCENE.shape
        np.testing.assert_array_equal(hidden(cube), CLOUDS)
    with pytest.raises(mvmiss.InputError, match="single band"):
        mvmiss.read_cube(tmp_path, mask=mvmiss.Mask("1-2", values=[1]))


def test_clouds_at_the_edge_are_filled_and_the_files_own_border_is_not(make_scene, tmp_path, command):
    scene, (row, column) = make_scene(80, 80, 4), np.indices((80, 80))
    border, cloud = row + column < 30, (row > 50) & (column > 45) | (row < 25) & (column < 25)
    scene[cloud], scene[border] = 1e6, -9999
    path = geotiff(tmp_path / "scene.tif", scene, nodata=-9999, **UTM)
    mask = geotiff(tmp_path / "mask.tif", (cloud | border).astype("u1"), **UTM)

    assert command("complete", path, "--mask", mask, "-o", tmp_path / "full.tif")[0] is None
    results = [mvmiss.complete(mvmiss.read_cube(path, mask=mask)), mvmiss.complete(mvmiss.read_cube(path), mask=cloud)]
    for full in (mvmiss.read_cube(tmp_path / "full.tif"), *results):
        np.testing.assert_array_equal(hidden(full), border)
        np.testing.assert_array_equal(full.filled.all(2), cloud & ~border)
        assert np.nanmax(full.values) < 2 * scene[~cloud].max()

    found = mvmiss.classify(mvmiss.read_cube(path), (1 + (column > 40)) * (row % 9 == 0), "DT", mask=mask)
    np.testing.assert_array_equal(found.values == 0, border)
    assert "replace an input" in command("complete", path, "--mask", mask, "-o", mask)[0]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--mask", "7"], "holds 0, 1, 2, 4. Say which"),
        (["--mask", "clouds.tif"], "neither a file nor a band"),
        (["--mask", "1-2"], "single band"),
        (["--mask", "7", "--mask-bits", "-1"], "from 0 to 62"),
        (["--mask", "7", "--mask-values", "cloud"], "whole numbers"),
        (["--mask-values", "4"], "Give it too"),
    ],
)
def test_an_unclear_mask_is_refused(stack, command, tmp_path, options, message):
    assert message in command("complete", stack, "-o", tmp_path / "full.tif", *options)[0]


def test_a_mask_of_other_ground_or_size_is_refused(stack, tmp_path):
    far = UTM | {"transform": UTM["transform"] * rasterio.Affine.translation(500, 0)}
    for mask, message in ((geotiff(tmp_path / "far.tif", CLOUDS.astype("u1"), **far), "no part"), (CLOUDS.T, "14×10")):
        with pytest.raises(mvmiss.InputError, match=message):
            mvmiss.read_cube(stack, mask=mask)

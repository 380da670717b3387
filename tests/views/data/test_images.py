import numpy as np
import pandas as pd
import pytest
import rasterio
import torch
from PIL import Image

from mvmiss import InputError, read_views
from mvmiss.views.data.checking import Kind, check_pictures
from mvmiss.views.data.decoding import as_pixels, decode
from mvmiss.views.data.pictures import render
from mvmiss.views.data.samples import prepare

RGB = np.array([[(255, 0, 0), (0, 255, 0), (0, 0, 255)], [(0, 0, 0), (255, 255, 255), (255, 255, 0)]], np.uint8)


def raster(path, pixels, driver="GTiff", **options):
    size = dict(zip(("height", "width", "count"), pixels.shape, strict=True))
    with rasterio.open(path, "w", driver=driver, dtype=pixels.dtype, **size, **options) as file:
        file.write(pixels.transpose(2, 0, 1))
    return str(path)


@pytest.mark.parametrize(
    ("mode", "suffix"),
    [
        ("P", "png"),
        ("P", "tif"),
        ("RGBA", "png"),
        ("RGBA", "tif"),
        ("CMYK", "tif"),
        ("L", "png"),
        ("LA", "tif"),
        ("1", "tif"),
    ],
)
def test_colour_modes(mode, suffix, tmp_path):
    image = Image.fromarray(RGB).convert(mode)
    image.save(path := tmp_path / f"x.{suffix}")
    np.testing.assert_array_equal(decode(str(path)), image.convert("RGB"))


def test_transparent_pixels_get_the_mean_colour_unless_nothing_else_is_there(tmp_path):
    image = Image.new("RGBA", (2, 2), (9, 9, 9, 0))
    image.save(path := tmp_path / "x.png")
    assert not decode(str(path)).any()
    image.putpixel((0, 0), (9, 9, 9, 255))
    image.putpixel((1, 0), (21, 9, 9, 255))
    image.save(path)
    assert decode(str(path))[..., 0].tolist() == [[9, 21], [15, 15]]


@pytest.mark.parametrize("way", ["NaN", "nodata", "8-bit nodata", "masked array", "alpha"])
def test_masked_pixels_get_the_mean_of_the_others(way, tmp_path):
    pixels = np.tile(np.array([40, 80, 120], np.uint8), (6, 6, 1))
    pixels[0] = 0
    cell = {
        "NaN": lambda: np.where(pixels, pixels, np.nan),
        "nodata": lambda: raster(tmp_path / "x.tif", pixels.astype(np.int16), nodata=0),
        "8-bit nodata": lambda: raster(tmp_path / "x.tif", pixels, nodata=0),
        "masked array": lambda: np.ma.masked_equal(pixels, 0),
        "alpha": lambda: raster(tmp_path / "x.tif", np.dstack([pixels, 255 * (pixels[..., :1] > 0)]).astype("u1")),
    }[way]()
    shown = render(check_pictures(pd.DataFrame({"air": [cell]}), None).pictures["air"][0])
    np.testing.assert_allclose(shown[0], shown[1], atol=1e-6)


@pytest.mark.parametrize("orientation", range(1, 9))
def test_exif_rotation_at_either_depth(orientation, tmp_path):
    exif = Image.Exif()
    exif[0x0112] = orientation
    grey = np.arange(6).reshape(2, 3)
    Image.fromarray(grey.astype(np.uint8)).save(tmp_path / "8.png", exif=exif)
    Image.fromarray(grey.astype(np.uint16)).save(tmp_path / "16.tif", exif=exif)
    shown = decode(str(tmp_path / "8.png"))
    assert shown[0, 0, 0] == [0, 2, 5, 3, 0, 3, 5, 2][orientation - 1]
    np.testing.assert_array_equal(decode(str(tmp_path / "16.tif")), shown)


@pytest.mark.parametrize(("name", "driver"), [("x.tif", "GTiff"), ("x.png", "PNG")])
def test_sixteen_bit_colour_keeps_its_depth(name, driver, tmp_path):
    pixels = RGB.astype(np.uint16) * 40 + 3
    np.testing.assert_array_equal(decode(raster(tmp_path / name, pixels, driver)), pixels)


def test_deep_images_share_one_scale_from_training():
    dark, bright = (np.linspace(0, top, 64).reshape(8, 8).astype(np.uint16) for top in (1000, 4000))
    samples = prepare(pd.DataFrame({"air": [dark, bright]}), ["a", "b"])
    later = check_pictures(pd.DataFrame({"air": [bright * 4]}), None, samples.kinds).pictures
    peaks = [render(picture).max() for picture in (*samples.pictures["air"].values(), later["air"][0])]
    np.testing.assert_allclose(np.divide(peaks, peaks[0]), [1, 4, 16], rtol=1e-5)
    assert 0.5 < peaks[1] <= 1


@pytest.mark.parametrize("dtype", [np.uint8, np.uint16])
@pytest.mark.parametrize("count", [4, 13])
def test_further_bands_are_all_kept_or_chosen(count, dtype, tmp_path):
    path = raster(
        tmp_path / "x.tif", np.tile(np.arange(1, count + 1, dtype=dtype), (2, 2, 1)), photometric="minisblack"
    )
    assert decode(path)[0, 0].tolist() == list(range(1, count + 1))
    assert decode(path, (4, 3, 2))[0, 0].tolist() == [4, 3, 2]


def test_broken_images_are_named_together(make_views, tmp_path):
    root = make_views(tmp_path, each=2)
    (root / "air/a/0-1.png").write_bytes(b"")
    cut = root / "ground/b/1-0.png"
    cut.write_bytes(cut.read_bytes()[:100])
    dataset = read_views(root)
    with pytest.raises(InputError, match=r"2 of 12 images.*0-1\.png.*1-0\.png"):
        prepare(dataset.X, dataset.y)


def test_copies_of_an_image_join_one_group(make_views, tmp_path):
    root = make_views(tmp_path, each=2)
    Image.open(root / "air/a/0-0.png").save(root / "air/a/copy.bmp")
    dataset = read_views(root)
    samples = prepare(dataset.X, dataset.y)
    groups = dict(zip(samples.ids, samples.groups, strict=True))
    assert groups["copy"] == groups["0-0"]
    assert len(set(samples.groups)) == 6


PHOTO = np.random.default_rng(0).integers(256, size=(16, 20, 4), dtype=np.uint8)


def test_a_fourth_band_is_data_in_a_geotiff_and_on_request_in_a_png(tmp_path):
    path = raster(tmp_path / "x.tif", PHOTO)
    np.testing.assert_array_equal(decode(path), PHOTO)
    Image.fromarray(PHOTO).save(tmp_path / "x.png")
    for name in (path, str(tmp_path / "x.png")):
        np.testing.assert_array_equal(decode(name, (4, 1, 2)), PHOTO[..., [3, 0, 1]])
    np.testing.assert_array_equal(decode(path, (1, 2, 3)), PHOTO[..., :3])
    assert decode(str(tmp_path / "x.png")).std() < 0.7 * PHOTO.std()  # it shows through to its mean colour


@pytest.mark.parametrize("options", [{"compress": "lerc"}, {"compress": "webp", "webp_lossless": True}])
def test_geotiff_codecs_that_pillow_lacks(options, tmp_path):
    np.testing.assert_array_equal(decode(raster(tmp_path / "x.tif", PHOTO[..., :3], **options)), PHOTO[..., :3])


def test_images_in_memory_are_the_same_picture():
    rgb = PHOTO[..., :3]
    first = rgb.transpose(2, 0, 1)
    forms = [rgb, Image.fromarray(rgb), first, torch.tensor(first), (torch.tensor(first) / 255).requires_grad_()]
    X = pd.DataFrame({"air": [None] * len(forms)}, dtype=object)
    for row, form in enumerate(forms):
        X["air"].array[row] = form
    pictures = check_pictures(X, None, {"air": Kind()}).pictures
    for picture in pictures["air"].values():
        np.testing.assert_allclose(render(picture), rgb / 255, atol=1e-6)


@pytest.mark.parametrize(("shape", "last"), [((12, 9, 9), 12), ((9, 9, 12), 12), ((6, 20, 30), 6), ((2, 3, 3), 3)])
def test_which_end_holds_the_channels(shape, last):
    assert as_pixels(np.zeros(shape)).shape[2] == last

import shutil
from pathlib import Path

import numpy as np
import pytest
import rasterio
from PIL import Image

import mvmiss
from mvmiss.cubes.completion.methods.auto import steps
from mvmiss.cubes.cube import Metadata
from mvmiss.cubes.masks import at_random, hide

from files_made import contents

SUFFIXES = [".tif", ".img", ".hdr", ".mat", ".npy"]
STORED = Path(__file__).parents[2] / "stored"


@pytest.fixture
def cube(make_scene):
    metadata = Metadata(
        wavelengths=[400.5, 500.0, 450.0, 900.0],
        wavelength_units="Nanometers",
        crs=rasterio.CRS.from_epsg(32633).to_wkt(),
        transform=[30.0, 0.0, 380000.0, 0.0, -30.0, 5820000.0],
        scales=[0.0001] * 4,
    )
    return mvmiss.Cube(hide(make_scene(30, 26, 4), at_random((30, 26, 4), 0.5)), metadata)


@pytest.mark.parametrize("suffix", SUFFIXES)
def test_file_to_file_keeps_values_metadata_and_the_record(suffix, cube, tmp_path, command):
    mvmiss.write_cube(cube, tmp_path / "in.tif")
    error, printed = command("complete", tmp_path / "in.tif", "-o", tmp_path / f"out{suffix}")
    assert error is None
    assert "Estimated from held-out entries" in printed

    result = mvmiss.read_cube(tmp_path / f"out{suffix}")
    np.testing.assert_allclose(result, mvmiss.complete(cube), rtol=1e-4)
    np.testing.assert_array_equal(result.filled, np.isnan(cube))
    for name in ("wavelengths", "wavelength_units", "transform", "scales"):
        assert getattr(result.metadata, name) == getattr(cube.metadata, name)
    assert rasterio.CRS.from_wkt(result.metadata.crs).to_epsg() == 32633


@pytest.mark.parametrize("suffix", SUFFIXES)
def test_a_new_cube_does_not_inherit_an_old_record(suffix, cube, tmp_path):
    mvmiss.write_cube(mvmiss.complete(cube), path := tmp_path / f"x{suffix}")
    mvmiss.write_cube(cube.values, path)
    again = mvmiss.read_cube(path)
    np.testing.assert_array_equal(again, cube)
    assert again.filled is None
    assert again.metadata.wavelengths is None


@pytest.mark.parametrize("suffix", [".tif", ".img", ".mat", ".npy"])
@pytest.mark.parametrize("version", [1, 2])
def test_stored_cubes_open_whole(suffix, version):
    cube = mvmiss.read_cube(STORED / f"cubes-{version}" / f"cube{suffix}")
    np.testing.assert_array_equal(cube, np.arange(24).reshape(2, 3, 4))
    np.testing.assert_array_equal(cube.filled, cube.values % 5 == 0)
    assert cube.metadata.wavelengths == [400, 500, 600, 700]


def test_a_cube_of_a_newer_format_is_refused(tmp_path):
    shutil.copytree(STORED / "cubes-1", tmp_path, dirs_exist_ok=True)
    beside = tmp_path / "cube.npy.json"
    beside.write_text(beside.read_text().replace('"mvmiss_format": 1', '"mvmiss_format": 99'))
    with pytest.raises(mvmiss.InputError, match="newer"):
        mvmiss.read_cube(tmp_path / "cube.npy")


@pytest.mark.parametrize(
    ("given", "outputs"),
    [
        ("x.tif", ["-o", "x.tif"]),
        ("x.tif", ["-o", "link.tif"]),
        ("x.img", ["-o", "x.hdr"]),
        ("x.img", ["-o", "x.dat"]),
        ("x.tif", ["-o", "y.tif", "--picture", "y.filled.tif"]),
        ("x.tif", ["-o", "y.tif", "--picture", "x.tif"]),
        ("x.tif", ["-o", "y.tif", "--uncertainty", "y.tif"]),
    ],
)
def test_no_output_replaces_an_input(given, outputs, cube, tmp_path, command, monkeypatch):
    monkeypatch.chdir(tmp_path)
    mvmiss.write_cube(cube, given)
    Path("link.tif").symlink_to(given)
    before = contents(tmp_path)
    assert command("complete", given, *outputs)[0].startswith("Error")
    assert contents(tmp_path) == before


@pytest.mark.parametrize("suffix", SUFFIXES)
def test_an_interrupted_run_leaves_the_old_output(suffix, cube, tmp_path, monkeypatch):
    mvmiss.write_cube(cube, tmp_path / "in.npy")
    mvmiss.write_cube(cube, tmp_path / f"out{suffix}")
    before = contents(tmp_path)

    def interrupt(*_):
        raise KeyboardInterrupt

    monkeypatch.setattr(steps, "fill_scattered", interrupt)
    with pytest.raises(KeyboardInterrupt):
        mvmiss.complete_file(tmp_path / "in.npy", tmp_path / f"out{suffix}")
    assert contents(tmp_path) == before


def test_a_full_disk_leaves_no_file(tmp_path, python):
    script = """
import resource, numpy, mvmiss
write = mvmiss.write_cube
resource.setrlimit(resource.RLIMIT_FSIZE, (50_000, 50_000))
for suffix in ("tif", "img", "mat", "npy"):
    try:
        write(numpy.ones((60, 60, 9), "float32"), f"x.{suffix}")
    except OSError as error:
        if f"'x.{suffix}'" in str(error) and "header" not in str(error):
            print(suffix)
"""
    assert python("-c", script, cwd=tmp_path).stdout.split() == ["tif", "img", "mat", "npy"]
    assert not contents(tmp_path)


def test_a_mosaic_frame_with_a_picture_and_a_map(make_scene, tmp_path, command):
    truth = make_scene(40, 44, 16)
    frame = np.take_along_axis(truth, mvmiss.Mosaic(4, 4, (1, 2)).band_map(truth.shape)[..., None], 2)[..., 0]
    Image.fromarray(frame.clip(0).astype(np.uint16)).save(tmp_path / "frame.png")
    options = [
        "--mosaic",
        "4x4",
        "--offset",
        "1,2",
        "--picture",
        tmp_path / "p.png",
        "--uncertainty",
        tmp_path / "u.tif",
    ]

    error, printed = command("complete", tmp_path / "frame.png", "-o", tmp_path / "cube.tif", *options)

    assert error is None
    assert "mosaic" in printed
    assert np.linalg.norm(mvmiss.read_cube(tmp_path / "cube.tif").values - truth) < 0.2 * np.linalg.norm(truth)
    assert mvmiss.read_cube(tmp_path / "u.tif").shape == (40, 44, 1)
    with Image.open(tmp_path / "p.png") as picture:
        assert picture.width > 2 * picture.height

"""We replace only the file that was named and its companions, and what we wrote reads back as written."""

import shutil
import signal
from pathlib import Path

import h5py
import numpy as np
import pytest
import rasterio
import scipy.io
from numpy.testing import assert_array_equal
from rasterio.rpc import RPC

import mvmiss
from mvmiss import Cube, InputError, read_cube, write_cube
from mvmiss.cubes import grids
from mvmiss.cubes.completion import job
from mvmiss.cubes.cube import Metadata

from files_made import SCENE, UTM, WAVELENGTHS, contents, envi, geotiff

VALUES = SCENE.astype(np.float32)
FILLED = SCENE % 3 == 0
WITH_RECORD = Cube(VALUES, filled=FILLED)
BESIDE = [".tif", ".img", ".npy"]
STORED = Path(__file__).parents[2] / "stored"
WGS84 = rasterio.CRS.from_epsg(4326).to_wkt()
UTM_WKT = rasterio.CRS.from_epsg(32633).to_wkt()
POINTS = [{"row": r, "col": c, "x": 15 + c / 7e3, "y": 45 - r / 7e3, "z": 0.0} for r, c in ((0, 0), (0, 9), (9.5, 0))]
OFFSETS = {f"{name}_{kind}": 2.5 for name in ("height", "lat", "long", "line", "samp") for kind in ("off", "scale")}
TERMS = {f"{name}_coeff": [i + 0.125] * 20 for i, name in enumerate(("line_num", "line_den", "samp_num", "samp_den"))}


def foreign(path, values):
    """As another program would write it."""
    if path.suffix == ".npy":
        np.save(path, values)
    else:
        geotiff(path, values, "GTiff" if path.suffix == ".tif" else "ENVI")


@pytest.mark.parametrize("suffix", BESIDE)
def test_an_output_named_like_a_record_is_none(suffix, tmp_path):
    scene, output = tmp_path / f"scene{suffix}", tmp_path / f"scene.filled{suffix}"
    write_cube(np.where(FILLED, np.nan, VALUES), scene)
    mvmiss.complete_file(scene, output, "interpolate")
    completed = read_cube(output)
    assert read_cube(scene).filled is None
    for cube in (VALUES, WITH_RECORD, VALUES):
        write_cube(cube, scene)
        assert (read_cube(scene).filled is None) == (cube is VALUES)
        assert_array_equal(read_cube(output), completed)
        assert_array_equal(read_cube(output).filled, FILLED)


@pytest.mark.parametrize("suffix", BESIDE)
@pytest.mark.parametrize("unrelated", [SCENE, (~FILLED).astype(np.uint8)], ids=["a scene", "like a record"])
def test_an_unrelated_file_keeps_the_name_of_the_record(suffix, unrelated, tmp_path):
    foreign(tmp_path / f"site.filled{suffix}", unrelated)
    before, path = contents(tmp_path), tmp_path / f"site{suffix}"
    for _ in range(2):
        write_cube(WITH_RECORD, path)
        assert_array_equal(read_cube(path).filled, FILLED)
        write_cube(VALUES, path)
        assert read_cube(path).filled is None
    assert contents(tmp_path).items() > before.items()
    assert not list(tmp_path.glob("site.filled-*"))


@pytest.mark.parametrize("suffix", [*BESIDE, ".mat"])
def test_a_cube_that_another_program_replaced_has_no_record(suffix, tmp_path):
    write_cube(Cube(VALUES, Metadata(WAVELENGTHS), FILLED), path := tmp_path / f"x{suffix}")
    if suffix == ".mat":
        stored = {name: value for name, value in scipy.io.loadmat(path).items() if not name.startswith("_")}
        scipy.io.savemat(path, stored | {"cube": VALUES + 1})
    else:
        foreign(path, VALUES + 1)
    assert (cube := read_cube(path)).filled is None
    assert "other values" in cube.notes[0]
    assert suffix == ".mat" or cube.metadata.wavelengths is None
    write_cube(WITH_RECORD, path)
    assert not list(tmp_path.glob("x.filled-*"))


@pytest.mark.parametrize("suffix", BESIDE)
def test_a_record_of_format_1_goes_with_its_cube(suffix, tmp_path):
    shutil.copytree(STORED / "cubes-1", tmp_path, dirs_exist_ok=True)
    write_cube(np.ones((2, 3, 4)), tmp_path / f"cube{suffix}")
    assert not (tmp_path / f"cube.filled{suffix}").exists()
    assert read_cube(tmp_path / f"cube{suffix}").filled is None


@pytest.mark.parametrize("data", ["scene.raw", "scene", "scene.rfl"])
@pytest.mark.parametrize("output", ["scene.dat", "scene.img", "scene.hdr"])
def test_the_header_of_another_file_is_never_replaced(data, output, tmp_path):
    envi(tmp_path, SCENE, data=data, header="scene.hdr")
    (tmp_path / "scene.dat").write_bytes(b"earlier")
    before = contents(tmp_path)
    with pytest.raises(InputError, match=f"belongs to another file, {data}"):
        write_cube(VALUES, tmp_path / output)
    assert contents(tmp_path) == before


@pytest.mark.parametrize(("present", "output"), [("x.img", "x.hdr"), ("x.hdr", "x.img"), ("x.npy.json", "x.npy")])
def test_a_foreign_file_under_a_companions_name(present, output, tmp_path):
    (tmp_path / present).write_text("#?RADIANCE, or anything else")
    with pytest.raises(InputError, match="another name"):
        write_cube(Cube(VALUES, Metadata(WAVELENGTHS)), tmp_path / output)
    assert contents(tmp_path) == {present: b"#?RADIANCE, or anything else"}


def test_envi_and_tiff_of_one_stem_leave_each_other_alone(tmp_path):
    write_cube(Cube(VALUES, Metadata(WAVELENGTHS), FILLED), tmp_path / "x.img")
    write_cube(Cube(VALUES + 1, filled=~FILLED), tmp_path / "x.tif")
    write_cube(Cube(VALUES, Metadata(WAVELENGTHS), FILLED), tmp_path / "x.hdr")
    assert_array_equal(read_cube(tmp_path / "x.hdr").filled, FILLED)
    assert_array_equal(read_cube(tmp_path / "x.tif").filled, ~FILLED)
    assert read_cube(tmp_path / "x.tif").metadata.wavelengths is None


def test_a_matlab_file_keeps_its_other_variables(tmp_path):
    others = {"labels": SCENE[..., 0], "raw": SCENE + 1, "about": {"site": "north"}}
    scipy.io.savemat(path := tmp_path / "x.mat", others, do_compression=True)
    write_cube(Cube(VALUES, Metadata(WAVELENGTHS), FILLED), path)
    write_cube(VALUES + 2, path)
    stored = scipy.io.loadmat(path, simplify_cells=True)
    assert_array_equal(stored["raw"], others["raw"])
    assert (stored["about"], "filled" in stored) == (others["about"], False)
    assert_array_equal(read_cube(path), VALUES + 2)


@pytest.mark.parametrize("kind", ["v7.3", "a variable of that name"])
def test_a_matlab_file_whose_variables_cannot_be_kept(kind, tmp_path):
    scipy.io.savemat(path := tmp_path / "x.mat", {"filled": [1, 2]})
    if kind == "v7.3":
        with h5py.File(path, "w", userblock_size=512) as file:
            file["labels"] = [1, 2]
    before = contents(tmp_path)
    with pytest.raises(InputError, match="another name"):
        write_cube(VALUES, path)
    assert contents(tmp_path) == before


@pytest.mark.parametrize("suffix", [".tif", ".img"])
@pytest.mark.parametrize("deleted", [False, True])
def test_leftovers_do_not_change_what_is_read_back(suffix, deleted, tmp_path):
    foreign(path := tmp_path / f"x{suffix}", SCENE + 5)
    with rasterio.Env(GDAL_TIFF_INTERNAL_MASK=False, TIFF_USE_OVR=True), rasterio.open(path, "r+") as file:
        file.write_mask(FILLED[..., 0])
        file.build_overviews([2])
    (tmp_path / "x.tfw").write_text("2\n0\n0\n-2\n7\n7\n")
    envi(tmp_path, SCENE[:2], data="unused", header=f"x{suffix}.hdr", extra="bbl = {0, 0, 0, 0, 0, 0}\n")
    assert np.isnan(read_cube(path)).any() if suffix == ".tif" else (tmp_path / "x.img.msk").exists()
    if deleted:
        path.unlink()
    write_cube(VALUES, path)
    assert_array_equal(read_cube(path), VALUES)
    with rasterio.open(path) as file:
        assert file.transform.is_identity
        assert not file.overviews(1)
        assert file.read_masks(1).all()


def test_a_world_file_of_another_image_stays(tmp_path):
    for name in ("x.wld", "x.png"):
        (tmp_path / name).touch()
    with pytest.raises(InputError, match=r"belongs to another file, x\.png"):
        write_cube(VALUES, tmp_path / "x.tif")


PLACES = {
    "rotated": Metadata(crs=UTM_WKT, transform=list(UTM["transform"] * rasterio.Affine.rotation(53))[:6]),
    "degrees": Metadata(crs=WGS84, transform=[1 / 3600, 0, 15.0, 0, -1 / 3600, 45.0]),
    "no CRS": Metadata(transform=[2.0, 0, 15.0, 0, -2.0, 45.0]),
    "control points": Metadata(crs=WGS84, gcps=POINTS),
    "control points without a CRS": Metadata(gcps=POINTS),
    "RPCs": Metadata(rpcs=RPC(**OFFSETS, **TERMS).to_dict()),
    "sheared": Metadata(crs=UTM_WKT, transform=[30.0, 5.0, 500000.0, 1.0, -30.0, 5000000.0]),
    "projected control points": Metadata(crs=UTM_WKT, gcps=POINTS),
}


@pytest.mark.parametrize("name", PLACES)
@pytest.mark.parametrize("suffix", [*BESIDE, ".mat"])
def test_georeferencing_is_carried_or_refused_before_any_work(name, suffix, tmp_path, monkeypatch):
    write_cube(Cube(VALUES, place := PLACES[name]), scene := tmp_path / "in.npy")
    if suffix == ".img" and name in ("sheared", "projected control points"):
        monkeypatch.delattr(job, "Survey")
        with pytest.raises(InputError, match=r"cannot hold the cube's (sheared|CRS)"):
            mvmiss.complete_file(scene, tmp_path / f"out{suffix}")
        return
    mvmiss.complete_file(scene, tmp_path / f"out{suffix}")
    back = read_cube(tmp_path / f"out{suffix}").metadata
    assert back.transform == (place.transform and pytest.approx(place.transform, rel=1e-10))
    assert grids.same_points(back, place)
    assert grids.same_crs(back.crs, place.crs) or name == "control points without a CRS"
    assert not place.rpcs or {key: back.rpcs[key] for key in OFFSETS | TERMS} == OFFSETS | TERMS


@pytest.mark.parametrize("by_way_of", [".dat", ".tif", ".npy", ".mat"])
def test_header_fields_come_through(by_way_of, tmp_path):
    fields = (
        "description = {Flight 7,\nsecond pass}\nsensor type = AVIRIS\n"
        "bbl = {1, 0, 1, 1, 1, 1}\ndefault bands = {3, 2, 1}\n"
        "data gain values = {1, 2, 3, 4, 5, 6}\ngeo points = {1, 1, 45.1, 15.1, 9, 1, 45.1, 15.2, 1, 9, 45.0, 15.1}\n"
    )
    first = read_cube(envi(tmp_path, SCENE, extra=fields))
    mvmiss.complete_file(tmp_path / "x.hdr", tmp_path / f"y{by_way_of}")
    mvmiss.complete_file(tmp_path / f"y{by_way_of}", tmp_path / "z.img")
    last = read_cube(tmp_path / "z.img").metadata
    assert last.tags.items() >= first.metadata.tags.items()
    assert (last.good_bands, last.scales) == ([1, 0, 1, 1, 1, 1], [1, 2, 3, 4, 5, 6])
    assert [(point["col"], point["y"]) for point in last.gcps] == [(0, 45.1), (8, 45.1), (0, 45.0)]


@pytest.mark.parametrize("suffix", [*BESIDE, ".mat"])
def test_a_bad_band_that_was_filled_reads_back_filled(suffix, tmp_path):
    mvmiss.complete_file(
        envi(tmp_path, SCENE, extra="bbl = {1, 0, 1, 1, 1, 1}\n"), tmp_path / f"y{suffix}", fill_bands=True
    )
    assert np.isfinite(read_cube(tmp_path / f"y{suffix}")).all()


@pytest.mark.parametrize("suffix", [*BESIDE, ".mat"])
def test_users_text_and_long_lists_read_back(suffix, tmp_path):
    names = ["a, b}", "; {c", "5%2C\nbyte order = 1", "µ", *map(str, range(1996))]
    tags = {"note": "{x\nsamples = 3", "lines": "7"}
    metadata = Metadata(np.linspace(400, 2500, 2000), band_names=names, tags=tags)
    write_cube(Cube(values := np.random.default_rng(0).random((2, 3, 2000)), metadata), path := tmp_path / f"x{suffix}")
    assert_array_equal(cube := read_cube(path), values)
    assert (cube.metadata.band_names, cube.metadata.tags["note"]) == (names, tags["note"])
    assert_array_equal(cube.metadata.wavelengths, metadata.wavelengths)
    if suffix == ".img":
        with rasterio.open(path) as file:
            assert (file.shape, file.tags(2000)["wavelength"]) == ((2, 3), "2500.0")


@pytest.mark.parametrize("suffix", [*BESIDE, ".mat"])
@pytest.mark.parametrize("dtype", ["i1", "u2", ">i4", "i8", "f2", ">f8", "?"])
def test_every_type_and_a_mask_read_back(suffix, dtype, tmp_path):
    values, path = (SCENE % 100).astype(dtype), tmp_path / f"x{suffix}"
    write_cube(Cube(values, filled=FILLED), path)
    assert_array_equal(read_cube(path), values)
    assert_array_equal(read_cube(path).filled, FILLED)
    write_cube(Cube(np.ma.array(values, mask=FILLED)), path)
    assert_array_equal(read_cube(path), np.where(FILLED, np.nan, values))


def test_a_tilde_is_the_home_folder(tmp_path, monkeypatch, command):
    monkeypatch.setenv("HOME", str(tmp_path / "home"))
    monkeypatch.chdir(tmp_path)
    write_cube(np.where(FILLED, np.nan, VALUES), "~/a.tif")
    assert command("complete", "~/a.tif", "--output=~/b.tif", "--picture=~/b.png")[0] is None
    assert read_cube("~/b.tif").filled.any()
    assert [path.name for path in tmp_path.iterdir()] == ["home"]


@pytest.mark.parametrize("kill", [signal.SIGKILL, signal.SIGTERM])
def test_a_killed_run_leaves_nothing_for_good(kill, tmp_path, python):
    write_cube(VALUES, tmp_path / "in.npy")
    (tmp_path / ".partial-notes").mkdir()
    script = (
        "import os; from mvmiss import cli; from mvmiss.cubes.io import marks\n"
        f"marks.Digest.update = lambda *_: os.kill(os.getpid(), {int(kill)}); cli.main()"
    )
    python("-c", script, "complete", "in.npy", "-o", "out.tif", cwd=tmp_path)
    assert len(list(tmp_path.glob(".partial-mvmiss-*"))) == (kill == signal.SIGKILL)
    write_cube(VALUES, tmp_path / "other.npy")
    assert sorted(path.name for path in tmp_path.iterdir()) == [".partial-notes", "in.npy", "other.npy"]


@pytest.mark.parametrize("owner", ["scene.tif", "scene.jp2", "scene.rfl", "scene.raw"])
def test_a_header_stays_whatever_may_own_it(owner, tmp_path):
    envi(tmp_path, SCENE, data="scene.dat", header="scene.hdr")
    (tmp_path / owner).write_bytes(SCENE.tobytes() + b"footer")
    if owner != "scene.raw":
        (tmp_path / "scene.dat").unlink()
    with pytest.raises(InputError, match=f"belongs to another file, {owner}"):
        write_cube(VALUES, tmp_path / "scene.dat")


def test_companions_of_a_name_in_another_case_stay(tmp_path):
    for name in ("scene.TIF", "scene.TIF.msk"):
        geotiff(tmp_path / name, SCENE)
    if not (tmp_path / "scene.tif").exists():
        with pytest.raises(InputError, match=r"belongs to another file, scene\.TIF"):
            write_cube(VALUES, tmp_path / "scene.tif")

import warnings

import numpy as np
import pandas as pd
import pytest
import rasterio
from scipy import ndimage
from sklearn.base import clone
from sklearn.metrics import roc_auc_score
from sklearn.tree import ExtraTreeClassifier

from mvmiss import InputError, MissingViewClassifier, read_views
from mvmiss.views.data import overlap
from mvmiss.views.data.facts import Footprint
from mvmiss.views.data.samples import prepare
from mvmiss.views.estimator.classifier import QuestionableInput
from mvmiss.views.estimator.tabular import Forest
from mvmiss.views.metrics import f1_with_interval

SMALL = MissingViewClassifier(features="fast", image_size=32)


def frame(**views):
    return pd.DataFrame({view: pd.Series(list(cells), dtype=object) for view, cells in views.items()})


def chips(count, bands, seed, classes=3):
    """Only the last band, which is a thousand times fainter than the others, tells the classes apart."""
    rng, y = np.random.default_rng(seed), np.arange(count) % classes
    pixels = rng.normal(3000, 300, (count, 8, 8, bands)) + rng.normal(0, 300, (count, 1, 1, bands))
    pixels[..., -1] = y[:, None, None] + 1 + rng.normal(0, 0.3, (count, 8, 8))
    return pixels.astype(np.float32), y


def vectors(count, seed, classes=4):
    """Two views of one hidden state, whose first two values make the class."""
    rng, y = np.random.default_rng(seed), np.arange(count) % classes
    state = rng.normal(size=(count, 6))
    state[:, :2] = 4 * np.column_stack([np.cos(1.3 * y), np.sin(1.3 * y)]) + 0.4 * state[:, :2]
    mix = np.random.default_rng(0).normal(size=(6, 30))
    both = state @ mix + rng.normal(0, 0.05, (count, 30))
    return frame(spectra=1000 + 100 * both[:, :20], lidar=np.tanh(both[:, 20:] / 8)), y


@pytest.fixture(scope="module")
def of_counts():
    pixels, y = chips(45, 6, 0)
    return clone(SMALL).fit(frame(optical=pixels, other=pixels[..., ::-1].copy()), y)


@pytest.fixture(scope="module")
def of_vectors():
    return MissingViewClassifier().fit(*vectors(300, 0))


@pytest.mark.parametrize("bands", [2, 4, 12, 40])
def test_every_band_counts_on_its_own_scale(bands):
    (training, y), (new, truth) = chips(30, bands, 0), chips(21, bands, 1)
    assert clone(SMALL).fit(frame(chip=training), y).score(frame(chip=new), truth) > 0.9


def test_bands_can_still_be_chosen():
    (training, y), (new, truth) = chips(30, 6, 0), chips(30, 6, 1)
    blind = clone(SMALL).set_params(bands={"chip": [1, 2, 3, 4]}).fit(frame(chip=training), y)
    assert blind.score(frame(chip=new), truth) < 0.7


def test_vectors_need_no_network_and_keep_their_length(of_vectors, tmp_path):
    X, y = vectors(80, 1)
    of_vectors.save(tmp_path / "model")
    model = MissingViewClassifier.load(tmp_path / "model")
    assert model.backbones_ == {}
    assert min(model.score(X[[view]], y) for view in X) > 0.9
    pd.testing.assert_frame_equal(model.predict_table(X), of_vectors.predict_table(X))
    with pytest.raises(InputError, match="a vector of 19 values, where a vector of 20 values is expected"):
        model.predict(frame(spectra=[X.spectra[0][1:]]))
    with pytest.raises(InputError, match="would fit the view spectra: are they swapped"):
        model.predict(frame(lidar=X.spectra))


def test_a_vector_may_lack_values_and_come_as_a_list(of_vectors):
    X, y = vectors(40, 1)
    gappy = [np.where(np.arange(20) == row % 20, np.nan, cell).tolist() for row, cell in enumerate(X.spectra)]
    assert of_vectors.score(frame(spectra=gappy), y) > 0.9


def test_several_images_of_a_sample_count_together():
    def shots(seed, each):
        rng, y = np.random.default_rng(seed), np.arange(40) % 2
        levels = 100 + 20 * y[:, None] + rng.normal(0, 16, (40, each))
        return frame(air=[[rng.normal(level, 3, (8, 8)).astype(np.uint8) for level in own] for own in levels]), y

    model = clone(SMALL).fit(*shots(0, 8))
    assert model.score(*shots(1, 8)) > 0.85 > model.score(*shots(1, 1))


def test_any_timm_model_and_one_that_cannot_take_the_size(views_folder, monkeypatch):
    data = read_views(views_folder)
    model = MissingViewClassifier(features="resnet18.a1_in1k", image_size=32).fit(data.X, data.y)
    assert list(model.backbones_) == ["resnet18.a1_in1k"]
    assert model.score(data.X, data.y) > 0.9
    with pytest.raises(InputError, match="or a timm model"):
        MissingViewClassifier(features="resnet").fit(data.X, data.y)
    create = __import__("timm").create_model
    monkeypatch.setattr("timm.create_model", lambda name, **options: create(name, **options | {"pretrained": False}))
    with pytest.raises(InputError, match="inception_v3 cannot take images of 64 pixels"):
        MissingViewClassifier(features="inception_v3").fit(data.X, data.y)


@pytest.mark.parametrize("blank", [0, np.nan])
def test_a_blank_image_is_a_missing_view(blank, of_counts):
    pixels, _ = chips(6, 6, 1)
    X = frame(optical=pixels, other=np.full_like(pixels, blank))
    X.at[5, "optical"] = X.other[5]
    with pytest.warns(QuestionableInput, match=r"other is all zero or all nodata in 6 samples.*no view at all: 5"):
        table = of_counts.predict_table(X)
    expected = of_counts.predict_table(frame(optical=pixels[:5]))
    np.testing.assert_allclose(table.confidence[:5], expected.confidence, rtol=1e-5)
    assert table.label[:5].tolist() == expected.label.tolist()
    assert table.missing.tolist() == ["other"] * 5 + ["optical+other"]
    assert table.iloc[5][["label", "confidence", "novelty", "p(0)"]].isna().all()


def test_blank_uniform_and_shared_placeholders_in_training():
    pixels, y = chips(24, 3, 0)
    ground = [[np.zeros((8, 8, 3)), np.full((8, 8, 3), 7.0), pixels[0] + 1][row % 4 % 3] for row in range(24)]
    pixels[23], ground[23] = np.nan, None
    samples = prepare(frame(air=pixels, ground=ground).assign(group=["", " ", None] * 8), y)
    assert len(set(samples.groups)) == len(samples.y) == 23
    assert len(samples.pictures["ground"]) == 12
    assert "no view at all: 23" in samples.notes[-1]


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (lambda pixels: pixels / 10_000, "other units"),
        (lambda pixels: pixels[..., ::-1].copy(), "look like the view other. Are the two swapped"),
        (lambda pixels: np.roll(pixels, 2, 3), "another sensor"),
    ],
)
def test_queries_that_are_out_of_place_are_flagged_with_one_warning(change, cause, of_counts):
    with pytest.warns(QuestionableInput, match=f"the view optical .*{cause}") as caught:
        table = of_counts.predict_table(frame(optical=change(chips(12, 6, 1)[0])))
    assert len(caught) == 1
    assert table.unfamiliar.all()
    assert table.confidence.max() < 0.6


def test_ordinary_queries_are_rarely_flagged_and_new_classes_often(of_vectors):
    X, y = vectors(1000, 1, classes=5)
    with warnings.catch_warnings(action="error"):
        table = of_vectors.predict_table(X)
    assert 0.02 < table.unfamiliar[y < 4].mean() < 0.08
    assert roc_auc_score(y == 4, table.novelty) > 0.9
    assert table.confidence[table.unfamiliar].max() <= 0.8


def test_a_query_finds_its_own_other_view_in_a_gallery(of_vectors):
    X, _ = vectors(60, 1)
    X.index = [f"new {row}" for row in range(60)]
    found = of_vectors.similarities(X[["spectra"]], X)
    assert np.mean([next(iter(entry["lidar"])) == name for name, entry in zip(X.index, found, strict=True)]) > 0.7
    assert (np.diff(list(found[0]["lidar"].values())) <= 0).all()
    assert of_vectors.retrieve(X[["spectra"]], X[["spectra"]]) == [{}] * 60


def test_images_find_their_own_other_view():
    rng = np.random.default_rng(0)
    ground = ndimage.gaussian_filter(rng.normal(size=(90, 32, 32, 3)), (0, 3, 3, 0)) * 400 + 128
    air, y = (ground + rng.normal(0, 3, ground.shape)).clip(0, 255).astype(np.uint8), np.arange(90) % 2
    X = frame(air=air, ground=(0.8 * ground).clip(0, 255).astype(np.uint8))
    found = clone(SMALL).fit(X[:60], y[:60]).retrieve(X[["air"]][60:], X[60:])
    assert np.mean([entry["ground"][0] == str(row) for row, entry in enumerate(found, 60)]) > 0.9


def test_without_pairs_retrieval_goes_by_classes():
    X, y = vectors(80, 0)
    X = frame(spectra=X.spectra.where(X.index < 40), lidar=X.lidar.where(X.index >= 40))
    found = MissingViewClassifier().fit(X, y).retrieve(X[:40])
    assert np.mean([y[int(entry["lidar"][0])] for entry in found] == y[:40]) > 0.9


def scene_of_noise(side, seed=0):
    texture = ndimage.gaussian_filter(np.random.default_rng(seed).normal(size=(side, side, 3)), (1.2, 1.2, 0))
    return (128 + 40 * texture / texture.std()).clip(0, 255).astype(np.uint8)


def test_near_copies_with_random_labels_score_by_chance():
    rng, originals = np.random.default_rng(0), [scene_of_noise(32, seed) for seed in range(40)]
    copies = [(image * 0.95 + rng.normal(0, 2, image.shape)).clip(0, 255).astype(np.uint8) for image in originals]
    model = clone(SMALL).fit(frame(air=originals + copies), np.tile(rng.integers(2, size=40), 2))
    assert model.groups_[:40].tolist() == model.groups_[40:].tolist() and len(set(model.groups_)) == 40
    assert model.cv_scores_["weighted F1"][0] < 0.7
    assert "80 overlap or nearly copy" in model.notes_[-1]


@pytest.mark.parametrize("as_files", [False, True])
def test_chips_that_chain_across_a_scene_get_spatial_blocks(as_files, tmp_path):
    scene, corners = scene_of_noise(152), np.indices((16, 16)).reshape(2, -1).T * 8
    cells = [scene[top : top + 32, left : left + 32] for top, left in corners]
    for row, (top, left) in enumerate(corners if as_files else []):
        place = {"crs": "EPSG:32615", "transform": rasterio.Affine(10, 0, 10 * left, 0, -10, -10 * top)}
        with rasterio.open(path := tmp_path / f"{row}.tif", "w", "GTiff", 32, 32, 3, dtype="uint8", **place) as file:
            file.write(cells[row].transpose(2, 0, 1))
        cells[row] = path
    y = np.random.default_rng(1).integers(2, size=(4, 4))[tuple(corners.T // 32)]  # the pixels say nothing of it
    model = clone(SMALL).fit(frame(air=cells), y)
    assert "spatial blocks" in model.notes_[-1]
    by_place = model.folds_.reshape(16, 16)
    assert np.mean(by_place[1:] == by_place[:-1]) > 0.75
    assert model.cv_scores_["weighted F1"][0] < 0.7


def test_footprints_that_only_touch_do_not_overlap():
    boxes = [(0, 0, 10, 10), (10, 0, 20, 10), (15, 5, 25, 15), (0, 0, 10, 10)]
    footprints = [*(Footprint("a", box) for box in boxes), Footprint("b", boxes[1]), None]
    assert sorted(map(sorted, overlap.by_footprints(footprints).tolist())) == [[0, 3], [1, 2]]


def test_a_class_that_a_view_never_saw_is_its_error():
    X, y = vectors(200, 0)
    scores = MissingViewClassifier().fit(X.assign(lidar=X.lidar.where(y != 3)), y).cv_scores_.set_index("views")
    assert scores["weighted F1"]["lidar"] == pytest.approx(0.75, abs=0.03)
    assert (scores.low < scores["weighted F1"]).all() and (scores["weighted F1"] <= scores.high).all()


def test_groups_that_are_the_classes_get_an_explanation():
    X, y = vectors(80, 0)
    with pytest.warns(QuestionableInput, match="Each class lies in a single group"):
        model = MissingViewClassifier().fit(X, y, groups=y)
    assert model.cv_scores_["weighted F1"].isna().all()
    assert model.score(*vectors(40, 1)) > 0.9


def test_the_interval_widens_with_fewer_groups():
    y = np.arange(400) % 2
    answers = np.where(np.arange(400) < 80, 1 - y, y)
    (value, *single), (_, *grouped) = (f1_with_interval(y, answers, np.arange(400) // size) for size in (1, 40))
    assert value == pytest.approx(0.8)
    assert single == pytest.approx([0.76, 0.84], abs=0.01)
    assert grouped[0] < 0.62


def test_stored_trees_vote_as_scikit_learns_do():
    rng = np.random.default_rng(0)
    table, y, new = rng.normal(size=(50, 4)), rng.choice([0, 2, 3], 50), rng.normal(size=(30, 4))
    trees = [ExtraTreeClassifier(random_state=seed).fit(table, y) for seed in range(5)]
    expected = np.mean([np.eye(4)[tree.predict(new)] for tree in trees], 0)
    np.testing.assert_allclose(Forest._of(trees).votes(new, 4), expected)


def test_from_a_table_to_an_evaluation_on_the_command_line(command, tmp_path):
    for name, seed, classes in ("train", 0, 4), ("test", 1, 5):
        X, y = vectors(100, seed, classes)
        table = pd.DataFrame(np.stack(X.spectra)).add_prefix("B").assign(label=[f"={label}$" for label in y])
        for row, cell in enumerate(X.lidar):
            np.save(tmp_path / f"{name}{row}.npy", cell)
        table = table.assign(id=name + table.index.astype(str), lidar=lambda rows: rows.id + ".npy")
        order = -1 if seed else 1  # and the second is saved as a German spreadsheet would
        options = {"sep": ";", "decimal": ","} if seed else {}
        table.iloc[:, ::order].to_csv(tmp_path / f"{name}.csv", index=False, **options)
    columns, model, output = ("--columns", "spectra=b*"), tmp_path / "model", tmp_path / "scores"
    failure, printed = command("fit", tmp_path / "train.csv", *columns, "-o", model)
    assert failure is None and "100 samples in 100 groups" in printed
    failure, printed = command("evaluate", model, tmp_path / "test.csv", *columns, "-o", output)
    assert failure is None and "never saw the classes =4$" in printed

    by_views = pd.read_csv(output / "by-views.csv")
    assert by_views.views.tolist() == ["as given", "lidar", "spectra", "lidar+spectra"]
    assert by_views["weighted F1"].between(0.65, 0.8).all()
    confusion = pd.read_csv(output / "confusion.csv", index_col=0)
    assert np.diag(confusion).tolist() == [20, 20, 20, 20, 0] and confusion.index[0] == "'=0$"
    assert (output / "evaluation.png").stat().st_size > 10_000
    page = "--page", tmp_path / "page.html", "--training", tmp_path / "train.csv", "--views", "spectra"
    assert command("predict", model, tmp_path / "test.csv", *columns, *page, "-o", tmp_path / "out.csv")[0] is None
    assert "similarity 0." in (tmp_path / "page.html").read_text()


def test_a_manifests_cell_may_list_images_and_a_bad_number_is_named(tmp_path):
    for name in ("a.npy", "b.npy", "c;d.npy"):
        np.save(tmp_path / name, np.ones(3))
    (path := tmp_path / "manifest.csv").write_text(
        'id,air,x1,x2\n1,a.npy; b.npy,1,NA\n2,c;d.npy,,\n3,a.npy,2,"1,200"\n'
    )
    assert read_views(path).X.air.map(np.size).tolist() == [2, 1, 1]
    assert len(read_views(path).files()) == 5
    assert read_views(path, columns={"table": "x1"}).X.table.isna().tolist() == [False, True, False]
    with pytest.raises(InputError, match="line 4: '1,200' in the column 'x2'"):
        read_views(path, columns={"table": "x*"})
    with pytest.raises(InputError, match="no column 'y'"):
        read_views(path, columns={"table": ["y"]})

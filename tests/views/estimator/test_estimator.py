import json
import shutil
from pathlib import Path
from unittest.mock import Mock

import numpy as np
import pandas as pd
import pytest
import sklearn
from scipy.special import log_softmax
from sklearn.base import clone
from sklearn.linear_model import Ridge
from sklearn.model_selection import GridSearchCV, GroupKFold, cross_val_predict, cross_val_score, cross_validate

from mvmiss import InputError, MissingViewClassifier, read_views
from mvmiss.base.devices import device
from mvmiss.views import backbones, features
from mvmiss.views.data.splits import hide_views
from mvmiss.views.estimator import fitting, heads
from mvmiss.views.estimator.evidence import Evidence
from mvmiss.views.estimator.grouping import Grouping

SMALL = MissingViewClassifier(features="fast", image_size=32)
STORED = Path(__file__).parents[2] / "stored"


@pytest.fixture(scope="module")
def data(views_folder):
    dataset = read_views(views_folder)
    return dataset.X, dataset.y


@pytest.fixture(scope="module")
def fresh(make_views, tmp_path_factory):
    dataset = read_views(make_views(tmp_path_factory.mktemp("fresh"), seed=1))
    return dataset.X, dataset.y


@pytest.fixture(scope="module")
def model(data):
    return clone(SMALL).fit(*data)


@pytest.mark.parametrize("fusion", ["auto", "retrieval", "none"])
@pytest.mark.parametrize("views", [["air"], ["ground"], ["ground", "air"]])
def test_any_available_views(fusion, views, data, fresh):
    fitted = clone(SMALL).set_params(fusion=fusion).fit(*data)
    assert fitted.score(fresh[0][views], fresh[1]) > 0.9
    np.testing.assert_allclose(fitted.predict_proba(fresh[0][views]).sum(1), 1)
    assert list(fitted.cv_scores_.views) == ["air", "ground", "air+ground"]


def test_the_default_features(data, fresh):
    assert MissingViewClassifier(image_size=56).fit(*data).score(fresh[0][["air"]], fresh[1]) > 0.9


def test_a_sample_is_scored_apart_from_the_others(model, fresh):
    X = hide_views(fresh[0], 0.5)
    np.testing.assert_allclose(model.predict_proba(X.iloc[[5]]), model.predict_proba(X)[[5]], atol=1e-5)


def test_it_fits_when_no_sample_is_complete(data, fresh):
    assert clone(SMALL).fit(hide_views(data[0], 1.0), data[1]).score(*fresh) > 0.9


def test_a_view_does_not_veto_a_class_that_it_never_saw(data, fresh):
    X = data[0].assign(ground=data[0].ground.mask(data[1] == "c"))
    assert clone(SMALL).fit(X, data[1]).score(*fresh) > 0.9


@pytest.mark.parametrize("fusion", ["auto", "retrieval"])
def test_a_class_with_one_group_is_in_the_gallery(fusion, data, fresh):
    fitted = clone(SMALL).set_params(fusion=fusion).fit(*data, groups=data[0].index.where(data[1] != "c", "one"))
    queries = fresh[0][fresh[1] == "c"][["air"]]
    assert (fitted.predict(queries) == "c").mean() > 0.9
    assert fitted.retrieve(queries)[0]["ground"][0].startswith("2-")


def test_one_sample_a_class_is_enough_to_fit(data):
    X, y = (part.iloc[[0, -1]] for part in data)
    assert list(clone(SMALL).fit(X, y).predict(X)) == ["a", "c"]


@pytest.mark.parametrize("way", ["column", "parameter", "routing"])
def test_groups_reach_the_inner_folds(way, data):
    X, y = data
    groups = np.arange(len(y)) // 3
    X = X.assign(group=groups) if way == "column" else X
    with sklearn.config_context(enable_metadata_routing=way == "routing"):
        given = {} if way == "routing" else {"groups": groups}
        given |= {} if way == "column" else {"params": {"groups": groups}}
        assert cross_val_score(SMALL, X, y, cv=GroupKFold(3), **given).min() > 0.8
        runs = cross_validate(SMALL, X, y, cv=GroupKFold(3), return_estimator=True, return_indices=True, **given)
        fits = list(zip(runs["estimator"], runs["indices"]["train"], strict=True))
        if way != "parameter":
            search = GridSearchCV(SMALL, {"fusion": ["auto", "none"]}, cv=GroupKFold(3)).fit(X, y, groups=groups)
            fits.append((search.best_estimator_, slice(None)))
    for fitted, rows in fits:
        assert pd.Series(fitted.folds_).groupby(groups[rows]).nunique().max() == 1


@pytest.mark.parametrize("rows", [20, 90])
def test_ridge_out_of_fold_equals_scikit_learn(rows):
    rng = np.random.default_rng(0)
    x, targets, folds = rng.normal(size=(rows, 40)), rng.normal(size=(rows, 3)), np.arange(rows) % 4
    design = np.column_stack([x / 40**0.5, np.ones(rows)])
    ridge = Ridge(heads.PENALTIES[1], fit_intercept=False)
    expected = cross_val_predict(ridge, design, targets, groups=folds, cv=GroupKFold(4))
    np.testing.assert_allclose(heads._ridges(x, slice(None), targets, folds[None]).held_out[0, 1], expected, atol=1e-3)


def test_bad_input_is_named(model, data):
    X, y = data
    with pytest.raises(InputError, match=r"no view radar.*air, ground"):
        model.predict(X.rename(columns={"air": "radar"}))
    with pytest.raises(InputError, match=r"two classes.*found: a"):
        clone(SMALL).fit(X[y == "a"], y[y == "a"])
    with pytest.raises(InputError, match="fusion must be"):
        MissingViewClassifier("late").fit(X, y)


def test_a_moved_model_predicts_the_same_without_its_images(make_views, fresh, tmp_path):
    dataset = read_views(make_views(tmp_path / "private"))
    fitted = clone(SMALL).set_params(fusion="retrieval").fit(dataset.X, dataset.y)
    fitted.save(tmp_path / "model")
    shutil.rmtree(tmp_path / "private")
    moved = (tmp_path / "model").rename(tmp_path / "moved")

    X = hide_views(fresh[0], 0.7)
    pd.testing.assert_frame_equal(MissingViewClassifier.load(moved).predict_table(X), fitted.predict_table(X))
    assert sorted(path.name for path in moved.iterdir()) == ["model.json", "weights.safetensors"]
    assert "private" not in (moved / "model.json").read_text()


@pytest.mark.parametrize("version", [1, 2])
def test_a_stored_model_predicts_as_it_did(version, tmp_path):
    images = [np.random.default_rng(seed).integers(256, size=(8, 8, 3), dtype=np.uint8) for seed in range(3)]
    X = pd.DataFrame({"air": [*images[:2], None], "ground": [None, *images[1:]]})
    expected = json.loads((STORED / f"model-{version}.json").read_text())
    stored = MissingViewClassifier.load(STORED / f"model-{version}")
    np.testing.assert_allclose(stored.predict_proba(X), expected, atol=0.01)
    assert stored.predict_table(X).novelty.isna().all() == (version == 1)
    assert len(stored.retrieve(X)[0]["ground"]) > 1
    stored.save(tmp_path / "again")
    np.testing.assert_allclose(MissingViewClassifier.load(tmp_path / "again").predict_proba(X), expected, atol=0.01)


def test_newer_and_damaged_models_are_refused(model, tmp_path):
    model.save(folder := tmp_path / "model")
    (folder / "weights.safetensors").write_bytes(b"cut")
    with pytest.raises(InputError, match="damaged"):
        MissingViewClassifier.load(folder)
    (folder / "model.json").write_text('{"format_version": 99}')
    with pytest.raises(InputError, match="newer format 99"):
        MissingViewClassifier.load(folder)


def test_only_a_model_is_replaced_and_only_on_request(model, tmp_path):
    model.save(folder := tmp_path / "model")
    with pytest.raises(InputError, match="--overwrite"):
        model.save(folder)
    model.save(folder, overwrite=True)
    (folder / "thesis.tex").touch()
    with pytest.raises(InputError, match="never replaced"):
        model.save(folder, overwrite=True)
    assert (folder / "thesis.tex").exists()


def test_saving_leaves_hidden_files_and_other_programs_models(model, tmp_path):
    (tmp_path / ".git").mkdir()
    for name in (".git/HEAD", ".env"):
        (tmp_path / name).write_text("mine")
    model.save(tmp_path)
    model.save(tmp_path, overwrite=True)
    assert [(tmp_path / name).read_text() for name in (".git/HEAD", ".env")] == ["mine", "mine"]
    (tmp_path / "model.json").write_text('{"format": "layers-model"}')
    with pytest.raises(InputError, match="never replaced"):
        model.save(tmp_path, overwrite=True)


@pytest.mark.parametrize("damage", ["zeroed", "foreign"])
def test_other_weights_are_refused(damage, model, fresh, tmp_path):
    model.save(tmp_path / "model")
    clone(SMALL).fit(*fresh).save(tmp_path / "other")
    weights = (tmp_path / "other" / "weights.safetensors").read_bytes()
    (tmp_path / "model" / "weights.safetensors").write_bytes(
        weights if damage == "foreign" else weights[:-999] + bytes(999)
    )
    with pytest.raises(InputError, match=r"damaged.*not the file that was saved"):
        MissingViewClassifier.load(tmp_path / "model")


def test_a_changed_backbone_is_noticed_by_the_model_and_the_cache(model, data, tmp_path, monkeypatch):
    model.save(tmp_path / "model")
    changed = backbones.create(features.RESNET, 32).requires_grad_(False)
    changed.conv1.weight.neg_()
    monkeypatch.setattr(backbones, "frozen", lambda *_: changed)
    monkeypatch.setattr(backbones, "digest", backbones.digest.__wrapped__)
    for use in (lambda: MissingViewClassifier.load(tmp_path / "model"), lambda: model.predict(data[0])):
        with pytest.raises(InputError, match="not those that the model was fitted with"):
            use()
    assert not np.allclose(clone(SMALL).fit(*data).models_["air"].head.weights, model.models_["air"].head.weights)


@pytest.mark.parametrize("seed", [None, np.random.RandomState(0), np.random.default_rng(0), np.int64(3)])
def test_any_kind_of_seed_fits_and_saves(seed, data, tmp_path):
    fitted = clone(SMALL).set_params(random_state=seed, bands={"air": range(1, 4)}).fit(*data)
    fitted.save(tmp_path / "model")
    np.testing.assert_allclose(
        MissingViewClassifier.load(tmp_path / "model").predict_proba(data[0]), fitted.predict_proba(data[0])
    )


def test_mixed_labels_and_a_bare_list_of_bands_are_named(data):
    X, y = data
    with pytest.raises(InputError, match="mix text and numbers"):
        clone(SMALL).fit(X, y.mask(y == "a", 1))
    with pytest.raises(InputError, match=r"such as \{'air': \[4, 3, 2\]\}"):
        clone(SMALL).set_params(bands=[3, 2, 1]).fit(X, y)


@pytest.mark.parametrize(
    ("error", "cause"),
    [
        (ImportError("no hub"), "installation"),
        (OSError(28, "No space left"), "free some space"),
        (ConnectionError(), "network"),
    ],
)
def test_weights_that_do_not_load_name_the_true_cause(error, cause, monkeypatch):
    monkeypatch.setattr("timm.create_model", Mock(side_effect=error))
    with pytest.raises(InputError, match=cause) as raised:
        backbones.create(features.RESNET, 32)
    assert ("network" in str(raised.value)) == (cause == "network")


def combined(logs, y):
    """The estimator's own choices on planted out-of-fold scores, views × samples × classes."""
    rows, everything = np.arange(len(y)), np.ones(logs.shape[:2], bool)
    grouping, held_out = Grouping(rows, rows % 5, everything[0], ""), Evidence(log_softmax(logs, axis=2), everything)
    fitted = fitting.Fitted(dict.fromkeys(["air", "ground"]), grouping, held_out, [rows, rows], [], None)
    return fitting.fit_combiner(fitted, y, "auto", 10, 0)[0]


@pytest.mark.parametrize(("copies", "overlap"), [(True, 1), (False, 0)])
def test_views_that_repeat_each_other_count_once(copies, overlap):
    rng = np.random.default_rng(0)
    y = rng.integers(4, size=1500)
    noise = rng.normal(size=(2, 1500, 4))
    logs = np.eye(4)[y] + (noise[[0, 0]] if copies else noise)  # each is the exact log odds of its own evidence
    assert combined(logs, y).overlap == pytest.approx(overlap, abs=0.15)


@pytest.mark.parametrize(("bias", "helps"), [(2.0, True), (0.0, False)])
def test_retrieved_views_get_a_weight_only_where_they_help(bias, helps):
    rng = np.random.default_rng(0)
    y = rng.integers(4, size=600)
    logs = 4 * np.eye(4)[y] + rng.normal(0, 1, (2, 600, 4))
    logs[0] = logs[0] / 2 + bias * np.eye(4)[0]  # it favours one class, yet still finds its own in the gallery
    logs[1] += bias * np.eye(4)[0] * (y != 0)[:, None] * 1.5
    assert (combined(logs, y).weight > 0) == helps


@pytest.mark.skipif(device() == "cuda", reason="a GPU always embeds in single precision")
def test_bfloat16_serves_training_alone(views_folder, monkeypatch, tmp_path):
    data = read_views(views_folder)
    X, y, queries = data.X[["air"]].iloc[::4], data.y.iloc[::4], data.X[["air"]].iloc[1::12]
    monkeypatch.setattr("mvmiss.views.features._LARGE", 0)
    monkeypatch.setattr("torch.cpu._is_avx512_bf16_supported", lambda: False)
    model = MissingViewClassifier(image_size=32).fit(X, y)
    exact = model.predict_proba(queries)
    monkeypatch.setattr("torch.cpu._is_avx512_bf16_supported", lambda: True)
    monkeypatch.setenv("MVMISS_CACHE", str(tmp_path))
    np.testing.assert_allclose(model.predict_proba(queries), exact, atol=1e-3)
    assert 0 < np.abs(clone(model).fit(X, y).predict_proba(queries) - exact).max() < 0.05

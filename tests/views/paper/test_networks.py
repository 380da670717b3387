from dataclasses import replace
from functools import partial

import numpy as np
import pandas as pd
import pytest
import torch
from sklearn.linear_model import RidgeClassifier
from sklearn.metrics import f1_score

from mvmiss import InputError
from mvmiss.base import cache
from mvmiss.base.devices import device
from mvmiss.base.files import bundled
from mvmiss.reporting import profiles
from mvmiss.study.views import chosen_on_validation, estimator_scores, load_study, own_scores, pooled_f1
from mvmiss.views import backbones, features, fusion
from mvmiss.views.paper.classifier import fit_classifier
from mvmiss.views.paper.embracenet import fit_embracenet
from mvmiss.views.paper.towers import fit_towers
from mvmiss.views.paper.training import Recipe

NAME = features.RESNET
HEADS = Recipe(NAME, 32, finetune=False, epochs=15, learning_rate=0.01)
TOWERS = replace(HEADS, learning_rate=0.001, projection=16)
PAPER = profiles.read_profile(bundled() / "notebooks" / "profiles", "paper")


@pytest.fixture
def study(views_folder):
    return load_study(str(views_folder), seed=0, folds=2, image_size=32)


def every_method(study, trial):
    """Class scores of the trial's queries, as the notebooks put them together."""
    samples, fold = trial.samples, trial.fold
    fitted = {view: fit_classifier(samples, fold, view, HEADS) for view in samples.views}
    visible = trial.hide({view: one.scores for view, one in fitted.items()})
    retrieved = trial.retrieve(fit_towers(samples, fold, TOWERS).embeddings, 2)
    queries = samples.subset(trial.queries, np.isin(samples.views, trial.available))
    return {
        "top-k": fusion.fuse(visible, trial.queries, retrieved),
        "EmbraceNet": fit_embracenet(samples, fold, HEADS)[trial.available][trial.queries],
        "ours": estimator_scores(study.estimator("fast", "retrieval"), samples.subset(fold.train), queries),
        "own": own_scores(RidgeClassifier(), trial, {view: one.components[:, :4] for view, one in fitted.items()}),
    }


def test_the_whole_chain_on_three_views_embeds_each_image_once(make_views, tmp_path, empty_cache):
    study = load_study(str(make_views(tmp_path / "set", ("x", "y", "z"), each=20)), seed=0, folds=2, image_size=32)
    passed = []
    hook = backbones.frozen(NAME, 32).register_forward_hook(lambda _, images, __: passed.append(len(images[0])))
    rows = [t.row(scores, method=name) for t in study.trials() for name, scores in every_method(study, t).items()]
    hook.remove()
    assert sum(passed) == 180
    assert pd.DataFrame(rows).available.nunique() == 6
    assert pd.DataFrame(rows).groupby("method")["weighted F1"].mean().min() > 0.75


def test_choices_ignore_test_scores():
    rows = pd.DataFrame({"k": [1, 2], "validation F1": [0.1, 0.2], "weighted F1": [0.9, 0.1]})
    assert list(chosen_on_validation(rows.assign(method="", available="", fold=1, mirrored=False)).k) == [2]


def scrambled(samples, rows, views):
    """Those rows get the images of another class."""
    other = {row: np.flatnonzero(samples.y != samples.y[row])[0] for row in rows}
    pictures = {
        view: {row: column[other.get(row, row) if view in views else row] for row in column}
        for view, column in samples.pictures.items()
    }
    return replace(samples, pictures=pictures)


def test_scrambling_the_hidden_view_changes_no_prediction(study):
    trial = study.trials()[0]
    other = replace(trial, samples=scrambled(study.samples, trial.fold.test, trial.missing))
    for before, after in zip(every_method(study, trial).values(), every_method(study, other).values(), strict=True):
        np.testing.assert_allclose(
            before[: len(trial.fold.test)], after[: len(trial.fold.test)], atol=1e-4, equal_nan=False
        )


def test_a_method_that_looks_at_the_hidden_view_is_stopped(study):
    trial = study.trials()[0]
    scores = {view: np.full((len(study.samples.y), 3), 1 / 3) for view in study.samples.views}
    with pytest.raises(InputError, match="from visible views"):
        trial.row(fusion.fuse(trial.hide(scores), trial.queries, {}), method="peeking")


def test_test_samples_reach_neither_training_nor_the_gallery(study):
    samples, fold = study.samples, study.folds[1]
    y = samples.y.copy()
    y[fold.test] = (y[fold.test] + 1) % 3
    other, kept = replace(scrambled(samples, fold.test, samples.views), y=y), np.concatenate(fold[:2])
    for fit in (
        lambda s: fit_towers(s, fold, TOWERS).embeddings["air"],
        lambda s: fit_classifier(s, fold, "air", HEADS).scores,
        lambda s: fit_classifier(s, fold, "air", HEADS).components,
        lambda s: fit_embracenet(s, fold, HEADS)["air",],
    ):
        np.testing.assert_allclose(fit(samples)[kept], fit(other)[kept], atol=1e-5)
    retrieved = study.trials()[0].retrieve(fit_towers(samples, fold, TOWERS).embeddings, 100)["ground"]
    assert set(fold.validation) <= set(retrieved.flat)
    assert not set(fold.test) & set(retrieved.flat)


def test_every_gallery_has_every_class_and_mirrored_folds_test_each_place_once():
    study = load_study(None, seed=0, folds=5, image_size=None)
    trials = [trial for trial in study.trials({"schedule": "one-cycle"}) if trial.available == ("terrain",)]
    assert sorted(np.concatenate([trial.fold.test for trial in trials])) == list(range(1319))
    for trial in trials:
        assert len(set(study.samples.y[trial.gallery])) == 10
        assert not set(study.samples.groups[trial.gallery]) & set(study.samples.groups[trial.fold.test])
    assert not any(trial.mirrored for trial in study.trials({"schedule": "one-cycle"}, PAPER["training"]))


def test_one_cycle_fine_tunes_without_a_say_of_the_validation_part(study):
    samples, fold, recipe = study.samples, study.folds[1], Recipe(f"{NAME}@2", 32, True, 4, 0.003, "one-cycle")
    y = samples.y.copy()
    y[fold.validation] = (y[fold.validation] + 1) % 3
    fitted, other = (fit_classifier(given, fold, "air", recipe) for given in (samples, replace(samples, y=y)))
    np.testing.assert_allclose(fitted.scores, other.scores, atol=1e-5)
    assert fitted.history[-1].loss < fitted.history[0].loss
    assert fitted.features.shape[1] == 128


def test_pooled_f1_equals_scikit_learns(study):
    trial = study.trials()[0]
    everything = replace(trial, fold=trial.fold._replace(test=trial.fold.train))
    scores = np.random.default_rng(0).random((len(everything.queries), 3))
    row = everything.row(scores, method="chance")
    expected = f1_score(study.samples.y[trial.fold.train], row["answer"], average="weighted")
    assert row["weighted F1"] == pytest.approx(expected)
    assert pooled_f1(pd.DataFrame([row]), study.samples, ["available", "method"])["all"][0] == pytest.approx(expected)


@pytest.mark.parametrize("change", [{"batch": 9}, {"momentum": 0.5}])
def test_the_towers_heed_their_settings(change, study):
    usual, changed = (fit_towers(study.samples, study.folds[1], r) for r in (TOWERS, replace(TOWERS, **change)))
    assert usual.history != changed.history


@pytest.mark.parametrize("part", ["classifier", "towers", "embracenet"])
def test_the_paper_profile_moves_the_backbone(part, study, monkeypatch):
    backbones.digest(NAME, 64)
    made, create = [], backbones.create
    monkeypatch.setattr(backbones, "create", lambda *arguments: made.append(create(*arguments)) or made[-1])
    settings = PAPER["retrieval" if part == "towers" else "training"]
    # Steps are few here, so each is larger.
    epochs = 12 if device() == "cuda" else 4  # mixed precision skips steps until it has found its scale
    shortened = {"backbone": NAME, "epochs": epochs, "learning_rate": 10 * settings["learning_rate"], "batch": 16}
    recipe = Recipe(size=64, **settings | shortened)
    arguments = study.samples, study.folds[1]
    if part == "embracenet":
        fit_embracenet(*arguments, recipe)
    else:
        fitted = fit_towers(*arguments, recipe) if part == "towers" else fit_classifier(*arguments, "air", recipe)
        assert fitted.history[-1].loss < fitted.history[0].loss
    assert len(made) == (1 if part == "classifier" else 2)
    assert not any(torch.equal(network.conv1.weight, create(NAME, 64).conv1.weight) for network in made)


def test_fine_tuning_resumes_to_the_same_result(study, empty_cache, monkeypatch):
    arguments = study.samples, study.folds[1], "air", Recipe(NAME, 32, True, epochs=3, learning_rate=0.01)
    unbroken = fit_classifier.__wrapped__(*arguments)
    epochs, save = [], cache.Checkpoint.save

    def save_and_stop(checkpoint, state):
        save(checkpoint, state)
        epochs.append(len(state[0]))
        if len(epochs) == 2:
            raise KeyboardInterrupt

    monkeypatch.setattr(cache.Checkpoint, "save", save_and_stop)
    with pytest.raises(KeyboardInterrupt):
        fit_classifier(*arguments)
    resumed = fit_classifier(*arguments)
    assert epochs == [1, 2, 3]
    np.testing.assert_allclose(resumed.scores, unbroken.scores, atol=1e-5)
    assert cache.key_of(partial(fit_classifier, *arguments))


@pytest.mark.parametrize("name", [*PAPER["backbones"], PAPER["retrieval"]["backbone"]])
def test_the_papers_architectures_train_untrained(name, study, monkeypatch):
    create = backbones.create
    monkeypatch.setattr(backbones, "create", lambda *arguments: create(*arguments, pretrained=False))
    recipe = Recipe(name, 32, True, epochs=1, learning_rate=1e-5)
    fitted = fit_classifier.__wrapped__(study.samples, study.folds[1], "air", recipe)
    np.testing.assert_allclose(fitted.scores.sum(1), 1, rtol=1e-4)


def test_swav_weights_load_from_their_published_form(monkeypatch):
    weights = backbones.create("resnet50", 64, pretrained=False).state_dict()
    stored = {f"module.{name}": value for name, value in weights.items()}
    stored |= {"module.projection_head.0.weight": torch.ones(1), "module.prototypes.weight": torch.ones(1)}
    monkeypatch.setattr(torch.hub, "load_state_dict_from_url", lambda *_, **__: stored)
    assert torch.equal(backbones.create(backbones.SWAV, 64).conv1.weight, weights["conv1.weight"])

    del stored["module.conv1.weight"]
    with pytest.raises(InputError, match="cannot be loaded"):
        backbones.create(backbones.SWAV, 64)

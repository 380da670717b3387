import numpy as np
import pytest
from scipy import ndimage
from sklearn.ensemble import RandomForestClassifier
from sklearn.linear_model import LogisticRegression
from sklearn.neighbors import KNeighborsClassifier
from sklearn.svm import SVC

import mvmiss
from mvmiss.cubes.classification import validation
from mvmiss.cubes.classification.auto.graph import adjacency, walk
from mvmiss.cubes.classification.labelled import Labelled
from mvmiss.cubes.classification.paper import PAPERS_SIX
from mvmiss.cubes.classification.scores import accuracy_interval


def sampled(truth, share=0.03, seed=0):
    return truth * (np.random.default_rng(seed).random(truth.shape) < share)


def wedges(frame):
    row, column = np.indices(frame)
    return (row - 0.158 * column) % 32 < 4 + 8 * column / frame[1]


def test_a_walk_on_a_chain_ends_at_either_label_in_proportion():
    graph = adjacency(np.ones(4), (np.arange(4), np.arange(1, 5)), 5)
    ends = walk(graph, np.full((5, 2), 0.5), np.array([0, -1, -1, -1, 1]), pull=0)
    np.testing.assert_allclose(ends[:, 1], [0, 0.25, 0.5, 0.75, 1], atol=1e-6)


def test_the_interval_is_wilsons_for_single_pixels_and_wider_for_groups_that_err_together():
    right = np.arange(1000) >= 200
    np.testing.assert_allclose(accuracy_interval(right, np.arange(1000)), (0.774, 0.824), atol=1e-3)
    low, high = accuracy_interval(right, np.arange(1000) // 100)
    assert low < 0.5 and high > 0.93
    assert accuracy_interval(np.ones(1000, bool), np.arange(1000) // 100)[0] < 0.75


def test_auto_beats_a_per_pixel_classifier_and_states_its_true_accuracy(farmland):
    cube, truth, _ = farmland(side=80, noise=2.0)
    labels = sampled(truth)
    found, plain = mvmiss.classify(cube, labels), mvmiss.classify(cube, labels, LogisticRegression())
    for one in (found, plain):
        accuracy = np.mean(np.asarray(one) == truth)
        assert one.report.accuracy == pytest.approx(accuracy, abs=0.07)
        assert one.confidence.mean() == pytest.approx(accuracy, abs=0.07)
        assert one.confidence[one.values == truth].mean() > one.confidence[one.values != truth].mean() + 0.03
    assert np.mean(found.values == truth) > np.mean(plain.values == truth) + 0.08


@pytest.mark.parametrize("method", ["auto", *PAPERS_SIX])
def test_every_method_finds_planted_classes_under_their_own_numbers(farmland, method, monkeypatch):
    monkeypatch.setattr("mvmiss.cubes.classification.cnn.STEPS", 60)
    cube, truth, _ = farmland(side=40, noise=0.1)
    truth = np.array([0, 7, 311, 42])[truth]
    cube[..., 2], cube[..., 3] = 5, np.nan
    found = mvmiss.classify(cube, sampled(truth, 0.3), method.lower())
    assert np.mean(found.values == truth) > 0.93
    assert found.names == {7: "7", 42: "42", 311: "311"}


def test_an_estimator_gets_the_users_class_numbers_and_the_seed(farmland):
    cube, truth, _ = farmland(side=30, noise=2.0)
    labels = sampled(truth, 0.2)
    assert set(np.unique(mvmiss.classify(cube, labels, SVC(class_weight={1: 1e-6, 2: 1, 3: 1})))) == {2, 3}
    np.testing.assert_array_equal(*(mvmiss.classify(cube, labels, RandomForestClassifier(3)) for _ in range(2)))
    with pytest.raises(mvmiss.InputError, match="labels that validation leaves it"):
        mvmiss.classify(cube, labels, KNeighborsClassifier(np.count_nonzero(labels)))


def test_a_seed_repeats_and_units_do_not_matter(farmland):
    cube, truth, _ = farmland(side=40, noise=1.0)
    first, again, rescaled = (mvmiss.classify(one, sampled(truth, 0.1)) for one in (cube, cube, 1e4 + cube * 1e3))
    np.testing.assert_array_equal(first.confidence, again.confidence)
    assert np.mean(first.values == rescaled.values) > 0.995


@pytest.mark.parametrize("noise", [0.3, 3, 30])
def test_whole_fields_whose_spectra_say_nothing_are_stated_at_chance(farmland, noise):
    """Any folds that cut a field would find its class again, and report nearly 1."""
    cube, truth, fields = farmland(side=90, noise=noise, own_spectra=True)
    report = mvmiss.classify(cube, truth * (fields % 5 < 3)).report
    assert "whole fields" in report.trial
    assert report.accuracy < 0.55


def test_nearby_labels_count_only_where_they_help(farmland):
    cube, truth, _ = farmland(side=80, own_spectra=True)
    assert mvmiss.classify(cube, sampled(truth, 0.05)).report.nearby_weight >= 0.9

    rng = np.random.default_rng(0)
    speckled = rng.integers(1, 4, (50, 50))
    found = mvmiss.classify(np.eye(4)[speckled] + rng.normal(0, 0.1, (50, 50, 4)), sampled(speckled, 0.1))
    assert found.report.nearby_weight <= 0.25
    assert np.mean(found.values == speckled) > 0.95


def test_a_folds_weight_is_chosen_without_its_own_labels():
    """The second opinion is right only in fold 0, which is the largest: so fold 0 itself must not get it."""
    folds = np.repeat([0, 1, 2], [30, 5, 5])
    labelled = Labelled(np.zeros((40, 2), int), np.arange(40) % 2, np.ones(40, bool), folds, np.array([1, 2]))
    right = np.eye(2)[labelled.codes]
    second = np.where(folds[:, None] == 0, right, 1 - right)
    scores = np.stack([1 - second, second])
    pixels = {trial: np.flatnonzero(np.isin(folds, trial)) for trial in validation.trials_for(folds, 2)}
    held_out = {trial: validation.HeldOut(own, scores[:, own]) for trial, own in pixels.items()}
    tested, nested = validation.nested_scores(held_out, labelled, np.arange(len(labelled.codes)), validation.WEIGHTS)
    assert not (nested.argmax(1) == labelled.codes[tested]).any()


def test_filled_pixels_get_a_class_up_to_the_border_and_are_not_trained_on(farmland):
    cube, truth, _ = farmland(side=90, field_area=600)
    hidden, outside = wedges(truth.shape), np.add(*np.indices(truth.shape)) < 40
    cube[hidden | outside] = np.nan
    labels = sampled(truth, 0.1)
    found = mvmiss.classify(cube, np.where(hidden & (labels > 0), 9, labels))
    assert 9 not in found.names and found.values.max() == 3

    found = mvmiss.classify(cube, labels)
    assert not found.values[outside].any() and np.isnan(found.confidence[outside]).all()
    assert found.values[~ndimage.binary_dilation(outside, iterations=8)].all()
    assert found.report.observed_accuracy > found.report.filled_accuracy > 0.7
    empty = np.count_nonzero(labels[found.values == 0])
    assert f"Left out {empty} labelled pixels in the scene's empty border" in str(found.report)

    again = mvmiss.classify(mvmiss.complete(cube), labels)
    np.testing.assert_array_equal(again.values, found.values)


@pytest.mark.parametrize("method", ["auto", "GSVM"])
def test_tiles_leave_no_seam(farmland, method):
    cube, truth, _ = farmland(side=150, noise=1.5, field_area=500)
    whole, tiled = (mvmiss.classify(cube, sampled(truth, 0.005), method, tile=tile) for tile in (None, 75))
    assert np.mean(whole.values == tiled.values) > 0.998
    assert np.abs(whole.confidence - tiled.confidence)[72:78].mean() < 0.01


def test_a_scene_past_the_sample_with_labels_in_one_corner(farmland):
    cube, truth, _ = farmland(side=300, field_area=400)
    labels = sampled(truth)
    labels[80:], labels[:, 80:] = 0, 0
    found = mvmiss.classify(cube, labels)
    assert np.mean(found.values == truth) > 0.95
    assert "do not cover" in found.report.trial


def test_test_labels_steer_nothing_and_are_scored_exactly(farmland):
    cube, truth, _ = farmland(side=40, noise=2.0)
    labels, test = sampled(truth, 0.05), truth.copy()
    test[:2] = 8
    found = mvmiss.classify(cube, labels, test_labels=test)
    np.testing.assert_array_equal(found.confidence, mvmiss.classify(cube, labels).confidence)
    assert found.report.accuracy == pytest.approx(np.mean((found.values == test)[labels == 0]))
    assert found.report.confusion.loc["8"].sum() == np.count_nonzero(labels[:2] == 0)
    assert f"Left out {np.count_nonzero(labels)} test pixels that are also training labels" in str(found.report)


def test_a_class_in_one_field_is_named_and_one_field_a_class_gives_no_number(farmland):
    cube, truth, fields = farmland(side=80)
    cores = truth * (ndimage.maximum_filter(fields, 5) == ndimage.minimum_filter(fields, 5))
    largest = [max(np.unique(fields[cores == c]), key=lambda f: cores[fields == f].sum()) for c in (1, 2, 3)]
    one_each = np.isin(fields, largest)

    with_edges = farmland(side=80, own_spectra=True)[0]
    report = mvmiss.classify(with_edges, truth * (one_each | (truth < 3) & (fields % 4 == 0))).report
    assert report.untested == ["3"] and "cannot be tested" in report.trial

    found = mvmiss.classify(cube, cores * one_each)
    assert found.report.accuracy is None and np.isnan(found.confidence).all()
    assert "more than one field" in str(found.report)
    assert np.mean(found.values == truth) > 0.95


@pytest.mark.parametrize(
    ("labels", "options", "message"),
    [
        (np.ones((20, 20), int), {}, "only one class"),
        (np.zeros((20, 20), int), {}, "no label"),
        (np.ones((20, 21), int), {}, "20×21, but the cube is 20×20"),
        (np.full((20, 20), 0.5), {}, "whole numbers"),
        (np.arange(400).reshape(20, 20), {}, "399 classes"),
        (np.eye(20, dtype=int) + 1, {"method": "forest"}, "Choose from auto, LSVM"),
        (np.eye(20, dtype=int) + 1, {"test_labels": np.eye(20, dtype=int)}, "apart from the training labels"),
    ],
)
def test_labels_that_cannot_make_a_map_are_refused(farmland, labels, options, message):
    with pytest.raises(mvmiss.InputError, match=message):
        mvmiss.classify(farmland(side=20)[0], labels, **options)


@pytest.mark.parametrize("shape", [(1, 30, 3), (2, 2, 1), (12, 12, 1), (5, 400, 2)])
def test_odd_shapes_and_flat_scenes(shape):
    truth = 1 + (np.indices(shape[:2])[1] >= shape[1] // 2)
    labels = np.zeros_like(truth)
    labels[0, [0, -1]] = 1, 2
    np.testing.assert_array_equal(mvmiss.classify(np.broadcast_to(truth[..., None], shape), labels), truth)
    assert np.asarray(mvmiss.classify(np.ones(shape), labels)).all()


def test_a_weight_other_than_the_usual_must_win_in_many_groups():
    right, wrong = np.tile([0.8, 0.2], (40, 1)), np.tile([0.2, 0.8], (40, 1))
    second = np.vstack([wrong[:20], right[:20]])
    held_out, codes = [validation.HeldOut(np.arange(40), np.stack([right, second]))], np.zeros(40, int)
    assert validation.choose_weights(held_out, codes, np.arange(40) // 20, validation.WEIGHTS)[1] == 0.9
    assert validation.choose_weights(held_out, codes, np.arange(40), validation.WEIGHTS)[1] == 0

"""The linear start, the thresholds of a multi-label model, and the one for unfamiliar texts."""

import numpy as np
import pytest
from scipy.special import expit, softmax
from sklearn.linear_model import LogisticRegression, Ridge

from tests.support import close
from xlnet_tf.tasks.labelling import familiarity, linear_model, thresholds


def points(rows, classes, noise, width=20):
    rng = np.random.default_rng(0)
    labels = np.arange(rows) % classes
    features = rng.normal(0, 1, (classes, width))[labels] + rng.normal(0, noise, (rows, width))
    return features / np.linalg.norm(features, axis=1, keepdims=True), labels


def test_each_loss_has_scikit_learns_minimum():
    features, labels = points(90, 3, noise=2)
    weights = np.random.default_rng(1).uniform(0.5, 2, 90)

    def ours(targets, weights, outputs):
        kernel = linear_model.fit(features, targets, weights, 0.5, np.zeros((21, outputs)))
        return linear_model.logits(kernel, features)

    theirs = LogisticRegression(C=2, tol=1e-8)
    close(
        softmax(ours(labels, weights, 3), axis=1), theirs.fit(features, labels, weights).predict_proba(features), 5e-3
    )
    marks = (labels == 1)[:, None]
    expected = theirs.fit(features, marks[:, 0], weights).predict_proba(features)[:, 1:]
    close(expit(ours(marks, weights[:, None], 1)), expected, 5e-3)
    close(ours(labels / 2, weights, 1)[:, 0], Ridge(0.5).fit(features, labels / 2, weights).predict(features), 5e-3)


def test_the_penalty_is_low_for_clear_classes_and_high_for_noise():
    def sureness(noise):
        features, labels = points(100, 20, noise, width=100)
        model = linear_model.tuned(features, labels, np.ones(100), 20)
        was_right = np.mean(model.held_out.argmax(axis=1) == labels)
        return softmax(linear_model.logits(model.kernel, features), axis=1).max(axis=1).mean(), was_right

    assert min(sureness(0.5)) > 0.9
    assert max(sureness(1000)) < 0.2


def test_every_fold_has_its_share_of_each_class():
    labels = np.repeat(np.arange(7), 6)
    folds = linear_model.fold_numbers(labels)
    assert all(np.bincount(labels[folds == fold]).tolist() == [2] * 7 for fold in range(3))


def marks_with_logits(rows, offsets):
    rng = np.random.default_rng(0)
    truth = rng.random((rows, len(offsets))) < 0.2
    return 3 * truth + rng.normal(0, 1, truth.shape) + offsets, truth


def test_a_shared_threshold_finds_where_the_labels_part():
    logits, truth = marks_with_logits(2000, np.full(6, -5))
    assert thresholds.shared(logits, truth, at_least_one=False) == pytest.approx(-3.1, abs=0.3)


def test_a_threshold_for_each_label_must_earn_its_place():
    assert not thresholds.each_earns_its_place(*marks_with_logits(90, np.zeros(20)), at_least_one=False)
    assert thresholds.each_earns_its_place(*marks_with_logits(90, np.linspace(-4, 4, 20)), at_least_one=False)


@pytest.mark.parametrize("rows", [19, 50, 400])
def test_no_more_than_the_rate_of_new_texts_is_unfamiliar(rows):
    rng = np.random.default_rng(0)
    marked = np.mean([familiarity.threshold(rng.random(rows), 0.05) for _ in range(4000)])  # as they are uniform
    assert 0.025 < marked <= 0.051

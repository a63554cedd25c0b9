"""Intervals, against known formulas and by simulation."""

import numpy as np
import pytest
from scipy import stats
from sklearn.metrics import f1_score

from xlnet_tf.tasks import tally
from xlnet_tf.tasks.tally import Correlation, f1_of, gain_interval, interval, mean_of


@pytest.mark.parametrize(("right", "rows"), [(15, 20), (20, 20), (4000, 5000)])
def test_an_accuracys_interval_is_jeffreys(right, rows):
    found = interval(mean_of("accuracy", np.arange(rows) < right), np.arange(rows))
    low, high = stats.beta.ppf([0.025, 0.975], right + 0.5, rows - right + 0.5)
    assert found == pytest.approx((low, high), abs=(high - low) / 20)


def test_a_tally_of_any_rows_is_the_usual_metric():
    rng = np.random.default_rng(0)
    pairs = rng.normal(3e5, 1e4, (50, 2)).round(-3)
    rows = np.arange(0, 50, 3)
    for by_rank, measure in ((False, stats.pearsonr), (True, stats.spearmanr)):
        assert Correlation("r", pairs, by_rank=by_rank).select(rows).value == pytest.approx(measure(*pairs[rows].T)[0])
    assert Correlation("r", np.stack([np.full(50, 0.1), pairs[:, 0]], axis=1)).value == 0
    given, truth = rng.random((2, 50, 4)) < 0.4
    found = f1_of("f1", (given & truth).sum(1), given.sum(1), truth.sum(1)).select(rows)
    assert found.value == pytest.approx(f1_score(truth[rows], given[rows], average="micro"))


def accuracy(rng):
    return interval(mean_of("x", rng.random(60) < 0.85), np.arange(60)), 0.85


def copies(rng):
    return interval(mean_of("x", np.repeat(rng.random(40) < 0.7, 5)), np.repeat(np.arange(40), 5)), 0.7


def f1(rng):
    true = rng.poisson(1.0, 80)
    right = rng.binomial(true, 0.7)
    return interval(f1_of("x", right, right + rng.poisson(0.3, 80), true), np.arange(80)), 0.7


def pearson(rng):
    return interval(Correlation("x", rng.multivariate_normal([0, 0], [[1, 0.6], [0.6, 1]], 150)), np.arange(150)), 0.6


def gain(rng):
    hardness = rng.random(100)
    ours = mean_of("x", hardness + rng.uniform(-0.1, 0.1, 100) < 0.8)
    return gain_interval(ours, mean_of("x", hardness < 0.75), np.arange(100)), 0.05


@pytest.mark.parametrize("sample", [accuracy, copies, f1, pearson, gain])
def test_about_95_of_100_intervals_hold_the_truth(sample, monkeypatch):
    monkeypatch.setattr(tally, "_DRAWS", 1000)
    rng = np.random.default_rng(0)
    held = [low <= truth <= high for (low, high), truth in (sample(rng) for _ in range(400))]
    assert 0.915 <= np.mean(held) <= 0.985  # three standard errors either way

import numpy as np
import pytest
from scipy.optimize import brentq
from sklearn.metrics import roc_auc_score, roc_curve

from dfpipe.detector import metrics


def test_confident_logits_keep_their_order():
    low, high = metrics.to_probabilities(np.float32([20, 25]))
    assert low < high < 1


@pytest.mark.parametrize("seed", range(5))
def test_eer_is_where_the_roc_curve_crosses_the_diagonal(seed):
    random = np.random.default_rng(seed)
    labels = np.arange(60) % 2
    scores = (labels + random.normal(size=60)).round(1)
    false_alarms, detections, _ = roc_curve(labels, scores)
    expected = brentq(lambda rate: 1 - rate - np.interp(rate, false_alarms, detections), 0, 1)
    assert metrics.eer(labels, scores) == pytest.approx(expected, abs=1e-6)


def test_eer_at_the_extremes():
    assert metrics.eer([0, 1], [0.1, 0.9]) == 0
    assert metrics.eer([0, 1], [0.9, 0.1]) == 1
    assert metrics.eer([0, 1], [0.5, 0.5]) == 0.5


def test_bounds_equal_the_auc_with_unscored_videos_placed_worst_and_best():
    labels, scores = [0, 0, 0, 1, 1], [0.1, 0.6, 0.3, 0.5, 0.9]
    bounds = metrics.auc_bounds(
        metrics.auc(labels, scores), reals=3, fakes=2, unscored_reals=1, unscored_fakes=2
    )
    placed = [roc_auc_score([*labels, 0, 1, 1], [*scores, real, -real, -real]) for real in (9, -9)]
    assert bounds == pytest.approx(placed)


def test_bootstrap_equals_scikit_learn_on_the_drawn_videos(monkeypatch):
    monkeypatch.setattr(metrics, "RESAMPLES", 20)
    random = np.random.default_rng(1)
    labels, group = random.integers(2, size=90), np.arange(90) % 9
    scores = (labels + random.normal(size=90)).round(1)
    draws = np.random.default_rng(0)
    drawn = [
        np.concatenate([np.flatnonzero(group == g) for g in draws.integers(9, size=9)]) for _ in range(20)
    ]
    expected = [roc_auc_score(labels[rows], scores[rows]) for rows in drawn]
    assert metrics.resampled_aucs(labels, scores, group.astype(str)) == pytest.approx(expected)


def test_copies_within_a_group_do_not_narrow_the_interval():
    labels = np.arange(40) % 2
    scores, groups = labels + np.random.default_rng(0).normal(size=40), np.arange(40).astype(str)
    once = metrics.interval(metrics.resampled_aucs(labels, scores, groups))
    copied = metrics.interval(metrics.resampled_aucs(*(np.tile(x, 10) for x in (labels, scores, groups))))
    assert copied == pytest.approx(once)
    assert once[0] < metrics.auc(labels, scores) < once[1]

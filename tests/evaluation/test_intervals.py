"""Intervals cover the truth about as often as they claim to."""

import numpy as np
import pytest
from scipy import stats

from bsse.evaluation.intervals import (
    advantage,
    estimate_mean,
    roc_area_interval,
    share_interval,
    squared_error_interval,
    standard_error,
)
from bsse.evaluation.metrics import ACCURACY, SQUARED_ERROR

RNG = np.random.default_rng(0)


@pytest.mark.parametrize("share", [0.5, 0.95])
def test_an_interval_covers_a_share_when_a_units_rows_rise_and_fall_together(share):
    units = np.arange(300) // 5
    draws = (RNG.random((400, 60)) < share)[:, units].astype(float)
    low, high = np.transpose([share_interval(values, units) for values in draws])
    assert 0.92 <= np.mean((low <= share) & (share <= high)) <= 0.99


def test_an_interval_covers_a_mean_squared_error():
    low, high = np.transpose(
        [squared_error_interval(e**2, None) for e in RNG.normal(size=(400, 100))]
    )
    assert 0.92 <= np.mean((low <= 1) & (high >= 1)) <= 0.98


def test_an_interval_holds_a_share_of_all_or_none():
    for count in range(2, 200):
        assert share_interval(np.ones(count), None)[1] == 1
        assert share_interval(np.zeros(count), None)[0] == 0


def test_the_standard_error_counts_a_unit_once():
    means = np.random.default_rng(0).normal(size=40)
    assert standard_error(means) == pytest.approx((stats.sem(means), 40))
    units = np.arange(200) // 5
    assert standard_error(means[units], units) == pytest.approx((stats.sem(means), 40))


def test_the_advantage_is_from_paired_differences():
    baseline, gains = np.random.default_rng(0).normal([[0], [0.1]], [[9], [0.2]], (2, 100))
    expected = gains.mean() - 2 * stats.sem(gains)
    assert advantage(baseline + gains, baseline, 2) == pytest.approx(expected)


def test_an_interval_covers_a_roc_area_when_pairs_share_rows():
    """Each row adds its own noise to the distance of every pair that it is in."""
    rng = np.random.default_rng(0)
    truth = stats.norm.cdf(2 / np.sqrt(6))
    similar = np.arange(1000) < 500
    covered = []
    for _ in range(300):
        pairs = rng.integers(100, size=(1000, 2)) + np.where(similar, 0, 100)[:, None]
        distances = rng.normal(size=200)[pairs].sum(axis=1) + rng.normal(np.where(similar, 0, 2))
        low, high = roc_area_interval(distances, similar, pairs, np.full(500, np.nan))
        covered.append(low <= truth <= high)
    assert 0.9 <= np.mean(covered) <= 0.99


@pytest.mark.parametrize(
    ("name", "shift", "standing"),
    [
        (ACCURACY, 0.1, "better"),
        (ACCURACY, -0.1, "worse"),
        (ACCURACY, 0.001, "level"),
        (SQUARED_ERROR, 0.1, "worse"),
        (SQUARED_ERROR, -0.1, "better"),
    ],
)
def test_a_figure_stands_apart_from_the_plain_one_only_beyond_its_noise(name, shift, standing):
    plain = np.full(200, 0.5)
    values = plain + shift + np.tile([0.2, -0.2], 100)
    estimate = estimate_mean(name, values, plain, np.arange(200), widening=1)
    assert estimate.standing == standing
    assert estimate.low < estimate.value == pytest.approx(0.5 + shift)
    assert estimate.high > estimate.value

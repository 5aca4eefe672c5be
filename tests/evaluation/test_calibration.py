import numpy as np
import pytest
from scipy.special import expit

from bsse.evaluation.calibration import calibrate_pairs, calibrate_residuals, calibrate_votes
from bsse.evaluation.scorers import Residuals, Votes


def test_calibration_recovers_a_known_curve_whatever_the_share_of_each_kind():
    rng = np.random.default_rng(0)
    similar = np.arange(30_000) < 5000
    calibration = calibrate_pairs(rng.normal(np.where(similar, 10, 14), 2), similar)
    assert calibration.radius == pytest.approx(12, abs=0.4)
    distances = np.array([9.0, 12, 14])
    expected = 1 / (1 + np.exp(distances - 12))
    assert calibration.probability(distances) == pytest.approx(expected, abs=0.02)


def test_votes_recover_a_known_curve_and_a_clean_record_is_no_certainty():
    rng = np.random.default_rng(0)
    signals = rng.normal(size=(20_000, 2))
    correct = rng.random(20_000) < expit(signals @ [2, -1] + 0.5)
    slopes = calibrate_votes(Votes(correct.astype(float), signals)).slopes
    assert slopes == pytest.approx([2, -1, 0.5], abs=0.1)
    intercept = calibrate_votes(Votes(np.ones(18), np.zeros((18, 2)))).slopes[-1]
    assert expit(intercept) == pytest.approx(19 / 20, abs=1e-3)


def test_intervals_cover_nine_in_ten_fresh_errors_of_each_target():
    rng = np.random.default_rng(0)
    spreads = rng.uniform(0.5, 2, (10_000, 2))
    errors = rng.standard_t(4, (10_000, 2)) * spreads
    units = np.array([1, 100])
    confidence = calibrate_residuals(Residuals(errors[:5000], spreads[:5000]), units)
    ratios = errors[5000:] * units / (spreads[5000:] * units + confidence.floors)
    covered = (ratios >= confidence.lows) & (ratios <= confidence.highs)
    assert covered.mean(axis=0) == pytest.approx([0.9, 0.9], abs=0.02)

import numpy as np
import pytest

from bsse.model.drift import Moments, drift_warnings
from bsse.model.scaling import fit_scaler

KINDS = ["standard", "shared", "quantile"]


def rows(n=1000, width=3):
    return np.random.default_rng(0).normal(size=(n, width))


@pytest.mark.parametrize("kind", ["standard", "quantile"])
def test_units_do_not_matter(kind):
    plain = rows()
    converted = plain * [1e-200, 1e200, 1] + [0, 0, 1e9]
    scaled = fit_scaler(converted, kind).transform(converted)
    np.testing.assert_allclose(scaled, fit_scaler(plain, kind).transform(plain), atol=1e-3)
    np.testing.assert_allclose(scaled.std(axis=0), 1, atol=0.05)


def test_shared_scaling_keeps_the_columns_proportions():
    features = rows() * [1, 2, 4]
    spreads = fit_scaler(features, "shared").transform(features).std(axis=0)
    np.testing.assert_allclose(spreads / spreads[0], [1, 2, 4], rtol=0.1)


@pytest.mark.parametrize("kind", KINDS)
def test_a_few_wild_values_do_not_flatten_the_rest(kind):
    features = rows()
    features[:3, 0] = 1e30, -1e12, 1e6
    scaled = fit_scaler(features, kind).transform(features)
    assert np.abs(scaled).max() <= 64
    assert scaled[3:, 0].std() == pytest.approx(1, abs=0.1)


@pytest.mark.parametrize("kind", KINDS)
def test_constant_and_empty_columns_are_zero_and_a_rare_flag_is_not(kind):
    features = np.column_stack([np.full(1000, 0.1), np.full(1000, np.nan), np.arange(1000) == 7])
    scaler = fit_scaler(features, kind)
    assert not scaler.transform(features + np.array([5, 0, 0]))[:, :2].any()
    assert np.ptp(scaler.transform(features)[:, 2]) > 1


@pytest.mark.parametrize("kind", KINDS)
def test_a_missing_value_reads_as_the_median(kind):
    features = np.exp(rows(1001))
    scaler = fit_scaler(features, kind)
    missing, median = np.full((1, 3), np.nan), np.median(features, axis=0, keepdims=True)
    np.testing.assert_array_equal(scaler.transform(missing), scaler.transform(median))


def test_quantile_scaling_is_numpys_interpolation_standardised():
    features = np.exp(2 * rows()).round(1)  # skewed, with many ties
    scaler, asked = fit_scaler(features, "quantile"), np.vstack([features, 9 * rows()])
    ranks = np.transpose(list(map(np.interp, asked.T, scaler.knots, scaler.levels)))
    expected = (ranks - scaler.centre) * scaler.scale
    np.testing.assert_allclose(scaler.transform(asked), expected, atol=1e-4)


def test_rows_of_another_width_are_refused():
    with pytest.raises(ValueError, match="expected 3 features, found 4"):
        fit_scaler(rows(), "standard").transform(rows(width=4))


def test_moments_that_overflowed_in_a_released_index_are_passed_over():
    trained = Moments.model_validate_json('{"rows": 9, "mean": [1e298, 0], "spread": [null, 1]}')
    (warning,) = drift_warnings(trained, Moments(rows=99, mean=[0, 9], spread=[1, 1]), "ab")
    assert "'b' has mean 9" in warning

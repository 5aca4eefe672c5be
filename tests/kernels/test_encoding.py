import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from bsse.kernels.encoding import (
    all_within,
    interpolate,
    pack_bits,
    polynomial_values,
    rectify,
    sparse_product,
    standardise,
)
from bsse.kernels.hamming import make_metric
from bsse.model.exact import round_coefficients, round_weights
from tests.kernels.strategies import rngs, sizes


@given(rngs, sizes, sizes)
def test_a_few_rows_get_exactly_the_products_of_a_batch(rng, width, outputs):
    inputs = np.maximum(np.rint(rng.normal(0, 2**18, (3, width))) / 2**16, 0)
    coefficients = round_coefficients(rng.normal(size=(width, outputs)))
    np.testing.assert_equal(sparse_product(inputs, coefficients), inputs @ coefficients)


@given(rngs, sizes)
def test_bits_are_packed_lowest_first_and_a_tie_is_1(rng, n_bits):
    values, thresholds = rng.integers(0, 3, (5, n_bits)) * 1.0, rng.integers(0, 3, n_bits) * 1.0
    expected = np.packbits(values <= thresholds, 1, "little")
    np.testing.assert_equal(pack_bits(values, thresholds), expected)


@given(st.lists(st.floats(), min_size=1, max_size=3))
def test_a_gap_or_a_large_value_is_not_within_the_limit(row):
    assert all_within(np.array([row]), 1e9) == (np.abs(row) <= 1e9).all()


@given(rngs, sizes)
def test_rounded_weights_sum_exactly_and_hardly_move(rng, n_bits):
    weights = rng.lognormal(0, 3, n_bits)
    assert make_metric(round_weights(weights)).exact_sums
    np.testing.assert_allclose(round_weights(weights), weights, 0, 1e-15 * weights.sum())


def on_grid(values):
    return np.rint(values.clip(-64, 64) * 2**16) / 2**16


def with_gaps(rng, values):
    return np.where(rng.random(values.shape) < 0.2, np.nan, values)


@given(rngs, sizes)
def test_z_scores_fill_gaps_and_damp_their_tails(rng, width):
    features = with_gaps(rng, rng.standard_cauchy((9, width)) ** 3)
    fill, centre = rng.normal(size=(2, width))
    scale = rng.random(width)
    scores = (np.where(np.isnan(features), fill, features) - centre) * scale
    tails = np.sign(scores) * (2 + 2 * np.sqrt(np.maximum(np.abs(scores) - 3, 0)))
    expected = on_grid(np.where(np.abs(scores) > 4, tails, scores))
    np.testing.assert_equal(standardise(features, fill, centre, scale), expected)


@given(rngs, st.sampled_from([2, 3, 17]))
def test_interpolation_is_numpys_even_between_equal_knots(rng, n_knots):
    knots = np.sort(rng.integers(-5, 5, (4, n_knots))).astype(float)
    levels = np.tanh(knots / 3)
    features = with_gaps(rng, rng.integers(-14, 14, (30, 4)) / 2)
    fill = rng.normal(size=4)
    filled = np.where(np.isnan(features), fill, features)
    expected = np.transpose(list(map(np.interp, filled.T, knots, levels)))
    np.testing.assert_allclose(interpolate(features, fill, knots, levels), expected, atol=1e-6)


@given(rngs, sizes)
def test_rectified_values_are_on_the_grid(rng, n_units):
    values = rng.normal(0, 40, (5, n_units))
    bias = rng.normal(size=n_units)
    np.testing.assert_equal(rectify(values.copy(), bias), on_grid(np.maximum(values + bias, 0)))


@given(rngs, sizes, sizes)
def test_a_polynomial_sums_its_products_of_powers(rng, width, n_outputs):
    scaled = rng.normal(size=(5, width)).astype(np.float32)
    columns = rng.integers(width, size=(2, 8, n_outputs))
    powers = rng.integers(3, size=columns.shape)
    coefficients = rng.normal(size=(8, n_outputs))
    terms = (scaled.astype(float)[:, columns] ** powers).prod(axis=1) * coefficients
    values = polynomial_values(scaled, columns, powers, coefficients)
    np.testing.assert_allclose(values, terms.sum(axis=1), atol=1e-9)

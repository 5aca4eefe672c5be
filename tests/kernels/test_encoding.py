import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from bsse.kernels.encoding import all_within, pack_bits, sparse_product
from bsse.kernels.hamming import make_metric
from bsse.kernels.votes import heaviest_labels
from bsse.model.exact import round_coefficients, round_weights

seeds, sizes = st.integers(0, 99).map(np.random.default_rng), st.integers(1, 70)


@given(seeds, sizes, sizes)
def test_a_few_rows_get_exactly_the_products_of_a_batch(rng, width, outputs):
    inputs = np.maximum(np.rint(rng.normal(0, 2**18, (3, width))) / 2**16, 0)
    coefficients = round_coefficients(rng.normal(size=(width, outputs)))
    np.testing.assert_equal(sparse_product(inputs, coefficients), inputs @ coefficients)


@given(seeds, sizes)
def test_bits_are_packed_lowest_first_and_a_tie_is_1(rng, n_bits):
    values, thresholds = rng.integers(0, 3, (5, n_bits)) * 1.0, rng.integers(0, 3, n_bits) * 1.0
    expected = np.packbits(values <= thresholds, 1, "little")
    np.testing.assert_equal(pack_bits(values, thresholds), expected)


@given(st.lists(st.floats(), min_size=1, max_size=3))
def test_a_gap_or_a_large_value_is_not_within_the_limit(row):
    assert all_within(np.array([row]), 1e9) == (np.abs(row) <= 1e9).all()


@given(seeds, sizes)
def test_rounded_weights_sum_exactly_and_hardly_move(rng, n_bits):
    weights = rng.lognormal(0, 3, n_bits)
    assert make_metric(round_weights(weights)).exact_sums
    np.testing.assert_allclose(round_weights(weights), weights, 0, 1e-15 * weights.sum())


@given(seeds, sizes)
def test_the_heaviest_label_wins_and_a_tie_goes_to_the_smaller(rng, k):
    labels, weights = rng.integers(-1, 4, (20, k)), rng.integers(1, 3, (20, k)) * 1.0
    totals = ((labels[:, :, None] == np.arange(4)) * weights[:, :, None]).sum(axis=1)
    expected = np.where(totals.any(axis=1), totals.argmax(axis=1), -1)
    np.testing.assert_equal(heaviest_labels(labels, weights), expected)

"""The loops over training pairs: thresholds, soft bits and the loss of a weighted code."""

import numpy as np
from hypothesis import given

from bsse.kernels.pair_loss import add_byte_slopes, sum_byte_weights
from bsse.kernels.thresholds import add_cuts, add_rows, partner_sums, sweep_cuts
from tests.kernels.strategies import rngs, sizes


def weighted_pairs(rng, n_rows):
    return rng.integers(n_rows, size=(40, 2), dtype=np.uint32), rng.integers(-99, 99, 40)


def separated_weight(values, thresholds, pairs, weights):
    """(candidates, thresholds): the weight of the pairs whose rows get different bits."""
    bits = values[:, None] <= thresholds[:, None]
    return (bits[..., pairs[:, 0]] != bits[..., pairs[:, 1]]) @ weights


@given(rngs, sizes)
def test_a_histograms_running_sum_is_the_weight_that_each_edge_cuts(rng, n_rows):
    bins = rng.integers(9, size=(3, n_rows), dtype=np.uint8)
    pairs, weights = weighted_pairs(rng, n_rows)
    histogram = np.zeros((3, 9), np.int64)
    add_cuts(histogram, bins, pairs, weights)
    expected = separated_weight(bins, np.arange(9), pairs, weights)
    np.testing.assert_equal(histogram.cumsum(axis=1), expected)


@given(rngs, sizes)
def test_the_sweep_gives_the_weight_cut_above_each_row(rng, n_rows):
    order = rng.random((3, n_rows)).argsort()
    pairs, weights = weighted_pairs(rng, n_rows)
    expected = separated_weight(order.argsort(), np.arange(n_rows), pairs, weights)
    np.testing.assert_equal(sweep_cuts(order, pairs, weights.astype(float)), expected)


@given(rngs, sizes)
def test_rows_are_counted_and_weighed_by_bin(rng, n_rows):
    bins = rng.integers(9, size=(3, n_rows), dtype=np.uint8)
    weights = rng.integers(-99, 99, n_rows)
    counts, sums = np.zeros((2, 3, 9), np.int64)
    add_rows(counts, sums, bins, weights)
    np.testing.assert_equal(counts, [np.bincount(row, minlength=9) for row in bins])
    np.testing.assert_equal(sums, [np.bincount(row, weights, 9) for row in bins])


@given(rngs, sizes)
def test_the_pull_on_soft_bits_is_a_product_with_the_pairs_graph(rng, n_rows):
    soft_bits = rng.normal(size=(n_rows, 5))
    pairs, weights = weighted_pairs(rng, n_rows)
    graph = np.zeros((n_rows, n_rows))
    np.add.at(graph, tuple(pairs.T), weights)
    pulls = partner_sums(soft_bits, pairs, weights.astype(float))
    np.testing.assert_allclose(pulls, (graph + graph.T) @ soft_bits, atol=1e-9)


@given(rngs, sizes)
def test_byte_tables_are_read_and_added_to_by_each_pairs_differing_bits(rng, n_bytes):
    codes = rng.integers(256, size=(10, n_bytes), dtype=np.uint8)
    pairs, slopes = weighted_pairs(rng, len(codes))
    entries = np.arange(n_bytes), codes[pairs[:, 0]] ^ codes[pairs[:, 1]]
    table = rng.random((n_bytes, 256))
    np.testing.assert_allclose(sum_byte_weights(codes, pairs, table), table[entries].sum(axis=1))
    sums, expected = np.zeros((2, n_bytes, 256), np.int64)
    add_byte_slopes(sums, codes, pairs, slopes)
    np.add.at(expected, entries, slopes[:, None])
    np.testing.assert_equal(sums, expected)

"""Proposals and their rescoring, against plain NumPy."""

import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st

from bsse.kernels.encoding import GRID_STEPS, amplify, resize_rows
from bsse.kernels.hamming import as_words, first_copies, make_metric
from bsse.kernels.rescoring import (
    _LARGEST_STEP,
    _MEAN_STEP,
    distances_to,
    nearest_vectors,
    propose,
    unrounded_lookups,
)
from bsse.search.scan import pack_blocks
from tests.kernels.strategies import rngs, sizes
from tests.search import brute


def table_sums(lookups, codes):
    """(queries, rows). As in the scan, each word's even bytes and its odd ones stop at 255."""
    padded = as_words(codes).view(np.uint8)
    places = np.arange(padded.shape[1])
    by_byte = lookups.tables[:, places, padded & 15] + lookups.tables[:, places, 16 + (padded >> 4)]
    groups = by_byte.astype(int).reshape(*by_byte.shape[:2], padded.shape[1] // 8, 4, 2).sum(axis=3)
    return groups.clip(max=255).sum(axis=(2, 3))


@given(rngs, st.sampled_from([64, 130, 300]))
def test_a_differing_bit_costs_its_weight_times_the_querys_margin(rng, n_bits):
    margins, weights = rng.normal(size=(3, n_bits)), rng.uniform(0.5, 1, n_bits)
    differs = rng.random((200, n_bits)) < rng.uniform(0, 0.3, (200, 1))
    differs[0] = False
    lookups = unrounded_lookups(margins, make_metric(weights).weights)
    shares = table_sums(lookups, brute.pack((margins[0] <= 0) ^ differs))[0] / lookups.totals[0]
    sizes = np.abs(margins[0]) * weights
    sizes = sizes.clip(max=sizes.mean() * _LARGEST_STEP / _MEAN_STEP)  # as a table must
    np.testing.assert_allclose(shares, differs @ sizes / sizes.sum(), atol=0.02)
    assert shares[0] == 0


@settings(max_examples=100)
@given(brute.awkward_cases(), rngs, st.sampled_from([1, 3, 50, 1000]))
def test_the_proposals_are_the_nearest_rows_of_the_probed_cells(case, rng, depth):
    codes, queries, weights = case
    words, metric = as_words(codes), make_metric(weights)
    homes = rng.integers(3, size=len(codes))[first_copies(words)]
    blocks, cell_starts = pack_blocks(words, homes, 3)
    cells = np.argsort(rng.random((len(queries), 3)), axis=1)[:, :2].astype(np.int32, order="C")
    lookups = unrounded_lookups(rng.normal(size=(len(queries), len(weights))), metric.weights)
    found = propose(blocks, cell_starts, lookups, cells, depth)
    distances = distances_to(blocks.lanes, metric, as_words(queries), found.positions)
    true_distances = brute.all_distances(queries, codes, weights)
    for query, sums in enumerate(table_sums(lookups, codes)):
        probed, rows = np.isin(homes, cells[query]), found.rows[query][found.rows[query] >= 0]
        assert probed[rows].all() and len(set(rows)) == len(rows)
        expected = np.sort(sums[probed])[:depth]
        np.testing.assert_equal((sums[rows], found.sums[query, : len(rows)]), (expected, expected))
        np.testing.assert_equal(distances[query, : len(rows)], true_distances[query, rows])


def test_proposals_that_keep_improving_overflow_no_buffer():
    bits = np.random.default_rng(0).random((5000, 128)) < np.linspace(0.5, 0, 5000)[:, None]
    codes = brute.pack(bits)
    packed = pack_blocks(as_words(codes), np.zeros(5000, np.int64), 1)
    lookups = unrounded_lookups(np.ones((1, 128)), np.ones(128))
    found = propose(*packed, lookups, np.zeros((1, 1), np.int32), 200)
    np.testing.assert_equal(bits[found.rows[0]].sum(axis=1), np.sort(bits.sum(axis=1))[:200])


@given(rngs, sizes, sizes, sizes)
def test_proposed_vectors_are_ordered_by_their_distance_and_then_by_row(rng, width, depth, k):
    vectors = rng.integers(256, size=(20, width), dtype=np.uint8)[rng.integers(20, size=80)]
    steps, queries = rng.random(width, np.float32), 255 * rng.random((4, width), np.float32)
    rows = np.array([rng.permutation(80)[:depth] for _ in queries], np.int32)
    rows[0, depth // 2 :] = -1
    k = min(k, depth)
    distances, columns = nearest_vectors(vectors, steps, queries, rows, k)
    true = np.square((vectors[rows] - queries[:, None].astype(float)) * steps).sum(axis=2)
    true[rows < 0] = np.inf
    order = np.lexsort((rows, true))[:, :k]
    np.testing.assert_allclose(distances, np.take_along_axis(true, order, axis=1), rtol=1e-4)
    np.testing.assert_equal(columns[distances < np.inf], order[distances < np.inf])


@given(rngs, sizes)
def test_gains_multiply_columns(rng, width):
    values, gains = (
        rng.normal(size=(5, width)) * (np.arange(5) > 0)[:, None],
        50 * rng.random(width),
    )
    np.testing.assert_allclose(resize_rows(values, gains, 0.0), values * gains, rtol=1e-6)
    lengths = np.linalg.norm(values * gains, axis=1, keepdims=True).clip(1e-300)
    np.testing.assert_allclose(resize_rows(values, gains, 2.0), 2 * values * gains / lengths, 1e-6)
    single = values.astype(np.float32)
    on_grid = np.rint((single * gains).clip(-64, 64) * GRID_STEPS) / GRID_STEPS
    np.testing.assert_equal(amplify(single, gains), on_grid)

import os
import subprocess
import sys

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from llvmlite.binding import get_host_cpu_features

from bsse.errors import InputError
from bsse.kernels.hamming import as_words, make_metric
from bsse.search.scan import CodeIndex, nearest, pack_blocks, positions_within, to_lanes
from tests.search import brute


@settings(max_examples=150)
@given(brute.awkward_cases(), st.sampled_from([1, 10, 1000]), st.sampled_from([1, 3]))
def test_nearest_rows_equal_brute_force(case, k, threads):
    codes, queries, weights = case
    result = CodeIndex(codes, weights).search(queries, k, threads)
    np.testing.assert_equal(result, brute.nearest(queries, codes, weights, k))


@settings(max_examples=100)
@given(brute.awkward_cases(), st.floats(0, 1), st.sampled_from([1, 3]))
def test_rows_within_a_radius_equal_brute_force(case, quantile, threads):
    codes, queries, weights = case
    distances, rows = brute.nearest(queries, codes, weights, len(codes))
    radius = np.quantile(np.append(distances, 0), quantile, method="lower")
    near = distances <= radius
    result = CodeIndex(codes, weights).search_radius(queries, radius, threads)
    np.testing.assert_equal(
        result, (np.append(0, near.sum(1).cumsum()), distances[near], rows[near])
    )


def test_the_lanes_that_pad_a_cell_hide_no_row():
    """They hold zeros, which are nearer to this query than any row is."""
    codes = np.random.default_rng(0).integers(1, 256, (200, 8), np.uint8)
    query, weights = np.zeros((1, 8), np.uint8), np.ones(64)
    blocks, _ = pack_blocks(as_words(codes), np.arange(200) % 20, 20)
    found = nearest(blocks, make_metric(weights), as_words(query), 10)
    np.testing.assert_equal(found, brute.nearest(query, codes, weights, 10))


def test_a_heavy_bit_outweighs_two_light_ones():
    index = CodeIndex(brute.pack([[1, 0, 0], [0, 1, 1]]), [5, 1, 1])
    np.testing.assert_equal(index.search(brute.pack([[0, 0, 0]])), ([[2, 5]], [[1, 0]]))


@pytest.mark.parametrize("n_rows, n_bits", [(6000, 256), (40, 20_000)])
def test_many_rows_and_long_codes_without_weights(n_rows, n_bits):
    codes = brute.clustered_codes(np.random.default_rng(0), n_rows, n_bits)
    queries = np.vstack([codes[:3], ~codes[:2]])
    expected = brute.nearest(queries, codes, np.ones(n_bits), 40)
    np.testing.assert_equal(CodeIndex(codes).search(queries, 40), expected)


@pytest.mark.parametrize("decay", [0, 0.5, 1, 2])
def test_the_filter_loses_little_however_fast_the_weights_fall(decay):
    weights = 1 / np.arange(1, 1025) ** decay
    metric = CodeIndex(np.zeros((1, 128), np.uint8), weights).metric
    steps = metric.nibble_tables.view(np.uint8)[:, 0].reshape(16, -1).mean(axis=1) * 16
    assert 0.9 < steps @ metric.factors / metric.scale / (weights.sum() / 2) < 1 + 1e-9


def test_matches_that_overflow_the_buffer_all_arrive():
    codes = brute.clustered_codes(np.random.default_rng(0), 50, 64)
    words = as_words(codes)
    lanes = to_lanes(words, np.arange(50))
    spans = np.tile([0, 50], (50, 1))
    metric = make_metric(np.ones(64))
    batches = list(positions_within(lanes, metric, words, spans, np.inf, batch_pairs=10))
    queries, distances, rows = map(np.concatenate, zip(*batches, strict=True))
    assert len(batches) > 1 and sorted(50 * queries + rows) == list(range(2500))
    np.testing.assert_equal(
        distances, brute.all_distances(codes, codes, np.ones(64))[queries, rows]
    )


def test_an_empty_index_finds_nothing():
    index, query = CodeIndex(np.zeros((0, 2), np.uint8)), np.zeros((1, 2), np.uint8)
    assert index.search(query)[1].shape == (1, 0)
    assert index.search_radius(query, 3)[0].tolist() == [0, 0]


@pytest.mark.parametrize(
    "call, cause",
    [
        (lambda codes: CodeIndex(codes.astype(float)), "uint8"),
        (lambda codes: CodeIndex(codes, np.ones(8)), "9 to 16 weights"),
        (lambda codes: CodeIndex(codes, -np.ones(16)), "not negative"),
        (lambda codes: CodeIndex(codes, np.full(16, np.nan)), "finite"),
        (lambda codes: CodeIndex(codes).search(codes[:, :1]), "1 bytes each"),
        (lambda codes: CodeIndex(codes).search(codes, k=0), "k must"),
        (lambda codes: CodeIndex(codes).search(codes, threads=0), "threads must"),
        (lambda codes: CodeIndex(codes).search_radius(codes, np.nan), "radius must"),
    ],
)
def test_bad_input_is_named(call, cause):
    with pytest.raises(InputError, match=cause):
        call(np.zeros((3, 2), np.uint8))


@pytest.mark.parametrize("features", ["", "+avx2"])
@pytest.mark.slow
def test_the_scan_is_right_on_an_older_cpu(features):
    if features and not get_host_cpu_features().get("avx2"):
        pytest.skip("this CPU has no AVX2")
    script = """
import numpy as np
from bsse.kernels.rescoring import propose_among, unrounded_lookups
from bsse.search.scan import CodeIndex
from tests.search import brute
rng = np.random.default_rng(0)
codes = brute.clustered_codes(rng, 500, 104)
for weights in (rng.random(104), np.ones(104)):
    found = CodeIndex(codes, weights).search(codes[:5])
    np.testing.assert_equal(found, brute.nearest(codes[:5], codes, weights, 10))
index, signs = CodeIndex(codes), 1.0 - 2 * np.unpackbits(codes[:5], axis=1, bitorder="little")
proposed = propose_among(index.blocks, unrounded_lookups(signs, index.metric.weights), 10)
np.testing.assert_equal(proposed.sums, 9 * found[0])
"""
    environment = os.environ | {"NUMBA_CPU_NAME": "generic", "NUMBA_CPU_FEATURES": features}
    subprocess.run([sys.executable, "-c", script], env=environment, check=True)

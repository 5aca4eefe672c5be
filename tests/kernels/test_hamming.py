"""The helpers of the scans. `tests/search/` holds the scans themselves to brute force."""

import numpy as np
from hypothesis import given

from bsse.kernels.hamming import (
    as_words,
    empty_lanes,
    fill_lanes,
    first_copies,
    group_order,
    paired_distances,
)
from tests.kernels.strategies import rngs, sizes
from tests.search import brute


@given(brute.awkward_cases())
def test_paired_distances_are_summed_in_bit_order(case):
    codes, _, weights = case
    left, right = codes[:30], codes[::-1][:30]
    expected = brute.all_distances(left, right, weights).diagonal()
    np.testing.assert_equal(paired_distances(as_words(left), as_words(right), weights), expected)


@given(brute.awkward_cases())
def test_each_row_finds_the_first_with_its_code(case):
    codes = case[0]
    _, firsts, inverse = np.unique(codes, axis=0, return_index=True, return_inverse=True)
    np.testing.assert_equal(first_copies(as_words(codes)), firsts[inverse.ravel()])


@given(rngs, sizes, sizes)
def test_the_counting_sort_is_stable(rng, n_rows, n_groups):
    groups = rng.integers(n_groups, size=n_rows - 1)
    starts = np.append(0, np.bincount(groups, minlength=n_groups).cumsum())
    np.testing.assert_equal(group_order(groups, n_groups), (groups.argsort(kind="stable"), starts))


@given(rngs, sizes)
def test_a_block_is_32_codes_transposed(rng, n_bytes):
    words = as_words(rng.integers(256, size=(10, n_bytes), dtype=np.uint8))
    sources = rng.integers(-1, 10, 64)
    lanes = empty_lanes(2, words.shape[1])
    fill_lanes(lanes, words, sources)
    expected = np.where(sources[:, None] >= 0, words.view(np.uint8)[sources], 0)
    np.testing.assert_equal(lanes, expected.reshape(2, 32, -1).transpose(0, 2, 1))
    assert lanes.ctypes.data % 64 == 0

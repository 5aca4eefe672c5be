import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st

from bsse.kernels.hamming import as_words
from bsse.kernels.keys import make_keys, sort_entries
from tests.search import brute


@given(st.integers(1, 200), st.integers(0, 63), st.sampled_from([0, 1, 1100]))
def test_a_key_is_its_bits_in_the_order_given(n_bits, key_bits, n_rows):
    rng = np.random.default_rng(n_bits)
    codes, bits = brute.clustered_codes(rng, n_rows, n_bits), rng.permutation(n_bits)[:key_bits]
    np.testing.assert_equal(make_keys(as_words(codes), bits), brute.keys(codes, bits))


@settings(max_examples=100)
@given(
    st.sampled_from([0, 3, 11, 30, 42, 50, 63]),
    st.sampled_from([0, 1, 512, 700]),
    st.sampled_from([1, 7, 8, 4096]),
)
def test_entries_sort_by_shard_then_key_then_position(key_bits, n_rows, shards):
    rng = np.random.default_rng(key_bits)
    keys = rng.choice(rng.integers(2**key_bits, size=300), n_rows)
    order = sorted(range(n_rows), key=lambda row: (keys[row] % shards, keys[row]))
    starts = np.append(0, np.bincount(keys % shards, minlength=shards).cumsum())
    np.testing.assert_equal(sort_entries(keys.copy(), shards), (keys[order], order, starts))

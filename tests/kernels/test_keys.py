import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st

from bsse.kernels.hamming import as_words
from bsse.kernels.keys import (
    choose_key,
    digest_entries,
    hash_values,
    make_keys,
    share_a_key,
    sort_entries,
)
from tests.kernels.strategies import rngs, sizes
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


@given(rngs, st.integers(0, 3))
def test_codes_share_a_key_if_they_agree_under_any_mask(rng, n_masks):
    left, right = rng.integers(8, size=(2, 20, 2), dtype=np.uint64)
    masks = rng.integers(8, size=(n_masks, 2), dtype=np.uint64)
    lefts, rights = rng.integers(20, size=(2, 50))
    differing = (left[lefts] ^ right[rights])[:, None] & masks
    expected = (differing == 0).all(axis=2).any(axis=1)
    np.testing.assert_equal(share_a_key(left, lefts, right, rights, masks), expected)


@given(rngs, st.integers(1, 8))
def test_each_bit_of_a_key_loses_the_fewest_near_pairs_for_the_far_ones(rng, length):
    near, far = rng.random((2, 12, 192)) < rng.uniform(0.5, 1, (2, 12, 1))
    wanted = rng.random(192) < 0.8
    priors = np.array([near.mean(axis=1), far.mean(axis=1)])

    def log_share(agrees, colliding, prior):
        return np.log((agrees[:, colliding].sum(axis=1) + 16 * prior) / (colliding.sum() + 16))

    expected = []
    for _ in range(length):
        near_loss = 0.01 - log_share(near, wanted & near[expected].all(axis=0), priors[0])
        far_loss = 1e-6 - log_share(far, far[expected].all(axis=0), priors[1])
        costs = near_loss / far_loss
        costs[expected] = np.inf
        expected.append(costs.argmin())
    sets = [np.packbits(flags, axis=-1).view(np.uint64) for flags in (near, wanted, far)]
    assert choose_key(*sets, priors, np.tile(np.arange(12), (length, 1))).tolist() == expected


def mix(values):
    return (values ^ values >> np.uint64(32)) * np.uint64(0x9E3779B97F4A7C15)


@given(st.lists(st.binary(max_size=9), max_size=5))
def test_a_hash_mixes_in_one_byte_after_another(texts):
    content = np.frombuffer(b"".join(texts), np.uint8).copy()
    hashes = hash_values(content, np.cumsum([0, *map(len, texts)]))
    for text, value in zip(texts, hashes, strict=True):
        expected = np.ones(1, np.uint64)
        for byte in text:
            expected = mix(expected + np.uint64(byte))
        assert value == expected[0]


@given(rngs, sizes)
def test_the_sum_of_digests_notices_two_entries_that_swap_their_keys(rng, n_entries):
    keys = rng.permutation(n_entries + 1)
    hashes = rng.integers(2**64, size=len(keys), dtype=np.uint64)
    digests = digest_entries(keys, hashes)
    np.testing.assert_equal(digests, mix(mix(mix(keys.astype(np.uint64) + 1) + hashes)))
    keys[[0, 1]] = keys[[1, 0]]
    assert digest_entries(keys, hashes).sum() != digests.sum()

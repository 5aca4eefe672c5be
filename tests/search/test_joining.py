import tempfile
from unittest.mock import patch

import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st

from bsse.search.joining import Joiner, Tile, split_tile
from tests.search import brute
from tests.storage.stores import store_codes


@settings(max_examples=60)
@given(brute.awkward_cases(), st.booleans(), st.sampled_from([0, 2, 63]), st.floats(0, 1))
def test_pairs_equal_brute_force_among_rows_that_share_a_bucket(case, inside, key_bits, quantile):
    codes, others, weights = case
    right = codes[:150]
    left, n_bits = right if inside else others, len(weights)
    rng = np.random.default_rng(0)
    keys = [rng.permutation(n_bits)[:key_bits].tolist() for _ in range(3)]
    differing = np.unpackbits(left[:, None] ^ right, axis=2, bitorder="little")
    shared = sum(~differing[..., key].any(axis=2) for key in keys)
    shared = np.triu(shared, 1) if inside else shared
    distances = brute.all_distances(left, right, weights)
    radius = np.quantile(np.append(distances, 0), quantile, method="lower")

    found, candidates = [], 0
    with tempfile.TemporaryDirectory() as path, patch("bsse.storage.codes._SPAN_ROWS", 80):
        left_store = None if inside else store_codes(f"{path}/left", left, n_bits)[0]
        joiner = Joiner(left_store, store_codes(path, right, n_bits)[0], weights, radius, keys, 3)
        for tile in joiner.tiles():
            counts = joiner.count(tile)
            candidates += counts.sum()
            for share in split_tile(tile, counts, 5000):
                for lefts, near, rights in joiner.pairs(share):
                    found += zip(
                        lefts + tile.left.start, rights + tile.right.start, near, strict=True
                    )
    expected = [
        (a, b, distances[a, b]) for a, b in np.argwhere((shared > 0) & (distances <= radius))
    ]
    assert sorted(found) == expected
    assert candidates == shared.sum()


def test_light_shards_share_a_task_and_a_hot_one_is_split():
    shares = split_tile(Tile(range(9), range(9), True), np.array([4, 25, 0, 5, 3]), 10)
    assert [(share.shards, share.stripe, share.stripes) for share in shares] == [
        *[((1,), stripe, 3) for stripe in range(3)],
        ((0, 3), 0, 1),
        ((4,), 0, 1),
    ]

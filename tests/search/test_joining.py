import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from bsse.kernels.hamming import as_words
from bsse.linkage.clustering.components import Components
from bsse.search.bucket_pairs import BucketPairs
from bsse.search.tuning.radius import CodeSample, KeyChooser, NearPairs
from tests.search import brute


@settings(max_examples=60)
@given(brute.awkward_cases(), st.booleans(), st.sampled_from([0, 2, 63]), st.floats(0, 1))
def test_pairs_equal_brute_force_among_rows_that_share_a_bucket(case, inside, key_bits, quantile):
    codes, others, weights = case
    right = codes[:150]
    left = right if inside else others
    rng = np.random.default_rng(0)
    keys = [rng.permutation(len(weights))[:key_bits].tolist() for _ in range(3)]
    differing = np.unpackbits(left[:, None] ^ right, axis=2, bitorder="little")
    shared = sum(~differing[..., key].any(axis=2) for key in keys)
    shared = np.triu(shared, 1) if inside else shared
    distances = brute.all_distances(left, right, weights)
    radius = np.quantile(np.append(distances, 0), quantile, method="lower")

    matches = []
    count = 0
    for table, bits in enumerate(keys):
        candidates = BucketPairs.of(None if inside else as_words(left), as_words(right), bits)
        count += candidates.count
        for stripe in range(2):
            for lefts, near, rights in candidates.stripe(stripe, 2).within(
                weights, radius, keys[:table]
            ):
                matches += zip(lefts, rights, near, strict=True)
    pairs = np.argwhere((shared > 0) & (distances <= radius))
    assert sorted(matches) == [(a, b, distances[a, b]) for a, b in pairs]
    assert count == shared.sum()


@settings(max_examples=100)
@given(st.integers(0, 999), st.integers(0, 70), st.integers(1, 60))
def test_components_equal_scipys_however_the_rows_are_cut(seed, n_pairs, span):
    pairs = np.random.default_rng(seed).integers(60, size=(n_pairs, 2))
    _, groups = connected_components(coo_array((np.ones(n_pairs), tuple(pairs.T)), (60, 60)))
    _, firsts, sizes = np.unique(groups, return_index=True, return_counts=True)
    components = Components([range(at, min(at + span, 60)) for at in range(0, 60, span)])
    numbers = np.concatenate([*components.numbers(np.array_split(pairs, 3))])
    assert numbers.tolist() == firsts[groups].tolist()
    assert (components.count, components.largest) == (len(sizes), sizes.max())


def test_a_wide_radius_is_sized_up_from_part_of_the_rows():
    codes = np.random.default_rng(0).integers(256, size=(20_000, 2), dtype=np.uint8)
    queries = CodeSample(np.arange(500), as_words(codes[:500]), len(codes))
    halves = [
        NearPairs.find(queries, rows, as_words(codes[rows]), np.ones(16), 9, True)
        for rows in (range(15_000), range(15_000, 20_000))
    ]
    near = NearPairs.merged(halves)
    true = (brute.all_distances(codes[:500], codes, np.ones(16)) <= 9).sum()
    assert 0 < abs(near.total / (true - 500) - 1) < 0.01
    assert np.bitwise_count(near.differing).max() == 9


def test_keys_grow_with_the_rows_and_reach_the_recall_where_the_sample_has_no_pairs():
    rng = np.random.default_rng(0)
    words = rng.integers(2**64, size=(20_000, 2), dtype=np.uint64)
    none = np.zeros(0, int)
    small, large = (
        KeyChooser(
            None,
            CodeSample(np.arange(20_000), words, n_rows),
            NearPairs(none, words[:0], 0),
            np.ones(128),
            10,
        ).cheapest(0.95)
        for n_rows in (10**5, 10**9)
    )
    assert len(large.keys[0]) >= len(small.keys[0]) + 8
    flips = np.argsort(rng.random((5000, 128))) < 10
    for chosen in (small, large):
        recall = np.any([~flips[:, key].any(axis=1) for key in chosen.keys], axis=0).mean()
        assert recall > 0.945 and abs(recall - chosen.recall) < 0.015

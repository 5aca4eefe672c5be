import numpy as np
import pytest

from bsse.execution.runner import LocalRunner
from bsse.folder import Folder
from bsse.search.scan import CodeIndex
from bsse.search.tuning.ground_truth import find_ground_truth
from bsse.search.tuning.layout import tune_layout
from bsse.settings import BuildSettings
from bsse.storage.codes import CodeStore
from tests.search import brute
from tests.storage.stores import store_codes

NO_ROWS = np.zeros(0, np.int64)


def smooth_codes(rng, n_rows, n_bits=64):
    """The signs of random projections of points in 8 dimensions."""
    return brute.pack(rng.normal(size=(n_rows, 8)) @ rng.normal(size=(8, n_bits)) > 0)


def tune(path, codes, n_bits=64, held_out=NO_ROWS, **settings):
    store, _ = store_codes(path, codes, n_bits)
    return tune_layout(store, np.ones(n_bits), BuildSettings(**settings), held_out, LocalRunner())


def measure(layout, queries, codes):
    """The recall and the share of rows touched, by brute force."""
    shared = np.zeros((len(queries), len(codes)), bool)
    for key in layout.keys:
        shared |= brute.keys(queries, key)[:, None] == brute.keys(codes, key)
    distances, rows = CodeIndex(codes).search(queries, 200)
    hits = np.take_along_axis(shared, rows, axis=1) & (distances <= distances[:, 9:10])
    return np.minimum(hits.sum(axis=1), 10).mean() / 10, shared.mean()


@pytest.mark.parametrize("recall", [0.7, 0.95])
def test_fresh_queries_get_the_recall_and_cost_that_were_stored(tmp_path, recall):
    codes = smooth_codes(np.random.default_rng(0), 11_000)
    layout = tune(tmp_path, codes[1000:], recall=recall)
    measured, touched = measure(layout, codes[:1000], codes[1000:])
    assert layout.recall >= recall <= layout.cells.recall
    assert recall - 0.02 <= measured == pytest.approx(layout.recall, abs=0.04)
    assert 0.15 > touched == pytest.approx(layout.touched, rel=0.2)
    assert sum(size.share for size in layout.bucket_sizes) == pytest.approx(1)
    counts = [
        np.unique(brute.keys(codes[1000:], key), return_counts=True)[1] for key in layout.keys
    ]
    assert layout.largest_bucket == max(map(max, counts))


def test_a_held_out_groups_own_rows_do_not_flatter_the_recall(tmp_path):
    distinct = smooth_codes(np.random.default_rng(1), 1500)
    codes = np.repeat(distinct[500:], 4, axis=0)
    layout = tune(tmp_path, codes, held_out=np.arange(800))
    assert measure(layout, distinct[:500], codes)[0] >= 0.93


def test_rows_with_many_copies_do_not_flatter_the_recall(tmp_path):
    distinct = smooth_codes(np.random.default_rng(4), 2600)
    codes = np.vstack([np.repeat(distinct[500:600], 180, axis=0), distinct[600:]])
    assert measure(tune(tmp_path, codes), distinct[:500], codes)[0] >= 0.93


def test_keys_avoid_constant_and_noisy_bits(tmp_path):
    rng = np.random.default_rng(2)
    useful = brute.clustered_codes(rng, 3000, 48, 100, 0.01)
    codes = np.hstack(
        [useful, np.zeros((3000, 1), np.uint8), rng.integers(256, size=(3000, 1), dtype=np.uint8)]
    )
    assert max(tune(tmp_path, codes, key_bits=8).keys[0]) < 48


def test_codes_too_short_for_any_key_share_one_bucket(tmp_path):
    layout = tune(tmp_path, brute.pack([[0]] * 3 + [[1]] * 9), n_bits=1)
    assert layout.keys == [[]] and layout.recall == layout.touched == 1


def test_an_override_that_misses_the_recall_stores_what_it_reaches(tmp_path):
    codes = smooth_codes(np.random.default_rng(3), 3000)
    layout = tune(tmp_path, codes, tables=1, key_bits=40)
    assert layout.recall < 0.5 and layout.target_recall == 0.95
    assert layout == tune(tmp_path, codes, tables=1, key_bits=40)


def test_neighbours_do_not_depend_on_the_split_even_if_a_whole_span_is_held_out(tmp_path):
    rng = np.random.default_rng(0)
    weights = np.ones(16)
    codes = rng.integers(0, 256, (40_000, 2), dtype=np.uint8)
    store = CodeStore(Folder.at(tmp_path), len(codes), 16, len(codes))
    store.codes.write_chunk(0, codes)
    for held_out in (np.arange(20_000), np.arange(0, 40_000, 50)):
        truth = find_ground_truth(store, weights, held_out, rng, LocalRunner())
        others = np.delete(codes, held_out, axis=0)
        distances, rows = CodeIndex(others, weights).search(truth.queries, 32)
        np.testing.assert_array_equal(truth.distances, distances)
        np.testing.assert_array_equal(truth.neighbours, others[rows])

from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from bsse.errors import DamagedIndexError, InputError
from bsse.folder import Folder
from bsse.indexing.tables import write_tables
from bsse.kernels.hamming import as_words
from bsse.search import cells
from bsse.search.cells import CellSearch
from bsse.search.scan import CodeIndex, pack_blocks, probe
from tests.search import brute
from tests.storage.stores import index_codes, store_codes

WEIGHTS = np.random.default_rng(0).uniform(0.3, 1, 61)
ALL_CODES = brute.clustered_codes(np.random.default_rng(1), 20_040, 61, 300, 0.08)
CODES, QUERIES = ALL_CODES[40:], ALL_CODES[:40]


@pytest.fixture(scope="module")
def stored(runner, tmp_path_factory):
    """The arguments of a CellSearch, whose cells are spread over several files."""
    path = tmp_path_factory.mktemp("cells")
    layout = index_codes(runner, path, CODES, WEIGHTS, tables=1, key_bits=4).manifest.tables
    update = {"rows": 0, "cells": layout.cells.model_copy(update={"shards": 3})}
    store, _ = store_codes(path / "sharded", CODES, 61, np.arange(len(CODES)) + 100)
    layout = layout.model_copy(update=update)
    layout, _ = write_tables(runner, store, Folder.at(path / "work"), layout, WEIGHTS)
    return store.folder, layout, WEIGHTS


def probing_search(stored, cache_bytes=cells.CACHE_BYTES):
    """A search that probes cells, although so few rows would be quicker to scan."""
    return CellSearch(*stored, cache_bytes, probe_overhead_rows=0)


@settings(max_examples=100)
@given(brute.awkward_cases(), st.sampled_from([1, 10, 1000]), st.sampled_from([0, 0.5, 2]))
def test_probed_rows_are_ranked_as_brute_force_ranks_them(case, k, margin):
    codes, queries, weights = case
    k = min(k, len(codes))
    centroids = CodeIndex(np.unique(codes[:40], axis=0), weights)
    homes = centroids.nearest_rows(codes)
    packed = pack_blocks(as_words(codes), homes, len(centroids))
    distances, rows = probe(*packed, centroids, margin, as_words(queries), k)

    true = brute.all_distances(queries, codes, weights)
    centroid_distances = brute.all_distances(queries, np.unique(codes[:40], axis=0), weights)
    for query, result in enumerate(rows):
        probed = (
            centroid_distances[query, homes]
            <= centroid_distances[query].min() + margin * distances[query, -1]
        )
        candidates = np.union1d(np.flatnonzero(probed | (margin == 2)), result)
        best = candidates[np.argsort(true[query, candidates], kind="stable")[:k]]
        np.testing.assert_equal((distances[query], result), (true[query, best], best))


@pytest.mark.parametrize("k", [1, 10, 300])
def test_reading_for_one_query_gives_the_answer_of_a_loaded_index(stored, k):
    together = probing_search(stored).nearest(QUERIES, k)
    assert len(together) == k * len(QUERIES)
    assert probing_search(stored, cache_bytes=158 * 19_999).nearest(QUERIES, k) == together


def test_one_query_reads_a_small_part_of_the_cells(stored, monkeypatch):
    sizes = []
    read_range = Folder.read_range

    def counted(folder, name, start, stop):
        sizes.append(stop - start)
        return read_range(folder, name, start, stop)

    monkeypatch.setattr(Folder, "read_range", counted)
    probing_search(stored).nearest(QUERIES[:1], 10)
    total = sum(path.stat().st_size for path in Path(stored[0].url).glob("cells/*/*"))
    assert 0 < sum(sizes) < total / 4


@pytest.mark.parametrize("cache_bytes", [0, cells.CACHE_BYTES])
def test_exact_searches_equal_brute_force_whatever_fits_in_memory(stored, cache_bytes):
    distances, rows = brute.nearest(QUERIES[:4], CODES, WEIGHTS, len(CODES))
    smaller = set()
    for radius in [0, 3, 6, 15]:
        result = probing_search(stored, cache_bytes).within(QUERIES[:4], radius)
        np.testing.assert_equal(np.array(result["id"]), rows[distances <= radius] + 100)
        pairs = set(zip(result["query"].to_pylist(), result["row"].to_pylist(), strict=True))
        assert smaller <= pairs
        smaller = pairs
    result = probing_search(stored, cache_bytes).nearest(QUERIES[:4], 30, exact=True)
    np.testing.assert_equal(np.array(result["row"]), rows[:, :30].ravel())
    np.testing.assert_equal(np.array(result["distance"]), distances[:, :30].ravel())


def test_no_queries_and_too_large_a_k(stored):
    search = probing_search(stored)
    assert search.nearest(QUERIES[:0], 10).column_names == ["query", "distance", "row", "id"]
    assert len(search.within(QUERIES[:0], 1)) == 0
    assert len(search.nearest(QUERIES[:1], 10**9)) == len(CODES)


def test_a_radius_that_matches_too_much_is_refused(stored):
    with pytest.raises(InputError, match="too many rows"):
        probing_search(stored, cache_bytes=0).within(QUERIES[:1], 100, limit=len(CODES) - 1)


def test_damage_anywhere_in_a_file_is_an_error(stored):
    path = Path(stored[0].path(stored[1].cell_parts[0].path))
    whole = path.read_bytes()
    places = [0, 9, 17, *np.random.default_rng(0).integers(len(whole), size=10), len(whole) - 1]
    damaged = [whole[:at] + bytes([whole[at] ^ 1]) + whole[at + 1 :] for at in places]
    first_cell_emptied = 2 * whole[:8] + whole[16:]
    try:
        for content in [*damaged, first_cell_emptied, whole[:-1], b"", None]:
            path.unlink() if content is None else path.write_bytes(content)
            with pytest.raises(DamagedIndexError, match=path.name):
                probing_search(stored).nearest(QUERIES, 10, exact=True)
    finally:
        path.write_bytes(whole)

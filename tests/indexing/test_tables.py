from dataclasses import replace
from pathlib import Path

import duckdb
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from bsse.folder import Folder
from bsse.indexing.tables import TableLimits, extend_tables, plan_tables, write_tables
from bsse.search.cells import CellSearch
from bsse.settings import BuildSettings
from bsse.storage.buckets import bucket_file_without
from bsse.storage.codes import parquet_bytes, parquet_table
from bsse.storage.verify import check_tables
from tests.search import brute
from tests.storage.stores import as_version, index_codes, store_codes

WEIGHTS = np.linspace(1, 0.5, 70)
CODES = brute.clustered_codes(np.random.default_rng(0), 5000, 70)
TEXT_IDS = [f"{row:05d}'é" for row in range(len(CODES))]


def assert_tables_hold(version, codes, ids):
    """Read by DuckDB and pyarrow alone."""
    layout = version.manifest.tables
    folder = Path(version.folder.url)
    expected = [
        (table, bucket, name, bucket % layout.shards)
        for table, key in enumerate(layout.keys)
        for bucket, name in zip(brute.keys(codes, key).tolist(), ids, strict=True)
    ]
    query = "SELECT table_id, bucket, id, shard FROM read_parquet(?)"
    result = duckdb.execute(query, [f"{folder}/buckets/*/*"]).fetchall()
    assert sorted(result) == sorted(expected)
    for path in folder.glob("buckets/*/*"):
        entries = pq.ParquetFile(path).read()
        assert entries.schema.types[:2] == [pa.int16(), pa.int64()]
        assert entries == entries.sort_by([("table_id", "ascending"), ("bucket", "ascending")])
    assert check_tables(version) == []


@pytest.mark.parametrize(
    "n_rows, ids, settings",
    [
        (5000, range(-7, 4993), {}),
        (3000, TEXT_IDS, {"tables": 3, "key_bits": 63, "shards": 5}),
        (2, TEXT_IDS, {"shards": 11}),
        (1, [2**62 + 1], {}),
    ],
)
def test_every_row_is_once_in_every_table(runner, tmp_path, n_rows, ids, settings):
    ids = list(ids[:n_rows])
    version = index_codes(runner, tmp_path, CODES[:n_rows], WEIGHTS, ids, **settings)
    assert_tables_hold(version, CODES[:n_rows], ids)
    assert {name: getattr(version.manifest.tables, name) for name in settings} == settings


def test_many_runs_are_merged_and_a_rerun_writes_the_same_files(runner, tmp_path):
    store, files = store_codes(tmp_path / "version", CODES, len(WEIGHTS))
    store = replace(store, span_rows=2000)
    limits = TableLimits(run_bytes=24 * 2000, merged_bytes=24 * 6000)

    def write():
        layout = plan_tables(runner, store, WEIGHTS, BuildSettings(bits=len(WEIGHTS), tables=8))
        work = Folder.at(tmp_path / "work")
        layout, written = write_tables(runner, store, work, layout, WEIGHTS, limits)
        return as_version(store, WEIGHTS, layout, files | written)

    first, second = write(), write()
    assert first.manifest.files == second.manifest.files
    entries = [part.entries for part in first.manifest.tables.bucket_parts]
    assert len(entries) < 24 and max(entries) <= 6000
    assert_tables_hold(first, CODES, range(len(CODES)))


def test_appends_link_old_files_and_merge_them_when_they_are_many(runner, tmp_path):
    limits = TableLimits(max_small_files=2)
    version = index_codes(runner, tmp_path, CODES[:4500], WEIGHTS, TEXT_IDS[:4500], tables=2)
    for n_rows, files_in_a_shard in [(4501, 2), (4800, 1), (5000, 2)]:
        old = version
        path = tmp_path / str(n_rows)
        store, files = store_codes(path, CODES[:n_rows], 70, TEXT_IDS[:n_rows])
        layout, written = extend_tables(
            runner, old, store, Folder.at(path / "work"), WEIGHTS, limits=limits
        )
        version = as_version(store, WEIGHTS, layout, files | written)
        assert len(layout.cell_parts) == files_in_a_shard
        assert len(layout.bucket_parts) == files_in_a_shard * layout.shards
        name = old.manifest.tables.bucket_parts[0].path
        assert (path / name).samefile(old.folder.path(name)) == (files_in_a_shard == 2)
        assert_tables_hold(version, CODES[:n_rows], TEXT_IDS[:n_rows])
        result = CellSearch(store.folder, layout, WEIGHTS).nearest(CODES[-3:], 5)
        _, rows = brute.nearest(CODES[-3:], CODES[:n_rows], WEIGHTS, 5)
        assert result["id"].to_pylist() == [TEXT_IDS[row] for row in rows.ravel()]
        assert check_tables(old) == []


@pytest.mark.parametrize(
    "change, problem",
    [
        (lambda entries: entries[1:], "table 0 of buckets/ does not match"),
        (lambda entries: pa.concat_tables([entries, entries[-1:]]), "table 1 of buckets/"),
        (lambda entries: entries.set_column(2, "id", entries["id"][::-1]), "does not match"),
        (lambda entries: entries[::-1], "not sorted"),
    ],
)
def test_wrong_entries_are_found_even_with_a_right_checksum(runner, tmp_path, change, problem):
    version = index_codes(
        runner, tmp_path, CODES[:300], WEIGHTS, TEXT_IDS[:300], tables=2, key_bits=8
    )
    name = max(version.manifest.tables.bucket_parts, key=lambda part: part.entries).path
    entries = change(pq.ParquetFile(version.folder.path(name)).read())
    version.manifest.files[name] = version.folder.write(name, parquet_bytes(entries))
    assert problem in check_tables(version)[0]


def test_cells_that_hold_other_codes_are_found(runner, tmp_path):
    version = index_codes(runner, tmp_path, CODES[:300], WEIGHTS)
    _, files = store_codes(version.folder.url, CODES[1:301], 70)
    version.manifest.files.update(files)
    assert "cells/ does not match the codes" in check_tables(version)


def test_entries_in_another_shards_file_are_found(runner, tmp_path):
    version = index_codes(runner, tmp_path, CODES[:300], WEIGHTS, tables=2, key_bits=8, shards=2)
    names = [part.path for part in version.manifest.tables.bucket_parts]
    for name, content in zip(names[::-1], list(map(version.read, names)), strict=True):
        version.manifest.files[name] = version.folder.write(name, content)
    assert "belong elsewhere" in check_tables(version)[0]


def test_a_file_of_several_row_groups_loses_only_the_named_ids_and_must_be_sorted_throughout(
    runner, tmp_path
):
    options = {"tables": 16, "key_bits": 8, "shards": 1}
    version = index_codes(runner, tmp_path, CODES, WEIGHTS, **options)
    (name,) = (part.path for part in version.manifest.tables.bucket_parts)
    entries = parquet_table(version.read(name))
    gone = pa.array(range(0, 5000, 7))
    assert pq.ParquetFile(version.folder.path(name)).num_row_groups > 1
    kept = parquet_table(bucket_file_without(version.read(name), gone).content)
    assert kept == entries.filter(np.array(entries["id"]) % 7 != 0)
    turned = pa.concat_tables([entries[-(2**16) :], entries[: -(2**16)]])  # at a batch's end
    version.manifest.files[name] = version.folder.write(name, parquet_bytes(turned))
    assert "not sorted" in check_tables(version)[0]

"""The Parquet files of the bucket tables and the blocks, which SQL engines read.

An entry is a `table_id`, a `bucket` (the row's key in that table) and the row's `id`. Each file is
sorted by table and bucket, and holds only buckets of one shard.
"""

import zlib
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import partial

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from bsse.kernels.hamming import as_words, group_order
from bsse.kernels.keys import make_many_keys, sort_entries
from bsse.kernels.predicates import NO_KEY
from bsse.storage.codes import parquet_table
from bsse.storage.layout import ShardFile

_ROW_GROUP = 1 << 16  # Smaller groups let a reader skip more, but add more metadata.
_MIN_ROW_GROUP = _ROW_GROUP // 4  # Fewer entries wait for the next table's, to share a group.
_DELTA_ENCODING = "DELTA_BINARY_PACKED"

_IdLookup = Callable[[pa.ChunkedArray], pa.Array | pa.ChunkedArray]
"""Gives the ids of the rows at some places."""

_SortedTable = tuple[int, np.ndarray, np.ndarray, np.ndarray]  # Its number, and `sort_entries`.


def bucket_files(
    codes: np.ndarray, ids: pa.ChunkedArray, keys: Mapping[int, Sequence[int]], shards: int
) -> Iterator[ShardFile]:
    """Make a file for each shard, with these rows' entries in the tables that `keys` lists."""
    tables = zip(keys, make_many_keys(as_words(codes), keys.values()), strict=True)
    sorted_tables = ((table, *sort_entries(unsorted, shards)) for table, unsorted in tables)
    return _shard_files(sorted_tables, ids, shards, checked=False)


def block_files(keys: np.ndarray, ids: pa.ChunkedArray, shards: int) -> Iterator[ShardFile]:
    """The same from (tables, rows) blocking keys. A row is in no table for which it has NO_KEY."""

    def sorted_table(table: int) -> _SortedTable:
        rows = np.flatnonzero(keys[table] != NO_KEY)
        buckets, places, starts = sort_entries(keys[table, rows], shards)
        return table, buckets, rows[places], starts

    return _shard_files(map(sorted_table, range(len(keys))), ids, shards, checked=True)


def _shard_files(
    tables: Iterable[_SortedTable], ids: pa.ChunkedArray, shards: int, checked: bool
) -> Iterator[ShardFile]:
    look_up_ids = _id_lookup(ids)
    writers = [_BucketWriter(look_up_ids, ids.type, checked) for _ in range(shards)]
    for table, buckets, places, starts in tables:
        entries = _entries(np.full(len(places), table, np.int16), buckets, places)
        for shard in np.flatnonzero(np.diff(starts)):
            writers[shard].add(entries[starts[shard] : starts[shard + 1]])
    return (writer.finish() for writer in writers)


def merge_bucket_files(contents: list[bytes], checked: bool = False) -> ShardFile:
    unsorted = pa.concat_tables(map(parquet_table, contents))
    buckets, places, _ = sort_entries(np.array(unsorted["bucket"]), 1)
    table_ids = unsorted["table_id"].to_numpy()[places]
    order, _ = group_order(table_ids.astype(np.int64), int(table_ids.max(initial=0)) + 1)
    writer = _BucketWriter(_id_lookup(unsorted["id"]), unsorted["id"].type, checked)
    writer.add(_entries(table_ids[order], buckets[order], places[order]))
    return writer.finish()


def bucket_file_without(content: bytes, ids: pa.Array, checked: bool = False) -> ShardFile | None:
    """Write a file again without the entries of these ids. Returns None if it has none."""
    stored = pq.ParquetFile(pa.BufferReader(content))
    if not stored.num_row_groups:
        return None
    is_removed = pc.is_in(stored.read(["id"], use_threads=False)["id"], ids)
    if not pc.any(is_removed).as_py():
        return None
    # These entries hold their ids already, so there is nothing to look up.
    writer = _BucketWriter(lambda stored_ids: stored_ids, ids.type, checked)
    start = 0
    for group in range(stored.num_row_groups):
        entries = stored.read_row_group(group, use_threads=False)
        writer.add(entries.filter(pc.invert(is_removed.slice(start, len(entries)))))
        start += len(entries)
    return writer.finish()


def footer_bytes(end: bytes | memoryview) -> int:
    """The size of a Parquet file's footer, from the file's last eight bytes, which it includes."""
    return int.from_bytes(end[-8:-4], "little") + 8


def _entries(table_ids: np.ndarray, buckets: np.ndarray, places: np.ndarray) -> pa.Table:
    return pa.table({"table_id": table_ids, "bucket": buckets, "place": places})


def _id_lookup(ids: pa.ChunkedArray) -> _IdLookup:
    """Ids that count up, as row numbers do, are computed, which is faster than looking them up."""
    whole = ids.combine_chunks()
    if len(whole) and pa.types.is_integer(whole.type) and (np.diff(whole) == 1).all():
        first = whole[0].as_py()
        return lambda places: pa.array(np.add(places.to_numpy(), first, dtype=np.int64))
    return partial(pc.take, whole)


class _BucketWriter:
    """Writes one file. It encodes entries as they come, so one table's memory serves the next.

    A `checked` file has checksums of its pages and its footer, for readers of only some row groups.
    """

    def __init__(self, look_up_ids: _IdLookup, id_type: pa.DataType, checked: bool) -> None:
        types = {"table_id": pa.int16(), "bucket": pa.int64(), "id": id_type}
        self._schema = pa.schema([pa.field(*column, nullable=False) for column in types.items()])
        self._look_up_ids, self._checked = look_up_ids, checked
        self._sink = pa.BufferOutputStream()
        self._pending: list[pa.Table] = []
        self._n_added = self._n_written = 0
        # Measured: packing differences is faster than compressing, and leaves little to compress.
        packs_ids = pa.types.is_integer(id_type)
        self._writer = pq.ParquetWriter(
            self._sink,
            self._schema,
            compression={
                "table_id": "zstd",
                "bucket": "none",
                "id": "none" if packs_ids else "zstd",
            },
            use_dictionary=False,
            column_encoding={
                "bucket": _DELTA_ENCODING,
                "id": _DELTA_ENCODING if packs_ids else "PLAIN",
            },
            write_statistics=["table_id", "bucket"],
            sorting_columns=[pq.SortingColumn(0), pq.SortingColumn(1)],
            write_batch_size=_ROW_GROUP,
            write_page_checksum=checked,
        )

    def add(self, entries: pa.Table) -> None:
        self._pending.append(entries)
        self._n_added += len(entries)
        if self._n_added - self._n_written >= _MIN_ROW_GROUP:
            self._flush()

    def finish(self) -> ShardFile:
        if self._pending:
            self._flush()
        self._writer.close()
        content = memoryview(self._sink.getvalue())
        footer_crc = zlib.crc32(content[-footer_bytes(content) :]) if self._checked else 0
        return ShardFile(content, self._n_written, footer_crc)

    def _flush(self) -> None:
        """Write the pending entries. Ids are looked up a row group at a time, as text is large."""
        entries = pa.concat_tables(self._pending, promote_options="permissive")
        self._pending = []
        for start in range(0, len(entries), _ROW_GROUP):
            table_ids, buckets, places = entries[start : start + _ROW_GROUP].columns
            columns = [table_ids, buckets.cast(pa.int64()), self._look_up_ids(places)]
            self._writer.write_table(pa.table(columns, schema=self._schema))
        self._n_written = self._n_added

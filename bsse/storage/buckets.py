"""The bucket tables' Parquet files, each sorted by table and bucket."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from bsse.kernels.hamming import as_words, group_order
from bsse.kernels.keys import make_many_keys, sort_entries
from bsse.storage.codes import parquet_table
from bsse.storage.layout import ShardFile

_ROW_GROUP = 1 << 16
_PACKED = "DELTA_BINARY_PACKED"

_Gather = Callable[[pa.ChunkedArray], pa.Array | pa.ChunkedArray]


def bucket_files(
    codes: np.ndarray, ids: pa.ChunkedArray, keys: Mapping[int, Sequence[int]], shards: int
) -> Iterator[ShardFile]:
    """One file for each shard, with these rows' entries in the tables that `keys` has bits for."""
    words, gather = as_words(codes), _id_gatherer(ids)
    writers = [_Writer(gather, ids.type) for _ in range(shards)]
    for table, unsorted in zip(keys, make_many_keys(words, keys.values()), strict=True):
        buckets, places, starts = sort_entries(unsorted, shards)
        entries = _entries(np.full(len(words), table, np.int16), buckets, places)
        for shard in np.flatnonzero(np.diff(starts)):
            writers[shard].add(entries[starts[shard] : starts[shard + 1]])
    return (writer.finish() for writer in writers)


def merge_bucket_files(contents: list[bytes]) -> ShardFile:
    unsorted = pa.concat_tables(map(parquet_table, contents))
    buckets, places, _ = sort_entries(np.array(unsorted["bucket"]), 1)
    table_ids = unsorted["table_id"].to_numpy()[places]
    order, _ = group_order(table_ids.astype(np.int64), int(table_ids.max(initial=0)) + 1)
    writer = _Writer(_id_gatherer(unsorted["id"]), unsorted["id"].type)
    writer.add(_entries(table_ids[order], buckets[order], places[order]))
    return writer.finish()


def bucket_file_without(content: bytes, ids: pa.Array) -> ShardFile | None:
    """None if it holds none of them."""
    stored = pq.ParquetFile(pa.BufferReader(content))
    held = (
        pc.is_in(stored.read(["id"], use_threads=False)["id"], ids)
        if stored.num_row_groups
        else None
    )
    if held is None or not pc.any(held).as_py():
        return None
    writer, start = _Writer(lambda own: own, ids.type), 0
    for group in range(stored.num_row_groups):
        entries = stored.read_row_group(group, use_threads=False)
        writer.add(entries.filter(pc.invert(held.slice(start, len(entries)))))
        start += len(entries)
    return writer.finish()


def _entries(table_ids: np.ndarray, buckets: np.ndarray, places: np.ndarray) -> pa.Table:
    return pa.table({"table_id": table_ids, "bucket": buckets, "place": places})


def _id_gatherer(ids: pa.ChunkedArray) -> _Gather:
    """Ids that count up, as row numbers do, are computed, which is faster than looking them up."""
    whole = ids.combine_chunks()
    if len(whole) and pa.types.is_integer(whole.type) and (np.diff(whole) == 1).all():
        first = whole[0].as_py()
        return lambda places: pa.array(np.add(places.to_numpy(), first, dtype=np.int64))
    return partial(pc.take, whole)


class _Writer:
    """Encodes entries as they come, so that the memory of one table serves for the next."""

    def __init__(self, gather: _Gather, id_type: pa.DataType) -> None:
        types = {"table_id": pa.int16(), "bucket": pa.int64(), "id": id_type}
        self._schema = pa.schema([pa.field(*column, nullable=False) for column in types.items()])
        self._gather, self._sink = gather, pa.BufferOutputStream()
        self._held: list[pa.Table] = []
        self._added = self._written = 0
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
            column_encoding={"bucket": _PACKED, "id": _PACKED if packs_ids else "PLAIN"},
            write_statistics=["table_id", "bucket"],
            sorting_columns=[pq.SortingColumn(0), pq.SortingColumn(1)],
            write_batch_size=_ROW_GROUP,
        )

    def add(self, entries: pa.Table) -> None:
        self._held.append(entries)
        self._added += len(entries)
        if self._added - self._written >= _ROW_GROUP // 4:
            self._flush()

    def finish(self) -> ShardFile:
        if self._held:
            self._flush()
        self._writer.close()
        return ShardFile(memoryview(self._sink.getvalue()), self._written)

    def _flush(self) -> None:
        """Ids take the place of their positions a row group at a time, as text ones are large."""
        entries, self._held = pa.concat_tables(self._held, promote_options="permissive"), []
        for start in range(0, len(entries), _ROW_GROUP):
            table_ids, buckets, places = entries[start : start + _ROW_GROUP].columns
            columns = [table_ids, buckets.cast(pa.int64()), self._gather(places)]
            self._writer.write_table(pa.table(columns, schema=self._schema))
        self._written = self._added

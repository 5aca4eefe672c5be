"""The bucket tables' Parquet files, each sorted by table and bucket."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from bsse.kernels.hamming import as_words, group_order
from bsse.kernels.keys import make_keys, sort_entries
from bsse.storage.codes import parquet_table
from bsse.storage.layout import ShardFile

_ROW_GROUP = 1 << 16

_Gather = Callable[[pa.ChunkedArray], pa.ChunkedArray]


def bucket_files(
    codes: np.ndarray, ids: pa.ChunkedArray, keys: Mapping[int, Sequence[int]], shards: int
) -> Iterator[ShardFile]:
    """One file for each shard, with these rows' entries in the tables that `keys` has bits for."""
    words, gather, runs = as_words(codes), _id_gatherer(ids), []
    for table, bits in keys.items():
        buckets, places, starts = sort_entries(make_keys(words, bits), shards)
        table_ids = np.full(len(words), table, np.int16)
        runs.append((_entries(table_ids, buckets, places), starts))
    for shard in range(shards):
        own = [entries[starts[shard] : starts[shard + 1]] for entries, starts in runs]
        yield _bucket_file(pa.concat_tables(own), gather)


def merge_bucket_files(contents: list[bytes]) -> ShardFile:
    unsorted = pa.concat_tables(map(parquet_table, contents))
    buckets, places, _ = sort_entries(np.array(unsorted["bucket"]), 1)
    table_ids = unsorted["table_id"].to_numpy()[places]
    order, _ = group_order(table_ids.astype(np.int64), int(table_ids.max(initial=0)) + 1)
    entries = _entries(table_ids[order], buckets[order], places[order])
    return _bucket_file(entries, _id_gatherer(unsorted["id"]))


def _entries(table_ids: np.ndarray, buckets: np.ndarray, places: np.ndarray) -> pa.Table:
    return pa.table({"table_id": table_ids, "bucket": buckets, "place": places})


def _id_gatherer(ids: pa.ChunkedArray) -> _Gather:
    """Ids that count up, as row numbers do, are computed, which is faster than looking them up."""
    whole = ids.combine_chunks()
    if len(whole) and pa.types.is_integer(whole.type) and (np.diff(whole) == 1).all():
        return partial(pc.add, whole[0])
    return partial(pc.take, whole)


def _bucket_file(entries: pa.Table, gather: _Gather) -> ShardFile:
    """Ids take the place of their positions a row group at a time, as text ones are large."""
    types = {"table_id": pa.int16(), "bucket": pa.int64(), "id": gather(entries["place"][:0]).type}
    schema = pa.schema([pa.field(name, kind, nullable=False) for name, kind in types.items()])
    # Measured: sorted columns compress fastest as they are, and zstd gains nothing on packed ids.
    packs_ids = pa.types.is_integer(types["id"])
    sink = pa.BufferOutputStream()
    with pq.ParquetWriter(
        sink,
        schema,
        compression={"table_id": "zstd", "bucket": "zstd", "id": "none" if packs_ids else "zstd"},
        compression_level={"bucket": -1},
        use_dictionary=False,
        column_encoding={"id": "DELTA_BINARY_PACKED" if packs_ids else "PLAIN"},
        write_statistics=["table_id", "bucket"],
        sorting_columns=[pq.SortingColumn(0), pq.SortingColumn(1)],
        write_batch_size=_ROW_GROUP,
    ) as writer:
        for start in range(0, len(entries), _ROW_GROUP):
            table_ids, buckets, places = entries[start : start + _ROW_GROUP].columns
            writer.write_table(pa.table([table_ids, buckets, gather(places)], schema=schema))
    return ShardFile(memoryview(sink.getvalue()), len(entries))

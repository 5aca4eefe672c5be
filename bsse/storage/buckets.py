"""The bucket tables' Parquet files, each sorted by table and bucket."""

from collections.abc import Callable, Iterator, Mapping, Sequence

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from bsse.kernels.hamming import as_words, group_order
from bsse.kernels.keys import make_keys, sort_entries
from bsse.storage.codes import parquet_table

_ROW_GROUP = 1 << 16

_Gather = Callable[[np.ndarray], pa.Array]
BucketFile = tuple[memoryview, int]
"""A file's content and its number of entries."""


def bucket_files(
    codes: np.ndarray, ids: pa.ChunkedArray, keys: Mapping[int, Sequence[int]], shards: int
) -> Iterator[BucketFile]:
    """One file for each shard, with these rows' entries in the tables that `keys` has bits for."""
    words = as_words(codes)
    runs = [sort_entries(make_keys(words, bits), shards) for bits in keys.values()]
    table_ids = np.array(list(keys), np.int16)
    gather = _id_gatherer(ids)
    for shard in range(shards):
        spans = [slice(starts[shard], starts[shard + 1]) for _, _, starts in runs]
        yield _bucket_file(
            np.repeat(table_ids, [span.stop - span.start for span in spans]),
            np.concatenate([run[0][span] for run, span in zip(runs, spans, strict=True)]),
            np.concatenate([run[1][span] for run, span in zip(runs, spans, strict=True)]),
            gather,
        )


def merge_bucket_files(contents: list[bytes]) -> BucketFile:
    entries = pa.concat_tables(map(parquet_table, contents))
    buckets, order, _ = sort_entries(np.array(entries["bucket"]), 1)
    table_ids = entries["table_id"].to_numpy()[order]
    by_table, _ = group_order(table_ids.astype(np.int64), int(table_ids.max(initial=0)) + 1)
    gather = _id_gatherer(entries["id"])
    return _bucket_file(table_ids[by_table], buckets[by_table], order[by_table], gather)


def _id_gatherer(ids: pa.ChunkedArray) -> _Gather:
    """Ids that count up, as row numbers do, are computed, which is faster than looking them up."""
    whole = ids.combine_chunks()
    if len(whole) and pa.types.is_integer(whole.type) and (np.diff(whole) == 1).all():
        first = np.int64(whole[0].as_py())
        return lambda places: pa.array(places + first)
    return whole.take


def _bucket_file(
    table_ids: np.ndarray, buckets: np.ndarray, places: np.ndarray, gather: _Gather
) -> BucketFile:
    """Ids are gathered from `places` a row group at a time, as text ones are large."""
    id_type = gather(places[:0]).type
    types = {"table_id": pa.int16(), "bucket": pa.int64(), "id": id_type}
    schema = pa.schema([pa.field(name, kind, nullable=False) for name, kind in types.items()])
    # Measured: sorted columns compress fastest as they are, and zstd gains nothing on packed ids.
    packs_ids = pa.types.is_integer(id_type)
    sink = pa.BufferOutputStream()
    with pq.ParquetWriter(
        sink,
        schema,
        compression={"table_id": "zstd", "bucket": "zstd", "id": "none" if packs_ids else "zstd"},
        use_dictionary=False,
        column_encoding={"id": "DELTA_BINARY_PACKED" if packs_ids else "PLAIN"},
        write_statistics=["table_id", "bucket"],
        sorting_columns=[pq.SortingColumn(0), pq.SortingColumn(1)],
        write_batch_size=_ROW_GROUP,
    ) as writer:
        for start in range(0, len(places), _ROW_GROUP):
            group = slice(start, start + _ROW_GROUP)
            columns = [table_ids[group], buckets[group], gather(places[group])]
            writer.write_batch(pa.record_batch(columns, schema=schema))
    return memoryview(sink.getvalue()), len(places)

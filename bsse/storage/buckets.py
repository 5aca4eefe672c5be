"""The bucket tables' Parquet files, each sorted by table and bucket."""

from collections.abc import Iterator, Mapping, Sequence

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from bsse.kernels.hamming import group_order
from bsse.kernels.keys import make_keys, sort_entries
from bsse.storage.codes import parquet_table

_ROW_GROUP = 1 << 16

BucketFile = tuple[memoryview, int]
"""A file's content and its number of entries."""


def bucket_files(
    codes: np.ndarray, ids: pa.ChunkedArray, keys: Mapping[int, Sequence[int]], shards: int
) -> Iterator[BucketFile]:
    """One file for each shard, with these rows' entries in the tables that `keys` has bits for."""
    runs = [sort_entries(make_keys(codes, bits), shards) for bits in keys.values()]
    table_ids = np.array(list(keys), np.int16)
    id_array = ids.combine_chunks()
    for shard in range(shards):
        spans = [slice(starts[shard], starts[shard + 1]) for _, _, starts in runs]
        yield _bucket_file(
            np.repeat(table_ids, [span.stop - span.start for span in spans]),
            np.concatenate([run[0][span] for run, span in zip(runs, spans, strict=True)]),
            np.concatenate([run[1][span] for run, span in zip(runs, spans, strict=True)]),
            id_array,
        )


def merge_bucket_files(contents: list[bytes]) -> BucketFile:
    entries = pa.concat_tables(map(parquet_table, contents))
    buckets, order, _ = sort_entries(np.array(entries["bucket"]), 1)
    table_ids = entries["table_id"].to_numpy()[order]
    by_table, _ = group_order(table_ids.astype(np.int64), int(table_ids.max(initial=0)) + 1)
    ids = entries["id"].combine_chunks()
    return _bucket_file(table_ids[by_table], buckets[by_table], order[by_table], ids)


def _bucket_file(
    table_ids: np.ndarray, buckets: np.ndarray, places: np.ndarray, ids: pa.Array
) -> BucketFile:
    """Entry `i` has the id `ids[places[i]]`. Ids are gathered late, as text ones are large."""
    types = {"table_id": pa.int16(), "bucket": pa.int64(), "id": ids.type}
    schema = pa.schema([pa.field(name, kind, nullable=False) for name, kind in types.items()])
    integers = [name for name, kind in types.items() if pa.types.is_integer(kind)]
    sink = pa.BufferOutputStream()
    with pq.ParquetWriter(
        sink,
        schema,
        compression="zstd",
        use_dictionary=False,
        column_encoding=dict.fromkeys(integers, "DELTA_BINARY_PACKED"),
        write_statistics=["table_id", "bucket"],
        sorting_columns=[pq.SortingColumn(0), pq.SortingColumn(1)],
        write_batch_size=_ROW_GROUP,
    ) as writer:
        for start in range(0, len(places), _ROW_GROUP):
            group = slice(start, start + _ROW_GROUP)
            columns = [table_ids[group], buckets[group], ids.take(places[group])]
            writer.write_batch(pa.record_batch(columns, schema=schema))
    return memoryview(sink.getvalue()), len(places)

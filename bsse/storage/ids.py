"""Finding rows by id. Each chunk's least and greatest id rule most chunks out, if ids count up."""

from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from bsse.ingest.id_lists import read_id_list
from bsse.storage.codes import parquet_bytes, parquet_table
from bsse.storage.names import ID_BOUNDS
from bsse.storage.versions import Version

Bounds = dict[int, tuple]
"""Each chunk's least and greatest id. Both are None for an empty chunk, and format 1 has none."""


def bounds_of(ids: pa.Array | pa.ChunkedArray) -> tuple:
    return tuple(pc.min_max(ids).as_py().values())


def read_bounds(version: Version) -> Bounds:
    if ID_BOUNDS not in version.manifest.files:
        return {}
    chunks, *ends = parquet_table(version.read(ID_BOUNDS)).to_pydict().values()
    return dict(zip(chunks, zip(*ends, strict=True), strict=True))


def bounds_bytes(bounds: Bounds) -> bytes:
    rows = [
        {"chunk": chunk, "least": low, "greatest": high} for chunk, (low, high) in bounds.items()
    ]
    return parquet_bytes(pa.Table.from_pylist(rows))


def chunks_holding(version: Version, ids: pa.Array) -> list[int]:
    """List the chunks that may hold any of `ids`."""
    bounds, ordered = read_bounds(version), ids.sort().to_numpy(zero_copy_only=False)

    def may_hold(chunk: int) -> bool:
        if chunk not in bounds:
            return True
        low, high = bounds[chunk]
        return low is not None and ordered.searchsorted(low) < ordered.searchsorted(high, "right")

    return list(filter(may_hold, range(version.store.n_chunks)))


def find_rows(version: Version, ids: pa.Array) -> np.ndarray:
    """The row of each id, or -1. `ids` are of the index's type, and null matches nothing."""
    store, distinct = version.store, ids.drop_null().unique()
    rows = np.full(len(distinct) + 1, -1)
    for chunk in chunks_holding(version, distinct):
        places = (
            pc.index_in(store.read_rows(chunk, ["id"])["id"], distinct).fill_null(-1).to_numpy()
        )
        rows[places[places >= 0]] = store.rows_of(chunk).start + np.flatnonzero(places >= 0)
    return np.asarray(rows[pc.index_in(ids, distinct).fill_null(-1).to_numpy()])


def named_rows(version: Version, given: Any) -> tuple[pa.Array, np.ndarray]:
    """The ids of a list or a table, as they are written, and the row of each or -1."""
    written, ids = read_id_list(given, version.schema, version.store.ids)
    return written, find_rows(version, ids)

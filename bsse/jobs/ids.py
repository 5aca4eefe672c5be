"""Finding a repeated id among more ids than memory holds."""

import tempfile
from collections.abc import Iterable

import duckdb
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from bsse.errors import InputError

_MEMORY_LIMIT = "128MB"


def check_unique(column: str, new: Iterable[pa.Array], old: Iterable[pa.Array] = ()) -> None:
    """Refuse an id that `new` holds twice, or that `old` holds already."""
    with tempfile.TemporaryDirectory(prefix="bsse-") as scratch:
        paths: list[str] = []
        for is_old, arrays in ((True, old), (False, new)):
            start = 1
            for ids in arrays:
                # Old rows count as row 0; new ones from 1, as in the other messages.
                rows = np.arange(start, start := start + len(ids)) * (not is_old)
                paths.append(f"{scratch}/{len(paths)}.parquet")
                pq.write_table(pa.table({"id": ids, "row": rows}), paths[-1])
        with duckdb.connect(
            config={"memory_limit": _MEMORY_LIMIT, "temp_directory": scratch, "threads": 1}
        ) as database:
            found = database.execute(
                "SELECT id, min(row), max(row) FROM read_parquet(?) "
                "GROUP BY id HAVING count(*) > 1 ORDER BY id LIMIT 1",
                [paths],
            ).fetchone()
    if found is None:
        return
    id, first, last = found
    where = f"data row {last}, column {column!r}"
    if first == 0:
        raise InputError(f"{where}: the id {id!r} is already in the index; nothing was added")
    raise InputError(f"{where}: duplicate id {id!r}, also in row {first}; ids must be unique")

"""Finding a repeated id among more ids than memory holds."""

import tempfile
from collections.abc import Iterable

import duckdb
import pyarrow as pa
import pyarrow.parquet as pq

from bsse.errors import InputError

_MEMORY_LIMIT = "128MB"


def check_unique(new: Iterable[pa.Array], old: Iterable[pa.Array] = ()) -> None:
    """Refuse an id that `new` holds twice, or that `old` holds already."""
    with tempfile.TemporaryDirectory(prefix="bsse-") as scratch:
        paths: list[str] = []
        for is_old, arrays in ((True, old), (False, new)):
            for ids in arrays:
                paths.append(f"{scratch}/{len(paths)}.parquet")
                pq.write_table(pa.table({"id": ids, "old": pa.repeat(is_old, len(ids))}), paths[-1])
        with duckdb.connect(
            config={"memory_limit": _MEMORY_LIMIT, "temp_directory": scratch, "threads": 1}
        ) as database:
            found = database.execute(
                "SELECT id, bool_or(old) FROM read_parquet(?) "
                "GROUP BY id HAVING count(*) > 1 ORDER BY id LIMIT 1",
                [paths],
            ).fetchone()
    if found and found[1]:
        raise InputError(f"the id {found[0]!r} is already in the index; nothing was added")
    if found:
        raise InputError(f"duplicate id {found[0]!r}; each row needs an id of its own")

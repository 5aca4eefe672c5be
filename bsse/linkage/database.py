"""A scratch DuckDB database, which sorts and joins results that may not fit in memory."""

import contextlib
import tempfile
from collections.abc import Iterator

import duckdb
import pyarrow as pa

_MEMORY = "512MB"  # DuckDB spills to disk past this, so the driver stays small.


@contextlib.contextmanager
def scratch_database(**tables: Iterator[pa.Table]) -> Iterator[duckdb.DuckDBPyConnection]:
    """A database that holds `tables`, each of which must come in at least one part."""
    with (
        tempfile.TemporaryDirectory(prefix="bsse-") as scratch,
        duckdb.connect(f"{scratch}/work.db", config={"memory_limit": _MEMORY}) as connection,
    ):
        connection.execute("SET enable_progress_bar = false")
        for name, parts in tables.items():
            for number, part in enumerate(parts):
                rows = connection.from_arrow(part)
                (rows.insert_into if number else rows.create)(name)
        yield connection


def results(connection: duckdb.DuckDBPyConnection, query: str) -> Iterator[pa.Table]:
    """A query's rows in parts, of which there is always at least one."""
    reader = pa.RecordBatchReader.from_stream(connection.sql(query))
    yield reader.schema.empty_table()
    yield from map(pa.table, reader)

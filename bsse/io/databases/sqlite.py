"""SQLite, through Python's own module.

ADBC's driver does not serve here. It fixes a column's type by the first rows, and then fails on a
column that begins with nulls, or rounds the numbers of one that mixes them with text.
"""

import json
import os
import sqlite3
from collections.abc import Iterable, Iterator, Sequence
from contextlib import closing, contextmanager
from itertools import chain
from typing import Any
from urllib.parse import quote

import pyarrow as pa

from bsse.errors import InputError, RunError
from bsse.io.databases.urls import MARK, Existing, TableUrl, quoted
from bsse.io.formats.fragments import BATCH_BYTES, MIN_BATCH_ROWS
from bsse.schema.columns import values

# Cells pass through Python objects, of some 60 bytes each, this many at a time.
_BATCH_CELLS = 2**18
# SQLite has one writer at a time, and another's transaction should be over by then.
_WAIT_SECONDS = 60
# These errors are no fault of the input.
_RUN_ERRORS = ("SQLITE_BUSY", "SQLITE_LOCKED", "SQLITE_FULL", "SQLITE_IOERR", "SQLITE_NOMEM")


def read(url: TableUrl) -> Iterator[pa.RecordBatch]:
    """Yield the rows of one statement, which sees one snapshot. The last batch is empty."""
    if not os.path.isfile(url.path):
        raise InputError(f"{url.path} does not exist")
    with _connected(url, "ro", "read") as connection:
        cursor = connection.execute(f"SELECT * FROM {_source(url)}")
        names = [column[0] for column in cursor.description]
        n_rows = MIN_BATCH_ROWS
        while rows := cursor.fetchmany(n_rows):
            batch = pa.record_batch(list(map(_column, zip(*rows, strict=True))), names)
            yield batch
            fitting = BATCH_BYTES * len(batch) // (batch.nbytes + 1)
            n_rows = max(min(fitting, _BATCH_CELLS // len(names)), MIN_BATCH_ROWS)
        yield pa.record_batch([pa.nulls(0)] * len(names), names)


def describe(url: TableUrl) -> Existing | None:
    if not os.path.exists(url.path):
        return None
    with _connected(url, "rw", "write") as connection:
        return _existing(connection, url)


def check_creatable(url: TableUrl) -> None:
    folder = os.path.dirname(os.path.abspath(url.path))
    if not os.access(folder, os.W_OK):  # The journal goes there too.
        raise InputError(f"Cannot write {url.name}: {folder} is not a writable folder")


def write(url: TableUrl, first: pa.Table, rest: Iterable[pa.Table]) -> None:
    """A table with the same columns is emptied and filled, so that its indexes stay."""
    table = quoted(url.table)
    columns = ", ".join(f"{quoted(field.name)} {_type(field.type)}" for field in first.schema)
    create = f"CREATE TABLE {table} (/* {MARK} */ {columns})"
    insert = f"INSERT INTO {table} VALUES ({', '.join('?' * first.num_columns)})"
    with _connected(url, "rwc", "write") as connection:
        connection.execute("BEGIN IMMEDIATE")
        if existing := _existing(connection, url):
            existing.check_replaceable(url)
        if _definition(connection, url) == create:
            connection.execute(f"DELETE FROM {table}")
        else:
            connection.execute(f"DROP TABLE IF EXISTS {table}")
            connection.execute(create)
        for part in chain([first], rest):
            for batch in part.to_batches(max(_BATCH_CELLS // part.num_columns, 1)):
                connection.executemany(insert, zip(*map(_cells, batch.columns), strict=True))
        connection.commit()


@contextmanager
def _connected(url: TableUrl, mode: str, verb: str) -> Iterator[sqlite3.Connection]:
    """Closing the connection rolls back whatever was not committed."""
    uri = f"file:{quote(os.path.abspath(url.path))}?mode={mode}"
    try:
        with closing(sqlite3.connect(uri, _WAIT_SECONDS, isolation_level=None, uri=True)) as opened:
            yield opened
    except sqlite3.Error as error:
        code = getattr(error, "sqlite_errorname", None) or ""
        kind = RunError if code.startswith(_RUN_ERRORS) else InputError
        reason = str(error).partition("\n")[0]
        raise kind(f"Cannot {verb} {url.name}: {reason}") from None


def _source(url: TableUrl) -> str:
    return f"({url.query}\n)" if url.query else quoted(url.table)


def _definition(connection: sqlite3.Connection, url: TableUrl) -> str | None:
    query = "SELECT sql FROM sqlite_master WHERE name = ? COLLATE NOCASE AND type != 'trigger'"
    return next((sql for (sql,) in connection.execute(query, [url.table])), None)


def _existing(connection: sqlite3.Connection, url: TableUrl) -> Existing | None:
    if (definition := _definition(connection, url)) is None:
        return None
    columns = connection.execute("SELECT name FROM pragma_table_info(?)", [url.table])
    return Existing([name for (name,) in columns], f"/* {MARK} */" in definition)


def _column(cells: Sequence[Any]) -> pa.Array:
    """Any cell may have any type. Where no one type holds them all, they are read as text."""
    try:
        return pa.array(cells)
    except (pa.ArrowInvalid, pa.ArrowTypeError):
        return pa.array([None if cell is None else str(cell) for cell in cells])


def _type(kind: pa.DataType) -> str:
    if pa.types.is_integer(kind) or pa.types.is_boolean(kind):
        return "INTEGER"
    if pa.types.is_floating(kind):
        return "REAL"
    return "BLOB" if pa.types.is_binary(kind) or pa.types.is_fixed_size_binary(kind) else "TEXT"


def _cells(column: pa.Array) -> list[Any]:
    """Lists become JSON, and dates and decimals become text, as SQLite has no such types."""
    cells = column.to_pylist()
    if _type(column.type) != "TEXT" or values.is_text(column.type):
        return list(cells)
    if values.is_list(column.type):
        return [None if cell is None else json.dumps(cell, ensure_ascii=False) for cell in cells]
    return [None if cell is None else str(cell) for cell in cells]

"""PostgreSQL, through ADBC, which reads and writes Arrow by binary COPY."""

import re
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from typing import Any

import pyarrow as pa

from bsse.errors import InputError, RunError
from bsse.io.databases import postgresql_types
from bsse.io.databases.urls import MARK, Existing, TableUrl, quoted
from bsse.io.formats.fragments import BATCH_BYTES

_STAGING = "bsse_unfinished_result"  # This temporary table goes when its connection does.
# ADBC puts its own words before the server's or libpq's.
_PREAMBLE = re.compile(r"^.*(ERROR|FATAL):\s+|^.*Failed to [^:]*: |^.*\[libpq\] ")
# The classes of SQLSTATE for a lost connection, a conflict, a full disk and a shutdown.
_RUN_STATES = ("08", "40", "53", "55", "57", "58")


def read(url: TableUrl) -> Iterator[pa.RecordBatch]:
    """Yield the rows of one statement, which sees one snapshot. The last batch is empty."""
    source = f"({url.query}\n)" if url.query else _table(url)
    with _connected(url, "read") as cursor:
        cursor.execute("SET TRANSACTION READ ONLY")
        # A scan of a large table would otherwise start wherever another scan is, or stopped.
        cursor.execute("SET LOCAL synchronize_seqscans = off")
        cursor.execute(f"SELECT * FROM {source} AS source LIMIT 0")
        fields = cursor.fetch_arrow_table().schema
        if not fields.names:
            raise InputError(f"{url.name} has no columns")
        aliases = [f"c{place}" for place in range(len(fields))]
        selected = ", ".join(map(postgresql_types.selected, aliases, fields))
        cursor.adbc_statement.set_options(
            **{"adbc.postgresql.batch_size_hint_bytes": str(BATCH_BYTES)}
        )
        cursor.execute(f"SELECT {selected} FROM {source} AS source ({', '.join(aliases)})")
        for batch in _batches(cursor, url):
            columns = map(postgresql_types.decoded, batch.columns, fields)
            yield pa.record_batch(list(columns), fields.names)
        yield pa.record_batch([pa.nulls(0)] * len(fields), fields.names)


def describe(url: TableUrl) -> Existing | None:
    with _connected(url, "write") as cursor:
        return _existing(cursor, _table(url))


def check_creatable(url: TableUrl) -> None:
    with _connected(url, "write") as cursor:
        cursor.execute(f"CREATE TABLE {_table(url)} ()")  # This is never committed.


def write(url: TableUrl, first: pa.Table, rest: Iterable[pa.Table]) -> None:
    """The rows go to a temporary table first, so that readers wait only for the last step.

    A table with the same columns is emptied and filled, so that its views, grants and indexes stay.
    """
    table, staging = _table(url), f"pg_temp.{_STAGING}"
    with _connected(url, "write") as cursor:
        cursor.adbc_ingest(_STAGING, first, mode="create", temporary=True)
        for part in rest:
            cursor.adbc_ingest(_STAGING, part, mode="append", temporary=True)
        # Writers on other machines take turns, even at a table that does not exist yet.
        _rows(cursor, "SELECT pg_advisory_xact_lock(hashtext($1))::text", table)
        if existing := _existing(cursor, table):
            existing.check_replaceable(url)
        if existing and _columns(cursor, table) == _columns(cursor, staging):
            cursor.execute(f"TRUNCATE {table}")
            cursor.execute(f"INSERT INTO {table} SELECT * FROM {staging}")
        else:
            if existing:
                cursor.execute(f"DROP TABLE {table}")
            cursor.execute(f"CREATE TABLE {table} AS SELECT * FROM {staging}")
        if not _existing(cursor, table).is_ours:  # type: ignore[union-attr]
            cursor.execute(f"COMMENT ON TABLE {table} IS '{MARK}'")
        cursor.connection.commit()


@contextmanager
def _connected(url: TableUrl, verb: str) -> Iterator[Any]:
    """Give a cursor in a transaction. libpq finds the password in its variables or files."""
    try:
        from adbc_driver_postgresql import dbapi
    except ImportError:
        raise InputError(f"Install bsse[postgresql] to {verb} {url.name}") from None
    try:
        connection = dbapi.connect(url.server)
        cursor = connection.cursor()
        try:
            yield cursor
        finally:
            for opened in (cursor, connection):
                with suppress(dbapi.Error):  # A lost connection must not hide what it caused.
                    opened.close()
    except dbapi.Error as error:
        message = _message(error, url, verb)
        if error.sqlstate:
            is_run_error = error.sqlstate.startswith(_RUN_STATES)
            raise (RunError if is_run_error else InputError)(message) from None
        if "password" in str(
            error
        ):  # libpq gives no SQLSTATE for a connection that it could not make.
            raise InputError(f"{message}; set PGPASSWORD, or put it in ~/.pgpass") from None
        raise RunError(message) from None


def _batches(cursor: Any, url: TableUrl) -> Iterator[pa.RecordBatch]:
    """Once rows flow, a failure comes as one of Arrow's errors, and not of ADBC's."""
    try:
        yield from cursor.fetch_record_batch()
    except (OSError, pa.ArrowException) as error:
        kind = InputError if isinstance(error, pa.ArrowInvalid) else RunError
        raise kind(_message(error, url, "read")) from None


def _message(error: Exception, url: TableUrl, verb: str) -> str:
    reason = _PREAMBLE.sub("", str(error).partition("\n")[0])
    return f"Cannot {verb} {url.name}: {reason}"


def _table(url: TableUrl) -> str:
    """The first dot in a table's name follows its schema."""
    return ".".join(map(quoted, url.table.split(".", 1)))


def _rows(cursor: Any, query: str, table: str) -> list[tuple[Any, ...]]:
    cursor.execute(query, [table])
    return list(cursor.fetchall())


def _columns(cursor: Any, table: str) -> list[tuple[Any, ...]]:
    """Return the name and the type of each column."""
    query = """SELECT attname::text, format_type(atttypid, atttypmod) FROM pg_attribute
        WHERE attrelid = to_regclass($1) AND attnum > 0 AND NOT attisdropped ORDER BY attnum"""
    return _rows(cursor, query, table)


def _existing(cursor: Any, table: str) -> Existing | None:
    query = "SELECT obj_description(oid, 'pg_class') FROM pg_class WHERE oid = to_regclass($1)"
    for (comment,) in _rows(cursor, query, table):
        return Existing([name for name, _ in _columns(cursor, table)], MARK in (comment or ""))
    return None

"""Tables and queries of SQLite and PostgreSQL, as inputs and as the places of results.

A module for each database has the functions `read`, `describe`, `check_creatable` and `write`.
"""

from collections.abc import Iterable
from types import ModuleType

import pyarrow as pa

from bsse.io.databases import postgresql, sqlite
from bsse.io.databases.extract import Extract
from bsse.io.databases.urls import Existing, TableUrl


def extract(location: str) -> Extract:
    """Copy a table, or the result of a query, as it is at this moment."""
    url = TableUrl.parse(location)
    return Extract(url.name, _database(url).read(url))


def describe(location: str) -> Existing | None:
    """Return what a result's table is now, or None if there is no such table."""
    url = TableUrl.parse(location).as_output()
    return _database(url).describe(url)


def check_writable(location: str) -> None:
    """Refuse a table that `write` could not make, or would not replace."""
    url = TableUrl.parse(location)
    if existing := describe(location):
        existing.check_replaceable(url)
    else:
        _database(url).check_creatable(url)


def write(first: pa.Table, rest: Iterable[pa.Table], location: str) -> None:
    """Make or replace a table in one transaction. All parts have the schema of the `first`."""
    url = TableUrl.parse(location).as_output()
    _database(url).write(url, first, rest)


def _database(url: TableUrl) -> ModuleType:
    return sqlite if url.path else postgresql

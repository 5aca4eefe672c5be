"""An empty database for a test, of either kind."""

import contextlib
import os
import sqlite3
import uuid
from dataclasses import dataclass
from urllib.parse import quote

import pytest


@dataclass
class Database:
    url: str

    def table(self, name):
        """The URL by which bsse knows a table."""
        return f"{self.url}?table={quote(name)}"

    def query(self, sql):
        return f"{self.url}?query={quote(sql)}"

    def sql(self, *statements):
        """Run statements with no bsse code, and return the rows of the last."""
        with self._cursor() as cursor:
            for statement in statements:
                cursor.execute(statement)
            return cursor.fetchall() if cursor.description else []

    def load(self, name, rows):
        """Make a table of the user's own, from an Arrow table."""
        with self._cursor() as cursor:
            if self.url.startswith("sqlite"):
                rows.to_pandas().to_sql(name, cursor.connection, index=False)
            else:
                cursor.adbc_ingest(name, rows)
        return self.table(name)

    @contextlib.contextmanager
    def _cursor(self):
        if self.url.startswith("sqlite"):
            connection = sqlite3.connect(self.url.removeprefix("sqlite:///"), isolation_level=None)
        else:
            from adbc_driver_postgresql import dbapi

            connection = dbapi.connect(self.url, autocommit=True)
        with contextlib.closing(connection), contextlib.closing(connection.cursor()) as cursor:
            yield cursor


@contextlib.contextmanager
def new_postgresql():
    if not (server := os.environ.get("BSSE_TEST_POSTGRESQL")):
        pytest.skip("there is no PostgreSQL server; `.ci/postgresql make test` starts one")
    name, admin = f"test_{uuid.uuid4().hex}", Database(f"{server}/postgres")
    admin.sql(f"CREATE DATABASE {name}")
    yield Database(f"{server}/{name}")
    admin.sql(f"DROP DATABASE {name} WITH (FORCE)")

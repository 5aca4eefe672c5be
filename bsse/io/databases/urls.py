"""The URL of a table or a query, and the rule for which tables a result may replace."""

import os
import re
from dataclasses import dataclass, replace
from pathlib import Path
from typing import NamedTuple, Self
from urllib.parse import quote, unquote

from bsse.errors import InputError
from bsse.io.locations import shown

MARK = "Written by bsse"
"""These words in a table's comment let a later result replace the table."""

_SQLITE = "sqlite:///"
_OWN_KEYS = ("table", "query", "name", "overwrite")
_PASSWORD = re.compile(r"^\w+://[^/:@]*:.*@|[?&]\s*\w*(password|secret)\s*=", re.I | re.S)


@dataclass(frozen=True)
class TableUrl:
    database: str  # the URL up to its question mark
    parameters: dict[str, str]  # bsse's own, and those that go to the database's client

    @classmethod
    def parse(cls, location: str) -> Self:
        database, _, rest = location.partition("?")
        # A query is left out of the search, as it may well hold an @ or `password =`.
        if _PASSWORD.search(unquote(re.sub(r"(?<=[?&])(query|table|name)=[^&]*", "", location))):
            raise InputError(
                "The URL of a database must not hold a password; set PGPASSWORD, or put it in "
                "~/.pgpass"
            )
        items = (item.partition("=") for item in rest.split("&") if item)
        return cls(database, {unquote(key): unquote(value) for key, _, value in items})

    def __str__(self) -> str:
        return _url(self.database, self.parameters)

    def resolved(self, base: Path, **parameters: str) -> Self:
        """Check the URL with these further `parameters`. A relative path starts at `base`."""
        url = replace(self, parameters=self.parameters | parameters)
        if bool(url.table) == bool(url.query):
            raise InputError(
                f"{url.name} must name either a table, as in ?table=people, or a query, as an "
                "entry of the catalog can"
            )
        if url.parameters.get("overwrite", "true") not in ("true", "false"):
            raise InputError(f"{url.name}: overwrite is true or false")
        if not url.database.startswith("sqlite:"):
            return url
        if not url.path or url.parameters.keys() - set(_OWN_KEYS):
            raise InputError(
                f"Cannot read {url.name}; write sqlite:///crm.db?table=people, with four slashes "
                "before an absolute path"
            )
        path = os.path.abspath(base / os.path.expanduser(url.path))
        return replace(url, database=_SQLITE + quote(path))

    def as_output(self) -> Self:
        if not self.table:
            raise InputError(f"{self.name} names no table for the result; add ?table=NAME")
        return self

    @property
    def name(self) -> str:
        """What messages and manifests call it."""
        return shown(str(self))

    @property
    def table(self) -> str:
        return self.parameters.get("table", "")

    @property
    def query(self) -> str:
        return self.parameters.get("query", "").strip().rstrip("; \t\r\n")

    @property
    def path(self) -> str:
        """The file of an SQLite database, and otherwise empty."""
        is_file = self.database.startswith(_SQLITE)
        return unquote(self.database.removeprefix(_SQLITE)) if is_file else ""

    @property
    def server(self) -> str:
        """The URL without bsse's own parameters."""
        others = {key: value for key, value in self.parameters.items() if key not in _OWN_KEYS}
        return _url(self.database, others)


class Existing(NamedTuple):
    """A table that is in the place of a result."""

    columns: list[str]
    is_ours: bool

    def check_replaceable(self, url: TableUrl) -> None:
        if not self.is_ours and url.parameters.get("overwrite") != "true":
            raise InputError(
                f"{url.name} exists, and bsse did not write it; name another table, or add "
                "&overwrite=true to replace it"
            )


def quoted(name: str) -> str:
    """Return a name as an SQL identifier."""
    return '"' + name.replace('"', '""') + '"'


def _url(database: str, parameters: dict[str, str]) -> str:
    items = "&".join(f"{quote(key)}={quote(value, safe='')}" for key, value in parameters.items())
    return f"{database}?{items}" if items else database

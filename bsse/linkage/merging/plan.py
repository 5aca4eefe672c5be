"""How records are merged: `--together` and `--prefer`, checked against the index's columns."""

import re
from dataclasses import dataclass
from typing import NamedTuple, Self

from bsse.errors import InputError
from bsse.linkage.merging.column_groups import addresses
from bsse.options import MergeOptions
from bsse.schema.definition import Schema, name_key
from bsse.storage.stored_tables import StoredTables
from bsse.storage.versions import Version

_ORDER = re.compile(r"(.+?)\s+(asc|desc)\s*", re.I)


class Preference(NamedTuple):
    """Rows with one of the `values` come first, in that order. Without any, the column sorts."""

    column: str
    descending: bool = False
    values: tuple[str, ...] = ()


@dataclass(frozen=True)
class MergePlan:
    schema: Schema
    groups: tuple[tuple[str, ...], ...]  # Every column is in one. A group comes from one row.
    preferences: tuple[Preference, ...] = ()
    provenance: bool = False

    @classmethod
    def of(cls, version: Version, options: MergeOptions) -> Self | None:
        """None unless merged records are asked for."""
        if not options.merged:
            for name in ("together", "prefer", "provenance"):
                if getattr(options, name):
                    raise InputError(f"--{name} is about merged records, so give --merged too")
            return None
        StoredTables(version).require_values("--merged")
        schema = version.schema
        preferences = tuple(_preference(schema, text) for text in options.prefer)
        return cls(schema, _groups(schema, options.together), preferences, options.provenance)

    @property
    def columns(self) -> list[str]:
        return _columns(self.schema)


def _columns(schema: Schema) -> list[str]:
    return list(dict.fromkeys([c.name for c in schema.columns] + [c.name for c in schema.kept]))


def _column(schema: Schema, name: str, option: str) -> str:
    for column in _columns(schema):
        if name_key(column) == name_key(name):
            return column
    raise InputError(
        f"--{option}: the index stores no column {name.strip()!r}; `build --keep` stores one that "
        "is not compared"
    )


def _groups(schema: Schema, together: tuple[tuple[str, ...], ...]) -> tuple[tuple[str, ...], ...]:
    groups = [tuple(_column(schema, name, "together") for name in group) for group in together]
    named = [name for group in groups for name in group]
    for name in named:
        if named.count(name) > 1:
            raise InputError(f"--together names {name!r} twice")
    groups += addresses(name for name in _columns(schema) if name not in named)
    grouped = {name for group in groups for name in group}
    return *groups, *((name,) for name in _columns(schema) if name not in grouped)


def _preference(schema: Schema, text: str) -> Preference:
    name, _, listed = text.partition("=")
    if values := tuple(filter(None, map(str.strip, listed.split(",")))):
        preference = Preference(_column(schema, name, "prefer"), values=values)
    elif order := _ORDER.fullmatch(text):
        preference = Preference(_column(schema, order[1], "prefer"), order[2].lower() == "desc")
    else:
        raise InputError(f'--prefer takes "updated desc" or source=crm,web, and not {text!r}')
    if any(field.name == preference.column and field.kind == "vector" for field in schema.fields):
        raise InputError(f"--prefer: column {preference.column!r} holds vectors")
    return preference

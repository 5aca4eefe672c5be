"""A fast path for one record in a dict, which skips the scan that files and tables need."""

import re
from collections.abc import Callable
from typing import Any

import numpy as np
import pyarrow as pa

from bsse.ingest.apply_schema import lacked_warning
from bsse.ingest.features import CellProblems, encode_leniently
from bsse.ingest.one_row import id_of
from bsse.schema.definition import Column, Schema, name_key
from bsse.text.fields import with_numbers
from bsse.text.folding import MAX_CHARACTERS

# Cells that read the same whatever the decimal mark, or the order of day and month.
_PLAIN = {"number": re.compile(r"-?\d{1,15}"), "date": re.compile(r"\d{4}-\d\d-\d\d")}


class OneRecord:
    """Reads a dict of plain values. It leaves the unusual to `read_queries`."""

    def __init__(self, schema: Schema, warn: Callable[[str], None]) -> None:
        self._schema, self._warn = schema, warn
        self._names = [column.name for column in schema.columns]
        self._is_usable = (
            schema.records
            and not (schema.map or schema.missing)
            and not any(column.kind == "list" or column.listed for column in schema.columns)
        )
        self._exact = {*self._names, schema.id_column}
        self._keys = {name_key(name) for name in self._exact if name}
        not_features = [*schema.roles, *(column.name for column in schema.kept)]
        self._known_keys = self._keys | {*map(name_key, not_features)}

    def read(self, query: Any) -> tuple[np.ndarray, pa.Table, int | str] | None:
        """The (1, width) features less the sketch, the values and the id. None if it cannot."""
        if not self._is_usable or type(query) is not dict or not self._has_plain_names(query):
            return None
        schema, cells = self._schema, [*map(query.get, self._names)]
        lacked = [name for name in self._names if name not in query and name != schema.source]
        id = id_of(query, schema) if schema.id_column in query else 0
        is_empty = len(lacked) == len(self._names) - bool(schema.source)
        if id is None or is_empty or not all(map(_is_plain, schema.columns, cells)):
            return None

        spelt = [*map(_spelt, cells)]
        texts, problems = pa.array(spelt, pa.string()), CellProblems()
        features, numbers = [np.empty((1, 0))], [np.empty((1, 0))]
        for place, column in enumerate(schema.columns):
            if column.kind != "text":
                given = texts.slice(place, 1)
                features.append(encode_leniently(column, ".", "float64", problems, given))
                numbers += features[-1:] * (column.kind != "category")
        if lacked:
            ignored = [name for name in query if name_key(name) not in self._known_keys]
            self._warn(lacked_warning(lacked, "the table of queries", ignored))
        for warning in problems.warnings(schema):
            self._warn(warning)
        columns = {name: texts.slice(place, 1) for place, name in enumerate(self._names)}
        values = with_numbers(columns, np.hstack(numbers))
        return np.hstack(features).astype(schema.dtype), values, id

    def _has_plain_names(self, query: dict) -> bool:
        """False if another key may be one of our columns, spelt otherwise."""
        others = query.keys() - self._exact
        return all(type(name) is str and name_key(name) not in self._keys for name in others)


def _is_plain(column: Column, cell: Any) -> bool:
    if type(cell) is str:
        if column.kind in ("text", "category"):
            return len(cell) <= MAX_CHARACTERS and cell.isprintable()
        plain = _PLAIN.get(column.kind)
        return not cell or bool(plain and plain.fullmatch(cell))
    if type(cell) is float and cell != cell:
        return True
    return cell is None or (type(cell) is int and column.kind == "number" and abs(cell) < 10**15)


def _spelt(cell: str | int | float | None) -> str | None:
    if cell is None or type(cell) is float:  # The only plain float is NaN.
        return None
    return str(cell) if str(cell).strip() else None

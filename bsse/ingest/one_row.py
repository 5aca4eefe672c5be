"""One query of plain values, read without the machinery that files and tables need."""

from collections.abc import Callable
from functools import lru_cache
from typing import Any

import numpy as np
import pyarrow as pa

from bsse.ingest.features import CellProblems
from bsse.kernels.encoding import all_within
from bsse.schema.columns.values import largest_value, too_large
from bsse.schema.definition import Schema

_NUMBERS = {float, int, np.float32, np.float64, np.int32, np.int64, type(None)}


class OneRow:
    """Gives None for all that is unusual or amiss, which the full reader then takes, or names."""

    def __init__(self, schema: Schema, warn: Callable[[str], None]) -> None:
        self._schema, self._width, self._warn = schema, schema.width, warn
        self._dtype, self._largest = np.dtype(schema.dtype), largest_value(schema.dtype)
        plain = schema.named and all(own.kind in ("number", "category") for own in schema.columns)
        self._names = [column.name for column in schema.columns] * plain
        self._categories = [
            (place, own.categories)
            for place, own in reversed(list(enumerate(schema.columns)))
            if own.kind == "category"
        ]
        self._others = {*self._names, *schema.roles, *(own.name for own in schema.kept)}

    def read(self, query: Any) -> tuple[np.ndarray, int | str] | None:
        """The (1, width) features and the id."""
        if self._schema.sketch:
            return None
        if type(query) is dict:
            found, id = self._from_dict(query), self._id_of(query)
        elif type(query) is np.ndarray and query.dtype.kind in "fiu" and query.ndim in (1, 2):
            fits = query.shape[-1] == query.size == self._width
            found, id = query.reshape(1, -1).astype(np.float64) if fits else None, 0
        else:
            return None
        if found is None or id is None:
            return None
        if not all_within(found, self._largest):
            if too_large(found, self._schema.dtype) is not None:
                return None
            (gaps := CellProblems()).count(found)
            for warning in gaps.warnings(self._schema):
                self._warn(warning)
        return found.astype(self._dtype, copy=False), id

    def _from_dict(self, query: dict) -> np.ndarray | None:
        try:
            cells = list(map(query.__getitem__, self._names))
        except KeyError:
            return None
        for place, known in self._categories:
            if type(cells[place]) is not str or cells[place] not in known:
                return None
            cells[place : place + 1] = [float(own == cells[place]) for own in known]
        plain = cells and _NUMBERS.issuperset(map(type, cells))
        return np.array(cells, np.float64)[None] if plain else None

    def _id_of(self, query: dict) -> int | str | None:
        name = self._schema.id_column
        if name not in query:  # Another column may be the id, spelt otherwise.
            return 0 if not name or query.keys() <= self._others else None
        id = query[name]
        if self._schema.id_type == "string":
            return id if type(id) is str and id and id == id.strip() else None
        return id if type(id) is int and abs(id) < 2**63 else None


@lru_cache(16)
def id_column(id: int | str, n_rows: int) -> pa.Array:
    return pa.array([id] * n_rows, pa.string() if type(id) is str else pa.int64())

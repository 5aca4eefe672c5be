"""One query of plain values, read without the machinery that files and tables need."""

from typing import Any

import numpy as np
import pyarrow as pa

from bsse.data.columns.values import too_large
from bsse.data.schema import Schema

_NUMBERS = {float, int, np.float32, np.float64, np.int32, np.int64, type(None)}


class OneRow:
    """Gives None for all that is unusual or amiss, which the full reader then takes, or names."""

    def __init__(self, schema: Schema) -> None:
        self._schema, self._width = schema, schema.width
        self._unnamed = pa.array([0], pa.int64())
        plain = schema.named and all(own.kind in ("number", "category") for own in schema.columns)
        self._names = [column.name for column in schema.columns] * plain
        self._categories = {
            place: own.categories
            for place, own in enumerate(schema.columns)
            if own.kind == "category"
        }
        self._others = {*self._names, *schema.roles, *(own.name for own in schema.kept)}

    def read(self, query: Any) -> tuple[np.ndarray, pa.Array] | None:
        """The (1, width) features and the id."""
        if self._schema.sketch:
            return None
        if type(query) is dict:
            found, id = self._from_dict(query), self._id_of(query)
        elif type(query) is np.ndarray and query.dtype.kind in "fiu" and query.ndim in (1, 2):
            fits = query.shape[-1] == query.size == self._width
            found, id = query.reshape(1, -1).astype(np.float64) if fits else None, self._unnamed
        else:
            return None
        if found is None or id is None or too_large(found, self._schema.dtype) is not None:
            return None
        return found.astype(self._schema.dtype, copy=False), id

    def _from_dict(self, query: dict) -> np.ndarray | None:
        if not self._names or not query.keys() >= set(self._names):
            return None
        cells = [query[name] for name in self._names]
        for place, known in reversed(self._categories.items()):
            if type(cells[place]) is not str or cells[place] not in known:
                return None
            cells[place : place + 1] = [float(own == cells[place]) for own in known]
        return np.array([cells], np.float64) if _NUMBERS.issuperset(map(type, cells)) else None

    def _id_of(self, query: dict) -> pa.Array | None:
        name = self._schema.id_column
        if name not in query:  # Another column may be the id, spelt otherwise.
            return self._unnamed if not name or query.keys() <= self._others else None
        id, kind = query[name], self._schema.id_type
        if kind == "string":
            return (
                pa.array([id], pa.string()) if type(id) is str and id and id == id.strip() else None
            )
        return pa.array([id], pa.int64()) if type(id) is int and abs(id) < 2**63 else None

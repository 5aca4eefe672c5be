"""A fast path for one query of plain values, which skips the scan that files and tables need."""

from collections.abc import Callable
from functools import lru_cache
from typing import TYPE_CHECKING, Any

import numpy as np
import pyarrow as pa

from bsse.ingest.features import CellProblems
from bsse.kernels.encoding import all_within
from bsse.schema.columns.values import largest_value, too_large
from bsse.schema.definition import Schema
from bsse.text.fields import Records
from bsse.text.folding import MAX_CHARACTERS

if TYPE_CHECKING:
    from bsse.text.sketcher import Sketcher

_NUMBERS = {float, int, np.float32, np.float64, np.int32, np.int64, type(None)}


class OneRow:
    """Reads a dict or an array that holds one query. It leaves the unusual to `read_queries`."""

    def __init__(
        self, schema: Schema, warn: Callable[[str], None], sketcher: "Sketcher | None" = None
    ) -> None:
        self._schema = schema
        self._width = schema.width
        self._warn = warn
        self._dtype = np.dtype(schema.dtype)
        self._largest = largest_value(schema.dtype)
        is_plain = all(column.kind in ("number", "category") for column in schema.columns)
        self._names = (
            [column.name for column in schema.columns] if schema.named and is_plain else []
        )
        # The last comes first, so that expanding one category does not move those still to come.
        self._categories = [
            (place, column.categories)
            for place, column in reversed(list(enumerate(schema.columns)))
            if column.kind == "category"
        ]
        # Records are left to the full reader, as their values are needed too.
        is_text = all(column.kind == "text" and not column.listed for column in schema.columns)
        self._sketcher = sketcher if is_text and not (schema.records or schema.missing) else None
        if self._sketcher:
            self._names = [column.name for column in schema.columns]
        self._known_names = {*self._names, *schema.roles, *(column.name for column in schema.kept)}

    def read(self, query: Any) -> tuple[np.ndarray, int | str] | None:
        """Return the (1, width) features and the id, or None if the full reader is needed."""
        if self._sketcher and type(query) is dict:
            return self._from_texts(query, self._sketcher)
        if self._schema.sketch or self._schema.map or self._schema.missing:
            return None
        if type(query) is dict:
            features = self._from_dict(query)
            id = self._id_of(query)
        elif type(query) is np.ndarray and query.dtype.kind in "fiu" and query.ndim in (1, 2):
            fits = query.shape[-1] == query.size == self._width
            features = query.reshape(1, -1).astype(np.float64) if fits else None
            id = 0
        else:
            return None
        if features is None or id is None:
            return None
        if not all_within(features, self._largest):
            if too_large(features, self._schema.dtype) is not None:
                return None
            problems = CellProblems()
            problems.count(features)
            for warning in problems.warnings(self._schema):
                self._warn(warning)
        return features.astype(self._dtype, copy=False), id

    def _from_texts(self, query: dict, sketcher: "Sketcher") -> tuple[np.ndarray, int | str] | None:
        cells, id = [query[name] for name in self._names if name in query], self._id_of(query)
        fewest = 1 if self._schema.retrieval else len(self._names)
        # Any other key may be a column under another name.
        if id is None or len(cells) < fewest or not query.keys() <= self._known_names:
            return None
        if not all(type(cell) is str and len(cell) <= MAX_CHARACTERS for cell in cells):
            return None
        if not any(map(str.strip, cells)):
            return None
        texts = [pa.array([query.get(name)], pa.large_string()) for name in self._names]
        values = pa.Table.from_arrays(texts, self._names)
        return sketcher.sketch_records(Records(sketcher.fields, values)), id

    def _from_dict(self, query: dict) -> np.ndarray | None:
        try:
            cells = list(map(query.__getitem__, self._names))
        except KeyError:
            return None
        for place, known in self._categories:
            if type(cells[place]) is not str or cells[place] not in known:
                return None
            cells[place : place + 1] = [float(category == cells[place]) for category in known]
        plain = cells and _NUMBERS.issuperset(map(type, cells))
        return np.array(cells, np.float64)[None] if plain else None

    def _id_of(self, query: dict) -> int | str | None:
        name = self._schema.id_column
        if name not in query:  # Another column may be the id, spelt otherwise.
            return 0 if not name or query.keys() <= self._known_names else None
        return id_of(query, self._schema)


def id_of(query: dict, schema: Schema) -> int | str | None:
    """The cell of a query's id column, or None unless it is plainly of the index's type."""
    id = query[schema.id_column]
    if schema.id_type == "string":
        return id if type(id) is str and id and id == id.strip() else None
    return id if type(id) is int and abs(id) < 2**63 else None


@lru_cache(16)
def id_column(id: int | str, n_rows: int) -> pa.Array:
    """Repeat a query's id for its results. The cache spares single queries Arrow's conversion."""
    if type(id) is str:
        return pa.array([id] * n_rows, pa.string())
    ids = pa.py_buffer(np.full(n_rows, id, np.int64))  # `pa.array` would import pandas.
    return pa.Array.from_buffers(pa.int64(), n_rows, [None, ids])

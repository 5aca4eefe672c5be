"""The subsets that the latest filters left, which are kept for the next search."""

from functools import lru_cache
from threading import Lock

import pyarrow.compute as pc

from bsse.errors import InputError
from bsse.search.cells import CellSearch
from bsse.search.columns import StoredColumns
from bsse.search.subsets import Subset

_CACHED_FILTERS = 4  # Each holds a copy of the codes that pass it.


class Filters:
    """Gives the rows of some cells that pass a condition. Threads can share it."""

    def __init__(self, cells: CellSearch, columns: StoredColumns) -> None:
        self._cells, self._columns = cells, columns
        self._filtering = Lock()
        self._cached_subset = lru_cache(_CACHED_FILTERS)(self._new_subset)
        # PyArrow's expressions cannot be hashed, so only the last one is remembered.
        self._last_expression: tuple[pc.Expression, Subset] | None = None

    def subset(self, where: str | pc.Expression) -> Subset:
        with self._filtering:
            if isinstance(where, str):
                return self._cached_subset(where)
            if not isinstance(where, pc.Expression):
                raise InputError("where must be a condition in SQL, or a PyArrow expression")
            if self._last_expression is None or not self._last_expression[0].equals(where):
                self._last_expression = where, self._new_subset(where)
            return self._last_expression[1]

    def _new_subset(self, where: str | pc.Expression) -> Subset:
        return Subset(self._cells, self._columns.passing(where))

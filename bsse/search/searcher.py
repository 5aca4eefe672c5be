"""A search with all its options: a filter, rows to leave out, and columns to show."""

from functools import lru_cache
from threading import Lock

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from bsse.errors import InputError
from bsse.ingest.one_row import id_column
from bsse.search.cells import CellSearch
from bsse.search.columns import StoredColumns
from bsse.search.loaded import Neighbours, as_array, pick, ranks
from bsse.search.subsets import TRIAL_QUERIES, Subset
from bsse.storage.versions import Version

MAX_RESULTS = 100_000_000
"""The most rows that one search may return: queries times k, or all the matches in a radius."""

_KEPT_FILTERS = 4
_NAMES = ["query_id", "rank", "id", "distance"]


class Searcher:
    def __init__(self, version: Version) -> None:
        self._version, self._filtering = version, Lock()
        self.cells = CellSearch(version.folder, version.manifest.tables, version.embedding.weights)
        self.columns = StoredColumns(version)
        self._subset_of_text = lru_cache(_KEPT_FILTERS)(self._subset)
        self._last: tuple[pc.Expression, Subset] | None = None  # Expressions cannot be hashed.

    def find(
        self,
        codes: np.ndarray,
        k: int,
        radius: float | None,
        exact: bool,
        where: str | pc.Expression | None,
        own_slots: np.ndarray | None = None,
    ) -> Neighbours:
        """No query finds the row at its place in `own_slots`."""
        among = self.cells if where is None else self._passing(where)
        if radius is not None:
            found = among.find_within(codes, radius, MAX_RESULTS)
        elif len(codes) * min(k, self._version.manifest.rows) <= MAX_RESULTS:
            exact = exact or (where is not None and len(codes) < TRIAL_QUERIES)
            found = among.find(codes, k + (own_slots is not None), exact)
        else:
            raise InputError(
                f"k = {k:,} for {len(codes):,} queries is more than {MAX_RESULTS:,} results; "
                "lower k, or ask in batches"
            )
        if own_slots is None:
            return found
        found = found.take(np.flatnonzero(found.slots != own_slots[found.queries]))
        return found.first(k) if radius is None else found

    def nearest_to_one(self, code: np.ndarray, k: int, query_id: int | str) -> pa.Table:
        """`find` and `table` for one query, which has no need of their bookkeeping."""
        ids, distances = self.cells.probe_one(code, k)
        columns = [id_column(query_id, k), _ranks_to(k), ids, as_array(distances)]
        return pa.Table.from_arrays(columns, _NAMES)

    def table(self, found: Neighbours, query_ids: pa.Array, shown: list[str]) -> pa.Table:
        ids = found.ids if len(found.ids) else pa.array([], self._version.schema.id_type)
        columns = [pick(query_ids, found.queries), ranks(found.queries), ids, found.distances]
        columns += [self.columns.take(name, found.slots) for name in shown]
        return pa.Table.from_arrays(columns, _NAMES + shown)

    def _passing(self, where: str | pc.Expression) -> Subset:
        with self._filtering:
            if not isinstance(where, pc.Expression):
                return (
                    self._subset_of_text(where) if isinstance(where, str) else self._subset(where)
                )
            if self._last is None or not self._last[0].equals(where):
                self._last = where, self._subset(where)
            return self._last[1]

    def _subset(self, where: str | pc.Expression) -> Subset:
        return Subset(self.cells, self.columns.passing(where))


@lru_cache(8)
def _ranks_to(k: int) -> pa.Array:
    return pa.array(np.arange(1, k + 1))

"""A search with all its options: a filter, rows to leave out, and columns to show."""

from functools import cached_property, lru_cache

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from bsse.errors import InputError
from bsse.ingest.one_row import id_column
from bsse.search.cells import CellSearch
from bsse.search.columns import StoredColumns
from bsse.search.filters import Filters
from bsse.search.loaded import Neighbours, as_array, ranks, take_unchecked
from bsse.search.rescoring import Rescoring, Scored, Unrounded
from bsse.search.subsets import TUNING_QUERIES
from bsse.storage.versions import Version

MAX_RESULTS = 100_000_000
"""The most rows that one search may return. So many take several gigabytes of memory."""

_RESULT_COLUMNS = ["query_id", "rank", "id", "distance"]


class Searcher:
    """Answers the searches of one version. Threads can share it."""

    def __init__(
        self, version: Version, max_results: int = MAX_RESULTS, columns: StoredColumns | None = None
    ) -> None:
        self.cells = CellSearch.of(version.aspect)
        self.columns = columns or StoredColumns(version)
        self._version = version
        self._max_results = max_results
        self._filters = Filters(self.cells, self.columns)

    def find(
        self,
        codes: np.ndarray,
        k: int,
        radius: float | None,
        exact: bool,
        where: str | pc.Expression | None,
        own_slots: np.ndarray | None = None,
    ) -> Neighbours:
        """Find each query's `k` nearest rows that pass `where`, or all of them within `radius`.

        If the queries are stored rows, `own_slots` has their slots, so that none finds itself.
        """
        rows = self.cells if where is None else self._filters.subset(where)
        if radius is not None:
            neighbours = rows.find_within(codes, radius, self._max_results)
        else:
            check_size(len(codes), k, self._version.manifest.rows, self._max_results)
            exact = exact or (where is not None and len(codes) < TUNING_QUERIES)
            neighbours = rows.find(codes, k if own_slots is None else k + 1, exact)
        if own_slots is None:
            return neighbours
        others = neighbours.take(np.flatnonzero(neighbours.slots != own_slots[neighbours.queries]))
        return others.first(k) if radius is None else others

    def find_rescored(
        self,
        queries: Unrounded,
        k: int,
        radius: float | None,
        exact: bool,
        where: str | pc.Expression | None,
        own_slots: np.ndarray | None = None,
    ) -> Scored:
        """Like `find`, but order the rows by their scores."""
        if radius is not None or not len(queries.codes) or not self.cells.n_rows:
            within = self.find(queries.codes, k, radius, exact, where, own_slots)
            return self.rescoring.score(queries, within)
        check_size(len(queries.codes), k, self._version.manifest.rows, self._max_results)
        wanted = min(k if own_slots is None else k + 1, self.cells.n_rows)
        if where is None and not exact:
            found = self.rescoring.find(queries, wanted)
        else:
            rows = self.cells if where is None else self._filters.subset(where)
            found = self.rescoring.scan(queries, wanted, rows.pieces(), exact)
        if own_slots is None:
            return found
        asked, _, slots, _ = found.neighbours
        return found.take(np.flatnonzero(slots != own_slots[asked])).first(k)

    def nearest_to_one(self, code: np.ndarray, k: int, query_id: int | str) -> pa.Table:
        """A fast path that gives one plain query the same result as `find` and `table`."""
        ids, distances = self.cells.probe_one(code, k)
        columns = [id_column(query_id, k), _ranks_to(k), ids, as_array(distances)]
        return pa.Table.from_arrays(columns, _RESULT_COLUMNS)

    def table(self, found: Neighbours | Scored, query_ids: pa.Array, shown: list[str]) -> pa.Table:
        """The table that a search returns, with the neighbours' values in the `shown` columns."""
        queries, distances, slots, ids = found.neighbours if isinstance(found, Scored) else found
        if not len(ids):
            ids = pa.array([], self._version.schema.id_type)
        columns = [
            take_unchecked(query_ids, queries),
            as_array(ranks(queries)),
            ids,
            as_array(distances),
        ]
        names = _RESULT_COLUMNS
        if isinstance(found, Scored):
            columns, names = [*columns, as_array(found.scores)], [*names, "score"]
            if "score" in shown:
                raise InputError("--rescore adds a column 'score', so --show cannot name one")
        if "id" in shown and self.columns.holds_ids("id"):  # The result has that column already.
            shown = [name for name in shown if name != "id"]
        columns += [self.columns.take(name, slots) for name in shown]
        return pa.Table.from_arrays(columns, names + shown)

    @cached_property
    def rescoring(self) -> Rescoring:
        return Rescoring(self._version.aspect, self.cells)


def check_size(n_queries: int, k: int, n_rows: int, max_results: int) -> None:
    if n_queries * min(k, n_rows) > max_results:
        raise InputError(
            f"k = {k:,} for {n_queries:,} queries is more than {max_results:,} results; "
            "lower k, or ask in batches"
        )


@lru_cache(8)
def _ranks_to(k: int) -> pa.Array:
    return as_array(np.arange(1, k + 1))

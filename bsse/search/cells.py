"""Searching a stored index through its cells, which are an inverted file (IVF) over the codes.

Each row is stored in the cell of its nearest centroid. A query scans its own nearest cell, and
then every cell whose centroid is at most `margin` times its k-th distance further away.
"""

from collections.abc import Iterable, Iterator
from threading import Lock

import numpy as np
import pyarrow as pa

from bsse.folder import Folder
from bsse.kernels.hamming import SLACK, as_words
from bsse.search.loaded import (
    LoadedCells,
    Neighbours,
    as_array,
    as_matches,
    as_numbers,
    scan_pieces,
    scan_pieces_within,
)
from bsse.search.scan import CodeIndex, check_radius, probe
from bsse.storage.aspect import Aspect
from bsse.storage.cell_files import CellReader, codes_of
from bsse.storage.layout import TableLayout

EXACT_MARGIN = 2.0
"""By the triangle inequality, no row within d of a query is in a cell 2 d beyond its nearest."""
CACHE_BYTES = 1 << 30
"""The memory that an open index may fill with rows, so that it need not read them again."""

_PROBE_OVERHEAD_ROWS = 20_000  # Choosing cells takes as long as scanning this many rows.
_PROBED_ROW_COST = 2.5  # Against a row of a full scan, which shares each block among queries.
_FIRST_CELLS = 4  # Read for a first k-th distance. More give a tighter one, but may go unused.
_READ_GROWTH = 4  # If those cells have under k rows, this many times as many are read.
_READ_OVERHEAD = 4  # Reading for one query takes two rounds, and more cells than it probes.


class CellSearch:
    """Searches the stored rows by their codes, reading no more of the index than pays.

    The first queries read only the cells that they probe. Once that has cost as much as reading
    everything, all cells are loaded and kept, if they fit in `cache_bytes`. An index that is small
    beside `probe_overhead_rows` is scanned in full instead of probed.
    """

    def __init__(
        self,
        folder: Folder,
        layout: TableLayout,
        weights: np.ndarray,
        cache_bytes: int = CACHE_BYTES,
        probe_overhead_rows: float = _PROBE_OVERHEAD_ROWS,
    ) -> None:
        self.layout = layout.cells
        self.target_recall = layout.target_recall
        self.weights = weights
        self.centroids = CodeIndex(layout.cells.centroid_codes(), weights)
        self.metric = self.centroids.metric
        self.probe_overhead_rows = probe_overhead_rows
        self.n_rows = layout.rows
        self._readers = [CellReader(folder, part, layout.cells) for part in layout.cell_parts]
        # At the peak of loading, a row takes four copies of its code, its id and some positions.
        self._max_cached_rows = cache_bytes // (len(weights) // 2 + 128)
        self._rows_read = 0
        self._all_cells: LoadedCells | None = None
        self._loading = Lock()

    @classmethod
    def of(cls, aspect: Aspect, cache_bytes: int = CACHE_BYTES) -> "CellSearch":
        return cls(aspect.folder, aspect.layout, aspect.embedding.weights, cache_bytes)

    def nearest(self, codes: np.ndarray, k: int, exact: bool = False) -> pa.Table:
        """The result of `find` as a table of `query` (its number), `distance`, `row` and `id`."""
        return _as_table(self.find(codes, k, exact))

    def within(self, codes: np.ndarray, radius: float, limit: float = np.inf) -> pa.Table:
        """The result of `find_within` as a table with the columns of `nearest`."""
        return _as_table(self.find_within(codes, radius, limit))

    def find(self, codes: np.ndarray, k: int, exact: bool = False) -> Neighbours:
        """Find each query's `k` nearest rows, or all rows if there are fewer."""
        k = min(k, self.n_rows)
        queries = as_words(codes)
        if exact or self._scan_is_faster(k) or not len(codes):
            return scan_pieces(self.pieces(), self.metric, queries, k)
        probed_rows = self.layout.touched * self.n_rows + k
        if all_cells := self.load_if_it_pays(_READ_OVERHEAD * probed_rows * len(codes)):
            return all_cells.neighbours(as_matches(*self._probe(all_cells, queries, k)))
        neighbours = Neighbours.joined([self._read_and_probe(code[None], k) for code in codes])
        return neighbours._replace(queries=np.repeat(np.arange(len(codes)), k))

    def probes_in_memory(self, k: int) -> bool:
        return self._all_cells is not None and not self._scan_is_faster(k)

    def probe_one(self, code: np.ndarray, k: int) -> tuple[pa.Array, np.ndarray]:
        """The ids and distances that `find` gives one query. `probes_in_memory` must be true."""
        assert self._all_cells is not None
        distances, places = self._probe(self._all_cells, as_words(code), k)
        return self._all_cells.ids_at(places[0]), distances[0]

    def find_within(self, codes: np.ndarray, radius: float, limit: float = np.inf) -> Neighbours:
        """Find all rows at most `radius` from each query. More than `limit` are an error."""
        check_radius(radius)
        wanted = None
        if self._all_cells is None and 0 < len(codes) < self.layout.count:
            distances, cells = self.centroids.search(codes, self.layout.count)
            reach = (distances[:, :1] + EXACT_MARGIN * radius) * SLACK
            wanted = np.unique(cells[distances <= reach])
        return scan_pieces_within(self.pieces(wanted), self.metric, as_words(codes), radius, limit)

    def pieces(self, cells: np.ndarray | None = None) -> Iterator[LoadedCells]:
        """Yield the rows of these cells (by default all), one file at a time or all at once."""
        wanted = range(self.layout.count) if cells is None else cells
        if all_cells := self.load_if_it_pays(self._expected_rows(len(wanted))):
            yield all_cells
            return
        for reader in self._readers:
            if loaded := self._load([reader], wanted):
                yield loaded

    def holding(self, cells: np.ndarray) -> Iterator[tuple[slice, LoadedCells | None]]:
        """Yield runs of the queries, each with rows that include those of its row of `cells`.

        None stands for cells that hold no rows, or too many to read at once.
        """
        if all_cells := self.load_if_it_pays(_READ_OVERHEAD * self._expected_rows(cells.size)):
            yield slice(None), all_cells
            return
        for query, wanted in enumerate(cells):
            fits = self._expected_rows(len(wanted)) <= self._max_cached_rows
            with self._loading:
                loaded = self._load(self._readers, np.sort(wanted)) if fits else None
            yield slice(query, query + 1), loaded

    def load_if_it_pays(self, rows_to_read: float = np.inf) -> LoadedCells | None:
        """Return all cells, if they are in memory or are now worth loading and fit there."""
        pays = self._rows_read + rows_to_read >= self.n_rows
        if self._all_cells is None and pays and self.n_rows <= self._max_cached_rows:
            with self._loading:  # Other threads wait for this copy.
                if self._all_cells is None:
                    self._all_cells = self._load(self._readers, range(self.layout.count))
        return self._all_cells

    def _scan_is_faster(self, k: int) -> bool:
        probed_rows = self.layout.touched * self.n_rows + k
        return self.probe_overhead_rows + _PROBED_ROW_COST * probed_rows > self.n_rows

    def _read_and_probe(self, code: np.ndarray, k: int) -> Neighbours:
        """Read cells outwards from one query, until every cell that it would probe is loaded."""
        query = as_words(code)
        (cell_distances,), (cells,) = self.centroids.search(code, self.layout.count)
        reach = cell_distances[:_FIRST_CELLS][-1]
        while True:
            n_cells = int(np.searchsorted(cell_distances, reach, "right"))
            if self._expected_rows(n_cells) > self._max_cached_rows:
                return scan_pieces(self.pieces(), self.metric, query, k)
            with self._loading:
                loaded = self._all_cells or self._load(self._readers, np.sort(cells[:n_cells]))
            if loaded is None or len(loaded.slots) < k:
                reach = cell_distances[: _READ_GROWTH * n_cells][-1]
                continue
            distances, places = self._probe(loaded, query, k)
            reach = (cell_distances[0] + self.layout.margin * distances[0, -1]) * SLACK
            if n_cells == len(cells) or cell_distances[n_cells] > reach:
                return loaded.neighbours(as_matches(distances, places))

    def _probe(
        self, loaded: LoadedCells, queries: np.ndarray, k: int
    ) -> tuple[np.ndarray, np.ndarray]:
        margin = self.layout.margin
        return probe(loaded.blocks, loaded.cell_starts, self.centroids, margin, queries, k)

    def _expected_rows(self, n_cells: int) -> float:
        return self.n_rows * n_cells / self.layout.count

    def _load(self, readers: list[CellReader], cells: Iterable[int]) -> LoadedCells | None:
        """Read these cells from these files. Returns None if they hold no rows."""
        wanted = list(map(int, cells))
        pieces = [piece for reader in readers for piece in reader.read(wanted)]
        if not pieces:
            return None
        piece_cells, tables = zip(*pieces, strict=True)
        entries = pa.concat_tables(tables).combine_chunks()
        self._rows_read += len(entries)
        slots = as_numbers(entries["row"].combine_chunks())
        order = np.argsort(slots)
        entries = entries.take(as_array(order))
        return LoadedCells.of(
            words=as_words(codes_of(entries)),
            cells=np.repeat(piece_cells, list(map(len, tables)))[order],
            slots=slots[order],
            ids=entries["id"].combine_chunks(),
            n_cells=self.layout.count,
        )


def _as_table(neighbours: Neighbours) -> pa.Table:
    return pa.table(list(neighbours), ["query", "distance", "row", "id"])

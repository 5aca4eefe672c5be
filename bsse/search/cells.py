"""Searching a stored index through its cells, reading no more of it than pays."""

from collections.abc import Iterable, Iterator
from threading import Lock

import numpy as np
import pyarrow as pa

from bsse.folder import Folder
from bsse.kernels.hamming import SLACK, as_words
from bsse.search.loaded import (
    LoadedCells,
    Neighbours,
    as_matches,
    gather,
    gather_within,
    scan_is_faster,
)
from bsse.search.scan import CodeIndex, Matches, check_radius, nearest, probe
from bsse.storage.cell_files import CellReader, codes_of
from bsse.storage.layout import TableLayout

EXACT_MARGIN = 2.0
"""By the triangle inequality, no row within d of a query is in a cell 2 d beyond its nearest."""
CACHE_BYTES = 1 << 30

_FIRST_CELLS = 4


class CellSearch:
    """The first queries read only the cells that they probe. Once that has cost as much as reading
    everything, all cells are loaded and kept, if they fit in `cache_bytes`.
    """

    def __init__(
        self,
        folder: Folder,
        layout: TableLayout,
        weights: np.ndarray,
        cache_bytes: int = CACHE_BYTES,
    ) -> None:
        self.layout, self.target_recall, self._n_rows = (
            layout.cells,
            layout.target_recall,
            layout.rows,
        )
        self._readers = [CellReader(folder, part, layout.cells) for part in layout.cell_parts]
        self.centroids = CodeIndex(layout.cells.centroid_codes(), weights)
        self.weights, self.metric = weights, self.centroids.metric
        self._room = cache_bytes // (len(weights) // 2 + 128)  # In rows, at the peak of loading.
        self._rows_read = 0
        self._everything: LoadedCells | None = None
        self._loading = Lock()

    def nearest(self, codes: np.ndarray, k: int, exact: bool = False) -> pa.Table:
        """As `find`, with the columns `query` (its number), `distance`, `row` and `id`."""
        return _as_table(self.find(codes, k, exact))

    def within(self, codes: np.ndarray, radius: float, limit: float = np.inf) -> pa.Table:
        return _as_table(self.find_within(codes, radius, limit))

    def find(self, codes: np.ndarray, k: int, exact: bool = False) -> Neighbours:
        """Each query's `k` nearest rows, or all rows if there are fewer."""
        k, queries = min(k, self._n_rows), as_words(codes)
        if exact or scan_is_faster(self._n_rows, self.layout.touched, k) or not len(codes):
            return self.scan(self.pieces(), queries, k)
        # Reading for one query takes two rounds, and more cells than it ends up probing.
        probed_rows = self.layout.touched * self._n_rows + k
        if everything := self.load_if_it_pays(4 * probed_rows * len(codes)):
            return everything.describe(self._probe(everything, queries, k))
        found = Neighbours.joined([self._read_and_probe(code[None], k) for code in codes])
        return found._replace(queries=np.repeat(np.arange(len(codes)), k))

    def probes_in_memory(self, k: int) -> bool:
        loaded = self._everything is not None
        return loaded and not scan_is_faster(self._n_rows, self.layout.touched, k)

    def probe_one(self, code: np.ndarray, k: int) -> tuple[pa.Array, np.ndarray]:
        """The ids and distances that `find` gives one query, if `probes_in_memory`."""
        assert self._everything is not None
        distances, places = self._nearest_in(self._everything, as_words(code), k)
        return self._everything.ids_at(places[0]), distances[0]

    def find_within(self, codes: np.ndarray, radius: float, limit: float = np.inf) -> Neighbours:
        """Exactly the rows at most `radius` from each query, or an error past `limit` of them."""
        check_radius(radius)
        cells = None
        if self._everything is None and 0 < len(codes) < self.layout.count:
            gaps, order = self.centroids.search(codes, self.layout.count)
            cells = np.unique(order[gaps <= (gaps[:, :1] + EXACT_MARGIN * radius) * SLACK])
        return gather_within(self.pieces(cells), self.metric, as_words(codes), radius, limit)

    def scan(self, pieces: Iterable[LoadedCells], queries: np.ndarray, k: int) -> Neighbours:
        return gather(pieces, lambda own: as_matches(*nearest(own, self.metric, queries, k)), k)

    def _nearest_in(
        self, loaded: LoadedCells, queries: np.ndarray, k: int
    ) -> tuple[np.ndarray, np.ndarray]:
        margin = self.layout.margin
        return probe(loaded.blocks, loaded.cell_starts, self.centroids, margin, queries, k)

    def pieces(self, cells: np.ndarray | None = None) -> Iterator[LoadedCells]:
        """A file at a time, unless all is in memory. By default, every cell."""
        wanted = range(self.layout.count) if cells is None else cells
        if everything := self.load_if_it_pays(self._rows_in(len(wanted))):
            yield everything
        else:
            yield from filter(None, (self._load([reader], wanted) for reader in self._readers))

    def load_if_it_pays(self, rows_to_read: float = np.inf) -> LoadedCells | None:
        pays = self._rows_read + rows_to_read >= self._n_rows
        if self._everything is None and pays and self._n_rows <= self._room:
            with self._loading:  # Other threads wait for this copy.
                if self._everything is None:
                    self._everything = self._load(self._readers, range(self.layout.count))
        return self._everything

    def _read_and_probe(self, code: np.ndarray, k: int) -> Neighbours:
        """Read outwards from one query, until it has every cell that it would probe."""
        (gaps,), (cells,) = self.centroids.search(code, self.layout.count)
        reach = gaps[:_FIRST_CELLS][-1]
        while self._rows_in(count := int(np.searchsorted(gaps, reach, "right"))) <= self._room:
            with self._loading:
                loaded = self._everything or self._load(self._readers, np.sort(cells[:count]))
            if loaded is None or len(loaded.slots) < k:
                reach = gaps[: 4 * count][-1]
                continue
            matches = self._probe(loaded, as_words(code), k)
            reach = (gaps[0] + self.layout.margin * matches[1][-1]) * SLACK
            if count == len(gaps) or gaps[count] > reach:
                return loaded.describe(matches)
        return self.scan(self.pieces(), as_words(code), k)

    def _probe(self, loaded: LoadedCells, queries: np.ndarray, k: int) -> Matches:
        return as_matches(*self._nearest_in(loaded, queries, k))

    def _rows_in(self, n_cells: int) -> float:
        return self._n_rows * n_cells / self.layout.count

    def _load(self, readers: list[CellReader], cells: Iterable[int]) -> LoadedCells | None:
        """None if those cells are empty."""
        wanted = list(map(int, cells))
        pieces = [piece for reader in readers for piece in reader.read(wanted)]
        if not pieces:
            return None
        numbers, tables = zip(*pieces, strict=True)
        entries = pa.concat_tables(tables).combine_chunks()
        self._rows_read += len(entries)
        order = np.argsort(entries["row"].to_numpy())
        entries = entries.take(order)
        homes = np.repeat(numbers, list(map(len, tables)))[order]
        described = entries["row"].to_numpy(), entries["id"].combine_chunks()
        return LoadedCells.of(as_words(codes_of(entries)), homes, *described, self.layout.count)


def _as_table(found: Neighbours) -> pa.Table:
    return pa.table(list(found), ["query", "distance", "row", "id"])

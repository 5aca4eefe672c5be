"""Searching a stored index through its cells, reading no more of it than pays."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from bsse.folder import Folder
from bsse.kernels.blocks import Blocks
from bsse.kernels.hamming import SLACK, as_words
from bsse.kernels.scan import NO_ROW
from bsse.search.scan import (
    CodeIndex,
    Matches,
    check_radius,
    nearest,
    pack_blocks,
    probe,
    within,
)
from bsse.storage.cell_files import CellReader, codes_of
from bsse.storage.layout import TableLayout

EXACT_MARGIN = 2.0
"""By the triangle inequality, no row within d of a query is in a cell 2 d beyond its nearest."""
CACHE_BYTES = 1 << 30

_FIRST_CELLS = 4
_PROBE_OVERHEAD_ROWS = 20_000  # Choosing cells takes as long as scanning this many rows.
_PROBED_ROW_COST = 2.5  # Against a scan, which shares each block among several queries.


@dataclass(frozen=True)
class _Loaded:
    """Some cells in memory. `blocks.rows` are places in `entries`, which is in row order."""

    blocks: Blocks
    cell_starts: np.ndarray
    entries: pa.Table

    def describe(self, matches: Matches) -> pa.Table:
        numbers, distances, places = matches
        found = self.entries.take(places)
        return found.add_column(0, "query", [numbers]).add_column(1, "distance", [distances])


class CellSearch:
    """Results have `query` (its number), `distance`, `row` and `id`, sorted by the first three.

    The first queries read only the cells that they probe. Once that has cost as much as reading
    everything, all cells are loaded and kept, if they fit in `cache_bytes`.
    """

    def __init__(
        self,
        folder: Folder,
        layout: TableLayout,
        weights: np.ndarray,
        cache_bytes: int = CACHE_BYTES,
    ) -> None:
        self._layout = layout.cells
        self._n_rows = layout.rows
        self._readers = [CellReader(folder, part, layout.cells) for part in layout.cell_parts]
        self._centroids = CodeIndex(layout.cells.centroid_codes(), weights)
        self._metric = self._centroids.metric
        self._room = cache_bytes // (len(weights) // 2 + 128)  # In rows, at the peak of loading.
        self._rows_read = 0
        self._everything: _Loaded | None = None

    def nearest(self, codes: np.ndarray, k: int, exact: bool = False) -> pa.Table:
        """Each query's `k` nearest rows, or all rows if there are fewer."""
        k, queries = min(k, self._n_rows), as_words(codes)
        probed_rows = self._layout.touched * self._n_rows + k
        scan_is_faster = _PROBE_OVERHEAD_ROWS + _PROBED_ROW_COST * probed_rows > self._n_rows
        if exact or scan_is_faster or not len(codes):
            return self._scan(queries, k)
        # Reading for one query takes two rounds, and more cells than it ends up probing.
        if everything := self._load_if_it_pays(4 * probed_rows * len(codes)):
            return everything.describe(self._probe(everything, queries, k))
        found = [self._read_and_probe(code[None], k) for code in codes]
        numbers = np.repeat(np.arange(len(codes)), k)
        return pa.concat_tables(found).set_column(0, "query", [numbers])

    def within(self, codes: np.ndarray, radius: float, limit: float = np.inf) -> pa.Table:
        """Exactly the rows at most `radius` from each query, or an error past `limit` of them."""
        check_radius(radius)
        queries, cells = as_words(codes), np.arange(self._layout.count)
        if self._everything is None and 0 < len(codes) < self._layout.count:
            gaps, order = self._centroids.search(codes, self._layout.count)
            cells = np.unique(order[gaps <= (gaps[:, :1] + EXACT_MARGIN * radius) * SLACK])

        def search(blocks: Blocks) -> Matches:
            nonlocal limit
            matches = within(blocks, self._metric, queries, radius, limit)
            limit -= len(matches[0])
            return matches

        return self._gather(cells, search)

    def _scan(self, queries: np.ndarray, k: int) -> pa.Table:
        cells = np.arange(self._layout.count)
        return self._gather(cells, lambda b: _matches(*nearest(b, self._metric, queries, k)), k)

    def _gather(
        self, cells: np.ndarray, search: Callable[[Blocks], Matches], k: int | None = None
    ) -> pa.Table:
        """Run `search` over `cells`, a file at a time unless all is in memory."""
        found = None
        for loaded in self._pieces(cells):
            new = loaded.describe(search(loaded.blocks))
            if found is not None:
                order = [(name, "ascending") for name in ("query", "distance", "row")]
                new = pa.concat_tables([found, new]).sort_by(order)
                new = new if k is None else new.filter(ranks(new["query"].to_numpy()) <= k)
            found = new
        return found if found is not None else self._scan(np.zeros((0, 1), np.uint64), 1)

    def _pieces(self, cells: np.ndarray) -> Iterator[_Loaded]:
        if everything := self._load_if_it_pays(self._rows_in(len(cells))):
            yield everything
        else:
            yield from filter(None, (self._load([reader], cells) for reader in self._readers))

    def _read_and_probe(self, code: np.ndarray, k: int) -> pa.Table:
        """Read outwards from one query, until it has every cell that it would probe."""
        (gaps,), (cells,) = self._centroids.search(code, self._layout.count)
        reach = gaps[:_FIRST_CELLS][-1]
        while self._rows_in(count := int(np.searchsorted(gaps, reach, "right"))) <= self._room:
            loaded = self._load(self._readers, np.sort(cells[:count]))
            if loaded is None or len(loaded.entries) < k:
                reach = gaps[: 4 * count][-1]
                continue
            matches = self._probe(loaded, as_words(code), k)
            reach = (gaps[0] + self._layout.margin * matches[1][-1]) * SLACK
            if count == len(gaps) or gaps[count] > reach:
                return loaded.describe(matches)
        return self._scan(as_words(code), k)

    def _probe(self, loaded: _Loaded, queries: np.ndarray, k: int) -> Matches:
        cells = loaded.blocks, loaded.cell_starts, self._centroids
        return _matches(*probe(*cells, self._layout.margin, queries, k))

    def _rows_in(self, n_cells: int) -> float:
        return self._n_rows * n_cells / self._layout.count

    def _load_if_it_pays(self, rows_to_read: float) -> _Loaded | None:
        pays = self._rows_read + rows_to_read >= self._n_rows
        if self._everything is None and pays and self._n_rows <= self._room:
            self._everything = self._load(self._readers, range(self._layout.count))
        return self._everything

    def _load(self, readers: list[CellReader], cells: Iterable[int]) -> _Loaded | None:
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
        blocks, cell_starts = pack_blocks(as_words(codes_of(entries)), homes, self._layout.count)
        return _Loaded(blocks, cell_starts, entries.select(["row", "id"]))


def ranks(numbers: np.ndarray) -> np.ndarray:
    """1, 2, ... within each run of the ascending query numbers."""
    counts = np.bincount(numbers)
    return np.arange(1, len(numbers) + 1) - np.repeat(np.cumsum(counts) - counts, counts)


def _matches(distances: np.ndarray, rows: np.ndarray) -> Matches:
    found = rows != NO_ROW
    return np.nonzero(found)[0], distances[found], rows[found]

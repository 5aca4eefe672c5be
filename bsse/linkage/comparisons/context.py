"""A pair's context: how near each of its rows is to other rows.

A pair is less likely to match if either row has a better partner elsewhere. The other rows come
from the stored tables alone, so a pair's probability does not depend on the rows that came with it.
"""

from functools import cached_property

import numpy as np

from bsse.linkage.blocking.nearest_codes import as_codes, cells_for_a_task
from bsse.linkage.records import EncodedRecords
from bsse.search.cells import CellSearch
from bsse.search.scan import CodeIndex
from bsse.storage.row_keys import INCOMING, INDEX, LINKED, slots_of, tables_of
from bsse.storage.stored_tables import StoredTables
from bsse.storage.versions import Version

NEIGHBOURS = 10  # Stored matchers read the distances to so many rows.

_EXACT_ROWS = 2**16  # Up to so many rows, a scan costs little more than probing the cells.
_UNRELATED = 0.5  # Unrelated codes differ in this share of their weight.


class Context:
    """Without a linked table, both rows of a pair look among the index's other rows.

    With one, the pairs that the matcher learned from cross the two tables. So in a pair that
    crosses tables, the index's row looks among the linked rows, and the other among the index's.
    """

    def __init__(self, version: Version) -> None:
        self._version, self._weights = version, version.aspect.embedding.weights
        self._stores = StoredTables(version).stores
        self._known: dict[tuple[int, int], np.ndarray] = {}

    def of_pairs(self, records: EncodedRecords, pairs: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The distance of (pairs, 2) places, and (sides, pairs, NEIGHBOURS) those to other rows.

        Both are shares of the code's weight. The pairs must all cross tables, or all not. Of two
        incoming rows, the second is taken to be the index's.
        """
        tables = tables_of(records.keys)[pairs]
        ordered = np.where((tables[:, 0] < tables[:, 1])[:, None], pairs[:, ::-1], pairs)
        crossing = LINKED in self._stores and bool(tables.any())
        searched = INDEX, LINKED if crossing else INDEX
        nearest = [
            self._nearest(records, side, table, skip_itself=not crossing)
            for side, table in zip(ordered.T, searched, strict=True)
        ]
        total = self._weights.sum() or 1
        distances = records.distances(pairs, self._weights) / total
        return distances, np.minimum(np.array(nearest) / total, _UNRELATED)

    def is_indexed(self, words: np.ndarray) -> np.ndarray:
        """For each code, whether a row of the index has it."""
        return self._search(words, INDEX)[:, 0] == 0

    def _nearest(
        self, records: EncodedRecords, places: np.ndarray, searched: int, skip_itself: bool
    ) -> np.ndarray:
        """(places, NEIGHBOURS) distances. Those of stored rows are searched for only once."""
        places, repeats = np.unique(places, return_inverse=True)
        keys, words = records.keys[places], records.words[places]
        if (table := int(tables_of(keys[0]))) == INCOMING:
            distances = self._search(words, searched)
        else:
            # Untouched zeros take no memory. The last column says whether a row has been searched.
            shape = self._stores[table].codes.n_slots, NEIGHBOURS + 2
            known = self._known.get((table, searched))
            if known is None:
                known = self._known.setdefault((table, searched), np.zeros(shape, np.float32))
            slots = slots_of(keys)
            if len(new := np.flatnonzero(known[slots, -1] == 0)):
                known[slots[new], :-1] = self._search(words[new], searched)
                known[slots[new], -1] = 1
            distances = known[slots, :-1]
        # A row given by its values has no slot, so an equal code is taken to be the row itself.
        is_itself = skip_itself & (distances[:, :1] == 0)
        return np.where(is_itself, distances[:, 1:], distances[:, :-1])[repeats]

    def _search(self, words: np.ndarray, table: int) -> np.ndarray:
        """float32 (codes, NEIGHBOURS + 1) distances, with infinity where the rows run out."""
        codes, k = as_codes(words, self._weights), NEIGHBOURS + 1
        if table == LINKED:
            nearest = self._linked.search(codes, k)[0]
        else:
            exact = self._version.manifest.rows <= _EXACT_ROWS
            nearest = self._cells.find(codes, k, exact).distances.reshape(len(codes), -1)
        padding = (0, 0), (0, k - nearest.shape[1])
        return np.pad(nearest.astype(np.float32), padding, constant_values=np.inf)

    @cached_property
    def _cells(self) -> CellSearch:
        return cells_for_a_task(self._version)

    @cached_property
    def _linked(self) -> CodeIndex:
        store = self._stores[LINKED]
        return CodeIndex(store.codes.read_rows(0, store.n_rows), self._weights)

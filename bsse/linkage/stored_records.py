"""An index's own rows, searched and scored in the calling process."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from bsse.kernels.hamming import as_words
from bsse.linkage.blocking.candidates import MOST, Candidates
from bsse.linkage.comparisons.library import AROUND
from bsse.linkage.records import EncodedRecords, Fetch
from bsse.search.cells import CellSearch
from bsse.search.scan import CodeIndex
from bsse.storage.values import StoredValues
from bsse.storage.versions import Version

POOL_ROWS = 1000

_CACHE_BYTES = 2**28
_SCANNED_PAIRS = 2**31
_FEWEST_SAMPLED = 300


def sample_of(rows: range, n_rows: int, seed: int) -> np.ndarray:
    rng = np.random.default_rng([seed, 10])
    return rows.start + np.sort(rng.choice(len(rows), min(n_rows, len(rows)), replace=False))


@dataclass(frozen=True)
class StoredRows:
    """Rows of the `--link` table are numbered on from the index's, and are the ones that ask."""

    version: Version

    @property
    def asking(self) -> range:
        about = self.version.manifest
        return range(about.rows, about.rows + about.link_rows) or range(about.rows)

    def sample(self, n_rows: int, seed: int) -> np.ndarray:
        """Fewer in a vast index, as each is compared with all its rows."""
        n_rows = min(n_rows, max(_SCANNED_PAIRS // self.version.manifest.rows, _FEWEST_SAMPLED))
        return sample_of(self.asking, n_rows, seed)

    def candidates(self, rows: np.ndarray, most: int = MOST) -> Candidates:
        """Of ascending rows, among the index's."""
        found = self._cells.find(StoredValues(self.version).codes(rows), most + 1, exact=True)
        right = self.version.store.codes.rows_at(found.slots)
        edges = Candidates(rows[found.queries], right, found.distances.astype(np.float32))
        edges = edges.take(edges.left != edges.right)
        return edges.take(edges.ranks < most)

    def cards(self, rows: np.ndarray, context: bool) -> EncodedRecords:
        """Of ascending rows."""
        stored = StoredValues(self.version)
        codes, values = (
            stored.codes(rows),
            stored.take(rows) if self.version.schema.records else None,
        )
        return EncodedRecords(
            as_words(codes), values, self._around(rows, codes) if context else None
        )

    def fetch(self, pairs: np.ndarray) -> Fetch:
        """What the index's scorer needs of these pairs' rows, each of which is read once."""
        rows, about = np.unique(pairs), self.version.matching
        cards = self.cards(rows, bool(about and about.context))
        return lambda wanted: cards.take(rows.searchsorted(wanted))

    @cached_property
    def _cells(self) -> CellSearch:
        version, weights = self.version, self.version.embedding.weights
        return CellSearch(version.folder, version.manifest.tables, weights, _CACHE_BYTES)

    def _around(self, rows: np.ndarray, codes: np.ndarray) -> np.ndarray:
        around, asks = np.full((len(rows), AROUND), np.inf, np.float32), rows >= self.asking.start
        edges = self.candidates(rows[asks], AROUND)
        around[rows.searchsorted(edges.left), edges.ranks] = edges.distance
        if link := self.version.link:
            scan = CodeIndex(link.codes.read_rows(0, link.n_rows), self.version.embedding.weights)
            near = scan.search(codes[~asks], AROUND)[0]
            around[~asks, : near.shape[1]] = near
        return around

"""The candidates of a few stored rows, with no copy of the index."""

import numpy as np

from bsse.kernels.hamming import as_words
from bsse.linkage.blocking.candidates import MOST_CANDIDATES, Candidates
from bsse.linkage.blocking.nearest_codes import scan
from bsse.linkage.blocking.shared_keys import SharedKeys
from bsse.linkage.records import EncodedRecords, RecordSource
from bsse.storage.versions import Version

_ROWS_IN_A_SCAN = 2**17  # The codes of so many rows are held at a time.
_SCANNED_PAIRS = 2**28  # Comparing so many codes takes about a second, and misses none.


def candidates_of_stored(version: Version, source: RecordSource, keys: np.ndarray) -> Candidates:
    """The candidates of the index's rows with these ascending keys, sorted by distance."""
    queries, weights = source.take(keys), version.aspect.embedding.weights
    if not version.blocking or len(keys) * version.manifest.rows <= _SCANNED_PAIRS:
        return _scanned(version, queries)
    sharing = SharedKeys(version).candidates(queries)
    rows = source.take(np.union1d(keys, sharing.right))
    distances = rows.distances(rows.keys.searchsorted(sharing.pairs), weights).astype(np.float32)
    return sharing._replace(distance=distances).nearest(MOST_CANDIDATES, weights.sum())


def _scanned(version: Version, queries: EncodedRecords) -> Candidates:
    store, weights, best = version.store, version.aspect.embedding.weights, list[Candidates]()
    for start in range(0, store.n_rows, _ROWS_IN_A_SCAN):
        span = range(store.n_rows)[start : start + _ROWS_IN_A_SCAN]
        words = as_words(store.codes.read_rows(span.start, span.stop))
        new = scan(queries, EncodedRecords(store.codes.slots_in(span), words), weights, True)
        best = [Candidates.joined([*best, new]).nearest(MOST_CANDIDATES, weights.sum())]
    return best[0]

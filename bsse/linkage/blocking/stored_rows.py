"""The candidates of a few stored rows, with no copy of the index."""

import numpy as np

from bsse.kernels.hamming import as_words
from bsse.linkage.blocking.candidates import MOST_CANDIDATES, Candidates
from bsse.linkage.blocking.nearest_codes import scan
from bsse.linkage.records import EncodedRecords
from bsse.storage.stored_tables import StoredTables
from bsse.storage.versions import Version

_ROWS_IN_A_SCAN = 2**17  # The codes of so many rows are held at a time.


def candidates_of_stored(version: Version, keys: np.ndarray) -> Candidates:
    """The sorted candidates of the index's rows with these ascending keys."""
    store, weights, best = version.store, version.aspect.embedding.weights, list[Candidates]()
    queries = EncodedRecords(keys, as_words(StoredTables(version).codes(keys)))
    for start in range(0, store.n_rows, _ROWS_IN_A_SCAN):
        span = range(store.n_rows)[start : start + _ROWS_IN_A_SCAN]
        words = as_words(store.codes.read_rows(span.start, span.stop))
        new = scan(queries, EncodedRecords(store.codes.slots_in(span), words), weights, True)
        best = [Candidates.joined([*best, new]).nearest(MOST_CANDIDATES, weights.sum())]
    return best[0]

"""The blocking keys of stored rows."""

import numpy as np

from bsse.storage.codes import CodeStore
from bsse.text.blocking_keys import BlockingKeys


def stored_keys(
    blocking: BlockingKeys, store: CodeStore, slots: np.ndarray, codes: np.ndarray
) -> np.ndarray:
    """int64 (tables, rows) for the rows in these ascending slots, read one chunk at a time."""
    keys = np.empty((len(blocking.rules), len(slots)), np.int64)
    rows = store.codes.rows_at(slots)
    for chunk in np.unique(slots // store.chunk_rows).tolist():
        span = store.rows_of(chunk)
        here = slice(*rows.searchsorted([span.start, span.stop]))
        values = store.read_values(chunk).take(rows[here] - span.start)
        keys[:, here] = blocking.of(values, codes[here])
    return keys

"""The rows whose entries in the tables are out of date: deleted, with a new code or new text."""

from typing import NamedTuple, Self

import numpy as np
import pyarrow as pa

from bsse.folder import Folder
from bsse.io.batch_store import BatchStore
from bsse.storage.chunks import as_lists, matrix_of


class RecodedRows(NamedTuple):
    """Each task that rewrites a chunk saves its own, and `merge` then joins them for `load`."""

    slots: np.ndarray
    ids: pa.Array
    old_codes: np.ndarray
    new_codes: np.ndarray  # zeros for a deleted row
    is_kept: np.ndarray  # bool: false for a deleted row

    def save(self, work: Folder, chunk: int) -> None:
        columns = [
            self.slots,
            self.ids,
            as_lists(self.old_codes),
            as_lists(self.new_codes),
            self.is_kept,
        ]
        BatchStore(work).put(f"recoded/{chunk}", pa.record_batch(columns, self._fields))

    @staticmethod
    def merge(work: Folder, chunks: list[int]) -> None:
        parts = [BatchStore(work).get(f"recoded/{chunk}") for chunk in chunks]
        BatchStore(work).put("recoded/all", pa.concat_batches(parts))

    @classmethod
    def load(cls, work: Folder) -> Self:
        slots, ids, old, new, lives = BatchStore(work).get("recoded/all").columns
        return cls(np.asarray(slots), ids, matrix_of(old), matrix_of(new), np.asarray(lives))

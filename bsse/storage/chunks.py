"""All that a version stores about some rows, as it is read, changed and written together."""

from dataclasses import dataclass
from typing import Self

import numpy as np
import pyarrow as pa

from bsse.folder import Checksums
from bsse.storage.arrays import StoredArray
from bsse.storage.codes import CodeStore, parquet_bytes
from bsse.storage.names import VECTORS


def as_lists(matrix: np.ndarray) -> pa.Array:
    """Turn a matrix into an Arrow column of fixed-size lists. `matrix_of` undoes it."""
    return pa.FixedSizeListArray.from_arrays(pa.array(matrix.ravel()), matrix.shape[1])


def matrix_of(lists: pa.Array | pa.ChunkedArray) -> np.ndarray:
    whole = lists.combine_chunks() if isinstance(lists, pa.ChunkedArray) else lists
    return np.array(whole.flatten()).reshape(len(whole), whole.type.list_size)


def as_structs(table: pa.Table) -> pa.Array:
    return pa.StructArray.from_arrays(
        [c.combine_chunks() for c in table.columns], table.column_names
    )


@dataclass(frozen=True)
class Chunk:
    """The contents of one chunk's files. What an index does not store is None."""

    meta: pa.Table  # `id`, and the label or targets
    codes: np.ndarray
    features: np.ndarray | None = None
    values: pa.Table | None = None
    kept: pa.Table | None = None
    vectors: np.ndarray | None = None

    @classmethod
    def read(cls, store: CodeStore, features: StoredArray | None, chunk: int) -> Self:
        files, vectors = store.files_of(chunk), store.codes.beside(VECTORS, chunk)
        return cls(
            store.read_rows(chunk).remove_column(2).remove_column(0),  # without `code` and `row`
            store.read_codes(chunk),
            features.read_chunk(chunk) if features else None,
            store.read_values(chunk) if store.values_name(chunk) in files else None,
            store.read_kept(chunk) if store.kept_name(chunk) in files else None,
            vectors.read_chunk(chunk) if vectors else None,
        )

    def write(self, store: CodeStore, features: StoredArray | None, chunk: int) -> Checksums:
        written = store.write_chunk(chunk, self.codes, self.meta)
        if self.values is not None:
            written |= store.write_values(chunk, self.values)
        if self.kept is not None:
            name = store.kept_name(chunk)
            written[name] = store.folder.write(name, parquet_bytes(self.kept))
        if self.vectors is not None:
            vectors = store.array(VECTORS, self.vectors.shape[1], "uint8")
            written |= vectors.write_chunk(chunk, self.vectors)
        if features and self.features is not None:
            written |= features.write_chunk(chunk, self.features)
        return written

    def packed(self, slots: np.ndarray) -> pa.Table:
        """Pack everything into one table, whose rows can be sent, picked and sorted together."""
        parts = {
            name: as_lists(part) if isinstance(part, np.ndarray) else as_structs(part)
            for name, part in vars(self).items()
            if part is not None
        }
        return pa.table({"slot": slots} | parts)

    @classmethod
    def unpacked(cls, table: pa.Table) -> Self:
        """Undo `packed`."""
        columns = {name: table[name].combine_chunks() for name in table.column_names[1:]}
        for name, part in columns.items():
            is_table = pa.types.is_struct(part.type)
            columns[name] = pa.Table.from_struct_array(part) if is_table else matrix_of(part)
        return cls(**columns)

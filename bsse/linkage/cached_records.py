"""The index's rows for an open reader, which keeps the chunks that it has read."""

from functools import partial
from itertools import pairwise
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from bsse.kernels.hamming import as_words
from bsse.linkage.records import EncodedRecords
from bsse.storage.codes import CodeStore
from bsse.storage.part_cache import PartCache
from bsse.storage.row_keys import INDEX, tables_of
from bsse.storage.versions import Version


class _Chunk(NamedTuple):
    words: np.ndarray
    values: pa.RecordBatch | None

    @property
    def nbytes(self) -> int:
        return self.words.nbytes + (self.values.nbytes if self.values else 0)


class CachedRecords:
    """A `RecordSource` of the index's own rows. Threads can share it."""

    def __init__(self, version: Version, cache_bytes: int) -> None:
        self._store, self._id_type = version.store, version.schema.id_type
        self._chunks = PartCache(partial(_read, version.store, version.schema.records), cache_bytes)
        self._ids = PartCache(partial(_read_ids, version.store), cache_bytes // 8)

    def take(self, keys: np.ndarray) -> EncodedRecords:
        words, values = [], []
        chunks, by_chunk = zip(*self._by_chunk(keys), strict=True)
        for rows, places in zip(self._chunks.each(chunks), by_chunk, strict=True):
            words.append(rows.words[places])
            if rows.values is not None:
                # A slice is many times quicker to make than a copy.
                one = len(places) == 1
                values.append(rows.values.slice(places[0], 1) if one else rows.values.take(places))
        table = pa.Table.from_batches(values) if values else None
        return EncodedRecords(keys, np.concatenate(words), table)

    def ids(self, slots: np.ndarray) -> pa.Array:
        """The ids of the rows in any slots."""
        pairs = zip(*(part.tolist() for part in self._places(slots)), strict=True)
        ids = [self._ids[chunk][place].as_py() for chunk, place in pairs]
        return pa.array(ids, pa.type_for_alias(self._id_type))

    def _by_chunk(self, keys: np.ndarray) -> list[tuple[int, np.ndarray]]:
        chunks, places = self._places(keys)
        edges = [0, *(np.flatnonzero(chunks[1:] != chunks[:-1]) + 1).tolist(), len(keys)]
        return [(int(chunks[start]), places[start:stop]) for start, stop in pairwise(edges)]

    def _places(self, slots: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Each row's chunk, and its place among that chunk's live rows."""
        chunks, codes = slots // self._store.chunk_rows, self._store.codes
        return chunks, codes.rows_at(slots) - codes.rows_at(chunks * self._store.chunk_rows)


class WithIncoming(NamedTuple):
    """A `RecordSource` of the index's rows, and of some others that are in memory."""

    stored: CachedRecords
    incoming: EncodedRecords

    def take(self, keys: np.ndarray) -> EncodedRecords:
        n_stored = np.count_nonzero(tables_of(keys) == INDEX)
        stored, incoming = self.stored.take(keys[:n_stored]), self.incoming
        if len(keys) - n_stored < len(incoming.keys):
            incoming = incoming.take(keys[n_stored:])
        values = None
        if stored.values is not None:
            values = pa.concat_tables([stored.values, incoming.values]).combine_chunks()
        return EncodedRecords(keys, np.concatenate([stored.words, incoming.words]), values)


def _read(store: CodeStore, with_values: bool, chunk: int) -> _Chunk:
    words = as_words(store.read_codes(chunk))
    if not with_values:
        return _Chunk(words, None)
    (values,) = store.read_values(chunk).combine_chunks().to_batches()
    return _Chunk(words, values)


def _read_ids(store: CodeStore, chunk: int) -> pa.Array:
    return store.read_rows(chunk, ["id"])["id"].combine_chunks()

"""Rows in the form in which they are compared, and the places that they are read from."""

from dataclasses import dataclass
from typing import NamedTuple, Protocol

import numpy as np
import pyarrow as pa

from bsse.kernels.hamming import as_words, paired_distances
from bsse.storage.stored_tables import StoredTables
from bsse.storage.versions import Version


class EncodedRecords(NamedTuple):
    """Some rows' keys and codes, with their values if a matcher reads them."""

    keys: np.ndarray  # int64 (rows,), ascending: see `bsse.storage.row_keys`.
    words: np.ndarray  # uint64 (rows, words): the codes.
    values: pa.Table | None = None

    def at(self, places: np.ndarray) -> "EncodedRecords":
        values = None if self.values is None else self.values.take(places)
        return EncodedRecords(self.keys[places], self.words[places], values)

    def take(self, keys: np.ndarray) -> "EncodedRecords":
        """The rows with these keys. Records in memory are thus a `RecordSource` too."""
        return self.at(self.keys.searchsorted(keys))

    def distances(self, pairs: np.ndarray, weights: np.ndarray) -> np.ndarray:
        """The codes' distance for each of the (pairs, 2) places."""
        return paired_distances(self.words[pairs[:, 0]], self.words[pairs[:, 1]], weights)


class RecordSource(Protocol):
    def take(self, keys: np.ndarray) -> EncodedRecords:
        """The rows with these keys, which must be distinct and ascending."""


@dataclass(frozen=True)
class StoredRecords:
    """The rows of a version, read from its own files at each call."""

    version: Version

    def take(self, keys: np.ndarray) -> EncodedRecords:
        tables = StoredTables(self.version)
        values = tables.values(keys) if self.version.schema.records else None
        return EncodedRecords(keys, as_words(tables.codes(keys)), values)

    def of_pairs(self, pairs: np.ndarray) -> EncodedRecords:
        """Every row of some (pairs, 2) keys, read once."""
        return self.take(np.unique(pairs))

"""What the manifest records about the bucket tables and the cells."""

from typing import NamedTuple

import numpy as np

from bsse.settings import Strict


class CurvePoint(Strict):
    """What the first `tables` tables with keys of `key_bits` bits find, and at what cost."""

    key_bits: int
    tables: int
    recall: float
    touched: float


class SizeClass(Strict):
    """The share of entries whose bucket holds more than `up_to / 2` rows, and at most `up_to`."""

    up_to: int
    share: float


class CellLayout(Strict):
    """The inverted file that `search` reads. Each row is in the cell of its nearest centroid."""

    centroids: str
    """The centroids' codes, one after another, in hex."""
    count: int
    shards: int
    margin: float
    """A query probes cells up to `margin` k-th distances further away than its nearest cell."""
    recall: float
    """The share of a held-out query's exact 10 nearest rows that are in the cells it probes."""
    touched: float
    """The share of all rows that are in those cells."""

    def centroid_codes(self) -> np.ndarray:
        """The centroids as uint8 (count, bytes). They are all different."""
        return np.frombuffer(bytes.fromhex(self.centroids), np.uint8).reshape(self.count, -1)


class RescoringLayout(Strict):
    """How far `search --rescore` looks for ten rows."""

    probes: int
    """The cells that a query scans."""
    depth: int
    """The rows from those cells that it rescores."""
    recall: float
    """The share of a held-out query's exact 10 nearest rows, by their vectors, that are found."""


class TableFile(Strict):
    """The manifest's record of one file of a shard."""

    path: str
    shard: int
    entries: int
    head_crc: int = 0
    """For a cell file, the CRC-32 of its directory, which holds those of its cells. For a block
    file, that of its footer."""


class ShardFile(NamedTuple):
    """The contents of one file of a shard, before it is written."""

    content: bytes | memoryview
    entries: int
    head_crc: int = 0


class TableLayout(Strict):
    """Which bits make each key, what tuning measured, and the files that hold the tables."""

    keys: list[list[int]]
    """Bit `keys[t][i]` of a code is bit `i` of its key in table `t`."""
    shards: int
    target_recall: float
    recall: float
    """The share of a held-out query's exact 10 nearest rows that share a bucket with it."""
    touched: float
    """The share of all rows that share a bucket with a query."""
    curve: list[CurvePoint]
    bucket_sizes: list[SizeClass]
    largest_bucket: int
    crowded: float = 0
    """At least this share of the rows have the same code as ten others or more."""
    cells: CellLayout
    rescoring: RescoringLayout | None = None
    """None unless the index stores vectors."""
    rows: int = 0
    """The rows that the parts cover."""
    bucket_parts: tuple[TableFile, ...] = ()
    cell_parts: tuple[TableFile, ...] = ()
    block_parts: tuple[TableFile, ...] = ()
    """The files of `blocks/`, which has as many shards as `buckets/`."""

    @classmethod
    def empty(cls) -> "TableLayout":
        """The layout of rows that nothing will search."""
        unmeasured = {"shards": 1, "recall": 0, "touched": 0}
        cells = unmeasured | {"centroids": "", "count": 0, "margin": 0}
        sizes = {"curve": [], "bucket_sizes": [], "largest_bucket": 0}
        return cls.model_validate(
            unmeasured | sizes | {"keys": [], "target_recall": 0, "cells": cells}
        )

    @property
    def tables(self) -> int:
        return len(self.keys)

    @property
    def key_bits(self) -> int:
        return len(self.keys[0])


class TunedMix(Strict):
    """How many cells a search under one mix must probe, and what it then finds."""

    weights: list[float]
    """One for each aspect, in their order."""
    probes: int
    recall: float


class MixLayout(Strict):
    """The inverted file over the aspects' joined codes, which a search by a mix reads."""

    tables: TableLayout
    """It has cells, and no buckets. The cells' figures are those of equal weights."""
    tuned: list[TunedMix]
    correlations: list[list[float]]
    """Between each two aspects' distances, over random pairs of rows."""

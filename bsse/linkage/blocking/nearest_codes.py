"""Blocking by nearest codes: a row's candidates are the rows of the index whose codes are nearest.

Small tables are scanned exactly. Large ones use `sorted_neighbourhood`, which takes linear time.
"""

from dataclasses import dataclass
from functools import cached_property, partial

import numpy as np
import pyarrow as pa

from bsse.execution.runner import Runner
from bsse.kernels.hamming import first_copies
from bsse.linkage.blocking.candidates import CLOSE, FAR_RANKS, MOST_CANDIDATES, Candidates
from bsse.linkage.blocking.sorted_neighbourhood import SortedNeighbourhood
from bsse.linkage.partitions import RecordPartitions
from bsse.linkage.records import EncodedRecords
from bsse.search.cells import CellSearch
from bsse.search.loaded import ranks
from bsse.search.scan import CodeIndex
from bsse.storage.row_keys import INDEX, tables_of
from bsse.storage.stored_tables import StoredTables
from bsse.storage.versions import Version
from bsse.text.sketcher import Sketcher

CANDIDATES = "candidates"

_ROWS_IN_A_SCAN = 2**17  # A task holds the codes of so many rows at a time.
_SOONER_INSIDE = 4  # Clustering fills in the pairs that sorting misses, so one table sorts sooner.
_MOST_COPIES = 4  # More rows with one code would crowd all others out of a row's candidates.
_FAR_QUERIES_AT_ONCE = 512  # Each has thousands of results.
_CACHE_BYTES = 2**28  # A search inside a task must leave room for the task's own data.
_MOST_SAMPLED_PAIRS = 2**31  # A sample is compared with every row, which takes seconds at this.
_FEWEST_SAMPLED_ROWS = 300  # Fewer rows would show too few matches.


@dataclass(frozen=True)
class BlockingLimits:
    scanned_pairs: int = 2**32  # Up to so many pairs, comparing all takes some seconds.
    shard_bytes: int = 2**25  # One task sorts so many bytes of keys and codes.


@dataclass(frozen=True)
class NearestCodes:
    """Finds the candidates of every row of `table` on the workers, and stores them."""

    version: Version
    partitions: RecordPartitions
    table: int
    limits: BlockingLimits = BlockingLimits()

    @property
    def is_exact(self) -> bool:
        n_pairs = self.partitions.sizes[self.table] * self.partitions.sizes[INDEX]
        return n_pairs * (_SOONER_INSIDE if self.table == INDEX else 1) <= self.limits.scanned_pairs

    def with_runners_up(self, keys: np.ndarray) -> Candidates:
        """The candidates of a few rows, once `run` has finished. Their keys must ascend.

        Sorting finds a row's matches but misses most of its runners-up, so a scan of some evenly
        spread partitions adds those.
        """
        partitions, weights = self.partitions, self.version.aspect.embedding.weights
        stored, numbers = stored_candidates(partitions, keys), partitions.of_table(INDEX)
        if self.is_exact:
            return stored
        spread = numbers[:: -(-partitions.sizes[INDEX] // _ROWS_IN_A_SCAN)]
        scanned = _scan_partitions(partitions, spread, weights, partitions.take(keys))
        return Candidates.joined([stored, scanned]).nearest(MOST_CANDIDATES, weights.sum())

    def run(self, runner: Runner) -> None:
        partitions, weights = self.partitions, self.version.aspect.embedding.weights
        numbers = partitions.of_table(self.table)
        if self.is_exact:
            task = partial(_exact_candidates, partitions, weights)
            partitions.fill(runner, CANDIDATES, numbers, task)
        elif partitions.missing(CANDIDATES, numbers):
            sketcher = partial(_record_sketcher, self.version.unread())
            blocker = SortedNeighbourhood(partitions, self.table, weights, self.limits.shard_bytes)
            blocker.run(runner, sketcher, CANDIDATES)


def _record_sketcher(version: Version) -> Sketcher | None:
    """Only records are sorted by their tokens."""
    return version.sketcher if version.schema.records else None


def stored_candidates(partitions: RecordPartitions, keys: np.ndarray) -> Candidates:
    """The candidates that `NearestCodes` found for some rows, whose keys must be ascending."""
    numbers = np.unique(partitions.holding(keys)).tolist() or [len(partitions.first_keys) - 1]
    parts = (Candidates.from_table(partitions.get(CANDIDATES, number)) for number in numbers)
    return Candidates.joined([part.of_rows(keys) for part in parts])


def _scan_partitions(
    partitions: RecordPartitions, numbers: range, weights: np.ndarray, queries: EncodedRecords
) -> Candidates:
    """The sorted candidates of some rows of one table, among these partitions of the index."""
    best, step = list[Candidates](), _ROWS_IN_A_SCAN // partitions.partition_rows
    for start in range(0, len(numbers), step):
        parts = [partitions.records(n)[:2] for n in numbers[start : start + step]]
        rows = EncodedRecords(*map(np.concatenate, zip(*parts, strict=True)))
        new = scan(queries, rows, weights, same_table=tables_of(queries.keys[0]) == INDEX)
        best = [Candidates.joined([*best, new]).nearest(MOST_CANDIDATES, weights.sum())]
    return best[0]


def _exact_candidates(partitions: RecordPartitions, weights: np.ndarray, number: int) -> pa.Table:
    numbers, queries = partitions.of_table(INDEX), partitions.records(number)
    return pa.table(_scan_partitions(partitions, numbers, weights, queries)._asdict())


def scan(
    queries: EncodedRecords, rows: EncodedRecords, weights: np.ndarray, same_table: bool
) -> Candidates:
    """The exact nearest `rows` to each query. Inside one table, only a few equal codes count."""
    if same_table:
        firsts = first_copies(rows.words)
        order = np.argsort(firsts, kind="stable")
        rows = rows.at(np.sort(order[ranks(firsts[order]) <= _MOST_COPIES]))
    index, codes = (
        CodeIndex(as_codes(rows.words, weights), weights),
        as_codes(queries.words, weights),
    )
    distances, places = index.search(codes, MOST_CANDIDATES + same_table)
    parts = [Candidates.of(queries.keys, rows.keys[places], distances)]
    crowded = np.flatnonzero(distances[:, -1] <= CLOSE * weights.sum())
    far = FAR_RANKS[len(rows.keys) > FAR_RANKS]
    if same_table and len(crowded) and len(far):
        for batch in np.array_split(crowded, 1 + len(crowded) // _FAR_QUERIES_AT_ONCE):
            distances, places = index.search(codes[batch], far[-1] + 1)
            partners = rows.keys[places[:, far]]
            parts.append(Candidates.of(queries.keys[batch], partners, distances[:, far]))
    candidates = Candidates.joined(parts)
    return candidates.take(candidates.left != candidates.right)


def as_codes(words: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """uint64 words as uint8 codes, without the padding."""
    return words.view(np.uint8)[:, : -(-len(weights) // 8)]


@dataclass(frozen=True)
class SampledCandidates:
    """The candidates of a few stored rows, found in the calling process."""

    version: Version

    @property
    def n_queries(self) -> int:
        """The number of rows that look for matches."""
        tables = StoredTables(self.version)
        return tables.stores[tables.query_table].n_rows

    def sample(self, n_rows: int, seed: int) -> np.ndarray:
        """The ascending keys of random rows among those that look for matches."""
        tables, rng = StoredTables(self.version), np.random.default_rng([seed, 10])
        return tables.sample(tables.query_table, n_rows, rng)

    def affordable(self, n_rows: int) -> int:
        """`n_rows`, or fewer in a vast index, as each is compared with all its rows."""
        most = _MOST_SAMPLED_PAIRS // self.version.manifest.rows
        return min(n_rows, max(most, _FEWEST_SAMPLED_ROWS))

    def of(self, keys: np.ndarray, most: int = MOST_CANDIDATES) -> Candidates:
        """The sorted candidates of rows whose keys are ascending."""
        nearest = self._cells.find(StoredTables(self.version).codes(keys), most + 1, exact=True)
        distances = nearest.distances.astype(np.float32)
        candidates = Candidates(keys[nearest.queries], nearest.slots, distances)
        candidates = candidates.take(candidates.left != candidates.right)
        return candidates.take(candidates.ranks < most)

    @cached_property
    def _cells(self) -> CellSearch:
        return cells_for_a_task(self.version)


def cells_for_a_task(version: Version) -> CellSearch:
    return CellSearch.of(version.aspect, _CACHE_BYTES)

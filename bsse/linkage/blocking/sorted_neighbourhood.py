"""Sorted-neighbourhood blocking (Hernández and Stolfo, 1995), for tables too large to scan.

The rows are sorted many times, each time by other keys that similar rows tend to share. A row's
candidates are the nearest codes among the rows that sort beside it.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from itertools import product
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from bsse.execution import shuffle
from bsse.execution.runner import Runner
from bsse.kernels.hamming import first_copies, paired_distances
from bsse.kernels.keys import make_keys
from bsse.kernels.neighbours import nearest_in_windows
from bsse.kernels.sketches import sampled_tokens
from bsse.linkage.blocking.candidates import CLOSE, Candidates
from bsse.linkage.partitions import RecordPartitions
from bsse.linkage.records import EncodedRecords
from bsse.storage.chunks import as_lists, matrix_of
from bsse.storage.row_keys import INDEX
from bsse.text.sketcher import Sketcher, batches

_PASSES = 16  # Each pass finds some pairs that the others miss, and costs one sort.
_PASSES_AT_ONCE = 4  # The entries of so many passes are on disk together.
_WINDOW = 12  # A row's code is compared with so many rows on each side of it.
_KEPT_FROM_A_PASS = 3  # Most rows in a window are strangers, so only the nearest go on.
_KEPT = 24  # So many of a row's candidates from all passes are stored.
_DRAWN_TOKENS = 20  # A few more than the passes, so that each pass has its own three.
_SHARD_PREFIX_BITS = 12  # Rows whose sort keys share these go to one shard, and so stay together.


class _Entries(NamedTuple):
    keys: np.ndarray
    sort_keys: np.ndarray
    words: np.ndarray

    def take(self, places: np.ndarray) -> "_Entries":
        return _Entries(*(column[places] for column in self))


@dataclass(frozen=True)
class SortedNeighbourhood:
    """The rows of `table` look for candidates in the index."""

    partitions: RecordPartitions
    table: int
    weights: np.ndarray
    shard_bytes: int

    def run(self, runner: Runner, sketcher: Callable[[], Sketcher | None], kind: str) -> None:
        """Store each partition's candidates as the result `kind`. Tasks call `sketcher`."""
        partitions, folder = self.partitions, self.partitions.folder
        senders = sorted({*partitions.of_table(self.table), *partitions.of_table(INDEX)})
        partitions.fill(runner, "sort-keys", senders, partial(self._sort_keys, sketcher))
        for first in range(0, _PASSES, _PASSES_AT_ONCE):
            if folder.exists(done := f"near/{first}.done"):
                continue
            passes = range(first, first + _PASSES_AT_ONCE)
            runner.map(partial(self._send, passes), senders, "send entries")
            runner.map(self._compare, product(passes, range(self._n_shards)), "compare codes")
            folder.remove("entries")
            folder.write(done, b"")
        partitions.fill(runner, kind, partitions.of_table(self.table), self._merge)
        folder.remove("near")

    @property
    def _n_shards(self) -> int:
        n_rows = sum(self.partitions.sizes[table] for table in {self.table, INDEX})
        return 1 + n_rows * (16 + len(self.weights) // 8) // self.shard_bytes

    def _sort_keys(self, sketcher: Callable[[], Sketcher | None], number: int) -> pa.Table:
        keys = sort_keys(self.partitions.records(number), sketcher(), self.weights)
        return pa.table(list(keys), list(map(str, range(_PASSES))))

    def _send(self, passes: range, number: int) -> None:
        records, stored = self.partitions.records(number), self.partitions.get("sort-keys", number)
        words = as_lists(records.words)
        for turn in passes:
            keys = stored[turn].to_numpy()
            entries = pa.record_batch([records.keys, keys, words], _Entries._fields)
            prefixes = keys >> np.uint64(64 - _SHARD_PREFIX_BITS)
            name = f"entries/{turn}-{number}"
            shuffle.send(self.partitions.folder, name, entries, prefixes, self._n_shards)

    def _receive(self, table: int, turn: int, shard: int) -> _Entries:
        names = (f"entries/{turn}-{number}" for number in self.partitions.of_table(table))
        keys, sorted_by, words = shuffle.receive(self.partitions.folder, names, shard).columns
        return _Entries(keys.to_numpy(), sorted_by.to_numpy(), matrix_of(words))

    def _compare(self, task: tuple[int, int]) -> None:
        partitions, rows = self.partitions, self._receive(INDEX, *task)
        if self.table == INDEX:
            candidates = _inside(rows, self.weights)
        else:
            candidates = _across(self._receive(self.table, *task), rows, self.weights)
        numbers = partitions.of_table(self.table)
        homes = partitions.holding(candidates.left) - numbers.start
        batch = pa.record_batch(candidates._asdict())
        name = "near/{}-{}".format(*task)
        shuffle.send_to(partitions.folder, name, batch, homes, len(numbers), durable=True)

    def _merge(self, number: int) -> pa.Table:
        tasks = product(range(_PASSES), range(self._n_shards))
        names = ("near/{}-{}".format(*task) for task in tasks)
        home = self.partitions.of_table(self.table).index(number)
        candidates = Candidates.from_table(shuffle.receive(self.partitions.folder, names, home))
        return pa.table(candidates.nearest(_KEPT, self.weights.sum())._asdict())


def sort_keys(
    records: EncodedRecords, sketcher: Sketcher | None, weights: np.ndarray
) -> np.ndarray:
    """uint64 (passes, rows). Similar rows share the high bits in some passes, and sort together.

    Those bits are tokens drawn by weight, which near rows share far more often than as many bits
    of the code. Vectors have no tokens to draw, so their rows sort by the code.
    """
    rng, n_token_passes = np.random.default_rng(0), 0
    shares = (weights + 1e-12) / (weights + 1e-12).sum()
    keys = np.empty((_PASSES, len(records.words)), np.uint64)
    if sketcher and records.values is not None:
        has_vector = any(field.kind in ("vector", "measure") for field in sketcher.fields)
        n_token_passes = _PASSES * 3 // 4 if has_vector else _PASSES
        weighted = map(sketcher.weigh, batches(sketcher.fields, records.values))
        drawn = np.vstack([sampled_tokens(w.tokens, w.weights, _DRAWN_TOKENS) for w in weighted])
    for turn in range(_PASSES):
        bits = rng.choice(len(weights), min(len(weights), 63), replace=False, p=shares)
        code_keys = make_keys(records.words, bits[::-1].tolist()).view(np.uint64)
        keys[turn] = code_keys << np.uint64(64 - len(bits))
        if turn < n_token_passes:
            for step in (7, 3, 0):  # No two passes have two of their tokens in common.
                token = drawn[:, (turn + step) % _DRAWN_TOKENS].astype(np.uint64)
                keys[turn] = keys[turn] >> np.uint64(16) | token << np.uint64(48)
    return keys


def _inside(rows: _Entries, weights: np.ndarray) -> Candidates:
    """The candidates from one shard of one pass, where the rows search each other."""
    firsts = first_copies(rows.words)
    is_copy = firsts != np.arange(len(firsts))
    copies = Candidates.of(
        rows.keys[is_copy], rows.keys[firsts[is_copy], None], np.zeros(is_copy.sum())
    )
    distinct = np.flatnonzero(~is_copy)
    rows = rows.take(distinct[np.argsort(rows.sort_keys[distinct], kind="stable")])
    nearest = _in_windows(rows, np.arange(len(distinct)), rows, weights, same_table=True)
    # Where two crowds of one entity meet, each prefers its own rows, so their border is kept too.
    steps = paired_distances(rows.words[1:], rows.words[:-1], weights)
    close = np.flatnonzero(steps <= CLOSE * weights.sum())
    adjacent = Candidates.of(rows.keys[close], rows.keys[close + 1, None], steps[close])
    return Candidates.joined([copies, nearest, adjacent])


def _across(queries: _Entries, rows: _Entries, weights: np.ndarray) -> Candidates:
    """The candidates from one shard of one pass, where another table searches the index."""
    rows = rows.take(np.argsort(rows.sort_keys, kind="stable"))
    centres = rows.sort_keys.searchsorted(queries.sort_keys)
    return _in_windows(queries, centres, rows, weights, same_table=False)


def _in_windows(
    queries: _Entries, centres: np.ndarray, rows: _Entries, weights: np.ndarray, same_table: bool
) -> Candidates:
    places, differing_bits = nearest_in_windows(
        queries.words, centres, rows.words, _WINDOW, _KEPT_FROM_A_PASS, same_table
    )
    query, rank = np.nonzero(places >= 0)
    partners = places[query, rank]
    distances = differing_bits[query, rank] * weights[0]
    if (weights != weights[0]).any():
        distances = paired_distances(queries.words[query], rows.words[partners], weights)
    return Candidates.of(queries.keys[query], rows.keys[partners, None], distances)

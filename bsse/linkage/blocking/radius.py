"""Blocking by radius: all pairs whose codes are within a distance, found through hash tables.

Each table's entries go to their shards once, and only rows that share a key there are compared.
"""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from itertools import combinations_with_replacement, product
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from bsse.execution import shuffle
from bsse.execution.runner import Runner
from bsse.folder import Folder
from bsse.kernels.hamming import as_words
from bsse.kernels.keys import make_many_keys
from bsse.linkage.blocking.radius_plan import Sides
from bsse.search.bucket_pairs import BucketPairs, Keys
from bsse.search.scan import Matches
from bsse.search.tuning.radius import DEFAULT_TUNING, JoinTuning
from bsse.storage.codes import CodeStore, code_column
from bsse.storage.row_keys import INCOMING, INDEX, row_keys

_FILE_PAIRS = 1 << 20  # A task holds so many pairs, with their ids, at a time.
_TABLES_IN_A_TASK = 4  # A task reads its codes once for so many tables.


@dataclass(frozen=True)
class RadiusLimits:
    task_candidates: int = 2 * 10**9  # One task compares so many pairs in a few seconds.
    tables_at_once: int = 8  # The entries of so many tables are on disk together.
    tuning: JoinTuning = DEFAULT_TUNING


class PairsInRadius(NamedTuple):
    left_ids: pa.Array
    right_ids: pa.Array
    distances: np.ndarray
    keys: np.ndarray  # (pairs, 2) row keys, or no rows if they were not asked for.


@dataclass(frozen=True)
class _Tile:
    """The entries that some left spans and some right spans sent to one shard of one table."""

    name: str
    table: int
    shard: int
    left: list[str] | None  # None pairs the right entries with each other.
    right: list[str]
    stripe: int = 0
    n_stripes: int = 0  # This is 0 until the tile has been found too large for one task.


class _TileResult(NamedTuple):
    candidates: int
    files: dict[str, int] | None  # Each file's number of pairs, or None if the tile is too large.


class _Span(NamedTuple):
    name: str
    table: int
    store: CodeStore
    rows: range


@dataclass(frozen=True)
class RadiusBlocker:
    keys: Keys  # The bits of each hash table's key.
    work: Folder
    with_row_keys: bool
    write: Callable[[str, PairsInRadius], int]  # It writes a file, and counts the pairs in it.
    limits: RadiusLimits

    def run(
        self, runner: Runner, sides: Sides, check: Callable[[int], None]
    ) -> tuple[dict[str, int], int]:
        """Returns the number of pairs in each file, and the number of candidates.

        `check` is told that number so far before any large tile runs, and may refuse to go on.
        """
        files, n_candidates, step = dict[str, int](), 0, self.limits.tables_at_once
        compare = partial(self._compare, sides.weights, sides.radius)
        for first in range(0, len(self.keys), step):
            tiles = self._send(runner, sides, range(len(self.keys))[first : first + step])
            results = runner.map(compare, tiles, "join")
            n_candidates += sum(result.candidates for result in results)
            check(n_candidates)
            stripes = [
                stripe
                for tile, result in zip(tiles, results, strict=True)
                if result.files is None
                for stripe in self._stripes(tile, result.candidates)
            ]
            for result in results + runner.map(compare, stripes, "join hot shards"):
                files |= result.files or {}
            self.work.remove("entries")
        return files, n_candidates

    def _stripes(self, tile: _Tile, n_candidates: int) -> list[_Tile]:
        count = -(-n_candidates // self.limits.task_candidates)
        return [
            replace(tile, name=f"{tile.name}-{stripe}", stripe=stripe, n_stripes=count)
            for stripe in range(count)
        ]

    def _send(self, runner: Runner, sides: Sides, tables: range) -> list[_Tile]:
        stores = {INDEX: sides.right} | ({INCOMING: sides.left} if sides.left else {})
        spans = [
            _Span(f"{side}-{rows.start}", side, store.only(rows), rows)
            for side, store in stores.items()
            for rows in store.spans()
        ]
        span_rows = max(len(span.rows) for span in spans)
        n_rows = sum(store.n_rows for store in stores.values())
        n_shards = -(-n_rows // span_rows) if any(self.keys) else 1
        starts = range(0, len(tables), _TABLES_IN_A_TASK)
        tasks = [(span, tables[at : at + _TABLES_IN_A_TASK]) for span in spans for at in starts]
        counts: dict[str, np.ndarray] = {}
        for sent in runner.map(partial(self._send_span, n_shards), tasks, "send entries"):
            counts |= sent

        def groups(side: int, table: int, shard: int) -> list[list[str]]:
            names = (f"entries/{table}-{span.name}" for span in spans if span.table == side)
            return _grouped({name: int(counts[name][shard]) for name in names}, 2 * span_rows)

        tiles = []
        for table, shard in product(tables, range(n_shards)):
            left, right = groups(INCOMING, table, shard), groups(INDEX, table, shard)
            meetings = (
                product(left, right) if sides.left else combinations_with_replacement(right, 2)
            )
            for number, (one, other) in enumerate(meetings):
                name = f"{table}-{shard}-{number}"
                tiles.append(_Tile(name, table, shard, None if one is other else one, other))
        return tiles

    def _send_span(self, n_shards: int, task: tuple[_Span, range]) -> dict[str, np.ndarray]:
        (name, side, store, rows), tables = task
        words = as_words(store.codes.read_rows(rows.start, rows.stop))
        ids = store.read_ids(rows).combine_chunks()
        columns = {"code": code_column(words.view(np.uint8)), "id": ids}
        if self.with_row_keys:
            columns["key"] = row_keys(side, store.codes.slots_in(rows))
        entries, counts = pa.record_batch(columns), {}
        buckets = make_many_keys(words, (self.keys[table] for table in tables))
        for table, keys in zip(tables, buckets, strict=True):
            file, keys = f"entries/{table}-{name}", keys.astype(np.int64, copy=False)
            counts[file] = shuffle.send(self.work, file, entries, keys, n_shards)
        return counts

    def _compare(self, weights: np.ndarray, radius: float, tile: _Tile) -> _TileResult:
        right = shuffle.receive(self.work, tile.right, tile.shard)
        left = shuffle.receive(self.work, tile.left, tile.shard) if tile.left else right
        left_words = _words(left) if tile.left else None
        candidates = BucketPairs.of(left_words, _words(right), self.keys[tile.table])
        if tile.n_stripes:
            candidates = candidates.stripe(tile.stripe, tile.n_stripes)
        elif candidates.count > self.limits.task_candidates:
            return _TileResult(candidates.count, None)
        # A pair belongs to the first table in which it shares a key, and so appears once.
        matches, files = candidates.within(weights, radius, self.keys[: tile.table]), {}
        for number, (lefts, distances, rights) in enumerate(_in_files(matches)):
            keys = np.zeros((0, 2), np.int64)
            if self.with_row_keys:
                keys = np.column_stack([left["key"].take(lefts), right["key"].take(rights)])
            name = f"pairs/{tile.name}-{number}.parquet"
            files[name] = self.write(
                name,
                PairsInRadius(left["id"].take(lefts), right["id"].take(rights), distances, keys),
            )
        return _TileResult(candidates.count, files)


def _words(entries: pa.RecordBatch) -> np.ndarray:
    codes = entries["code"]
    width = codes.type.byte_width // 8
    return np.frombuffer(codes.buffers()[1], np.uint64, len(codes) * width).reshape(-1, width)


def _grouped(counts: dict[str, int], most: int) -> list[list[str]]:
    """The senders, in groups whose entries one task can hold. Only a hot shard has several."""
    groups, room = list[list[str]](), 0
    for name, count in counts.items():
        if count > room:
            groups.append([])
            room = most
        if count:
            groups[-1].append(name)
            room -= count
    return groups


def _in_files(batches: Iterable[Matches]) -> Iterator[Matches]:
    """The same pairs, at most a file's worth at a time."""
    held = [np.zeros(0, np.int64), np.zeros(0), np.zeros(0, np.int64)]
    for batch in batches:
        held = [np.concatenate(parts) for parts in zip(held, batch, strict=True)]
        while len(held[0]) >= _FILE_PAIRS:
            yield held[0][:_FILE_PAIRS], held[1][:_FILE_PAIRS], held[2][:_FILE_PAIRS]
            held = [column[_FILE_PAIRS:] for column in held]
    if len(held[0]):
        yield held[0], held[1], held[2]

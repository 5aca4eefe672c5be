"""Finding a join's pairs: each table's entries go to their shards once, and meet only there."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from itertools import combinations_with_replacement, product

import numpy as np
import pyarrow as pa

from bsse.execution import shuffle
from bsse.execution.runner import Runner
from bsse.folder import Folder
from bsse.kernels.hamming import as_words
from bsse.kernels.keys import make_many_keys
from bsse.linkage.blocking.radius_plan import Sides
from bsse.search.joining import BucketPairs, Keys
from bsse.search.scan import Matches
from bsse.storage.codes import CodeStore, code_column, parquet_bytes

Probability = Callable[[np.ndarray], np.ndarray | pa.Array]

_FILE_PAIRS = 1 << 20
_TASK_CANDIDATES = 2 * 10**9
_TABLES_AT_ONCE = 8  # Their entries are on disk together.
_TABLES_IN_A_TASK = 4


@dataclass(frozen=True)
class _Tile:
    """The entries that some left spans and some right spans sent to one shard of one table."""

    name: str
    table: int
    shard: int
    left: list[str] | None  # None pairs the right entries with each other
    right: list[str]
    stripe: int = 0
    stripes: int = 0  # 0 until the tile has been found too hot for one task


@dataclass(frozen=True)
class _Written:
    candidates: int
    files: dict[str, int] | None  # their numbers of pairs; None for a tile that must be striped


@dataclass(frozen=True)
class ShardJoin:
    """Writes files of pairs into `work`, and with `edges`, the same pairs as row numbers."""

    weights: np.ndarray
    radius: float
    keys: Keys
    probability: Probability
    work: Folder
    edges: bool

    def run(
        self, runner: Runner, sides: Sides, check: Callable[[int], None]
    ) -> tuple[dict[str, int], int]:
        """The pairs in each file, and the candidates. `check` hears those before hot tiles run."""
        files, candidates = dict[str, int](), 0
        for first in range(0, len(self.keys), _TABLES_AT_ONCE):
            tables = range(len(self.keys))[first : first + _TABLES_AT_ONCE]
            tiles = self._send(runner, sides, tables)
            written = runner.map(self._join, tiles, "join")
            check(candidates := candidates + sum(own.candidates for own in written))
            stripes = [
                replace(tile, name=f"{tile.name}-{stripe}", stripe=stripe, stripes=count)
                for tile, own in zip(tiles, written, strict=True)
                if own.files is None and (count := -(-own.candidates // _TASK_CANDIDATES))
                for stripe in range(count)
            ]
            for own in written + runner.map(self._join, stripes, "join hot shards"):
                files |= own.files or {}
            self.work.remove("entries")
        return files, candidates

    def pairs_file(self, left: pa.Array, right: pa.Array, distances: np.ndarray) -> bytes:
        columns = [left, right, distances, self.probability(distances)]
        return parquet_bytes(pa.table(columns, ["left_id", "right_id", "distance", "probability"]))

    def _send(self, runner: Runner, sides: Sides, tables: range) -> list[_Tile]:
        stores = {"right": sides.right} | ({"left": sides.left} if sides.left else {})
        spans = {
            f"{side}-{rows.start}": (store.only(rows), rows)
            for side, store in stores.items()
            for rows in store.spans()
        }
        most = max(len(rows) for _, rows in spans.values())
        n_shards = (
            -(-sum(store.n_rows for store in stores.values()) // most) if any(self.keys) else 1
        )
        shares = [
            tables[at : at + _TABLES_IN_A_TASK] for at in range(0, len(tables), _TABLES_IN_A_TASK)
        ]
        tasks = [(name, *span, share) for name, span in spans.items() for share in shares]
        counts: dict[str, np.ndarray] = {}
        for own in runner.map(partial(self._send_span, n_shards), tasks, "send entries"):
            counts |= own
        tiles = []
        for table, shard in product(tables, range(n_shards)):
            sent = {
                name: int(counts[name][shard])
                for span in spans
                if (name := f"entries/{table}-{span}")
            }
            left, right = (
                _blocks({n: c for n, c in sent.items() if side in n}, 2 * most)
                for side in ("left", "right")
            )
            meetings = (
                product(left, right) if sides.left else combinations_with_replacement(right, 2)
            )
            tiles += [
                _Tile(
                    f"{table}-{shard}-{number}", table, shard, None if one is other else one, other
                )
                for number, (one, other) in enumerate(meetings)
            ]
        return tiles

    def _send_span(
        self, n_shards: int, task: tuple[str, CodeStore, range, range]
    ) -> dict[str, np.ndarray]:
        span, store, rows, tables = task
        words = as_words(store.codes.read_rows(rows.start, rows.stop))
        columns = {
            "code": code_column(words.view(np.uint8)),
            "id": store.read_ids(rows).combine_chunks(),
        }
        entries = pa.record_batch(
            columns | ({"row": np.arange(rows.start, rows.stop)} if self.edges else {})
        )
        names = [f"entries/{table}-{span}" for table in tables]
        keys = make_many_keys(words, (self.keys[table] for table in tables))
        return {
            name: shuffle.send(self.work, name, entries, own.astype(np.int64, copy=False), n_shards)
            for name, own in zip(names, keys, strict=True)
        }

    def _join(self, tile: _Tile) -> _Written:
        right = shuffle.receive(self.work, tile.right, tile.shard)
        left = shuffle.receive(self.work, tile.left, tile.shard) if tile.left else right
        found = BucketPairs.of(
            _words(left) if tile.left else None, _words(right), self.keys[tile.table]
        )
        if tile.stripes:
            found = found.stripe(tile.stripe, tile.stripes)
        elif found.count > _TASK_CANDIDATES:
            return _Written(found.count, None)
        files, matches = {}, found.within(self.weights, self.radius, self.keys[: tile.table])
        for piece, (lefts, distances, rights) in enumerate(_in_files(matches)):
            name = f"{tile.name}-{piece}.parquet"
            self.work.write(
                name, self.pairs_file(left["id"].take(lefts), right["id"].take(rights), distances)
            )
            files[name] = len(distances)
            if self.edges:
                rows = np.column_stack([left["row"].take(lefts), right["row"].take(rights)])
                self.work.write(f"edges/{name}", rows.tobytes())
        return _Written(found.count, files)


def _words(entries: pa.RecordBatch) -> np.ndarray:
    codes = entries["code"]
    width = codes.type.byte_width // 8
    return np.frombuffer(codes.buffers()[1], np.uint64, len(codes) * width).reshape(-1, width)


def _blocks(counts: dict[str, int], most: int) -> list[list[str]]:
    """The senders, in groups whose entries one task can hold. Only a hot shard has several."""
    blocks, room = list[list[str]](), 0
    for name, count in counts.items():
        if count > room:
            blocks.append([])
            room = most
        if count:
            blocks[-1].append(name)
            room -= count
    return blocks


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

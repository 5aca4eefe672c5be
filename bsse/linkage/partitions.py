"""Where a matching job keeps its rows and its results: in blocks that any task can pick from."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Self

import numpy as np
import pyarrow as pa

from bsse.execution.runner import Runner
from bsse.folder import Folder
from bsse.io.batch_store import BatchStore
from bsse.kernels.hamming import as_words
from bsse.linkage.blocking.candidates import Candidates
from bsse.linkage.comparisons.library import AROUND
from bsse.linkage.records import EncodedRecords
from bsse.storage.chunks import as_lists, matrix_of
from bsse.storage.codes import CodeStore, take_rows

INDEX, OTHER = 0, 1
_BLOCK_ROWS = 2048, 32_768
_BLOCKS = 16


@dataclass(frozen=True)
class RecordPartitions:
    """The index's rows are numbered first, and then any other table's. No block holds both."""

    folder: Folder
    sizes: tuple[int, ...]
    has_values: bool

    @classmethod
    def lay_out(
        cls, runner: Runner, folder: Folder, stores: Sequence[CodeStore], has_values: bool
    ) -> Self:
        desk = cls(folder, tuple(store.n_rows for store in stores), has_values)
        for side, store in enumerate(stores):
            blocks = desk.missing("cards", desk.blocks(side))
            tasks = [(block, store.only(desk.own_rows(block))) for block in blocks]
            runner.map(desk._write_cards, tasks, "lay out rows")
        return desk

    @property
    def block_rows(self) -> int:
        return int(np.clip(max(self.sizes) // _BLOCKS, *_BLOCK_ROWS))

    @property
    def starts(self) -> np.ndarray:
        sides = (self.rows(side)[:: self.block_rows] for side in range(len(self.sizes)))
        return np.array([start for side in sides for start in side], np.int64)

    def rows(self, side: int) -> range:
        return range(sum(self.sizes[:side]), sum(self.sizes[: side + 1]))

    def blocks(self, side: int) -> range:
        return range(*self.starts.searchsorted([self.rows(side).start, self.rows(side).stop]))

    def rows_of(self, block: int) -> range:
        return range(*np.append(self.starts, sum(self.sizes))[block : block + 2])

    def own_rows(self, block: int) -> range:
        """As the block's own table numbers them."""
        rows = self.rows_of(block)
        first = self.sizes[INDEX] * (rows.start >= self.sizes[INDEX])
        return range(rows.start - first, rows.stop - first)

    def put(self, kind: str, block: int, table: pa.Table) -> None:
        columns = [column.combine_chunks() for column in table.columns]
        BatchStore(self.folder).put(f"{kind}/{block}", pa.record_batch(columns, table.schema))

    def get(self, kind: str, block: int) -> pa.Table:
        return pa.table(BatchStore(self.folder).get(f"{kind}/{block}"))

    def take(self, kind: str, rows: np.ndarray) -> pa.Table:
        """From a kind of result that has one row for each row."""
        return take_rows(partial(self.get, kind), self.starts, rows)

    def missing(self, kind: str, blocks: Sequence[int]) -> list[int]:
        done = set((self.folder / kind).names())
        return [block for block in blocks if str(block) not in done]

    def fill(
        self, runner: Runner, kind: str, blocks: Sequence[int], make: Callable[[int], pa.Table]
    ) -> None:
        """Make the blocks that no earlier run has."""
        runner.map(partial(self._make, kind, make), self.missing(kind, blocks), kind)

    def cards(self, rows: np.ndarray, context: bool = False) -> EncodedRecords:
        found = self._as_cards(self.take("cards", rows))
        return found._replace(around=matrix_of(self.take("around", rows)[0])) if context else found

    def block_cards(self, block: int) -> EncodedRecords:
        return self._as_cards(self.get("cards", block))

    def put_candidates(self, block: int, edges: Candidates) -> pa.Table:
        """Keeps each row's context, and gives the sorted `edges` as a table."""
        rows, ranks = self.rows_of(block), edges.ranks
        around, near = np.full((len(rows), AROUND), np.inf, np.float32), ranks < AROUND
        around[edges.left[near] - rows.start, ranks[near]] = edges.distance[near]
        self.put("around", block, pa.table({"around": as_lists(around)}))
        return pa.table(edges._asdict())

    def block_candidates(self, block: int) -> Candidates:
        return Candidates(*(column.to_numpy() for column in self.get("candidates", block).columns))

    def candidates(self, rows: np.ndarray) -> Candidates:
        """Of ascending rows."""
        blocks = np.unique(self.starts.searchsorted(rows, "right") - 1).tolist()
        parts = map(self.block_candidates, blocks or self.blocks(len(self.sizes) - 1)[:1])
        return Candidates.joined([edges.take(np.isin(edges.left, rows)) for edges in parts])

    def _make(self, kind: str, make: Callable[[int], pa.Table], block: int) -> None:
        self.put(kind, block, make(block))

    def _as_cards(self, table: pa.Table) -> EncodedRecords:
        values = table.remove_column(0) if self.has_values else None
        return EncodedRecords(matrix_of(table[0]), values)

    def _write_cards(self, task: tuple[int, CodeStore]) -> None:
        block, store = task
        rows = self.own_rows(block)
        self.put("ids", block, pa.table({"id": store.read_ids(rows)}))
        table = pa.table({"": as_lists(as_words(store.codes.read_rows(rows.start, rows.stop)))})
        if self.has_values:
            values = store.take(store.read_values, np.arange(rows.start, rows.stop))
            table = values.add_column(0, "", table[0])
        self.put("cards", block, table)

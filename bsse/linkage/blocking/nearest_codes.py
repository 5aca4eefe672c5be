"""Finding every row's candidates on the workers: by an exact scan, or by shards of sorted keys."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from itertools import product

import numpy as np
import pyarrow as pa

from bsse.execution import shuffle
from bsse.execution.runner import Runner
from bsse.linkage.blocking.candidates import (
    MOST,
    ORDERS,
    Candidates,
    Entries,
    by_scan,
    by_windows,
    sort_keys,
)
from bsse.linkage.partitions import RecordPartitions
from bsse.storage.chunks import as_lists, matrix_of
from bsse.text.sketcher import Sketcher

SCANNED_PAIRS = 2**32
"""Up to this many pairs, every one is compared."""

_SCAN_ROWS = 2**17
_SHARD_BYTES = 2**25
_ORDERS_AT_ONCE = 4  # Their entries are on disk together.
_KEPT = 24  # of a row's candidates from all orders


@dataclass(frozen=True)
class Search:
    """The rows of side `asked` look for candidates on side `among`."""

    desk: RecordPartitions
    asked: int
    among: int
    weights: np.ndarray
    sketcher: Callable[[], Sketcher | None]

    def run(self, runner: Runner) -> None:
        desk, blocks = self.desk, self.desk.blocks(self.asked)
        if desk.sizes[self.asked] * desk.sizes[self.among] <= SCANNED_PAIRS:
            desk.fill(runner, "candidates", blocks, self._scan)
        elif desk.missing("candidates", blocks):
            senders = sorted({*blocks, *desk.blocks(self.among)})
            desk.fill(runner, "keys", senders, self._keys)
            for first in range(0, ORDERS, _ORDERS_AT_ONCE):
                if desk.folder.exists(done := f"near-{self.asked}/{first}.done"):
                    continue
                orders = range(first, first + _ORDERS_AT_ONCE)
                runner.map(partial(self._send, orders), senders, "send entries")
                runner.map(self._meet, product(orders, range(self._n_shards)), "compare codes")
                desk.folder.remove("entries")
                desk.folder.write(done, b"")
            desk.fill(runner, "candidates", blocks, self._merge)
            desk.folder.remove(f"near-{self.asked}")

    @property
    def _n_shards(self) -> int:
        n_rows = sum(self.desk.sizes[side] for side in {self.asked, self.among})
        return 1 + n_rows * (16 + len(self.weights) // 8) // _SHARD_BYTES

    def _codes(self, blocks: range) -> np.ndarray:
        words = np.vstack([self.desk.block_cards(block).words for block in blocks])
        return words.view(np.uint8)[:, : -(-len(self.weights) // 8)]

    def _scan(self, block: int) -> pa.Table:
        desk, found = self.desk, list[Candidates]()
        queries, blocks = self._codes(range(block, block + 1)), desk.blocks(self.among)
        step = _SCAN_ROWS // desk.block_rows
        for some in (blocks[at : at + step] for at in range(0, len(blocks), step)):
            among = range(desk.rows_of(some[0]).start, desk.rows_of(some[-1]).stop)
            inside = self.asked == self.among
            new = by_scan(
                queries, desk.rows_of(block), self._codes(some), among, self.weights, inside
            )
            found = [Candidates.joined([*found, new]).nearest(MOST, self.weights.sum())]
        return desk.put_candidates(block, found[0])

    def _keys(self, block: int) -> pa.Table:
        keys = sort_keys(self.desk.block_cards(block), self.sketcher(), self.weights)
        return pa.table(list(keys), list(map(str, range(ORDERS))))

    def _send(self, orders: range, block: int) -> None:
        rows, keys = self.desk.rows_of(block), self.desk.get("keys", block)
        words = as_lists(self.desk.block_cards(block).words)
        for order in orders:
            own = keys[order].to_numpy()
            entries = pa.record_batch(
                {"row": np.arange(rows.start, rows.stop), "key": own, "words": words}
            )
            prefixes = own >> np.uint64(52)
            shuffle.send(
                self.desk.folder, f"entries/{order}-{block}", entries, prefixes, self._n_shards
            )

    def _receive(self, side: int, order: int, shard: int) -> Entries:
        names = (f"entries/{order}-{block}" for block in self.desk.blocks(side))
        rows, keys, words = shuffle.receive(self.desk.folder, names, shard).columns
        return Entries(rows.to_numpy(), keys.to_numpy(), matrix_of(words))

    def _meet(self, task: tuple[int, int]) -> None:
        asked = None if self.asked == self.among else self._receive(self.asked, *task)
        edges = by_windows(asked, self._receive(self.among, *task), self.weights)
        blocks = (edges.left - self.desk.rows(self.asked).start) // self.desk.block_rows
        name, n_blocks = (
            "near-{}/{}-{}".format(self.asked, *task),
            len(self.desk.blocks(self.asked)),
        )
        shuffle.deal(
            self.desk.folder, name, pa.record_batch(edges._asdict()), blocks, n_blocks, durable=True
        )

    def _merge(self, block: int) -> pa.Table:
        tasks = product(range(ORDERS), range(self._n_shards))
        names = ("near-{}/{}-{}".format(self.asked, *task) for task in tasks)
        found = shuffle.receive(self.desk.folder, names, self.desk.blocks(self.asked).index(block))
        edges = Candidates(*(column.to_numpy() for column in found.columns))
        return self.desk.put_candidates(block, edges.nearest(_KEPT, self.weights.sum()))

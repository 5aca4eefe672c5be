"""Connected components of more rows than memory holds, a span of rows at a time.

Going down, each span passes to those below it what it has connected among them. Going up, each
row takes the number of the row below that its piece touches, or else of the piece's first row.
"""

import tempfile
from collections.abc import Iterable, Iterator
from pathlib import Path

import numpy as np

from bsse.kernels.components import unite_span

_PAIRS_AT_ONCE = 2**20  # So many pairs are read from disk at a time.


class Components:
    """`spans` cover all rows in order. `count` and `largest` are known once `numbers` has ended."""

    def __init__(self, spans: list[range]) -> None:
        self._spans, self._starts = spans, np.array([rows.start for rows in spans])
        self.count = self.largest = 0

    def numbers(self, batches: Iterable[np.ndarray]) -> Iterator[np.ndarray]:
        """For each span, the first row of each row's component, from int64 (pairs, 2) batches."""
        with tempfile.TemporaryDirectory(prefix="bsse-") as scratch:
            self._folder = Path(scratch)
            for pairs in batches:
                self._file_pairs(np.sort(pairs, axis=1))
            for span in reversed(range(len(self._spans))):
                self._unite(span)
            for span in range(len(self._spans)):
                yield self._resolve(span)

    def _by_span(self, rows: np.ndarray) -> Iterator[tuple[int, np.ndarray]]:
        spans = self._starts.searchsorted(rows, "right") - 1
        order = np.argsort(spans, kind="stable")
        numbers, starts = np.unique(spans[order], return_index=True)
        return zip(numbers.tolist(), np.split(order, starts)[1:], strict=True)

    def _file_pairs(self, pairs: np.ndarray) -> None:
        for span, places in self._by_span(pairs[:, 1]):
            with (self._folder / f"{span}.pairs").open("ab") as file:
                pairs[places].tofile(file)

    def _unite(self, span: int) -> None:
        rows, path = self._spans[span], self._folder / f"{span}.pairs"
        parents, anchors = np.arange(len(rows)), np.full(len(rows), -1)
        path.touch()
        with path.open("rb") as file:
            while len(pairs := np.fromfile(file, np.int64, 2 * _PAIRS_AT_ONCE).reshape(-1, 2)):
                self._file_pairs(unite_span(parents, anchors, rows.start, pairs))
        path.unlink()
        while (parents != parents[parents]).any():
            parents = parents[parents]
        leads = np.where(anchors[parents] < 0, parents + rows.start, anchors[parents])
        np.save(self._folder / f"{span}.npy", np.stack([leads, np.zeros_like(leads)]))

    def _resolve(self, span: int) -> np.ndarray:
        state = self._mapped(span)
        for below, places in self._by_span(state[0]):
            if below < span:
                state[0, places] = self._mapped(below)[0, state[0, places] - self._starts[below]]
        firsts, counts = np.unique(state[0], return_counts=True)
        self.count += int((firsts >= self._starts[span]).sum())
        for home, places in self._by_span(firsts):
            sizes, at = self._mapped(home)[1], firsts[places] - self._starts[home]
            sizes[at] += counts[places]
            self.largest = max(self.largest, int(sizes[at].max()))
        return np.array(state[0])

    def _mapped(self, span: int) -> np.ndarray:
        """(2, rows): each row's lead, and the size so far of the component that it is first in."""
        return np.lib.format.open_memmap(self._folder / f"{span}.npy", mode="r+")

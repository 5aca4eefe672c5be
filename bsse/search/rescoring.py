"""`search --rescore`: the code proposes rows, and real numbers order them.

An index that stores no vectors orders its rows by the unrounded query alone.
"""

from collections.abc import Callable, Iterable
from typing import NamedTuple, Self

import numpy as np

from bsse.kernels.hamming import as_words
from bsse.kernels.rescoring import Lookups, distances_to, propose, propose_among, unrounded_lookups
from bsse.model.embedding import Embedding
from bsse.model.rescorer import Rescorer, scores_of
from bsse.search.cells import CACHE_BYTES, CellSearch
from bsse.search.loaded import LoadedCells, Neighbours
from bsse.search.tuning.ground_truth import K
from bsse.search.vectors import StoredVectors
from bsse.storage.aspect import Aspect

_BATCH_PROPOSALS = 1 << 21  # Bounds the proposals of a batch of queries, to 24 MB.
_UNTUNED_PROBES = 3  # Without vectors nothing is tuned, so it probes this many times the usual.
_FEWEST_UNTUNED_CELLS = 8  # A query may lie between several cells, however small they are.
_PROBE_GROWTH = 4  # If its cells have under k rows, a query probes this many times as many.


class Unrounded(NamedTuple):
    """Queries in every form that rescoring needs."""

    codes: np.ndarray
    margins: np.ndarray  # as `Embedding.margins` gives them
    vectors: np.ndarray  # as `Rescorer.vectors` gives them; no columns if the index has none

    @classmethod
    def of(cls, code: Embedding, rescorer: Rescorer | None, features: np.ndarray) -> Self:
        parts = []
        for batch in code.batches(features):
            margins = code.margins(batch)
            vectors = rescorer.vectors(batch, margins) if rescorer else margins[:, :0]
            parts.append(cls(code.codes_of(margins), margins, vectors))
        return cls.joined(parts)

    @classmethod
    def joined(cls, parts: list[Self]) -> Self:
        return parts[0] if len(parts) == 1 else cls(*map(np.concatenate, zip(*parts, strict=True)))

    def take(self, queries: np.ndarray | slice) -> "Unrounded":
        return Unrounded(*(part[queries] for part in self))


class Scored(NamedTuple):
    """A search's result, in which each query's rows are in descending order of score."""

    neighbours: Neighbours
    scores: np.ndarray

    def take(self, places: np.ndarray) -> "Scored":
        return Scored(self.neighbours.take(places), self.scores[places])

    def ordered(self) -> "Scored":
        return self.take(np.lexsort((self.neighbours.slots, -self.scores, self.neighbours.queries)))

    def first(self, k: int) -> "Scored":
        return self.take(self.neighbours.first_places(k))

    def numbered(self, numbers: np.ndarray) -> "Scored":
        """Give the queries of a part of a batch their `numbers` in the whole."""
        queries = numbers[self.neighbours.queries]
        return Scored(self.neighbours._replace(queries=queries), self.scores)

    @classmethod
    def joined(cls, parts: list["Scored"]) -> "Scored":
        if len(parts) == 1:
            return parts[0]
        neighbours, scores = zip(*parts, strict=True)
        return cls(Neighbours.joined(list(neighbours)), np.concatenate(scores))


class Rescoring:
    """Answers the rescored searches of one aspect. Threads can share it."""

    def __init__(self, aspect: Aspect, cells: CellSearch, cache_bytes: int = CACHE_BYTES) -> None:
        self._aspect, self.cells = aspect, cells
        self.vectors = None
        if aspect.rescorer and aspect.vectors:
            self.vectors = StoredVectors(aspect.vectors, aspect.rescorer.steps, cache_bytes)
        layout = cells.layout
        self.probes = max(
            int(_UNTUNED_PROBES * layout.touched * layout.count), _FEWEST_UNTUNED_CELLS
        )
        self.depth = K
        if tuned := aspect.layout.rescoring:
            self.probes, self.depth = tuned.probes, tuned.depth

    def unrounded(self, features: np.ndarray) -> Unrounded:
        return Unrounded.of(self._aspect.embedding, self._aspect.rescorer, features)

    def stored(self, codes: np.ndarray, slots: np.ndarray) -> Unrounded:
        """Make queries of stored rows. Their margins are lost, so all count as equal."""
        margins = 1.0 - 2.0 * self._bits(codes)
        vectors = self.vectors.take(slots).astype(np.float32) if self.vectors else margins[:, :0]
        return Unrounded(codes, margins, vectors)

    def find(self, queries: Unrounded, k: int) -> Scored:
        """Find each query's `k` best rows among the cells that it probes. There must be so many."""
        probes = int(self.probes * max(k / K, 1) ** 0.5)
        depth = self.depth_for(k)
        return _in_batches(queries, depth, lambda batch: self._probe(batch, k, probes, depth))

    def scan(
        self, queries: Unrounded, k: int, pieces: Iterable[LoadedCells], exact: bool
    ) -> Scored:
        """Search all cells of the `pieces`. If `exact`, all their rows are rescored too."""
        best = Scored(Neighbours.none(), np.zeros(0))
        for piece in pieces:
            n_rows = len(piece.slots)
            depth = n_rows if exact and self.vectors else min(self.depth_for(k), n_rows)

            def search(batch: Unrounded, piece: LoadedCells = piece, depth: int = depth) -> Scored:
                return self._best(batch, self._lookups(batch), piece, None, depth, k)

            found = _in_batches(queries, depth, search)
            best = Scored.joined([best, found]).ordered().first(k) if len(best.scores) else found
        return best

    def score(self, queries: Unrounded, neighbours: Neighbours) -> Scored:
        """Order rows that some other search has found."""
        return Scored(neighbours, self.scores(queries, neighbours)).ordered()

    def scores(
        self, queries: Unrounded, neighbours: Neighbours, codes: np.ndarray | None = None
    ) -> np.ndarray:
        """The score of each neighbour. Any `codes` are theirs, which then need not be read."""
        scores = np.empty(len(neighbours.slots))
        step = max(_BATCH_PROPOSALS // (queries.margins.shape[1] + queries.vectors.shape[1]), 1)
        for start in range(0, len(scores), step):
            asked = queries.take(neighbours.queries[start : start + step])
            slots = neighbours.slots[start : start + step]
            if self.vectors:
                distances, _ = self.vectors.nearest(asked.vectors, slots[:, None], 1)
                scores[start : start + step] = scores_of(distances[:, 0])
                continue
            stored = self._aspect.codes
            theirs = stored.take(stored.rows_at(slots)) if codes is None else codes[start:][:step]
            differs = self._bits(theirs) ^ self._bits(asked.codes)
            sizes = np.abs(asked.margins) * self.cells.weights
            shares = (sizes * differs).sum(axis=1) / (sizes.sum(axis=1) + 1e-300)
            scores[start : start + step] = 1 - 2 * shares
        return scores

    def depth_for(self, k: int) -> int:
        """Return the rows to propose for `k` results. The tuned depth is for `K` of them."""
        return max(self.depth, self.depth * k // K, k) if self.vectors else k

    def _probe(self, queries: Unrounded, k: int, probes: int, depth: int) -> Scored:
        search, lookups = self.cells, self._lookups(queries)
        n_queries, probes = len(queries.codes), min(probes, search.layout.count)
        cells = propose_among(search.centroids.blocks, lookups, probes).rows
        depth = min(depth, search.n_rows)
        parts = []
        for some, loaded in search.holding(cells):
            if loaded is None:
                parts.append(self.scan(queries.take(some), k, search.pieces(), exact=False))
            else:
                tables = Lookups(lookups.tables[some], lookups.totals[some], lookups.factors)
                parts.append(self._best(queries.take(some), tables, loaded, cells[some], depth, k))
            parts[-1] = parts[-1].numbered(np.arange(n_queries)[some])
        found = Scored.joined(parts)
        if len(found.scores) == n_queries * k or probes == search.layout.count:
            return found
        short = np.flatnonzero(np.bincount(found.neighbours.queries, minlength=n_queries) < k)
        again = self._probe(queries.take(short), k, _PROBE_GROWTH * probes, depth).numbered(short)
        kept = found.take(np.flatnonzero(~np.isin(found.neighbours.queries, short)))
        return Scored.joined([kept, again]).ordered()

    def _best(
        self,
        queries: Unrounded,
        lookups: Lookups,
        loaded: LoadedCells,
        cells: np.ndarray | None,
        depth: int,
        k: int,
    ) -> Scored:
        """Search each query's row of `cells`, or else all that are loaded."""
        places, positions, sums = (
            propose_among(loaded.blocks, lookups, depth)
            if cells is None
            else propose(loaded.blocks, loaded.cell_starts, lookups, cells, depth)
        )
        if self.vectors:
            slots = loaded.slots_at(places, padded=True)
            distances, columns = self.vectors.nearest(queries.vectors, slots, min(k, depth))
            best = np.arange(len(places))[:, None], columns
            places, positions, scores = places[best], positions[best], scores_of(distances)
            is_row = scores > -np.inf
        else:
            scores, is_row = 1 - 2 * sums / np.maximum(lookups.totals[:, None], 1), places >= 0
        words = as_words(queries.codes)
        distances = distances_to(loaded.blocks.lanes, self.cells.metric, words, positions)
        matches = is_row.nonzero()[0], distances[is_row], places[is_row].astype(np.int64)
        return Scored(loaded.neighbours(matches), scores[is_row])

    def _lookups(self, queries: Unrounded) -> Lookups:
        return unrounded_lookups(queries.margins, self.cells.metric.weights)

    def _bits(self, codes: np.ndarray) -> np.ndarray:
        return np.unpackbits(codes, axis=1, count=len(self.cells.weights), bitorder="little")


def _in_batches(queries: Unrounded, depth: int, search: Callable[[Unrounded], Scored]) -> Scored:
    n_queries, step = len(queries.codes), max(_BATCH_PROPOSALS // depth, 1)
    if n_queries <= step:
        return search(queries)
    batches = np.split(np.arange(n_queries), range(step, n_queries, step))
    return Scored.joined([search(queries.take(batch)).numbered(batch) for batch in batches])

"""Partitions and held-out pairs, from pairs that the user listed."""

import numpy as np
from scipy import sparse

from bsse.errors import InputError
from bsse.kernels.components import bounded_components
from bsse.learning.examples.pairs import unlisted_pairs
from bsse.learning.examples.records import Anchors, Selection, Similarity, no_pairs
from bsse.learning.examples.sampler import (
    HELD_OUT_PAIRS,
    MOST_ANCHORS,
    MOST_QUERIES,
    PARTITION_VALUES,
    Questions,
    both_kinds,
    sample_rows,
)
from bsse.learning.examples.split import random_turns, whole_units

_PARTITION_ROWS = 8192
_PASSES = 3  # Each may copy a row once more, for the pairs that earlier passes cut.
_FEWEST_ROWS = 64  # A partition needs some rows to tell its pairs from.
_ENOUGH_DISSIMILAR = 50
_UNLISTED_EVIDENCE = 0.02  # the share of implied pairs that chance alone would not explain


class ListedPairs:
    """The `Dealer` of listed pairs."""

    semi_supervised = False
    prior = None
    target_units: tuple[float, ...] = ()

    def __init__(
        self, similarity: Similarity, n_rows: int, width: int, rng: np.random.Generator
    ) -> None:
        assert similarity.pairs is not None and similarity.similar is not None
        if not similarity.similar.any():
            raise InputError(
                "there is no similar pair; list at least one pair of two different rows"
            )
        order = np.lexsort((rng.random(len(similarity.pairs)), ~similarity.similar))
        self._pairs, self._similar = similarity.pairs[order], similarity.similar[order]
        self._rows, self._n_rows, self._rng = similarity.rows, n_rows, rng
        self._most_rows = int(np.clip(PARTITION_VALUES // width, _FEWEST_ROWS, _PARTITION_ROWS))

    def subset(self, places: np.ndarray, most_rows: int) -> np.ndarray:
        if len(places) <= most_rows:
            return places
        pairs, similar = self._inside(places)
        local = places.searchsorted(pairs)
        # Small clusters, so that the rows that are kept come from all over.
        clusters = bounded_components(local, len(places), max(most_rows // 64, 2))
        return places[whole_units(random_turns(clusters, self._rng), most_rows, local[similar])]

    def partitions(self, places: np.ndarray) -> tuple[list[Selection], list[str]]:
        """Connected rows share a partition, so that most rows are stored once."""
        pairs, similar = self._inside(places)
        selections, waiting = [], np.ones(len(pairs), bool)
        for _ in range(_PASSES):
            if not waiting.any():
                break
            homes = self._homes(pairs[waiting])
            left, right = homes[pairs].T
            inside = (left == right) & (left >= 0)
            chosen = np.flatnonzero(inside & (waiting | similar))
            chosen = chosen[np.argsort(left[chosen], kind="stable")]
            for own in np.split(chosen, np.flatnonzero(np.diff(left[chosen])) + 1):
                new, known = own[waiting[own]], own[~waiting[own]]
                if len(new):
                    selections.append(self._selection(pairs[new], similar[new], pairs[known]))
            waiting &= ~inside
        notes = {
            "cross the validation split": self._crossing(places),
            "join rows of different partitions": int(waiting.sum()),
        }
        total = f"of {len(self._pairs):,} pairs"
        return selections, [
            f"{n:,} {total} {why} and were not used." for why, n in notes.items() if n
        ]

    def selection(self, places: np.ndarray) -> Selection:
        return self._selection(*self._inside(places), no_pairs())

    def questions(self, places: np.ndarray) -> Questions:
        pairs, similar = self._inside(places)
        alike, apart = pairs[similar], pairs[~similar][:HELD_OUT_PAIRS]
        if len(apart) < np.clip(len(alike) / 10, 4, _ENOUGH_DISSIMILAR):
            rows = self._rows[places]  # Random pairs stand in for dissimilar ones.
            if len(rows) == len(self._rows):
                rows = self._padded(rows)
            known = rows.searchsorted(self._rows[pairs])
            drawn = rows[unlisted_pairs(len(rows), known, 2 * HELD_OUT_PAIRS, self._rng)]
        else:
            drawn = no_pairs()
        asked = self._rng.permutation(np.vstack([alike, alike[:, ::-1]]))[:MOST_QUERIES]
        dissimilar = np.vstack([self._rows[apart], drawn])
        scored, flags = both_kinds(self._rows[alike[:HELD_OUT_PAIRS]], dissimilar)
        return Questions(asked[:, 0], asked[:, 1], scored, flags, no_pairs(), flags[:0])

    def gallery(self, rows: np.ndarray) -> Selection:
        return Selection(rows, no_pairs(), np.zeros(0, bool))

    def anchors(self, places: np.ndarray) -> Anchors:
        """A partner's partner counts as known: it is at least no evidence of a wrong neighbour."""
        left, right = self._pairs[self._similar].T
        shape = (len(self._rows),) * 2
        links = sparse.csr_array(
            (np.ones(2 * len(left)), (np.r_[left, right], np.r_[right, left])), shape
        )
        degrees = np.diff(links.indptr)
        chosen = self._rng.permutation(places[degrees[places] > 0])[:MOST_ANCHORS]
        listed = links[chosen]
        anchors, partners = (listed + listed @ links).nonzero()
        others = partners != chosen[anchors]
        implied = others.sum() / listed.nnz - 1
        return Anchors(
            self._rows[chosen],
            np.column_stack([anchors, self._rows[partners]])[others],
            least_partners=np.array(links.nnz / self._n_rows),
            unlisted=np.array(implied > _UNLISTED_EVIDENCE),
            complete=np.array(False),
        )

    def why_one_kind(self, any_similar: bool) -> str:
        return "every pair of rows is listed as similar; add rows that are not"

    def _ends_among(self, places: np.ndarray) -> np.ndarray:
        among = np.zeros(len(self._rows), np.int8)
        among[places] = 1
        return among[self._pairs].sum(axis=1)

    def _inside(self, places: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        inside = self._ends_among(places) == 2
        return self._pairs[inside], self._similar[inside]

    def _crossing(self, places: np.ndarray) -> int:
        return int((self._ends_among(places) == 1).sum())

    def _homes(self, pairs: np.ndarray) -> np.ndarray:
        """For each place, its partition, or -1. Clusters fill the partitions in random order."""
        used = np.unique(pairs)
        clusters = bounded_components(used.searchsorted(pairs), len(used), self._most_rows)
        turns = random_turns(clusters, self._rng)
        ends = np.bincount(turns).cumsum()
        even = -(-len(used) // -(-len(used) // self._most_rows))
        starts = [0]
        while starts[-1] < len(ends):
            before = ends[starts[-1] - 1] if starts[-1] else 0
            fitting = int(ends.searchsorted(before + self._most_rows, "right"))
            starts.append(min(int(ends.searchsorted(before + even)) + 1, fitting))
        homes = np.full(len(self._rows), -1)
        homes[used] = np.searchsorted(starts, turns, "right") - 1
        return homes

    def _padded(self, rows: np.ndarray) -> np.ndarray:
        if len(rows) >= _FEWEST_ROWS:
            return rows
        return np.union1d(rows, sample_rows(self._n_rows, rows[:0], _FEWEST_ROWS, self._rng))

    def _selection(self, pairs: np.ndarray, similar: np.ndarray, known: np.ndarray) -> Selection:
        """`pairs` and `known` hold places of the Similarity."""
        rows = self._rows[np.unique(pairs)]
        if len(rows) == len(self._rows):
            rows = self._padded(rows)
        known = self._rows[known]
        known = known[np.isin(known, rows).all(axis=1)]
        local = rows.searchsorted(self._rows[pairs]).astype(np.int32)
        return Selection(rows, local, similar, known=rows.searchsorted(known).astype(np.int32))

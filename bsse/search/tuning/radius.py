"""Keys for a join: those that find the pairs within its radius at the least cost for its rows."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import islice

import numpy as np

from bsse.kernels.hamming import as_words
from bsse.kernels.keys import share_a_key
from bsse.search.joining import BucketPairs, Keys, key_masks
from bsse.search.tuning.keys import agreement, greedy_keys

ENTRY_COST = 600  # Sending and sorting one entry takes as long as comparing this many pairs.
SAMPLED_CODES = 2**17

_MOST_QUERIES = 4096
_MOST_NEAR_PAIRS = 2**15
_ENOUGH_FOUND = 2**20
_FEWEST_NEAR_PAIRS = 400  # With fewer, chance decides whether a recall looks reached.
_MADE_UP_PAIRS = 8192
_FAR_PAIRS = 2**16
_LENGTHS = (40, 34, 29, 25, 22, 19, 16, 13, 10, 8, 6, 4)
_MOST_TABLES = 256
_CAUTION = 3.0  # standard errors; the cheapest of many tries tends to be a lucky one


@dataclass(frozen=True)
class CodeSample:
    """Random rows of one side of a join, in random order."""

    rows: np.ndarray
    words: np.ndarray  # uint64 (rows, words)
    n_rows: int  # of the whole side

    @property
    def queries(self) -> "CodeSample":
        return CodeSample(self.rows[:_MOST_QUERIES], self.words[:_MOST_QUERIES], self.n_rows)


@dataclass(frozen=True)
class NearPairs:
    """An even sample of the pairs within the radius that some queries have."""

    queries: np.ndarray  # (pairs,)
    differing: np.ndarray  # uint64 (pairs, words)
    total: float  # how many they have in all

    @classmethod
    def find(
        cls,
        queries: CodeSample,
        rows: range,
        words: np.ndarray,
        weights: np.ndarray,
        radius: float,
        inside: bool,
    ) -> "NearPairs":
        """Among the codes `words` of some `rows`, or a random part of them if that finds plenty."""
        rng = np.random.default_rng(rows.start)
        order, found, count, done = rng.permutation(len(rows)), [], 0, 0
        while done < len(rows) and count < _ENOUGH_FOUND:
            some = order[done : (done := min(max(4 * done, 256), len(rows)))]
            for numbers, _, places in BucketPairs.of(queries.words, words[some], []).within(
                weights, radius, []
            ):
                others = (queries.rows[numbers] != some[places] + rows.start) | (not inside)
                found.append(np.column_stack([numbers, some[places]])[others])
                count += len(found[-1])
        kept = np.concatenate(found)[rng.choice(count, min(count, _MOST_NEAR_PAIRS), replace=False)]
        return cls(
            kept[:, 0], queries.words[kept[:, 0]] ^ words[kept[:, 1]], count * len(rows) / done
        )

    @classmethod
    def merged(cls, parts: Sequence["NearPairs"]) -> "NearPairs":
        total = sum(part.total for part in parts)
        shares = [len(part.queries) / part.total for part in parts if part.total]
        share = min([*shares, _MOST_NEAR_PAIRS / max(total, 1)])
        counts = [round(part.total * share) for part in parts]
        kept = [
            (part.queries[:n], part.differing[:n]) for part, n in zip(parts, counts, strict=True)
        ]
        queries, differing = map(np.concatenate, zip(*kept, strict=True))
        return cls(queries, differing, total)


@dataclass(frozen=True)
class JoinKeys:
    keys: Keys
    recall: float
    candidates: float


class KeyChooser:
    """`left` is None for a join inside `right`. Half of the near pairs choose, and half measure."""

    def __init__(
        self,
        left: CodeSample | None,
        right: CodeSample,
        near: NearPairs,
        weights: np.ndarray,
        radius: float,
    ) -> None:
        self._left, self._right, self._n_bits = left, right, len(weights)
        self._rng = np.random.default_rng(0)
        if len(near.queries) < _FEWEST_NEAR_PAIRS:
            near = _at_the_radius(weights, radius, self._rng)
        measures = np.unique(near.queries, return_inverse=True)[1] % 2 == 0
        self._choosing = near.differing[~measures | measures.all()]
        self._queries, self._measuring = near.queries[measures], near.differing[measures]
        self._all_pairs = _n_pairs(left.n_rows if left else None, right.n_rows)
        self._entries = right.n_rows + (left.n_rows if left else 0)

    def cheapest(self, recall: float) -> JoinKeys:
        """Of the keys that reach `recall`; one empty key if comparing all pairs is cheaper."""
        best, least = JoinKeys([[]], 1.0, self._all_pairs), float(self._all_pairs)
        if least <= ENTRY_COST * self._entries:
            return best
        ends = (
            self._rng.choice(side.words, _FAR_PAIRS)
            for side in (self._left or self._right, self._right)
        )
        far, near = (
            agreement(d.view(np.uint8), self._n_bits)
            for d in (next(ends) ^ next(ends), self._choosing)
        )
        # Short keys need few tables, so going from them to long ones soon bounds the cost.
        for length in sorted({min(length, self._n_bits) for length in _LENGTHS}):
            keys = (key.tolist() for key in greedy_keys(near, far, length, self._rng))
            for found, assured in self._growing(islice(keys, _MOST_TABLES)):
                if (
                    cost := found.candidates + ENTRY_COST * self._entries * len(found.keys)
                ) >= least:
                    break
                if assured >= recall:
                    best, least = found, cost
                    break
        return best

    def measured(self, keys: Keys) -> JoinKeys:
        return list(self._growing(keys))[-1][0]

    def _growing(self, keys: Iterable[Sequence[int]]) -> Iterator[tuple[JoinKeys, float]]:
        """The first tables, one more each time, with the recall that is assured."""
        so_far, candidates = list[Sequence[int]](), 0.0
        hit, places = np.zeros(len(self._measuring), bool), np.arange(len(self._measuring))
        zeros, true = np.zeros_like(self._measuring), np.bincount(self._queries)
        for key in keys:
            so_far = [*so_far, key]
            candidates += self._candidates(key)
            hit |= share_a_key(
                self._measuring, places, zeros, places, key_masks([key], self._n_bits)
            )
            recall = float(hit.mean())
            # The error of a ratio, as one row's pairs tend to be found or missed together.
            error = np.linalg.norm(np.bincount(self._queries, hit) - recall * true) / len(hit)
            yield (
                JoinKeys(so_far, recall, candidates),
                recall - _CAUTION * max(float(error), 1 / len(hit)),
            )

    def _candidates(self, key: Sequence[int]) -> float:
        left, right = self._left, self._right
        count = BucketPairs.of(left.words if left else None, right.words, key).count
        return count * self._all_pairs / _n_pairs(len(left.rows) if left else None, len(right.rows))


def _n_pairs(n_left: int | None, n_right: int) -> int:
    return n_right * (n_right - 1) // 2 if n_left is None else n_left * n_right


def _at_the_radius(weights: np.ndarray, radius: float, rng: np.random.Generator) -> NearPairs:
    """Made-up pairs that differ in as many random bits as the radius allows."""
    order = np.argsort(rng.random((min(_MADE_UP_PAIRS, 2**22 // len(weights)), len(weights))))
    flipped = np.zeros(order.shape, bool)
    np.put_along_axis(flipped, order, weights[order].cumsum(axis=1) <= radius, axis=1)
    differing = as_words(np.packbits(flipped, axis=1, bitorder="little"))
    return NearPairs(np.arange(len(order)), differing, len(order))

"""Choosing the hash keys of a join, so that it finds the pairs within a radius at the least cost.

A join compares only the rows that share a key in some table. Longer keys leave fewer pairs to
compare, but need more tables to reach the same recall. Both sides of that trade are estimated here
from samples: the recall from a sample of near pairs, and the comparisons from a sample of codes.
"""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import islice

import numpy as np

from bsse.kernels.hamming import as_words
from bsse.kernels.keys import share_a_key
from bsse.search.bucket_pairs import BucketPairs, Keys, key_masks
from bsse.search.tuning.keys import agreement, greedy_keys

_MAX_NEAR_PAIRS = 2**15  # More would estimate the recall better, and make each key slower to try.
_MIN_NEAR_PAIRS = 400  # With fewer, chance decides whether a recall looks reached.
_FIRST_BATCH_ROWS = 256  # Small, since under a wide radius every query matches most rows.
_SYNTHETIC_PAIRS = 8192  # Trades the error of the estimated recall against time.
_SYNTHETIC_BITS = 2**22  # Bounds the memory of those pairs when codes are long.
_FAR_PAIRS = 2**16  # Trades how well each bit's selectivity is known against time.
_KEY_LENGTHS = (4, 6, 8, 10, 13, 16, 19, 22, 25, 29, 34, 40)  # Finer steps take longer to try.
_MAX_TABLES = 256  # Ends the search at a key length that cannot reach the recall.
_STANDARD_ERRORS = 3.0  # A wide margin, since the cheapest of many tries tends to be a lucky one.


@dataclass(frozen=True)
class JoinTuning:
    """The sample sizes and the cost model with which a join is planned."""

    entry_cost: float = 600
    """Sending and sorting one table entry takes as long as comparing this many pairs."""
    sampled_codes: int = 2**17
    """The codes of each side from which bucket sizes are estimated. More take longer to hash."""
    max_queries: int = 4096
    """The rows that are compared with all others. The time to plan grows in step with this."""
    enough_pairs: int = 2**20
    """A task stops comparing once it has this many near pairs, which bounds its memory."""


DEFAULT_TUNING = JoinTuning()


@dataclass(frozen=True)
class CodeSample:
    """Random rows of one side of a join, in random order."""

    rows: np.ndarray
    words: np.ndarray  # uint64 (rows, words)
    n_rows: int  # of the whole side

    def first(self, count: int) -> "CodeSample":
        return CodeSample(self.rows[:count], self.words[:count], self.n_rows)


@dataclass(frozen=True)
class NearPairs:
    """A uniform sample of the pairs within the radius that some queries are part of."""

    queries: np.ndarray  # (pairs,): the number of each pair's query
    differing: np.ndarray  # uint64 (pairs, words): the XOR of its two codes
    total: float  # the estimated number of such pairs, sampled or not

    @classmethod
    def find(
        cls,
        queries: CodeSample,
        rows: range,
        words: np.ndarray,
        weights: np.ndarray,
        radius: float,
        inside: bool,
        tuning: JoinTuning = DEFAULT_TUNING,
    ) -> "NearPairs":
        """Compare the queries with `words`, the codes of `rows`, until there are enough pairs.

        `inside` says that the queries come from the same table, so that none may pair with itself.
        """
        rng = np.random.default_rng(rows.start)
        order = rng.permutation(len(rows))
        batches = []
        n_pairs = n_compared = 0
        while n_compared < len(rows) and n_pairs < tuning.enough_pairs:
            stop = min(max(4 * n_compared, _FIRST_BATCH_ROWS), len(rows))
            compared = order[n_compared:stop]
            n_compared = stop
            all_pairs = BucketPairs.of(queries.words, words[compared], [])
            for numbers, _, places in all_pairs.within(weights, radius, []):
                pairs = np.column_stack([numbers, compared[places]])
                if inside:
                    pairs = pairs[queries.rows[numbers] != pairs[:, 1] + rows.start]
                batches.append(pairs)
                n_pairs += len(pairs)
        sampled = rng.choice(n_pairs, min(n_pairs, _MAX_NEAR_PAIRS), replace=False)
        numbers, places = np.concatenate(batches)[sampled].T
        differing = queries.words[numbers] ^ words[places]
        return cls(numbers, differing, n_pairs * len(rows) / n_compared)

    @classmethod
    def merged(cls, parts: Sequence["NearPairs"]) -> "NearPairs":
        """Join the samples of several spans of rows, each cut down to the same sampling rate."""
        total = sum(part.total for part in parts)
        rates = [len(part.queries) / part.total for part in parts if part.total]
        rate = min([*rates, _MAX_NEAR_PAIRS / max(total, 1)])
        queries = [part.queries[: round(part.total * rate)] for part in parts]
        differing = [part.differing[: round(part.total * rate)] for part in parts]
        return cls(np.concatenate(queries), np.concatenate(differing), total)


@dataclass(frozen=True)
class JoinKeys:
    """Keys, with their estimated recall and the number of pairs that they leave to compare."""

    keys: Keys
    recall: float
    candidates: float


class KeyChooser:
    """Chooses keys on half of the near pairs, and measures their recall on the other half.

    `left` is None for a join of `right` with itself.
    """

    def __init__(
        self,
        left: CodeSample | None,
        right: CodeSample,
        near: NearPairs,
        weights: np.ndarray,
        radius: float,
        tuning: JoinTuning = DEFAULT_TUNING,
    ) -> None:
        self._left = left
        self._right = right
        self._n_bits = len(weights)
        self._rng = np.random.default_rng(0)
        if len(near.queries) < _MIN_NEAR_PAIRS:
            near = _synthetic_pairs(weights, radius, self._rng)
        is_test = np.unique(near.queries, return_inverse=True)[1] % 2 == 0
        self._training_pairs = near.differing if is_test.all() else near.differing[~is_test]
        self._test_pairs = near.differing[is_test]
        self._test_queries = near.queries[is_test]
        self._all_pairs = _n_pairs(left.n_rows if left else None, right.n_rows)
        self._table_cost = tuning.entry_cost * (right.n_rows + (left.n_rows if left else 0))

    def cheapest(self, recall: float) -> JoinKeys:
        """The cheapest keys that reach `recall`, or one empty key if comparing all is cheaper."""
        best = JoinKeys([[]], 1.0, self._all_pairs)
        best_cost = float(self._all_pairs)
        if best_cost <= self._table_cost:
            return best
        random_left = self._rng.choice((self._left or self._right).words, _FAR_PAIRS)
        random_right = self._rng.choice(self._right.words, _FAR_PAIRS)
        far = agreement((random_left ^ random_right).view(np.uint8), self._n_bits)
        near = agreement(self._training_pairs.view(np.uint8), self._n_bits)
        # Short keys need few tables, so going from them to long ones soon bounds the cost.
        for length in sorted({min(length, self._n_bits) for length in _KEY_LENGTHS}):
            keys = (key.tolist() for key in greedy_keys(near, far, length, self._rng))
            for choice, recall_bound in self._add_tables(islice(keys, _MAX_TABLES)):
                cost = choice.candidates + self._table_cost * len(choice.keys)
                if cost >= best_cost:
                    break
                if recall_bound >= recall:
                    best, best_cost = choice, cost
                    break
        return best

    def measured(self, keys: Keys) -> JoinKeys:
        """Estimate the recall and the comparisons of keys that were chosen elsewhere."""
        choice, _ = list(self._add_tables(keys))[-1]
        return choice

    def _add_tables(self, keys: Iterable[Sequence[int]]) -> Iterator[tuple[JoinKeys, float]]:
        """After each key, yield the keys so far and a lower confidence bound on their recall."""
        chosen: list[Sequence[int]] = []
        candidates = 0.0
        n_pairs = len(self._test_pairs)
        is_hit = np.zeros(n_pairs, bool)
        # Two codes share a key exactly if their XOR shares it with the code of all zeros.
        zeros = np.zeros_like(self._test_pairs)
        places = np.arange(n_pairs)
        pairs_by_query = np.bincount(self._test_queries)
        for key in keys:
            chosen = [*chosen, key]
            candidates += self._candidates(key)
            masks = key_masks([key], self._n_bits)
            is_hit |= share_a_key(self._test_pairs, places, zeros, places, masks)
            recall = float(is_hit.mean())
            # This is the error of a ratio, as one row's pairs tend to be hit or missed together.
            residuals = np.bincount(self._test_queries, is_hit) - recall * pairs_by_query
            error = max(float(np.linalg.norm(residuals)), 1) / n_pairs
            yield JoinKeys(chosen, recall, candidates), recall - _STANDARD_ERRORS * error

    def _candidates(self, key: Sequence[int]) -> float:
        """The pairs that share this key, scaled up from the samples to the whole join."""
        left, right = self._left, self._right
        count = BucketPairs.of(left.words if left else None, right.words, key).count
        return count * self._all_pairs / _n_pairs(len(left.rows) if left else None, len(right.rows))


def _n_pairs(n_left: int | None, n_right: int) -> int:
    return n_right * (n_right - 1) // 2 if n_left is None else n_left * n_right


def _synthetic_pairs(weights: np.ndarray, radius: float, rng: np.random.Generator) -> NearPairs:
    """Make up pairs that differ in as many random bits as the radius allows."""
    n_pairs = min(_SYNTHETIC_PAIRS, _SYNTHETIC_BITS // len(weights))
    order = np.argsort(rng.random((n_pairs, len(weights))))
    flipped = np.zeros(order.shape, bool)
    np.put_along_axis(flipped, order, weights[order].cumsum(axis=1) <= radius, axis=1)
    differing = as_words(np.packbits(flipped, axis=1, bitorder="little"))
    return NearPairs(np.arange(n_pairs), differing, n_pairs)

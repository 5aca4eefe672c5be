"""Choosing the keys' bits, their length and the number of tables.

Half of the queries choose the bits, and the other half measure them. Sets of pairs are bit sets,
uint64 (words,), so that asking which pairs share a key is a few ANDs.
"""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from bsse.kernels.hamming import as_words
from bsse.kernels.keys import choose_key, make_keys
from bsse.search.tuning.trial import RecallTrial
from bsse.settings import MAX_KEY_BITS, BuildSettings
from bsse.storage.layout import CurvePoint, SizeClass

_MOST_TABLES = 64
_LENGTHS = (1, 2, 4, 6, 8, 10, 12, 14, 16, 19, 22, 26, 32, 40, 50, MAX_KEY_BITS)
_OFFERED_BITS = 64
_FAR_PAIRS = 1 << 18
_FAR_BYTES = 1 << 24


@dataclass(frozen=True)
class KeyChoice:
    keys: list[list[int]]
    point: CurvePoint
    tried: list[CurvePoint]
    bucket_sizes: list[SizeClass]
    largest_bucket: int


@dataclass(frozen=True)
class _Tables:
    keys: list[list[int]]
    curve: list[CurvePoint]
    reached: bool
    cost: float


def tune_keys(trial: RecallTrial, n_bits: int, settings: BuildSettings) -> KeyChoice:
    """The cheapest tables that reach the recall, or else those that come nearest."""
    tuner = _Tuner(trial, n_bits, settings)
    lengths = [settings.key_bits] if settings.key_bits else _LENGTHS
    tried: list[_Tables] = []
    for length in sorted({min(length, n_bits) for length in lengths}):
        tried.append(tuner.grow_tables(length))
        costs = [choice.cost if choice.reached else np.inf for choice in tried]
        if len(tried) - np.argmin(costs) > 2:
            break
    if not settings.key_bits and not any(choice.reached for choice in tried):
        tried.append(tuner.grow_tables(0))  # One bucket for all rows finds everything.
    best = min(tried, key=lambda c: (0, c.cost) if c.reached else (1, -c.curve[-1].recall))
    points = [point for choice in tried for point in choice.curve]
    return KeyChoice(best.keys, best.curve[-1], points, *_bucket_sizes(trial, best.keys))


def _bucket_sizes(trial: RecallTrial, keys: list[list[int]]) -> tuple[list[SizeClass], int]:
    """The spread of bucket sizes and the largest, scaled up from the sample if that is not all."""
    scale = (trial.n_rows - 1) / max(len(trial.sample) - 1, 1)
    entries, largest = np.zeros(64), 1
    words = as_words(trial.sample)
    for bits in keys:
        _, counts = np.unique(make_keys(words, bits), return_counts=True)
        sizes = np.rint(1 + (counts - 1) * scale)
        entries += np.bincount(np.ceil(np.log2(sizes)).astype(int), counts, 64)
        largest = max(largest, int(sizes.max()))
    shares = np.trim_zeros(entries / entries.sum(), "b")
    return [SizeClass(up_to=2**power, share=share) for power, share in enumerate(shares)], largest


class _Tuner:
    def __init__(self, trial: RecallTrial, n_bits: int, settings: BuildSettings) -> None:
        self.settings = settings
        self.rng = rng = np.random.default_rng([settings.seed, 1])
        choosing, self.measuring = trial.half(0), trial.half(1)
        self.near = _near_agreement(choosing, choosing.k, n_bits)
        self.measured_near = _near_agreement(self.measuring, trial.distances.shape[1], n_bits)
        n_far = min(_FAR_PAIRS, 8 * _FAR_BYTES // n_bits, 16 * trial.n_rows)
        self.far = _far_agreement(choosing, n_far // 4, n_bits, rng)
        self.measured_far = _far_agreement(self.measuring, n_far, n_bits, rng)

    def grow_tables(self, length: int) -> _Tables:
        """Add tables with keys of `length` bits until they reach the recall."""
        trial, wanted = self.measuring, self.settings.tables
        found = np.zeros(self.measured_near.shape[1], np.uint64)
        touched = np.zeros(self.measured_far.shape[1], np.uint64)
        keys, curve = [], []
        for key in greedy_keys(self.near, self.far, length, self.rng):
            keys.append(key.tolist())
            found |= np.bitwise_and.reduce(self.measured_near[key])
            touched |= np.bitwise_and.reduce(self.measured_far[key])
            hits = np.unpackbits(found.view(np.uint8), count=trial.distances.size)
            recall, assured = trial.recall(hits.reshape(trial.distances.shape).astype(bool))
            share = float(_share(touched))
            curve.append(
                CurvePoint(key_bits=length, tables=len(keys), recall=recall, touched=share)
            )
            reached = assured >= self.settings.recall
            if len(keys) == (wanted or _MOST_TABLES) or (reached and not wanted):
                break
        # A table costs a look-up for each query and an entry for each row. Priced like this, the
        # number of tables hardly grows with the rows, and so a build stays linear in them.
        cost = len(keys) * trial.n_rows**0.5 / 2 + share * trial.n_rows
        return _Tables(keys, curve, reached, cost)


def greedy_keys(
    near: np.ndarray, far: np.ndarray, length: int, rng: np.random.Generator
) -> Iterator[np.ndarray]:
    """Keys without end, each chosen for the near pairs that those before it have missed."""
    n_bits, priors = len(near), np.array([_share(near), _share(far)])
    # Offering only some bits at each step makes the tables differ.
    n_offered = min(n_bits, max(length, min(_OFFERED_BITS, n_bits // 2)))
    missed = ~np.zeros(near.shape[1], np.uint64)
    while True:
        offers = np.argsort(rng.random((length, n_bits)))[:, :n_offered].copy()
        key = np.sort(choose_key(near, missed, far, priors, offers))
        missed &= ~np.bitwise_and.reduce(near[key])
        yield key


def _share(pairs: np.ndarray) -> np.ndarray:
    return np.bitwise_count(pairs).mean(axis=-1) / 64


def _near_agreement(trial: RecallTrial, count: int, n_bits: int) -> np.ndarray:
    differing = trial.queries[:, None] ^ trial.neighbours[:, :count]
    return agreement(differing.reshape(-1, differing.shape[2]), n_bits)


def _far_agreement(
    trial: RecallTrial, n_pairs: int, n_bits: int, rng: np.random.Generator
) -> np.ndarray:
    queries = trial.queries[rng.integers(len(trial.queries), size=n_pairs)]
    return agreement(queries ^ trial.sample[rng.integers(len(trial.sample), size=n_pairs)], n_bits)


def agreement(differing: np.ndarray, n_bits: int) -> np.ndarray:
    """For each bit, the set of pairs that agree on it. The first pairs repeat to fill a word."""
    n_pairs, n_bytes = differing.shape
    agreeing = np.ascontiguousarray(~np.resize(differing, (-(-n_pairs // 64) * 64, n_bytes)).T)
    sets = [np.packbits(agreeing[bit // 8] & (1 << bit % 8)) for bit in range(n_bits)]
    return np.array(sets).view(np.uint64)

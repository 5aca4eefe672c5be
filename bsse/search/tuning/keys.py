"""Choosing the hash keys of the bucket tables: their bits, their length and their number.

This is locality-sensitive hashing by bit sampling, with bits that are chosen instead of drawn. A
near pair is a query and one of its neighbours, and a far pair is a query and a random row. A good
key keeps near pairs in one bucket and separates far ones.

Half of the queries choose the bits, and the other half measure them. Sets of pairs are bit sets,
uint64 (words,), so that asking which pairs share a key takes a few ANDs.
"""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from bsse.kernels.hamming import as_words
from bsse.kernels.keys import choose_key, make_keys
from bsse.search.tuning.ground_truth import GroundTruth
from bsse.settings import MAX_KEY_BITS, BuildSettings
from bsse.storage.layout import CurvePoint, SizeClass

_MAX_TABLES = 64  # Each table stores an entry for every row, so this bounds the index's size.
# Finer steps between the lengths would find slightly cheaper tables, and take longer to try.
_KEY_LENGTHS = (1, 2, 4, 6, 8, 10, 12, 14, 16, 19, 22, 26, 32, 40, 50, MAX_KEY_BITS)
_PATIENCE = 2  # Longer keys tried after the cheapest so far, since the measured cost is noisy.
_CANDIDATE_BITS = 64  # More make each key better, but slower to choose and more like the others.
_FAR_PAIRS = 1 << 18  # Trades the precision of a small share of colliding pairs against time.
_FAR_BYTES = 1 << 24  # Bounds the memory of those pairs when codes are long.


@dataclass(frozen=True)
class KeyChoice:
    """The chosen keys, and what was measured of them and of the others that were tried."""

    keys: list[list[int]]
    point: CurvePoint
    tried: list[CurvePoint]
    bucket_sizes: list[SizeClass]
    largest_bucket: int


@dataclass(frozen=True)
class _Tables:
    """Tables with keys of one length. `curve` has a point for each table that was added."""

    keys: list[list[int]]
    curve: list[CurvePoint]
    reaches_recall: bool
    cost: float


def tune_keys(truth: GroundTruth, n_bits: int, settings: BuildSettings) -> KeyChoice:
    """Choose the cheapest tables that reach the recall, or else those that come nearest to it."""
    tuner = _KeyTuner(truth, n_bits, settings)
    lengths = [settings.key_bits] if settings.key_bits else _KEY_LENGTHS
    tried: list[_Tables] = []
    for length in sorted({min(length, n_bits) for length in lengths}):
        tried.append(tuner.grow_tables(length))
        costs = [tables.cost if tables.reaches_recall else np.inf for tables in tried]
        if len(tried) - 1 - np.argmin(costs) >= _PATIENCE:
            break
    if not settings.key_bits and not any(tables.reaches_recall for tables in tried):
        tried.append(tuner.grow_tables(0))  # One bucket for all rows finds everything.
    if sufficient := [tables for tables in tried if tables.reaches_recall]:
        best = min(sufficient, key=lambda tables: tables.cost)
    else:
        best = max(tried, key=lambda tables: tables.curve[-1].recall)
    points = [point for tables in tried for point in tables.curve]
    return KeyChoice(best.keys, best.curve[-1], points, *_bucket_sizes(truth, best.keys))


def _bucket_sizes(truth: GroundTruth, keys: list[list[int]]) -> tuple[list[SizeClass], int]:
    """Estimate from the sample how the buckets' sizes are spread, and the largest size."""
    scale = (truth.n_rows - 1) / max(len(truth.sample) - 1, 1)
    entries_by_power = np.zeros(64)
    largest = 1
    words = as_words(truth.sample)
    for bits in keys:
        _, counts = np.unique(make_keys(words, bits), return_counts=True)
        sizes = np.rint(1 + (counts - 1) * scale)
        entries_by_power += np.bincount(np.ceil(np.log2(sizes)).astype(int), counts, 64)
        largest = max(largest, int(sizes.max()))
    shares = np.trim_zeros(entries_by_power / entries_by_power.sum(), "b")
    return [SizeClass(up_to=2**power, share=share) for power, share in enumerate(shares)], largest


class _KeyTuner:
    """Holds the pairs on which keys are chosen, and the other pairs on which they are tested."""

    def __init__(self, truth: GroundTruth, n_bits: int, settings: BuildSettings) -> None:
        self.settings = settings
        self.rng = np.random.default_rng([settings.seed, 1])
        training, self.test = truth.half(0), truth.half(1)
        self.training_near = _near_agreement(training, training.k, n_bits)
        self.test_near = _near_agreement(self.test, truth.distances.shape[1], n_bits)
        n_far = min(_FAR_PAIRS, 8 * _FAR_BYTES // n_bits, 16 * truth.n_rows)
        self.training_far = _far_agreement(training, n_far // 4, n_bits, self.rng)
        self.test_far = _far_agreement(self.test, n_far, n_bits, self.rng)

    def grow_tables(self, length: int) -> _Tables:
        """Add tables with keys of `length` bits until they reach the recall or the set number."""
        test = self.test
        fixed_count = self.settings.tables
        near_collisions = np.zeros(self.test_near.shape[1], np.uint64)
        far_collisions = np.zeros(self.test_far.shape[1], np.uint64)
        keys, curve = [], []
        for key in greedy_keys(self.training_near, self.training_far, length, self.rng):
            keys.append(key.tolist())
            near_collisions |= np.bitwise_and.reduce(self.test_near[key])
            far_collisions |= np.bitwise_and.reduce(self.test_far[key])
            hits = np.unpackbits(near_collisions.view(np.uint8), count=test.distances.size)
            recall, recall_bound = test.recall(hits.reshape(test.distances.shape).astype(bool))
            touched = float(_share(far_collisions))
            curve.append(
                CurvePoint(key_bits=length, tables=len(keys), recall=recall, touched=touched)
            )
            reaches_recall = recall_bound >= self.settings.recall
            if len(keys) == (fixed_count or _MAX_TABLES) or (reaches_recall and not fixed_count):
                break
        # A table costs a look-up for each query and an entry for each row. Priced like this, the
        # number of tables hardly grows with the rows, and so a build stays linear in them.
        cost = len(keys) * test.n_rows**0.5 / 2 + touched * test.n_rows
        return _Tables(keys, curve, reaches_recall, cost)


def greedy_keys(
    near: np.ndarray, far: np.ndarray, length: int, rng: np.random.Generator
) -> Iterator[np.ndarray]:
    """Yield keys without end, each chosen for the near pairs that those before it have missed.

    `near` and `far` are results of `agreement`.
    """
    n_bits = len(near)
    priors = np.array([_share(near), _share(far)])
    # Each step chooses among a random subset of the bits, which makes the tables differ.
    n_candidates = min(n_bits, max(length, min(_CANDIDATE_BITS, n_bits // 2)))
    missed = ~np.zeros(near.shape[1], np.uint64)
    while True:
        candidates = np.argsort(rng.random((length, n_bits)))[:, :n_candidates].copy()
        key = np.sort(choose_key(near, missed, far, priors, candidates))
        missed &= ~np.bitwise_and.reduce(near[key])
        yield key


def agreement(differing: np.ndarray, n_bits: int) -> np.ndarray:
    """For each bit, the set of the pairs that agree on it, as uint64 (bits, words).

    `differing` is the XOR of each pair's uint8 codes. The first pairs repeat to fill the last word.
    """
    n_pairs, n_bytes = differing.shape
    agreeing = np.ascontiguousarray(~np.resize(differing, (-(-n_pairs // 64) * 64, n_bytes)).T)
    sets = [np.packbits(agreeing[bit // 8] & (1 << bit % 8)) for bit in range(n_bits)]
    return np.array(sets).view(np.uint64)


def _share(pairs: np.ndarray) -> np.ndarray:
    """The share of all pairs that are in a bit set."""
    return np.bitwise_count(pairs).mean(axis=-1) / 64


def _near_agreement(truth: GroundTruth, n_neighbours: int, n_bits: int) -> np.ndarray:
    differing = truth.queries[:, None] ^ truth.neighbours[:, :n_neighbours]
    return agreement(differing.reshape(-1, differing.shape[2]), n_bits)


def _far_agreement(
    truth: GroundTruth, n_pairs: int, n_bits: int, rng: np.random.Generator
) -> np.ndarray:
    queries = truth.queries[rng.integers(len(truth.queries), size=n_pairs)]
    return agreement(queries ^ truth.sample[rng.integers(len(truth.sample), size=n_pairs)], n_bits)

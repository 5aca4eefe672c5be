"""The boosting weights of one part of the data: a partition of pairs, or a chunk of all rows."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from bsse.evaluation.labels import share_a_label
from bsse.evaluation.pairs import unlisted_pairs
from bsse.learning.boosting.candidates import DISSIMILAR, ROWS, SIMILAR, ChosenBit, concatenate
from bsse.learning.boosting.histograms import Histograms
from bsse.learning.boosting.sorted_scan import WeightedSample
from bsse.learning.examples.types import ExampleSummary, Selection
from bsse.model.projections import Linear

_RANDOM_PAIRS_PER_ROW = 4  # More show rarer confusions, and slow every scan.
_FEWEST_RANDOM_PAIRS = 8192  # Boosting would soon fit every one of a small partition's.
_SAMPLE_PAIRS = 2048  # of each kind. More give better proposals, and slow every round.
_TRIMMED = 1e-3  # A scan skips pairs lighter than this times the mean, so under 0.1% of the weight.
_REPLAY_BITS = 64  # Bounds the values that a new worker holds while it catches up.
_SMALLEST_WEIGHT = 1e-200  # Keeps weights clear of subnormal numbers, which are slow.


@dataclass
class PartWeights:
    pairs: list[np.ndarray]  # the similar and the dissimilar, (pairs, 2) uint32; none in a chunk
    of_pairs: list[np.ndarray]
    of_rows: np.ndarray | None  # when semi-supervised; a partition's only guide its proposals
    n_bits: int = 0  # how many bits they have been updated for

    def update(self, bit: ChosenBit, row_bits: np.ndarray) -> None:
        """Apply AdaBoost's update for a bit that has the bool values `row_bits` on the rows."""
        growth = np.exp(bit.weight)
        row_bits = row_bits.view(np.uint8)
        for side, (pairs, weights) in enumerate(zip(self.pairs, self.of_pairs, strict=True)):
            # The first factor is for a pair that the bit keeps together, and the second for a cut.
            factors = np.array([1 / growth, growth] if side == SIMILAR else [growth, 1 / growth])
            ends = row_bits.take(pairs)
            weights *= (factors / bit.totals[side]).take(ends[:, 0] ^ ends[:, 1])
            np.maximum(weights, _SMALLEST_WEIGHT, out=weights)
        if self.of_rows is not None:
            agreement = (2 * bit.share_below - 1) * np.array([-1, 1])
            self.of_rows *= (growth**agreement / bit.totals[ROWS]).take(row_bits)
            np.maximum(self.of_rows, _SMALLEST_WEIGHT, out=self.of_rows)
        self.n_bits += 1

    def add_to(self, histograms: Histograms, bins: np.ndarray) -> None:
        for side, (pairs, weights) in enumerate(zip(self.pairs, self.of_pairs, strict=True)):
            # Weight trimming (Friedman, Hastie and Tibshirani 2000): most pairs soon weigh nothing.
            heavy = np.flatnonzero(weights * len(weights) >= _TRIMMED * weights.sum())
            histograms.add_pairs(side, bins, pairs.take(heavy, axis=0), weights.take(heavy))
        if not self.pairs and self.of_rows is not None:
            histograms.add_unlabelled(bins, self.of_rows)

    def draw(self, n_rows: int, masses: np.ndarray, rng: np.random.Generator) -> WeightedSample:
        """Draw pairs by weight, and scale each side to its mass."""
        drawn, signed_weights = [], []
        for side, sign in ((SIMILAR, 1), (DISSIMILAR, -1)):
            # Systematic sampling: even steps along the running sum vary less than random draws.
            running = self.of_pairs[side].cumsum()
            marks = np.floor(running * (_SAMPLE_PAIRS / running[-1:]) + rng.random())
            n_draws = np.diff(marks, prepend=0)
            chosen = np.flatnonzero(n_draws)
            drawn.append(self.pairs[side][chosen])
            signed_weights.append(sign * masses[side] / _SAMPLE_PAIRS * n_draws[chosen])
        pairs = np.vstack(drawn)
        used = np.zeros(n_rows, bool)
        used[pairs] = True
        used[:2] = True  # A threshold needs two rows, even if no pair was drawn.
        rows = np.flatnonzero(used)
        positions = used.cumsum(dtype=np.uint32) - 1
        row_weights = np.ones(len(rows)) if self.of_rows is None else self.of_rows[rows]
        return WeightedSample(
            rows,
            positions[pairs],
            np.concatenate(signed_weights).astype(np.float32),
            (masses[ROWS] * row_weights / row_weights.sum()).astype(np.float32),
        )


def partition_weights(
    selection: Selection, summary: ExampleSummary, random_pairs: bool, rng: np.random.Generator
) -> PartWeights:
    """Return equal weights, with each side summing to about 1 over all partitions."""
    n_rows = len(selection.rows)
    similar = selection.pairs[selection.similar]
    dissimilar = selection.pairs[~selection.similar]
    all_dissimilar = summary.dissimilar_pairs
    if summary.semi_supervised and random_pairs:
        count = max(_RANDOM_PAIRS_PER_ROW * n_rows, _FEWEST_RANDOM_PAIRS)
        dissimilar = unlisted_pairs(n_rows, selection.all_similar, count, rng)
        if selection.labels is not None:
            dissimilar = dissimilar[~share_a_label(selection.labels, dissimilar)]
        all_dissimilar = max(
            _RANDOM_PAIRS_PER_ROW * summary.training_rows,
            _FEWEST_RANDOM_PAIRS * summary.n_partitions,
        )
    return PartWeights(
        pairs=[similar.astype(np.uint32), dissimilar.astype(np.uint32)],
        of_pairs=[
            np.full(len(similar), 1 / max(summary.similar_pairs, 1)),
            np.full(len(dissimilar), 1 / max(all_dissimilar, 1)),
        ],
        of_rows=np.full(n_rows, 1 / summary.n_rows) if summary.semi_supervised else None,
    )


def chunk_weights(n_rows: int, summary: ExampleSummary) -> PartWeights:
    return PartWeights([], [], np.full(n_rows, 1 / summary.n_rows))


def exact_bits(bits: Sequence[ChosenBit], scaled: np.ndarray) -> Iterator[np.ndarray]:
    """Yield, for each bit, the (n,) values that the finished model gives it on the rows."""
    for start in range(0, len(bits), _REPLAY_BITS):
        batch = bits[start : start + _REPLAY_BITS]
        values = concatenate([bit.projection for bit in batch]).project(scaled)
        yield from np.ascontiguousarray((values <= [bit.threshold for bit in batch]).T)


def bits_from_scan(
    bit: ChosenBit, scaled: np.ndarray, values: np.ndarray, longest_row: float
) -> np.ndarray:
    """Return what `exact_bits` would, from the scan's rounded values. Close calls are redone."""
    magnitude = abs(bit.threshold)
    if isinstance(bit.projection, Linear):
        # A float32 dot product errs by at most its length times 2**-24 |x| |t| (Higham 2002).
        length = float(np.linalg.norm(bit.projection.coefficients))
        magnitude += scaled.shape[1] * longest_row * length
    row_bits = values <= bit.threshold
    close = np.flatnonzero(np.abs(values - bit.threshold) <= magnitude * 2.0**-23)
    row_bits[close] = bit.projection.project(scaled[close])[:, 0] <= bit.threshold
    return row_bits

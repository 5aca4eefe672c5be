"""The boosting weights of one part of the data: a partition of pairs, or a chunk of all rows."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from bsse.evaluation.labels import share_a_label
from bsse.learning.boosting.candidates import DISSIMILAR, ROWS, SIMILAR, Step, join
from bsse.learning.boosting.histograms import Histograms
from bsse.learning.boosting.sorted_scan import PairSample
from bsse.learning.examples.pairs import unlisted_pairs
from bsse.learning.examples.records import ExampleSummary, Selection
from bsse.model.projections import Linear

_RANDOM_PAIRS = 4  # for each row of a partition
_FEWEST_RANDOM_PAIRS = 8192
_SAMPLE_PAIRS = 2048  # of each kind
_TRIMMED = 1e-3  # a scan skips pairs lighter than this times the mean
_REPLAY_STEPS = 64
_FLOOR = 1e-200  # keeps weights clear of subnormal numbers, which are slow


@dataclass
class Weights:
    pairs: list[np.ndarray]  # the similar and the dissimilar, (pairs, 2) uint32; none in a chunk
    of_pairs: list[np.ndarray]
    of_rows: np.ndarray | None  # when semi-supervised; a partition's only guide its proposals
    n_steps: int = 0  # how many bits they reflect

    def update(self, step: Step, bits: np.ndarray) -> None:
        """AdaBoost's update for a bit whose value on each row is `bits`."""
        grow = np.exp(step.weight)
        for side, (pairs, weights) in enumerate(zip(self.pairs, self.of_pairs, strict=True)):
            factors = np.array([1 / grow, grow] if side == SIMILAR else [grow, 1 / grow])
            ends = bits.view(np.uint8).take(pairs)
            weights *= (factors / step.totals[side]).take(ends[:, 0] ^ ends[:, 1])
            np.maximum(weights, _FLOOR, out=weights)
        if self.of_rows is not None:
            agreement = (2 * step.share_below - 1) * np.array([-1, 1])
            self.of_rows *= (grow**agreement / step.totals[ROWS]).take(bits.view(np.uint8))
            np.maximum(self.of_rows, _FLOOR, out=self.of_rows)
        self.n_steps += 1

    def add_to(self, histograms: Histograms, bins: np.ndarray) -> None:
        for side, (pairs, weights) in enumerate(zip(self.pairs, self.of_pairs, strict=True)):
            # Weight trimming (Friedman, Hastie and Tibshirani 2000): most pairs soon weigh nothing.
            heavy = np.flatnonzero(weights * len(weights) >= _TRIMMED * weights.sum())
            histograms.add_pairs(side, bins, pairs.take(heavy, axis=0), weights.take(heavy))
        if not self.pairs and self.of_rows is not None:
            histograms.add_unlabelled(bins, self.of_rows)

    def draw(self, n_rows: int, masses: np.ndarray, rng: np.random.Generator) -> PairSample:
        """Pairs drawn by weight, with each side scaled to its mass."""
        drawn, signed = [], []
        for side, sign in ((SIMILAR, 1), (DISSIMILAR, -1)):
            # Evenly spaced draws along the running sum vary less than independent ones.
            running = self.of_pairs[side].cumsum()
            marks = np.floor(running * (_SAMPLE_PAIRS / running[-1:]) + rng.random())
            times = np.diff(marks, prepend=0)
            chosen = np.flatnonzero(times)
            drawn.append(self.pairs[side][chosen])
            signed.append(sign * masses[side] / _SAMPLE_PAIRS * times[chosen])
        pairs = np.vstack(drawn)
        used = np.zeros(n_rows, bool)
        used[pairs] = used[:2] = True
        rows, places = np.flatnonzero(used), used.cumsum(dtype=np.uint32) - 1
        of_rows = np.ones(len(rows)) if self.of_rows is None else self.of_rows[rows]
        of_rows = masses[ROWS] * of_rows / of_rows.sum()
        signs = np.concatenate(signed).astype(np.float32)
        return PairSample(rows, places[pairs], signs, of_rows.astype(np.float32))


def partition_weights(
    selection: Selection, outline: ExampleSummary, random_pairs: bool, rng: np.random.Generator
) -> Weights:
    """Equal weights, with each side summing to about 1 over all partitions."""
    n_rows = len(selection.rows)
    similar, dissimilar = selection.pairs[selection.similar], selection.pairs[~selection.similar]
    n_dissimilar = outline.dissimilar_pairs
    if outline.semi_supervised and random_pairs:
        least = _FEWEST_RANDOM_PAIRS
        count = max(_RANDOM_PAIRS * n_rows, least)
        dissimilar = unlisted_pairs(n_rows, selection.all_similar, count, rng)
        if selection.labels is not None:
            dissimilar = dissimilar[~share_a_label(selection.labels, dissimilar)]
        n_dissimilar = max(_RANDOM_PAIRS * outline.training_rows, least * outline.n_partitions)
    sides = (similar, outline.similar_pairs), (dissimilar, n_dissimilar)
    return Weights(
        [pairs.astype(np.uint32) for pairs, _ in sides],
        [np.full(len(pairs), 1 / max(total, 1)) for pairs, total in sides],
        np.full(n_rows, 1 / outline.n_rows) if outline.semi_supervised else None,
    )


def chunk_weights(n_rows: int, outline: ExampleSummary) -> Weights:
    return Weights([], [], np.full(n_rows, 1 / outline.n_rows))


def exact_bits(steps: Sequence[Step], scaled: np.ndarray) -> Iterator[np.ndarray]:
    """For each step, the (n,) bits that the finished model gives the rows."""
    for start in range(0, len(steps), _REPLAY_STEPS):
        batch = steps[start : start + _REPLAY_STEPS]
        values = join([step.projection for step in batch]).project(scaled)
        yield from np.ascontiguousarray((values <= [step.threshold for step in batch]).T)


def bits_from_scan(
    step: Step, scaled: np.ndarray, values: np.ndarray, longest_row: float
) -> np.ndarray:
    """The same as `exact_bits`, from the scan's rounded values: only close calls are redone."""
    error = abs(step.threshold)
    if isinstance(step.projection, Linear):
        # A float32 dot product errs by at most its length times 2**-24 |x| |t| (Higham 2002).
        error += scaled.shape[1] * longest_row * float(np.linalg.norm(step.projection.coefficients))
    bits = values <= step.threshold
    unsure = np.flatnonzero(np.abs(values - step.threshold) <= error * 2.0**-23)
    bits[unsure] = step.projection.project(scaled[unsure])[:, 0] <= step.threshold
    return bits

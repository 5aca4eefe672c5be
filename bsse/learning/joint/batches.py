"""Batches of rows, each with the neighbours that its rows should pick."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np

from bsse.evaluation.labels import label_overlap
from bsse.learning.examples.types import ExampleSummary, Selection, no_pairs
from bsse.learning.joint.hyperparameters import Hyperparameters

_FEWEST_PARTNERS = 2  # With fewer for a row of a random batch, batches are made of pairs.
_BUCKETS_IN_BATCH = 4  # Tuned. Fewer buckets give harder negatives, and less varied ones.
_KEY_BITS = 16  # They make more buckets than a partition has pairs, so more would change little.

# The Gaussian kernel on targets. A narrower one teaches finer order, from fewer neighbours.
_BANDWIDTH = 0.2  # for one target, in its deviations
_BANDWIDTH_PER_WITHIN = 0.7  # Targets that are just `within` then weigh about 1/e.

# Inverse temperatures. The rarer a row's partners, the sharper its choice in the batch must be.
_TARGET_INVERSE_TEMPERATURE = 6.0
_LABEL_INVERSE_TEMPERATURE = 12.0
_PAIR_INVERSE_TEMPERATURE = 36.0


@dataclass(frozen=True)
class Batch:
    positions: np.ndarray  # (n,) distinct positions in the selection
    affinities: np.ndarray  # (n, n) float32, as `neighbour_loss` takes them
    inverse_temperature: float
    targets: np.ndarray | None  # (n, targets) float32, standardised
    similar: np.ndarray  # (pairs, 2) positions in the batch
    dissimilar: np.ndarray  # likewise; only pairs that the user listed
    rivals: np.ndarray | bool = True  # as `partner_loss` takes them


class Batches:
    """Draws batches from one partition's selection: of single rows, or of whole similar pairs."""

    def __init__(
        self, selection: Selection, summary: ExampleSummary, hyperparameters: Hyperparameters
    ) -> None:
        self._n_rows = len(selection.rows)
        self._labels = selection.labels
        first_linked = summary.first_linked
        self._is_linked = selection.rows >= first_linked if first_linked else None
        self._all_similar = selection.all_similar
        similar = selection.pairs[selection.similar]
        self._dissimilar = no_pairs()
        if summary.kind == "pairs" and not summary.semi_supervised and len(similar):
            self._dissimilar = selection.pairs[~selection.similar]

        self.targets: np.ndarray | None = None
        self._inverse_temperature = _LABEL_INVERSE_TEMPERATURE
        if selection.targets is not None:
            centred = selection.targets - selection.targets.mean(axis=0)
            spread = float(centred.std()) or 1.0
            self.targets = (centred / spread).astype(np.float32)
            self._inverse_temperature = _TARGET_INVERSE_TEMPERATURE
            self._bandwidth = _BANDWIDTH * self.targets.shape[1] ** 0.25
            if hyperparameters.within is not None:
                self._bandwidth = max(_BANDWIDTH_PER_WITHIN * hyperparameters.within / spread, 1e-3)

        batch_rows = hyperparameters.batch_rows
        self._items = np.arange(self._n_rows)[:, None]  # (n, 1) rows, or else (n, 2) pairs
        if len(similar) and (summary.kind == "pairs" or self._has_few_partners(batch_rows)):
            self._items = similar
            self._inverse_temperature = _PAIR_INVERSE_TEMPERATURE
        self._batch_items = min(len(self._items), max(batch_rows // self._items.shape[1], 1))

    @property
    def n_bytes(self) -> int:
        return sum(value.nbytes for value in vars(self).values() if isinstance(value, np.ndarray))

    def epoch(
        self, rng: np.random.Generator, bits_of: Callable[[np.ndarray], np.ndarray] | None
    ) -> Iterator[Batch]:
        """Yield the batches of one pass over the rows or the similar pairs.

        `bits_of` gives the present (n, bits) code of some positions. With it, a batch of pairs is a
        few hash buckets, so that its negatives are hard: rows that the code still confuses.
        """
        n_batches = len(self._items) // self._batch_items
        items = self._items[rng.permutation(len(self._items))[: n_batches * self._batch_items]]
        if bits_of is not None and items.shape[1] == 2 and n_batches >= _BUCKETS_IN_BATCH:
            bits = bits_of(items[:, 0])
            keys = bits[:, rng.permutation(bits.shape[1])[:_KEY_BITS]]
            buckets = np.array_split(items[np.lexsort(keys.T)], n_batches * _BUCKETS_IN_BATCH)
            items = np.concatenate([buckets[number] for number in rng.permutation(len(buckets))])
        for batch_items in np.split(items, n_batches):
            yield self._batch(batch_items, rng)

    def _batch(self, items: np.ndarray, rng: np.random.Generator) -> Batch:
        dissimilar = self._dissimilar
        if len(dissimilar):
            dissimilar = dissimilar[rng.integers(len(dissimilar), size=-(-len(items) // 2))]
        positions = np.union1d(items, dissimilar)
        affinities = self._affinities(positions)
        affinities /= np.maximum(affinities.sum(axis=1, keepdims=True), 1e-12)
        rivals: np.ndarray | bool = True
        if self._is_linked is not None:  # A row searches only the other table.
            rivals = self._is_linked[positions, None] != self._is_linked[positions]
        return Batch(
            positions,
            affinities,
            self._inverse_temperature,
            targets=None if self.targets is None else self.targets[positions],
            similar=positions.searchsorted(items),
            dissimilar=positions.searchsorted(dissimilar),
            rivals=rivals,
        )

    def _affinities(self, positions: np.ndarray) -> np.ndarray:
        """Say how similar each two rows are: float32 (n, n) from 0 to 1, with a diagonal of 0."""
        if self.targets is not None:
            targets = self.targets[positions]
            norms = np.einsum("nt,nt->n", targets, targets)
            squares = norms[:, None] + norms - np.dot(2 * targets, targets.T)
            np.fill_diagonal(squares, 1e30)
            # Measured from each row's nearest, so that a row in a sparse region has partners too.
            squares -= squares.min(axis=1, keepdims=True)
            affinities = np.exp(-np.minimum(squares * np.float32(0.5 / self._bandwidth**2), 30))
        elif self._labels is not None:
            labels = self._labels[positions]
            affinities = label_overlap(labels, labels).astype(np.float32)
        else:
            in_batch = np.full(self._n_rows, -1, np.int32)
            in_batch[positions] = np.arange(len(positions))
            pairs = in_batch[self._all_similar]
            left, right = pairs[np.minimum(*pairs.T) >= 0].T
            affinities = np.zeros((len(positions), len(positions)), np.float32)
            affinities[left, right] = affinities[right, left] = 1
        np.fill_diagonal(affinities, 0)
        return affinities

    def _has_few_partners(self, batch_rows: int) -> bool:
        positions = np.random.default_rng(0).permutation(self._n_rows)[:batch_rows]
        return bool(np.median(self._affinities(positions).sum(axis=1)) < _FEWEST_PARTNERS)

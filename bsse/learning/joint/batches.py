"""Batches of rows, each with the neighbours that its rows should pick."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np

from bsse.evaluation.labels import label_overlap
from bsse.learning.examples.records import ExampleSummary, Selection
from bsse.learning.joint.regime import Regime

_FEWEST_PARTNERS = 2  # With fewer for a row of a random batch, batches are made of pairs.
_BUCKETS_IN_BATCH = 4
_KEY_BITS = 16
_BANDWIDTH = 0.2  # of one target, in its deviations
# The rarer a row's partners, the sharper its choice among the batch must be.
_CONTRAST_FOR_TARGETS, _CONTRAST_FOR_LABELS, _CONTRAST_FOR_PAIRS = 6.0, 12.0, 36.0


@dataclass(frozen=True)
class Batch:
    places: np.ndarray  # (n,) distinct places in the selection
    wanted: np.ndarray  # (n, n) float32, as `neighbour_loss` takes it
    contrast: float  # the inverse temperature of the choice
    targets: np.ndarray | None  # (n, targets) float32, standardised
    similar: np.ndarray  # (pairs, 2) places in the batch
    dissimilar: np.ndarray  # likewise; only pairs that the user listed


class Batches:
    """Draws batches from one partition's selection."""

    def __init__(self, selection: Selection, outline: ExampleSummary, regime: Regime) -> None:
        self._n_rows, self._labels = len(selection.rows), selection.labels
        self._similar, self._known = selection.pairs[selection.similar], selection.all_similar
        listed = outline.kind == "pairs" and not outline.semi_supervised
        self._dissimilar = selection.pairs[~selection.similar & (listed and len(self._similar) > 0)]
        self.targets: np.ndarray | None = None
        if selection.targets is not None:
            centred = selection.targets - selection.targets.mean(axis=0)
            spread = float(centred.std()) or 1.0
            self.targets = (centred / spread).astype(np.float32)
            self._bandwidth = _BANDWIDTH * self.targets.shape[1] ** 0.25
            if regime.within is not None:
                self._bandwidth = max(0.7 * regime.within / spread, 1e-3)
        self._contrast = _CONTRAST_FOR_LABELS if self.targets is None else _CONTRAST_FOR_TARGETS
        self._units = np.arange(self._n_rows)[:, None]
        if len(self._similar) and (outline.kind == "pairs" or self._few_partners(regime)):
            self._units, self._contrast = self._similar, _CONTRAST_FOR_PAIRS
        most_units = max(regime.batch_rows // self._units.shape[1], 1)
        self._in_batch = min(len(self._units), most_units)

    @property
    def n_bytes(self) -> int:
        arrays = [held for held in vars(self).values() if isinstance(held, np.ndarray)]
        return sum(array.nbytes for array in arrays)

    def epoch(
        self, random: np.random.Generator, bits_of: Callable[[np.ndarray], np.ndarray] | None
    ) -> Iterator[Batch]:
        """One pass over the rows or the similar pairs.

        `bits_of` gives the present (n, bits) code of some places. With it, a batch of pairs is a
        few hash buckets, so that its negatives are hard: rows that the code still confuses.
        """
        n_batches = len(self._units) // self._in_batch
        units = self._units[random.permutation(len(self._units))[: n_batches * self._in_batch]]
        if bits_of is not None and units.shape[1] == 2 and n_batches >= _BUCKETS_IN_BATCH:
            bits = bits_of(units[:, 0])
            keys = bits[:, random.permutation(bits.shape[1])[:_KEY_BITS]]
            buckets = np.array_split(units[np.lexsort(keys.T)], n_batches * _BUCKETS_IN_BATCH)
            units = np.concatenate([buckets[at] for at in random.permutation(len(buckets))])
        for chosen in np.split(units, n_batches):
            yield self._batch(chosen, random)

    def _batch(self, units: np.ndarray, random: np.random.Generator) -> Batch:
        dissimilar = self._dissimilar
        if len(dissimilar):
            dissimilar = dissimilar[random.integers(len(dissimilar), size=-(-len(units) // 2))]
        places = np.union1d(units, dissimilar)
        wanted = self._affinity(places)
        wanted /= np.maximum(wanted.sum(axis=1, keepdims=True), 1e-12)
        targets = None if self.targets is None else self.targets[places]
        listed = map(places.searchsorted, (units, dissimilar))
        return Batch(places, wanted, self._contrast, targets, *listed)

    def _affinity(self, places: np.ndarray) -> np.ndarray:
        """How similar each two of the rows are: float32 (n, n) from 0 to 1, 0 on the diagonal."""
        if self.targets is not None:
            targets = self.targets[places]
            norms = np.einsum("nt,nt->n", targets, targets)
            squares = norms[:, None] + norms - np.dot(2 * targets, targets.T)
            np.fill_diagonal(squares, 1e30)
            # Measured from each row's nearest, so that a row in a sparse region has partners too.
            squares -= squares.min(axis=1, keepdims=True)
            affinity = np.exp(-np.minimum(squares * np.float32(0.5 / self._bandwidth**2), 30))
        elif self._labels is not None:
            affinity = label_overlap(self._labels[places], self._labels[places]).astype(np.float32)
        else:
            in_batch = np.full(self._n_rows, -1, np.int32)
            in_batch[places] = np.arange(len(places))
            pairs = in_batch[self._known]
            left, right = pairs[np.minimum(*pairs.T) >= 0].T
            affinity = np.zeros((len(places), len(places)), np.float32)
            affinity[left, right] = affinity[right, left] = 1
        np.fill_diagonal(affinity, 0)
        return affinity

    def _few_partners(self, regime: Regime) -> bool:
        places = np.random.default_rng(0).permutation(self._n_rows)[: regime.batch_rows]
        return bool(np.median(self._affinity(places).sum(axis=1)) < _FEWEST_PARTNERS)

"""Batches of rows, each with the neighbours that its rows should pick."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np

from bsse.learning.examples import Outline, Selection
from bsse.learning.joint.regime import Regime
from bsse.learning.scoring import share_a_label

_FEWEST_PARTNERS = 4  # With fewer in a random batch, batches are made of similar pairs.
_BUCKETS_IN_BATCH = 4


@dataclass(frozen=True)
class Batch:
    places: np.ndarray  # (n,) distinct places in the selection
    wanted: np.ndarray  # (n, n) float32, as `neighbour_loss` takes it
    similar: np.ndarray  # (pairs, 2) places in the batch, of pairs that the user listed
    dissimilar: np.ndarray


class Batches:
    """Draws batches from one partition's selection."""

    def __init__(self, selection: Selection, outline: Outline, regime: Regime) -> None:
        self.selection, self.regime = selection, regime
        listed = outline.kind == "pairs" and not outline.semi_supervised
        similar = selection.pairs[selection.similar]
        self.dissimilar = selection.pairs[~selection.similar & listed]
        self.targets = None
        if selection.targets is not None:
            # Targets are measured as in the plan: each in its own deviations, or as given.
            centred = selection.targets - selection.targets.mean(axis=0)
            spread = centred.std(axis=0) if outline.within is None else centred.std()
            self.targets = (centred / np.where(spread > 0, spread, 1)).astype(np.float32)
            self.bandwidth = regime.bandwidth * self.targets.shape[1] ** 0.5
        self.units = np.arange(len(selection.rows))[:, None]
        self.paired = bool(len(similar)) and (outline.kind == "pairs" or self._partners_are_rare())
        if self.paired:
            self.units = similar
        self.units_in_batch = min(len(self.units), max(regime.batch_rows // self.units.shape[1], 1))

    @property
    def per_epoch(self) -> int:
        return len(self.units) // self.units_in_batch

    def epoch(
        self, random: np.random.Generator, bits_of: Callable[[np.ndarray], np.ndarray] | None
    ) -> Iterator[Batch]:
        """One pass over the rows or the similar pairs.

        With `bits_of`, which gives the present (n, bits) code of some places, a batch is a few
        hash buckets, so that its negatives are the rows that the code still confuses.
        """
        units = random.permutation(self.units)[: self.per_epoch * self.units_in_batch]
        if bits_of is not None and self.paired and self.per_epoch >= _BUCKETS_IN_BATCH:
            bits = bits_of(units[:, 0])
            key = bits[:, random.permutation(bits.shape[1])[:16]]
            buckets = np.array_split(units[np.lexsort(key.T)], self.per_epoch * _BUCKETS_IN_BATCH)
            units = np.concatenate([buckets[at] for at in random.permutation(len(buckets))])
        for chosen in np.split(units, self.per_epoch):
            yield self._batch(chosen, random)

    def _batch(self, units: np.ndarray, random: np.random.Generator) -> Batch:
        n_dissimilar = min(len(self.dissimilar), max(len(units) // 2, 1))
        dissimilar = self.dissimilar[random.choice(len(self.dissimilar), n_dissimilar, False)]
        places = np.union1d(units, dissimilar)
        wanted = self._affinity(places)
        wanted /= np.maximum(wanted.sum(axis=1, keepdims=True), 1e-12)
        return Batch(places, wanted, places.searchsorted(units), places.searchsorted(dissimilar))

    def _affinity(self, places: np.ndarray) -> np.ndarray:
        """How similar each two of the rows are: float32 (n, n) from 0 to 1, 0 on the diagonal."""
        if self.targets is not None:
            targets = self.targets[places]
            norms = np.einsum("nt,nt->n", targets, targets)
            squares = np.maximum(norms[:, None] + norms - np.dot(2 * targets, targets.T), 0)
            exponents = squares * np.float32(0.5 / self.bandwidth**2)
            affinity = np.exp(-np.minimum(exponents, 50))
        elif self.selection.labels is not None:
            labels = self.selection.labels[places]
            affinity = share_a_label(labels, labels).astype(np.float32)
        else:
            in_batch = np.full(len(self.selection.rows), -1, np.int32)
            in_batch[places] = np.arange(len(places))
            pairs = in_batch[self.selection.pairs]
            left, right = pairs[(np.minimum(*pairs.T) >= 0) & self.selection.similar].T
            affinity = np.zeros((len(places), len(places)), np.float32)
            affinity[left, right] = affinity[right, left] = 1
        np.fill_diagonal(affinity, 0)
        return affinity

    def _partners_are_rare(self) -> bool:
        places = np.random.default_rng(0).permutation(len(self.units))[: self.regime.batch_rows]
        return bool(np.median(self._affinity(places).sum(axis=1)) < _FEWEST_PARTNERS)

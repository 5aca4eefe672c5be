"""A worker's share of a round.

Parts are numbered: the partitions of pairs first and then, when learning is semi-supervised, the
chunks of all rows. Every round visits them all, so evicting the least recently used would evict
each just before its turn. The first to fit in the cache stay, and the others are read each time.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from bsse.kernels.thresholds import bin_values
from bsse.learning.boosting.basis import Basis, find_basis
from bsse.learning.boosting.candidates import Candidates, ChosenBit, WeakProjection, quick_values
from bsse.learning.boosting.histograms import Histograms
from bsse.learning.boosting.proposal import propose_axes, propose_linear, propose_polynomials
from bsse.learning.boosting.weights import (
    PartWeights,
    bits_from_scan,
    chunk_weights,
    exact_bits,
    partition_weights,
)
from bsse.learning.examples.types import TrainingExamples
from bsse.model.scaling import Scaler
from bsse.settings import LearnSettings

_MOVED_AFTER_BITS = 2  # Every round visits every part, so one this far behind has moved away.


@dataclass(frozen=True)
class ProposalRequest:
    """Asks for one group of candidates."""

    group: int
    count: int
    runners_up: WeakProjection | None  # of the last round, to start from


@dataclass(frozen=True)
class _Scanned:
    """A part's values under the candidates of the last round."""

    round_number: int
    values: np.ndarray  # (candidates, n) float32
    bins: np.ndarray  # (candidates, n) uint8


@dataclass
class _PartRows:
    """The bulky half of a part, which may be dropped and read again."""

    scaled: np.ndarray
    longest_row: float
    n_bytes: int
    coordinates: np.ndarray | None = None  # in the `Basis`
    scanned: _Scanned | None = None


class BoostingWorker:
    """What one worker keeps between trips: the weights of its parts, and as many rows as fit.

    Each call takes the `log` of all bits so far, and the numbers of the worker's `parts`.
    """

    def __init__(
        self,
        examples: TrainingExamples,
        scaler: Scaler,
        family: str,
        settings: LearnSettings,
        cache_bytes: int,
    ) -> None:
        self._examples = examples
        self._scaler = scaler
        self._family = family
        self._settings = settings
        self._cache_bytes = cache_bytes
        self._weights: dict[int, PartWeights] = {}
        self._cache: dict[int, _PartRows] = {}

    def propose(
        self,
        log: Sequence[ChosenBit],
        parts: list[int],
        *,
        round_number: int,
        masses: np.ndarray,
        requests: dict[int, ProposalRequest],
    ) -> dict[int, Candidates]:
        """Return the candidates of each group that `requests` assigns to one of `parts`."""
        by_group = {}
        for part in parts:
            request = requests[part]
            rows, weights = self._up_to_date(part, log)
            rng = np.random.default_rng([self._settings.seed, 2, round_number, request.group])
            sample = weights.draw(len(rows.scaled), masses, rng)
            arguments = sample, request.count, request.runners_up, rng
            if self._family == "axis":
                by_group[request.group] = propose_axes(rows.scaled, *arguments)
            elif self._family == "polynomial":
                by_group[request.group] = propose_polynomials(rows.scaled, *arguments)
            else:
                if rows.coordinates is None:
                    rows.coordinates = rows.scaled @ self._basis.directions
                by_group[request.group] = propose_linear(rows.coordinates, self._basis, *arguments)
        return by_group

    def scan(
        self,
        log: Sequence[ChosenBit],
        parts: list[int],
        *,
        round_number: int,
        candidates: Candidates,
    ) -> Histograms:
        """Sum the weights of `parts` in the bins of each candidate."""
        self._drop_moved(parts, len(log))
        histograms = Histograms.empty(candidates.edges)
        for part in parts:
            rows, weights = self._up_to_date(part, log)
            if rows.scanned is None or rows.scanned.round_number != round_number:
                values = quick_values(candidates.projection, rows.scaled)
                rows.scanned = _Scanned(round_number, values, bin_values(values, candidates.edges))
            weights.add_to(histograms, rows.scanned.bins)
        return histograms

    @cached_property
    def _basis(self) -> Basis:
        return find_basis(self._examples, self._scaler)

    def _up_to_date(self, part: int, log: Sequence[ChosenBit]) -> tuple[_PartRows, PartWeights]:
        """Return a part, with its weights updated for every bit of the log."""
        rows = self._cache.get(part) or self._read(part)
        weights = self._weights[part]
        new = log[weights.n_bits :]
        if len(new) == 1 and rows.scanned and rows.scanned.round_number == new[0].round_number:
            (bit,) = new
            values = rows.scanned.values[bit.candidate]
            weights.update(bit, bits_from_scan(bit, rows.scaled, values, rows.longest_row))
        else:
            for bit, row_bits in zip(new, exact_bits(new, rows.scaled), strict=True):
                weights.update(bit, row_bits)
        return rows, weights

    def _read(self, part: int) -> _PartRows:
        summary, settings = self._examples.summary, self._settings
        # A row has float32 features, and a float32 value and a uint8 bin for each candidate.
        row_bytes = 4 * summary.width + 5 * settings.candidates
        if part < summary.n_partitions:
            partition = self._examples.partition(part)
            scaled = self._scaler.transform(partition.features)
            if self._family == "linear":
                row_bytes += 4 * self._basis.directions.shape[1]
            if part not in self._weights:
                rng = np.random.default_rng([settings.seed, 1, part])
                self._weights[part] = partition_weights(
                    partition.selection, summary, settings.random_pairs, rng
                )
        else:
            scaled = self._scaler.transform(self._examples.chunk(part - summary.n_partitions))
            self._weights.setdefault(part, chunk_weights(len(scaled), summary))
        n_bytes = len(scaled) * row_bytes
        if sum(rows.n_bytes for rows in self._cache.values()) + n_bytes > self._cache_bytes:
            return _PartRows(scaled, np.inf, n_bytes)
        longest_row = float(np.sqrt(np.einsum("ij,ij->i", scaled, scaled).max(initial=0)))
        self._cache[part] = _PartRows(scaled, longest_row, n_bytes)
        return self._cache[part]

    def _drop_moved(self, parts: list[int], n_bits: int) -> None:
        """Free the parts that another worker has taken over."""
        for part in self._weights.keys() - set(parts):
            if n_bits - self._weights[part].n_bits > _MOVED_AFTER_BITS:
                del self._weights[part]
                self._cache.pop(part, None)

"""A worker's share of a round.

Parts are numbered: the partitions of pairs first and then, when learning is semi-supervised, the
chunks of all rows. Every round visits them all, so evicting the least recently used would evict
each just before its turn. The first to fit in the budget stay, and the others are read each time.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from bsse.kernels.thresholds import bin_values
from bsse.learning.boosting.basis import Basis, find_basis
from bsse.learning.boosting.candidates import Proposals, Step, Weak, quick_values
from bsse.learning.boosting.histograms import Histograms
from bsse.learning.boosting.parts import (
    Weights,
    bits_from_scan,
    chunk_weights,
    exact_bits,
    partition_weights,
)
from bsse.learning.boosting.proposal import propose_axes, propose_linear, propose_polynomials
from bsse.learning.examples.records import TrainingExamples
from bsse.model.scaling import Scaler
from bsse.settings import LearnSettings

_MOVED_AFTER_STEPS = 2


@dataclass(frozen=True)
class Request:
    """Asks for one group of candidates."""

    group: int
    count: int
    kept: Weak | None  # runners-up to start from


@dataclass(frozen=True)
class _Scanned:
    round: int
    values: np.ndarray  # (candidates, n) float32
    bins: np.ndarray  # (candidates, n) uint8


@dataclass
class _Rows:
    """The bulky half of a part, which may be dropped and read again."""

    scaled: np.ndarray
    longest_row: float
    coordinates: np.ndarray | None = None
    scanned: _Scanned | None = None


class Worker:
    def __init__(
        self,
        examples: TrainingExamples,
        scaler: Scaler,
        family: str,
        settings: LearnSettings,
        budget: int,
    ) -> None:
        self._examples, self._scaler, self._family = examples, scaler, family
        self._settings, self._budget = settings, budget
        self._weights: dict[int, Weights] = {}
        self._pinned: dict[int, _Rows] = {}
        self._sizes: dict[int, int] = {}

    def propose(
        self,
        log: Sequence[Step],
        parts: list[int],
        *,
        round: int,
        masses: np.ndarray,
        requests: dict[int, Request],
    ) -> dict[int, Proposals]:
        """The candidates of each group that `requests` assigns to one of `parts`."""
        proposed = {}
        for part in parts:
            request, (rows, weights) = requests[part], self._current(part, log)
            rng = np.random.default_rng([self._settings.seed, 2, round, request.group])
            task = weights.draw(len(rows.scaled), masses, rng), request.count, request.kept, rng
            if self._family == "linear":
                if rows.coordinates is None:
                    rows.coordinates = rows.scaled @ self._basis.directions
                proposed[request.group] = propose_linear(rows.coordinates, self._basis, *task)
            else:
                propose = propose_axes if self._family == "axis" else propose_polynomials
                proposed[request.group] = propose(rows.scaled, *task)
        return proposed

    def scan(
        self, log: Sequence[Step], parts: list[int], *, round: int, candidates: Proposals
    ) -> Histograms:
        self._drop_moved(parts, len(log))
        histograms = Histograms.empty(candidates.edges)
        for part in parts:
            rows, weights = self._current(part, log)
            if rows.scanned is None or rows.scanned.round != round:
                values = quick_values(candidates.projection, rows.scaled)
                rows.scanned = _Scanned(round, values, bin_values(values, candidates.edges))
            weights.add_to(histograms, rows.scanned.bins)
        return histograms

    @cached_property
    def _basis(self) -> Basis:
        return find_basis(self._examples, self._scaler)

    def _current(self, part: int, log: Sequence[Step]) -> tuple[_Rows, Weights]:
        """A part, with its weights brought up to the end of the log."""
        rows = self._pinned.get(part) or self._read(part)
        weights = self._weights[part]
        steps = log[weights.n_steps :]
        if len(steps) == 1 and rows.scanned and rows.scanned.round == steps[0].round:
            values = rows.scanned.values[steps[0].candidate]
            weights.update(
                steps[0], bits_from_scan(steps[0], rows.scaled, values, rows.longest_row)
            )
        else:
            for step, bits in zip(steps, exact_bits(steps, rows.scaled), strict=True):
                weights.update(step, bits)
        return rows, weights

    def _read(self, part: int) -> _Rows:
        outline, settings = self._examples.outline, self._settings
        row_bytes = 4 * outline.width + 5 * settings.candidates
        if part < outline.n_partitions:
            partition = self._examples.partition(part)
            scaled = self._scaler.transform(partition.features)
            if self._family == "linear":
                row_bytes += 4 * len(self._basis.promise)
            if part not in self._weights:
                rng = np.random.default_rng([settings.seed, 1, part])
                self._weights[part] = partition_weights(
                    partition.selection, outline, settings.random_pairs, rng
                )
        else:
            scaled = self._scaler.transform(self._examples.chunk(part - outline.n_partitions))
            self._weights.setdefault(part, chunk_weights(len(scaled), outline))
        size = len(scaled) * row_bytes
        if sum(self._sizes.values()) + size > self._budget:
            return _Rows(scaled, np.inf)
        longest_row = float(np.sqrt(np.einsum("ij,ij->i", scaled, scaled).max(initial=0)))
        self._pinned[part], self._sizes[part] = _Rows(scaled, longest_row), size
        return self._pinned[part]

    def _drop_moved(self, parts: list[int], n_steps: int) -> None:
        """Free the parts that another worker has taken over."""
        for part in self._weights.keys() - set(parts):
            if n_steps - self._weights[part].n_steps > _MOVED_AFTER_STEPS:
                del self._weights[part]
                self._pinned.pop(part, None)
                self._sizes.pop(part, None)

"""BoostPro: each bit is the weak classifier of pairs that AdaBoost needs next.

The method is G. Shakhnarovich's, with T. Darrell ("Metric Embedding of Task-Specific
Similarity", 2006). This is the driver's loop, and `worker` holds the workers' share.
"""

import hashlib
import time
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import numpy as np

from bsse.execution.runner import Runner
from bsse.learning.boosting.candidates import (
    Candidates,
    ChosenBit,
    WeakProjection,
    concatenate,
    count_outputs,
    take,
)
from bsse.learning.boosting.checkpoint import Checkpoint
from bsse.learning.boosting.histograms import Histograms
from bsse.learning.boosting.worker import BoostingWorker, ProposalRequest
from bsse.learning.examples.types import ExampleSummary, TrainingExamples
from bsse.learning.sessions import WorkerSession, open_session
from bsse.model.embedding import Embedding
from bsse.model.exact import round_weights
from bsse.model.scaling import Scaler
from bsse.settings import LearnSettings

_GROUP_CANDIDATES = 16  # One task proposes this many, so the default of 32 keeps two workers busy.
_RUNNER_UP_SHARE = (
    0.75  # of a group's starts. Tuned: more refines old candidates, and explores less.
)
_CDF_SHARE = 0.1  # of the dissimilar side. With the CDF term alone, balanced bits can repeat.
_SMALLEST_GAP = 1e-9  # A smaller gap is rounding error, and its bit weighs 0.
_LARGEST_GAP = 0.99  # A perfect bit would weigh infinitely much.
_ATTEMPTS = 3  # Proposals are random, so one that fails does not show that no bit can help.

# Tuned. Taking further bits from one proposal saves a trip for each, but they are weaker bits.
_MOST_BITS_PER_PROPOSAL = 4
_LEAST_FURTHER_WEIGHT = 0.6  # as a share of the first bit's weight


@dataclass(frozen=True)
class Pace:
    """How often the loop proposes afresh, and how often it saves."""

    fresh_bits: int = 128  # Early bits matter most. Each run of this many allows one further bit.
    save_seconds: float = 5  # the most work that a crash loses


_USUAL_PACE = Pace()


class _Choice(NamedTuple):
    bit: ChosenBit
    masses: np.ndarray
    runners_up: WeakProjection


def boost(
    examples: TrainingExamples,
    scaler: Scaler,
    family: str,
    n_bits: int,
    settings: LearnSettings,
    runner: Runner,
    pace: Pace = _USUAL_PACE,
) -> Embedding:
    """Learn exactly `n_bits` axis, linear or polynomial bits. One that cannot help weighs 0."""
    summary = examples.summary
    name = _checkpoint_name(summary, scaler, family, settings)
    saved = runner.load(name)
    state = (
        Checkpoint.from_bytes(saved, family) if saved else Checkpoint(_masses(summary, settings))
    )
    make_worker = partial(BoostingWorker, examples, scaler, family, settings, runner.cache_bytes())
    with (
        open_session(runner, make_worker, state.bits) as session,
        runner.progress("boosting", max(n_bits - len(state.bits), 0), "bit") as bar,
    ):
        rounds = _Rounds(state, session, summary, settings)
        last_saved = -np.inf
        while (n_before := len(state.bits)) < n_bits:
            rounds.add_bits(min(1 + n_before // pace.fresh_bits, _MOST_BITS_PER_PROPOSAL))
            bar.update(min(len(state.bits), n_bits) - n_before)
            if time.monotonic() - last_saved > pace.save_seconds:
                runner.save(name, state.to_bytes())
                last_saved = time.monotonic()
    bits = state.bits[:n_bits]
    return Embedding(
        scaler,
        concatenate([bit.projection for bit in bits]),
        np.array([bit.threshold for bit in bits]),
        round_weights(np.array([bit.weight for bit in bits])),
    )


def scan(
    candidates: Candidates,
    session: WorkerSession[BoostingWorker],
    summary: ExampleSummary,
    round_number: int,
) -> Histograms:
    """Make a round's second trip, in which each worker scans all of its parts."""
    n_parts = summary.n_partitions + (summary.n_chunks if summary.semi_supervised else 0)
    work = partial(BoostingWorker.scan, round_number=round_number, candidates=candidates)
    return Histograms.merge(session.call(work, range(n_parts)))


@dataclass(frozen=True)
class _Rounds:
    """Runs rounds on the workers, and records their bits in `state`."""

    state: Checkpoint
    session: WorkerSession[BoostingWorker]
    summary: ExampleSummary
    settings: LearnSettings

    def add_bits(self, most_bits: int) -> None:
        """Take the best of new candidates, and then runners-up for as long as they are good."""
        state = self.state
        has_stalled = bool(state.bits) and state.bits[-1].weight == 0
        n_attempts = 1 if has_stalled else _ATTEMPTS
        for round_number in range(state.next_round, state.next_round + n_attempts):
            candidates = self._propose(round_number)
            first = self._choose(candidates, round_number)
            if first.bit.weight > 0:
                break
        self._accept(first)
        if first.bit.weight == 0:
            return
        for _ in range(most_bits - 1):
            # Workers still hold these candidates' bins, so this scan needs no matrix product.
            further = self._choose(candidates, round_number)
            if further.bit.weight < _LEAST_FURTHER_WEIGHT * first.bit.weight:
                return
            self._accept(further)

    def _propose(self, round_number: int) -> Candidates:
        """Make a round's first trip. The data fixes the groups, which take partitions in turn."""
        n_candidates, n_partitions = self.settings.candidates, self.summary.n_partitions
        n_groups = min(-(-n_candidates // _GROUP_CANDIDATES), n_partitions)
        requests = {}
        for group in range(n_groups):
            count = len(range(group, n_candidates, n_groups))
            starts = self.state.runners_up
            if starts is not None:
                outputs = np.arange(group, count_outputs(starts), n_groups)
                starts = take(starts, outputs[: int(_RUNNER_UP_SHARE * count)])
            partition = (round_number * n_groups + group) % n_partitions
            requests[partition] = ProposalRequest(group, count, starts)
        work = partial(
            BoostingWorker.propose,
            round_number=round_number,
            masses=self.state.masses,
            requests=requests,
        )
        by_group: dict[int, Candidates] = {}
        for reply in self.session.call(work, list(requests)):
            by_group |= reply
        groups = [by_group[group] for group in range(n_groups)]
        edges = np.vstack([group.edges for group in groups])
        return Candidates(concatenate([group.projection for group in groups]), edges)

    def _choose(self, candidates: Candidates, round_number: int) -> _Choice:
        """Scan the candidates, and find the projection and threshold with the widest gap."""
        histograms = scan(candidates, self.session, self.summary, round_number)
        totals = histograms.side_weights()
        masses = self.state.masses
        if self.state.bits and not self.settings.rebalance:
            masses = masses * totals / (masses @ totals)
        gaps = histograms.gaps(masses)
        best, *others = np.argsort(-gaps.max(axis=1), kind="stable").tolist()
        edge = int(gaps[best].argmax())
        gap = min(gaps[best, edge], _LARGEST_GAP)
        bit = ChosenBit(
            take(candidates.projection, [best]),
            threshold=float(candidates.edges[best, edge]),
            weight=self.settings.shrinkage * float(np.arctanh(gap)) if gap > _SMALLEST_GAP else 0.0,
            share_below=float(histograms.shares_below()[best, edge]),
            totals=totals,
            round_number=round_number,
            candidate=best,
        )
        return _Choice(bit, masses, take(candidates.projection, np.array(others, int)))

    def _accept(self, choice: _Choice) -> None:
        self.state.bits.append(choice.bit)
        self.state.masses = choice.masses
        self.state.runners_up = choice.runners_up


def _masses(summary: ExampleSummary, settings: LearnSettings) -> np.ndarray:
    """Return the first weight of the similar pairs, the dissimilar ones and the unlabelled rows."""
    if summary.semi_supervised:
        cdf_share = _CDF_SHARE if settings.random_pairs else 1
        return np.array([1, 1 - cdf_share, cdf_share]) / 2
    if settings.rebalance:
        return np.array([0.5, 0.5, 0])
    counts = np.array([summary.similar_pairs, summary.dissimilar_pairs, 0])
    return counts / counts.sum()


def _checkpoint_name(
    summary: ExampleSummary, scaler: Scaler, family: str, settings: LearnSettings
) -> str:
    """The name differs between fits that could share a runner, apart from their number of bits."""
    digest = hashlib.sha256((summary.model_dump_json() + settings.model_dump_json()).encode())
    for array in vars(scaler).values():
        if array is not None:
            digest.update(array.tobytes())
    return f"boosting-{family}-{digest.hexdigest()[:16]}.npz"

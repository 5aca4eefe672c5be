"""BoostPro: each bit is the weak classifier of pairs that AdaBoost needs next.

The method is G. Shakhnarovich's, with T. Darrell ("Metric Embedding of Task-Specific
Similarity", 2006). This is the driver's loop; `bsse.learning.boosting` holds the workers' share.
"""

import hashlib
import time
from functools import partial
from typing import NamedTuple

import numpy as np

from bsse.execution.runner import Runner
from bsse.learning.boosting.candidates import Proposals, Step, Weak, count_outputs, join, take
from bsse.learning.boosting.checkpoint import Checkpoint
from bsse.learning.boosting.histograms import Histograms
from bsse.learning.boosting.worker import Request, Worker
from bsse.learning.examples.records import ExampleSummary, TrainingExamples
from bsse.learning.sessions import WorkerSession, open_session
from bsse.model.embedding import Embedding
from bsse.model.exact import round_weights
from bsse.model.scaling import Scaler
from bsse.settings import LearnSettings

_GROUP_CANDIDATES = 16
_KEPT_SHARE = 0.75  # of a group's candidates start from runners-up
_CDF_SHARE = 0.1  # of the dissimilar side, when random pairs take the rest
_SMALLEST_GAP, _LARGEST_GAP = 1e-9, 0.99
_ATTEMPTS = 3
_FRESH_BITS = 128  # each further run of this many may take one more bit from a proposal
_MOST_BITS_A_PROPOSAL = 4
_GOOD_ENOUGH = 0.6  # of the first bit's weight, for a further one
_SAVE_SECONDS = 5


class _Choice(NamedTuple):
    step: Step
    masses: np.ndarray
    runners_up: Weak


def boost(
    examples: TrainingExamples,
    scaler: Scaler,
    family: str,
    n_bits: int,
    settings: LearnSettings,
    runner: Runner,
) -> Embedding:
    """Learn exactly `n_bits` axis, linear or polynomial bits. One that cannot help weighs 0."""
    outline = examples.outline
    name = _checkpoint_name(outline, scaler, family, settings)
    saved = runner.load(name)
    fit = (
        Checkpoint.from_bytes(saved, family)
        if saved
        else Checkpoint(_first_masses(outline, settings))
    )
    opening = partial(Worker, examples, scaler, family, settings, runner.cache_bytes())
    with (
        open_session(runner, opening, fit.log) as session,
        runner.progress("boosting", max(n_bits - len(fit.log), 0), "bit") as bar,
    ):
        last_saved = -np.inf
        while len(fit.log) < n_bits:
            before = len(fit.log)
            _add_bits(fit, session, outline, settings)
            bar.update(min(len(fit.log), n_bits) - before)
            if time.monotonic() - last_saved > _SAVE_SECONDS:
                runner.save(name, fit.to_bytes())
                last_saved = time.monotonic()
    steps = fit.log[:n_bits]
    return Embedding(
        scaler,
        join([step.projection for step in steps]),
        np.array([step.threshold for step in steps]),
        round_weights(np.array([step.weight for step in steps])),
    )


def _first_masses(outline: ExampleSummary, settings: LearnSettings) -> np.ndarray:
    """The weight of the similar pairs, the dissimilar pairs and the unlabelled rows."""
    if outline.semi_supervised:
        cdf_share = _CDF_SHARE if settings.random_pairs else 1
        return np.array([1, 1 - cdf_share, cdf_share]) / 2
    if settings.rebalance:
        return np.array([0.5, 0.5, 0])
    counts = np.array([outline.similar_pairs, outline.dissimilar_pairs, 0])
    return counts / counts.sum()


def _propose(
    fit: Checkpoint,
    session: WorkerSession[Worker],
    outline: ExampleSummary,
    settings: LearnSettings,
    round: int,
) -> Proposals:
    """The first trip. Groups are fixed by the data, and take the partitions in turn."""
    n_groups = min(-(-settings.candidates // _GROUP_CANDIDATES), outline.n_partitions)
    requests = {}
    for group in range(n_groups):
        count = len(range(group, settings.candidates, n_groups))
        kept = _deal(fit.runners_up, group, n_groups, int(_KEPT_SHARE * count))
        requests[(round * n_groups + group) % outline.n_partitions] = Request(group, count, kept)
    work = partial(Worker.propose, round=round, masses=fit.masses, requests=requests)
    answers = session.call(work, list(requests))
    proposed = {group: found for answer in answers for group, found in answer.items()}
    groups = [proposed[group] for group in range(n_groups)]
    edges = np.vstack([group.edges for group in groups])
    return Proposals(join([group.projection for group in groups]), edges)


def scan(
    candidates: Proposals, session: WorkerSession[Worker], outline: ExampleSummary, round: int
) -> Histograms:
    """The second trip: one task for each worker, over all its parts."""
    n_parts = outline.n_partitions + (outline.n_chunks if outline.semi_supervised else 0)
    work = partial(Worker.scan, round=round, candidates=candidates)
    return Histograms.merge(session.call(work, range(n_parts)))


def _add_bits(
    fit: Checkpoint,
    session: WorkerSession[Worker],
    outline: ExampleSummary,
    settings: LearnSettings,
) -> None:
    """Take the best of new candidates and, in a long code, runners-up that are still good."""
    stalled = bool(fit.log) and fit.log[-1].weight == 0
    for round in range(fit.next_round, fit.next_round + (1 if stalled else _ATTEMPTS)):
        candidates = _propose(fit, session, outline, settings, round)
        choice = _choose(
            fit, candidates, scan(candidates, session, outline, round), settings, round
        )
        if choice.step.weight > 0:
            break
    good_enough = _GOOD_ENOUGH * choice.step.weight
    most_bits = min(1 + len(fit.log) // _FRESH_BITS, _MOST_BITS_A_PROPOSAL)
    for remaining in reversed(range(most_bits)):
        fit.log.append(choice.step)
        fit.masses, fit.runners_up = choice.masses, choice.runners_up
        if not remaining or not good_enough:
            return
        # Workers still hold these candidates' bins, so this scan needs no matrix product.
        choice = _choose(
            fit, candidates, scan(candidates, session, outline, round), settings, round
        )
        if choice.step.weight < good_enough:
            return


def _choose(
    fit: Checkpoint,
    candidates: Proposals,
    histograms: Histograms,
    settings: LearnSettings,
    round: int,
) -> _Choice:
    totals, masses = histograms.side_weights(), fit.masses
    if fit.log and not settings.rebalance:
        masses = masses * totals / (masses @ totals)
    gaps = histograms.gaps(masses)
    best, *others = np.argsort(-gaps.max(axis=1), kind="stable").tolist()
    edge = int(gaps[best].argmax())
    gap = min(gaps[best, edge], _LARGEST_GAP)
    step = Step(
        take(candidates.projection, [best]),
        threshold=float(candidates.edges[best, edge]),
        weight=settings.shrinkage * float(np.arctanh(gap)) if gap > _SMALLEST_GAP else 0.0,
        share_below=float(histograms.shares_below()[best, edge]),
        totals=totals,
        round=round,
        candidate=best,
    )
    return _Choice(step, masses, take(candidates.projection, np.array(others, int)))


def _deal(runners_up: Weak | None, group: int, n_groups: int, count: int) -> Weak | None:
    if runners_up is None:
        return None
    return take(runners_up, np.arange(group, count_outputs(runners_up), n_groups)[:count])


def _checkpoint_name(
    outline: ExampleSummary, scaler: Scaler, family: str, settings: LearnSettings
) -> str:
    """Differs between fits that could share a runner, apart from their number of bits."""
    digest = hashlib.sha256((outline.model_dump_json() + settings.model_dump_json()).encode())
    for array in vars(scaler).values():
        digest.update(array.tobytes())
    return f"boosting-{family}-{digest.hexdigest()[:16]}.npz"

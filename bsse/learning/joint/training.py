"""The joint learner: segments of descent on the workers, saved and scored one by one.

A long descent is shared among replicas. Each takes a round of steps on its own partitions, and
then all go on from their mean, carried further by momentum (Wang and others 2020, "SlowMo"). A
step is too short to be split itself: one trip through Dask takes as long as several.
"""

import io
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Self

import numpy as np

from bsse.evaluation.intervals import advantage
from bsse.execution.runner import Runner
from bsse.learning.examples.records import TrainingExamples
from bsse.learning.joint.descent import Descent, Leg
from bsse.learning.joint.inputs import Inputs
from bsse.learning.joint.regime import Regime
from bsse.learning.sessions import WorkerSession, open_session
from bsse.model.embedding import Embedding

_SEGMENT_STEPS = 1000
_MOST_SEGMENTS = 4
_CAUTION = 2.0  # standard errors by which a later code must be worse to be set aside
_PATIENCE = 2  # segments set aside in a row, after which training stops

_REPLICAS = 2  # fixed, so that the number of workers cannot change a model
_SHARED_STEPS = 4000  # A shorter descent needs its steps one after another.
_ROUND_STEPS = 125
_MOMENTUM = 1 - 1 / _REPLICAS  # Where the replicas agree, the mean goes as far as all their steps.

Referee = Callable[[Embedding], np.ndarray]
"""Scores a code on held-out rows, one entry for each."""


@dataclass(frozen=True)
class _Position:
    step: int  # each replica's next
    state: np.ndarray  # as `adam_step` takes it
    velocity: np.ndarray  # of the parameters, from round to round
    turns: np.ndarray  # how many visits each replica has paid to its partitions


@dataclass(frozen=True)
class _Checkpoint:
    position: _Position
    embedding: Embedding  # the code to keep
    scores: np.ndarray  # of that code, on the held-out rows
    setbacks: int = 0

    def to_bytes(self) -> bytes:
        arrays: dict[str, Any] = vars(self.position) | {
            "scores": self.scores,
            "setbacks": self.setbacks,
        }
        arrays["embedding"] = bytearray(self.embedding.to_bytes())
        np.savez(buffer := io.BytesIO(), allow_pickle=False, **arrays)
        return buffer.getvalue()

    @classmethod
    def from_bytes(cls, stored: bytes) -> Self:
        saved = np.load(io.BytesIO(stored), allow_pickle=False)
        position = _Position(int(saved["step"]), saved["state"], saved["velocity"], saved["turns"])
        embedding = Embedding.from_bytes(saved["embedding"].tobytes())
        return cls(position, embedding, saved["scores"], int(saved["setbacks"]))


def fit_joint(
    examples: TrainingExamples,
    inputs: Inputs,
    regime: Regime,
    runner: Runner,
    referee: Referee | None = None,
) -> Embedding:
    """Train until the last step, or until the held-out rows keep doing clearly worse."""
    n_segments = int(np.clip(regime.steps // _SEGMENT_STEPS, 1, _MOST_SEGMENTS))
    shared = regime.steps >= _SHARED_STEPS and examples.outline.n_partitions >= _REPLICAS
    n_replicas = _REPLICAS if shared else 1
    regime = replace(regime, steps=-(-regime.steps // n_replicas))
    segment_steps = -(-regime.steps // n_segments)
    name = f"joint-{len(regime.hidden)}.npz"  # A linear code and a network may both be finalists.
    saved = runner.load(name)
    last = _Checkpoint.from_bytes(saved) if saved else None
    opening = partial(Descent, examples, inputs, regime, runner.cache_bytes())
    with (
        open_session(runner, opening) as session,
        runner.progress("training", regime.steps, "step") as bar,
    ):
        position = last.position if last else session.call(partial(_start, n_replicas), [0])[0]
        while last is None or (position.step < regime.steps and last.setbacks < _PATIENCE):
            stop = min(position.step + segment_steps, regime.steps)
            while position.step < stop:
                end = min(position.step + _ROUND_STEPS, stop) if n_replicas > 1 else stop
                position = _round(session, position, end, mining=last is not None)
                bar.update(position.step - bar.n)
            judge = partial(_judge, position.state[0], referee if n_segments > 1 else None)
            ((embedding, scores),) = session.call(judge, [0])
            if last and referee and advantage(last.scores, scores, _CAUTION) > 0:
                last = replace(last, position=position, setbacks=last.setbacks + 1)
            else:
                last = _Checkpoint(position, embedding, scores)
            runner.save(name, last.to_bytes())
    return last.embedding


def _round(session: WorkerSession[Descent], start: _Position, stop: int, mining: bool) -> _Position:
    replicas = range(len(start.turns))
    legs = [
        Leg(range(start.step, stop), r, len(replicas), int(start.turns[r]), mining)
        for r in replicas
    ]
    answers = session.call(partial(_run, start.state, legs), replicas)
    ends = {replica: end for answer in answers for replica, end in answer.items()}
    states, turns = zip(*(ends[replica] for replica in replicas), strict=True)
    state, velocity = np.mean(states, axis=0), start.velocity
    if len(replicas) > 1:
        velocity = _MOMENTUM * velocity + (state[0] - start.state[0])
        state[0] = start.state[0] + velocity
    return _Position(stop, state, velocity, np.array(turns))


def _start(n_replicas: int, descent: Descent, log: Sequence[Any], parts: list[int]) -> _Position:
    state = descent.initial_state()
    return _Position(0, state, np.zeros_like(state[0]), np.zeros(n_replicas, np.int64))


def _run(
    start: np.ndarray, legs: list[Leg], descent: Descent, log: Sequence[Any], replicas: list[int]
) -> dict[int, tuple[np.ndarray, int]]:
    return {replica: descent.run(start, legs[replica]) for replica in replicas}


def _judge(
    parameters: np.ndarray,
    referee: Referee | None,
    descent: Descent,
    log: Sequence[Any],
    parts: list[int],
) -> tuple[Embedding, np.ndarray]:
    embedding = descent.embedding(parameters)
    return embedding, referee(embedding) if referee else np.zeros(0)

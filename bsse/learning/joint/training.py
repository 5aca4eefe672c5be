"""The driver's loop of the joint learner: segments of descent, each saved and then validated.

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
from bsse.learning.examples.types import TrainingExamples
from bsse.learning.joint.descent import Descent, LocalSteps
from bsse.learning.joint.hyperparameters import Hyperparameters
from bsse.learning.joint.inputs import NetworkInputs
from bsse.learning.sessions import WorkerSession, open_session
from bsse.model.embedding import Embedding

_MOST_SEGMENTS = 4  # Each ends with a save and a validation, which take time from training.
_SETBACK_ERRORS = 2.0  # A later code is set aside only if worse by this many standard errors.
_PATIENCE = 2  # setbacks in a row, after which training stops; one alone may be undone

_REPLICAS = 2  # fixed, so that the number of workers cannot change a model
_MOMENTUM = 1 - 1 / _REPLICAS  # Where the replicas agree, the mean goes as far as all their steps.

Validator = Callable[[Embedding], np.ndarray]
"""Scores a code on the validation rows, with one entry for each."""


@dataclass(frozen=True)
class Schedule:
    """How the steps of a descent are divided."""

    segment_steps: int = 1000  # A shorter segment would be too little progress to validate.
    fewest_replicated_steps: int = 4000  # A shorter descent needs its steps one after another.
    round_steps: int = 125  # Longer rounds make fewer trips, and let the replicas drift apart.


_USUAL_SCHEDULE = Schedule()


@dataclass(frozen=True)
class _Progress:
    step: int  # each replica's next
    state: np.ndarray  # as `adam_step` takes it
    velocity: np.ndarray  # of the parameters, from round to round
    visits: np.ndarray  # how many each replica has paid to its partitions


@dataclass(frozen=True)
class _Checkpoint:
    progress: _Progress
    embedding: Embedding  # the code to keep
    scores: np.ndarray  # of that code, on the validation rows
    setbacks: int = 0

    def to_bytes(self) -> bytes:
        arrays: dict[str, Any] = {
            **vars(self.progress),
            "embedding": bytearray(self.embedding.to_bytes()),
            "scores": self.scores,
            "setbacks": self.setbacks,
        }
        buffer = io.BytesIO()
        np.savez(buffer, allow_pickle=False, **arrays)
        return buffer.getvalue()

    @classmethod
    def from_bytes(cls, stored: bytes) -> Self:
        saved = np.load(io.BytesIO(stored), allow_pickle=False)
        progress = _Progress(int(saved["step"]), saved["state"], saved["velocity"], saved["visits"])
        embedding = Embedding.from_bytes(saved["embedding"].tobytes())
        return cls(progress, embedding, saved["scores"], int(saved["setbacks"]))


def fit_joint(
    examples: TrainingExamples,
    inputs: NetworkInputs,
    hyperparameters: Hyperparameters,
    runner: Runner,
    validate: Validator | None = None,
    schedule: Schedule = _USUAL_SCHEDULE,
) -> Embedding:
    """Train until the last step, or until the validation rows keep doing clearly worse."""
    n_segments = int(np.clip(hyperparameters.steps // schedule.segment_steps, 1, _MOST_SEGMENTS))
    if n_segments == 1:
        validate = None
    is_long = hyperparameters.steps >= schedule.fewest_replicated_steps
    n_replicas = _REPLICAS if is_long and examples.summary.n_partitions >= _REPLICAS else 1
    n_steps = -(-hyperparameters.steps // n_replicas)  # of each replica
    segment_steps = -(-n_steps // n_segments)
    round_steps = schedule.round_steps if n_replicas > 1 else segment_steps
    # A linear code and a network may both be finalists, so each has its own checkpoint.
    name = f"joint-{len(hyperparameters.hidden)}.npz"
    saved = runner.load(name)
    last = _Checkpoint.from_bytes(saved) if saved else None
    per_replica = replace(hyperparameters, steps=n_steps)
    make_descent = partial(Descent, examples, inputs, per_replica, runner.cache_bytes())
    with (
        open_session(runner, make_descent) as session,
        runner.progress("training", n_steps, "step") as bar,
    ):
        progress = last.progress if last else session.call(partial(_start, n_replicas), [0])[0]
        while last is None or (progress.step < n_steps and last.setbacks < _PATIENCE):
            segment_end = min(progress.step + segment_steps, n_steps)
            while progress.step < segment_end:
                round_end = min(progress.step + round_steps, segment_end)
                progress = _round(session, progress, round_end, mining=last is not None)
                bar.update(progress.step - bar.n)
            embedding, scores = session.call(partial(_finish, progress.state[0], validate), [0])[0]
            if last and validate and advantage(last.scores, scores, _SETBACK_ERRORS) > 0:
                last = replace(last, progress=progress, setbacks=last.setbacks + 1)
            else:
                last = _Checkpoint(progress, embedding, scores)
            runner.save(name, last.to_bytes())
    return last.embedding


def _round(session: WorkerSession[Descent], start: _Progress, stop: int, mining: bool) -> _Progress:
    """Take every replica to step `stop`, and average them."""
    replicas = range(len(start.visits))
    plans = [
        LocalSteps(range(start.step, stop), replica, len(replicas), int(visits), mining)
        for replica, visits in enumerate(start.visits)
    ]
    replies = session.call(partial(_descend, start.state, plans), replicas)
    ends = {replica: end for reply in replies for replica, end in reply.items()}
    states, visits = zip(*(ends[replica] for replica in replicas), strict=True)
    state = np.mean(states, axis=0)
    velocity = start.velocity
    if len(replicas) > 1:
        velocity = _MOMENTUM * velocity + (state[0] - start.state[0])
        state[0] = start.state[0] + velocity
    return _Progress(stop, state, velocity, np.array(visits))


# These run on a worker. `WorkerSession.call` supplies their last three arguments.


def _start(n_replicas: int, descent: Descent, log: Sequence[Any], parts: list[int]) -> _Progress:
    state = descent.initial_state()
    return _Progress(0, state, np.zeros_like(state[0]), np.zeros(n_replicas, np.int64))


def _descend(
    start: np.ndarray,
    plans: list[LocalSteps],
    descent: Descent,
    log: Sequence[Any],
    replicas: list[int],
) -> dict[int, tuple[np.ndarray, int]]:
    return {replica: descent.run(start, plans[replica]) for replica in replicas}


def _finish(
    parameters: np.ndarray,
    validate: Validator | None,
    descent: Descent,
    log: Sequence[Any],
    parts: list[int],
) -> tuple[Embedding, np.ndarray]:
    embedding = descent.embedding(parameters)
    return embedding, validate(embedding) if validate else np.zeros(0)

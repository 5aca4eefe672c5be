"""The joint learner: segments of descent on a worker, saved and scored one by one."""

import io
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Self

import numpy as np

from bsse.learning.examples.records import TrainingExamples
from bsse.learning.joint.descent import Descent
from bsse.learning.joint.inputs import Inputs
from bsse.learning.joint.regime import Regime
from bsse.learning.runner import Runner
from bsse.learning.significance import advantage
from bsse.model.embedding import Embedding

_SEGMENT_STEPS = 1000
_MOST_SEGMENTS = 4
_CAUTION = 2.0  # standard errors by which a later code must be worse to be set aside
_PATIENCE = 2  # segments set aside in a row, after which training stops

Referee = Callable[[Embedding], np.ndarray]
"""Scores a code on held-out rows, one entry for each."""


@dataclass(frozen=True)
class _Checkpoint:
    step: int  # the next one
    state: np.ndarray  # as `adam_step` takes it
    embedding: Embedding  # the code to keep
    scores: np.ndarray  # of that code, on the held-out rows
    setbacks: int = 0

    def to_bytes(self) -> bytes:
        arrays: dict[str, Any] = vars(self) | {"embedding": bytearray(self.embedding.to_bytes())}
        np.savez(buffer := io.BytesIO(), allow_pickle=False, **arrays)
        return buffer.getvalue()

    @classmethod
    def from_bytes(cls, stored: bytes) -> Self:
        saved = np.load(io.BytesIO(stored), allow_pickle=False)
        embedding = Embedding.from_bytes(saved["embedding"].tobytes())
        step, setbacks = int(saved["step"]), int(saved["setbacks"])
        return cls(step, saved["state"], embedding, saved["scores"], setbacks)


def fit_joint(
    examples: TrainingExamples,
    inputs: Inputs,
    regime: Regime,
    runner: Runner,
    referee: Referee | None = None,
) -> Embedding:
    """Train until the last step, or until the held-out rows keep doing clearly worse."""
    saved = runner.load("joint.npz")
    last = _Checkpoint.from_bytes(saved) if saved else None
    advance = partial(_advance, examples, inputs, regime, referee, runner.cache_bytes())
    with runner.progress("training", regime.steps, "step") as bar:
        while last is None or (last.step < regime.steps and last.setbacks < _PATIENCE):
            (last,) = runner.map(advance, [last])
            runner.save("joint.npz", last.to_bytes())
            bar.update(last.step - bar.n)
    return last.embedding


def _advance(
    examples: TrainingExamples,
    inputs: Inputs,
    regime: Regime,
    referee: Referee | None,
    cache_bytes: int,
    last: _Checkpoint | None,
) -> _Checkpoint:
    descent = Descent(examples, inputs, regime, cache_bytes)
    start, state = (last.step, last.state.copy()) if last else (0, descent.initial_state())
    n_segments = int(np.clip(regime.steps // _SEGMENT_STEPS, 1, _MOST_SEGMENTS))
    stop = min(start - (-regime.steps // n_segments), regime.steps)
    descent.run(state, range(start, stop))
    embedding = descent.network.embedding(state[0], inputs)
    scores = referee(embedding) if referee and n_segments > 1 else np.zeros(0)
    if last and referee and advantage(last.scores, scores, _CAUTION) > 0:
        return replace(last, step=stop, state=state, setbacks=last.setbacks + 1)
    return _Checkpoint(stop, state, embedding, scores)

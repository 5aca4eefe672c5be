"""The joint learner: segments of descent on a worker, saved and scored one by one."""

import io
from dataclasses import dataclass
from functools import partial
from typing import Any, Self

import numpy as np

from bsse.learning.examples import Examples
from bsse.learning.joint.descent import Descent
from bsse.learning.joint.regime import Regime
from bsse.learning.runner import Runner
from bsse.learning.scoring import Exam, advantage
from bsse.model.embedding import Embedding
from bsse.model.scaling import Scaler
from bsse.progress import progress_bar

_SEGMENTS = 4
_CAUTION = 2.0  # standard errors by which a later code must be worse before training stops


@dataclass(frozen=True)
class _Checkpoint:
    step: int  # the next one; all of them once training has stopped
    state: np.ndarray  # as `adam_step` takes it
    embedding: Embedding  # the code to keep, with its held-out scores
    scores: np.ndarray

    def to_bytes(self) -> bytes:
        arrays: dict[str, Any] = vars(self) | {"embedding": bytearray(self.embedding.to_bytes())}
        np.savez(buffer := io.BytesIO(), allow_pickle=False, **arrays)
        return buffer.getvalue()

    @classmethod
    def from_bytes(cls, stored: bytes) -> Self:
        arrays = np.load(io.BytesIO(stored), allow_pickle=False)
        embedding = Embedding.from_bytes(arrays["embedding"].tobytes())
        return cls(int(arrays["step"]), arrays["state"], embedding, arrays["scores"])


def fit_joint(examples: Examples, scaler: Scaler, regime: Regime, runner: Runner) -> Embedding:
    """Train until the last step, or until the held-out rows clearly do worse than before."""
    saved = runner.load("joint")
    checkpoint = _Checkpoint.from_bytes(saved) if saved else None
    with progress_bar("Learning", regime.steps, "step") as bar:
        while checkpoint is None or checkpoint.step < regime.steps:
            (checkpoint,) = runner.map(partial(_advance, examples, scaler, regime), [checkpoint])
            runner.save("joint", checkpoint.to_bytes())
            bar.update(checkpoint.step - bar.n)
    return checkpoint.embedding


def _advance(
    examples: Examples, scaler: Scaler, regime: Regime, last: _Checkpoint | None
) -> _Checkpoint:
    start = last.step if last else 0
    stop = min(start - (-regime.steps // _SEGMENTS), regime.steps)
    descent = Descent(examples, scaler, regime, last.state if last else None)
    descent.run(range(start, stop))
    embedding = descent.network.embedding(descent.state[0], scaler)
    scores = Exam(examples).scores(embedding)
    if last and advantage(last.scores, scores, _CAUTION) > 0.02:
        return _Checkpoint(regime.steps, descent.state, last.embedding, last.scores)
    return _Checkpoint(stop, descent.state, embedding, scores)

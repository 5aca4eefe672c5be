"""Short fits on a share of the examples, side by side, each scored on the held-out rows."""

import hashlib
import io
from collections.abc import Sequence
from functools import partial

import numpy as np

from bsse.learning.examples.records import Examples, Partition, rows_per_chunk
from bsse.learning.recipes import Entry, learn
from bsse.learning.runner import LocalRunner, Runner
from bsse.learning.selection.exam import Exam
from bsse.settings import LearnSettings

_TRIAL_WORK = 3e10  # multiply-adds of a joint trial: about a second
_JOINT_PARTITIONS = 4
_TRIAL_CANDIDATES = 8
_TRIAL_CACHE_BYTES = 2**26


def run_trials(
    entries: Sequence[Entry], examples: Examples, settings: LearnSettings, runner: Runner
) -> list[np.ndarray]:
    """Each entry's scores, as `Exam.scores` gives them. A resumed run finds them saved."""
    described = "".join(entry.model_dump_json() for entry in entries)
    name = f"trials-{hashlib.sha256(described.encode()).hexdigest()[:16]}.npy"
    if saved := runner.load(name):
        return list(np.load(io.BytesIO(saved), allow_pickle=False))
    scores = runner.map(partial(_run_trial, examples, settings), entries)
    np.save(buffer := io.BytesIO(), np.array(scores))
    runner.save(name, buffer.getvalue())
    return scores


def _run_trial(examples: Examples, settings: LearnSettings, entry: Entry) -> np.ndarray:
    # A round of boosting reads every partition, while a joint step reads one batch.
    share = _Share(examples, _JOINT_PARTITIONS if entry.recipe.method == "joint" else 1)
    brief = settings.model_copy(update={"candidates": min(settings.candidates, _TRIAL_CANDIDATES)})
    # Longer codes cost more for each step, and must not lose for having had fewer steps.
    work = _TRIAL_WORK * max(1, entry.n_bits / 128)
    return Exam(examples).scores(learn(entry, share, brief, _TrialRunner(), work))


class _TrialRunner(LocalRunner):
    def cache_bytes(self) -> int:
        return _TRIAL_CACHE_BYTES


class _Share:
    """The first few partitions of some examples, with their sample standing for all rows."""

    def __init__(self, examples: Examples, n_partitions: int) -> None:
        whole = examples.outline
        self.validation, self._sample = examples.validation, examples.sample()
        self._parts = [examples.partition(n) for n in range(min(n_partitions, whole.n_partitions))]
        similar = np.concatenate([part.selection.similar for part in self._parts])
        n_rows = sum(len(part.features) for part in self._parts)
        self.outline = whole.model_copy(
            update={
                "n_rows": round(n_rows * float(np.clip(whole.n_rows / whole.training_rows, 1, 2))),
                "n_partitions": len(self._parts),
                "training_rows": n_rows,
                "similar_pairs": int(similar.sum()),
                "dissimilar_pairs": int((~similar).sum()),
                "semi_supervised": whole.semi_supervised or bool(similar.all()),
            }
        )

    def partition(self, number: int) -> Partition:
        return self._parts[number]

    def sample(self) -> np.ndarray:
        return self._sample

    def chunk(self, number: int) -> np.ndarray:
        step = rows_per_chunk(self.outline.width)
        return self._sample[number * step : (number + 1) * step]

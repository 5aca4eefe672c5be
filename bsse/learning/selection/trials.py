"""Short fits side by side, each scored on a fold that it never saw."""

import hashlib
import io
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np

from bsse.execution.runner import LocalRunner, Runner
from bsse.learning.examples.memory import excerpt_for
from bsse.learning.examples.records import Examples, Partition
from bsse.learning.recipes import CLOSED_FORMS, Configuration, Learner
from bsse.learning.selection.fold_scorer import RACE_ROWS, FoldScorer
from bsse.learning.selection.neighbourhoods import choices_for, linear_fit, racing_choice
from bsse.model.embedding import Embedding
from bsse.model.records import Neighbourhood
from bsse.model.spaces import CodeSpace
from bsse.settings import LearnSettings

_TRIAL_WORK = 3e10  # multiply-adds of one joint recipe, over all its folds: about a second
_USUAL_BITS = 128
_TRIAL_PARTITIONS = 4
_TRIAL_CANDIDATES = 8
_TRIAL_CACHE_BYTES = 2**26


@dataclass(frozen=True)
class TrialRunner:
    """Fits and scores codes inside one task."""

    examples: Examples
    settings: LearnSettings
    penalties: list[float]  # for each fold, from `linear_fit`

    def choices(self, fold: int) -> list[Neighbourhood]:
        return choices_for(self.examples.outline, self.penalties[fold])

    def race_exam(self, gallery: Partition, fold: int) -> FoldScorer:
        outline = self.examples.outline
        return FoldScorer(outline, gallery, self.examples.fold(fold), RACE_ROWS[outline.task])

    def fit(self, entry: Configuration, gallery: Partition, fold: int) -> Embedding:
        """A code that has seen no row of `fold`, trained as the final one is."""
        excerpt = excerpt_for(self.examples, gallery, fold, _TRIAL_PARTITIONS)
        return Learner(excerpt, self.settings, _InTaskRunner()).learn(entry)

    def scores(self, embedding: Embedding) -> np.ndarray:
        """On the first fold."""
        return self._scores(embedding, self.race_exam(self.examples.gallery(), 0), 0)

    def trials(self, task: tuple[int, list[Configuration]]) -> list[np.ndarray]:
        (fold, entries), gallery, settings = task, self.examples.gallery(), self.settings
        # A round of boosting reads every partition, while a joint step reads one batch.
        n_partitions = 1 if entries[0].recipe.method == "boostpro" else _TRIAL_PARTITIONS
        excerpt = excerpt_for(self.examples, gallery, fold, n_partitions)
        fewer = {"candidates": min(settings.candidates, _TRIAL_CANDIDATES)}
        learner = Learner(excerpt, settings.model_copy(update=fewer), _InTaskRunner())
        exam, work = (
            self.race_exam(gallery, fold),
            _TRIAL_WORK / len(excerpt.outline.choosing_folds),
        )
        # Longer codes cost more for each step, and must not lose for having had fewer steps.
        codes = (learner.learn(e, work * max(1, e.n_bits / _USUAL_BITS)) for e in entries)
        return [self._scores(embedding, exam, fold) for embedding in codes]

    def _scores(self, embedding: Embedding, exam: FoldScorer, fold: int) -> np.ndarray:
        usual = racing_choice(self.examples.outline, self.penalties[fold])
        return exam.scores(CodeSpace(embedding), embedding.scaler, usual)


class _InTaskRunner(LocalRunner):
    def cache_bytes(self) -> int:
        return _TRIAL_CACHE_BYTES


class Trials:
    """The driver's record of the trials. Each is run once, and a resumed run finds it saved."""

    def __init__(self, examples: Examples, settings: LearnSettings, runner: Runner) -> None:
        folds = range(examples.outline.n_folds)
        self.units, penalties = zip(*runner.map(partial(_prepare, examples), folds), strict=True)
        self.bench, self._runner = TrialRunner(examples, settings, list(penalties)), runner
        self._scores: dict[tuple[Configuration, int], np.ndarray] = {}

    def scores(
        self, entries: Sequence[Configuration], folds: Sequence[int]
    ) -> dict[Configuration, np.ndarray]:
        """Each entry's scores on the queries of `folds`."""
        wanted = dict.fromkeys((entry, fold) for entry in entries for fold in folds)
        if missing := [task for task in wanted if task not in self._scores]:
            self._scores |= zip(missing, self._run(missing), strict=True)
        return {e: np.concatenate([self._scores[e, fold] for fold in folds]) for e in entries}

    def units_of(self, folds: Sequence[int]) -> np.ndarray:
        return np.concatenate([self.units[fold] for fold in folds])

    def _run(self, tasks: list[tuple[Configuration, int]]) -> list[np.ndarray]:
        described = "".join(f"{entry.model_dump_json()}{fold}" for entry, fold in tasks)
        name = f"trials-{hashlib.sha256(described.encode()).hexdigest()[:16]}.npz"
        if saved := self._runner.load(name):
            return list(np.load(io.BytesIO(saved), allow_pickle=False).values())
        # Trials of one fold and scaling share much of their work, as do closed forms.
        folded, batches = self.bench.examples.outline.folded, defaultdict(list)
        for entry, fold in tasks:
            shares = folded or entry.recipe.method in CLOSED_FORMS
            batches[fold, entry.recipe.scaling if shares else entry].append(entry)
        calls = [(fold, entries) for (fold, _), entries in batches.items()]
        found = {
            (entry, fold): own
            for (fold, entries), results in zip(
                calls, self._runner.map(self.bench.trials, calls), strict=True
            )
            for entry, own in zip(entries, results, strict=True)
        }
        scores = [found[task] for task in tasks]
        np.savez(buffer := io.BytesIO(), *scores)
        self._runner.save(name, buffer.getvalue())
        return scores


def _prepare(examples: Examples, number: int) -> tuple[np.ndarray, float]:
    fold, penalty = examples.fold(number), 0.0
    if examples.outline.task == "targets":
        gallery = examples.gallery()
        penalty = linear_fit(gallery, gallery.places(fold.rivals), gallery.places(fold.queries))[0]
    return fold.units, penalty

"""Trials: short fits of configurations side by side, each scored on a fold that it never saw."""

import hashlib
import io
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from itertools import product

import numpy as np

from bsse.evaluation.scorers import (
    ClassScorer,
    EntityScorer,
    LabelScorer,
    PairScorer,
    PartlyLabelledScorer,
    RetrievalScorer,
    Scorer,
    TargetScorer,
)
from bsse.execution.runner import LocalRunner, Runner
from bsse.learning.examples.memory import training_subset
from bsse.learning.examples.types import Examples, Partition, Validation
from bsse.learning.recipes import BoostPro, ClosedForm, Configuration, Learner
from bsse.learning.selection.neighbourhoods import (
    candidate_neighbourhoods,
    ridge_baseline,
    trial_neighbourhood,
)
from bsse.model.embedding import Embedding
from bsse.model.metadata import Neighbourhood, Task
from bsse.settings import LearnSettings

# The rows that a trial's queries search. More show the nearest wrong rows better, and take longer.
_SEARCHED_ROWS: dict[Task, int] = {
    "pairs": 4096,
    "retrieval": 4096,
    "entities": 4096,
    "classes": 1536,
    "new classes": 1536,
    "targets": 8192,
}
_LABEL_SCORERS: dict[Task, type[LabelScorer]] = {
    "entities": EntityScorer,
    "classes": ClassScorer,
    "new classes": LabelScorer,
}

_TRIAL_WORK = 3e10  # multiply-adds of one joint configuration, over all its folds: about a second
_WORK_BITS = 128  # A longer code gets more work in proportion, so that it takes as many steps.
_TRIAL_PARTITIONS = 4  # Bounds the features that one task holds.
_TRIAL_CANDIDATES = 8  # for each round of boosting; a quarter of the default, to be quick
_TRIAL_CACHE_BYTES = 2**26  # Small, as a worker may run several trials at once.

Scores = dict[Configuration, np.ndarray]
"""Each configuration's score on each of the same queries."""


@dataclass(frozen=True)
class TrialRunner:
    """Fits and scores codes inside one task. It is small, and is sent to the workers."""

    examples: Examples
    settings: LearnSettings
    ridge_penalties: list[float]  # for each fold, from `ridge_baseline`; 0 without targets

    def neighbourhoods(self, fold: int) -> list[Neighbourhood]:
        return candidate_neighbourhoods(self.examples.summary, self.ridge_penalties[fold])

    def trial_neighbourhood(self, fold: int) -> Neighbourhood | None:
        return trial_neighbourhood(self.examples.summary, self.ridge_penalties[fold])

    def scorer(self, gallery: Partition, fold_number: int, quick: bool = False) -> Scorer:
        """Make the scorer of a fold. A `quick` one searches only as many rows as a trial does."""
        summary = self.examples.summary
        fold = self.examples.fold(fold_number)
        distractors = fold.distractors
        if quick:
            distractors = distractors[: max(_SEARCHED_ROWS[summary.task] - len(fold.relevant), 0)]
        queries = gallery.positions(fold.queries)
        searched = gallery.positions(np.concatenate([fold.relevant, distractors]))
        labels, targets = gallery.selection.labels, gallery.selection.targets
        if labels is not None:
            kind = _LABEL_SCORERS[summary.task]
            # Queries of one group would find each other by being alike in other ways.
            are_single = len(np.unique(fold.units)) == len(fold.units)
            if quick and kind is ClassScorer and summary.partly_labelled and are_single:
                kind = PartlyLabelledScorer
            return kind(gallery.features, queries, searched, labels)
        if targets is not None:
            units = np.array(summary.target_units)
            return TargetScorer(gallery.features, queries, searched, targets, units)
        if summary.task == "retrieval":
            judgments = gallery.positions(fold.pairs[fold.similar])
            return RetrievalScorer(gallery.features, queries, searched, judgments)
        return PairScorer(gallery.features, queries, searched, gallery.positions(fold.partners))

    def learner_without(self, fold: int, gallery: Partition) -> Learner:
        """Make a learner that trains as fully as the final one, on no row of `fold`."""
        subset = training_subset(self.examples, gallery, fold, _TRIAL_PARTITIONS)
        return Learner(subset, self.settings, _InTaskRunner())

    def validate(self, embedding: Embedding) -> np.ndarray:
        """Score a code on each query of the first fold, which is a holdout's validation set."""
        neighbourhood = self.trial_neighbourhood(0)
        return self.scorer(self.examples.gallery(), 0, quick=True).score(embedding, neighbourhood)

    def run(self, task: tuple[int, list[Configuration]]) -> list[np.ndarray]:
        """Run the trials of some configurations on one fold, and return each one's scores."""
        fold, configurations = task
        summary = self.examples.summary
        gallery = self.examples.gallery()
        # A round of boosting reads every partition, while a joint step reads one batch.
        n_partitions = 1 if isinstance(configurations[0], BoostPro) else _TRIAL_PARTITIONS
        subset = training_subset(self.examples, gallery, fold, n_partitions)
        n_candidates = min(self.settings.candidates, _TRIAL_CANDIDATES)
        settings = self.settings.model_copy(update={"candidates": n_candidates})
        learner = Learner(subset, settings, _InTaskRunner())
        scorer = self.scorer(gallery, fold, quick=True)
        neighbourhood = self.trial_neighbourhood(fold)
        fold_work = _TRIAL_WORK / len(summary.validation_folds)
        scores = []
        for configuration in configurations:
            work = fold_work * max(1, configuration.n_bits / _WORK_BITS)
            scores.append(scorer.score(learner.learn(configuration, work), neighbourhood))
        return scores


class _InTaskRunner(LocalRunner):
    def cache_bytes(self) -> int:
        return _TRIAL_CACHE_BYTES


class Trials:
    """The driver's record of the trials. Each is run once, and a resumed run finds it saved."""

    def __init__(self, examples: Examples, settings: LearnSettings, runner: Runner) -> None:
        self.summary = examples.summary
        prepared = runner.map(partial(_prepare_fold, examples), range(self.summary.n_folds))
        self._units, penalties = zip(*prepared, strict=True)
        self.trial_runner = TrialRunner(examples, settings, list(penalties))
        self._runner = runner
        self._scores: dict[tuple[Configuration, int], np.ndarray] = {}

    def scores(self, configurations: Sequence[Configuration], folds: Sequence[int]) -> Scores:
        """Score each configuration on the queries of `folds`."""
        wanted = dict.fromkeys(product(configurations, folds))
        if missing := [trial for trial in wanted if trial not in self._scores]:
            self._scores |= zip(missing, self._load_or_run(missing), strict=True)
        return {
            configuration: np.concatenate([self._scores[configuration, fold] for fold in folds])
            for configuration in configurations
        }

    def units(self, folds: Sequence[int]) -> np.ndarray:
        """Return the unit in which each query of `folds` was held out."""
        return np.concatenate([self._units[fold] for fold in folds])

    def _load_or_run(self, trials: list[tuple[Configuration, int]]) -> list[np.ndarray]:
        name = f"trials-{hashlib.sha256(repr(trials).encode()).hexdigest()[:16]}.npz"
        if saved := self._runner.load(name):
            return list(np.load(io.BytesIO(saved), allow_pickle=False).values())
        scores = self._run(trials)
        buffer = io.BytesIO()
        np.savez(buffer, *scores)
        self._runner.save(name, buffer.getvalue())
        return scores

    def _run(self, trials: list[tuple[Configuration, int]]) -> list[np.ndarray]:
        # Small trials of one fold and scaling share much of their work, so they share a task.
        all_small = self.summary.validation is Validation.K_FOLD
        batches = defaultdict(list)
        for configuration, fold in trials:
            is_small = all_small or isinstance(configuration, ClosedForm)
            batch = configuration.scaling if is_small else configuration
            batches[fold, batch].append(configuration)
        tasks = [(fold, configurations) for (fold, _), configurations in batches.items()]
        results = self._runner.map(self.trial_runner.run, tasks)
        scores: dict[tuple[Configuration, int], np.ndarray] = {}
        for (fold, configurations), task_scores in zip(tasks, results, strict=True):
            scores.update(zip(product(configurations, [fold]), task_scores, strict=True))
        return [scores[trial] for trial in trials]


def _prepare_fold(examples: Examples, number: int) -> tuple[np.ndarray, float]:
    """Return the units of a fold's queries, and the penalty that suits its targets."""
    fold = examples.fold(number)
    if examples.summary.task != "targets":
        return fold.units, 0.0
    gallery = examples.gallery()
    training, queries = gallery.positions(fold.distractors), gallery.positions(fold.queries)
    return fold.units, ridge_baseline(gallery, training, queries).penalty

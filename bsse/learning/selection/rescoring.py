"""Choosing the real-valued distance that rescores a code's nearest rows, if any helps."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np

from bsse.evaluation.distances import RealDistance
from bsse.execution.runner import Runner
from bsse.learning.blends import Blend
from bsse.learning.recipes import Configuration
from bsse.learning.selection.trials import TrialRunner
from bsse.model.embedding import Embedding

_NEGLIGIBLE_GAIN = 1e-3  # A smaller gain in the mean score does not repay storing the vectors.


@dataclass(frozen=True)
class BlendScores:
    """A code on one fold, and how each blend of it scored. None stands for the code alone."""

    code: Embedding
    scores: dict[Blend | None, np.ndarray]


def score_blends(
    trial_runner: TrialRunner,
    blends: list[Blend],
    code: Configuration | Embedding,
    folds: Sequence[int],
    runner: Runner,
) -> dict[int, BlendScores]:
    """Score the blends on each of `folds`. A configuration is trained without that fold."""
    results = runner.map(partial(_score_on_fold, trial_runner, blends, code), folds)
    return dict(zip(folds, results, strict=True))


def best_blend(results: Sequence[BlendScores]) -> Blend | None:
    """Return the blend with the best mean score over some folds, unless the code is as good."""
    if not results:
        return None
    means = {
        blend: np.concatenate([result.scores[blend] for result in results]).mean()
        for blend in results[0].scores
    }
    means[None] += _NEGLIGIBLE_GAIN
    return max(means, key=means.__getitem__)


def _score_on_fold(
    trial_runner: TrialRunner, blends: list[Blend], code: Configuration | Embedding, fold: int
) -> BlendScores:
    gallery = trial_runner.examples.gallery()
    learner = trial_runner.learner_without(fold, gallery)
    if isinstance(code, Configuration):
        code = learner.learn(code)
    code = learner.with_spreads(code)
    scorer = trial_runner.scorer(gallery, fold, quick=True)
    neighbourhood = trial_runner.trial_neighbourhood(fold)
    scores: dict[Blend | None, np.ndarray] = {None: scorer.score(code, neighbourhood)}
    for blend in blends:
        distance = RealDistance(learner.rescorer(blend, code), code)
        scores[blend] = scorer.score(code, neighbourhood, distance)
    return BlendScores(code, scores)

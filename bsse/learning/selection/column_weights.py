"""Weighing each text, each vector and the other columns, so that none drowns a better one.

The best block alone comes first. Each other block then joins with the weight that scores best on
held-out rows, which may be 0.
"""

from dataclasses import replace
from functools import partial

import numpy as np

from bsse.evaluation.distances import RealDistance
from bsse.evaluation.intervals import advantage
from bsse.execution.runner import Runner
from bsse.learning.blends import Blend
from bsse.learning.examples.types import Examples
from bsse.learning.recipes import USUAL_PENALTY
from bsse.learning.selection.neighbourhoods import quickest_neighbourhoods
from bsse.learning.selection.trials import TrialRunner
from bsse.settings import LearnSettings

_WEIGHTS = (1 / 16, 1 / 4, 1.0)  # shares of the best block's variance
_JOINING_ERRORS = 0.5  # A block must gain this many standard errors, which noise seldom does.

_Weights = tuple[float, ...]


def weigh_columns(examples: Examples, settings: LearnSettings, runner: Runner) -> Examples:
    """Return the examples with a weight for each of their blocks."""
    summary = examples.summary
    if settings.scaling != "auto":  # The user has said how the columns are to be scaled.
        return examples.with_summary(summary.model_copy(update={"blocks": []}))
    n_blocks = len(summary.blocks)
    if n_blocks < 2 or not summary.validation_folds:
        return examples

    def scores_of(candidates: list[_Weights]) -> list[np.ndarray]:
        score = partial(_score_on_fold, examples, settings, candidates)
        return list(np.hstack(runner.map(score, summary.validation_folds)))

    alone = [tuple(row) for row in np.eye(n_blocks).tolist()]
    scores = scores_of(alone)
    first, *others = np.argsort([-values.mean() for values in scores], kind="stable")
    best, best_scores = alone[first], scores[first]
    for block in others:
        candidates = [(*best[:block], weight, *best[block + 1 :]) for weight in _WEIGHTS]
        scores = scores_of(candidates)
        leader = int(np.argmax([values.mean() for values in scores]))
        if advantage(scores[leader], best_scores, _JOINING_ERRORS) > 0:
            best, best_scores = candidates[leader], scores[leader]
    return _weighted(examples, best)


def _weighted(examples: Examples, weights: _Weights) -> Examples:
    blocks = zip(examples.summary.blocks, weights, strict=True)
    weighted = [block.model_copy(update={"weight": weight}) for block, weight in blocks]
    return examples.with_summary(examples.summary.model_copy(update={"blocks": weighted}))


def _score_on_fold(
    examples: Examples, settings: LearnSettings, candidates: list[_Weights], fold: int
) -> np.ndarray:
    """Return the (candidates, queries) scores of a closed form, which stands in for any learner."""
    gallery, scores = examples.gallery(), []
    for weights in candidates:
        weighted = _weighted(examples, weights)
        summary = weighted.summary
        blend = Blend("shared", bool(summary.mostly_vectors), plain=0.5)
        if summary.task in ("classes", "targets"):
            blend = replace(blend, ridge=1.0, regularisation=USUAL_PENALTY)
        trial_runner = TrialRunner(weighted, settings, [])
        rescorer = trial_runner.learner_without(fold, gallery).rescorer(blend, None)
        scorer = trial_runner.scorer(gallery, fold, quick=True)
        (measures,) = scorer.measure(
            RealDistance(rescorer), None, quickest_neighbourhoods(summary, 0.0)
        )
        scores.append(measures.score)
    return np.array(scores)

"""Choosing a code with no examples: the one that best keeps the plain distance's nearest rows."""

import numpy as np

from bsse.evaluation.distances import (
    COSINE,
    STANDARDISED_L1,
    CodeDistance,
    Distance,
    RealDistance,
    plain_distances_of,
)
from bsse.evaluation.intervals import share_interval
from bsse.evaluation.metrics import K
from bsse.evaluation.scorers import NeighbourScorer
from bsse.execution.runner import LocalRunner
from bsse.learning.blends import Blend
from bsse.learning.examples.types import Examples
from bsse.learning.recipes import Configuration, Learner, PlainCode, PlainRotation, PlainThresholds
from bsse.learning.selection.race import Decision, list_trials
from bsse.learning.selection.search_space import SearchSpace
from bsse.model.embedding import Embedding
from bsse.model.metadata import TOKEN_COSINE, Estimate, TaskMetrics
from bsse.model.scaling import column_spreads, fit_scaler
from bsse.settings import LearnSettings

_QUERY_SHARE = 0.2  # of the sample, which leaves most rows to fit the codes and to be searched
_MOST_QUERIES = 1024  # Half of them grade, which gives a share to within about 4 points.
_FEWEST_ROWS = 5 * K  # Among fewer rows, any code would find many of the nearest by chance.


def fit_without_examples(
    examples: Examples, space: SearchSpace, settings: LearnSettings, rescore: bool
) -> tuple[Decision, Embedding, Blend | None, TaskMetrics | None]:
    """Choose among plain codes on half of some queries, and grade the choice on the other half."""
    configurations, is_vector, seed = space.first_round(), space.is_vector, settings.seed
    summary = examples.summary
    sample = examples.sample()
    if summary.sketch:  # It holds the other columns too, so their features are set to zero.
        sample = sample * (np.arange(summary.width) >= summary.width - summary.sketch.width)
        distance_name = TOKEN_COSINE
        reason = "The rows are records, so the code keeps the cosine of their tokens."
    else:
        distance_name = COSINE if is_vector else STANDARDISED_L1
        shape = "many features of like spread" if is_vector else "few features, or in mixed units"
        reason = f"The rows are {shape}, so the code keeps their {distance_name} distance."

    def fit(configuration: Configuration, rows: np.ndarray) -> Embedding:
        return _as_plain(configuration).fit(
            rows, fit_scaler(rows, configuration.scaling, summary.blocks), seed
        )

    # An index built from answers to `bsse suggest` is judged by its matcher, and not by its code.
    if len(sample) < _FEWEST_ROWS or (len(configurations) == 1 and summary.picked):
        return Decision(configurations[0], reason), fit(configurations[0], sample), None, None

    shuffled = np.random.default_rng([seed, 6]).permutation(sample)
    queries, rows = np.split(shuffled, [min(int(_QUERY_SHARE * len(sample)), _MOST_QUERIES)])
    scaler = fit_scaler(rows, "standard")
    distances = plain_distances_of(scaler, column_spreads(scaler.impute(rows)))
    reference: Distance = distances[COSINE if summary.sketch else distance_name]
    if summary.blocks:  # No plain distance would give each block its share.
        plain = Learner(examples, settings, LocalRunner()).rescorer(
            Blend("shared", is_vector, 1), None
        )
        reference = RealDistance(plain)
        reason = (
            "The code keeps a distance in which each text and vector weighs as the other columns."
        )
    scorer = NeighbourScorer(queries, rows, reference)
    recalls = {c: scorer.score(CodeDistance(fit(c, rows))) for c in configurations}
    scores = {configuration: values[::2] for configuration, values in recalls.items()}
    best = max(configurations, key=lambda configuration: scores[configuration].mean())

    chosen, rescored = None, {}
    for blend in space.blends(best) if rescore else ():
        rescorer = Learner(examples, settings, LocalRunner()).rescorer(blend, None)
        values = scorer.score(RealDistance(rescorer))
        if values[::2].mean() > scores[best].mean():
            chosen, rescored = blend, _figures(values[1::2])
    grade = TaskMetrics(
        task="none",
        plain_distance=distance_name,
        queries=len(queries) // 2,
        rows=len(rows),
        folds=0,
        figures=_figures(recalls[best][1::2]),
        rescored=rescored,
    )
    return Decision(best, reason, list_trials(scores, best)), fit(best, sample), chosen, grade


def _figures(recalls: np.ndarray) -> dict[str, Estimate]:
    low, high = share_interval(recalls, None)
    figure = Estimate(value=recalls.mean(), low=low, high=high, plain=1, standing="level")
    return {"neighbours_found": figure}


def _as_plain(configuration: Configuration) -> PlainCode:
    """The settings may name a learner though no example can train it. A plain code stands in."""
    if isinstance(configuration, PlainCode):
        return configuration
    kind = PlainThresholds if configuration.recipe.projection == "axis" else PlainRotation
    return kind(configuration.n_bits, configuration.scaling)

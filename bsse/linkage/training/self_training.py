"""A matcher from no examples: it learns from its own surest calls on unlabelled candidates."""

import numpy as np

from bsse.linkage.comparisons.library import PLAIN_COSINE
from bsse.linkage.scoring.matcher import Matcher, Standardiser
from bsse.linkage.training.logistic_regression import LogisticRegression, untrained
from bsse.linkage.training.samples import CandidateSample

# A pair's lead runs from 0, at its row's farthest candidate, to 1 at a copy of the row.
_DISSIMILAR_LEAD = 0.2  # A pair below this starts as no match.
_SIMILAR_LEAD = 0.55  # A pair above this starts as a match.
_MOST_BACKGROUND = 0.9  # A row whose farthest candidate is nearer is in one large entity.
_RIDGE = 200.0  # The model's own calls are weak evidence, so it is held near the untrained one.
_ROUNDS = 8  # The calls have settled by then.
_MARGIN = 2.0  # A call with log odds past this is sure enough to learn from.
_TRUST = 0.5  # A model of its own guesses is about twice too sure.
_SHIFT = 0.85  # It also errs towards no match, by about these log odds.
_EASY_ODDS = -6.0  # Pairs below these log odds teach little, so only a sample is used.
_EASY_STEP = 8  # One in so many of those stands for the rest.


def self_train(sample: CandidateSample) -> Matcher:
    """Start from pairs that stand far above their row's other candidates, and refit repeatedly."""
    vectors, rows = sample.vectors, sample.candidates.left
    standardiser, cosines = Standardiser.of(vectors.values), vectors.values[:, PLAIN_COSINE]
    farthest = cosines[rows.searchsorted(rows, "right") - 1]
    background = np.minimum(farthest, min(np.quantile(farthest, 0.9), _MOST_BACKGROUND))
    lead = (cosines - background) / (1 - background)
    guessed, sure = lead > _SIMILAR_LEAD, (lead < _DISSIMILAR_LEAD) | (lead > _SIMILAR_LEAD)
    regression = LogisticRegression(
        standardiser(vectors.values), vectors.words, untrained(vectors.trends), _RIDGE
    ).without_words()
    weights = sample.weights * vectors.open
    standing_in = _EASY_STEP * (np.arange(len(rows)) % _EASY_STEP == 0)
    for _ in range(_ROUNDS):
        linear = regression.fit(1.0 * guessed, weights * sure)
        odds = regression.log_odds(linear)
        guessed, sure = odds > 0, np.where(odds < _EASY_ODDS, standing_in, np.abs(odds) > _MARGIN)
    return Matcher(standardiser, linear.rescaled(_TRUST, _SHIFT))

"""The candidates of a sample of rows, as the index scores them now, with the answered pairs."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from scipy import sparse
from scipy.special import expit, logit

from bsse.linkage.blocking.candidates import sampled
from bsse.linkage.clustering.mean_linkage import components
from bsse.linkage.comparisons.library import WORD_SLOTS
from bsse.linkage.records import code_distances
from bsse.linkage.scoring.matcher import ComparisonVectors, LinearModel
from bsse.linkage.scoring.scorer import Scorer, comparer_of, matcher_of
from bsse.linkage.stored_records import StoredRows
from bsse.linkage.training.logistic_regression import LogisticRegression
from bsse.linkage.training.self_training import RIDGE, fit_despite_slips
from bsse.storage.answers import AnsweredPairs

_DOUBTFUL = 0.2, 0.8
_SUREST = 1e-9
_ODDS_UNIT = 4.0  # about as wide as a standardised comparison
_MOST_REFITTED = 2000
_TRAIT_BITS = 64
_FAR_STEP = 8


@dataclass(frozen=True)
class QuestionPool:
    """Each pair once. Rows of the `--link` table are on the left."""

    pairs: np.ndarray  # (pairs, 2) rows
    weights: np.ndarray  # the pairs of the whole index that each stands for
    odds: np.ndarray  # log odds of a match
    traits: np.ndarray  # (pairs, traits): near for pairs that pose the same question
    open: np.ndarray  # bool: whether an answer could change anything
    threshold: float
    has_matcher: bool

    @classmethod
    def of(cls, stored: StoredRows, asked: np.ndarray, answers: AnsweredPairs) -> Self:
        version, edges = stored.version, stored.candidates(asked)
        shares = sampled(edges, 0) * len(stored.asking) / len(asked) / (1 if version.link else 2)
        if version.matching:  # Of the pairs out of its reach, a few stand for all.
            far, spot = edges.distance > version.matching.reach, edges.left + edges.ranks
            shares *= np.where(far & (edges.ranks > 0), _FAR_STEP * (spot % _FAR_STEP == 0), 1)
        met = np.column_stack([edges.left, edges.right])[shares > 0]
        listed = np.vstack([met, answers.decided.pairs[-_MOST_REFITTED:]])
        pairs, places = np.unique(np.sort(listed)[:, ::-1], axis=0, return_inverse=True)
        weights = np.bincount(places[: len(met)], shares[shares > 0], len(pairs))
        fetch, scorer = stored.fetch(pairs), Scorer.of(version)
        if version.matching and len(pairs):
            evidence = ComparisonVectors.joined(list(comparer_of(version).evidence(fetch, pairs)))
            matcher = matcher_of(version)
            odds, traits = matcher.log_odds(evidence), matcher.standard(evidence.values)
            return cls(pairs, weights, odds, traits, ~evidence.thin, scorer.threshold, True)
        rows, places = np.unique(pairs, return_inverse=True)
        cards = fetch(rows)
        # Distances break the ties of a curve that is flat at both ends.
        distances = code_distances(cards, places, version.embedding.weights)
        odds = logit(np.clip(scorer.score(fetch, pairs), _SUREST, 1 - _SUREST)) - 1e-6 * distances
        bits = np.unpackbits(
            cards.words[places[:, 0], :1].view(np.uint8), axis=1, count=_TRAIT_BITS
        )
        everyone = np.ones(len(pairs), bool)
        return cls(pairs, weights, odds, bits.astype(np.float32), everyone, 0.5, False)

    @property
    def matched(self) -> np.ndarray:
        return self.open & (expit(self.odds) >= self.threshold)

    def doubtful(self, answers: AnsweredPairs) -> int:
        """In the whole index."""
        found = expit(self.odds)
        unsure = (found > _DOUBTFUL[0]) & (found < _DOUBTFUL[1])
        return round(self.weights @ (unsure & self.unanswered(answers)))

    def places(self, pairs: np.ndarray) -> np.ndarray:
        """-1 for a pair that is not here."""
        own, wanted = _keys(self.pairs), _keys(pairs)
        found = own.searchsorted(wanted)
        return np.where(np.append(own, -1)[found] == wanted, found, -1)

    def unanswered(self, answers: AnsweredPairs) -> np.ndarray:
        """bool. Yes to a and b, and any answer for b and c, settle a and c too."""
        rows, places = np.unique(np.vstack([answers.pairs, self.pairs]), return_inverse=True)
        given, own = np.split(places, [len(answers.pairs)])
        groups = components(given[answers.verdicts > 0], len(rows))
        settled = np.isin(_keys(groups[own]), _keys(groups[given]))
        return self.open & ~settled & (groups[own[:, 0]] != groups[own[:, 1]])

    def refitted(self, answers: AnsweredPairs) -> Self:
        """As a build with these answers would roughly leave it."""
        pairs, verdicts = answers.decided
        places = self.places(pairs)
        columns = [self.odds[:, None] / _ODDS_UNIT, *[self.traits] * self.has_matcher]
        scaled, known = np.hstack(columns, dtype=np.float32), places >= 0
        slopes = _ODDS_UNIT * (np.arange(scaled.shape[1]) == 0)
        as_now = LinearModel(slopes, np.zeros(WORD_SLOTS, np.float32), 0.0)
        no_words = sparse.csr_array((known.sum(), WORD_SLOTS), dtype=np.float32)
        problem = LogisticRegression(scaled[places[known]], no_words, as_now, RIDGE)
        linear = fit_despite_slips(problem, verdicts[known] > 0, 1.0 * self.open[places[known]])
        return replace(self, odds=scaled @ linear.slopes.astype(np.float32) + linear.intercept)


def _keys(pairs: np.ndarray) -> np.ndarray:
    return pairs.max(axis=1) << 32 | pairs.min(axis=1)

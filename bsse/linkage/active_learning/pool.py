"""The pool of pairs to ask about: a sample of rows' candidates, as the index scores them now."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from scipy import sparse
from scipy.special import expit, logit

from bsse.kernels.hamming import first_copies
from bsse.linkage.blocking.candidates import SAMPLED_OF_A_ROW
from bsse.linkage.blocking.nearest_codes import SampledCandidates
from bsse.linkage.clustering.mean_linkage import components
from bsse.linkage.comparisons.agreement import ColumnAgreement
from bsse.linkage.comparisons.record_pairs import WORD_SLOTS
from bsse.linkage.comparisons.vectors import affordable_pairs
from bsse.linkage.records import StoredRecords
from bsse.linkage.scoring.matcher import LinearModel
from bsse.linkage.scoring.matcher_scorer import MatcherScorer
from bsse.linkage.scoring.scorer import scorer_of
from bsse.linkage.training.few_answers import RIDGE, fit_despite_slips
from bsse.linkage.training.logistic_regression import LogisticRegression
from bsse.linkage.training.samples import SameValuePairs
from bsse.storage.answers import AnsweredPairs
from bsse.storage.row_keys import are_among, pair_numbers, positions_of
from bsse.storage.versions import Version
from bsse.text.fields import Records

_DOUBTFUL = 0.2, 0.8  # A pair whose probability lies between these counts as doubtful.
_SUREST = 1e-9  # Probabilities are kept this far from 0 and 1, so that log odds stay finite.
_ODDS_UNIT = 4.0  # So many log odds are about as wide as a standardised feature.
_MOST_REFITTED = 2000  # Only so many of the latest answers are scored again, to stay quick.
_FEATURE_BITS = 64  # Without a matcher, so many bits of its code say what a pair is like.
_EQUAL_PAIRS = 100  # So many pairs with an equal value, for each column, are enough to ask from.
_FAR_STEP = 8  # Of the pairs out of the matcher's reach, one in so many stands for all.


@dataclass(frozen=True)
class QuestionPool:
    """Each pair is here once, with the greater key first, and so with a linked row on the left."""

    pairs: np.ndarray  # (pairs, 2) row keys.
    weights: np.ndarray  # Each stands for so many pairs of the whole index.
    odds: np.ndarray  # The log odds of a match.
    features: np.ndarray  # (pairs, features), which are near for pairs that pose one question.
    open: np.ndarray  # bool: whether an answer could change anything.
    threshold: float
    questions: np.ndarray  # Pairs of rows with the same values have the same number.
    likeness: np.ndarray  # (pairs, columns), which has no columns without a matcher.

    @property
    def has_matcher(self) -> bool:
        return bool(self.likeness.shape[1])

    @classmethod
    def of(cls, version: Version, n_rows: int, seed: int, answers: AnsweredPairs) -> Self:
        """The candidates of up to `n_rows` random rows, and the answered pairs."""
        blocker, scorer = SampledCandidates(version), scorer_of(version)
        if version.matching:
            n_rows = min(n_rows, affordable_pairs(version.schema.fields) // SAMPLED_OF_A_ROW)
        keys = blocker.sample(blocker.affordable(n_rows), seed)
        candidates = blocker.of(keys)
        # Inside one table, each pair can be met from both its rows.
        shares = candidates.sampling_weights() * blocker.n_queries / len(keys)
        shares /= 1 if version.link else 2
        far = (candidates.distance > scorer.reach) & (candidates.ranks > 0)
        turn = positions_of(version.store, candidates.left) + candidates.ranks
        shares *= np.where(far, _FAR_STEP * (turn % _FAR_STEP == 0), 1)
        sampled = candidates.pairs[shares > 0]
        equal = _equal_in_a_column(version, keys, seed)
        listed = np.vstack([sampled, equal, answers.decided.pairs[-_MOST_REFITTED:]])
        pairs, places = np.unique(np.sort(listed)[:, ::-1], axis=0, return_inverse=True)
        weights = np.bincount(places[: len(sampled)], shares[shares > 0], len(pairs))

        records = StoredRecords(version).of_pairs(pairs)
        places = records.keys.searchsorted(pairs)
        copies = first_copies(records.words)[places]
        (questions,) = pair_numbers(copies)
        if isinstance(scorer, MatcherScorer) and len(pairs):
            matcher, vectors = scorer.matcher.model, scorer.matcher.comparer.vectors(records, pairs)
            odds, features = matcher.log_odds(vectors), matcher.standardiser(vectors.values)
            likeness = ColumnAgreement.of(version.schema.fields, vectors)(vectors).likeness
            return cls(
                pairs, weights, odds, features, vectors.open, scorer.threshold, questions, likeness
            )
        distances = records.distances(places, version.aspect.embedding.weights)
        probabilities = np.clip(scorer.probabilities(records, pairs), _SUREST, 1 - _SUREST)
        # Distances break the ties of a curve that is flat at both ends.
        odds = logit(probabilities) - 1e-6 * distances
        first_bytes = records.words[places[:, 0], :1].view(np.uint8)
        features = np.unpackbits(first_bytes, axis=1, count=_FEATURE_BITS).astype(np.float32)
        is_open, likeness = np.ones(len(pairs), bool), np.zeros((len(pairs), 0))
        return cls(pairs, weights, odds, features, is_open, scorer.threshold, questions, likeness)

    @property
    def matched(self) -> np.ndarray:
        return self.open & (expit(self.odds) >= self.threshold)

    def n_doubtful(self, answers: AnsweredPairs) -> int:
        """An estimate of the unanswered doubtful pairs in the whole index."""
        probabilities = expit(self.odds)
        doubtful = (probabilities > _DOUBTFUL[0]) & (probabilities < _DOUBTFUL[1])
        return round(self.weights @ (doubtful & self.unanswered(answers)))

    def places(self, pairs: np.ndarray) -> np.ndarray:
        """The place of each pair in the pool, or -1."""
        ours, wanted = pair_numbers(self.pairs, pairs)
        places = ours.searchsorted(wanted)
        return np.where(np.append(ours, -1)[places] == wanted, places, -1)

    def unanswered(self, answers: AnsweredPairs) -> np.ndarray:
        """Which pairs are still open. Yes to a and b, and any answer to b and c, settle a and c."""
        keys, places = np.unique(np.vstack([answers.pairs, self.pairs]), return_inverse=True)
        answered, ours = np.split(places, [len(answers.pairs)])
        groups = components(answered[answers.verdicts > 0], len(keys))
        settled = are_among(groups[ours], groups[answered])
        return self.open & ~settled & (groups[ours[:, 0]] != groups[ours[:, 1]])

    def refitted(self, answers: AnsweredPairs) -> Self:
        """The pool as a build with these answers would roughly leave it."""
        pairs, verdicts = answers.decided
        places = self.places(pairs)
        verdicts, places = verdicts[places >= 0], places[places >= 0]
        scaled = (self.odds[:, None] / _ODDS_UNIT).astype(np.float32)
        if self.has_matcher:
            scaled = np.hstack([scaled, self.features])
        slopes = _ODDS_UNIT * (np.arange(scaled.shape[1]) == 0)
        unchanged = LinearModel(slopes, np.zeros(WORD_SLOTS, np.float32), 0.0)
        no_words = sparse.csr_array((len(places), WORD_SLOTS), dtype=np.float32)
        regression = LogisticRegression(scaled[places], no_words, unchanged, RIDGE)
        linear = fit_despite_slips(regression, verdicts > 0, 1.0 * self.open[places])
        return replace(self, odds=scaled @ linear.slopes.astype(np.float32) + linear.intercept)


def _equal_in_a_column(version: Version, keys: np.ndarray, seed: int) -> np.ndarray:
    """Pairs of these rows that share one column's value, which may be all that a match shares."""
    if not version.matching or version.link:
        return np.zeros((0, 2), np.int64)
    records = Records(version.schema.fields, StoredRecords(version).take(keys).values)
    rng = np.random.default_rng(seed)
    same = SameValuePairs.among(records, version.manifest.rows, rng)
    return keys[rng.permutation(same.places)[: _EQUAL_PAIRS * len(np.unique(same.columns))]]

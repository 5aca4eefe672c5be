"""The probability that two rows are a match. Every verb takes it from `scorer_of`."""

import logging
from abc import ABC, abstractmethod
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from bsse.linkage.records import RecordSource
from bsse.model.calibration import LogisticCalibration, log_odds_of, probability_of
from bsse.model.distance_calibration import DistanceCalibration
from bsse.storage.versions import Version

logger = logging.getLogger("bsse")

DistanceCurve = DistanceCalibration | LogisticCalibration

_DEPTH_BY_DISTANCE = 8  # Without a matcher, scoring more candidates costs next to nothing.
_BATCH_PAIRS = 2**16  # So many pairs' codes are fetched together.


@dataclass(frozen=True, kw_only=True)
class Scorer(ABC):
    threshold: float  # A pair is a match from this probability on.
    depth: int  # So many of a row's candidates are worth scoring even if none matches.
    reach: float  # No pair past this distance of the code is expected to match.
    prior: float  # The probabilities assume that this share of the pairs match.
    shift: float = 0.0  # Another prior adds this to every pair's log odds.
    allows_for_chains: bool = False
    """Whether clustering takes care where wrong matches connect many entities. It is off for a
    matcher of format 2 and for a distance, which keep their released clusters."""

    @abstractmethod
    def probabilities(
        self, source: RecordSource, pairs: np.ndarray, distances: np.ndarray | None = None
    ) -> np.ndarray:
        """Score (pairs, 2) row keys. The codes' `distances` save work if they are known."""

    def unreliable_rows(
        self, source: RecordSource, keys: np.ndarray, matches: np.ndarray
    ) -> np.ndarray:
        """Which rows' matches must be ignored, given the (pairs, 2) places that match."""
        return np.zeros(len(keys), bool)

    def with_prior(self, prior: float, instead_of: float | None = None) -> Self:
        """This scorer for pairs of which a share `prior` match, `instead_of` its own share."""
        shift = log_odds_of(prior) - log_odds_of(instead_of or self.prior)
        return replace(self, prior=prior, shift=self.shift + shift)


@dataclass(frozen=True, kw_only=True)
class DistanceScorer(Scorer):
    """Scores a pair by the distance of its codes alone."""

    curve: DistanceCurve
    weights: np.ndarray

    def probabilities(
        self, source: RecordSource, pairs: np.ndarray, distances: np.ndarray | None = None
    ) -> np.ndarray:
        if distances is None:
            distances = np.zeros(len(pairs))
            for start in range(0, len(pairs), _BATCH_PAIRS):
                batch = slice(start, start + _BATCH_PAIRS)
                keys, places = np.unique(pairs[batch], return_inverse=True)
                distances[batch] = source.take(keys).distances(places, self.weights)
        return probability_of(self.curve.log_odds(distances) + self.shift)


def scorer_of(version: Version) -> Scorer:
    """The version's matcher if it has one, and otherwise the distance of its code."""
    if version.matching:
        from bsse.linkage.scoring.matcher_scorer import MatcherScorer  # It loads many libraries.

        return MatcherScorer.of(version)
    curve = distance_curve(version)
    return DistanceScorer(
        threshold=0.5,
        depth=_DEPTH_BY_DISTANCE,
        reach=np.inf,
        prior=curve.prior,
        curve=curve,
        weights=version.aspect.embedding.weights,
    )


def distance_curve(version: Version) -> DistanceCurve:
    """The best account that a version has of how likely a match is at each distance."""
    if not version.aspect.is_measured:
        from bsse.linkage.scoring.distance_mixture import fit_curve  # It needs scikit-learn.

        return version.optional(LogisticCalibration) or fit_curve(version)
    assert version.aspect.pair_metrics is not None
    logistic = version.aspect.pair_metrics.calibration
    if version.aspect.calibration is None:  # Format 1 has no table.
        return logistic
    return version.aspect.calibration.with_tail(logistic).among(version.manifest.rows)


def states_probabilities(version: Version) -> bool:
    """Whether a verb that may say nothing should give a probability.

    With neither examples nor a matcher, `dedupe` and `link` still guess, as they must decide.
    """
    return bool(version.matching) or version.aspect.has_examples


def warn_if_guessing(version: Version) -> None:
    if version.aspect.training.task in ("classes", "new classes"):
        logger.warning(
            "The index's labels were read as classes, so rows of one kind count as matches. "
            "If each label is one thing, build again with --task entities."
        )
    answered = version.matching and version.matching.answered
    if answered and answered.seem_mixed_up:
        logger.warning("The index's answers seem to be mixed up; see `bsse info`")
    if not version.aspect.has_examples or (answered and not answered.no):
        logger.warning(
            "This answer is unsupervised: the index lacks examples of both kinds, so matches and "
            "probabilities are guesses. `bsse suggest` lists the pairs that would teach it most."
        )
    for doubt in version.matching.doubts if version.matching else ():
        logger.warning("Do not rely on the guess. %s", doubt)

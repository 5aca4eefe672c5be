"""The probability that two rows are one thing, by an index's matcher or else by its code."""

import logging
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from typing import Self

import numpy as np
from scipy.special import expit

from bsse.linkage.comparisons import sparse_records
from bsse.linkage.comparisons.library import Compared, in_context
from bsse.linkage.records import EncodedRecords, Fetch, code_distances
from bsse.linkage.scoring.distance_mixture import guessed_curve
from bsse.linkage.scoring.matcher import ComparisonVectors, Matcher
from bsse.storage.names import MATCHER, TREES
from bsse.storage.versions import Version
from bsse.text.fields import Records
from bsse.text.sketcher import Sketcher

logger = logging.getLogger("bsse")

_BATCH_PAIRS = 8192
_BATCH_BYTES = 2**21
_BATCH_SUMS = 2**17  # pairs times fields
_DEPTH = 8  # Without a matcher, looking further costs next to nothing.


@dataclass(frozen=True)
class Comparer:
    sketcher: Sketcher
    weights: np.ndarray
    usual_cells: float
    n_rows: int

    def evidence(self, fetch: Fetch, pairs: np.ndarray) -> Iterator[ComparisonVectors]:
        """For one run of the (pairs, 2) rows after another. With context, if the cards have any."""
        for start in range(0, len(pairs), _BATCH_PAIRS):
            rows, places = np.unique(pairs[start : start + _BATCH_PAIRS], return_inverse=True)
            cards = fetch(rows)
            assert cards.values is not None
            sums = len(places) * len(self.sketcher.fields)
            n_parts = 1 + max(cards.values.nbytes // _BATCH_BYTES, sums // _BATCH_SUMS)
            for part in np.array_split(places, min(n_parts, len(places))):
                own, local = np.unique(part, return_inverse=True)
                yield self._compare(cards if n_parts == 1 else cards.take(own), local)

    def _compare(self, cards: EncodedRecords, pairs: np.ndarray) -> ComparisonVectors:
        compared = Compared(self.sketcher, Records(self.sketcher.fields, cards.values), pairs)
        found = compared.all()
        if cards.around is not None:
            distances, total = code_distances(cards, pairs, self.weights), self.weights.sum() or 1
            found += in_context(distances / total, np.minimum(cards.around[pairs.T] / total, 0.5))
        _, trends, values, fields = zip(*found, strict=True)
        return ComparisonVectors(
            np.array(values, np.float32).T.copy(),
            compared.lacked_words,
            sparse_records.are_thin(compared, self.usual_cells, self.n_rows)[pairs].any(axis=1),
            np.array(trends),
            np.array(fields),
        )


def probabilities(log_odds: np.ndarray, is_thin: np.ndarray) -> np.ndarray:
    return np.minimum(expit(log_odds), np.where(is_thin, sparse_records.MOST_PROBABLE, 1))


@dataclass(frozen=True)
class Scorer:
    """The first three fields are as in `Matching`."""

    threshold: float
    depth: int
    reach: float
    score: Callable[[Fetch, np.ndarray], np.ndarray]
    context: bool = False

    @classmethod
    def of(cls, version: Version) -> Self:
        if about := version.matching:
            score = partial(_by_matcher, comparer_of(version), matcher_of(version))
            return cls(about.threshold, about.depth, about.reach, score, about.context)
        curve: Callable[[np.ndarray], np.ndarray]
        if version.assessment is None or version.training.picked:
            curve = guessed_curve(version).probability
        elif version.chances:
            curve = version.chances.among(version.manifest.rows).probability
        else:
            curve = version.assessment.calibration.probability
        return cls(0.5, _DEPTH, np.inf, partial(_by_code, curve, version.embedding.weights))


def warn_if_guessing(version: Version) -> None:
    answered = version.matching and version.matching.answered
    if answered and answered.seem_mixed_up:
        logger.warning("The index's answers seem to be mixed up; see `bsse info`")
    if version.training.kind == "none" or (answered and not answered.no):
        logger.warning(
            "This answer is unsupervised: the index lacks examples of both kinds, so matches and "
            "probabilities are guesses. `bsse suggest` lists the pairs that would teach it most."
        )


def matcher_of(version: Version) -> Matcher:
    return Matcher.from_bytes(version.read(MATCHER), version.read(TREES))


def comparer_of(version: Version) -> Comparer:
    assert version.sketcher and version.matching
    weights, n_rows = version.embedding.weights, version.manifest.rows
    return Comparer(version.sketcher, weights, version.matching.usual_cells, n_rows)


def _by_matcher(
    comparer: Comparer, matcher: Matcher, fetch: Fetch, pairs: np.ndarray
) -> np.ndarray:
    parts = [probabilities(matcher.log_odds(e), e.thin) for e in comparer.evidence(fetch, pairs)]
    return np.concatenate(parts or [np.zeros(0)])


def _by_code(
    curve: Callable[[np.ndarray], np.ndarray], weights: np.ndarray, fetch: Fetch, pairs: np.ndarray
) -> np.ndarray:
    found = np.zeros(len(pairs))
    for start in range(0, len(pairs), 8 * _BATCH_PAIRS):
        batch = slice(start, start + 8 * _BATCH_PAIRS)
        rows, places = np.unique(pairs[batch], return_inverse=True)
        found[batch] = curve(code_distances(fetch(rows), places, weights))
    return found

"""A sample of pairs that can be clustered, so that a matcher can learn from its own clusters.

Clusters correct single calls: a pair that matches alone is dropped, and one that others connect is
added. So the sample holds the candidates of random rows, and the nearest ones of their matches.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from bsse.linkage.clustering.mean_linkage import ScoredPairs, mean_linkage
from bsse.linkage.comparisons.vectors import ComparisonVectors
from bsse.linkage.rules import RuleValues
from bsse.linkage.scoring.matcher import capped_probabilities


@dataclass(frozen=True)
class PairGraph:
    pairs: np.ndarray  # (pairs, 2) row keys.
    vectors: ComparisonVectors
    weights: np.ndarray  # 0 for a pair that only helps to cluster.
    rules: RuleValues  # Those of the pairs' rows, in the order of their keys.
    strangers: np.ndarray  # bool (pairs,): these are taken to be no match.
    undecided: np.ndarray  # bool (pairs,): these match only if other pairs connect them.

    def together(self, odds: np.ndarray, threshold: float) -> np.ndarray:
        """For each pair, whether clustering by these log odds puts its rows in one cluster."""
        probabilities = capped_probabilities(odds, self.vectors) * ~self.strangers
        voting = ~self.undecided | self.strangers
        scored = ScoredPairs(self._places[voting], probabilities[voting])
        alone = np.arange(self.rules.hashes.shape[1])
        clusters = mean_linkage(alone, scored, self._places[:0], self.rules, threshold)
        left, right = clusters[self._places.T]
        return (left == right) & ~self.strangers

    @cached_property
    def _places(self) -> np.ndarray:
        return np.unique(self.pairs, return_inverse=True)[1]

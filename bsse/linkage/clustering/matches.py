"""Clustering the rows that matches connect, with a version's scorer and rules."""

from dataclasses import dataclass

import numpy as np

from bsse.linkage.clustering.mean_linkage import Constraints, ScoredPairs, cluster
from bsse.linkage.records import RecordSource
from bsse.linkage.rules import RuleValues
from bsse.linkage.scoring.scorer import Scorer
from bsse.schema.definition import Schema


@dataclass(frozen=True)
class Clusterer:
    schema: Schema
    scorer: Scorer
    threshold: float
    constraints: Constraints

    def cluster(
        self, source: RecordSource, keys: np.ndarray, matches: ScoredPairs, rejected: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """The first key of each row's cluster, and the row's probability.

        `keys` ascend, and hold every row of the `matches`. `rejected` is the highest probability
        of each row's pairs that are no match.
        """
        pairs = keys.searchsorted(matches.pairs)
        excluded = self.scorer.unreliable_rows(source, keys, pairs)
        kept = ~excluded[pairs].any(axis=1)
        rules = RuleValues.none(len(keys))
        if self.schema.has_rules:
            rules = RuleValues.of(self.schema.fields, source.take(keys).values)
        firsts, probabilities = cluster(
            ScoredPairs(pairs[kept], matches.probabilities[kept]),
            self.constraints.among(keys),
            rules,
            lambda places: self.scorer.probabilities(source, keys[places]),
            self.threshold,
            rejoin=self.scorer.allows_for_chains,
        )
        alone = np.bincount(firsts)[firsts] == 1
        probabilities[alone] = np.minimum(probabilities, 1 - rejected)[alone]
        return keys[firsts], probabilities

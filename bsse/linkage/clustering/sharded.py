"""Clustering on the workers: rows that matches connect go to one shard, and are clustered there."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import chain, pairwise

import numpy as np
import pyarrow as pa

from bsse.execution import shuffle
from bsse.execution.runner import Runner
from bsse.linkage.clustering.components import Components
from bsse.linkage.clustering.matches import Clusterer
from bsse.linkage.clustering.mean_linkage import ScoredPairs
from bsse.linkage.partitions import RecordPartitions
from bsse.linkage.scoring.candidate_scoring import SCORED
from bsse.storage.row_keys import INDEX

CLUSTERS = "clusters"  # Each row's key as `row`, `id`, its cluster's `first` key and `probability`.

_PARTITIONS_IN_A_SPAN = 32  # The connected components of about a million rows are held at once.


@dataclass(frozen=True)
class ShardedClustering:
    """There are as many shards as partitions of the index, and results are stored by shard."""

    partitions: RecordPartitions
    clusterer: Clusterer

    @property
    def shards(self) -> range:
        return self.partitions.of_table(INDEX)

    def run(self, runner: Runner) -> None:
        if self.partitions.missing("components", self.shards):
            runner.call(self._connect, "connect")
        runner.map(self._send, self.shards, "send pairs")
        self.partitions.fill(runner, CLUSTERS, self.shards, self._cluster)

    def results(self, kind: str) -> Iterator[pa.Table]:
        return (self.partitions.get(kind, shard) for shard in self.shards)

    def _scored(self, number: int) -> ScoredPairs:
        left, right, scores = (c.to_numpy() for c in self.partitions.get(SCORED, number).columns)
        return ScoredPairs(np.column_stack([left, right]), scores)

    def _connect(self) -> None:
        """Store, for each row, the first row that matches connect it to."""
        partitions, numbers, step = self.partitions, self.shards, _PARTITIONS_IN_A_SPAN
        end = partitions.records(numbers[-1]).keys[-1] + 1
        spans = [range(*ends) for ends in pairwise([*partitions.first_keys[numbers[::step]], end])]
        matches = (
            pairs[scores >= self.clusterer.threshold]
            for pairs, scores in map(self._scored, numbers)
        )
        connected = Components(spans).numbers(chain([self.clusterer.constraints.together], matches))
        for place, (firsts, span) in enumerate(zip(connected, spans, strict=True)):
            for number in numbers[place * step :][:step]:
                rows = partitions.records(number).keys - span.start
                partitions.put("components", number, pa.table([firsts[rows]], ["first"]))

    def _send(self, number: int) -> None:
        """Send a partition's rows and matches to the shards of their connected components."""
        partitions, (pairs, scores) = self.partitions, self._scored(number)
        keys, firsts = partitions.records(number).keys, partitions.get("components", number)[0]
        places, matched = keys.searchsorted(pairs[:, 0]), scores >= self.clusterer.threshold
        best_rejected = np.zeros(len(keys))
        np.maximum.at(best_rejected, places[~matched], scores[~matched])
        rows = {"row": keys, "id": partitions.ids(keys).combine_chunks(), "best": best_rejected}
        matches = {"left": pairs[matched, 0], "right": pairs[matched, 1], "score": scores[matched]}
        homes = {"rows": firsts.to_numpy(), "matches": firsts.to_numpy()[places[matched]]}
        for name, columns in (("rows", rows), ("matches", matches)):
            batch = pa.record_batch(columns)
            shuffle.send(
                partitions.folder, f"{name}/{number}", batch, homes[name], len(self.shards)
            )

    def _cluster(self, shard: int) -> pa.Table:
        rows, matches = (
            shuffle.receive(self.partitions.folder, (f"{name}/{n}" for n in self.shards), shard)
            for name in ("rows", "matches")
        )
        keys = rows["row"].to_numpy()
        pairs = np.column_stack([matches["left"], matches["right"]])
        scored = ScoredPairs(pairs, matches["score"].to_numpy())
        clustered = self.clusterer.cluster(self.partitions, keys, scored, rows["best"].to_numpy())
        return pa.table([keys, rows["id"], *clustered], ["row", "id", "first", "probability"])

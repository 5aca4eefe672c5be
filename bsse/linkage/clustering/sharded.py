"""Clustering on the workers: rows that matches connect go to one shard, and are clustered there."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from itertools import chain, pairwise

import numpy as np
import pyarrow as pa

from bsse.execution import shuffle
from bsse.execution.runner import Runner
from bsse.linkage.clustering.components import Components
from bsse.linkage.clustering.mean_linkage import Constraints, ScoredPairs, cluster, components
from bsse.linkage.clustering.merged_records import merge_records
from bsse.linkage.partitions import RecordPartitions
from bsse.linkage.pipeline import SCORED
from bsse.linkage.scoring.scorer import Scorer
from bsse.storage.row_keys import INDEX
from bsse.storage.stored_tables import StoredTables
from bsse.storage.versions import Version

CLUSTERS = "clusters"  # Each row's key as `row`, `id`, its cluster's `first` key and `probability`.
MERGED = "merged"  # Each cluster's `first` key and `size`, then its cells as `c0`, `c1` and so on.

_PARTITIONS_IN_A_SPAN = 32  # The connected components of about a million rows are held at once.


@dataclass(frozen=True)
class ShardedClustering:
    """There are as many shards as partitions of the index, and results are stored by shard."""

    partitions: RecordPartitions
    scorer: Scorer
    threshold: float
    constraints: Constraints

    @property
    def shards(self) -> range:
        return self.partitions.of_table(INDEX)

    def run(self, runner: Runner) -> None:
        if self.partitions.missing("components", self.shards):
            runner.call(self._connect, "connect")
        runner.map(self._send, self.shards, "send pairs")
        self.partitions.fill(runner, CLUSTERS, self.shards, self._cluster)

    def merge_records(self, runner: Runner, version: Version) -> None:
        self.partitions.fill(runner, MERGED, self.shards, partial(self._merge, version))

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
        matches = (pairs[scores >= self.threshold] for pairs, scores in map(self._scored, numbers))
        connected = Components(spans).numbers(chain([self.constraints.together], matches))
        for place, (firsts, span) in enumerate(zip(connected, spans, strict=True)):
            for number in numbers[place * step :][:step]:
                rows = partitions.records(number).keys - span.start
                partitions.put("components", number, pa.table([firsts[rows]], ["first"]))

    def _send(self, number: int) -> None:
        """Send a partition's rows and matches to the shards of their connected components."""
        partitions, (pairs, scores) = self.partitions, self._scored(number)
        keys, firsts = partitions.records(number).keys, partitions.get("components", number)[0]
        places, matched = keys.searchsorted(pairs[:, 0]), scores >= self.threshold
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
        pairs = keys.searchsorted(np.column_stack([matches["left"], matches["right"]]))
        excluded = self.scorer.unreliable_rows(self.partitions, keys, components(pairs, len(keys)))
        kept = ~excluded[pairs].any(axis=1)
        firsts, probabilities = cluster(
            ScoredPairs(pairs[kept], matches["score"].to_numpy()[kept]),
            self.constraints.among(keys),
            self.scorer.rule_values(self.partitions, keys),
            lambda places: self.scorer.probabilities(self.partitions, keys[places]),
            self.threshold,
        )
        alone = np.bincount(firsts)[firsts] == 1
        probabilities[alone] = np.minimum(probabilities, 1 - rows["best"].to_numpy())[alone]
        columns = [keys, rows["id"], keys[firsts], probabilities]
        return pa.table(columns, ["row", "id", "first", "probability"])

    def _merge(self, version: Version, shard: int) -> pa.Table:
        clusters = self.partitions.get(CLUSTERS, shard)
        keys, firsts = clusters["row"].to_numpy(), clusters["first"].to_numpy()
        values = self.partitions.take(keys).values
        if values is None:
            values = StoredTables(version).values(keys)
        cells = merge_records(version.schema.fields, values, firsts).values()
        columns = dict(zip(("first", "size"), np.unique(firsts, return_counts=True), strict=True))
        return pa.table(columns | {f"c{place}": column for place, column in enumerate(cells)})

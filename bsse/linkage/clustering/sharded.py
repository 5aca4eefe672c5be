"""From scored pairs to clusters: connected rows go to one shard, and are clustered there."""

from dataclasses import dataclass
from itertools import chain

import numpy as np
import pyarrow as pa

from bsse.execution import shuffle
from bsse.execution.runner import Runner
from bsse.linkage.clustering.components import Components
from bsse.linkage.clustering.mean_linkage import Rules, Scored, cluster, components
from bsse.linkage.comparisons.sparse_records import LOOK_ALIKES, are_a_thin_crowd
from bsse.linkage.partitions import INDEX, RecordPartitions
from bsse.linkage.pipeline import Model, pair_scorer
from bsse.text.fields import Records

_SPAN_BLOCKS = 32


@dataclass(frozen=True)
class Clustering:
    """Fills `clusters`, by shard, with `row`, `id`, its cluster's `first` row and `probability`."""

    model: Model
    desk: RecordPartitions
    threshold: float
    rules: Rules

    @property
    def shards(self) -> range:
        return self.desk.blocks(INDEX)

    def run(self, runner: Runner) -> None:
        if not self.desk.missing("clusters", self.shards):
            return
        if self.desk.missing("groups", self.shards):
            runner.call(self._connect, "connect")
        runner.map(self._send, self.shards, "send pairs")
        self.desk.fill(runner, "clusters", self.shards, self._cluster)

    def _scored(self, block: int) -> Scored:
        left, right, found = (own.to_numpy() for own in self.desk.get("scored", block).columns)
        return Scored(np.column_stack([left, right]), found)

    def _connect(self) -> None:
        """Fills `groups` with the first row that matches connect each row to."""
        desk, blocks = self.desk, self.shards
        runs = [blocks[at : at + _SPAN_BLOCKS] for at in range(0, len(blocks), _SPAN_BLOCKS)]
        spans = [range(desk.rows_of(run[0]).start, desk.rows_of(run[-1]).stop) for run in runs]
        matches = (pairs[found >= self.threshold] for pairs, found in map(self._scored, blocks))
        numbers = Components(spans).numbers(chain([self.rules.together], matches))
        for firsts, run in zip(numbers, runs, strict=True):
            for place, block in enumerate(run):
                own = firsts[place * desk.block_rows :][: desk.block_rows]
                desk.put("groups", block, pa.table({"group": own}))

    def _send(self, block: int) -> None:
        desk, rows, (pairs, found) = self.desk, self.desk.rows_of(block), self._scored(block)
        groups, best = desk.get("groups", block)["group"].to_numpy(), np.zeros(len(rows))
        places, matched = pairs[:, 0] - rows.start, found >= self.threshold
        np.maximum.at(best, places[~matched], found[~matched])
        members = {
            "row": np.arange(rows.start, rows.stop),
            "id": desk.get("ids", block)["id"].combine_chunks(),
            "best": best,
        }
        matches = {"left": pairs[matched, 0], "right": pairs[matched, 1], "found": found[matched]}
        for name, own, keys in (
            ("members", members, groups),
            ("matches", matches, groups[places[matched]]),
        ):
            shuffle.send(
                desk.folder, f"{name}/{block}", pa.record_batch(own), keys, len(self.shards)
            )

    def _cluster(self, shard: int) -> pa.Table:
        members, matches = (
            shuffle.receive(self.desk.folder, (f"{name}/{block}" for block in self.shards), shard)
            for name in ("members", "matches")
        )
        rows, score = members["row"].to_numpy(), pair_scorer(self.model, self.desk)
        pairs = rows.searchsorted(np.column_stack([matches["left"], matches["right"]]))
        rules = Rules(
            *(rows.searchsorted(own[np.isin(own, rows).all(axis=1)]) for own in self.rules)
        )
        kept = ~self._thin_crowds(rows, components(pairs, len(rows)))[pairs].any(axis=1)
        scored = Scored(pairs[kept], matches["found"].to_numpy()[kept])
        firsts, found = cluster(
            len(rows), scored, rules, lambda own: score(rows[own]), self.threshold
        )
        alone = np.bincount(firsts)[firsts] == 1
        found[alone] = np.minimum(found, 1 - members["best"].to_numpy())[alone]
        return pa.table(
            {"row": rows, "id": members["id"], "first": rows[firsts], "probability": found}
        )

    def _thin_crowds(self, rows: np.ndarray, groups: np.ndarray) -> np.ndarray:
        version, crowded = self.model.version(), np.bincount(groups)[groups] >= LOOK_ALIKES
        found = np.zeros(len(rows), bool)
        if version.matching and crowded.any():
            records = Records(version.schema.fields, self.desk.cards(rows[crowded]).values)
            found[crowded] = are_a_thin_crowd(
                records, groups[crowded], version.matching.usual_cells
            )
        return found

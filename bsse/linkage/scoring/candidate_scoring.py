"""Scoring the candidates that blocking has stored, on the workers."""

from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from bsse.execution import shuffle
from bsse.execution.runner import Runner
from bsse.linkage.blocking.candidates import MOST_CANDIDATES, Candidates
from bsse.linkage.blocking.nearest_codes import CANDIDATES
from bsse.linkage.partitions import RecordPartitions
from bsse.linkage.records import RecordSource
from bsse.linkage.scoring.scorer import Scorer
from bsse.storage.row_keys import INCOMING, INDEX

SCORED = "scored"  # The result of `CandidateScoring`: `left`, `right` and `probability`.

# A small table can afford to score more of each row's candidates, up to so many pairs in all.
_AFFORDABLE_PAIRS = {
    INDEX: 30_000,
    INCOMING: 300_000,  # A link has no cluster to fill in a missed pair.
}

_SCORED_SHARDS = "scored by shard"


@dataclass(frozen=True)
class CandidateScoring:
    """Stores the result `SCORED` for each partition of `table`.

    The rows of one entity lie anywhere, and are each other's candidates. So they are first sent
    to one shard, where each row is tokenised about once, and each pair is compared once.
    """

    scorer: Scorer
    partitions: RecordPartitions
    table: int
    threshold: float

    def run(self, runner: Runner) -> None:
        partitions, numbers = self.partitions, self._numbers
        if shards := partitions.missing(_SCORED_SHARDS, range(len(numbers))):
            runner.map(self._send, numbers, "send candidates")
            runner.map(self._score, shards, "score")
        partitions.fill(runner, SCORED, numbers, self._collect)

    @property
    def _numbers(self) -> range:
        return self.partitions.of_table(self.table)

    def _send(self, number: int) -> None:
        """A row goes by the least key among its own and its candidates', which an entity shares."""
        every = Candidates.from_table(self.partitions.get(CANDIDATES, number))
        candidates = worth_scoring(self.scorer, every, self.table, self._n_rows)
        keys, rows = np.unique(candidates.left, return_inverse=True)
        np.minimum.at(keys, rows, candidates.right)
        batch = pa.record_batch(candidates._asdict() | {"group": keys[rows]})
        name = f"to score/{number}"
        shuffle.send(self.partitions.folder, name, batch, keys[rows], len(self._numbers))

    def _score(self, shard: int) -> None:
        partitions, numbers = self.partitions, self._numbers
        received = shuffle.receive(partitions.folder, (f"to score/{n}" for n in numbers), shard)
        by_group = np.argsort(received["group"].to_numpy(), kind="stable")
        candidates = Candidates.from_table(received.drop_columns("group")).take(by_group)
        depth = scoring_depth(self.scorer, self.table, self._n_rows)
        pairs, scores = score_candidates(self.scorer, partitions, candidates, depth, self.threshold)
        batch = pa.record_batch({"left": pairs[:, 0], "right": pairs[:, 1], "probability": scores})
        homes = partitions.holding(pairs[:, 0]) - numbers.start
        name = f"{_SCORED_SHARDS}/{shard}"
        shuffle.send_to(partitions.folder, name, batch, homes, len(numbers), durable=True)

    def _collect(self, number: int) -> pa.Table:
        names = (f"{_SCORED_SHARDS}/{shard}" for shard in range(len(self._numbers)))
        scored = shuffle.receive(self.partitions.folder, names, self._numbers.index(number))
        return pa.table(scored).sort_by("left")

    @property
    def _n_rows(self) -> int:
        return self.partitions.sizes[self.table]


def scoring_depth(scorer: Scorer, table: int, n_rows: int) -> int:
    """The `depth` for `score_candidates`, if their `table` has so many rows."""
    return min(max(scorer.depth, _AFFORDABLE_PAIRS[table] // n_rows), MOST_CANDIDATES)


def worth_scoring(scorer: Scorer, candidates: Candidates, table: int, n_rows: int) -> Candidates:
    """The candidates for `score_candidates`, likewise."""
    if table == INDEX:  # Clustering scores the pairs that this leaves out.
        depth = scoring_depth(scorer, table, n_rows)
        candidates = candidates.take(candidates.sampling_weights(depth) > 0)
    is_affordable = candidates.ranks < _AFFORDABLE_PAIRS[table] // n_rows
    return candidates.take((candidates.distance <= scorer.reach) | is_affordable)


def score_candidates(
    scorer: Scorer, source: RecordSource, candidates: Candidates, depth: int, threshold: float
) -> tuple[np.ndarray, np.ndarray]:
    """Score each row's first `depth` candidates, and twice as many while the last lot held a match.

    Returns the (pairs, 2) keys that were scored, and their probabilities.
    """
    ranks, pairs = candidates.ranks, candidates.pairs
    probabilities, wanted = np.full(len(pairs), np.nan), ranks < depth
    while wanted.any():
        probabilities[wanted] = scorer.probabilities(source, pairs[wanted])
        still_matching = candidates.left[wanted & (probabilities >= threshold)]
        wanted = (ranks >= depth) & (ranks < 2 * depth) & np.isin(candidates.left, still_matching)
        depth *= 2
    scored = ~np.isnan(probabilities)
    return pairs[scored], probabilities[scored]

"""Clustering again only the entities that changed rows touch.

The changed rows look for matches, and so do the others of their entities, which a row that has
left may have kept apart from another. The entities of all these rows and of their matches are
clustered afresh. Every other entity stays as it is.
"""

from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from bsse.execution.runner import Runner
from bsse.linkage.blocking.stored_rows import candidates_of_stored
from bsse.linkage.cached_records import CachedRecords
from bsse.linkage.clustering.matches import Clusterer
from bsse.linkage.clustering.mean_linkage import ScoredPairs, components
from bsse.linkage.scoring.candidate_scoring import score_candidates, scoring_depth, worth_scoring
from bsse.storage.entities import NO_ENTITY, StoredEntities, entity_numbers
from bsse.storage.row_keys import INDEX
from bsse.storage.versions import Version

_QUERIES_IN_A_TASK = 4096  # A task holds the values of these rows' candidates.
_CACHE_BYTES = 2**28  # This holds about a million people, and fits a small worker.
_MOST_ROWS = 2**16  # One task clusters what so many changed rows touch.
_MOST_SHARE = 0.25  # Changes to this share of the rows touch about all the entities.


def is_small_change(n_changed: int, n_rows: int) -> bool:
    return n_changed <= min(_MOST_ROWS, _MOST_SHARE * n_rows)


@dataclass(frozen=True)
class Increment:
    version: Version
    clusterer: Clusterer
    decided: np.ndarray  # These rows' decisions have changed.

    def score(self, runner: Runner) -> ScoredPairs:
        queries = runner.call(self._queries, "find changed rows")
        batches = np.array_split(queries, 1 + len(queries) // _QUERIES_IN_A_TASK)
        scored = runner.map(self._score, batches, "score")
        return ScoredPairs(*map(np.concatenate, zip(*scored, strict=True)))

    def cluster(self, runner: Runner, scored: ScoredPairs) -> pa.Table:
        """The touched rows, with the columns of `sharded.CLUSTERS`."""
        return runner.call(partial(self._cluster, scored), "cluster")

    def __reduce__(self) -> tuple[Any, ...]:
        return Increment, (self.version.unread(), self.clusterer, self.decided)

    @cached_property
    def _records(self) -> CachedRecords:
        """Scattered rows lie in every chunk, and each step needs some more of them."""
        return CachedRecords(self.version, _CACHE_BYTES)

    @cached_property
    def _stored(self) -> StoredEntities:
        return StoredEntities(self.version)

    def _queries(self) -> np.ndarray:
        parts = self._stored.parts(["row", "stale"])
        stale = [part["row"].filter(part["stale"]).to_numpy() for part in parts]
        return np.array(self._whole_entities(np.concatenate([self.decided, *stale]))["row"])

    def _score(self, queries: np.ndarray) -> ScoredPairs:
        scorer, version = self.clusterer.scorer, self.version
        candidates = candidates_of_stored(version, self._records, queries)
        candidates = worth_scoring(scorer, candidates, INDEX, version.manifest.rows)
        depth = scoring_depth(scorer, INDEX, version.manifest.rows)
        records = self._records.take(np.union1d(queries, candidates.right))
        threshold = self.clusterer.threshold
        return ScoredPairs(*score_candidates(scorer, records, candidates, depth, threshold))

    def _cluster(self, scored: ScoredPairs) -> pa.Table:
        clusterer, matched = self.clusterer, scored.probabilities >= self.clusterer.threshold
        rows = self._touched(np.union1d(self._queries(), scored.pairs[matched]))
        keys = rows["row"].to_numpy()
        records = self._records.take(keys)

        # An entity's rows are a group, as its matches made them one before.
        earlier = keys[_paths(entity_numbers(rows))]
        matches = ScoredPairs(
            np.vstack([scored.pairs[matched], earlier]),
            np.append(
                scored.probabilities[matched], clusterer.scorer.probabilities(records, earlier)
            ),
        )
        rejected = np.zeros(len(keys))
        places = keys.searchsorted(scored.pairs[~matched, 0])
        np.maximum.at(rejected, places, scored.probabilities[~matched])
        firsts, probabilities = clusterer.cluster(records, keys, matches, rejected)
        columns = [keys, self._ids(keys), firsts, probabilities]
        return pa.table(columns, ["row", "id", "first", "probability"])

    def _touched(self, keys: np.ndarray) -> pa.Table:
        """The entities of these rows, and of any that a steward has put together with them."""
        decided, places = np.unique(self.clusterer.constraints.together, return_inverse=True)
        groups = components(places, len(decided))
        while True:
            rows = self._whole_entities(keys)
            present = np.isin(decided, rows["row"])
            lacking = decided[np.isin(groups, groups[present]) & ~present]
            if not len(lacking):
                return rows
            keys = np.append(rows["row"], lacking)

    def _whole_entities(self, keys: np.ndarray) -> pa.Table:
        """The `row` and `entity` of these rows, and of the others in their entities."""
        rows, entities = pa.array(keys), self._stored.entities_at(keys).drop_null()
        return pa.concat_tables(
            part.filter(pc.or_(pc.is_in(part["row"], rows), pc.is_in(part["entity"], entities)))
            for part in self._stored.parts(["row", "entity"])
        )

    def _ids(self, keys: np.ndarray) -> pa.ChunkedArray:
        rows, parts = pa.array(keys), self._stored.parts(["row", "id"])
        return pa.concat_tables(part.filter(pc.is_in(part["row"], rows)) for part in parts)["id"]


def _paths(entities: np.ndarray) -> np.ndarray:
    """(pairs, 2) places that connect the rows of each entity."""
    order = np.argsort(entities, kind="stable")
    pairs = np.column_stack([order[:-1], order[1:]])
    left, right = entities[pairs.T]
    return pairs[(left == right) & (left != NO_ENTITY)]

"""Clerical review: a person checks the most doubtful clusters, and the decisions become pairs.

The clusters are the stored entities, or a result of `dedupe`. Those that the file of answers
touches are clustered again as they are shown, so the person sees what the next run will give.
"""

from typing import NamedTuple

import numpy as np
import pyarrow as pa

from bsse.errors import InputError
from bsse.ingest.answer_sheets import NO, YES
from bsse.linkage.active_learning.answer_file import AnswerFile, Edit
from bsse.linkage.cached_records import CachedRecords
from bsse.linkage.clustering.decisions import constraints_of, refuse_contradictions
from bsse.linkage.clustering.matches import Clusterer
from bsse.linkage.clustering.mean_linkage import ScoredPairs, components
from bsse.linkage.merging.plan import MergePlan
from bsse.linkage.merging.survivorship import surviving_values
from bsse.linkage.scoring.scorer import scorer_of
from bsse.options import MergeOptions
from bsse.search.cells import CellSearch
from bsse.storage.answers import AnsweredPairs
from bsse.storage.entities import StoredEntities
from bsse.storage.row_keys import are_among
from bsse.storage.stored_tables import StoredTables
from bsse.storage.versions import Version

_SHOWN_ROWS = 40  # Nobody checks more rows at once. A larger cluster shows its least sure ones.
_OUTSIDERS = 3  # More would seldom match, and confirming a cluster says no to each.
_CANDIDATES = 10  # Each row proposes so many outsiders, which are then scored.
_CACHE_BYTES = 2**28  # This holds about a million people.


class Cluster(NamedTuple):
    """One cluster as it is shown. Rows are given by their keys."""

    rows: np.ndarray  # The rows to show, in the index's order.
    probabilities: np.ndarray
    size: int
    merged: dict[str, object]
    outsiders: np.ndarray  # Each is from another cluster, and the likeliest comes first.
    outsider_probabilities: np.ndarray  # Its best with any of the rows.
    outsider_sizes: np.ndarray
    kept_apart: np.ndarray  # Whether a decision already parts it from one of the rows.


class ReviewSession:
    """`clusters` and `probabilities` have an entry for each row of the index, in its order."""

    def __init__(
        self,
        version: Version,
        cells: CellSearch,
        file: AnswerFile | None,
        clusters: np.ndarray,
        probabilities: np.ndarray,
    ) -> None:
        self._version, self._cells, self._file = version, cells, file
        self._clusters, self._probabilities = clusters, probabilities
        self._scorer, self._records = scorer_of(version), CachedRecords(version, _CACHE_BYTES)
        entities = StoredEntities.of(version)
        self._stored = entities.decisions if entities else AnsweredPairs()
        self._threshold = (entities and entities.state.threshold) or self._scorer.threshold
        by_doubt = np.argsort(probabilities, kind="stable")
        # Each cluster is in the queue once, as its least sure row.
        self._queue = by_doubt[np.sort(np.unique(clusters[by_doubt], return_index=True)[1])]
        self._sizes = np.bincount(clusters)
        self._edits: list[tuple[int, Edit]] = []

    @property
    def can_undo(self) -> bool:
        return bool(self._edits)

    def waiting(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The clusters that nobody has decided on: the least sure row's key and probability, and
        the size. The most doubtful comes first."""
        rows = self._rows_at(self._decisions.pairs)
        clusters = self._clusters[rows]
        settles = (clusters[:, :1] == clusters[:, 1:]) | (self._sizes[clusters] == 1)
        queue = self._queue[~np.isin(self._queue, rows[settles])]
        return self._keys_of(queue), self._probabilities[queue], self._sizes[self._clusters[queue]]

    def cluster_of(self, key: int) -> Cluster:
        keys, probabilities = self._members(key)
        shown = np.sort(np.argsort(probabilities, kind="stable")[:_SHOWN_ROWS])
        outsiders, scores, sizes = self._outsiders(keys, keys[shown])
        apart = self._decisions.pairs[self._decisions.verdicts == NO]
        kept_apart = np.isin(outsiders, apart[np.isin(apart, keys).any(axis=1)])
        facts = len(keys), self._merged(keys), outsiders, scores, sizes, kept_apart
        return Cluster(keys[shown], probabilities[shown], *facts)

    def confirm(self, rows: np.ndarray, outsiders: np.ndarray) -> None:
        """The rows are one entity, and the outsiders are not part of it."""
        together, apart = _pairs(rows[0], rows[1:], YES), _pairs(rows[0], outsiders, NO)
        self._decide(rows[0], together.plus(apart))

    def take_out(self, key: int) -> int:
        """Part a row from all others of its cluster, and return one of those."""
        keys, _ = self._members(key)
        if len(keys) == 1:
            raise InputError("that row is already alone")
        others = keys[keys != key]
        self._decide(key, _pairs(key, others, NO))
        return int(others[0])

    def join(self, key: int, other: int) -> None:
        """Make two rows' clusters one. Any earlier no between the two becomes a yes."""
        ours, theirs = self._members(key)[0], self._members(other)[0]
        if other in ours:
            raise InputError("those rows are already together")
        pairs = self._decisions.pairs
        between = pairs[np.isin(pairs, ours).any(axis=1) & np.isin(pairs, theirs).any(axis=1)]
        pairs = np.unique(np.sort(np.vstack([between, [[key, other]]])), axis=0)
        self._decide(key, AnsweredPairs(pairs, np.full(len(pairs), YES, np.int8)))

    def undo(self) -> int | None:
        """Take back the last decision, and return a row that it was about."""
        if not (self._edits and self._file):
            return None
        self._file.revert(self._edits[-1][1])
        return self._edits.pop()[0]

    @property
    def _decisions(self) -> AnsweredPairs:
        """As `resolve` reads them: the file's answer replaces a stored one."""
        return _replaced(self._stored, self._file.answers if self._file else AnsweredPairs())

    def _decide(self, key: int, answers: AnsweredPairs) -> None:
        assert self._file is not None
        if len(answers.pairs):
            self._file.reload()
            after = _replaced(self._decisions, answers)
            n_earlier = len(after.pairs) - len(answers.pairs)
            refuse_contradictions(self._version, after, n_earlier, "Not saved")
            self._edits.append((int(key), self._file.record(answers)))

    def _members(self, key: int) -> tuple[np.ndarray, np.ndarray]:
        """The ascending keys of the row's cluster under the decisions, and their probabilities."""
        decisions, cluster = self._decisions, self._clusters[self._rows_at(np.array(key))]
        decided = self._clusters[self._rows_at(decisions.pairs)]
        joined = components(decided[decisions.verdicts == YES], len(self._sizes))
        rows = np.flatnonzero(joined[self._clusters] == joined[cluster])
        keys, inside = self._keys_of(rows), (joined[decided] == joined[cluster]).all(axis=1)
        if not inside.any():
            return keys, self._probabilities[rows]

        # A path through each earlier cluster makes its rows a group, as their matches did.
        order = np.argsort(self._clusters[rows], kind="stable")
        path = np.column_stack([order[:-1], order[1:]])
        path = keys[path[np.diff(self._clusters[rows][order]) == 0]]
        records = self._records.take(keys)
        matches = ScoredPairs(path, self._scorer.probabilities(records, path))
        constraints = constraints_of(self._version, decisions.take(inside))
        clusterer = Clusterer(self._version.schema, self._scorer, self._threshold, constraints)
        firsts, probabilities = clusterer.cluster(records, keys, matches, np.zeros(len(keys)))
        ours = firsts == firsts[keys.searchsorted(key)]
        return keys[ours], probabilities[ours]

    def _outsiders(
        self, members: np.ndarray, shown: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The likeliest row of each of the nearest other clusters, its score, and their sizes."""
        codes = StoredTables(self._version).codes(shown)
        nearest = self._cells.find(codes, _CANDIDATES + len(shown), exact=True)
        pairs = np.column_stack([shown[nearest.queries], nearest.slots])
        pairs = pairs[~np.isin(nearest.slots, members)]
        scores = self._scorer.probabilities(self._records, pairs) if len(pairs) else np.zeros(0)
        chosen, sizes, seen = list[int](), [], set[int]()
        for place in np.argsort(-scores, kind="stable").tolist():
            if len(chosen) < _OUTSIDERS and pairs[place, 1] not in seen:
                theirs, _ = self._members(pairs[place, 1])
                seen.update(theirs.tolist())
                chosen.append(place)
                sizes.append(len(theirs))
        return pairs[chosen, 1], scores[chosen], np.array(sizes, np.int64)

    def _merged(self, keys: np.ndarray) -> dict[str, object]:
        version, store = self._version, self._version.store
        plan = MergePlan.of(version, MergeOptions(merged="merged.csv"))
        assert plan is not None
        kept = pa.table({})
        if version.schema.kept:
            kept = store.take(store.read_kept, self._rows_at(keys))
        columns = {name: kept[name].combine_chunks() for name in kept.column_names}
        values, one_cluster = StoredTables(version).values(keys), np.zeros(len(keys), np.int64)
        chosen = surviving_values(plan, values, columns, one_cluster)
        return {name: cells[0].as_py() for name, (cells, _) in chosen.items()}

    def _rows_at(self, keys: np.ndarray) -> np.ndarray:
        return self._version.store.codes.rows_at(keys)

    def _keys_of(self, rows: np.ndarray) -> np.ndarray:
        return self._version.store.codes.slots_of(rows)


def _pairs(key: int, others: np.ndarray, verdict: int) -> AnsweredPairs:
    pairs = np.column_stack([np.full(len(others), key), others]).astype(np.int64)
    return AnsweredPairs(pairs, np.full(len(others), verdict, np.int8))


def _replaced(earlier: AnsweredPairs, later: AnsweredPairs) -> AnsweredPairs:
    return earlier.take(~are_among(earlier.pairs, later.pairs)).plus(later).decided

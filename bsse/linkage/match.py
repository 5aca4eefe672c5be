"""`match`: the stored rows that a few new records match, found in the calling process."""

import numpy as np
import pyarrow as pa

from bsse.kernels.hamming import as_words
from bsse.kernels.predicates import NO_KEY
from bsse.linkage.blocking.shared_keys import SharedKeys
from bsse.linkage.cached_records import CachedRecords, WithIncoming
from bsse.linkage.link_rules import PartnerRules
from bsse.linkage.records import EncodedRecords
from bsse.linkage.scoring.scorer import scorer_of, warn_if_guessing
from bsse.search.cells import CACHE_BYTES, CellSearch
from bsse.search.loaded import as_table, ranks, take_unchecked
from bsse.storage.entities import StoredEntities
from bsse.storage.row_keys import INCOMING, row_keys, slots_of
from bsse.storage.versions import Version
from bsse.text.fields import Records

_SPARE_CANDIDATES = 10  # A record has so many candidates, and two more for each match asked for.
_ENOUGH_RECALL = 0.95  # Blocks that find less, as they do in one long text, need the codes' help.
_ENOUGH_KEYS = 3  # So does a record that fills too few cells for so many keys.
_SCANNED_ROWS = 2**16  # Scanning so many codes takes less time than scoring a few pairs.


class Matching:
    """Answers `match` for one version. Threads can share it."""

    def __init__(self, version: Version, cells: CellSearch) -> None:
        version.manifest.require_rows()
        warn_if_guessing(version)
        self.scorer, self._version, self._cells = scorer_of(version), version, cells
        self._stored = CachedRecords(version, CACHE_BYTES // 2)
        self._blocks = SharedKeys(version, CACHE_BYTES) if version.blocking else None
        self._entities = StoredEntities.of(version)

    def matches(
        self,
        ids: pa.Array,
        codes: np.ndarray,
        records: Records | None,
        k: int,
        threshold: float | None,
    ) -> pa.Table:
        """The `k` likeliest matches of each of some records, as `IndexReader.match` gives them."""
        values = None if records is None else records.values
        threshold = self.scorer.threshold if threshold is None else threshold
        rows = EncodedRecords(row_keys(INCOMING, np.arange(len(ids))), as_words(codes), values)
        source = WithIncoming(self._stored, rows)
        pairs, scores = np.zeros((0, 2), np.int64), np.zeros(0)
        if len(ids):
            pairs = self._candidates(rows.keys, codes, records, _SPARE_CANDIDATES + 2 * k)
            scores = self.scorer.probabilities(source, pairs)
        # A pair that a rule forbids has a probability of 0, and is no match at any threshold.
        kept = np.flatnonzero((scores >= threshold) & (scores > 0))
        distances = np.zeros(len(kept))
        if len(np.unique(scores[kept])) < len(kept):  # A sparse record's are capped at one value.
            keys, places = np.unique(pairs[kept], return_inverse=True)
            distances = source.take(keys).distances(places, self._version.aspect.embedding.weights)
        kept = kept[np.lexsort((pairs[kept, 1], distances, -scores[kept], pairs[kept, 0]))]
        if len(kept) > 1 and self._version.schema.records and self._version.schema.has_rules:
            rules = PartnerRules(self._version.schema.fields, self._stored)
            kept = kept[~rules.outranked(*pairs[kept].T)]
        rank = ranks(slots_of(pairs[kept, 0]))
        kept, rank = kept[rank <= k], rank[rank <= k]
        columns = {
            "query_id": take_unchecked(ids, slots_of(pairs[kept, 0])),
            "rank": rank,
            "id": self._stored.ids(pairs[kept, 1]),
            "probability": scores[kept].astype(np.float64),
        }
        if self._entities:
            columns["entity"] = self._entities.entities_at(pairs[kept, 1])
        return as_table(columns)

    def _candidates(
        self, keys: np.ndarray, codes: np.ndarray, records: Records | None, most: int
    ) -> np.ndarray:
        """The (pairs, 2) keys to score: by blocks, and by codes where those are cheap or needed."""
        is_small, blocking = self._version.manifest.rows <= _SCANNED_ROWS, self._version.blocking
        parts, by_code = [], np.ones(len(keys), bool)
        if self._blocks and blocking and records:
            blocking_keys = self._version.blocking_keys.of_records(records, codes)
            parts.append(self._blocks.candidates_by_keys(keys, blocking_keys, most).pairs)
            if not is_small and (blocking.recall is None or blocking.recall >= _ENOUGH_RECALL):
                by_code = (blocking_keys != NO_KEY).sum(axis=0) < _ENOUGH_KEYS
        if by_code.any():
            nearest = self._cells.find(codes[by_code], max(most, self.scorer.depth), is_small)
            parts.append(np.column_stack([keys[by_code][nearest.queries], nearest.slots]))
        return parts[0] if len(parts) == 1 else np.unique(np.vstack(parts), axis=0)

"""`judge`: the probability of given pairs, in the calling process."""

import logging
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from bsse.errors import InputError
from bsse.ingest.pairs import PairTable
from bsse.kernels.hamming import as_words
from bsse.linkage.records import EncodedRecords, StoredRecords
from bsse.linkage.scoring.scorer import (
    Scorer,
    scorer_of,
    states_probabilities,
    warn_if_guessing,
)
from bsse.storage.row_keys import INCOMING, row_keys
from bsse.storage.stored_tables import StoredTables
from bsse.storage.versions import Version

logger = logging.getLogger("bsse")

_EVEN_ODDS = 0.5  # Without a matcher, pairs that someone asks about are taken to be a toss-up.


class GivenRows(NamedTuple):
    """Rows that a caller gave by their values."""

    ids: pa.Array
    codes: np.ndarray
    values: list[pa.Table]  # In batches. There are none unless the rows have text.


@dataclass(frozen=True)
class Judge:
    version: Version

    @cached_property
    def scorer(self) -> Scorer | None:
        """None if the index has nothing to go by."""
        if not states_probabilities(self.version):
            return None
        warn_if_guessing(self.version)
        return scorer_of(self.version)

    def given_rows(self, left: GivenRows, right: GivenRows, prior: float | None) -> pa.Table:
        """Judge row i of `left` against row i of `right`."""
        if len(left.ids) != len(right.ids):
            raise InputError(
                f"judge needs as many rows on each side, but the left has {len(left.ids):,} "
                f"and the right has {len(right.ids):,}"
            )
        keys = row_keys(INCOMING, np.arange(2 * len(left.ids)))
        values = pa.concat_tables(left.values + right.values) if left.values else None
        records = EncodedRecords(keys, as_words(np.vstack([left.codes, right.codes])), values)
        pairs = self._index_side_last(records, keys.reshape(2, -1).T)
        return self._judge(records, pairs, [left.ids, right.ids], prior)

    def stored_rows(self, file: PairTable, prior: float | None) -> pa.Table:
        """Judge the pairs that a file names by id."""
        tables = StoredTables(self.version)
        listed = tables.pairs(file, tables.query_table)
        pairs = np.column_stack([listed.left, listed.right])
        ids = [tables.ids(side) for side in pairs.T]
        return self._judge(StoredRecords(self.version).of_pairs(pairs), pairs, ids, prior)

    def _judge(
        self, records: EncodedRecords, pairs: np.ndarray, ids: list[pa.Array], prior: float | None
    ) -> pa.Table:
        version, scorer = self.version, self.scorer
        distances = records.distances(
            records.keys.searchsorted(pairs), version.aspect.embedding.weights
        )
        probabilities, similar = (
            pa.nulls(len(pairs), pa.float64()),
            pa.nulls(len(pairs), pa.bool_()),
        )
        if scorer and version.matching:
            prior = prior or scorer.prior
            probabilities = scorer.with_prior(prior).probabilities(records, pairs)
            similar = probabilities >= scorer.threshold
        elif scorer:
            prior = prior or _EVEN_ODDS
            probabilities = scorer.with_prior(prior).probabilities(records, pairs, distances)
            similar = scorer.probabilities(records, pairs, distances) >= scorer.threshold
            if version.aspect.pair_metrics and version.aspect.is_measured:
                similar = distances <= version.aspect.pair_metrics.calibration.radius
                logger.info(
                    "probabilities assume that %g%% of such pairs are similar (--prior)",
                    100 * prior,
                )
        names = ["left_id", "right_id", "distance", "probability", "similar"]
        table = pa.table([*ids, distances, probabilities, similar], names)
        return table.replace_schema_metadata({"prior": str(prior or _EVEN_ODDS)})

    def _index_side_last(self, records: EncodedRecords, pairs: np.ndarray) -> np.ndarray:
        """Turn round the pairs whose left row alone is the index's, where context needs that."""
        info = self.version.matching
        if not (info and info.context and self.version.link and len(pairs)):
            return pairs
        from bsse.linkage.scoring.matcher_scorer import MatcherScorer

        assert isinstance(self.scorer, MatcherScorer)
        left, right = self.scorer.matcher.comparer.context.is_indexed(records.words).reshape(2, -1)
        return np.where((left & ~right)[:, None], pairs[:, ::-1], pairs)

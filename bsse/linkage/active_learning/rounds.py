"""What a round of answers changed, so that people know when to stop."""

import numpy as np

from bsse.evaluation.matches import disputed
from bsse.linkage.active_learning.pool import QuestionPool
from bsse.linkage.records import StoredRecords
from bsse.linkage.scoring.scorer import scorer_of
from bsse.model.matching import DISPUTED, Dispute, RoundSummary
from bsse.storage.answers import AnsweredPairs
from bsse.storage.row_keys import keys_at, positions_of
from bsse.storage.stored_tables import StoredTables
from bsse.storage.versions import Version

_SAMPLED_ROWS = 1000  # The counts are estimated from so many rows' candidates.
_HOPELESS_ODDS = -8.0  # A pair below these log odds hardly ever matched in the version before.
_HOPELESS_STEP = 4  # So one in so many of them stands for the rest.


def summarise_round(version: Version, before: Version | None) -> RoundSummary:
    answers, tables = AnsweredPairs.stored(version), StoredTables(version)
    pool = QuestionPool.of(version, _SAMPLED_ROWS, 0, answers)
    pairs, verdicts = answers.decided
    if version.matching:
        doubted = version.matching.sightings[DISPUTED]
    else:
        scores = scorer_of(version).probabilities(StoredRecords(version).of_pairs(pairs), pairs)
        doubted = disputed(pairs, verdicts > 0, scores)
    left_ids = tables.ids(np.array([pair.left for pair in doubted], int)).to_pylist()
    right_ids = tables.ids(np.array([pair.right for pair in doubted], int)).to_pylist()
    return RoundSummary(
        answers=len(pairs),
        matches=round(pool.weights @ pool.matched),
        doubtful=pool.n_doubtful(answers),
        changed=_n_changed(pool, version, before) if before else None,
        disputes=[
            Dispute(left=left, right=right, probability=pair.probability)
            for left, right, pair in zip(left_ids, right_ids, doubted, strict=True)
        ],
    )


def _n_changed(pool: QuestionPool, version: Version, before: Version) -> int | None:
    """The decisions that differ from the version before. None unless that had the same rows."""
    sizes = [(one.manifest.rows, one.manifest.link_rows) for one in (version, before)]
    if sizes[0] != sizes[1]:
        return None
    # A rebuild closes the gaps of deleted rows, and so gives the same rows other slots.
    pairs = keys_at(before.store, positions_of(version.store, pool.pairs))
    for now, then in zip(pool.pairs.T, pairs.T, strict=True):
        ids = StoredTables(version).ids(np.unique(now)), StoredTables(before).ids(np.unique(then))
        if not ids[0].equals(ids[1]):
            return None
    standing_in = _HOPELESS_STEP * (np.arange(len(pairs)) % _HOPELESS_STEP == 0)
    weights = pool.weights * np.where(pool.odds < _HOPELESS_ODDS, standing_in, 1)
    scorer, pairs = scorer_of(before), pairs[weights > 0]
    matched = scorer.probabilities(StoredRecords(before).of_pairs(pairs), pairs) >= scorer.threshold
    return round(weights[weights > 0] @ (matched != pool.matched[weights > 0]))

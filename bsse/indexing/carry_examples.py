"""Carrying the model's stored examples into a version in which some rows have changed."""

import numpy as np
import pyarrow as pa

from bsse.folder import Checksums, Folder
from bsse.storage.answers import AnsweredPairs
from bsse.storage.codes import parquet_bytes
from bsse.storage.holdout import holdout_slots
from bsse.storage.names import ANSWERS, HOLDOUT
from bsse.storage.versions import Version, write_record


def carry_pairs(old: Version, folder: Folder, deleted: np.ndarray) -> Checksums:
    """Write the answers and the report's pairs again, less those with a row in `deleted` slots."""
    written: Checksums = {}
    if ANSWERS in old.manifest.files:
        answers = AnsweredPairs.stored(old)
        kept = answers.take(np.flatnonzero(~np.isin(answers.pairs, deleted).any(axis=1)))
        written[ANSWERS] = folder.write(ANSWERS, kept.to_bytes())
    if matcher := old.matching:
        examples = {
            title: [pair for pair in pairs if not np.isin([pair.left, pair.right], deleted).any()]
            for title, pairs in matcher.sightings.items()
        }
        written |= write_record(folder, matcher.model_copy(update={"sightings": examples}))
    if old.round and len(deleted):
        ids = set(old.store.ids_of(old.store.codes.rows_at(deleted)).to_pylist())
        disputes = [pair for pair in old.round.disputes if ids.isdisjoint((pair.left, pair.right))]
        written |= write_record(folder, old.round.model_copy(update={"disputes": disputes}))
    return written


def carry_holdout(
    holdout: pa.Table, replaced: list[pa.Table], folder: Folder, deleted: np.ndarray
) -> Checksums:
    """Write the holdout again, with the `replaced` rows' new values and without deleted rows."""
    replaced = [part for part in replaced if len(part)]
    stale = np.concatenate([deleted, *(part["row"].to_numpy() for part in replaced)])
    parts = [holdout.filter(~np.isin(holdout["row"].to_numpy(), stale)), *replaced]
    holdout = pa.concat_tables(parts, promote_options="permissive").sort_by("row")
    holdout = holdout.filter(~np.isin(holdout_slots(holdout), deleted).any(axis=1))
    return {HOLDOUT: folder.write(HOLDOUT, parquet_bytes(holdout))}

"""What the model's files say about single rows, carried into a version whose rows have changed."""

from collections.abc import Callable

import numpy as np
import pyarrow as pa

from bsse.folder import Checksums, Folder
from bsse.storage.answers import AnsweredPairs
from bsse.storage.codes import parquet_bytes, parquet_table
from bsse.storage.names import ANSWERS, HOLDOUT
from bsse.storage.versions import Version, write_record


def carry_rows(old: Version, folder: Folder, dropped: np.ndarray, n_rows: int) -> Checksums:
    """`dropped` are ascending rows of `old`, and `n_rows` is how many the new version has."""

    def renumbered(rows: np.ndarray) -> np.ndarray:
        """-1 for a row that is gone. A linked table's are numbered on from the index's."""
        before = old.manifest.rows
        found = np.where(rows < before, rows - dropped.searchsorted(rows), rows + n_rows - before)
        return np.where(np.isin(rows, dropped), -1, found)

    written: Checksums = {}
    if ANSWERS in old.manifest.files:
        answers = AnsweredPairs.stored(old)
        pairs = renumbered(answers.pairs)
        kept = answers._replace(pairs=pairs).take(pairs.min(axis=1) >= 0)
        written[ANSWERS] = folder.write(ANSWERS, kept.to_bytes())
    if HOLDOUT in old.manifest.files and len(dropped):
        written[HOLDOUT] = folder.write(HOLDOUT, parquet_bytes(_exam(old, renumbered)))
    if about := old.matching:
        sightings = {
            title: [
                seen.model_copy(update={"left": pair[0], "right": pair[1]})
                for seen in own
                if min(pair := renumbered(np.array([seen.left, seen.right])).tolist()) >= 0
            ]
            for title, own in about.sightings.items()
        }
        written |= write_record(folder, about.model_copy(update={"sightings": sightings}))
    if old.round and len(dropped):
        ids = set(old.store.ids_of(dropped).to_pylist())
        disputes = [own for own in old.round.disputes if ids.isdisjoint((own.left, own.right))]
        written |= write_record(folder, old.round.model_copy(update={"disputes": disputes}))
    return written


def _exam(old: Version, renumbered: Callable[[np.ndarray], np.ndarray]) -> pa.Table:
    exam = parquet_table(old.read(HOLDOUT))
    for name in {"row", "partner"} & set(exam.column_names):
        rows = renumbered(exam[name].to_numpy())
        exam = exam.set_column(exam.column_names.index(name), name, [rows]).filter(rows >= 0)
    return exam

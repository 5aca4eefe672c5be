"""Finding queries for a new version, on which the depth of its rescoring is tuned."""

from dataclasses import replace
from functools import partial

import numpy as np

from bsse.execution.runner import Runner
from bsse.folder import Folder
from bsse.search.rescoring import Unrounded
from bsse.search.tuning.ground_truth import MIN_QUERIES
from bsse.search.tuning.rescoring import QUERIES, tune_rescoring
from bsse.staging.encode import read_model
from bsse.staging.staged_input import StagedInput
from bsse.storage.codes import CodeStore
from bsse.storage.layout import TableLayout
from bsse.storage.names import VECTORS

_MOST_CHUNKS = 32  # Each is read once more. Queries from fewer could be unlike the other rows.
_MOST_QUERY_SHARE = 0.1  # Queries are nobody's neighbours, so more would thin out a small index.


def with_rescoring(
    runner: Runner,
    staged: StagedInput,
    store: CodeStore,
    layout: TableLayout,
    held_out: np.ndarray,
    seed: int,
) -> TableLayout:
    """Tune on the linked table's rows, or else on held-out rows, or else on random ones."""
    code, rescorer = read_model(store.folder)
    if rescorer is None:
        return layout.model_copy(update={"rescoring": None})
    rng, table = np.random.default_rng(seed), replace(staged.link or staged, link=None)
    are_fresh = not staged.link and MIN_QUERIES <= len(held_out) <= store.n_rows // 2
    chunks = np.unique(held_out // table.chunk_rows) if are_fresh else np.array(table.chunks)
    chunks = rng.permutation(chunks)[:_MOST_CHUNKS]
    rows = np.concatenate([np.arange(*table.bounds(chunk)) for chunk in chunks])
    count = QUERIES if staged.link or are_fresh else 1 + int(_MOST_QUERY_SHARE * store.n_rows)
    rows = rng.permutation(np.intersect1d(rows, held_out) if are_fresh else rows)
    rows = np.sort(rows[: min(count, QUERIES)])
    runs = np.split(rows, np.flatnonzero(np.diff(rows // table.chunk_rows)) + 1)
    parts = runner.map(partial(_read_queries, table, store.folder), runs, "tune")
    queries = Unrounded.joined(parts)
    excluded = held_out if are_fresh else rows[:0] if staged.link or store.n_rows == 1 else rows
    vectors = store.array(VECTORS, rescorer.width, "uint8")
    tuned = tune_rescoring(
        store,
        vectors,
        rescorer.steps,
        code.weights,
        layout.cells,
        queries,
        excluded,
        layout.target_recall,
        runner,
    )
    return layout.model_copy(update={"rescoring": tuned})


def _read_queries(table: StagedInput, folder: Folder, rows: np.ndarray) -> Unrounded:
    chunk, places = np.divmod(rows, table.chunk_rows)
    return Unrounded.of(*read_model(folder), table.chunk_features(int(chunk[0]), places=places))

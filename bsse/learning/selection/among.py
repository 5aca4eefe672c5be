"""The race's score of a finished code, on rows that search each other."""

import numpy as np

from bsse.learning.examples.records import (
    ExampleSummary,
    Fold,
    Partition,
    Selection,
    Similarity,
    no_pairs,
)
from bsse.learning.selection.fold_scorer import FoldScorer
from bsse.model.embedding import Embedding, dense
from bsse.model.records import KINDS, Neighbourhood, Task
from bsse.model.spaces import CodeSpace

_MOST_QUERIES = 4096


def score_among(
    embedding: Embedding, usual: Neighbourhood | None, features: np.ndarray, given: Similarity
) -> float:
    task: Task = "classes" if given.targets is None else "targets"
    rows, targets = given.rows, given.targets
    asked, no_flags = np.column_stack([rows, rows]), np.zeros(0, bool)
    if given.pairs is not None:
        listed = rows[given.pairs[given.similar]]
        task, rows, asked = (
            "pairs",
            np.arange(features.shape[0]),
            np.vstack([listed, listed[:, ::-1]]),
        )
    elif targets is not None:
        spread = targets.std(axis=0)
        targets = targets / np.where(spread > 0, spread, 1)
        usual = usual or Neighbourhood(k=8)
        usual = usual.model_copy(update={"k": min(usual.k, len(rows) - 1)})  # Never the row itself.
    queries, partners = np.random.default_rng(0).permutation(asked)[:_MOST_QUERIES].T
    outline = ExampleSummary(
        kind=KINDS[task], task=task, n_rows=len(rows), width=features.shape[1], target_units=[1]
    )
    gallery = Partition(
        Selection(rows, no_pairs(), no_flags, given.labels, targets), dense(features[rows])
    )
    fold = Fold(queries, partners, queries, rows, rows[:0], *2 * (no_pairs(), no_flags), rows[:0])
    scores = FoldScorer(outline, gallery, fold).scores(
        CodeSpace(embedding), embedding.scaler, usual
    )
    return float(scores.mean())

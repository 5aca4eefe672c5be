"""Reading the user's idea of similar from the staged input."""

from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from bsse.data.pairs import read_pairs
from bsse.data.schema import Schema
from bsse.jobs.ingest import Staged
from bsse.learning.examples.labels import number_labels
from bsse.learning.examples.records import Similarity
from bsse.settings import BuildSettings

MAX_LABELLED_ROWS = 500_000


def read_similarity(
    staged: Staged, schema: Schema, pairs: Any, settings: BuildSettings
) -> tuple[Similarity, list[str]]:
    """The examples, with warnings about them. Memory grows with the pairs, not with the rows."""
    if pairs is not None:
        listed = read_pairs(pairs, staged.ids, schema.id_type)
        rows, places = np.unique(np.stack([listed.left, listed.right], 1), return_inverse=True)
        groups = _groups(_take(staged, rows)) if settings.group else None
        return Similarity(rows, places, listed.similar, groups=groups), listed.warnings

    rows, n_labelled = _sample_labelled(staged, schema, settings.seed)
    meta = _take(staged, rows)
    groups = _groups(meta) if settings.group else None
    if schema.label:
        similarity = Similarity(rows, labels=number_labels(meta[schema.label])[1], groups=groups)
    else:
        similarity = Similarity(rows, targets=_targets(meta, schema), groups=groups)
    unlabelled = staged.array.n_rows - n_labelled
    what = "label" if schema.label else "target"
    note = f"{unlabelled:,} rows have no {what}; they are indexed, and train as unlabelled rows."
    return similarity, [note] if unlabelled else []


def _targets(meta: pa.Table, schema: Schema) -> np.ndarray:
    return np.column_stack([meta[name].to_numpy() for name in schema.targets])


def _sample_labelled(staged: Staged, schema: Schema, seed: int) -> tuple[np.ndarray, int]:
    """An even sample of the labelled rows, ascending, and how many there are in all."""
    rng = np.random.default_rng(seed)
    rows, tickets, total = np.empty(0, np.int64), np.empty(0), 0
    for chunk in range(staged.n_chunks):
        meta = staged.chunk_meta(chunk)
        if schema.label:
            places = number_labels(meta[schema.label])[0]
        else:
            places = np.flatnonzero(~np.isnan(_targets(meta, schema)).any(axis=1))
        total += len(places)
        rows = np.concatenate([rows, places + chunk * staged.array.chunk_rows])
        tickets = np.concatenate([tickets, rng.random(len(places))])
        if len(rows) > MAX_LABELLED_ROWS:
            kept = np.argpartition(tickets, MAX_LABELLED_ROWS)[:MAX_LABELLED_ROWS]
            rows, tickets = rows[kept], tickets[kept]
    return np.sort(rows), total


def _take(staged: Staged, rows: np.ndarray) -> pa.Table:
    """The meta columns of ascending rows, without their ids."""
    chunks, places = np.divmod(rows, staged.array.chunk_rows)
    runs = np.split(places, np.searchsorted(chunks, np.arange(1, staged.n_chunks)))
    tables = (staged.chunk_meta(chunk).drop_columns("id") for chunk in range(staged.n_chunks))
    return pa.concat_tables(table.take(run) for table, run in zip(tables, runs, strict=True))


def _groups(meta: pa.Table) -> np.ndarray:
    """Group numbers. Rows with an empty group form one more group."""
    numbered = pc.dictionary_encode(meta["group"].combine_chunks(), null_encoding="encode")
    return numbered.indices.to_numpy().astype(np.int64)

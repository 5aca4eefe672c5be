"""Reading the user's idea of similar, for the estimator and for a build."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from bsse.evaluation.labels import number_labels, number_together
from bsse.execution.runner import Runner
from bsse.ingest.pairs import Pairs
from bsse.io.hashing import hash_keys
from bsse.kernels.keys import digest_entries
from bsse.learning.examples.types import Similarity

MAX_LABELLED_ROWS = 500_000  # Bounds the memory of planning, which one task does.
GROUP = "group"

_LARGE_LABEL = 16  # rows in an even sample, which leave each other enough partners


@dataclass(frozen=True)
class LabelColumns:
    """Each row's label or targets, and maybe its `group`, in chunks that tasks can read."""

    read: Callable[[int], pa.Table]
    n_rows: int
    chunk_rows: int
    label: str | None = None
    targets: tuple[str, ...] = ()
    grouped: bool = False
    entities: bool = False  # whether a label is kept or left whole, however large

    @property
    def chunks(self) -> range:
        return range(-(-self.n_rows // self.chunk_rows))

    def targets_of(self, table: pa.Table) -> np.ndarray:
        return np.column_stack([table[name].to_numpy() for name in self.targets])


def read_similarity(
    columns: LabelColumns,
    pairs: Pairs | None,
    seed: int,
    runner: Runner,
    most_labelled: int = MAX_LABELLED_ROWS,
) -> tuple[Similarity, list[str]]:
    """Read the examples, with warnings about them. Memory grows with the examples, not the rows."""
    if pairs is not None:
        rows, positions = np.unique(np.column_stack([pairs.left, pairs.right]), return_inverse=True)
        similarity = Similarity(
            rows,
            pairs=positions.reshape(-1, 2),
            similar=pairs.similar,
            groups=_groups(_take(columns, rows, runner)) if columns.grouped else None,
            unsure=pairs.unsure,
            weights=pairs.weights,
        )
        return similarity, pairs.warnings
    n_labelled = sum(runner.map(partial(_count_labelled, columns), columns.chunks, "examples"))
    rows = _sample_labelled(columns, min(most_labelled / max(n_labelled, 1), 1.0), seed, runner)
    table = _take(columns, rows, runner)
    similarity = Similarity(
        rows,
        labels=number_labels(table[columns.label])[1] if columns.label else None,
        targets=columns.targets_of(table) if columns.targets else None,
        groups=_groups(table) if columns.grouped else None,
        labelled_rows=n_labelled,
        entities=columns.entities,
    )
    n_unlabelled = columns.n_rows - n_labelled
    kind = "label" if columns.label else "target"
    note = f"{n_unlabelled:,} rows have no {kind}; they are indexed, and train as unlabelled rows."
    return similarity, [note] if n_unlabelled else []


def _sample_labelled(columns: LabelColumns, share: float, seed: int, runner: Runner) -> np.ndarray:
    """Return about a `share` of the labelled rows, ascending.

    A small label is kept or left whole, since an even sample would part its rows.
    """
    sample_chunk = partial(_sample_chunk, columns, seed, share)
    large_labels: np.ndarray | None = None
    if columns.entities:
        large_labels = np.zeros(0, np.uint64)
    elif share < 1 and columns.label:
        even = runner.map(partial(sample_chunk, None), columns.chunks, "examples")
        labels, counts = np.unique(
            np.concatenate([hashes for _, hashes in even]), return_counts=True
        )
        large_labels = labels[counts >= _LARGE_LABEL]
    sampled = runner.map(partial(sample_chunk, large_labels), columns.chunks, "examples")
    return np.concatenate([rows for rows, _ in sampled])


def _labelled(columns: LabelColumns, chunk: int) -> tuple[np.ndarray, pa.Array | None]:
    """Return the positions of a chunk's labelled rows, and the first label of each."""
    table = columns.read(chunk)
    if not columns.label:
        return np.flatnonzero(~np.isnan(columns.targets_of(table)).any(axis=1)), None
    positions = number_labels(table[columns.label])[0]
    labels = table[columns.label].take(positions).combine_chunks()
    return positions, pc.list_element(labels, 0) if pa.types.is_nested(labels.type) else labels


def _count_labelled(columns: LabelColumns, chunk: int) -> int:
    return len(_labelled(columns, chunk)[0])


def _sample_chunk(
    columns: LabelColumns, seed: int, share: float, large_labels: np.ndarray | None, chunk: int
) -> tuple[np.ndarray, np.ndarray]:
    """Return a `share` of a chunk's labelled rows, and the hashes of their labels.

    A row is sampled by a hash of its number. If `large_labels` holds hashes, a row with any other
    label is sampled by that label, so that all chunks decide alike.
    """
    positions, labels = _labelled(columns, chunk)
    rows = positions + chunk * columns.chunk_rows
    keys = hashes = rows.astype(np.uint64)
    if share == 1:
        return rows, hashes[:0]
    if labels is not None:
        hashes = hash_keys(labels.cast(pa.large_string()).fill_null(""))
        if large_labels is not None:
            keys = np.where(np.isin(hashes, large_labels), keys, hashes)
    kept = digest_entries(np.full(len(rows), seed % 2**62), keys) < share * 2.0**64
    return rows[kept], hashes[kept]


def _take(columns: LabelColumns, rows: np.ndarray, runner: Runner) -> pa.Table:
    """Read the columns of ascending rows. The first chunk is always read, for the table's types."""
    chunks, positions = np.divmod(rows, columns.chunk_rows)
    runs = np.split(positions, np.searchsorted(chunks, columns.chunks[1:]))
    wanted = [(chunk, run) for chunk, run in enumerate(runs) if len(run) or chunk == 0]
    return pa.concat_tables(runner.map(partial(_take_from_chunk, columns), wanted, "examples"))


def _take_from_chunk(columns: LabelColumns, wanted: tuple[int, np.ndarray]) -> pa.Table:
    chunk, positions = wanted
    names = [columns.label] if columns.label else list(columns.targets)
    if columns.grouped:
        names.append(GROUP)
    return columns.read(chunk).select(names).take(positions)


def _groups(table: pa.Table) -> np.ndarray:
    """Number the groups. Rows with no group form one more, numbered -1."""
    (numbers,) = number_together(table[GROUP])
    return numbers[:, 0].astype(np.int64)

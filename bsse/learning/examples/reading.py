"""Reading the user's idea of similar, for the estimator and for a build."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from bsse.evaluation.labels import number_labels
from bsse.execution.runner import Runner
from bsse.ingest.pairs import Pairs
from bsse.io.hashing import hash_keys
from bsse.kernels.keys import digest_entries
from bsse.learning.examples.records import Similarity

MAX_LABELLED_ROWS = 500_000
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
    answers: LabelColumns, pairs: Pairs | None, seed: int, runner: Runner
) -> tuple[Similarity, list[str]]:
    """The examples, with warnings about them. Memory grows with the examples, not the rows."""
    if pairs is not None:
        rows, places = np.unique(np.column_stack([pairs.left, pairs.right]), return_inverse=True)
        groups = _groups(_take(answers, rows, runner)) if answers.grouped else None
        listed = places.reshape(-1, 2), pairs.similar
        return Similarity(rows, *listed, groups=groups, unsure=pairs.unsure), pairs.warnings
    rows, n_labelled = _sample_labelled(answers, seed, runner)
    table = _take(answers, rows, runner)
    similarity = Similarity(
        rows,
        labels=number_labels(table[answers.label])[1] if answers.label else None,
        targets=answers.targets_of(table) if answers.targets else None,
        groups=_groups(table) if answers.grouped else None,
        labelled_rows=n_labelled,
        entities=answers.entities,
    )
    what, unlabelled = "label" if answers.label else "target", answers.n_rows - n_labelled
    note = f"{unlabelled:,} rows have no {what}; they are indexed, and train as unlabelled rows."
    return similarity, [note] if unlabelled else []


def _sample_labelled(answers: LabelColumns, seed: int, runner: Runner) -> tuple[np.ndarray, int]:
    """The labelled rows that train, ascending, and how many there are in all.

    Past the limit, a small label is kept or left whole: an even sample would part its rows.
    """
    total = sum(runner.map(partial(_count, answers), answers.chunks, "examples"))
    share = min(MAX_LABELLED_ROWS / max(total, 1), 1.0)
    large: np.ndarray | None = None
    if answers.entities:
        large = np.zeros(0, np.uint64)
    elif share < 1 and answers.label:
        even = runner.map(partial(_choose, answers, seed, share, None), answers.chunks, "examples")
        labels, counts = np.unique(np.concatenate([found for _, found in even]), return_counts=True)
        large = labels[counts >= _LARGE_LABEL]
    chosen = runner.map(partial(_choose, answers, seed, share, large), answers.chunks, "examples")
    return np.concatenate([rows for rows, _ in chosen]), total


def _labelled(answers: LabelColumns, chunk: int) -> tuple[np.ndarray, pa.Array | None]:
    """The places of a chunk's labelled rows, and the first label of each."""
    table = answers.read(chunk)
    if not answers.label:
        return np.flatnonzero(~np.isnan(answers.targets_of(table)).any(axis=1)), None
    places = number_labels(table[answers.label])[0]
    labels = table[answers.label].take(places).combine_chunks()
    return places, pc.list_element(labels, 0) if pa.types.is_nested(labels.type) else labels


def _count(answers: LabelColumns, chunk: int) -> int:
    return len(_labelled(answers, chunk)[0])


def _choose(
    answers: LabelColumns, seed: int, share: float, large: np.ndarray | None, chunk: int
) -> tuple[np.ndarray, np.ndarray]:
    """A `share` of a chunk's labelled rows, with their labels' hashes."""
    places, labels = _labelled(answers, chunk)
    rows = places + chunk * answers.chunk_rows
    tickets = hashes = rows.astype(np.uint64)
    if share == 1:
        return rows, hashes[:0]
    if labels is not None:
        hashes = hash_keys(labels.cast(pa.large_string()).fill_null(""))
        if large is not None:
            tickets = np.where(np.isin(hashes, large), tickets, hashes)
    kept = digest_entries(np.full(len(rows), seed % 2**62), tickets) < share * 2.0**64
    return rows[kept], hashes[kept]


def _take(answers: LabelColumns, rows: np.ndarray, runner: Runner) -> pa.Table:
    """The answers of ascending rows."""
    chunks, places = np.divmod(rows, answers.chunk_rows)
    runs = np.split(places, np.searchsorted(chunks, answers.chunks[1:]))
    wanted = [(chunk, run) for chunk, run in enumerate(runs) if len(run) or not chunk]
    return pa.concat_tables(runner.map(partial(_take_from_chunk, answers), wanted, "examples"))


def _take_from_chunk(answers: LabelColumns, wanted: tuple[int, np.ndarray]) -> pa.Table:
    names = [answers.label] if answers.label else list(answers.targets)
    return answers.read(wanted[0]).select(names + [GROUP] * answers.grouped).take(wanted[1])


def _groups(table: pa.Table) -> np.ndarray:
    """Group numbers. Rows with no group form one more group."""
    places, numbers = number_labels(table[GROUP])
    groups = np.full(len(table), -1, np.int64)
    groups[places] = numbers[:, 0]
    return groups

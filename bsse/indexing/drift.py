"""Checking whether new rows are like those that the model learned from."""

from functools import partial
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from bsse.execution.runner import Runner
from bsse.ingest.features import CellProblems
from bsse.model.drift import Moments, drift_warning, drift_warnings, is_strangely_empty
from bsse.staging.staged_input import StagedInput
from bsse.storage.versions import Version

_MAX_DROPPED_SHARE = 0.5  # An export that lacks most rows is more likely cut short than right.
_CHECKED_ROWS = 1000  # The replaced rows whose old values are read. More would read more chunks.
_MIN_LOST_VALUES = 5  # Fewer may have been cleared on purpose.
_SAMPLE_DIVISOR = 4  # The driver gets this fraction of one chunk's rows, drawn from all chunks.
# How often a value is assumed to be missing where the index did not record that. A higher share
# takes more empty rows to raise a warning.
_ASSUMED_MISSING = 0.5
_ASSUMED_MISSING_TEXT = 0.9  # Text, such as a note, is often empty.


class _ChunkSummary(NamedTuple):
    sample: np.ndarray  # the features of some rows, without the sketch of their text
    problems: CellProblems
    has_values: list[bool]  # for each column
    labels: pa.Array | None  # the distinct ones


def compare(runner: Runner, staged: StagedInput, old: Version) -> list[str]:
    """Return the warnings about the features and the labels of rows that are appended to `old`."""
    warnings, labels = compare_with(
        runner, staged, old.record(Moments), old.aspect.embedding.scaler.fill
    )
    names_entities = old.schema.records or (
        old.aspect.task_metrics and old.aspect.task_metrics.task == "entities"
    )
    if old.schema.label and not names_entities:  # New entities are what such an index expects.
        distinct = pa.concat_arrays(labels).unique()
        warnings += runner.call(partial(_unseen_labels, old.unread(), distinct), "compare labels")
    return warnings


def compare_with(
    runner: Runner, staged: StagedInput, trained: Moments, fill: np.ndarray
) -> tuple[list[str], tuple[pa.Array, ...]]:
    """Return the warnings about the features, and each chunk's distinct labels."""
    schema = staged.source.schema
    summaries = runner.map(partial(_summarise, staged), staged.chunks, "compare")
    samples, chunk_problems, has_values, labels = zip(*summaries, strict=True)
    new = Moments.of(np.concatenate(samples), fill)
    problems = sum(chunk_problems, CellProblems())
    warnings = [
        *drift_warnings(trained, new, schema.feature_names),
        *_empty_columns(staged, trained, np.any(has_values, axis=0)),
        *_unseen_categories(staged.n_rows, problems),
        *problems.warnings(schema),
    ]
    return warnings, labels


def lost_data_warnings(
    staged: StagedInput, old: Version, replaced: np.ndarray, n_dropped: int
) -> list[str]:
    """Warn of an export that has lost most rows, or a whole label, target or kept column.

    `replaced` are the rows of `old` that the new rows replace.
    """
    changes = []
    if n_dropped > _MAX_DROPPED_SHARE * old.store.n_rows:
        changes.append(f"they lack {n_dropped:,} of the index's {old.store.n_rows:,} rows")
    if len(replaced):
        names = [*old.schema.answers, *(column.name for column in old.schema.kept)]
        changes += [
            f"column {name!r} is empty in all of them, and was not before"
            for name in names
            if _is_empty(staged, name) and _had_values(old, name, replaced)
        ]
    return list(map(drift_warning, changes))


def _summarise(staged: StagedInput, chunk: int) -> _ChunkSummary:
    schema = staged.source.schema
    problems = CellProblems()
    features = staged.column_features(chunk, problems)
    values = staged.chunk_values(chunk) if schema.sketch else None
    ends = np.cumsum([column.width for column in schema.columns])
    has_values = []
    for column, numbers in zip(schema.columns, np.split(features, ends[:-1], axis=1), strict=True):
        if values is not None and column.kind != "list":
            has_values.append(values[column.name].null_count < len(values))
        else:
            has_values.append(not np.isnan(numbers).all())
    labels = _distinct_labels(staged.chunk_meta(chunk, [schema.label])[0]) if schema.label else None
    step = max(1, _SAMPLE_DIVISOR * staged.n_rows // staged.chunk_rows)
    return _ChunkSummary(features[::step].copy(), problems, has_values, labels)


def _empty_columns(staged: StagedInput, trained: Moments, has_values: np.ndarray) -> list[str]:
    warnings = []
    start = 0
    for column, has_any in zip(staged.source.schema.columns, has_values, strict=True):
        assumed = _ASSUMED_MISSING if column.width else _ASSUMED_MISSING_TEXT
        usually_missing = min(trained.missing[start : start + column.width], default=assumed)
        if not has_any and is_strangely_empty(staged.n_rows, usually_missing):
            warnings.append(drift_warning(f"column {column.name!r} is empty in all of them"))
        start += column.width
    return warnings


def _unseen_categories(n_rows: int, problems: CellProblems) -> list[str]:
    """Warn of each column in which every row has a category that training did not see."""
    if not is_strangely_empty(n_rows, _ASSUMED_MISSING):
        return []
    counts: dict[str, int] = {}
    for (name, _), count in problems.unseen.items():
        counts[name] = counts.get(name, 0) + count
    return [
        drift_warning(f"column {name!r} has no category that training saw")
        for name, count in counts.items()
        if count == n_rows
    ]


def _is_empty(staged: StagedInput, name: str) -> bool:
    """Whether no new row has a value in this label, target or kept column."""
    for chunk in staged.chunks:
        if name in staged.source.schema.answers:
            table = staged.chunk_meta(chunk, [name])
        else:
            table = staged.source.kept_rows(*staged.bounds(chunk))
        if table is not None and table[name].null_count < len(table):
            return False
    return True


def _had_values(old: Version, name: str, rows: np.ndarray) -> bool:
    read = old.store.read_rows if name in old.schema.answers else old.store.read_kept
    (values,) = old.store.take(partial(read, columns=[name]), np.sort(rows)[:_CHECKED_ROWS]).columns
    return len(values) - values.null_count >= _MIN_LOST_VALUES


def _unseen_labels(old: Version, labels: pa.Array) -> list[str]:
    """Warn of labels that no stored row has. The first chunk usually has all the others."""
    for chunk in range(old.store.n_chunks):
        if not len(labels):
            break
        known = _distinct_labels(old.store.read_answers(chunk)[0])
        labels = labels.filter(pc.invert(pc.is_in(labels, known.cast(labels.type))))
    if not len(labels):
        return []
    return [
        f"{len(labels):,} label(s) are new to the index, such as {labels[0].as_py()!r}. If the "
        "build did not see them either, a rebuild would learn them."
    ]


def _distinct_labels(labels: pa.ChunkedArray) -> pa.Array:
    if pa.types.is_list(labels.type):
        labels = pc.list_flatten(labels)
    return labels.drop_null().unique()

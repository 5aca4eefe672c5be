"""Whether appended rows are like those that the model learned from."""

from functools import partial

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from bsse.execution.runner import Runner
from bsse.ingest.features import CellProblems
from bsse.model.drift import Moments, drift_warning, drift_warnings, is_strangely_empty
from bsse.staging.staged_input import StagedInput
from bsse.storage.versions import Version

_MOST_DROPPED = 0.5
_LOOKED_AT, _FEWEST_LOST = 1000, 5  # replaced rows
_UNKNOWN_SHARE = 0.5, 0.9  # missing, where no index recorded it: of a feature, and of a text


def compare(runner: Runner, staged: StagedInput, old: Version) -> list[str]:
    """Warnings."""
    warnings, labels = compare_with(runner, staged, old.record(Moments), old.embedding.scaler.fill)
    names_entities = old.schema.records or (old.grade and old.grade.task == "entities")
    if old.schema.label and not names_entities:  # New entities are what such an index expects.
        seen = pa.concat_arrays(labels).unique()
        warnings += runner.call(partial(_unseen_labels, old.unread(), seen), "compare labels")
    return warnings


def compare_with(
    runner: Runner, staged: StagedInput, trained: Moments, fill: np.ndarray
) -> tuple[list[str], tuple[pa.Array, ...]]:
    """Warnings about the features, and each chunk's labels."""
    looks, schema = (
        runner.map(partial(_look, staged), staged.chunks, "compare"),
        staged.source.schema,
    )
    samples, gaps, filled, labels = zip(*looks, strict=True)
    new, start = Moments.of(np.concatenate(samples), fill), 0
    warnings = drift_warnings(trained, new, schema.feature_names)
    for column, has_any in zip(schema.columns, np.any(filled, axis=0), strict=True):
        known = trained.missing[start : start + column.width] or [_UNKNOWN_SHARE[not column.width]]
        if not has_any and is_strangely_empty(staged.n_rows, min(known)):
            warnings.append(drift_warning(f"column {column.name!r} is empty in all of them"))
        start += column.width
    found = sum(gaps, CellProblems())
    for name in {name for name, _ in found.unseen}:
        unseen = sum(count for (column, _), count in found.unseen.items() if column == name)
        if unseen == staged.n_rows and is_strangely_empty(unseen, _UNKNOWN_SHARE[0]):
            warnings.append(drift_warning(f"column {name!r} has no category that training saw"))
    return warnings + found.warnings(schema), labels


def losses(staged: StagedInput, old: Version, replaced: np.ndarray, n_dropped: int) -> list[str]:
    """Warnings of a truncated or stripped export. `replaced` are rows of `old`."""
    found, store, schema = [], old.store, old.schema
    if n_dropped > _MOST_DROPPED * store.n_rows:
        found.append(f"they lack {n_dropped:,} of the index's {store.n_rows:,} rows")
    for name in [*schema.answers, *(own.name for own in schema.kept)] if len(replaced) else ():
        is_answer = name in schema.answers
        parts = (
            staged.chunk_meta(chunk, [name])
            if is_answer
            else staged.source.kept_rows(*staged.bounds(chunk))
            for chunk in staged.chunks
        )
        if all(own is None or own[name].null_count == len(own) for own in parts):
            read = partial(store.read_rows if is_answer else store.read_kept, columns=[name])
            before = store.take(read, np.sort(replaced)[:_LOOKED_AT])[0]
            if len(before) - before.null_count >= _FEWEST_LOST:
                found.append(f"column {name!r} is empty in all of them, and was not before")
    return list(map(drift_warning, found))


def _look(
    staged: StagedInput, chunk: int
) -> tuple[np.ndarray, CellProblems, list[bool], pa.Array | None]:
    """A sample of about a quarter chunk over all, the gaps, the filled columns and the labels."""
    features, schema = staged.column_features(chunk, gaps := CellProblems()), staged.source.schema
    values = staged.chunk_values(chunk) if schema.sketch else None
    parts = np.split(features, np.cumsum([column.width for column in schema.columns])[:-1], axis=1)
    filled = [
        values[column.name].null_count < len(values)
        if values is not None and column.kind != "list"
        else not np.isnan(own).all()
        for column, own in zip(schema.columns, parts, strict=True)
    ]
    labels = _flat(staged.chunk_meta(chunk, [schema.label])[0]) if schema.label else None
    return features[:: max(1, 4 * staged.n_rows // staged.chunk_rows)].copy(), gaps, filled, labels


def _unseen_labels(old: Version, labels: pa.Array) -> list[str]:
    """The first chunk usually holds them all."""
    for chunk in range(old.store.n_chunks):
        if not len(labels):
            break
        known = _flat(old.store.read_rows(chunk)[3])
        labels = labels.filter(pc.invert(pc.is_in(labels, known.cast(labels.type))))
    if not len(labels):
        return []
    return [
        f"{len(labels):,} label(s) are new to the index, such as {labels[0].as_py()!r}. If the "
        "build did not see them either, a rebuild would learn them."
    ]


def _flat(labels: pa.ChunkedArray) -> pa.Array:
    return (
        (pc.list_flatten(labels) if pa.types.is_list(labels.type) else labels).drop_null().unique()
    )

"""`explain`: two rows side by side, with what each column adds to their score."""

from collections import Counter
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import pyarrow as pa
from scipy.special import logit

from bsse.errors import InputError
from bsse.kernels.hamming import as_words, paired_distances
from bsse.linkage.comparisons.library import CONTEXT
from bsse.linkage.comparisons.sparse_records import MOST_PROBABLE
from bsse.linkage.records import EncodedRecords
from bsse.linkage.scoring.matcher_scorer import MatcherScorer, StoredMatcher
from bsse.linkage.scoring.scorer import Scorer
from bsse.schema.columns import category
from bsse.storage.row_keys import INCOMING, INDEX, LINKED, row_keys
from bsse.storage.stored_tables import StoredTables
from bsse.storage.versions import Version
from bsse.text.fields import Field, Records, with_numbers


class NewRow(NamedTuple):
    """A row that the caller gave by its values."""

    features: np.ndarray  # (1, width)
    values: pa.Table | None  # There are none unless the row has text.


class _Side(NamedTuple):
    key: int
    code: np.ndarray
    values: pa.Table
    features: np.ndarray | None  # A stored row's are read only if they are needed.


def explain(
    version: Version, scorer: Scorer | None, left: int | str | NewRow, right: int | str | NewRow
) -> pa.Table:
    """`column`, `left`, `right` and `adds`. The metadata has the unit of that, and the totals."""
    tables = StoredTables(version)
    tables.require_values("explain")
    sides = [
        _new_side(tables, given, place) if isinstance(given, NewRow) else _side(tables, find, given)
        for place, (given, find) in enumerate([(left, _left_key), (right, _right_key)])
    ]
    pair, values = (
        np.array([[side.key for side in sides]]),
        pa.concat_tables(s.values for s in sides),
    )
    keys, firsts = np.unique(pair, return_index=True)
    words = as_words(np.vstack([side.code for side in sides]))
    records = EncodedRecords(keys, words[firsts], values.take(firsts))
    (distance,) = records.distances(keys.searchsorted(pair), version.aspect.embedding.weights)
    totals = {"distance": f"{distance:.6g}"}
    if isinstance(scorer, MatcherScorer):
        added, totals["unit"] = _log_odds_by_column(scorer.matcher, records, pair), "log odds"
    else:
        features = np.vstack([_features(version, side) for side in sides])
        added, totals["unit"] = _distance_by_column(version, values, features, distance), "distance"
    if scorer:
        totals["probability"] = f"{scorer.probabilities(records, pair)[0]:.6g}"

    shown = tables.shown_from(values)
    names = [*shown, *(name for name in added if name not in shown)]
    cells = [shown[name].to_pylist() if name in shown else [None, None] for name in names]
    texts = (pa.array(side, pa.string()) for side in zip(*cells, strict=True))
    columns = [names, *texts, [added[name] for name in names]]
    return pa.table(columns, ["column", "left", "right", "adds"], metadata=totals)


def _side(
    tables: StoredTables, find: Callable[[StoredTables, int | str], int], id: int | str
) -> _Side:
    keys = np.array([find(tables, id)])
    return _Side(keys[0], tables.codes(keys), tables.values(keys), None)


def _new_side(tables: StoredTables, row: NewRow, place: int) -> _Side:
    values = tables.values_from(row.features, {}) if row.values is None else row.values
    code = tables.version.aspect.embedding.encode(row.features)
    return _Side(int(row_keys(INCOMING, np.array(place))), code, values, row.features)


def _left_key(tables: StoredTables, id: int | str) -> int:
    """The left row is sought in the linked table first, if there is one."""
    for table in sorted(tables.stores, reverse=True):
        if (key := tables.find(table, id)) is not None:
            return key
    where = "the linked table or the index" if LINKED in tables.stores else "the index"
    raise InputError(f"there is no id {id!r} in {where}")


def _right_key(tables: StoredTables, id: int | str) -> int:
    if (key := tables.find(INDEX, id)) is None:
        hint = "; a --link table's id comes first" if LINKED in tables.stores else ""
        raise InputError(f"there is no id {id!r} in the index{hint}")
    return key


def _log_odds_by_column(
    matcher: StoredMatcher, records: EncodedRecords, pair: np.ndarray
) -> dict[str, float]:
    """The parts of a pair's log odds. The names of those that are no column's are in brackets."""
    comparer = matcher.comparer
    vectors = comparer.vectors(records, pair)
    (features,), (words,), (baseline,) = matcher.model.contributions(vectors)
    added = dict.fromkeys((field.name for field in comparer.sketcher.fields), 0.0)
    added["(the rows as wholes)"] = float(words)
    for place, comparison in enumerate(comparer.comparisons):
        other = "(other candidates)" if comparison == CONTEXT else "(the rows as wholes)"
        name = other if comparison.column is None else comparison.column
        added[name] = added.get(name, 0.0) + float(features[vectors.sources == place].sum())
    added["(any candidate)"] = float(baseline)
    if not vectors.ceiling[0]:
        added["(a rule forbids it)"] = -np.inf
    elif not vectors.open[0]:
        added["(too little to identify)"] = min(logit(MOST_PROBABLE) - sum(added.values()), 0.0)
    return added


def _distance_by_column(
    version: Version, values: pa.Table, features: np.ndarray, distance: float
) -> dict[str, float]:
    """The distance, shared out by how far swapping each column alone moves the codes."""
    schema, embedding, sketcher = version.schema, version.aspect.embedding, version.sketcher
    words, moves, start = as_words(embedding.encode(features)), [], 0
    for column, field in zip(schema.columns, schema.fields, strict=True):
        swapped, span = features.copy(), slice(start, start + column.width)
        swapped[:, span] = features[::-1, span]
        if sketcher and field in sketcher.fields:
            swapped[:, -schema.sketch :] = sketcher.sketch(_swapped(schema.fields, values, field))
        moved = as_words(embedding.encode(swapped))
        moves.append(paired_distances(words, moved, embedding.weights).sum())
        start = span.stop
    shares = distance * np.array(moves) / (sum(moves) or 1)
    return {column.name: float(share) for column, share in zip(schema.columns, shares, strict=True)}


def _features(version: Version, side: _Side) -> np.ndarray:
    """A row's features: as they were given or are stored, or else from its values."""
    schema = version.schema
    if side.features is not None:
        return side.features
    if version.features:
        return StoredTables(version).features(np.array([side.key]))
    assert version.sketcher is not None
    records, parts = Records(schema.fields, side.values), []
    for column, field in zip(schema.columns, schema.fields, strict=True):
        if column.kind == "category":
            cells = records.values[column.name].combine_chunks()
            parts.append(category.encode(cells, column, schema.dtype, Counter()))
        else:
            parts.append(records.numbers[:, field.span])
    return np.hstack([*parts, version.sketcher.sketch(records.values)]).astype(schema.dtype)


def _swapped(fields: tuple[Field, ...], values: pa.Table, swapped: Field) -> pa.Table:
    """Two rows' values, with those of one field exchanged."""
    numbers = Records(fields, values).numbers.copy()
    numbers[:, swapped.span] = numbers[::-1, swapped.span].copy()
    texts = {
        field.name: values[field.name].take([1, 0] if field == swapped else [0, 1])
        for field in fields
        if field.kind != "vector"
    }
    return with_numbers(texts, numbers)

"""Two stored rows side by side, with what each column adds."""

from collections import Counter

import numpy as np
import pyarrow as pa
from scipy.special import logit

from bsse.errors import InputError
from bsse.kernels.hamming import as_words, paired_distances
from bsse.linkage.comparisons.library import CONTEXT, WHOLE_ROW
from bsse.linkage.judge import Judge
from bsse.linkage.scoring.scorer import comparer_of, matcher_of, probabilities
from bsse.schema.columns import category, keys
from bsse.storage.codes import CodeStore
from bsse.storage.values import StoredValues
from bsse.storage.versions import Version
from bsse.text.fields import Field, Records, with_numbers


def explain(judge: Judge, left_id: int | str, right_id: int | str) -> pa.Table:
    """`column`, `left`, `right` and `adds`. The metadata has its unit, and the totals."""
    version, stored = judge.version, StoredValues(judge.version)
    stored.require("explain")
    rows = np.array(
        [
            _left_row(version, left_id),
            _row(
                version.store,
                right_id,
                "the index" + "; a --link table's id comes first" * bool(version.link),
            ),
        ]
    )
    codes, shown = stored.codes(rows), stored.shown(rows)
    distance = float(
        paired_distances(as_words(codes[:1]), as_words(codes[1:]), version.embedding.weights)[0]
    )
    about = {"distance": f"{distance:.6g}"}
    if version.matching:
        added, totals = _by_matcher(judge, codes, stored.take(rows))
    else:
        added, totals = _by_code(version, rows, distance), {"unit": "distance"}
        if version.chances:
            chance = version.chances.among(version.manifest.rows).probability(np.array(distance))
            totals["probability"] = f"{chance:.6g}"
    names = [*shown, *(name for name in added if name not in shown)]
    cells = [shown[name].to_pylist() if name in shown else [None, None] for name in names]
    left, right = (pa.array(side, pa.string()) for side in zip(*cells, strict=True))
    columns = {
        "column": names,
        "left": left,
        "right": right,
        "adds": [added[name] for name in names],
    }
    return pa.table(columns, metadata=about | totals)


def _left_row(version: Version, id: int | str) -> int:
    if version.link and (row := _find(version.link, id)) is not None:
        return version.manifest.rows + row
    return _row(version.store, id, "the linked table or the index" if version.link else "the index")


def _row(store: CodeStore, id: int | str, where: str) -> int:
    if (row := _find(store, id)) is None:
        raise InputError(f"there is no id {id!r} in {where}")
    return row


def _find(store: CodeStore, id: int | str) -> int | None:
    for chunk, ids in enumerate(store.ids()):
        if (place := keys.as_text(ids).index(str(id)).as_py()) >= 0:
            return int(store.rows_of(chunk).start + place)
    return None


def _by_matcher(
    judge: Judge, codes: np.ndarray, values: pa.Table
) -> tuple[dict[str, float], dict[str, str]]:
    """Log odds, which add up to the pair's."""
    comparer, matcher = comparer_of(judge.version), matcher_of(judge.version)
    (evidence,) = comparer.evidence(judge.cards(codes, values).take, np.array([[0, 1]]))
    ((parts,), (words,)), odds = matcher.contributions(evidence), matcher.log_odds(evidence)
    names = {place: field.name for place, field in enumerate(comparer.sketcher.fields)}
    names |= {WHOLE_ROW: "(the rows as wholes)"} | (
        {CONTEXT: "(other candidates)"} if judge.scorer.context else {}
    )
    added = {name: float(parts[evidence.fields == place].sum()) for place, name in names.items()}
    added[names[WHOLE_ROW]] += float(words)
    added["(any candidate)"] = float(odds[0]) - sum(added.values())
    found = probabilities(odds, evidence.thin)[0]
    if evidence.thin[0]:
        added["(too little to identify)"] = min(float(logit(found) - odds[0]), 0.0)
    return added, {"unit": "log odds", "probability": f"{found:.6g}"}


def _by_code(version: Version, rows: np.ndarray, distance: float) -> dict[str, float]:
    """The distance, shared out by how far swapping each column alone moves the codes."""
    stored, schema = StoredValues(version), version.schema
    values, features = stored.take(rows), _features(version, rows)
    moves, start = np.zeros(len(schema.columns)), 0
    own = version.embedding.encode(features)
    for place, (column, field) in enumerate(zip(schema.columns, schema.fields, strict=True)):
        swapped, span = features.copy(), slice(start, start := start + column.width)
        swapped[:, span] = features[::-1, span]
        if version.sketcher and field in version.sketcher.fields:
            swapped[:, -schema.sketch :] = version.sketcher.sketch(
                _swapped(schema.fields, values, field)
            )
        codes = version.embedding.encode(swapped)
        moves[place] = paired_distances(
            as_words(own), as_words(codes), version.embedding.weights
        ).sum()
    shares = distance * moves / (moves.sum() or 1)
    return {column.name: float(share) for column, share in zip(schema.columns, shares, strict=True)}


def _features(version: Version, rows: np.ndarray) -> np.ndarray:
    stored, schema = StoredValues(version), version.schema
    if version.features:
        return stored.features(rows)
    assert version.sketcher is not None
    records, parts = Records(schema.fields, stored.take(rows)), []
    for column, field in zip(schema.columns, schema.fields, strict=True):
        if column.kind == "category":
            cells = records.values[column.name].combine_chunks()
            parts.append(category.encode(cells, column, schema.dtype, Counter()))
        else:
            parts.append(records.numbers[:, field.span])
    return np.hstack([*parts, version.sketcher.sketch(records.values)]).astype(schema.dtype)


def _swapped(fields: tuple[Field, ...], values: pa.Table, field: Field) -> pa.Table:
    numbers = Records(fields, values).numbers.copy()
    numbers[:, field.span] = numbers[::-1, field.span].copy()
    texts = {
        own.name: values[own.name].take([1, 0] if own == field else [0, 1])
        for own in fields
        if own.kind != "vector"
    }
    return with_numbers(texts, numbers)

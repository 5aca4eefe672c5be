"""Survivorship: choosing the row that gives a merged record each of its values."""

from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from bsse.io.hashing import hash_keys
from bsse.linkage.merging.plan import MergePlan, Preference
from bsse.storage.chunks import matrix_of
from bsse.text.fields import NUMBERS, Field, Records
from bsse.text.folding import fold


class _Cells(NamedTuple):
    written: pa.Array
    votes: np.ndarray  # So many rows of its cluster agree with each cell. An empty one has 0.


def surviving_values(
    plan: MergePlan, values: pa.Table, kept: dict[str, pa.Array], clusters: np.ndarray
) -> dict[str, tuple[pa.Array, np.ndarray]]:
    """For each column, the value of each cluster in ascending order, and the row that gave it.

    Among the rows that fill any of a group's columns, the preferred ones win, then the one whose
    values most rows share, and then the earliest.
    """
    records = Records(plan.schema.fields, values)
    cells = {name: _counted(column, column, clusters) for name, column in kept.items()}
    cells |= {field.name: _of_field(records, field, clusters) for field in records.fields}
    ranks = [_ranks(preference, records, kept) for preference in reversed(plan.preferences)]
    chosen: dict[str, tuple[pa.Array, np.ndarray]] = {}
    for group in plan.groups:
        votes = np.sum([cells[name].votes for name in group], axis=0)
        blank = np.all([cells[name].written.is_null() for name in group], axis=0)
        order = np.lexsort((blank, -votes, *ranks, votes == 0, clusters))
        rows = order[np.diff(clusters[order], prepend=-1) != 0]
        chosen |= {name: (cells[name].written.take(rows), rows) for name in group}
    return {name: chosen[name] for name in plan.columns}


def preferred_among(
    plan: MergePlan, values: pa.Table, kept: dict[str, pa.Array]
) -> set[tuple[str, str]]:
    """The column and the value of each of `--prefer`'s values that these rows have."""
    records = Records(plan.schema.fields, values)
    return {
        (preference.column, value)
        for preference in plan.preferences
        if preference.values
        for ranks in [np.unique(_ranks(preference, records, kept))]
        for rank, value in enumerate(preference.values)
        if rank in ranks
    }


def _of_field(records: Records, field: Field, clusters: np.ndarray) -> _Cells:
    if field.kind == "vector":
        numbers = records.numbers[:, field.span]
        flat = pa.array(numbers.ravel(), from_pandas=True)
        filled = ~np.isnan(numbers).all(axis=1)
        return _Cells(pa.FixedSizeListArray.from_arrays(flat, field.width), filled.astype(int))
    written = records.values[field.name].combine_chunks()
    return _counted(written, written if field.kind == "measure" else records.text(field), clusters)


def _counted(written: pa.Array, compared: pa.Array, clusters: np.ndarray) -> _Cells:
    texts = compared.cast(pa.large_string())
    kinds = np.unique(hash_keys(texts.fill_null("")), return_inverse=True)[1]
    _, places, counts = np.unique(
        clusters * len(kinds) + kinds, return_inverse=True, return_counts=True
    )
    return _Cells(written, counts[places] * np.asarray(pc.not_equal(texts.fill_null(""), "")))


def _ranks(preference: Preference, records: Records, kept: dict[str, pa.Array]) -> np.ndarray:
    """Each row's place under a preference. The lowest is best, and an empty cell comes last."""
    name = preference.column
    field = next((field for field in records.fields if field.name == name), None)
    cells = kept[name] if name in kept else records.values[name].combine_chunks()
    if preference.values:
        folding = records.fields[0].folding
        texts = fold(cells if name not in kept else cells.cast(pa.string()), folding)
        listed = fold(pa.array(preference.values), folding)
        return np.asarray(pc.index_in(texts, listed).fill_null(len(listed)))
    if field and name not in kept:
        if field.width:
            cells = pa.array(matrix_of(records.values[NUMBERS])[:, field.start], from_pandas=True)
        else:
            cells = records.text(field)
    order = "descending" if preference.descending else "ascending"
    return np.asarray(pc.rank(cells, order, tiebreaker="min"))

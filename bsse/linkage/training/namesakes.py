"""Made-up namesakes: strangers with one name, some of whose other cells are empty.

A table has few real ones, so a matcher would learn that an equal name is nearly enough. It would
then match namesakes once an empty cell hid one of their differences.
"""

from collections.abc import Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from bsse.linkage.comparisons.record_pairs import filled_cells
from bsse.linkage.comparisons.vectors import Comparer, ComparisonVectors
from bsse.linkage.records import EncodedRecords
from bsse.text.fields import Field, Records, with_numbers

NAMESAKE_SHARE = 0.2  # Together they weigh this share of the matches that are learned from.

_NAMES = "given name", "surname", "name"
_PERSONAL = "birth date", "address", "phone"  # A table with one of these is about people or firms.
_MOST_PAIRS = 600
_EMPTIED = 0.3  # The chance that each of a namesake's other cells is emptied.
_FEWEST_DIFFERENCES = 3  # With fewer cells to differ in, the two could be one person who moved.


def namesakes(
    comparer: Comparer, rows: EncodedRecords, rng: np.random.Generator
) -> ComparisonVectors | None:
    """Compare random `rows`, each with a row that has its name and a stranger's other cells."""
    fields, values = comparer.sketcher.fields, rows.values
    forms = {field.form for field in fields}
    if (
        values is None
        or comparer.uses_context
        or not all(forms & {*k} for k in (_NAMES, _PERSONAL))
    ):
        return None
    bearers, strangers = rng.integers(len(values), size=(2, min(_MOST_PAIRS, len(values))))
    is_name = np.array([field.form in _NAMES for field in fields])
    emptied = (rng.random((len(fields), len(bearers))) < _EMPTIED) & ~is_name[:, None]
    own, other = (Records(fields, values.take(side)) for side in (bearers, strangers))
    differing = filled_cells(own) & filled_cells(other) & ~emptied & ~is_name[:, None]
    differing &= [
        np.asarray(pc.not_equal(*two).fill_null(False))
        for two in zip(own.texts, other.texts, strict=True)
    ]
    if not len(kept := np.flatnonzero(differing.sum(axis=0) >= _FEWEST_DIFFERENCES)):
        return None
    made = _mixed(fields, own, other, emptied).cast(values.schema)
    both = pa.concat_tables([own.values, made])
    records = EncodedRecords(np.arange(len(both)), rows.words[np.tile(bearers, 2)], both)
    return comparer.vectors(records, np.column_stack([kept, kept + len(bearers)]))


def _mixed(fields: Sequence[Field], own: Records, other: Records, emptied: np.ndarray) -> pa.Table:
    texts, numbers = {}, other.numbers.copy()
    for field, empty in zip(fields, emptied, strict=True):
        source = own if field.form in _NAMES else other
        numbers[:, field.span] = np.where(empty[:, None], np.nan, source.numbers[:, field.span])
        if field.name in source.values.column_names:
            texts[field.name] = pc.if_else(empty, None, source.values[field.name])
    return with_numbers(texts, numbers)

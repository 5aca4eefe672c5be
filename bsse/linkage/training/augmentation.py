"""Made-up pairs, which teach a matcher what an empty cell does and does not mean."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from bsse.linkage.comparisons.record_pairs import filled_cells
from bsse.linkage.comparisons.vectors import Comparer, ComparisonVectors, affordable_pairs
from bsse.linkage.records import EncodedRecords, RecordSource
from bsse.text.fields import Records, with_numbers

_NAMESAKE_SHARE = 0.2  # Together they weigh this share of the matches that are learned from.
_NAMES = "given name", "surname", "name"
_PERSONAL = "birth date", "address", "phone"  # A table with one of these is about people or firms.
_MOST_PAIRS = 600
_MOST_WITH_GAPS = 3000
_LEFT_OUT = 0.55  # The chance that a partial record lacks each cell.
_PARTIAL_SHARE = 0.06  # Partial records weigh this share of the real pairs.
_EMPTIED = 0.3  # The chance that each of a namesake's other cells is emptied.
_FEWEST_DIFFERENCES = 3  # With fewer cells to differ in, the two could be one person who moved.


def namesakes(
    comparer: Comparer, rows: EncodedRecords, rng: np.random.Generator
) -> ComparisonVectors | None:
    """Compare random `rows`, each with a row that has its name and a stranger's other cells.

    A table has few real namesakes, so a matcher would learn that an equal name is nearly enough.
    It would then match them once an empty cell hid one of their differences.
    """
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
    made = _mixed([own if name else other for name in is_name], emptied)
    both = pa.concat_tables([own.values, made])
    records = EncodedRecords(np.arange(len(both)), rows.words[np.tile(bearers, 2)], both)
    return comparer.vectors(records, np.column_stack([kept, kept + len(bearers)]))


class PairsWithGaps(NamedTuple):
    origins: np.ndarray  # The place of the pair that each is a copy of.
    vectors: ComparisonVectors
    weight: float  # Each weighs so many times as much as its origin.


class MadeUpPairs(NamedTuple):
    """The pairs that training appends to the real ones: copies with gaps, and then namesakes."""

    copies: Sequence[PairsWithGaps] = ()
    namesakes: ComparisonVectors | None = None

    @property
    def vectors(self) -> list[ComparisonVectors]:
        return [*(some.vectors for some in self.copies), *filter(None, [self.namesakes])]

    def truth(self, real: np.ndarray) -> np.ndarray:
        """The truth of all pairs, from that of the real ones. Namesakes do not match."""
        return self._extended(real, np.zeros(self._n_namesakes))

    def folds(self, real: np.ndarray, n_folds: int) -> np.ndarray:
        return self._extended(real, np.arange(self._n_namesakes) % n_folds)

    def weights(self, real: np.ndarray, truth: np.ndarray) -> np.ndarray:
        """Copies too sparse to identify anything count too, as they show how little that is."""
        each = _NAMESAKE_SHARE * (real @ truth) / max(self._n_namesakes, 1)
        of_copies = (real[some.origins] * some.weight for some in self.copies)
        return np.concatenate([real, *of_copies, np.full(self._n_namesakes, each)])

    def _extended(self, real: np.ndarray, of_namesakes: np.ndarray) -> np.ndarray:
        return np.concatenate([real, *(real[some.origins] for some in self.copies), of_namesakes])

    @property
    def _n_namesakes(self) -> int:
        return len(self.namesakes.values) if self.namesakes else 0


def with_gaps(
    comparer: Comparer,
    source: RecordSource,
    pairs: np.ndarray,
    rows: Records,
    rng: np.random.Generator,
) -> PairsWithGaps | None:
    """Copies of `pairs` that also lack the cells that two random `rows` lack.

    A guess may call no pair a match that lacks its best column, and would then learn just that.
    Whole pairs are called better, and their copies show what the other columns are worth.
    """
    fields = rows.fields
    filled = filled_cells(rows) | ~np.array([field.compared for field in fields])[:, None]
    if filled.all():
        return None
    emptied = ~filled[:, rng.integers(len(rows), size=pairs.shape)]
    return _emptied(comparer, source, pairs, emptied, rng)


def partial_records(
    comparer: Comparer, source: RecordSource, pairs: np.ndarray, rng: np.random.Generator
) -> PairsWithGaps | None:
    """Copies of `pairs` in which one row lacks about half of its cells, as a new record may.

    A matcher that has seen only whole rows would take an equal e-mail address alone for too little.
    """
    if len(fields := comparer.sketcher.fields) <= _FEWEST_DIFFERENCES:
        return None
    chosen = np.sort(rng.permutation(len(pairs))[: _most_copies(comparer)])
    emptied = rng.random((len(fields), len(chosen), 2)) < [_LEFT_OUT, 0]
    made = _emptied(comparer, source, pairs[chosen], emptied, rng)
    weight = _PARTIAL_SHARE * len(pairs) / max(len(chosen), 1)
    return made and PairsWithGaps(chosen[made.origins], made.vectors, weight)


def _most_copies(comparer: Comparer) -> int:
    """A wide table's vectors are large, and must leave room for the real pairs'."""
    return min(_MOST_WITH_GAPS, affordable_pairs(comparer.sketcher.fields) // 10)


def _emptied(
    comparer: Comparer,
    source: RecordSource,
    pairs: np.ndarray,
    emptied: np.ndarray,
    rng: np.random.Generator,
) -> PairsWithGaps | None:
    """Copies of the pairs that `emptied`, which is bool (fields, pairs, 2), changes."""
    if comparer.uses_context or not len(pairs):
        return None
    fields = comparer.sketcher.fields
    keys, places = np.unique(pairs, return_inverse=True)
    records = source.take(keys)
    had_both = filled_cells(Records(fields, records.values))[:, places].all(axis=2)
    changed = np.flatnonzero((emptied.any(axis=2) & had_both).any(axis=0))
    if not len(kept := np.sort(rng.permutation(changed)[: _most_copies(comparer)])):
        return None
    copies = records.at(places[kept].ravel())
    whole = Records(fields, copies.values)
    values = _mixed([whole] * len(fields), emptied[:, kept].reshape(len(fields), -1))
    made = EncodedRecords(np.arange(len(values)), copies.words, values)
    vectors = comparer.vectors(made, made.keys.reshape(-1, 2))
    return PairsWithGaps(kept, vectors, len(changed) / len(kept))


def _mixed(sources: list[Records], emptied: np.ndarray) -> pa.Table:
    """Rows that take each field from its own source. `emptied` is bool (fields, rows)."""
    texts, numbers = {}, sources[0].numbers.copy()
    for field, source, empty in zip(sources[0].fields, sources, emptied, strict=True):
        numbers[:, field.span] = np.where(empty[:, None], np.nan, source.numbers[:, field.span])
        if field.name in source.values.column_names:
            texts[field.name] = pc.if_else(empty, None, source.values[field.name])
    return with_numbers(texts, numbers).cast(sources[0].values.schema)

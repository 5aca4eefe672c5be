"""Comparison vectors: all the features of a matcher's comparisons, for a batch of pairs."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import NamedTuple, Self

import numpy as np
from scipy import sparse

from bsse.errors import RunError
from bsse.linkage.comparisons.context import Context
from bsse.linkage.comparisons.library import CONTEXT, LIBRARY, Feature
from bsse.linkage.comparisons.record_pairs import RecordPairs
from bsse.linkage.comparisons.sparse_records import BY_CHANCE, MOST_PROBABLE, are_unidentifiable
from bsse.linkage.records import EncodedRecords, RecordSource
from bsse.linkage.rules import RuleValues
from bsse.model.matching import NamedComparison
from bsse.storage.versions import Version
from bsse.text.fields import Field, Records
from bsse.text.sketcher import Sketcher

_FETCHED_PAIRS = 2**13, 2**16  # A fetch may open every partition, so it serves many pairs ...
_FETCHED_BYTES = 2**24  # ... as long as their rows take about this much.
_BATCH_BYTES = 2**21  # The tokens of so many bytes of values stay in the CPU's cache.
_BATCH_CELLS = 2**17  # This bounds pairs times fields, each of which has dozens of sums.
_HELD_CELLS = 2**20  # Each takes about 18 features, and training holds a few copies of them.
_FEWEST_HELD_PAIRS = 2000  # Fewer could not train a matcher, however wide the table is.


def affordable_pairs(fields: Sequence[Field]) -> int:
    """The number of pairs whose vectors one task can hold at once."""
    return max(_HELD_CELLS // len(fields), _FEWEST_HELD_PAIRS)


def distinct_pairs(pairs: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The pairs that neither repeat nor reverse an earlier one, and each pair's place among them.

    Two rows are often each other's candidates, and comparing is the same both ways.
    """
    keys, rows = np.unique(pairs, return_inverse=True)
    numbers = rows.min(axis=1) * len(keys) + rows.max(axis=1)
    _, firsts, places = np.unique(numbers, return_index=True, return_inverse=True)
    kept = np.sort(firsts)
    return pairs[kept], kept.searchsorted(firsts)[places]


class ComparisonVectors(NamedTuple):
    values: np.ndarray  # float32 (pairs, features), NaN where a cell is empty.
    words: sparse.csr_array  # (pairs, WORD_SLOTS): the words that only one row has.
    ceiling: np.ndarray  # (pairs,): the highest probability that rules and sparse rows allow.
    trends: np.ndarray  # (features,): what a higher value says about a match.
    sources: np.ndarray  # (features,): the place of the comparison that gave each.
    columns: np.ndarray  # (features,): the column that each compares, or else None.
    names: np.ndarray  # (features,)

    @property
    def open(self) -> np.ndarray:
        """bool (pairs,): whether the features decide the pair. Only such pairs teach anything."""
        return self.ceiling == 1

    def of_column(self, column: str) -> dict[str, np.ndarray]:
        """The features of one column's comparisons, by name."""
        places = np.flatnonzero(self.columns == column)
        return {str(self.names[place]): self.values[:, place] for place in places}

    def take(self, pairs: np.ndarray) -> "ComparisonVectors":
        return ComparisonVectors(
            self.values[pairs], self.words[pairs], self.ceiling[pairs], *self[3:]
        )

    def of_first(self, n_comparisons: int) -> "ComparisonVectors":
        """The features of the first so many comparisons."""
        kept = self.sources < n_comparisons
        described = (about[kept] for about in self[3:])
        return ComparisonVectors(self.values[:, kept], self.words, self.ceiling, *described)

    @classmethod
    def joined(cls, parts: list["ComparisonVectors"]) -> "ComparisonVectors":
        values, words, ceilings, *_ = zip(*parts, strict=True)
        return cls(np.vstack(values), sparse.vstack(words), np.concatenate(ceilings), *parts[0][3:])


@dataclass(frozen=True)
class Comparer:
    """Applies named comparisons to pairs of a version's rows, or of rows like them."""

    comparisons: Sequence[NamedComparison]
    sketcher: Sketcher
    context: Context
    usual_cells: float
    n_rows: int
    equivalents: np.ndarray
    by_chance: int = BY_CHANCE  # A sparse row is no match if so many like it are expected.

    @classmethod
    def of(
        cls,
        version: Version,
        comparisons: Sequence[NamedComparison],
        usual_cells: float,
        equivalents: np.ndarray,
    ) -> Self:
        for unknown in {comparison.name for comparison in comparisons} - LIBRARY.keys():
            raise RunError(f"the index's matcher compares rows by {unknown!r}; upgrade bsse")
        assert version.sketcher is not None
        return cls(
            comparisons,
            version.sketcher,
            Context(version),
            usual_cells,
            version.manifest.rows,
            equivalents,
        )

    @property
    def uses_context(self) -> bool:
        return CONTEXT in self.comparisons

    def without_context(self) -> Self:
        return replace(self, comparisons=[c for c in self.comparisons if c != CONTEXT])

    def vectors(self, source: RecordSource, pairs: np.ndarray) -> ComparisonVectors:
        """The vectors of (pairs, 2) row keys, of which there must be at least one pair."""
        distinct, places = distinct_pairs(pairs)
        return ComparisonVectors.joined(list(self.batches(source, distinct))).take(places)

    def batches(self, source: RecordSource, pairs: np.ndarray) -> Iterator[ComparisonVectors]:
        """The same in batches of bounded size, in the order of the pairs."""
        n_fetched = _FETCHED_PAIRS[0]
        while len(pairs):
            keys, places = np.unique(pairs[:n_fetched], return_inverse=True)
            records, pairs = source.take(keys), pairs[n_fetched:]
            assert records.values is not None
            n_bytes = records.values.nbytes
            n_fetched = int(np.clip(len(places) * _FETCHED_BYTES // (n_bytes + 1), *_FETCHED_PAIRS))
            n_cells = len(places) * len(self.sketcher.fields)
            n_parts = 1 + max(n_bytes // _BATCH_BYTES, n_cells // _BATCH_CELLS)
            if n_parts == 1:
                yield self._compare(records, places)
                continue
            records = records._replace(values=records.values.combine_chunks())
            for part in np.array_split(places, min(n_parts, len(places))):
                rows, local = np.unique(part, return_inverse=True)
                yield self._compare(records.at(rows), local)

    def _compare(self, records: EncodedRecords, places: np.ndarray) -> ComparisonVectors:
        fields = self.sketcher.fields
        neighbourhoods = partial(self.context.of_pairs, records, places)
        pairs = RecordPairs(
            self.sketcher, Records(fields, records.values), places, self.equivalents, neighbourhoods
        )
        by_comparison = [list(LIBRARY[name](pairs, place)) for name, place in self._places]
        if not self._described:  # Every batch has the same features.
            self._described[:] = self._describe(by_comparison)
        needed, *described = self._described
        values = np.array([f.values for some in by_comparison for f in some], np.float32)
        # The last row stands for the features that need no cell.
        lacking = np.vstack([~pairs.filled.all(axis=1), np.zeros(len(places), bool)])
        values[lacking[needed]] = np.nan
        is_sparse = are_unidentifiable(pairs, self.usual_cells, self.n_rows, self.by_chance)
        is_sparse = is_sparse[places].any(axis=1)
        forbidden = RuleValues.of(fields, records.values).forbid(places)
        return ComparisonVectors(
            values.T.copy(),
            pairs.lacked_words,
            np.where(forbidden, 0, np.where(is_sparse, MOST_PROBABLE, 1)),
            *described,
        )

    def _describe(self, by_comparison: list[list[Feature]]) -> list[np.ndarray]:
        """The field whose cells each feature needs, and the last four parts of the vectors."""
        rows = [
            (self._places[number][1] if f.needs_both else -1, f.trend, number, column, f.name)
            for number, (_, column) in enumerate(self.comparisons)
            for f in by_comparison[number]
        ]
        return [np.array(part) for part in zip(*rows, strict=True)]

    @cached_property
    def _described(self) -> list[np.ndarray]:
        return []

    @cached_property
    def _places(self) -> list[tuple[str, int]]:
        """Each comparison's name and the place of its field, or -1 for the whole row."""
        places = {None: -1} | {field.name: n for n, field in enumerate(self.sketcher.fields)}
        return [(name, places[column]) for name, column in self.comparisons]

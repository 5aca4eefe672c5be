"""Samples of a table's pairs: the candidates of random rows, random pairs, and equal values."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from bsse.linkage.blocking.candidates import Candidates, FindCandidates
from bsse.linkage.comparisons.vectors import Comparer, ComparisonVectors
from bsse.linkage.records import RecordSource
from bsse.linkage.training.augmentation import namesakes
from bsse.storage.row_keys import INDEX, are_among, tables_of
from bsse.text.fields import Field, Records

_RANDOM_PAIRS = 6000  # They measure chance agreement down to one pair in some thousands.
_RANDOM_OF_A_ROW = 4  # A small table needs no finer measure than its size.
_PAIRS_OF_A_COLUMN = 200  # So many pairs show whether most with an equal value match.
_FEWEST_SHARERS = 8  # Fewer rows with one value are among each other's candidates anyway.
_MOST_SHARING = 0.1  # A value that a larger share of the rows have is a category, unless a name.


class CandidateSample(NamedTuple):
    """The candidates of random rows, which are what the matcher will really meet."""

    candidates: Candidates
    ranks: np.ndarray
    weights: np.ndarray  # Each pair stands for so many candidates.
    vectors: ComparisonVectors

    @classmethod
    def of(cls, every: Candidates, comparer: Comparer, source: RecordSource) -> "CandidateSample":
        weights = every.sampling_weights()
        kept = every.take(weights > 0)
        vectors = comparer.vectors(source, kept.pairs)
        return cls(kept, every.ranks[weights > 0], weights[weights > 0], vectors)


class PairSample(NamedTuple):
    pairs: np.ndarray  # (pairs, 2) row keys.
    weights: np.ndarray  # Each stands for so many pairs of its left row.
    vectors: ComparisonVectors

    def take(self, places: np.ndarray) -> "PairSample":
        return PairSample(self.pairs[places], self.weights[places], self.vectors.take(places))


class SameValuePairs(NamedTuple):
    """Pairs that are equal in one column, whatever else they hold. Nearest codes miss most."""

    places: np.ndarray  # (pairs, 2) places among the records.
    columns: np.ndarray  # The place of the column in which each pair is equal.
    sharers: np.ndarray  # About so many other rows of the table have that value.

    @classmethod
    def among(cls, records: Records, n_rows: int, rng: np.random.Generator) -> "SameValuePairs":
        """One partner for each of `records`, which are a random sample of `n_rows`, and column."""
        parts = []
        for place, texts in enumerate(records.texts):
            values = np.asarray(texts.dictionary_encode().indices.fill_null(-1))
            sharers = (np.bincount(values + 1)[values + 1] - 1) * n_rows / len(values)
            order = np.lexsort((rng.random(len(values)), values))
            one, other = order[:-1], order[1:]
            kept = (values[one] == values[other]) & (values[one] >= 0)
            most = n_rows if records.fields[place].form == "name" else _MOST_SHARING * n_rows
            kept &= (sharers[one] > _FEWEST_SHARERS) & (sharers[one] < most)
            pairs = np.column_stack([one, other])[kept]
            parts.append((pairs, np.full(len(pairs), place), sharers[one[kept]]))
        return cls(*map(np.concatenate, zip(*parts, strict=True)))

    def take(self, places: np.ndarray) -> "SameValuePairs":
        return SameValuePairs(*(column[places] for column in self))


@dataclass(frozen=True)
class SampledTable:
    """Some random rows of a table, and the samples of pairs that they give, each on first use."""

    comparer: Comparer
    source: RecordSource
    find: FindCandidates
    nearest: Candidates  # Those of the rows with `keys`.
    keys: np.ndarray  # The ascending keys of random rows among those that look for matches.
    index_keys: np.ndarray  # The same of the index's rows, which differ only for a linked table.
    most_pairs: int  # A task can hold the vectors of so many pairs.
    rng: np.random.Generator

    @cached_property
    def records(self) -> Records:
        return Records(self.comparer.sketcher.fields, self.source.take(self.keys).values)

    @cached_property
    def candidates(self) -> CandidateSample:
        return CandidateSample.of(self.nearest, self.comparer, self.source)

    @cached_property
    def random(self) -> PairSample:
        """Random pairs, which show how often cells agree by chance."""
        n_pairs = min(_RANDOM_PAIRS, self.most_pairs // 4, _RANDOM_OF_A_ROW * self.comparer.n_rows)
        sides = [self.rng.choice(keys, n_pairs) for keys in (self.keys, self.index_keys)]
        pairs = np.column_stack(sides)[sides[0] != sides[1]]
        return self._compared(pairs, np.ones(len(pairs)))

    @cached_property
    def same_value(self) -> PairSample:
        """The pairs that are equal in some column, and not among each other's candidates."""
        pairs, sharers = self.keys[self._same_value.places], self._same_value.sharers
        new = ~are_among(pairs, self.nearest.pairs)
        kept = self.rng.permutation(np.flatnonzero(new))[: self.most_pairs // 8]
        return self._compared(pairs[kept], sharers[kept] * new.sum() / max(len(kept), 1))

    @cached_property
    def namesakes(self) -> ComparisonVectors | None:
        # A generator of its own leaves the other samples as they are.
        return namesakes(self.comparer, self.source.take(self.keys), self.rng.spawn(1)[0])

    def repeating_columns(self, least_share: float) -> Iterator[tuple[Field, ComparisonVectors]]:
        """The text columns in which many rows share rare values, with some of those pairs.

        The column whose values are rarest comes first.
        """
        same, fields = self._same_value, self.records.fields
        counts = np.bincount(same.columns, minlength=len(fields))
        for place in np.argsort(
            np.bincount(same.columns, same.sharers, len(fields)) / (counts + 1)
        ):
            if fields[place].kind == "text" and counts[place] > least_share * len(self.keys):
                some = self.rng.permutation(same.places[same.columns == place])[:_PAIRS_OF_A_COLUMN]
                yield fields[place], self.comparer.vectors(self.source, self.keys[some])

    def followed(self, matched: np.ndarray, most_rows: int, depth: int) -> PairSample:
        """The first candidates of other rows that the `matched` candidates lead to."""
        sample = self.candidates
        rows = sample.candidates.right[matched][np.argsort(sample.ranks[matched], kind="stable")]
        rows = rows[np.sort(np.unique(rows, return_index=True)[1])]
        rows = rows[~np.isin(rows, self.keys) & ~self._is_linking]
        candidates = self.find(np.sort(rows[: min(most_rows, self.most_pairs // 2 // depth)]))
        pairs = candidates.pairs[(candidates.ranks < depth) & (candidates.sampling_weights() > 0)]
        return self._compared(pairs, np.zeros(len(pairs)))

    @property
    def _is_linking(self) -> np.bool_:
        return tables_of(self.keys[0]) != INDEX

    @cached_property
    def _same_value(self) -> SameValuePairs:
        pairs = SameValuePairs.among(self.records, self.comparer.n_rows, self.rng)
        return pairs.take(np.arange(0 if self._is_linking else len(pairs.places)))

    def _compared(self, pairs: np.ndarray, weights: np.ndarray) -> PairSample:
        if not len(pairs):
            return PairSample(pairs, weights, self.candidates.vectors.take(np.arange(0)))
        return PairSample(pairs, weights, self.comparer.vectors(self.source, pairs))

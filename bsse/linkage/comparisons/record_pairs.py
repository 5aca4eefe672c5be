"""Pairs of records, with the costly measurements that several comparisons share."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import sparse

from bsse.kernels import overlap
from bsse.kernels.alignment import Words
from bsse.kernels.overlap import dot_products, overlaps
from bsse.kernels.tokens import MEASURE
from bsse.linkage.comparisons.edit_distances import EditDistances
from bsse.text.fields import Records
from bsse.text.sketcher import Sketcher, WeightedTokens
from bsse.text.words import words_of

WORD_SLOTS = 2**17  # Words are hashed into so many slots. Stored matchers depend on the number.
_FEW_WORDS = 4  # Past so many lacked words, each counts for less, so that long texts do not swamp.


@dataclass(frozen=True)
class RecordPairs:
    """`pairs` holds (pairs, 2) places in `records`. Each measurement is made on first use."""

    sketcher: Sketcher
    records: Records
    pairs: np.ndarray
    equivalents: np.ndarray  # Pairs of words that mean the same: see `bsse.text.words`.
    neighbourhoods: Callable[[], tuple[np.ndarray, np.ndarray]]
    """Gives the codes' distances, and (sides, pairs, neighbours) those to each row's nearest."""

    @cached_property
    def weighted(self) -> WeightedTokens:
        return self.sketcher.weigh(self.records)

    @cached_property
    def cell_sums(self) -> np.ndarray:
        """(fields, sums, sides, pairs), with the sums that `bsse.kernels.overlap` names."""
        return _pairs_last(self._overlaps[0])

    @cached_property
    def kind_sums(self) -> np.ndarray:
        """The same over the whole row, for each kind of word: letters, digits and mixed."""
        return _pairs_last(self._overlaps[1])

    @cached_property
    def lacked_words(self) -> sparse.csr_array:
        """(pairs, WORD_SLOTS): the words that only one of the two rows has."""
        sides, tokens = self._overlaps[2].T
        owners = sides % len(self.pairs)
        slots = (self.weighted.tokens.hashes[tokens] % WORD_SLOTS).astype(np.int32)
        sizes = 1 / np.sqrt(np.maximum(np.bincount(owners) / _FEW_WORDS, 1), dtype=np.float32)
        order = owners.argsort(kind="stable")
        starts = owners[order].searchsorted(np.arange(len(self.pairs) + 1)).astype(np.int32)
        parts = sizes[owners[order]], slots[order], starts
        words = sparse.csr_array(parts, (len(self.pairs), WORD_SLOTS))
        words.sum_duplicates()
        return words

    @cached_property
    def cosine(self) -> np.ndarray:
        """The cosine of the rows' tokens under their learned weights."""
        shared = self.cell_sums[:, overlap.WEIGHT_SHARED].mean(axis=1)
        return (shared / self._lengths(self.weighted.weights)).sum(axis=0)

    @cached_property
    def plain_cosine(self) -> np.ndarray:
        """The TF-IDF cosine of the rows' tokens."""
        tokens, rarity, *_ = self.weighted
        weights = rarity * (tokens.kinds != MEASURE)
        return dot_products(tokens, weights, self.pairs) / self._lengths(weights)

    @cached_property
    def filled(self) -> np.ndarray:
        """bool (fields, sides, pairs): whether each cell has a value."""
        return filled_cells(self.records)[:, self.pairs.T]

    @cached_property
    def edit_distances(self) -> EditDistances:
        return EditDistances.of(self.records, self.pairs)

    @cached_property
    def words(self) -> tuple[Words, np.ndarray]:
        """The words of `records.cells`, and the rarity of each."""
        words = words_of(self.records.cells)
        return words, self.sketcher.rarities(words.hashes)

    @cached_property
    def _overlaps(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        tokens, rarity, _, weights = self.weighted
        both_ways = np.vstack([self.pairs, self.pairs[:, ::-1]])
        return overlaps(tokens, rarity, weights, both_ways, len(self.records.fields))

    def _lengths(self, weights: np.ndarray) -> np.ndarray:
        """For each pair, the product of its rows' lengths."""
        with_itself = np.arange(len(self.records)).repeat(2).reshape(-1, 2)
        squares = dot_products(self.weighted.tokens, weights, with_itself)
        return np.sqrt(squares[self.pairs].prod(axis=1)) + 1e-9


def filled_cells(records: Records) -> np.ndarray:
    """bool (fields, rows): whether each cell has a value."""
    filled = np.array(records.cells.is_valid()).reshape(len(records.fields), len(records))
    for place, field in enumerate(records.fields):
        if field.width:
            filled[place] |= ~np.isnan(records.numbers[:, field.span]).all(axis=1)
    return filled


def _pairs_last(sums: np.ndarray) -> np.ndarray:
    flat = np.ascontiguousarray(sums.reshape(len(sums), math.prod(sums.shape[1:])).T)
    return flat.reshape(*sums.shape[1:], 2, len(sums) // 2)

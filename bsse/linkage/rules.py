"""The user's rules, `--one-per` and `--must-agree`, for pairs of rows and for whole clusters."""

from typing import NamedTuple

import numpy as np
import pyarrow as pa
from scipy import sparse

from bsse.io.hashing import hash_keys
from bsse.text.fields import Field, Records, Rule
from bsse.text.folding import fold

EMPTY = 0  # The hash of an empty cell, which breaks no rule.


class RuleValues(NamedTuple):
    """Some rows' cells in the columns that have a rule."""

    rules: tuple[Rule, ...]
    hashes: np.ndarray  # uint64 (rules, rows)

    @classmethod
    def of(cls, fields: tuple[Field, ...], values: pa.Table) -> "RuleValues":
        records, ruled = Records(fields, values), [field for field in fields if field.rule]
        hashes = np.zeros((len(ruled), len(values)), np.uint64)
        for place, field in enumerate(ruled):
            if field.kind == "measure":
                texts = fold(values[field.name].combine_chunks(), field.folding)
            else:
                texts = records.text(field)
            hashes[place] = np.where(texts.is_valid(), hash_keys(texts.fill_null("")) | 1, EMPTY)
        return cls(tuple(field.rule for field in ruled), hashes)

    @classmethod
    def none(cls, n_rows: int) -> "RuleValues":
        return cls((), np.zeros((0, n_rows), np.uint64))

    def at(self, rows: np.ndarray) -> "RuleValues":
        return RuleValues(self.rules, self.hashes[:, rows])

    def forbid(self, pairs: np.ndarray) -> np.ndarray:
        """For each of the (pairs, 2) places, whether a rule keeps its rows apart."""
        forbidden = np.zeros(len(pairs), bool)
        for rule, hashes in zip(self.rules, self.hashes, strict=True):
            left, right = hashes[pairs.T]
            both = (left != EMPTY) & (right != EMPTY)
            forbidden |= both & ((left == right) == (rule == "one per"))
        return forbidden

    def forbid_merging(self, clusters: np.ndarray, pairs: np.ndarray) -> np.ndarray:
        """The same for (pairs, 2) clusters, each of which keeps the rules by itself."""
        forbidden = np.zeros(len(pairs), bool)
        for rule, held in zip(self.rules, self._held_by(clusters), strict=True):
            shared = held[pairs[:, 0]].multiply(held[pairs[:, 1]]).sum(axis=1) > 0
            both = (np.diff(held.indptr)[pairs] > 0).all(axis=1)
            forbidden |= shared if rule == "one per" else both & ~shared
        return forbidden

    def broken_in(self, clusters: np.ndarray) -> np.ndarray:
        """For each row, whether its cluster breaks a rule."""
        broken = np.zeros(len(clusters), bool)
        for rule, held in zip(self.rules, self._held_by(clusters), strict=True):
            n_values = np.diff(held.indptr)
            broken |= held.sum(axis=1) > n_values if rule == "one per" else n_values > 1
        return broken[clusters]

    def _held_by(self, clusters: np.ndarray) -> list[sparse.csr_array]:
        """For each rule, (clusters, values): how many of a cluster's rows have each value."""
        counts, size = [], len(clusters)
        for hashes in self.hashes:
            rows = np.flatnonzero(hashes != EMPTY)
            values = np.unique(hashes[rows], return_inverse=True)[1]
            cells = np.ones(len(rows)), (clusters[rows], values)
            counts.append(sparse.csr_array(cells, (size, size)))
        return counts

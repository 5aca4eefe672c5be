"""The weights of tokens, and the features that weighted tokens become."""

import io
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np
import pyarrow as pa

from bsse.kernels.sketches import TRAITS, project_tokens, token_weights
from bsse.kernels.tokens import (
    GRAM,
    KINDS,
    MEASURE,
    VALUE,
    Tokens,
    count_table,
    look_up_counts,
    row_hashes,
)
from bsse.text.fields import Field, Records
from bsse.text.tokens import NumberScale, tokenise

_FEWEST_COUNTED = 2
"""Rarer tokens count as this common. Two counted rows that share a word are then as alike as
two new rows that share one."""
_MOST_TOKENS = 2**20
_PLAIN_WIDTH = 1024
_BATCH_BYTES = 2**19


class TokenCounts(NamedTuple):
    """In how many of `rows` rows each token occurs. A whole row counts as a token too."""

    hashes: np.ndarray  # uint64, ascending
    counts: np.ndarray
    rows: int

    @classmethod
    def of(cls, fields: tuple[Field, ...], values: pa.Table) -> "TokenCounts":
        parts = []
        for records in batches(fields, values):
            tokens = tokenise(records, None)
            owners = np.repeat(np.arange(len(records), dtype=np.uint64), np.diff(tokens.starts))
            _, once = np.unique(tokens.hashes + owners, return_index=True)
            hashes = np.concatenate([tokens.hashes[once], row_hashes(tokens)])
            parts.append(cls(*np.unique(hashes, return_counts=True), len(records)))
        return cls.merged(parts)

    @classmethod
    def merged(cls, parts: list["TokenCounts"]) -> "TokenCounts":
        hashes, places = np.unique(np.concatenate([p.hashes for p in parts]), return_inverse=True)
        counts = np.bincount(places, np.concatenate([p.counts for p in parts]), len(hashes))
        return cls(hashes, counts.astype(np.int32), sum(part.rows for part in parts))


class WeightedTokens(NamedTuple):
    tokens: Tokens
    rarity: np.ndarray  # float32: the inverse document frequency
    log_rarity: np.ndarray
    weights: np.ndarray  # float32


@dataclass(frozen=True)
class Sketcher:
    """A row's sketch is `width` hashed projections of its weighted tokens."""

    fields: tuple[Field, ...]
    width: int
    counted: TokenCounts
    gauge: NumberScale
    slopes: np.ndarray  # (fields, KINDS, TRAITS)

    @classmethod
    def unlearned(
        cls, fields: tuple[Field, ...], width: int, counted: TokenCounts, gauge: NumberScale
    ) -> Self:
        kept = np.flatnonzero(counted.counts > _FEWEST_COUNTED)
        kept = np.sort(kept[np.argsort(-counted.counts[kept], kind="stable")[:_MOST_TOKENS]])
        common = TokenCounts(counted.hashes[kept], counted.counts[kept], counted.rows)
        return cls(fields, width, common, gauge, _plain_slopes(len(fields)))

    @cached_property
    def plain(self) -> Self:
        """With no learning: a token weighs its rarity."""
        return replace(self, slopes=_plain_slopes(len(self.fields)))

    @property
    def is_learned(self) -> bool:
        return not np.array_equal(self.slopes, self.plain.slopes)

    def counts(self, hashes: np.ndarray) -> np.ndarray:
        """Of the counted rows, how many have each token; 0 if very few do."""
        return look_up_counts(self._table, hashes)

    def weigh(self, records: Records) -> WeightedTokens:
        tokens = tokenise(records, self.gauge)
        counts, (rarity, log_rarity) = self.counts(tokens.hashes), self._rarities
        logs = log_rarity[counts]
        return WeightedTokens(
            tokens, rarity[counts], logs, token_weights(tokens, logs, self.slopes)
        )

    def sketch(self, values: pa.Table) -> np.ndarray:
        """float32 (rows, width), whose cosine is about that of the weighted tokens."""
        weighted = map(self.weigh, batches(self.fields, values))
        return np.concatenate([project_tokens(w.tokens, w.weights, self.width) for w in weighted])

    def plain_sketch(self, values: pa.Table) -> np.ndarray:
        """What the code is measured against: no learning, and at least as many projections."""
        return replace(self.plain, width=max(self.width, _PLAIN_WIDTH)).sketch(values)

    def to_bytes(self) -> bytes:
        arrays = self.counted._asdict() | vars(self.gauge) | {"slopes": self.slopes}
        np.savez(buffer := io.BytesIO(), allow_pickle=False, **arrays)
        return buffer.getvalue()

    @classmethod
    def from_bytes(cls, stored: bytes, fields: tuple[Field, ...], width: int) -> Self:
        own = np.load(io.BytesIO(stored), allow_pickle=False)
        counted = TokenCounts(own["hashes"], own["counts"], int(own["rows"]))
        return cls(fields, width, counted, NumberScale(own["knots"], own["centre"]), own["slopes"])

    @cached_property
    def _table(self) -> np.ndarray:
        return count_table(self.counted.hashes, self.counted.counts)

    @cached_property
    def _rarities(self) -> tuple[np.ndarray, np.ndarray]:
        """By a token's count."""
        counts = np.maximum(np.arange(self.counted.rows + 1), _FEWEST_COUNTED)
        rarity = (np.log1p(self.counted.rows / counts) * 1024).round() / 1024
        return rarity.astype(np.float32), np.log(rarity).round(6).astype(np.float32)


def batches(fields: tuple[Field, ...], values: pa.Table) -> Iterator[Records]:
    """At least one run of rows, each with few enough tokens to stay in the cache."""
    step = max(_BATCH_BYTES * len(values) // max(values.nbytes, 1), 1)
    return (Records(fields, values.slice(at, step)) for at in range(0, max(len(values), 1), step))


def _plain_slopes(n_fields: int) -> np.ndarray:
    slopes = np.zeros((n_fields, KINDS, TRAITS))
    slopes[..., 1] = 1
    # A word has several 3-grams, and a measure agrees in part with most rows.
    slopes[:, [GRAM, VALUE, MEASURE], 0] = np.log([0.75, 0.5, 0.5])
    return slopes

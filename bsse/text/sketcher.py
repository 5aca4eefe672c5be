"""Weighting tokens, and projecting a row's weighted tokens onto a fixed number of features.

The features are the row's *sketch*. A token's weight starts as its inverse document frequency,
here called its rarity, and may then be adjusted by slopes that were learned from examples.
"""

import io
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np
import pyarrow as pa

from bsse.kernels.sketches import N_TOKEN_FEATURES, project_tokens, token_weights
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
from bsse.text.topics import Topics

# Rarer tokens count as this common. Two counted rows that share a word are then as alike as two
# new rows that share one.
_MIN_COUNT = 2
# The commonest tokens whose counts a model stores, at 12 bytes each. The others count as rare.
_MAX_TOKENS = 2**20
# The baseline's sketch is at least this wide, so that a short code does not get a weak baseline.
_PLAIN_WIDTH = 1024
# The values that are tokenised at a time. Their tokens take up to 80 times as much memory.
_BATCH_BYTES = 2**19
# Before learning, a 3-gram weighs less than a word, because a word has several of them.
_GRAM_WEIGHT = 0.75
# A whole value repeats its words, and a measure agrees in part with most rows.
_VALUE_WEIGHT = 0.5
_MEASURE_WEIGHT = 0.5

_TOPIC_ARRAYS = tuple(Topics.__dataclass_fields__)


class TokenCounts(NamedTuple):
    """Document frequencies: in how many of `rows` rows each token, or each whole row, occurs."""

    hashes: np.ndarray  # uint64, ascending
    counts: np.ndarray
    rows: int

    @classmethod
    def of(cls, fields: tuple[Field, ...], values: pa.Table) -> "TokenCounts":
        parts = []
        for records in batches(fields, values):
            tokens = tokenise(records, None)
            rows = np.repeat(np.arange(len(records), dtype=np.uint64), np.diff(tokens.starts))
            # A token counts once in each row, even if several of the row's cells have it.
            _, once = np.unique(tokens.hashes + rows, return_index=True)
            hashes = np.concatenate([tokens.hashes[once], row_hashes(tokens)])
            parts.append(cls(*np.unique(hashes, return_counts=True), len(records)))
        return cls.merged(parts)

    @classmethod
    def merged(cls, parts: list["TokenCounts"]) -> "TokenCounts":
        hashes, places = np.unique(np.concatenate([p.hashes for p in parts]), return_inverse=True)
        counts = np.bincount(places, np.concatenate([p.counts for p in parts]), len(hashes))
        return cls(hashes, counts.astype(np.int32), sum(part.rows for part in parts))


class WeightedTokens(NamedTuple):
    """The tokens of some rows, with arrays that have one entry for each token."""

    tokens: Tokens
    rarity: np.ndarray  # float32: the inverse document frequency
    log_rarity: np.ndarray
    weights: np.ndarray  # float32


@dataclass(frozen=True)
class Sketcher:
    """Turns a table of values into sketches: `width` hashed projections of weighted tokens."""

    fields: tuple[Field, ...]
    width: int
    counted: TokenCounts
    number_scale: NumberScale
    slopes: np.ndarray  # (fields, KINDS, TRAITS): a token's log weight is linear in its traits
    topics: tuple[Topics, ...] = ()  # Where a learner reads the text, these make the features.

    @classmethod
    def unlearned(
        cls, fields: tuple[Field, ...], width: int, counted: TokenCounts, number_scale: NumberScale
    ) -> Self:
        """Make a sketcher that weights tokens by their rarity alone."""
        kept = np.flatnonzero(counted.counts > _MIN_COUNT)
        kept = np.sort(kept[np.argsort(-counted.counts[kept], kind="stable")[:_MAX_TOKENS]])
        common = TokenCounts(counted.hashes[kept], counted.counts[kept], counted.rows)
        return cls(fields, width, common, number_scale, _plain_slopes(len(fields)))

    @cached_property
    def plain(self) -> Self:
        """This sketcher without its learned slopes, so that tokens are weighted by rarity."""
        return replace(self, slopes=_plain_slopes(len(self.fields)))

    @property
    def is_learned(self) -> bool:
        return not np.array_equal(self.slopes, self.plain.slopes)

    def counts(self, hashes: np.ndarray) -> np.ndarray:
        """Return how many of the counted rows have each token, or 0 if very few do."""
        return look_up_counts(self._table, hashes)

    def rarities(self, hashes: np.ndarray) -> np.ndarray:
        """Return the inverse document frequency of each token."""
        return self._rarities[0][self.counts(hashes)]

    def weigh(self, records: Records) -> WeightedTokens:
        tokens = tokenise(records, self.number_scale)
        counts = self.counts(tokens.hashes)
        rarity, log_rarity = (by_count[counts] for by_count in self._rarities)
        weights = token_weights(tokens, log_rarity, self.slopes)
        return WeightedTokens(tokens, rarity, log_rarity, weights)

    def sketch(self, values: pa.Table) -> np.ndarray:
        """Return float32 (rows, width). Two rows' cosine is about that of their weighted tokens."""
        return np.concatenate([*map(self.sketch_records, batches(self.fields, values))])

    def sketch_records(self, records: Records) -> np.ndarray:
        """The same for one batch."""
        weighted = self.weigh(records)
        return self._project(weighted.tokens, weighted.weights)

    def plain_sketch(self, values: pa.Table) -> np.ndarray:
        """Return the baseline that a code is measured against: an unlearned, wide sketch."""
        return replace(self.plain, width=max(self.width, _PLAIN_WIDTH)).sketch(values)

    def to_bytes(self) -> bytes:
        arrays = self.counted._asdict() | vars(self.number_scale) | {"slopes": self.slopes}
        for number, topics in enumerate(self.topics):
            arrays |= {f"{number}/{name}": getattr(topics, name) for name in _TOPIC_ARRAYS}
        buffer = io.BytesIO()
        np.savez(buffer, allow_pickle=False, **arrays)
        return buffer.getvalue()

    @classmethod
    def from_bytes(cls, stored: bytes, fields: tuple[Field, ...], width: int) -> Self:
        arrays = np.load(io.BytesIO(stored), allow_pickle=False)
        counted = TokenCounts(arrays["hashes"], arrays["counts"], int(arrays["rows"]))
        scale = NumberScale(arrays["knots"], arrays["centre"])
        topics = tuple(
            Topics(*(arrays[f"{number}/{name}"] for name in _TOPIC_ARRAYS))
            for number in range(sum(name.endswith("/table") for name in arrays))
        )
        return cls(fields, width, counted, scale, arrays["slopes"], topics)

    def _project(self, tokens: Tokens, weights: np.ndarray) -> np.ndarray:
        if not self.topics:
            return project_tokens(tokens, weights, self.width)
        return np.hstack([topics.features(tokens, weights) for topics in self.topics])

    @cached_property
    def _table(self) -> np.ndarray:
        return count_table(self.counted.hashes, self.counted.counts)

    @cached_property
    def _rarities(self) -> tuple[np.ndarray, np.ndarray]:
        """The rarity of a token and its logarithm, by its count. Rounding makes all CPUs agree."""
        counts = np.maximum(np.arange(self.counted.rows + 1), _MIN_COUNT)
        rarity = (np.log1p(self.counted.rows / counts) * 1024).round() / 1024
        return rarity.astype(np.float32), np.log(rarity).round(6).astype(np.float32)


def batches(fields: tuple[Field, ...], values: pa.Table) -> Iterator[Records]:
    """Divide a table of values into batches to tokenise. An empty table gives one empty batch."""
    step = max(_BATCH_BYTES * len(values) // max(values.nbytes, 1), 1)
    return (Records(fields, values.slice(at, step)) for at in range(0, max(len(values), 1), step))


def _plain_slopes(n_fields: int) -> np.ndarray:
    slopes = np.zeros((n_fields, KINDS, N_TOKEN_FEATURES))
    # Trait 0 is the constant, and trait 1 is the logarithm of the rarity.
    slopes[:, [GRAM, VALUE, MEASURE], 0] = np.log([_GRAM_WEIGHT, _VALUE_WEIGHT, _MEASURE_WEIGHT])
    slopes[..., 1] = 1
    return slopes

"""The tokens of records: their words and 3-grams, and what their numbers measure."""

import unicodedata
from dataclasses import dataclass
from functools import cache
from typing import Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from bsse.kernels.tokens import DIGIT, IDEOGRAPH, LETTER, PUNCTUATION, SPACE, Tokens, fill_tokens
from bsse.text.fields import Field, Records

# A number's rank is interpolated between this many quantiles. Stored models have as many.
_KNOTS = 33
_ANGLES = np.linspace(0, np.pi, _KNOTS)
# The code points of the CJK ideographs.
_IDEOGRAPHS = slice(0x3400, 0xA000)
# A byte of text gives at most this many tokens, counting words, their parts and their 3-grams.
_TOKENS_PER_BYTE = 4

# An empty text. `pa.scalar` would import pandas, which a search of numbers does not need.
NO_TEXT = pa.LargeStringArray.from_buffers(1, pa.py_buffer(bytes(16)), pa.py_buffer(b""))[0]


@dataclass(frozen=True)
class NumberScale:
    """Turns numbers and vectors into amounts whose dot product says how near they are."""

    knots: np.ndarray  # (measures, knots) quantiles
    centre: np.ndarray  # (measures,)

    @classmethod
    def fit(cls, numbers: np.ndarray) -> Self:
        columns = [column[~np.isnan(column)] for column in numbers.T]
        columns = [column if len(column) else np.zeros(1) for column in columns]
        knots = [np.quantile(column, np.linspace(0, 1, _KNOTS)) for column in columns]
        return cls(np.reshape(knots, (-1, _KNOTS)), np.array([c.mean() for c in columns]))

    def amounts(self, records: Records, field: Field) -> np.ndarray:
        """Return a field's numbers as one unit vector for each row, or NaN where missing.

        A vector is centred and scaled. A single number becomes a point on a half circle, by rank.
        """
        if not field.width:
            return np.empty((len(records), 0))
        numbers = records.numbers[:, field.span]
        if field.kind == "vector":
            centred = numbers - self.centre[field.span]
            return centred / (np.sqrt(np.nansum(centred**2, axis=1, keepdims=True)) + 1e-300)
        angles = np.interp(numbers[:, 0], self.knots[field.start], _ANGLES)
        return np.column_stack([np.cos(angles), np.sin(angles)])


def tokenise(records: Records, number_scale: NumberScale | None) -> Tokens:
    """Cut records into tokens. Without a `number_scale`, their numbers count only as text."""
    fields = records.fields
    cells = pc.coalesce(records.cells, NO_TEXT)
    _, offsets, content = cells.buffers()
    starts = np.frombuffer(offsets, np.int64, len(cells) + 1, 8 * cells.offset).copy()
    no_amounts = np.empty((len(records), 0))
    amounts = [
        number_scale.amounts(records, field) if number_scale else no_amounts for field in fields
    ]
    measures = np.ascontiguousarray(np.hstack(amounts), np.float32)
    capacity = _TOKENS_PER_BYTE * int(starts[-1] - starts[0]) + len(cells) + measures.size
    types = np.uint64, np.int32, np.uint8, np.uint8, np.uint8, np.uint8, np.float32
    columns = [*(np.empty(capacity, kind) for kind in types), np.zeros(capacity, np.uint8)]
    out = Tokens(np.zeros(len(records) + 1, np.int64), *columns)
    fill_tokens(
        np.frombuffer(content or b"", np.uint8).copy(),
        starts,
        np.array([field.is_worded for field in fields]),
        character_classes(),
        measures,
        np.cumsum([0, *(part.shape[1] for part in amounts)]),
        out,
    )
    return Tokens(out.starts, *(column[: out.starts[-1]] for column in out[1:]))


@cache
def character_classes() -> np.ndarray:
    """Return the class of each code point under 2**16, as uint8.

    Higher ones, such as emoji, count as ideographs. The classes follow Unicode 3.2, which every
    Python has, so that upgrading Python changes no code.
    """
    by_category = {"Z": SPACE, "Cc": SPACE, "Cf": SPACE, "P": PUNCTUATION, "S": PUNCTUATION}
    by_category |= {"Nd": DIGIT, "So": IDEOGRAPH}
    categories = map(unicodedata.ucd_3_2_0.category, map(chr, range(2**16)))
    classes = np.array(
        [by_category.get(name, by_category.get(name[0], LETTER)) for name in categories], np.uint8
    )
    classes[_IDEOGRAPHS] = IDEOGRAPH
    return classes

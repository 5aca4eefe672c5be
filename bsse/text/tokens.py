"""The tokens of records: their words and 3-grams, and what their numbers measure."""

import unicodedata
from dataclasses import dataclass
from functools import cache
from typing import Self

import numpy as np
import pyarrow as pa

from bsse.kernels.tokens import DIGIT, IDEOGRAPH, LETTER, PUNCTUATION, SPACE, Tokens, fill_tokens
from bsse.text.fields import Field, Records

_KNOTS = 33
_IDEOGRAPHS = slice(0x3400, 0xA000)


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
        """(rows, any) of length 1, or NaN. A number is a point on a half circle, by its rank."""
        own = records.numbers[:, field.span]
        if field.kind == "vector":
            centred = own - self.centre[field.span]
            return centred / (np.sqrt(np.nansum(centred**2, axis=1, keepdims=True)) + 1e-300)
        if not field.width:
            return own
        angles = np.interp(own[:, 0], self.knots[field.start], np.linspace(0, np.pi, _KNOTS))
        return np.column_stack([np.cos(angles), np.sin(angles)])


def tokenise(records: Records, gauge: NumberScale | None) -> Tokens:
    """Without a `gauge`, only what is written."""
    fields, cells = records.fields, pa.concat_arrays([own.fill_null("") for own in records.texts])
    _, offsets, content = cells.buffers()
    starts = np.frombuffer(offsets, np.int64, len(cells) + 1, 8 * cells.offset).copy()
    none = np.empty((len(records), 0))
    amounts = [gauge.amounts(records, field) if gauge else none for field in fields]
    measures = np.ascontiguousarray(np.hstack(amounts), np.float32)
    room = 4 * int(starts[-1] - starts[0]) + len(cells) + measures.size
    types = np.uint64, np.int32, np.uint8, np.uint8, np.uint8, np.uint8, np.float32
    out = Tokens(np.zeros(len(records) + 1, np.int64), *(np.empty(room, kind) for kind in types))
    fill_tokens(
        np.frombuffer(content or b"", np.uint8).copy(),
        starts,
        np.array([field.is_worded for field in fields]),
        character_classes(),
        measures,
        np.cumsum([0, *(own.shape[1] for own in amounts)]),
        out,
    )
    return Tokens(out.starts, *(column[: out.starts[-1]] for column in out[1:]))


@cache
def character_classes() -> np.ndarray:
    """uint8 for each code point under 2**16. Those above count as ideographs, as emoji do.

    By Unicode 3.2, which every Python has, so that an upgrade changes no code.
    """
    by_category = {"Z": SPACE, "Cc": SPACE, "Cf": SPACE, "P": PUNCTUATION, "S": PUNCTUATION}
    by_category |= {"Nd": DIGIT, "So": IDEOGRAPH}
    categories = map(unicodedata.ucd_3_2_0.category, map(chr, range(2**16)))
    found = [by_category.get(own, by_category.get(own[0], LETTER)) for own in categories]
    classes = np.array(found, np.uint8)
    classes[_IDEOGRAPHS] = IDEOGRAPH
    return classes

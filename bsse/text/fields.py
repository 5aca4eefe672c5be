"""The values of rows with text, as they are stored and as they are compared.

A *table of values* has a column of text for each field but vectors, with the cells as they were
written. One more column, `NUMBERS`, holds all the numbers that were read from a row's cells.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import Literal

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from bsse.text.folding import FIRST_FOLDING, Folding, fold
from bsse.text.forms import Form, respell

NUMBERS = "bsse.numbers"

Rule = Literal["", "one per", "must agree"]

# Below this, float64 holds a whole number exactly, so that it can be spelt from its value.
_EXACT_BELOW = 1e15
_DAY_SECONDS = 86_400


@dataclass(frozen=True)
class Field:
    """A column that is compared. Its numbers are `Records.numbers[:, start:start + width]`.

    A `number` or a `date` is compared both by its digits and by its size, a `measure` only by size.
    """

    name: str
    kind: Literal["text", "category", "number", "date", "measure", "vector"]
    start: int = 0
    width: int = 0
    folding: Folding = FIRST_FOLDING
    form: Form = ""
    placeholders: tuple[str, ...] = ()  # These folded values count as empty.
    compared: bool = True  # If not, it is only shown, or read by a rule.
    rule: Rule = ""

    @property
    def is_worded(self) -> bool:
        """Whether the field's text is cut into words and 3-grams."""
        return self.kind in ("text", "number", "date")

    @property
    def span(self) -> slice:
        return slice(self.start, self.start + self.width)


def with_numbers(texts: dict[str, pa.Array], numbers: np.ndarray) -> pa.Table:
    """Make a table of values from columns of text and a (rows, numbers) array."""
    if not numbers.shape[1]:
        return pa.table(texts)
    lists = pa.FixedSizeListArray.from_arrays(pa.array(numbers.ravel()), numbers.shape[1])
    return pa.table(texts | {NUMBERS: lists})


@dataclass(frozen=True)
class Records:
    """A table of values, with its numbers and its folded texts ready for comparison."""

    fields: tuple[Field, ...]
    values: pa.Table

    def __len__(self) -> int:
        return len(self.values)

    @cached_property
    def numbers(self) -> np.ndarray:
        """The numbers of all fields as float64 (rows, numbers), with NaN where missing."""
        numbers = self._written_numbers
        for place, field in enumerate(self.fields):
            if field.width and (field.placeholders or not field.compared):
                numbers = numbers.copy() if numbers is self._written_numbers else numbers
                numbers[np.asarray(self.texts[place].is_null()), field.span] = np.nan
        return numbers

    @cached_property
    def texts(self) -> list[pa.Array]:
        """The cells of each field as they are compared. Those of a measure or a vector are null."""
        read = [f for f in self.fields if f.compared and f.kind not in ("measure", "vector")]
        texts = {f.name: self._respelt(f, t) for f, t in zip(read, self._folded(read), strict=True)}
        nothing = pa.nulls(len(self), pa.large_string())
        return [texts.get(field.name, nothing) for field in self.fields]

    @cached_property
    def cells(self) -> pa.Array:
        """All `texts` in one array, field after field."""
        return pa.concat_arrays(self.texts)

    def text(self, field: Field) -> pa.Array:
        """One field's cells, folded and in one spelling, with null for a placeholder."""
        if field.kind in ("measure", "vector"):
            return pa.nulls(len(self), pa.large_string())
        return self._respelt(field, *self._folded([field]))

    def _folded(self, fields: list[Field]) -> list[pa.Array]:
        """Fields are folded together, as a call to Arrow takes longer than a few cells do."""
        if not fields:
            return []
        columns = [self.values[field.name] for field in fields]
        columns = [pc.binary_join(c, " ") if pa.types.is_list(c.type) else c for c in columns]
        if any(column.type != columns[0].type for column in columns):
            columns = [column.cast(pa.large_string()) for column in columns]
        joined = pa.chunked_array([part for c in columns for part in c.chunks], columns[0].type)
        folded = fold(joined.cast(pa.large_string()).combine_chunks(), fields[0].folding)
        return [folded.slice(place * len(self), len(self)) for place in range(len(fields))]

    def _respelt(self, field: Field, texts: pa.Array) -> pa.Array:
        if field.width and field.form != "phone":
            texts = pc.coalesce(self._spelt(field), texts)
        texts = respell(texts, field.form)
        if field.placeholders:
            return pc.if_else(
                pc.is_in(texts, pa.array(field.placeholders, texts.type)), None, texts
            )
        return texts

    @cached_property
    def _written_numbers(self) -> np.ndarray:
        if NUMBERS not in self.values.column_names:
            return np.empty((len(self), 0))
        lists = self.values[NUMBERS].combine_chunks()
        return np.asarray(lists.flatten()).reshape(len(self), lists.type.list_size)

    def _spelt(self, field: Field) -> pa.Array:
        """One spelling for what can be read, so that 2003.0 is 2003 and no file format matters."""
        amounts = self._written_numbers[:, field.start]
        inexact = ~(np.abs(amounts) < _EXACT_BELOW)
        if field.kind == "date":
            days = np.floor(np.where(inexact, 0, amounts) / _DAY_SECONDS).astype(np.int32)
            return pa.array(days, pa.date32(), mask=inexact).cast(pa.large_string())
        integers = np.where(inexact, 0, amounts).astype(np.int64)
        whole = pa.array(integers, mask=inexact).cast(pa.large_string())
        if (is_whole := inexact | (amounts == integers)).all():
            return whole
        return pc.if_else(is_whole, whole, pa.array(amounts).cast(pa.large_string()))

"""Turns a table's columns into the feature matrix that a schema describes."""

import reprlib
from collections import Counter
from collections.abc import Iterator, Sequence
from functools import partial

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from bsse.data import cells
from bsse.data.schema import Column, Decimal, Dtype, Schema
from bsse.data.tables import Table
from bsse.errors import InputError

_FIT_FLOAT32 = set(map(pa.type_for_alias, ("bool", "i1", "u1", "i2", "u2", "f2", "f4")))
_EXPECTED = {"boolean": "true or false", "date": "a date", "list": "a list of numbers"}


class FeatureReader:
    """Reads `columns`, which carry the table's own names, and counts what is missing or new."""

    def __init__(self, table: Table, columns: Sequence[Column], decimal: Decimal | None) -> None:
        self._table, self._columns, self._decimal = table, columns, decimal or "."
        self._unseen: Counter[tuple[str, str]] = Counter()

    def floats(self, dtype: Dtype) -> Iterator[NDArray[np.floating]]:
        """(n, width) blocks in input order, with NaN where a value is missing."""
        self._unseen.clear()
        width = sum(column.width for column in self._columns)
        for start, found in self._table.batches([c.name for c in self._columns], width):
            parts = [
                self.read(column, found[column.name], start, dtype) for column in self._columns
            ]
            if len(parts) == 1:
                yield np.ascontiguousarray(parts[0])
            else:
                # Stacking whole columns and transposing once is far quicker than strided writes.
                yield np.ascontiguousarray(np.concatenate([part.T for part in parts]).T)

    def narrowest_dtype(self) -> Dtype:
        """float32 if it holds every value exactly. Reads only until one does not fit."""
        kinds = {kind for column in self._columns for kind in self._table.types[column.name]}
        if {getattr(kind, "value_type", kind) for kind in kinds} <= _FIT_FLOAT32:
            return "float32"
        for block in self.floats("float64"):
            with np.errstate(over="ignore"):
                if not np.array_equal(block.astype(np.float32), block, equal_nan=True):
                    return "float64"
        return "float32"

    @property
    def warnings(self) -> list[str]:
        if not self._unseen:
            return []
        name, text = self._unseen.most_common(1)[0][0]
        return [
            f"{self._unseen.total():,} value(s) name a category unseen in training, such as "
            f"{text!r} in column {name!r}; they count as none of the known ones"
        ]

    def read(
        self, column: Column, found: pa.Array, start: int, dtype: Dtype
    ) -> NDArray[np.floating]:
        """One column's cells, from row `start` on, as (n, column.width)."""
        if found.null_count == len(found):
            return np.full((len(found), column.width), np.nan, dtype)
        if column.kind == "category":
            return self._one_hot(column, found, start, dtype)
        if column.kind == "list":
            values, unread = self._list(column, found, start)
        elif column.kind == "date":
            values, unread = cells.dates(found, bool(column.day_first))
        elif column.kind == "boolean":
            values, unread = cells.flags(found)
        else:
            values, unread = self._numbers(found)
        if unread.any():
            expected = _EXPECTED.get(column.kind, "a number")
            raise self._fault(column, found, start, unread, f"is not {expected}; fix or empty it")
        with np.errstate(over="ignore"):
            floats = values.astype(dtype, copy=False).reshape(len(found), column.width)
        if np.isinf(floats).any():
            verb = "has a value that is" if column.kind == "list" else "is"
            problem = f"{verb} infinite or too large; leave a missing value empty"
            raise self._fault(column, found, start, np.isinf(floats).any(axis=1), problem)
        return floats

    def _numbers(self, found: pa.Array) -> tuple[cells.Floats, cells.Mask]:
        values, unread = cells.numbers(found, self._decimal)
        # A boolean column of Parquet or a frame comes back from CSV as words.
        if unread.any() and not (as_flags := cells.flags(found))[1].any():
            return as_flags
        return values, unread

    def _list(self, column: Column, found: pa.Array, start: int) -> tuple[cells.Floats, cells.Mask]:
        found = cells.as_lists(found)
        if not cells.is_list(found.type):
            raise self._fault(column, found, start, cells.present(found), "is not a list")
        lengths = pc.list_value_length(found).fill_null(0).to_numpy()
        wrong = (lengths != 0) & (lengths != column.length)
        if wrong.any():
            problem = f"has {lengths[wrong][0]} values where {column.length} are expected"
            raise self._fault(column, found, start, wrong, problem)
        flat, unread = cells.numbers(cells.plain(found.flatten()))
        strays = np.zeros(len(found), bool)
        strays[np.flatnonzero(lengths)[np.flatnonzero(unread) // column.length]] = True
        if lengths.all():
            return flat, strays
        values = np.full((len(found), column.length), np.nan)
        values[lengths > 0] = flat.reshape(-1, column.length)
        return values, strays

    def _one_hot(
        self, column: Column, found: pa.Array, start: int, dtype: Dtype
    ) -> NDArray[np.floating]:
        if not cells.is_text(found.type) and not cells.is_number(found.type):
            raise self._fault(column, found, start, cells.present(found), "is not a category")
        encoded = cells.nulled(found).cast(pa.large_string()).dictionary_encode()
        positions = encoded.indices.fill_null(len(encoded.dictionary)).to_numpy()
        texts = [cells.tidy(text) for text in encoded.dictionary.to_pylist()] + [""]
        exact = {category: i for i, category in enumerate(column.categories)}
        folded = {category.casefold(): i for category, i in exact.items()}
        slots = np.array([exact.get(text, folded.get(text.casefold(), -1)) for text in texts])
        for text, slot, n in zip(texts, slots, np.bincount(positions), strict=False):
            if text and slot < 0:
                self._unseen[column.name, text] += int(n)
        hot = (slots[positions, None] == np.arange(column.width)).astype(dtype)
        hot[np.array([not text for text in texts])[positions]] = np.nan
        return hot

    def _fault(
        self, column: Column, found: pa.Array, start: int, bad: cells.Mask, problem: str
    ) -> InputError:
        row = int(bad.argmax())
        value = reprlib.repr(found[row].as_py())
        return InputError(f"{self._table.place(start + row, column.name)}: {value} {problem}")


def match_columns(table: Table, schema: Schema) -> list[Column]:
    """The schema's columns under the table's names: by name, or by position if one has none."""
    if schema.named and table.named:
        taken = [column.name for column in schema.columns]
        require = partial(table.require, purpose=", which is a feature", taken=taken)
        return [c.model_copy(update={"name": require(c.name)}) for c in schema.columns]
    others = {table.find(name) for name in (*schema.roles, "id")} | table.incidental
    names = [name for name in table.names if name not in others]
    if schema.named and len(names) == len(schema.columns):
        return [
            c.model_copy(update={"name": n}) for c, n in zip(schema.columns, names, strict=True)
        ]
    lists = table.lists(names)
    if len(lists) == 1:
        return [Column(name=lists[0], kind="list", length=schema.width)]
    if len(names) != schema.width:
        raise wrong_width(table.name, len(names), schema)
    return [Column(name=name, kind="number") for name in names]


def wrong_width(name: str, width: int, schema: Schema) -> InputError:
    hint = "; pass a table with named columns" if schema.named else ""
    return InputError(
        f"Wrong width: {width} features in {name}, but the index was built on {schema.width}{hint}"
    )


def missing_warning(counts: NDArray[np.integer], schema: Schema) -> list[str]:
    """A warning for `counts`, the (width,) number of NaNs in each feature, if there are any."""
    by_column: Counter[str] = Counter()
    start = 0
    for column in schema.columns:
        own = counts[start : start + column.width]
        by_column[column.name] = int(own[0] if column.kind == "category" else own.sum())
        start += column.width
    if not by_column.total():
        return []
    worst = ", ".join(f"{n:,} in {name!r}" for name, n in (+by_column).most_common(3))
    where = f" ({worst}{', ...' * (len(+by_column) > 3)})" if schema.named else ""
    return [f"{by_column.total():,} missing value(s) were imputed{where}"]

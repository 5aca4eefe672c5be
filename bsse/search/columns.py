"""The stored columns that a search can filter by, or show.

The ids, the label, the targets and the kept columns have files with typed columns, and serve both
purposes. A feature column can only be shown, and only if the index stores its values.
"""

import shlex
from collections.abc import Iterable, Iterator
from difflib import get_close_matches
from functools import cached_property, partial
from typing import TYPE_CHECKING

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from bsse.errors import InputError
from bsse.schema.columns.keys import label_arrow_type
from bsse.schema.definition import Column, name_key
from bsse.storage.chunks import as_lists
from bsse.storage.stored_tables import as_text
from bsse.storage.versions import Version
from bsse.text.fields import Records

if TYPE_CHECKING:
    from bsse.search.conditions import Predicate

_MAX_CACHED_ROWS = 2**22  # Longer columns are read by chunk each time, which bounds the memory.
_LISTED_NAMES = 20  # A message lists so many columns, as a table may have thousands.


class StoredColumns:
    """Reads a version's columns by name. Names match whatever their case and spacing."""

    def __init__(self, version: Version, max_cached_rows: int = _MAX_CACHED_ROWS) -> None:
        self._is_cacheable = version.manifest.rows <= max_cached_rows
        self._version = version
        self._store = version.store
        self._cached: dict[str, pa.Array] = {}
        _, *further = version.aspects.values()
        self._further = [StoredColumns(aspect, max_cached_rows) for aspect in further]

    def resolve(self, name: str) -> str:
        """Return the stored name of a column to show, or refuse it with advice."""
        features = (name for columns in (self, *self._further) for name in columns._features)
        return _match(name, [*self._types, *features])

    def holds_ids(self, name: str) -> bool:
        """The ids go by their column's name, and by `id` unless a kept column has that name."""
        schema = self._version.schema
        is_kept = any(column.name == name for column in schema.kept)
        return name == schema.id_column or (name == "id" and not is_kept)

    def take(self, name: str, slots: np.ndarray) -> pa.Array | pa.ChunkedArray:
        """The values of a column in these slots. `name` is a result of `resolve`."""
        rows = self._store.codes.rows_at(slots)
        if name not in self._types:
            owner = next(one for one in (self, *self._further) if name in one._features)
            return owner._store.take(partial(owner._read_feature, name), rows)[0]
        if self._is_cacheable:
            return self._whole_column(name).take(rows)
        return self._store.take(partial(self._read, name), rows)[0]

    def passing(self, condition: str | pc.Expression) -> np.ndarray:
        """For each slot, whether its row meets the condition."""
        if isinstance(condition, str):
            names, predicate = self._parse(condition)
        else:
            names, predicate = list(self._types), partial(_evaluate, condition)
        passing = np.zeros(self._store.codes.n_slots, bool)
        for rows, table in self._tables(names):
            is_true = predicate(table).fill_null(False).to_numpy(zero_copy_only=False)
            passing[self._store.codes.slots_in(rows)] = is_true
        return passing

    @cached_property
    def _types(self) -> dict[str, pa.DataType]:
        """The type of each column that a condition can name."""
        schema = self._version.schema
        types = {column.name: pa.type_for_alias(column.type) for column in schema.kept}
        for columns in self._further:
            types |= {name: columns._types[name] for name in columns._version.schema.answers}
        types |= dict.fromkeys(schema.targets, pa.float64())
        if schema.label:
            types[schema.label] = label_arrow_type(schema)
        for name in filter(self.holds_ids, (schema.id_column or "id", "id")):
            types[name] = pa.type_for_alias(schema.id_type)
        return types

    @cached_property
    def _features(self) -> dict[str, Column]:
        """The feature columns, if the index stores their values."""
        schema = self._version.schema
        if not (schema.sketch or self._version.features):
            return {}
        return {column.name: column for column in schema.columns}

    def _parse(self, condition: str) -> tuple[list[str], "Predicate"]:
        """Return the columns that a condition names, and its test."""
        from bsse.search.conditions import parse_condition  # sqlglot is slow to import.

        fields: dict[str, pa.Field] = {}

        def lookup(written: str) -> pa.Field:
            name = _match(written, self._types)
            if name not in fields:
                was_float32 = self._types[name] == pa.float64() and self._was_float32(name)
                fields[name] = pa.field(name, pa.float32() if was_float32 else self._types[name])
            return fields[name]

        predicate = parse_condition(condition, lookup)
        return list(fields), predicate

    def _was_float32(self, name: str) -> bool:
        """Whether a float64 column was widened from float32, so that 19.99 is 19.989999771118164.

        Targets and labels are always stored so, and so were kept columns in earlier releases. The
        signs are that float32 holds every value, and that some fraction is spelt otherwise in it.
        """
        has_long_fraction = False
        for _, table in self._tables([name]):
            values = table[name].to_numpy()
            with np.errstate(over="ignore"):
                if not np.array_equal(values.astype(np.float32), values, equal_nan=True):
                    return False
            if not has_long_fraction:
                fractions = np.unique(values[values > np.floor(values)])
                as_spelt = pa.array(fractions, pa.float32()).cast(pa.string()).cast(pa.float64())
                has_long_fraction = not np.array_equal(as_spelt, fractions)
        return has_long_fraction

    def _tables(self, names: list[str]) -> Iterator[tuple[range, pa.Table]]:
        """Yield all rows of these columns, at once if they can be cached and else by chunk."""
        store = self._store
        if self._is_cacheable:
            yield range(store.n_rows), pa.table({name: self._whole_column(name) for name in names})
            return
        for chunk in range(store.n_chunks):
            yield store.rows_of(chunk), pa.table({n: self._read(n, chunk)[0] for n in names})

    def _whole_column(self, name: str) -> pa.Array:
        if name not in self._cached:
            parts = [self._read(name, chunk) for chunk in range(self._store.n_chunks)]
            self._cached[name] = pa.concat_tables(parts)[0].combine_chunks()
        return self._cached[name]

    def _read(self, name: str, chunk: int) -> pa.Table:
        if self.holds_ids(name):
            return self._store.read_rows(chunk, ["id"])
        if name in self._version.schema.answers:
            return self._store.read_rows(chunk, [name])
        for columns in self._further:
            if name in columns._version.schema.answers:  # Its chunks may have another size.
                rows = self._store.rows_of(chunk)
                return columns._store.take(
                    partial(columns._read, name), np.r_[rows.start : rows.stop]
                )
        return self._store.read_kept(chunk, [name])

    def _read_feature(self, name: str, chunk: int) -> pa.Table:
        """Read the cells as they were written if the index has them, or else from features."""
        schema = self._version.schema
        column = self._features[name]
        place = schema.columns.index(column)
        if schema.sketch:
            values = self._store.read_values(chunk)
            if column.kind != "list":
                return values.select([name])
            numbers = Records(schema.fields, values).numbers[:, schema.fields[place].span]
        else:
            assert self._version.features is not None
            start = sum(earlier.width for earlier in schema.columns[:place])
            numbers = self._version.features.read_chunk(chunk)[:, start : start + column.width]
            if name in schema.verbatim:
                written = self._store.read_values(chunk)[name]
                return pa.table({name: pc.coalesce(written, as_text(column, numbers))})
        return pa.table({name: _decode(column, numbers)})


def _match(name: str, stored: Iterable[str]) -> str:
    """Find `name` among the `stored` names, or refuse it with the nearest one and advice."""
    names = list(dict.fromkeys(stored))
    if name in names:
        return name
    if matches := [other for other in names if name_key(other) == name_key(name)]:
        return matches[0]
    near = get_close_matches(name, names, 1)
    suggestion = f"Did you mean {near[0]!r}? " if near else ""
    listed = ", ".join(map(repr, names[:_LISTED_NAMES]))
    if len(names) > _LISTED_NAMES:
        listed += f" and {len(names) - _LISTED_NAMES:,} more"
    raise InputError(
        f"the index keeps no column {name!r}; it has {listed}. "
        f"{suggestion}If the data has it, build with --keep {shlex.quote(name)}"
    )


def _evaluate(expression: pc.Expression, table: pa.Table) -> pa.ChunkedArray:
    """Test each row by a PyArrow expression, which can only be applied as a filter."""
    unused_name = "." * (1 + max(map(len, table.column_names)))
    numbered = table.append_column(unused_name, [np.arange(len(table))])
    try:
        passed = numbered.filter(expression).columns[-1].to_numpy()
    except (pa.ArrowInvalid, pa.ArrowNotImplementedError, pa.ArrowTypeError) as error:
        raise InputError(f"cannot apply the condition: {str(error).splitlines()[0]}") from None
    is_true = np.zeros(len(table), bool)
    is_true[passed] = True
    return pa.chunked_array([is_true])


def _decode(column: Column, features: np.ndarray) -> pa.Array:
    """Turn a column's (rows, width) features back into its values."""
    if column.kind == "list":
        return as_lists(features)
    if column.kind == "category":
        # A category that training did not see has no feature, so it comes back as null.
        places = pa.array(features.argmax(axis=1), mask=~(features.max(axis=1) > 0))
        return pa.array(column.categories, pa.string()).take(places)
    numbers = pa.array(features[:, 0].astype(np.float64), from_pandas=True)
    if column.kind == "date":
        microseconds = pc.round(pc.multiply(numbers, 1e6)).cast(pa.int64(), safe=False)
        return microseconds.cast(pa.timestamp("us"))
    return numbers.cast(pa.bool_()) if column.kind == "boolean" else numbers

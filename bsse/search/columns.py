"""The stored columns that a search can filter by, or show."""

import shlex
from difflib import get_close_matches
from functools import cached_property

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from bsse.errors import InputError
from bsse.schema.columns.keys import label_arrow_type
from bsse.schema.definition import name_key
from bsse.storage.versions import Version

_CACHED_ROWS = 2**22


class StoredColumns:
    def __init__(self, version: Version) -> None:
        self._version, self._store = version, version.store
        self._whole: dict[str, pa.Array] = {}

    @cached_property
    def _fields(self) -> dict[str, pa.Field]:
        schema = self._version.schema
        fields = [pa.field(own.name, own.type) for own in schema.kept]
        fields += [pa.field(name, pa.float64()) for name in schema.targets]
        fields += [pa.field(schema.label, label_arrow_type(schema))] if schema.label else []
        fields += (
            [pa.field(schema.id_column, schema.id_type)]
            if schema.id_column not in (None, "id")
            else []
        )
        return {name_key(own.name): own for own in fields} | {own.name: own for own in fields}

    def field(self, name: str) -> pa.Field:
        if found := self._fields.get(name) or self._fields.get(name_key(name)):
            return found
        names = dict.fromkeys(own.name for own in self._fields.values())
        near = get_close_matches(name, names, 1)
        meant = f"Did you mean {near[0]!r}? " if near else ""
        raise InputError(
            f"the index keeps no column {name!r}; it has {', '.join(map(repr, names)) or 'none'}. "
            f"{meant}If the data has it, build with --keep {shlex.quote(name)}"
        )

    def passing(self, condition: str | pc.Expression) -> np.ndarray:
        """bool for each slot."""
        fields = {own.name: own for own in self._fields.values()}
        if isinstance(condition, str):
            from bsse.search.conditions import parse_condition

            fields = {}
            condition = parse_condition(
                condition, lambda name: fields.setdefault((own := self.field(name)).name, own)
            )
        store, place = self._store, "." * (1 + max(map(len, fields), default=0))  # no column's name
        passing = np.zeros(store.codes.n_slots, bool)
        for chunk in [None] if store.n_rows <= _CACHED_ROWS else range(store.n_chunks):
            rows = range(store.n_rows) if chunk is None else store.rows_of(chunk)
            cells = {
                n: self._column(n) if chunk is None else self._read(n, chunk)[0] for n in fields
            }
            table = pa.table(cells | {place: np.arange(rows.start, rows.stop)})
            try:
                passing[store.codes.slots_of(table.filter(condition)[place].to_numpy())] = True
            except (pa.ArrowInvalid, pa.ArrowNotImplementedError, pa.ArrowTypeError) as error:
                raise InputError(
                    f"cannot apply the condition: {str(error).splitlines()[0]}"
                ) from None
        return passing

    def take(self, name: str, slots: np.ndarray) -> pa.Array | pa.ChunkedArray:
        rows = self._store.codes.rows_at(slots)
        if self._store.n_rows <= _CACHED_ROWS:
            return self._column(name).take(rows)
        return self._store.take(lambda chunk: self._read(name, chunk), rows)[0]

    def _column(self, name: str) -> pa.Array:
        if name not in self._whole:
            parts = [self._read(name, chunk) for chunk in range(self._store.n_chunks)]
            self._whole[name] = pa.concat_tables(parts)[0].combine_chunks()
        return self._whole[name]

    def _read(self, name: str, chunk: int) -> pa.Table:
        if name == self._version.schema.id_column:
            return self._store.read_rows(chunk, ["id"])
        is_answer = name in self._version.schema.answers
        return (self._store.read_rows if is_answer else self._store.read_kept)(chunk, [name])

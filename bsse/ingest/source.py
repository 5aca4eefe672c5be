"""An input with its schema, from which any rows can be read as features, ids and labels."""

from collections.abc import Callable, Collection
from dataclasses import dataclass, replace
from functools import partial
from typing import TYPE_CHECKING

import numpy as np
import pyarrow as pa

from bsse.ingest.features import CellProblems, read_features, read_floats
from bsse.ingest.kept import KeptCells
from bsse.io.batch_store import BatchStore
from bsse.io.matrix import Matrix
from bsse.io.table import ParsedTable
from bsse.schema.columns import keys, text
from bsse.schema.definition import Column, Decimal, Dtype, Schema
from bsse.text.fields import with_numbers

if TYPE_CHECKING:
    from bsse.text.sketcher import Sketcher


@dataclass(frozen=True)
class ColumnLocation:
    """A column of the data, or of its `--meta` table."""

    in_meta: bool
    key: str


@dataclass(frozen=True)
class Source:
    """A scanned input. It holds plain data alone, so that a build can store it for its workers."""

    schema: Schema
    rows: ParsedTable | Matrix
    meta_rows: ParsedTable | None  # the `--meta` table
    columns: list[tuple[str, Column]]  # a table's features, with their keys
    locations: dict[str, ColumnLocation]  # the id, label, targets and group, by the schema's names
    decimal: Decimal | None
    warnings: list[str]
    first_row: int = 0  # the id of row 0, where rows have no other
    kept: tuple[KeptCells, ...] = ()

    @property
    def n_rows(self) -> int:
        return self.rows.n_rows

    def features(self, start: int, stop: int, problems: CellProblems | None = None) -> np.ndarray:
        """Read all features but the sketch, with NaN where missing, and count any `problems`."""
        if isinstance(self.rows, Matrix):
            features = self.rows.floats(start, stop, self.schema.dtype, self.schema.missing)
        else:
            features = self._read(self.columns, range(start, stop), self.schema.dtype, problems)
        # An empty cell of a record is left out, not imputed.
        if problems and not self.schema.records:
            problems.count(features)
        return features

    def values(self, start: int, stop: int) -> pa.Table:
        """Read a table of values, as `bsse.text.fields` describes it."""
        written = [(key, column) for key, column in self.columns if column.kind != "list"]
        texts = self._texts(written, start, stop)
        measured = [
            (key, column) for key, column in self.columns if column.kind not in ("text", "category")
        ]
        return with_numbers(texts, self._read(measured, range(start, stop), "float64", None))

    def verbatim(self, start: int, stop: int) -> pa.Table | None:
        """Read the columns of `Schema.verbatim` as written. Returns None if there are none."""
        names = self.schema.verbatim
        if not names:
            return None
        written = [(key, column) for key, column in self.columns if column.name in names]
        texts = self._texts(written, start, stop) if written else {}
        absent = pa.nulls(stop - start, pa.string())  # An array brings features alone.
        return pa.table({name: texts.get(name, absent) for name in names})

    def rows_of(
        self,
        start: int,
        stop: int,
        sketcher: "Sketcher | None",
        problems: CellProblems | None = None,
    ) -> tuple[np.ndarray, pa.Table | None]:
        """Read all (rows, schema.width) features and, where there is text, the table of values."""
        features = self.features(start, stop, problems)
        if sketcher is None:
            return features, None
        values = self.values(start, stop)
        return np.hstack([features, sketcher.sketch(values)]), values

    def meta(self, start: int, stop: int, names: Collection[str] | None = None) -> pa.Table:
        """Read the columns that describe rows, or only those in `names`.

        They are `id`, the label or the targets under their own names, and `group`. Without an id
        column the ids are row numbers. A label or a target that the input lacks is null.
        """
        schema = self.schema
        decoders: dict[str, tuple[str | None, Callable[[pa.Array], pa.Array]]] = {
            "id": (schema.id_column, partial(keys.read_ids, kind=schema.id_type))
        }
        if schema.label:
            decoders[schema.label] = schema.label, partial(keys.read_labels, schema=schema)
        decoders |= {name: (name, self._targets) for name in schema.targets}
        if schema.group in self.locations:
            decoders["group"] = schema.group, lambda cells: keys.as_text(cells).fill_null("")
        columns = {}
        for name, (role, decode) in decoders.items():
            if names is not None and name not in names:
                continue
            if role in self.locations:
                columns[name] = self.table_of(role).role(
                    self.locations[role].key, decode, start, stop
                )
            elif name == "id":
                columns[name] = pa.array(np.arange(start, stop) + self.first_row)
            else:
                columns[name] = decode(pa.nulls(stop - start))
        return pa.table(columns)

    def kept_rows(self, start: int, stop: int) -> pa.Table | None:
        """Read the kept columns, in the schema's order. Returns None if there are none."""
        cells: dict[str, pa.Array] = {}
        for part in self.kept:
            cells |= part.read(start, stop)
        if not cells:
            return None
        return pa.table({column.name: cells[column.name] for column in self.schema.kept})

    def table_of(self, role: str) -> ParsedTable:
        """Return the table that holds the column of this name: the data, or its `--meta`."""
        table = self.meta_rows if self.locations[role].in_meta else self.rows
        assert isinstance(table, ParsedTable)
        return table

    def with_stores(self, rows: BatchStore, meta: BatchStore) -> "Source":
        """Point to the stores that now hold the batches of the data and of `--meta`."""
        return replace(
            self,
            rows=replace(self.rows, store=rows),
            meta_rows=replace(self.meta_rows, store=meta) if self.meta_rows else None,
            kept=tuple(part.with_store(meta if part.in_meta else rows) for part in self.kept),
        )

    def _texts(
        self, columns: list[tuple[str, Column]], start: int, stop: int
    ) -> dict[str, pa.Array]:
        assert isinstance(self.rows, ParsedTable)
        slices = list(self.rows.slices(start, stop, roles=False))
        return {
            column.name: pa.concat_arrays(
                [cells.decoded(key, partial(text.read, listed=column.listed)) for cells in slices]
            )
            for key, column in columns
        }

    def _read(
        self,
        columns: list[tuple[str, Column]],
        rows: range,
        dtype: Dtype,
        problems: CellProblems | None,
    ) -> np.ndarray:
        assert isinstance(self.rows, ParsedTable)
        lenient = self.schema.records
        return read_features(
            self.rows, columns, rows, self.decimal, dtype, problems or CellProblems(), lenient
        )

    def _targets(self, cells: pa.Array) -> pa.Array:
        targets = read_floats(Column(name="", kind="number"), self.decimal, cells)
        return pa.array(targets, mask=np.isnan(targets))

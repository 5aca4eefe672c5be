"""An input with its meaning settled: any run of its rows, as features and what describes them."""

from collections.abc import Callable, Collection
from dataclasses import dataclass, replace
from functools import partial
from typing import TYPE_CHECKING

import numpy as np
import pyarrow as pa

from bsse.ingest.features import CellProblems, encode, read_features
from bsse.ingest.kept import KeptCells
from bsse.io.batch_store import BatchStore
from bsse.io.matrix import Matrix
from bsse.io.table import Table
from bsse.schema.columns import keys, text
from bsse.schema.definition import Column, Decimal, Dtype, Schema
from bsse.text.fields import with_numbers

if TYPE_CHECKING:
    from bsse.text.sketcher import Sketcher


@dataclass(frozen=True)
class ColumnLocation:
    """Where the cells of an id, label, target or group are."""

    in_meta: bool
    key: str


@dataclass(frozen=True)
class Source:
    """Plain data, so that a build can store it for its workers."""

    schema: Schema
    rows: Table | Matrix
    beside: Table | None  # --meta
    columns: list[tuple[str, Column]]  # a table's features, with their keys
    homes: dict[str, ColumnLocation]  # by the schema's names
    decimal: Decimal | None
    warnings: list[str]
    first_row: int = 0  # the id of row 0, where rows have no other
    kept: tuple[KeptCells, ...] = ()

    @property
    def n_rows(self) -> int:
        return self.rows.n_rows

    def features(self, start: int, stop: int, gaps: CellProblems | None = None) -> np.ndarray:
        """The columns' own features, NaN where missing. `gaps` counts what is amiss."""
        if isinstance(self.rows, Matrix):
            features = self.rows.floats(start, stop, self.schema.dtype)
        else:
            features = self._read(self.columns, range(start, stop), self.schema.dtype, gaps)
        if gaps and not self.schema.records:  # An empty cell of a record is left out, not imputed.
            gaps.count(features)
        return features

    def values(self, start: int, stop: int) -> pa.Table:
        """A table's cells as they are written, and what they measure: see `bsse.text.fields`."""
        assert isinstance(self.rows, Table)
        runs = list(self.rows.runs(start, stop, roles=False))
        found = {
            column.name: pa.concat_arrays(
                [cells.decoded(key, partial(text.read, listed=column.listed)) for cells in runs]
            )
            for key, column in self.columns
            if column.kind != "list"
        }
        measured = [own for own in self.columns if own[1].kind not in ("text", "category")]
        return with_numbers(found, self._read(measured, range(start, stop), "float64", None))

    def rows_of(
        self, start: int, stop: int, sketcher: "Sketcher | None", gaps: CellProblems | None = None
    ) -> tuple[np.ndarray, pa.Table | None]:
        """All (rows, schema.width) features and, where there is text, the values."""
        own = self.features(start, stop, gaps)
        if sketcher is None:
            return own, None
        values = self.values(start, stop)
        return np.hstack([own, sketcher.sketch(values)]), values

    def meta(self, start: int, stop: int, names: Collection[str] | None = None) -> pa.Table:
        """`id`, the label or the targets by their own names, and `group`; or `names` of those."""
        schema = self.schema
        decoders: dict[str, tuple[str | None, Callable[[pa.Array], pa.Array]]] = {
            "id": (schema.id_column, partial(keys.read_ids, kind=schema.id_type))
        }
        if schema.label:
            decoders[schema.label] = schema.label, partial(keys.read_labels, schema=schema)
        decoders |= {name: (name, self._targets) for name in schema.targets}
        if schema.group in self.homes:
            decoders["group"] = schema.group, lambda cells: keys.as_text(cells).fill_null("")
        columns = {}
        for name, (role, decode) in decoders.items():
            if names is not None and name not in names:
                continue
            if role in self.homes:
                columns[name] = self.table_of(role).role(self.homes[role].key, decode, start, stop)
            elif name == "id":
                columns[name] = pa.array(np.arange(start, stop) + self.first_row)
            else:
                columns[name] = decode(pa.nulls(stop - start))
        return pa.table(columns)

    def kept_rows(self, start: int, stop: int) -> pa.Table | None:
        cells = {name: own for part in self.kept for name, own in part.read(start, stop).items()}
        return pa.table({own.name: cells[own.name] for own in self.schema.kept}) if cells else None

    def table_of(self, role: str) -> Table:
        table = self.beside if self.homes[role].in_meta else self.rows
        assert isinstance(table, Table)
        return table

    def moved(self, rows: BatchStore, beside: BatchStore) -> "Source":
        meta = self.beside and replace(self.beside, stash=beside)
        kept = tuple(own.moved(beside if own.in_meta else rows) for own in self.kept)
        return replace(self, rows=replace(self.rows, stash=rows), beside=meta, kept=kept)

    def _read(
        self,
        columns: list[tuple[str, Column]],
        rows: range,
        dtype: Dtype,
        gaps: CellProblems | None,
    ) -> np.ndarray:
        assert isinstance(self.rows, Table)
        lenient = self.schema.records
        return read_features(
            self.rows, columns, rows, self.decimal, dtype, gaps or CellProblems(), lenient
        )

    def _targets(self, cells: pa.Array) -> pa.Array:
        found = encode(
            Column(name="", kind="number"), self.decimal, "float64", CellProblems(), cells
        )[:, 0]
        return pa.array(found, mask=np.isnan(found))

"""An input with its meaning settled: any run of its rows, as features and what describes them."""

from collections.abc import Callable, Collection
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
import pyarrow as pa

from bsse.data.columns import keys
from bsse.data.features import Gaps, encode, read_features
from bsse.data.matrix import Matrix
from bsse.data.schema import Column, Decimal, Schema
from bsse.data.stash import Stash
from bsse.data.table import Table


@dataclass(frozen=True)
class Home:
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
    homes: dict[str, Home]  # by the schema's names
    decimal: Decimal | None
    warnings: list[str]
    first_row: int = 0  # the id of row 0, where rows have no other

    @property
    def n_rows(self) -> int:
        return self.rows.n_rows

    def features(self, start: int, stop: int, gaps: Gaps | None = None) -> np.ndarray:
        """(rows, width) in the schema's dtype, NaN where missing. `gaps` counts what is amiss."""
        if isinstance(self.rows, Matrix):
            features = self.rows.floats(start, stop, self.schema.dtype)
        else:
            rows, dtype = range(start, stop), self.schema.dtype
            features = read_features(
                self.rows, self.columns, rows, self.decimal, dtype, gaps or Gaps()
            )
        if gaps:
            gaps.count(features)
        return features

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

    def table_of(self, role: str) -> Table:
        table = self.beside if self.homes[role].in_meta else self.rows
        assert isinstance(table, Table)
        return table

    def moved(self, rows: Stash, beside: Stash) -> "Source":
        meta = self.beside and replace(self.beside, stash=beside)
        return replace(self, rows=replace(self.rows, stash=rows), beside=meta)

    def _targets(self, cells: pa.Array) -> pa.Array:
        found = encode(Column(name="", kind="number"), self.decimal, "float64", Gaps(), cells)[:, 0]
        return pa.array(found, mask=np.isnan(found))

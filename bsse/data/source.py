"""An input with its meaning settled, streamed as features and what describes them."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from bsse.data import keys
from bsse.data.arrays import Matrix, float_dtype
from bsse.data.conventions import day_first, decimal_mark
from bsse.data.features import FeatureReader, match_columns, missing_warning, wrong_width
from bsse.data.inputs import open_input
from bsse.data.schema import MAX_FEATURES, Column, Decimal, Schema, name_key
from bsse.data.survey import label_doubts, survey
from bsse.data.tables import Table
from bsse.errors import InputError

RESERVED = ("row", "id", "code", "group", "query_id")

Home = tuple[Table, str]
"""The table that holds a column, and the column's name there."""


@dataclass(frozen=True)
class Batch:
    features: NDArray[np.floating] | None
    """(n, width) in the schema's dtype, NaN where missing."""
    meta: pa.Table
    """`id`, the label or the targets under their own names, and `group` (text) if there is one."""


class Source:
    """Rows that can be streamed in input order, any number of times."""

    def __init__(
        self,
        rows: Table | Matrix,
        schema: Schema,
        homes: dict[str, Home],
        warnings: list[str],
        *,
        columns: Sequence[Column],
        decimal: Decimal | None,
        first_row: int = 0,
    ) -> None:
        self.schema, self.n_rows = schema, rows.n_rows
        in_place = isinstance(rows, Matrix) and float_dtype(rows.dtype) == schema.dtype
        self.zarr_location = rows.zarr_location if isinstance(rows, Matrix) and in_place else None
        self._features = rows if isinstance(rows, Matrix) else FeatureReader(rows, columns, decimal)
        self._homes, self._warnings, self._first_row = homes, warnings, first_row
        self._decimal = decimal
        self._missing = np.zeros(schema.width, np.int64)

    @property
    def warnings(self) -> list[str]:
        """Complete once the batches have been read."""
        counted = missing_warning(self._missing, self.schema)
        return [*self._warnings, *self._features.warnings, *counted]

    def batches(self, batch_rows: int, features: bool = True) -> Iterator[Batch]:
        """Batches of exactly `batch_rows` rows, but for the last."""
        columns = self._meta_columns()
        streams = [_even(pieces, batch_rows, pa.concat_arrays) for pieces in columns.values()]
        blocks = _even(self._features.floats(self.schema.dtype), batch_rows, np.concatenate)
        if features:
            self._missing[:] = 0
        for arrays in zip(*streams, strict=True):
            block = next(blocks) if features else None
            if block is not None and (gaps := np.isnan(block)).any():
                self._missing += gaps.sum(axis=0)
            yield Batch(block, pa.table(list(arrays), names=list(columns)))

    def _meta_columns(self) -> dict[str, Iterable[pa.Array]]:
        schema, homes = self.schema, self._homes
        columns: dict[str, Iterable[pa.Array]] = {}
        if schema.id_column in homes:
            columns["id"] = keys.read_ids(*homes[schema.id_column], schema.id_type)
        else:
            columns["id"] = (pa.array(np.arange(*span) + self._first_row) for span in self._spans())
        if schema.label in homes:
            columns[schema.label] = keys.read_labels(*homes[schema.label], schema)
        elif schema.label:
            columns[schema.label] = self._nulls(keys.label_arrow_type(schema))
        for name in schema.targets:
            columns[name] = (
                self._target(*homes[name]) if name in homes else self._nulls(pa.float64())
            )
        if schema.group in homes:
            table, name = homes[schema.group]
            columns["group"] = (keys.as_text(c).fill_null("") for _, c in table.column(name))
        return columns

    def _target(self, table: Table, name: str) -> Iterator[pa.Array]:
        reader = FeatureReader(table, [Column(name=name, kind="number")], self._decimal)
        for block in reader.floats("float64"):
            yield pa.array(block[:, 0], mask=np.isnan(block[:, 0]))

    def _spans(self) -> Iterator[tuple[int, int]]:
        return ((at, min(at + 65_536, self.n_rows)) for at in range(0, self.n_rows, 65_536))

    def _nulls(self, kind: pa.DataType) -> Iterator[pa.Array]:
        return (pa.nulls(stop - start, kind) for start, stop in self._spans())


def open_source(
    data: Any,
    *,
    id: str | None = None,
    label: str | None = None,
    target: Sequence[str] = (),
    group: str | None = None,
    ignore: Sequence[str] = (),
    meta: Any = None,
    decimal: Decimal | None = None,
) -> Source:
    """Open training rows, and decide what their columns mean."""
    rows = open_input(data)
    if not rows.n_rows:
        raise InputError(f"There are no rows in {rows.name}")
    tables = role_tables(rows, meta)
    warnings = [warning for table in tables for warning in table.warnings]
    asked = [("id", id), ("label", label), *(("target", t) for t in target), ("group", group)]
    homes = {name: _home(tables, name, option) for option, name in asked if name}
    fields = _role_fields(homes, id, label, target, group, warnings)
    for name in ignore:
        _home(tables, name, "ignore")
    targets = [homes[name] for name in target]
    if isinstance(rows, Matrix):
        rows.require_real()
        columns: tuple[Column, ...] = (Column(name="x", kind="list", length=rows.width),)
        _check_width(rows.name, columns)
        decimal = _mark(rows, columns, targets, decimal)
        fields |= {"named": False, "dtype": float_dtype(rows.dtype)}
    else:
        columns = survey(rows, _feature_names(rows, [*homes, *ignore], warnings), warnings)
        _check_width(rows.name, columns)
        decimal = _mark(rows, columns, targets, decimal)
        fields["dtype"] = FeatureReader(rows, columns, decimal).narrowest_dtype()
        if not rows.named:
            warnings.append(f"{rows.name} has no header, so its columns are numbered from 0")
            fields["named"] = any(column.kind != "number" for column in columns)
    schema = Schema(columns=columns, decimal=decimal, **fields)
    homes = {name: (table, name) for table, name in homes.values()}
    return Source(rows, schema, homes, warnings, columns=columns, decimal=decimal)


def open_like(
    data: Any,
    schema: Schema,
    *,
    meta: Any = None,
    decimal: Decimal | None = None,
    first_row: int = 0,
) -> Source:
    """Open further rows under a stored schema. Labels and targets are null where absent."""
    rows = open_input(data)
    tables = role_tables(rows, meta)
    homes = {}
    for name in (schema.id_column, schema.label, *schema.targets):
        if name and (name == schema.id_column or any(table.find(name) for table in tables)):
            homes[name] = _home(tables, name, "id")
    return conform(rows, schema, homes, decimal, first_row)


def conform(
    rows: Table | Matrix,
    schema: Schema,
    homes: dict[str, Home],
    decimal: Decimal | None,
    first_row: int = 0,
) -> Source:
    """`rows` read as `schema` says, with the id, label and target columns found at `homes`."""
    columns = []
    if isinstance(rows, Table):
        for column in match_columns(rows, schema):
            order = column.kind == "date" and day_first(rows, column.name, column.day_first)
            columns.append(column.model_copy(update={"day_first": order}))
    else:
        rows.require_real()
        if rows.width != schema.width:
            raise wrong_width(rows.name, rows.width, schema)
    targets = [homes[name] for name in schema.targets if name in homes]
    decimal = _mark(rows, columns, targets, decimal, schema.decimal)
    inputs = dict.fromkeys([rows, *(table for table, _ in homes.values())])
    warnings = [warning for opened in inputs for warning in opened.warnings]
    return Source(
        rows, schema, homes, warnings, columns=columns, decimal=decimal, first_row=first_row
    )


def role_tables(rows: Table | Matrix, meta: Any) -> list[Table]:
    """Where ids, labels, targets and groups are looked for, in order."""
    tables = [rows] if isinstance(rows, Table) else []
    if meta is None:
        return tables
    beside = open_input(meta, "meta")
    if not isinstance(beside, Table):
        raise InputError(f"--meta must be a table with named columns, and {beside.name} is not")
    if beside.n_rows != rows.n_rows:
        raise InputError(
            f"{beside.name} has {beside.n_rows:,} rows and {rows.name} has {rows.n_rows:,}; "
            "--meta needs one row for each, in the same order"
        )
    return [beside, *tables]


def _home(tables: list[Table], name: str, option: str) -> Home:
    if not tables:
        raise InputError(
            f"An array has no column {name!r} for --{option}; pass a table with it as --meta"
        )
    table = next((table for table in tables if table.find(name)), tables[0])
    return table, table.require(name, f" for --{option}")


def _role_fields(
    homes: dict[str, Home],
    id: str | None,
    label: str | None,
    target: Sequence[str],
    group: str | None,
    warnings: list[str],
) -> dict[str, Any]:
    """The schema's fields for the columns that are no features, spelt as the table has them."""
    outputs = [homes[name][1] for name in (label, *target) if name]
    for name in outputs:
        if name_key(name) in RESERVED:
            raise InputError(
                f"A label or target cannot be named {name!r}, since bsse writes a column of that "
                "name; rename it"
            )
        if outputs.count(name) > 1:
            raise InputError(f"Column {name!r} is given twice as a label or target")
    fields: dict[str, Any] = {"targets": [homes[name][1] for name in target]}
    if id:
        fields |= {"id_column": homes[id][1], "id_type": keys.id_type(*homes[id])}
    if group:
        keys.require_scalar(*homes[group])
        fields["group"] = homes[group][1]
    if label:
        kind, is_list = keys.label_type(*homes[label])
        fields |= {"label": homes[label][1], "label_type": kind, "label_is_list": is_list}
        if kind == "string" and not is_list:
            warnings += label_doubts(*homes[label])
    return fields


def _feature_names(table: Table, taken: list[str], warnings: list[str]) -> list[str]:
    used = {table.find(name) for name in taken}
    names = [name for name in table.names if name not in used]
    for name in sorted(table.incidental.intersection(names)):
        if any(column.null_count < len(column) for _, column in table.column(name)):
            warnings.append(f"Column {name!r} looks like an index, so it is not a feature")
    return [name for name in names if name not in table.incidental]


def _check_width(name: str, columns: Sequence[Column]) -> None:
    width = sum(column.width for column in columns)
    if not width:
        raise InputError(f"No column of {name} is left to be a feature")
    if width > MAX_FEATURES:
        raise InputError(f"There are {width:,} features in {name}; the limit is {MAX_FEATURES:,}")


def _mark(
    rows: Table | Matrix,
    columns: Sequence[Column],
    targets: list[Home],
    given: Decimal | None,
    trained: Decimal | None = None,
) -> Decimal | None:
    """The one decimal mark of the numeric features and the targets."""
    numeric: dict[Table, list[str]] = {}
    if isinstance(rows, Table):
        numeric[rows] = [column.name for column in columns if column.kind == "number"]
    for table, name in targets:
        numeric.setdefault(table, []).append(name)
    for table, names in numeric.items():
        trained = decimal_mark(table, names, given, trained)
    return given or trained


def _even(pieces: Iterable[Any], n_rows: int, join: Callable[[list[Any]], Any]) -> Iterator[Any]:
    """Cut and join NumPy or Arrow `pieces` into runs of `n_rows`, and a last shorter one."""
    held: list[Any] = []
    room = n_rows
    for piece in pieces:
        while len(piece) >= room:
            yield join([*held, piece[:room]])
            held, piece, room = [], piece[room:], n_rows
        if len(piece):
            held.append(piece)
            room -= len(piece)
    if held:
        yield join(held)

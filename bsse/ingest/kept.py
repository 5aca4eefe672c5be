"""The columns of `--keep`, which are read apart from the features and stay as they are."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa

from bsse.ingest import ambiguities
from bsse.ingest.features import CellProblems, encode
from bsse.ingest.scan import Reader, Scan, ScanRequest, scan
from bsse.io.batch_store import BatchStore
from bsse.io.splits import Splits
from bsse.io.table import Table
from bsse.schema.columns import keys, values
from bsse.schema.columns.values import BadCell
from bsse.schema.definition import Column, Decimal, KeptColumn

_DAY = 86_400
_KINDS: dict[str, Any] = {"bool": "boolean", "float64": "number"}


@dataclass(frozen=True)
class KeptCells:
    """Those of the data, or those of its --meta."""

    table: Table
    in_meta: bool
    columns: list[tuple[str, KeptColumn]]  # with their keys
    decimal: Decimal | None

    def read(self, start: int, stop: int) -> dict[str, pa.Array]:
        return {
            column.name: self.table.role(key, partial(_read, column, self.decimal), start, stop)
            for key, column in self.columns
        }

    def moved(self, stash: BatchStore) -> "KeptCells":
        return replace(self, table=replace(self.table, stash=_inside(stash)))


def read_kept(
    splits: Splits,
    in_meta: bool,
    wanted: dict[str, KeptColumn | None],
    reader: Reader,
    mark: Callable[[Scan, Sequence[str]], Decimal | None],
) -> KeptCells:
    """`wanted` has each key's column as the index has it, or None for one to decide."""
    order = ScanRequest(dict.fromkeys(wanted, "kept"), None, frozenset(wanted))
    found = scan(splits, order, replace(reader, stash=_inside(reader.stash)))
    columns = []
    for key, column in wanted.items():
        ambiguities.require_scalar(found, key)
        column = column or KeptColumn(name=found.table.names[key], type=_type_of(found, key))
        if column.type.startswith(("date", "time")):
            order_of_days = ambiguities.day_first(
                found, key, column.day_first if wanted[key] else None
            )
            column = column.model_copy(update={"day_first": bool(order_of_days)})
        columns.append((key, column))
    numeric = [key for key, column in columns if column.type == "float64"]
    return KeptCells(found.table, in_meta, columns, mark(found, numeric))


def _inside(stash: BatchStore) -> BatchStore:
    return BatchStore(stash.folder and stash.folder / "kept")


def _type_of(found: Scan, key: str) -> Any:
    own = found.profiles[key]
    types, numbers = own.types - {pa.null()}, own.numbers
    for name, test in (("bool", pa.types.is_boolean), ("date32", pa.types.is_date)):
        if types and all(map(test, types)):
            return name
    if own.keys.typed_text or not own.n_filled:
        return "string"
    if own.keys.integers and (numbers.float64 or all(map(pa.types.is_integer, types))):
        return "int64"  # Small whole numbers of a CSV file may have fractions tomorrow.
    if any(map(values.is_date, types)) or own.dates.n_read >= max(
        numbers.n_other + numbers.n_read, 1
    ):
        return "timestamp[us]" if own.n_timed or not own.keys.untyped else "date32"
    if not numbers.n_other:
        return "string" if own.n_padded else "float64"
    return "bool" if ambiguities.are_flags(own) else "string"


def _read(column: KeptColumn, decimal: Decimal | None, cells: pa.Array) -> pa.Array:
    if column.type == "string":
        return keys.as_text(cells)
    if column.type == "int64":
        if (whole := keys.as_integers(cells)) is not None:
            return whole
        row = next(i for i in range(len(cells)) if keys.as_integers(cells[i : i + 1]) is None)
        raise BadCell(row, "{value} is no integer, as the index's are")
    kind = Column(name="", kind=_KINDS.get(column.type, "date"), day_first=column.day_first)
    found = encode(kind, decimal, "float64", CellProblems(), cells)[:, 0]
    empty = np.isnan(found)
    if kind.kind != "date":
        return pa.array(found, mask=empty).cast(column.type)
    if column.type == "date32":
        values.refuse(found % _DAY > 0, "has a time of day, where the index keeps whole days")
    times = pa.array(np.rint(np.nan_to_num(found) * 1e6).astype(np.int64), mask=empty)
    return times.cast("timestamp[us]").cast(column.type)

"""The columns of `--keep`, which an index stores for `--where` and `--show`.

They are scanned apart from the features, because a column may be both, and be read in two ways.
"""

from dataclasses import dataclass, replace
from functools import partial

import numpy as np
import pyarrow as pa

from bsse.ingest import ambiguities
from bsse.ingest.features import read_floats
from bsse.ingest.scan import ScanContext, ScanRequest, scan
from bsse.io.batch_store import BatchStore
from bsse.io.splits import Splits
from bsse.io.table import ParsedTable
from bsse.schema.columns import keys, values
from bsse.schema.columns.profile import Profile
from bsse.schema.columns.values import BadCell
from bsse.schema.definition import Column, Decimal, KeptColumn, KeptType

_DAY_SECONDS = 86_400


@dataclass(frozen=True)
class KeptCells:
    """The kept columns of one table: the data, or its `--meta`."""

    table: ParsedTable
    in_meta: bool
    columns: list[tuple[str, KeptColumn]]  # with their keys
    decimal: Decimal | None
    warnings: list[str]

    def read(self, start: int, stop: int) -> dict[str, pa.Array]:
        return {
            column.name: self.table.role(key, partial(_read, column, self.decimal), start, stop)
            for key, column in self.columns
        }

    def with_store(self, store: BatchStore) -> "KeptCells":
        """Point to the batches beside `store`, which is where the table's features now are."""
        return replace(self, table=replace(self.table, store=_kept_store(store)))


def read_kept(
    splits: Splits,
    in_meta: bool,
    wanted: dict[str, KeptColumn | None],
    reader: ScanContext,
    user_mark: Decimal | None,
    features_mark: Decimal | None,
) -> KeptCells:
    """Scan the columns `wanted`. Each key has the index's column, or None to infer its type.

    The decimal mark is the user's, or else the one that the cells show, or else the features'.
    """
    request = ScanRequest.of_roles(wanted, "kept")
    scanned = scan(splits, request, replace(reader, store=_kept_store(reader.store)))
    columns = []
    warnings = []
    for key, stored in wanted.items():
        profile = scanned.profiles.setdefault(key, Profile())
        scanned.require_scalar(key)
        column = stored or KeptColumn(name=scanned.table.names[key], type=_infer_type(profile))
        if column.type in ("date32", "timestamp[us]"):
            day_first = ambiguities.day_first(scanned, key, stored.day_first if stored else None)
            column = column.model_copy(update={"day_first": bool(day_first)})
        columns.append((key, column))
        warnings += _type_warnings(column, profile, is_new=stored is None)
    numeric = [key for key, column in columns if column.type in ("float32", "float64")]
    mark = user_mark or ambiguities.decimal_mark(scanned, numeric, features_mark)
    return KeptCells(scanned.table, in_meta, columns, mark, warnings)


def _kept_store(store: BatchStore) -> BatchStore:
    return BatchStore(store.folder / "kept" if store.folder else None)


def _infer_type(profile: Profile) -> KeptType:
    types = profile.types - {pa.null()}
    numbers = profile.numbers
    if types and all(map(pa.types.is_boolean, types)):
        return "bool"
    if types and all(map(pa.types.is_date, types)):
        return "date32"
    if types == {pa.float32()}:
        return "float32"  # As float64, its 19.99 would no longer equal 19.99.
    if profile.keys.typed_text or not profile.n_filled:
        return "string"
    # Small whole numbers of a CSV file stay floats, as they may have fractions tomorrow.
    if profile.keys.integers and (numbers.float64 or all(map(pa.types.is_integer, types))):
        return "int64"
    if any(map(values.is_date, types)) or profile.dates.n_read >= max(numbers.n_cells, 1):
        has_times = profile.n_batches_with_time or not profile.keys.untyped
        return "timestamp[us]" if has_times else "date32"
    if numbers.n_other:
        return "bool" if profile.holds_flags else "string"
    if profile.keys.untyped:  # A column of `NA` alone may be Namibia.
        return "string" if profile.n_batches_with_code or not numbers.n_read else "float64"
    is_past_int64 = all(map(_is_whole_number, types)) and not profile.keys.integers
    return "string" if is_past_int64 else "float64"


def _is_whole_number(kind: pa.DataType) -> bool:
    return pa.types.is_integer(kind) or (pa.types.is_decimal(kind) and kind.scale == 0)


def _type_warnings(column: KeptColumn, profile: Profile, is_new: bool) -> list[str]:
    """Warn if a few cells have made a new column text, or if an existing type changes a cell."""
    if column.type in ("float32", "float64") and profile.n_batches_with_code:
        return [
            f"The index keeps column {column.name!r} as numbers, so a value such as 03909 or +49 "
            "loses its first character, and one of over 15 digits is rounded; a rebuild keeps text"
        ]
    n_cells = profile.numbers.n_cells
    n_read = max(profile.numbers.n_read, profile.dates.n_read)
    is_mostly_read = n_cells < 2 * n_read < 2 * n_cells
    if is_new and column.type == "string" and not profile.keys.typed_text and is_mostly_read:
        return [
            f"Column {column.name!r} is kept as text, because {n_cells - n_read:,} of its values "
            "are not numbers or dates as the others are"
        ]
    return []


def _read(column: KeptColumn, decimal: Decimal | None, cells: pa.Array) -> pa.Array:
    if column.type == "string":
        return keys.as_text(cells)
    if column.type == "int64":
        if (integers := keys.as_integers(cells)) is not None:
            return integers
        raise BadCell(keys.first_non_integer(cells), "{value} is no integer, as the index's are")
    if column.type in ("bool", "float32", "float64"):
        if pa.types.is_decimal(cells.type):
            # Arrow's own cast makes 19.990000000000002 of 19.99, but its parser rounds correctly.
            cells = cells.cast(pa.string()).cast(pa.float64())
        as_feature = Column(name="", kind="boolean" if column.type == "bool" else "number")
        numbers = read_floats(as_feature, decimal, cells)
        if column.type == "float32":
            too_large = np.abs(numbers) > np.finfo(np.float32).max
            values.refuse(too_large, "is too large for float32, which the index keeps")
        return pa.array(numbers, mask=np.isnan(numbers)).cast(column.type)
    seconds = read_floats(Column(name="", kind="date", day_first=column.day_first), decimal, cells)
    if column.type == "date32":
        values.refuse(
            seconds % _DAY_SECONDS > 0, "has a time of day, where the index keeps whole days"
        )
    microseconds = np.rint(np.nan_to_num(seconds) * 1e6).astype(np.int64)
    return pa.array(microseconds, mask=np.isnan(seconds)).cast("timestamp[us]").cast(column.type)

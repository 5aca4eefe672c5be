"""Reading a table's cells as the features that a schema describes, and counting their problems."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import partial

import numpy as np
import pyarrow as pa

from bsse.io.table import ParsedTable
from bsse.schema.columns import boolean, category, date, number, text, values, vector
from bsse.schema.definition import Column, Decimal, Dtype, Schema
from bsse.text.folding import MAX_CHARACTERS

# The warning about missing values names this many columns, so that it stays one line.
_NAMED_COLUMNS = 3


@dataclass
class CellProblems:
    """Counts of the cells that deserve a warning. Those of several chunks add up with `+`."""

    missing: np.ndarray | int = 0  # missing values, by feature
    unseen: Counter[tuple[str, str]] = field(default_factory=Counter)  # by column and category
    long: Counter[str] = field(default_factory=Counter)  # texts past the limit, by column
    unread: Counter[str] = field(default_factory=Counter)  # non-numbers and non-dates, by column

    def __add__(self, other: "CellProblems") -> "CellProblems":
        return CellProblems(
            self.missing + other.missing,
            self.unseen + other.unseen,
            self.long + other.long,
            self.unread + other.unread,
        )

    def count(self, features: np.ndarray) -> None:
        """Count the missing values of (rows, features)."""
        if (missing := np.isnan(features)).any():
            self.missing = self.missing + missing.sum(axis=0)

    def warnings(self, schema: Schema) -> list[str]:
        warnings = []
        if isinstance(self.missing, np.ndarray):
            warnings.append(_missing_warning(self.missing, schema))
        for (name, cell), _ in self.unseen.most_common(1):
            warnings.append(
                f"{self.unseen.total():,} value(s) name a category unseen in training, such as "
                f"{cell!r} in column {name!r}; they count as none of the known ones"
            )
        warnings += [
            f"{n:,} text(s) in column {name!r} are longer than {MAX_CHARACTERS:,} characters; "
            "they are stored whole, but only that many are compared"
            for name, n in sorted(self.long.items())
        ]
        if self.unread:
            where = ", ".join(f"{n:,} in {name!r}" for name, n in sorted(self.unread.items()))
            warnings.append(f"Cells that are no number or date are compared only as text ({where})")
        return warnings


def read_features(
    table: ParsedTable,
    columns: Sequence[tuple[str, Column]],
    rows: range,
    decimal: Decimal | None,
    dtype: Dtype,
    problems: CellProblems,
    lenient: bool = False,
) -> np.ndarray:
    """Read (rows, features), with NaN where a value is missing. `columns` come with their keys.

    A cell that cannot be read is an error or, if `lenient`, a missing value.
    """
    features = np.empty((len(rows), sum(column.width for _, column in columns)), dtype)
    if not columns:
        return features
    encode = encode_leniently if lenient else _encode
    for cells in table.slices(rows.start, rows.stop, roles=False):
        parts = [
            cells.decoded(key, partial(encode, column, decimal, dtype, problems))
            for key, column in columns
        ]
        # Stacking whole columns and transposing once is far quicker than strided writes.
        block = parts[0] if len(parts) == 1 else np.concatenate([part.T for part in parts]).T
        features[cells.start - rows.start :][: cells.n_rows] = block
    return features


def read_floats(column: Column, decimal: Decimal | None, cells: pa.Array) -> np.ndarray:
    """Read numbers, booleans or dates as float64, by the same rules as a feature."""
    return _encode(column, decimal, "float64", CellProblems(), cells)[:, 0]


def _encode(
    column: Column, decimal: Decimal | None, dtype: Dtype, problems: CellProblems, cells: pa.Array
) -> np.ndarray:
    """Read one column as (cells, column.width)."""
    if cells.null_count == len(cells):
        return np.full((len(cells), column.width), np.nan, dtype)
    if column.kind == "text":
        problems.long += Counter({column.name: text.count_long(cells)})
        return np.empty((len(cells), 0), dtype)
    if column.kind == "category":
        return category.encode(cells, column, dtype, problems.unseen)
    if column.kind == "list":
        numbers = vector.encode(cells, column.length)
    elif column.kind == "date":
        numbers = values.checked(date.read(cells, bool(column.day_first)), "a date")
    elif column.kind == "boolean":
        numbers = values.checked(boolean.read(cells), "true or false")
    else:
        read = number.read(cells, decimal or ".")
        # A boolean column of Parquet or a frame comes back from CSV as words.
        if read[1].any() and not (as_flags := boolean.read(cells))[1].any():
            read = as_flags
        numbers = values.checked(read, "a number")
    numbers = numbers.reshape(len(cells), column.width)
    if (huge := values.too_large(numbers, dtype)) is not None:
        verb = "has a value that is" if column.kind == "list" else "is"
        values.refuse(
            np.asarray(huge.any(axis=1)),
            f"{verb} infinite or too large; leave a missing value empty",
        )
    return numbers.astype(dtype, copy=False)


def encode_leniently(
    column: Column, decimal: Decimal | None, dtype: Dtype, problems: CellProblems, cells: pa.Array
) -> np.ndarray:
    """Read a column of records, where a mistyped number or date is missing but counts as text."""
    if column.kind == "date":
        numbers, unread = date.read(cells, bool(column.day_first))
    elif column.kind == "boolean":
        numbers, unread = boolean.read(cells)
    elif column.kind == "number":
        numbers, unread = number.read(number.without_units(cells), decimal or ".")
    else:
        return _encode(column, decimal, dtype, problems, cells)
    unread = unread | (np.abs(numbers) > np.finfo(np.float32).max)
    problems.unread += Counter({column.name: int(unread.sum())})
    return np.where(unread, np.nan, numbers).astype(dtype)[:, None]


def _missing_warning(counts: np.ndarray, schema: Schema) -> str:
    by_column: Counter[str] = Counter()
    start = 0
    for column in schema.columns:
        by_feature = counts[start : start + column.width]
        # An empty cell of a category is missing in each of its features, but counts once.
        if n_missing := by_feature[0] if column.kind == "category" else by_feature.sum():
            by_column[column.name] = int(n_missing)
        start += column.width
    worst = [f"{n:,} in {name!r}" for name, n in by_column.most_common(_NAMED_COLUMNS)]
    if len(by_column) > _NAMED_COLUMNS:
        worst.append("...")
    where = f" ({', '.join(worst)})" if schema.named else ""
    return f"{by_column.total():,} missing value(s) were imputed{where}"

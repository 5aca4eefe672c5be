"""A table's cells as the features that a schema describes, and a count of what was amiss."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import partial

import numpy as np
import pyarrow as pa

from bsse.io.table import Table
from bsse.schema.columns import boolean, category, date, number, text, values, vector
from bsse.schema.definition import Column, Decimal, Dtype, Schema
from bsse.text.folding import MAX_CHARACTERS


@dataclass
class CellProblems:
    """Missing values by feature, and categories that training never saw by column and text."""

    missing: np.ndarray | int = 0
    unseen: Counter[tuple[str, str]] = field(default_factory=Counter)
    long: Counter[str] = field(default_factory=Counter)  # texts past the limit, by column
    unread: Counter[str] = field(default_factory=Counter)  # cells of records that are only text

    def __add__(self, other: "CellProblems") -> "CellProblems":
        return CellProblems(*(own + vars(other)[name] for name, own in vars(self).items()))

    def count(self, features: np.ndarray) -> None:
        if (gaps := np.isnan(features)).any():
            self.missing = self.missing + gaps.sum(axis=0)

    def warnings(self, schema: Schema) -> list[str]:
        found = (
            _missing_warning(self.missing, schema) if isinstance(self.missing, np.ndarray) else []
        )
        for (name, cell), _ in self.unseen.most_common(1):
            found.append(
                f"{self.unseen.total():,} value(s) name a category unseen in training, such as "
                f"{cell!r} in column {name!r}; they count as none of the known ones"
            )
        found += [
            f"{n:,} text(s) in column {name!r} are longer than {MAX_CHARACTERS:,} characters; "
            "they are stored whole, but only that many are compared"
            for name, n in sorted(self.long.items())
        ]
        if self.unread:
            where = ", ".join(f"{n:,} in {name!r}" for name, n in sorted(self.unread.items()))
            found.append(f"Cells that are no number or date are compared only as text ({where})")
        return found


def read_features(
    table: Table,
    columns: Sequence[tuple[str, Column]],
    rows: range,
    decimal: Decimal | None,
    dtype: Dtype,
    gaps: CellProblems,
    lenient: bool = False,
) -> np.ndarray:
    """(rows, width), with NaN where a value is missing. `columns` come with their keys."""
    features = np.empty((len(rows), sum(column.width for _, column in columns)), dtype)
    for cells in table.runs(rows.start, rows.stop, roles=False) if columns else ():
        parts = [
            cells.decoded(
                key, partial(_lenient if lenient else encode, column, decimal, dtype, gaps)
            )
            for key, column in columns
        ]
        # Stacking whole columns and transposing once is far quicker than strided writes.
        block = parts[0] if len(parts) == 1 else np.concatenate([part.T for part in parts]).T
        features[cells.start - rows.start :][: cells.n_rows] = block
    return features


def encode(
    column: Column, decimal: Decimal | None, dtype: Dtype, gaps: CellProblems, cells: pa.Array
) -> np.ndarray:
    """(cells, column.width)."""
    if cells.null_count == len(cells):
        return np.full((len(cells), column.width), np.nan, dtype)
    if column.kind == "text":
        gaps.long += Counter({column.name: text.count_long(cells)})
        return np.empty((len(cells), 0), dtype)
    if column.kind == "category":
        return category.encode(cells, column, dtype, gaps.unseen)
    if column.kind == "list":
        found = vector.encode(cells, column.length)
    elif column.kind == "date":
        found = values.checked(date.read(cells, bool(column.day_first)), "a date")
    elif column.kind == "boolean":
        found = values.checked(boolean.read(cells), "true or false")
    else:
        read = number.read(cells, decimal or ".")
        # A boolean column of Parquet or a frame comes back from CSV as words.
        if read[1].any() and not (as_flags := boolean.read(cells))[1].any():
            read = as_flags
        found = values.checked(read, "a number")
    found = found.reshape(len(cells), column.width)
    if (huge := values.too_large(found, dtype)) is not None:
        verb = "has a value that is" if column.kind == "list" else "is"
        values.refuse(
            np.asarray(huge.any(axis=1)),
            f"{verb} infinite or too large; leave a missing value empty",
        )
    return found.astype(dtype, copy=False)


def _lenient(
    column: Column, decimal: Decimal | None, dtype: Dtype, gaps: CellProblems, cells: pa.Array
) -> np.ndarray:
    """As `encode`, but a mistyped number or date is missing. Its text still counts."""
    if column.kind == "date":
        found, unread = date.read(cells, bool(column.day_first))
    elif column.kind == "boolean":
        found, unread = boolean.read(cells)
    elif column.kind == "number":
        found, unread = number.read(number.without_units(cells), decimal or ".")
    else:
        return encode(column, decimal, dtype, gaps, cells)
    unread = unread | (np.abs(found) > np.finfo(np.float32).max)
    gaps.unread += Counter({column.name: int(unread.sum())})
    return np.where(unread, np.nan, found).astype(dtype)[:, None]


def _missing_warning(counts: np.ndarray, schema: Schema) -> list[str]:
    by_column: Counter[str] = Counter()
    start = 0
    for column in schema.columns:
        own = counts[start : start + column.width]
        by_column[column.name] = int(own[0] if column.kind == "category" else own.sum())
        start += column.width
    worst = ", ".join(f"{n:,} in {name!r}" for name, n in (+by_column).most_common(3))
    where = f" ({worst}{', ...' * (len(+by_column) > 3)})" if schema.named else ""
    return [f"{by_column.total():,} missing value(s) were imputed{where}"]

"""CSV and TSV. DuckDB splits the text into cells; this module says which row names the columns."""

import lzma
import shutil
import statistics
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from itertools import chain
from pathlib import Path

import duckdb
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from bsse.data.cells import read_number
from bsse.data.locations import filesystem, reading, shown
from bsse.errors import InputError

_BATCH_CELLS = 2_000_000
_TOP_ROWS = 200
_PADDING = " \t\u00a0\0"
_TOTALS = ("total", "totals", "grand total", "sum")
_DAMAGED = (EOFError, OSError, lzma.LZMAError, zipfile.BadZipFile, zlib.error, duckdb.Error)

# Padding keeps the sniffer from skipping rows until the rest fit a ragged one.
_DIALECT = """
    header = false, null_padding = true, quote = '"', escape = '"', comment = '',
    parallel = false, hive_partitioning = false
"""
_SNIFF = "SELECT Delimiter, len(Columns) FROM sniff_csv('{path}', all_varchar = true, {dialect})"
# Every cell stays text, so 007 survives and no type is decided on a sample. No cell equals
# `nullstr`, so only the padding of a short row is null.
_READ = """
    FROM read_csv('{path}', auto_detect = false, delim = '{separator}', columns = {columns},
                  nullstr = chr(13), {dialect})
"""


@dataclass
class Sheet:
    """What was found in a delimited file."""

    named: bool = True
    warnings: list[str] = field(default_factory=list)


def convert(location: str, parquet: Path) -> Sheet:
    """Rewrite a delimited file as Parquet text columns, trimmed and null where empty."""
    with _cells(location, parquet.with_suffix(".csv")) as batches:
        return _write(batches, parquet, shown(location))


@contextmanager
def _cells(location: str, copy: Path) -> Iterator[Iterator[pa.RecordBatch]]:
    fs, path = filesystem(location)
    with reading(location, *_DAMAGED):
        if path.lower().endswith(".zip"):
            with fs.open(path) as archive:
                _require_one_file(zipfile.ZipFile(archive), shown(location))
        try:
            # Python's text layer undoes compression, byte-order marks and mixed line ends.
            with (
                fs.open(path, "rt", compression="infer", encoding="utf-8-sig") as text,
                copy.open("w", encoding="utf-8", newline="") as plain,
            ):
                shutil.copyfileobj(text, plain, 1 << 20)
        except UnicodeDecodeError:
            raise InputError(
                f"{shown(location)} is not UTF-8 text; save it again as 'CSV UTF-8'"
            ) from None
        with duckdb.connect(config={"threads": 1, "temp_directory": ""}) as connection:
            connection.execute("SET enable_progress_bar = false")
            shared = {"path": str(copy).replace("'", "''"), "dialect": _DIALECT}
            ((separator, width),) = connection.sql(_SNIFF.format(**shared)).fetchall()
            # One spare column takes a separator at the end of a line, or shows a row too long.
            columns = {f"c{position}": "VARCHAR" for position in range(width + 1)}
            cells = connection.sql(_READ.format(separator=separator, columns=columns, **shared))
            yield cells.to_arrow_reader(max(_TOP_ROWS, _BATCH_CELLS // width))
    copy.unlink()


def _require_one_file(archive: zipfile.ZipFile, name: str) -> None:
    # Only an archive's first member is read, so any other would be lost.
    members = [member for member in archive.namelist() if not member.startswith("__MACOSX")]
    if len(members) != 1:
        raise InputError(f"{name} holds {len(members)} entries; unpack it, and name the folder")


def _write(batches: Iterator[pa.RecordBatch], parquet: Path, name: str) -> Sheet:
    sheet = Sheet()
    first = next(iter(batches), None)
    top = [] if first is None else _rows(first.slice(0, _TOP_ROWS))
    if first is None or not any(map(any, top)):
        raise InputError(f"{name} is empty")
    start, names = _header(top, name, sheet)
    schema = pa.schema([(column, pa.string()) for column in names])
    n_rows = n_empty = 0
    last: list[str] = []
    with pq.ParquetWriter(
        parquet, schema, compression="lz4", use_dictionary=False, write_statistics=False
    ) as writer:
        for batch in chain([first.slice(start)], batches):
            rows = _data_rows(batch, len(names), name, n_rows)
            writer.write_batch(pa.record_batch(rows, schema=schema))
            n_rows += len(rows[0])
            n_empty += len(batch) - len(rows[0])
            last = [column[-1].as_py() for column in rows if len(column)] or last
    if n_empty:
        sheet.warnings.append(f"{name}: skipped {n_empty:,} empty row(s)")
    if next(filter(None, last), "").casefold().rstrip(":") in _TOTALS:
        sheet.warnings.append(f"{name}: the last row looks like totals, but was read as a row")
    return sheet


def _rows(batch: pa.RecordBatch) -> list[list[str]]:
    rows = zip(*(column.to_pylist() for column in batch.columns), strict=True)
    return [[cell.strip(_PADDING) for cell in row if cell is not None] for row in rows]


def _header(top: list[list[str]], name: str, sheet: Sheet) -> tuple[int, list[str]]:
    """The position of the first data row, and the column names."""
    reach = [max((i + 1 for i, cell in enumerate(row) if cell), default=0) for row in top]
    # A title ends early. The header is the first row that goes as far right as the data do.
    usual = statistics.median_high([n for n in reach if n][-3:])
    at = next(i for i, n in enumerate(reach) if n >= usual)
    header, titles = top[at], [row for row in top[:at] if any(row)]
    if len(header) == 1 and any(mark in header[0] for mark in ",;\t"):
        raise InputError(f"{name} does not split into columns; is a quotation mark left open?")
    is_data = _is_data(header, top[at + 1 :])
    n_above = sum(map(bool, titles[-1])) if titles else 0
    if n_above and (is_data or (2 * n_above > len(header) and any(map(_is_number, header)))):
        raise InputError(
            f"{name}: the line above the data, starting {titles[-1][0][:40]!r}, has {n_above} "
            f"names for {len(header)} columns; give each column a name"
        )
    if is_data:
        sheet.named = False
        return at, [str(position) for position in range(len(header))]
    if titles:
        sheet.warnings.append(
            f"{name}: skipped {len(titles)} line(s) above the header, from {titles[0][0][:40]!r}"
        )
    if sum(map(_is_number, header)) * 2 > len(header):
        sheet.warnings.append(f"{name}: the first line, mostly numbers, was read as column names")
    return at + 1, [cell or f"Unnamed: {position}" for position, cell in enumerate(header)]


def _is_number(cell: str) -> bool:
    return read_number(cell, ".") is not None


def _is_data(row: list[str], below: list[list[str]]) -> bool:
    """Whether the first row is data, in a file without a header."""
    filled = [cell for cell in row if cell]
    if filled == [str(position) for position in range(len(filled))]:
        return False  # pandas numbers the columns of a bare array
    words = [i for i, cell in enumerate(row) if cell and not _is_number(cell)]
    recurs = (any(other[i : i + 1] == [row[i]] for other in below) for i in words)
    return len(words) < len(filled) and all(recurs)


def _data_rows(batch: pa.RecordBatch, width: int, name: str, n_before: int) -> list[pa.Array]:
    """The batch's first `width` columns without its empty rows. A ragged row is an error."""
    cells = [pc.utf8_trim(column, _PADDING) for column in batch.columns]
    flags = np.array([pc.binary_length(c).to_numpy(zero_copy_only=False) > 0 for c in cells])
    used = np.logical_or.reduce(flags)
    short = cells[width - 1].is_null().to_numpy(zero_copy_only=False)
    ragged = np.flatnonzero(used & (short | flags[width:].any(axis=0)))
    if ragged.size:
        row = _rows(batch.slice(ragged[0], 1))[0]
        raise InputError(
            f"{name}, data row {n_before + used[: ragged[0]].sum() + 1}, starting {row[0][:40]!r}, "
            f"has {len(row)} cells where the header has {width}"
        )
    columns = [
        column if filled.all() else pc.if_else(filled, column, None)
        for column, filled in zip(cells[:width], flags, strict=False)
    ]
    return columns if used.all() else [column.filter(used) for column in columns]

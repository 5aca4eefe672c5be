"""Writing result tables as Parquet, CSV or TSV files, or as the tables of a database."""

import csv
import io
import json
import os
import re
from collections.abc import Iterable, Iterator
from itertools import chain
from typing import IO, Any

import pyarrow as pa
import pyarrow.parquet as pq

from bsse.errors import InputError
from bsse.folder import Folder
from bsse.io import databases
from bsse.io.databases.urls import TableUrl
from bsse.io.listing import Listing
from bsse.io.locations import filesystem, is_database, is_url, shown

_PARQUET = (".parquet", ".pq")
_SEPARATORS = {".csv": ",", ".tsv": "\t"}
# A spreadsheet may run a cell that starts like this. An apostrophe before it prevents that.
_FORMULA = re.compile(r"[\t\r\n]|\s*[=+\-@\uff1d\uff0b\uff0d\uff20]")
_SIGNED_NUMBER = re.compile(r"-\d+(\.\d+)?", re.ASCII)
# Rows become Python strings this many at a time. More would only take more memory.
_CSV_BATCH_ROWS = 65_536


def check_output(path: str | None, inputs: Iterable[str] = ()) -> None:
    """Refuse a path that `write_file` could not write, or that is one of the `inputs`."""
    if path is None:
        return
    for data in inputs:  # A table is not listed, since that would read it.
        files = [data] if is_database(data) else [file.location for file in Listing.of(data).files]
        if any(is_same_file(path, file) for file in files):
            raise InputError(
                f"{shown(path)} is also an input, and would be lost; name another file"
            )
    if is_database(path):
        databases.check_writable(path)
        return
    if _suffix(path) not in (*_PARQUET, *_SEPARATORS):
        raise InputError(f"Cannot tell the format of {shown(path)}; end it in .parquet or .csv")
    fs, target = filesystem(path)
    if fs.isdir(target):
        raise InputError(f"{shown(path)} is a folder; name a file")
    if not is_url(path):
        folder = os.path.dirname(target)
        while not os.path.exists(folder):
            folder = os.path.dirname(folder)
        if not os.path.isdir(folder) or not os.access(folder, os.W_OK):
            raise InputError(f"Cannot write {path}: {folder} is not a writable folder")


def holds_result(path: str, column: str | None = None) -> bool:
    """Tell whether a file or a table is at `path`. A table must have any `column` that is named."""
    if is_database(path):
        table = databases.describe(path)
        return table is not None and column in (None, *table.columns)
    fs, target = filesystem(path)
    return bool(fs.isfile(target) and fs.size(target))


def is_csv(path: str) -> bool:
    return _suffix(path) in _SEPARATORS and not is_database(path)


def is_same_file(one: str, other: str) -> bool:
    return identity(one) == identity(other)


def identity(location: str) -> str:
    """Return one spelling for the several that a file or a table may have."""
    if is_database(location):
        url = TableUrl.parse(location)
        if url.path:
            return f"{os.path.realpath(url.path)}?{url.table.lower()}"
        return f"{url.server}?{url.table.removeprefix('public.')}"
    fs, path = filesystem(location)
    return os.path.realpath(path) if "file" in fs.protocol else fs.unstrip_protocol(path)


def write_file(tables: Iterable[pa.Table], path: str, raw: bool = False) -> None:
    """Write one or more tables as one file, in the format that the path's extension names.

    The path may also be the URL of a database's table. Either appears whole or not at all.
    `raw` turns off the apostrophe that CSV gets before text that looks like a formula.
    """
    check_output(path)
    folder, name = os.path.split(path)
    rest = iter(tables)
    first = next(rest)
    if is_database(path):
        databases.write(first, rest, path)
        return
    with Folder.at(folder).writing(name) as file:
        if _suffix(path) not in _PARQUET:
            write_csv(chain([first], rest), file, raw, _SEPARATORS[_suffix(path)])
            return
        with pq.ParquetWriter(file, first.schema, compression="zstd") as writer:
            for table in chain([first], rest):
                writer.write_table(table)


def _suffix(path: str) -> str:
    return os.path.splitext(path)[1].lower()


def write_csv(tables: Iterable[pa.Table], file: IO[bytes], raw: bool, separator: str = ",") -> None:
    for rows in _text_rows(tables, raw):
        text = io.StringIO()
        _CsvLines(text, separator).write_all(rows)
        file.write(text.getvalue().encode())
    file.flush()


class _CsvLines:
    """Writes CSV lines that end in a line feed, and quotes any cell with a carriage return too.

    `csv.writer` quotes only the characters of its own line end. So it is given both characters,
    and the line end is replaced afterwards.
    """

    def __init__(self, text: IO[str], separator: str) -> None:
        self._text = text
        self.write_all = csv.writer(self, delimiter=separator, lineterminator="\r\n").writerows

    def write(self, line: str) -> None:
        self._text.write(line[:-2] + "\n")


def _text_rows(tables: Iterable[pa.Table], raw: bool) -> Iterator[Any]:
    for number, table in enumerate(tables):
        if not number:
            yield [[name if raw else guard(name) for name in table.column_names]]
        for batch in table.to_batches(_CSV_BATCH_ROWS):
            yield zip(*(_texts(column, raw) for column in batch.columns), strict=True)


def _texts(column: pa.Array, raw: bool) -> list[str]:
    kind = column.type
    if pa.types.is_integer(kind) or pa.types.is_floating(kind) or pa.types.is_boolean(kind):
        return column.cast(pa.string()).fill_null("").to_pylist()
    texts = [cell_text(value) for value in column.to_pylist()]
    return texts if raw else [guard(text) for text in texts]


def cell_text(value: Any) -> str:
    if isinstance(value, list):
        return json.dumps(value, ensure_ascii=False, default=cell_text)
    if isinstance(value, bytes):
        return value.hex()
    return "" if value is None else str(value)


def guard(text: str) -> str:
    """Put an apostrophe before text that a spreadsheet would run as a formula.

    Such text gets one more even if it already starts with apostrophes, so that `unguard` can undo
    this: `=2` becomes `'=2`, and `'=2` becomes `''=2`.
    """
    return "'" + text if _is_formula(text.lstrip("'")) else text


def unguard(text: str) -> str:
    """Remove the apostrophe that `guard` adds."""
    return text.removeprefix("'") if _is_formula(text.lstrip("'")) else text


def _is_formula(text: str) -> bool:
    return bool(_FORMULA.match(text)) and not _SIGNED_NUMBER.fullmatch(text)

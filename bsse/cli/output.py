"""Result tables: Parquet or CSV in a file, CSV in a pipe, a readable table on a terminal."""

import csv
import io
import json
import os
import re
import sys
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import IO, Any

import pyarrow as pa
import pyarrow.parquet as pq

from bsse.data.locations import filesystem, is_url, shown
from bsse.errors import InputError
from bsse.report.summary import inert

_PARQUET = (".parquet", ".pq")
_SEPARATORS = {".csv": ",", ".tsv": "\t"}
_TERMINAL_ROWS = 1_000
_FORMULA = re.compile(r"[\t\r\n]|\s*[=+\-@\uff1d\uff0b\uff0d\uff20]")
_SIGNED_NUMBER = re.compile(r"-\d+(\.\d+)?", re.ASCII)


def check_output(path: str | None) -> None:
    """Refuse, before the work, a file that `write_table` could not write."""
    if path is None:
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


def write_table(table: pa.Table, path: str | None, raw: bool) -> None:
    """Write to `path`, or to standard output. `raw` turns off the guard against formulas."""
    if path is None and sys.stdout.isatty():
        _show(table)
    elif path is None:
        sys.stdout.flush()
        _write_csv(table, sys.stdout.buffer, ",", raw)
    else:
        check_output(path)
        with _whole_file(path) as file:
            if _suffix(path) in _PARQUET:
                pq.write_table(table, file, compression="zstd")
            else:
                _write_csv(table, file, _SEPARATORS[_suffix(path)], raw)


def _suffix(path: str) -> str:
    return os.path.splitext(path)[1].lower()


@contextmanager
def _whole_file(path: str) -> Iterator[IO[bytes]]:
    """A file that appears at `path` only once it is complete."""
    fs, target = filesystem(path)
    folder, name = os.path.split(target)
    draft = f"{folder}/.{uuid.uuid4().hex}.{name[-100:]}"
    if "file" in fs.protocol:
        fs.makedirs(folder, exist_ok=True)
    try:
        with fs.open(draft, "wb") as file:
            yield file
        fs.mv(draft, target)
    except BaseException:
        with suppress(OSError):
            fs.rm_file(draft)
        raise


def _write_csv(table: pa.Table, file: IO[bytes], separator: str, raw: bool) -> None:
    for rows in _text_rows(table, raw):
        text = io.StringIO()
        _CsvLines(text, separator).write_all(rows)
        file.write(text.getvalue().encode())
    file.flush()


class _CsvLines:
    """csv.writer quotes only the line ends that it writes, so it is given both and one is kept."""

    def __init__(self, text: IO[str], separator: str) -> None:
        self._text = text
        self.write_all = csv.writer(self, delimiter=separator, lineterminator="\r\n").writerows

    def write(self, line: str) -> None:
        self._text.write(line[:-2] + "\n")


def _text_rows(table: pa.Table, raw: bool) -> Iterator[Any]:
    yield [[name if raw else _guarded(name) for name in table.column_names]]
    for batch in table.to_batches(65_536):
        yield zip(*(_texts(column, raw) for column in batch.columns), strict=True)


def _texts(column: pa.Array, raw: bool) -> list[str]:
    kind = column.type
    if pa.types.is_integer(kind) or pa.types.is_floating(kind) or pa.types.is_boolean(kind):
        return column.cast(pa.string()).fill_null("").to_pylist()
    texts = [_text(value) for value in column.to_pylist()]
    return texts if raw else [_guarded(text) for text in texts]


def _text(value: Any) -> str:
    if isinstance(value, list):
        return json.dumps(value, ensure_ascii=False, default=_text)
    if isinstance(value, bytes):
        return value.hex()
    return "" if value is None else str(value)


def _guarded(text: str) -> str:
    runs = _FORMULA.match(text) and not _SIGNED_NUMBER.fullmatch(text)
    return "'" + text if runs else text


def _show(table: pa.Table) -> None:
    from rich import box
    from rich.console import Console
    from rich.table import Table
    from rich.text import Text

    view = Table(box=box.SIMPLE_HEAD, show_edge=False)
    for field in table.schema:
        numeric = pa.types.is_integer(field.type) or pa.types.is_floating(field.type)
        view.add_column(
            Text(inert(field.name)), justify="right" if numeric else "left", overflow="fold"
        )
    columns = [column.to_pylist() for column in table.slice(0, _TERMINAL_ROWS).columns]
    for row in zip(*columns, strict=True):
        view.add_row(*(Text(f"{v:.6g}" if isinstance(v, float) else inert(_text(v))) for v in row))
    console = Console()
    console.print(view)
    if len(table) > _TERMINAL_ROWS:
        console.print(Text(f"{_TERMINAL_ROWS:,} of {len(table):,} rows; -o FILE writes them all"))

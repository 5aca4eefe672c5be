"""CSV and TSV files, read in ranges of whole lines. Arrow splits the cells, which stay text."""

import lzma
import re
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise
from typing import IO

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from fsspec.utils import infer_compression
from pyarrow import csv

from bsse.errors import InputError
from bsse.io.formats.dialect import (
    MAX_ROW_BYTES,
    PADDING,
    TOP_ROWS,
    Dialect,
    read_dialect,
    split_cells,
)
from bsse.io.formats.fragments import BATCH_BYTES, BadRow, Header, Notes, OpenQuote
from bsse.io.locations import filesystem, reading, shown
from bsse.schema.columns.values import present

_TOTALS = ("total", "totals", "grand total", "sum")
_DAMAGED = (EOFError, OSError, lzma.LZMAError, zipfile.BadZipFile, zlib.error, pa.ArrowInvalid)
_LINE_END = re.compile(rb"[\r\n]")
_TOO_LONG = f"longer than the limit of {MAX_ROW_BYTES >> 20} MB"
# A guess at how much larger a compressed file is once unpacked. It only shares out the work.
_COMPRESSION_RATIO = 4
# The first read of a file's top, which grows until it holds enough lines to find the dialect.
_FIRST_READ_BYTES = 2**17
# Where lines are very long, this many must do: a title, a header and a few rows of data.
_FEWEST_TOP_LINES = 4


def fragments(location: str, size: int, split_bytes: int) -> list["Lines"]:
    """Divide a file into ranges of bytes. A compressed file, or one on the web, stays whole."""
    if infer_compression(location):
        return [Lines(location, size * _COMPRESSION_RATIO)]
    count = 1 if location.startswith("http") else max(round(size / split_bytes), 1)
    edges = [size * share // count for share in range(count)]
    return [Lines(location, size // count, *span) for span in pairwise([*edges, None])]


@dataclass(frozen=True)
class Lines:
    """The lines of a file that start at or after byte `start`, and before byte `stop`."""

    location: str
    weight: int
    start: int | None = 0
    stop: int | None = None

    @property
    def name(self) -> str:
        return shown(self.location)

    @property
    def header(self) -> Header:
        return Header(self._dialect.names, named=self._dialect.named, typed=False)

    def read(self, names: list[str], notes: Notes) -> Iterator[pa.RecordBatch]:
        dialect = self._dialect
        last = None
        notes.update(dialect.warnings)
        with self._opened() as file:
            for block in _blocks(self._bytes(file), dialect.separator):
                rows, n_empty = _parse(block, dialect)
                notes[f"{self.name}: skipped {{count}} empty row(s)"] += n_empty
                last = rows[-1:] if len(rows) else last
                yield rows.select(names)
        if self.stop is None and last is not None:
            word = next(filter(None, (column[0].as_py() for column in last.columns)), "")
            if word.casefold().rstrip(":") in _TOTALS:
                notes[f"{self.name}: the last row looks like totals, but was read as a row"] = 1

    @cached_property
    def _dialect(self) -> Dialect:
        head = b""
        size = _FIRST_READ_BYTES
        with self._opened() as file:
            while more := file.read(size - len(head)):
                head += more
                lines = head.splitlines()
                if max(map(len, lines)) > MAX_ROW_BYTES:
                    number = next(n for n, line in enumerate(lines, 1) if len(line) > MAX_ROW_BYTES)
                    raise InputError(f"{self.name}, line {number}, is {_TOO_LONG}")
                if len(lines) > (TOP_ROWS if len(head) < MAX_ROW_BYTES else _FEWEST_TOP_LINES):
                    break
                size *= 4
            return read_dialect(head, not more, self.name)

    def _bytes(self, file: IO[bytes]) -> Iterator[bytes]:
        """Read the range in pieces that are no longer than a row may be."""
        stop = None if self.stop is None else _line_start(file, self.stop)
        at = max(_line_start(file, self.start) if self.start else 0, self._dialect.data_start)
        if self.start or self.stop:
            file.seek(at)
        else:
            file.read(at)  # A stream cannot seek.
        while piece := file.read(
            MAX_ROW_BYTES if stop is None else min(max(stop - at, 0), MAX_ROW_BYTES)
        ):
            at += len(piece)
            yield piece

    @contextmanager
    def _opened(self) -> Iterator[IO[bytes]]:
        fs, path = filesystem(self.location)
        streamed = {"block_size": 0} if self.location.startswith("http") else {}
        with reading(self.location, *_DAMAGED):
            if path.lower().endswith(".zip"):
                with fs.open(path) as archive:
                    _require_one_file(zipfile.ZipFile(archive), self.name)
                streamed = {}
            try:
                with fs.open(path, "rb", compression="infer", **streamed) as file:
                    yield file
            except UnicodeDecodeError:
                raise InputError(
                    f"{self.name} is not UTF-8 text; save it again as 'CSV UTF-8'"
                ) from None


def _require_one_file(archive: zipfile.ZipFile, name: str) -> None:
    # Only an archive's first member is read, so any other would be lost.
    members = [member for member in archive.namelist() if not member.startswith("__MACOSX")]
    if len(members) != 1:
        raise InputError(f"{name} holds {len(members)} entries; unpack it, and name the folder")


def _line_start(file: IO[bytes], at: int) -> int:
    """Return the offset of the first line that starts at or after byte `at`.

    Inside a line that is too long, the offset is far enough on for the reader to notice that.
    """
    file.seek(at - 1)
    ahead = file.read(MAX_ROW_BYTES + 1)
    line_end = _LINE_END.search(ahead)
    return at - 1 + (line_end.end() if line_end else len(ahead))


def _blocks(pieces: Iterator[bytes], separator: str) -> Iterator[bytes]:
    """Regroup pieces of a file into blocks of whole rows, each about the size of a batch."""
    edge = re.escape(separator).encode() + rb"\r\n"
    quoted = rb'"(?:[^"]++|"")*+"'
    # A quotation mark opens a cell only at its start, or after one space.
    opening = rb"(?:(?<![^%b])|(?<=[%b] ))" % (edge, edge)
    literal = rb'(?<=[^%b])(?<![%b] )"' % (edge, edge)
    well_quoted = re.compile(
        rb'(?:[^"]++|%b%b(?= *+(?:[%b]|\Z))|%b)*+' % (opening, quoted, edge, literal)
    )
    padded = re.compile(rb"(?<![^%b]) ?(%b)" % (edge, quoted))

    def joined(parts: list[bytes]) -> bytes:
        block = b"".join(parts)
        if b"\r" in block:
            block = block.replace(b"\r\n", b"\n").replace(b"\r", b"\n")
        has_padded = b'"' in block and f'{separator} "'.encode() in block
        return padded.sub(rb"\1", block) if has_padded else block

    pending: list[bytes] = []
    rest = b""
    overlong = False
    for piece in pieces:
        text = rest + piece
        first = _LINE_END.search(text)
        overlong = (first.start() if first else len(text)) > MAX_ROW_BYTES
        end = 0 if overlong else _rows_end(text, well_quoted)
        pending.append(text[:end])
        rest = text[end:]
        if len(rest) > MAX_ROW_BYTES:
            break
        if sum(map(len, pending)) > BATCH_BYTES - MAX_ROW_BYTES:
            yield joined(pending)
            pending = []
    is_whole = len(rest) <= MAX_ROW_BYTES and well_quoted.fullmatch(rest)
    yield joined([*pending, rest] if is_whole else pending)
    if overlong:
        raise BadRow(0, f"is {_TOO_LONG}")
    if not is_whole:
        raise OpenQuote(0, f"has a quotation mark left open or out of place, or is {_TOO_LONG}")


def _rows_end(text: bytes, well_quoted: re.Pattern[bytes]) -> int:
    """Return the end of the last whole row that comes before any open or misplaced quote."""
    reach = len(text)
    while True:
        end = text.rfind(b"\n", 0, reach) + 1
        end = max(end, text.rfind(b"\r", end, reach) + 1)
        matched = well_quoted.match(text, 0, end) if b'"' in text else None
        if matched is None or matched.end() == end:
            return end
        reach = matched.end()


def _parse(block: bytes, dialect: Dialect) -> tuple[pa.RecordBatch, int]:
    """Return a block's rows, and the number of empty rows that were skipped.

    Cells are trimmed, and empty ones are null. A row with too few or too many cells is an error.
    """
    if not block.isascii():
        block.decode()  # This raises an error unless the text is UTF-8.
    positions = [str(position) for position in range(dialect.n_cells)]
    odd: list[csv.InvalidRow] = []

    def set_aside(row: csv.InvalidRow) -> str:
        odd.append(row)
        return "skip"

    table = csv.read_csv(
        pa.py_buffer(block or b"\n"),
        csv.ReadOptions(use_threads=False, block_size=len(block) + 2, column_names=positions),
        csv.ParseOptions(delimiter=dialect.separator, invalid_row_handler=set_aside),
        csv.ConvertOptions(
            check_utf8=False,
            column_types=dict.fromkeys(positions, pa.string()),
            null_values=[""],
            strings_can_be_null=True,
        ),
    )
    columns = [c.chunk(0) if c.num_chunks == 1 else c.combine_chunks() for c in table.columns]
    if any(pad.encode() in block for pad in PADDING if pad != dialect.separator):
        trimmed = (pc.utf8_trim(column, PADDING) for column in columns)
        columns = [pc.if_else(pc.equal(column, ""), None, column) for column in trimmed]
    width = len(dialect.names)
    n_cells = np.full(len(table), width)
    for count, column in enumerate(columns[width:], width + 1):
        n_cells[present(column)] = count
    rows = pa.record_batch(columns[:width], dialect.names)
    if odd:
        rows, n_cells = _with_odd_rows(rows, n_cells, odd, dialect)
    used = np.ones(len(rows), bool)
    if all(column.null_count for column in rows.columns):
        used = np.logical_or.reduce([n_cells > width, *map(present, rows.columns)])
    if (ragged := used & (n_cells != width)).any():
        row = int(ragged.argmax())
        start = (rows[0][row].as_py() or "")[:40]
        problem = f"starting {start!r}, has {n_cells[row]} cells where the header has {width}"
        raise BadRow(int(used[:row].sum()), problem)
    return rows if used.all() else rows.filter(used), int((~used).sum())


def _with_odd_rows(
    rows: pa.RecordBatch, n_cells: np.ndarray, odd: list[csv.InvalidRow], dialect: Dialect
) -> tuple[pa.RecordBatch, np.ndarray]:
    """Put back the rows that Arrow skipped for their length, as their extra cells may be empty."""
    width = rows.num_columns
    odd_cells = [split_cells([row.text], dialect.separator)[0][0] for row in odd]
    counts = [len(row) if any(row[width:]) else min(len(row), width) for row in odd_cells]
    cells = zip(*((row + [""] * width)[:width] for row in odd_cells), strict=True)
    added = [pa.array([cell or None for cell in column], pa.string()) for column in cells]
    before = np.array([row.number - 1 for row in odd]) - np.arange(len(odd))
    order = np.insert(np.arange(len(rows)), before, len(rows) + np.arange(len(odd)))
    both = pa.concat_batches([rows, pa.record_batch(added, dialect.names)])
    return both.take(order), np.append(n_cells, counts)[order]

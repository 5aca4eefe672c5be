"""Files and frames as one table of named columns that can be streamed many times."""

import bisect
import difflib
import re
import shutil
import tempfile
import weakref
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import partial
from itertools import accumulate
from pathlib import Path
from typing import Any
from urllib.parse import unquote

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from bsse.data.cells import is_list, is_text, plain, spells_lists
from bsse.data.locations import filesystem, reading, shown
from bsse.data.schema import name_key
from bsse.errors import InputError

BATCH_CELLS = 2_000_000
_UNNAMED = re.compile(r"|Unnamed: \d+|__index_level_\d+__")
_NULL_PARTITION = "__HIVE_DEFAULT_PARTITION__"


@dataclass
class Part:
    """One file or frame. `read(stored names, batch rows)` streams it."""

    name: str
    schema: pa.Schema
    n_rows: int
    read: Callable[[list[str], int], Iterator[pa.RecordBatch]]
    constants: dict[str, str] = field(default_factory=dict)
    """Columns that the path holds, as in kind=shoe/part-0.parquet."""


class Table:
    """The rows of all parts, in order, with their columns matched by name."""

    def __init__(self, name: str, parts: list[Part]) -> None:
        self.name = name
        self.warnings: list[str] = []
        self.named = True
        self.from_text = False
        """Delimited text has no types, so a column of digits may be integers."""
        self._parts = parts
        self._starts = [0, *accumulate(part.n_rows for part in parts)]
        self.n_rows = self._starts[-1]
        self.types: dict[str, list[pa.DataType]] = {}
        self.incidental: set[str] = set()
        """Columns that are no features unless asked for, such as a frame's index."""
        self._by_key: dict[str, str] = {}
        self._stored = [self._register(part) for part in parts]
        for column in {column for part in parts for column in part.constants}:
            if len({part.constants.get(column) for part in parts}) == 1:
                self.incidental.add(column)

    @property
    def names(self) -> list[str]:
        return list(self.types)

    def find(self, name: str) -> str | None:
        """This table's spelling of `name`, if it has such a column."""
        return name if name in self.types else self._by_key.get(name_key(name))

    def require(self, name: str, purpose: str = "", taken: Sequence[str] = ()) -> str:
        """As `find`, or an error. Columns that are `taken` for other uses are never suggested."""
        if found := self.find(name):
            return found
        if not self.named:
            raise InputError(f"{self.name} has no header line, so no column {name!r}{purpose}")
        free = set(self.names) - set(map(self.find, taken))
        near = difflib.get_close_matches(name, free, n=1)
        listed = ", ".join(map(repr, self.names[:12])) + (", ..." if len(self.names) > 12 else "")
        hint = f"did you mean {near[0]!r}?" if near else f"it has {listed}"
        raise InputError(f"{self.name} has no column {name!r}{purpose}; {hint}")

    def place(self, row: int, column: str) -> str:
        """Where a cell is, for a message. Data rows count from 1 within their file."""
        part = bisect.bisect_right(self._starts, row) - 1
        within = row - self._starts[part] + 1
        return f"{self._parts[part].name}, data row {within}, column {column!r}"

    def batches(
        self, names: Sequence[str], width: int = 0
    ) -> Iterator[tuple[int, dict[str, pa.Array]]]:
        """Yield (first row, columns), in batches sized for rows of `width` values."""
        batch_rows = min(65_536, max(64, BATCH_CELLS // max(width, len(names), 1)))
        for part, stored, start in zip(self._parts, self._stored, self._starts, strict=False):
            if not part.n_rows:
                continue
            if absent := [n for n in names if n not in stored and n not in part.constants]:
                raise InputError(f"{part.name} has no column {absent[0]!r}, but other files do")
            wanted = {name: stored[name] for name in names if name in stored}
            for batch in part.read(list(wanted.values()), batch_rows):
                columns = {name: plain(batch[source]) for name, source in wanted.items()}
                for name in set(names) - set(wanted):
                    value = part.constants[name].replace(_NULL_PARTITION, "") or None
                    columns[name] = pa.repeat(pa.scalar(value, pa.string()), len(batch))
                if len(batch):
                    yield start, columns
                start += len(batch)

    def column(self, name: str) -> Iterator[tuple[int, pa.Array]]:
        return ((start, columns[name]) for start, columns in self.batches([name]))

    def lists(self, names: Sequence[str]) -> list[str]:
        """Those of `names` that hold lists, or whose first cells spell lists of numbers."""
        texts = [name for name in names if any(map(is_text, self.types[name]))]
        top = next(self.batches(texts, width=BATCH_CELLS), (0, {}))[1] if texts else {}
        spelt = {name for name, column in top.items() if spells_lists(column)}
        return [name for name in names if name in spelt or any(map(is_list, self.types[name]))]

    def _register(self, part: Part) -> dict[str, str]:
        """Add a part's columns. Returns this table's name for each, mapped to the part's."""
        stored: dict[str, str] = {}
        index = (part.schema.pandas_metadata or {}).get("index_columns", [])
        keys = [name_key(name) for name in part.schema.names]
        twins = len(set(keys)) < len(keys)
        for source, key, kind in zip(part.schema.names, keys, part.schema.types, strict=True):
            # Columns such as x and X, side by side, are told apart by their exact names.
            exact = twins and keys.count(key) > 1
            name = source.strip() if exact else self._by_key.setdefault(key, source.strip())
            if name in stored:
                raise InputError(f"{part.name} has two columns named {name!r}; rename one")
            stored[name] = source
            self.types.setdefault(name, []).append(_plain_type(kind))
            if _UNNAMED.fullmatch(name) or source in index:
                self.incidental.add(name)
        part.constants = {k: v for k, v in part.constants.items() if name_key(k) not in keys}
        for name in part.constants:
            self._by_key.setdefault(name_key(name), name)
            self.types.setdefault(name, []).append(pa.string())
        return stored


def parquet_table(name: str, files: list[str]) -> Table:
    return Table(name, [_parquet_part(file, file) for file in files])


def delimited_table(name: str, files: list[str]) -> Table:
    """Each file is parsed once, into a temporary folder that lives as long as the table."""
    from bsse.data.delimited import convert

    folder = Path(tempfile.mkdtemp(prefix="bsse-"))
    try:
        copies = [folder / f"{number}.parquet" for number in range(len(files))]
        sheets = [convert(file, copy) for file, copy in zip(files, copies, strict=True)]
        table = Table(name, list(map(_parquet_part, map(str, copies), files)))
    except BaseException:
        shutil.rmtree(folder)
        raise
    weakref.finalize(table, shutil.rmtree, folder, ignore_errors=True)
    table.from_text = True
    table.named = all(sheet.named for sheet in sheets)
    table.warnings = [warning for sheet in sheets for warning in sheet.warnings]
    return table


def frame_table(name: str, frame: Any) -> Table:
    """A pandas, Polars or Arrow frame, or a dict of columns."""
    try:
        rows = _as_arrow(frame.collect() if hasattr(frame, "collect") else frame)
    except (pa.ArrowException, OverflowError, TypeError, ValueError) as error:
        raise InputError(f"Cannot read {name} as a table: {error}") from None

    def read(names: list[str], batch_rows: int) -> Iterator[pa.RecordBatch]:
        return iter(rows.select(names).to_batches(batch_rows))

    return Table(name, [Part(name, rows.schema, rows.num_rows, read)])


def _as_arrow(frame: Any) -> pa.Table:
    try:
        return pa.table(frame)
    except (pa.ArrowInvalid, pa.ArrowTypeError, OverflowError):
        if not hasattr(frame, "iloc"):
            raise
        # A pandas column may mix numbers and words, as a CSV column does. Read it like one.
        mixed = [
            name
            for name, column in frame.items()
            if column.dtype == object and all(map(np.isscalar, column.dropna()))
        ]
        return pa.table(frame.astype(dict.fromkeys(mixed, "string")))


def _parquet_part(location: str, origin: str) -> Part:
    fs, path = filesystem(location)
    with reading(origin, pa.ArrowException, OSError), fs.open(path) as file:
        parquet = pq.ParquetFile(file)
        schema, n_rows = parquet.schema_arrow, parquet.metadata.num_rows
    folders = [unquote(folder).partition("=") for folder in shown(origin).split("/")[:-1]]
    constants = {column: value for column, equals, value in folders if column and equals}
    return Part(shown(origin), schema, n_rows, partial(_read_parquet, location), constants)


def _read_parquet(location: str, names: list[str], batch_rows: int) -> Iterator[pa.RecordBatch]:
    fs, path = filesystem(location)
    with reading(location, pa.ArrowException, OSError), fs.open(path) as file:
        # Without a buffer size, a whole row group is held however small the batches are.
        parquet = pq.ParquetFile(file, buffer_size=1 << 18, pre_buffer=False)
        yield from parquet.iter_batches(batch_rows, columns=names, use_threads=False)


def _plain_type(kind: pa.DataType) -> pa.DataType:
    encoded = isinstance(kind, pa.DictionaryType | pa.BaseExtensionType)
    return plain(pa.nulls(0, kind)).type if encoded or pa.types.is_string_view(kind) else kind

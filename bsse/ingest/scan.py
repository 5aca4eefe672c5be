"""Reading a table once: each task parses one split, profiles its columns, and stores its rows."""

from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import accumulate
from typing import NamedTuple

import pyarrow as pa

from bsse.errors import InputError
from bsse.execution.runner import LocalRunner, Runner
from bsse.io.batch_store import BatchStore
from bsse.io.formats.delimited import Lines
from bsse.io.formats.fragments import BATCH_BYTES, BadRow, Fragment, Notes, OpenQuote
from bsse.io.fragment_columns import FragmentColumns
from bsse.io.splits import Splits, quoted_names
from bsse.io.table import ParsedTable
from bsse.io.view import View
from bsse.schema.columns.profile import Profile, Use, profile
from bsse.schema.columns.values import Place

# A stored batch is read whole. More rows would mean fewer files, but more waste in reading a few.
_MAX_BATCH_ROWS = 2**16
# A folder may have the same note for each of its files, which would bury all other warnings.
_MAX_NOTES = 10


@dataclass(frozen=True)
class ScanRequest:
    """What each column is read for, by its key. A use of None leaves the column unread."""

    uses: dict[str, Use | None]
    others: Use | None = None  # the use of any column that `uses` does not name
    roles: frozenset[str] = frozenset()  # the columns to store apart from the features

    @classmethod
    def of_roles(cls, keys: Iterable[str], use: Use = "none") -> "ScanRequest":
        """Ask for these columns alone, to read them with `Table.role`."""
        uses: dict[str, Use | None] = dict.fromkeys(keys, use)
        return cls(uses, None, frozenset(uses))

    @classmethod
    def united(cls, requests: list["ScanRequest"]) -> "ScanRequest":
        """Ask for all that any of these does. A column that is profiled also serves unprofiled."""
        uses: dict[str, Use | None] = {}
        for key in dict.fromkeys(key for request in requests for key in request.uses):
            asked = [use for request in requests if (use := request.use_of(key))]
            uses[key] = min(asked, key=lambda use: use == "none", default=None)
        others = next((request.others for request in requests if request.others), None)
        return cls(uses, others, frozenset().union(*(request.roles for request in requests)))

    def use_of(self, key: str) -> Use | None:
        return self.uses.get(key, self.others)


@dataclass(frozen=True)
class ScanContext:
    """Who reads an input, and where its rows are stored."""

    runner: Runner = field(default_factory=LocalRunner)
    store: BatchStore = field(default_factory=BatchStore)
    max_batch_rows: int = _MAX_BATCH_ROWS


@dataclass(frozen=True)
class Scan:
    """A table that has been read: its stored rows, and the profiles of its columns."""

    table: ParsedTable
    profiles: dict[str, Profile]  # of the columns that were read, in the table's order
    indexes: set[str]  # the columns that are no features unless asked for
    headers: dict[frozenset[str], str]  # each distinct set of columns, and its first file
    warnings: list[str]
    split_starts: list[int]
    shared_partitions: set[str]  # those of `indexes` that a folder's name gives to every row

    def only(self, request: ScanRequest) -> "Scan":
        """Hide the columns that were read for the sake of another request."""
        hidden = {key for key in self.profiles if not request.use_of(key)}
        names = {key: name for key, name in self.table.names.items() if key not in hidden}
        profiles = {key: column for key, column in self.profiles.items() if key not in hidden}
        return replace(self, table=replace(self.table, names=names), profiles=profiles)

    def place(self, at: Place, key: str) -> str:
        """Name a cell for a message."""
        return self.table.place(self.split_starts[at.split] + at.row, key)

    def describe(self, key: str) -> str:
        """Name a column for the start of a message."""
        return f"Column {self.table.names[key]!r} of {self.table.name}"

    def require_scalar(self, key: str) -> None:
        """Refuse a column of lists or structures."""
        if nested := sorted(map(str, filter(pa.types.is_nested, self.profiles[key].types))):
            raise InputError(f"{self.describe(key)} holds {nested[0]}, not single values")

    def check_headers(self, features: list[str]) -> list[str]:
        """Return a warning if some files lack columns that others have.

        A file that has none of the first file's `features` is another table, and is refused.
        """
        by_file = [(keys.intersection(features), file) for keys, file in self.headers.items()]
        for present, file in by_file[1:]:
            first_present, first_file = by_file[0]
            if features and not present & first_present:
                raise InputError(
                    f"{file} has none of the features of {first_file}; "
                    "move one of them away, or choose files with a glob"
                )
        n_rows = self.table.n_rows
        lacked = [key for key, column in self.profiles.items() if column.n_rows < n_rows]
        files = [file for keys, file in self.headers.items() if lacked and lacked[0] not in keys]
        if not files:
            return []
        names = quoted_names([self.table.names[key] for key in lacked])
        return [
            f"Some files, such as {files[0]}, lack the column(s) {names}; they count as missing"
        ]


@dataclass
class _SplitResult:
    """What a task learned from its split. `Scan` explains the fields that it shares."""

    profiles: dict[str, Profile] = field(default_factory=dict)
    names: dict[str, str] = field(default_factory=dict)
    indexes: set[str] = field(default_factory=set)
    headers: dict[frozenset[str], str] = field(default_factory=dict)
    notes: Notes = field(default_factory=Counter)
    fragment_rows: list[int] = field(default_factory=list)
    batch_rows: list[int] = field(default_factory=list)
    fault: BadRow | InputError | None = None  # in the last fragment of `fragment_rows`

    def add_profile(self, key: str, more: Profile) -> None:
        self.profiles[key] = self.profiles[key] + more if key in self.profiles else more

    def add_names(self, names: dict[str, str]) -> None:
        for key, name in names.items():
            self.names.setdefault(key, name)


class _Batch(NamedTuple):
    rows: pa.RecordBatch  # with keys as the names of its columns
    untyped: set[str]  # the columns that are text only because their file has no types


def scan(splits: Splits, request: ScanRequest, reader: ScanContext) -> Scan:
    """Read a table. Of several faults, the earliest row's is raised, whichever task met it."""
    groups = list(splits.groups())
    task = partial(_scan_split, request, splits.view, reader.store, reader.max_batch_rows)
    results = reader.runner.map(task, enumerate(groups), "read")
    # A range of a CSV file may have ended at a line break inside a quoted cell.
    cut_inside_cells = set()
    for group, result in zip(groups, results, strict=True):
        if isinstance(result.fault, OpenQuote):
            fragment = group[len(result.fragment_rows) - 1]
            if isinstance(fragment, Lines) and (fragment.start or fragment.stop):
                cut_inside_cells.add(fragment.location)
    if cut_inside_cells:
        return scan(_with_whole_files(splits, cut_inside_cells), request, reader)
    return _merge(splits, groups, results, reader.store)


def _with_whole_files(splits: Splits, locations: set[str]) -> Splits:
    fragments: list[Fragment] = []
    for fragment in splits.fragments:
        if not isinstance(fragment, Lines) or fragment.location not in locations:
            fragments.append(fragment)
        elif not fragment.start:
            fragments.append(replace(fragment, stop=None))
    return replace(splits, fragments=fragments)


def _merge(
    splits: Splits, groups: list[list[Fragment]], results: list[_SplitResult], store: BatchStore
) -> Scan:
    files, file_starts = _locate_files(groups, results)
    total = _SplitResult()
    batches = []
    for split, result in enumerate(results):
        for key, column in result.profiles.items():
            total.add_profile(key, column)
        total.add_names(result.names)
        for keys, file in result.headers.items():
            total.headers.setdefault(keys, file)
        total.indexes |= result.indexes
        total.notes += result.notes
        total.batch_rows += result.batch_rows
        batches += [_batch_name(split, number) for number in range(len(result.batch_rows))]
    batch_starts = [0, *accumulate(total.batch_rows)]
    notes = [note.replace("{count}", f"{count:,}") for note, count in total.notes.items()]
    if len(notes) > _MAX_NOTES:
        notes[_MAX_NOTES:] = [f"{len(notes) - _MAX_NOTES:,} more such notes on {splits.name}"]
    return Scan(
        table=ParsedTable(
            splits.name, store, total.names, batches, batch_starts, files, file_starts
        ),
        profiles={key: total.profiles[key] for key in total.names if key in total.profiles},
        indexes=total.indexes | splits.incidental,
        headers=total.headers,
        warnings=notes,
        shared_partitions=splits.incidental - total.indexes,
        split_starts=[0, *accumulate(sum(result.batch_rows) for result in results)],
    )


def _locate_files(
    groups: list[list[Fragment]], results: list[_SplitResult]
) -> tuple[list[str], list[int]]:
    """Return the files and the first row of each, or raise the first fault with its row."""
    files: list[str] = []
    starts: list[int] = []
    n_rows = 0
    for group, result in zip(groups, results, strict=True):
        for fragment, count in zip(group, result.fragment_rows, strict=False):
            if not files or files[-1] != fragment.name:
                files.append(fragment.name)
                starts.append(n_rows)
            n_rows += count
        if isinstance(result.fault, BadRow):
            row = n_rows - starts[-1] + result.fault.offset + 1
            raise InputError(f"{files[-1]}, data row {row}, {result.fault.problem}")
        if result.fault:
            raise result.fault
    return files, starts


def _batch_name(split: int, number: int) -> str:
    return f"{split}-{number}"


def _scan_split(
    request: ScanRequest,
    view: View,
    store: BatchStore,
    max_rows: int,
    task: tuple[int, list[Fragment]],
) -> _SplitResult:
    split, fragments = task
    result = _SplitResult()
    try:
        for rows, untyped in _rebatched(_read_batches(fragments, request, view, result), max_rows):
            start = Place(split, sum(result.batch_rows))
            roles: dict[str, pa.Array] = {}
            features: dict[str, pa.Array] = {}
            for key, column in zip(rows.schema.names, rows.columns, strict=True):
                use = request.uses.get(key, "none" if key in result.indexes else request.others)
                profiled, cells = profile(column, use or "none", key in untyped, start)
                result.add_profile(key, profiled)
                (roles if key in request.roles else features)[key] = cells
            name = _batch_name(split, len(result.batch_rows))
            store.put(ParsedTable.stored_name(name, roles=True), pa.record_batch(roles))
            store.put(ParsedTable.stored_name(name, roles=False), pa.record_batch(features))
            result.batch_rows.append(len(rows))
    except (BadRow, InputError) as fault:
        result.fault = fault.with_traceback(None)
    return result


def _read_batches(
    fragments: list[Fragment], request: ScanRequest, view: View, result: _SplitResult
) -> Iterator[_Batch]:
    """Yield the requested columns, and record each fragment's header and rows in `result`."""
    for fragment in fragments:
        result.fragment_rows.append(0)
        columns = FragmentColumns.of(fragment, view)
        result.add_names(columns.names)
        result.indexes |= columns.indexes
        keys = [key for key in columns.names if request.uses.get(key, request.others)]
        untyped = {key for key in keys if not columns.is_typed(key)}
        for rows in columns.read(keys, result.notes):
            if not len(rows):
                continue
            result.headers.setdefault(frozenset(columns.names), fragment.name)
            result.fragment_rows[-1] += len(rows)
            yield _Batch(rows, untyped)


def _rebatched(batches: Iterator[_Batch], max_rows: int) -> Iterator[_Batch]:
    """Join small batches of one schema, and divide any of over `max_rows` rows.

    Small files are profiled together because profiling has a fixed cost for each column.
    """
    for group in _joinable_groups(batches):
        first = group[0]
        rows = pa.concat_batches([batch.rows for batch in group]) if len(group) > 1 else first.rows
        for start in range(0, len(rows), max_rows):
            yield _Batch(rows.slice(start, max_rows), first.untyped)


def _joinable_groups(batches: Iterator[_Batch]) -> Iterator[list[_Batch]]:
    group: list[_Batch] = []
    group_bytes = 0
    for batch in batches:
        n_bytes = batch.rows.get_total_buffer_size()
        if group and (
            group_bytes + n_bytes > BATCH_BYTES
            or batch.rows.schema != group[0].rows.schema
            or batch.untyped != group[0].untyped
        ):
            yield group
            group = []
            group_bytes = 0
        group.append(batch)
        group_bytes += n_bytes
    if group:
        yield group

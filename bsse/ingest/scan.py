"""Reading a table once: each task parses one split, profiles it, and stashes its rows."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import accumulate

import pyarrow as pa

from bsse.errors import InputError
from bsse.execution.runner import LocalRunner, Runner
from bsse.io.batch_store import BatchStore
from bsse.io.formats.delimited import Lines
from bsse.io.formats.fragments import (
    BATCH_BYTES,
    MOST_BATCH_ROWS,
    BadRow,
    Fragment,
    Notes,
    OpenQuote,
)
from bsse.io.splits import Columns, Splits, listed
from bsse.io.table import Table
from bsse.schema.columns.profile import Profile, Use, profile
from bsse.schema.columns.values import Place, plain

_MOST_NOTES = 10


@dataclass(frozen=True)
class ScanRequest:
    """What to read of each column, by its key. None leaves a column unread."""

    uses: dict[str, Use | None]
    others: Use | None = None
    roles: frozenset[str] = frozenset()  # stashed apart, as they are read without the features


@dataclass(frozen=True)
class Reader:
    """Who reads an input, and where its rows are kept."""

    runner: Runner = field(default_factory=LocalRunner)
    stash: BatchStore = field(default_factory=BatchStore)


@dataclass
class _Found:
    """What a task found in its split."""

    profiles: dict[str, Profile] = field(default_factory=dict)
    names: dict[str, str] = field(default_factory=dict)
    indexes: set[str] = field(default_factory=set)
    headers: dict[frozenset[str], str] = field(default_factory=dict)  # with the first such file
    notes: Notes = field(default_factory=Counter)
    fragment_rows: list[int] = field(default_factory=list)
    piece_rows: list[int] = field(default_factory=list)
    fault: BadRow | InputError | None = None  # in the last fragment that was counted


@dataclass(frozen=True)
class Scan:
    """A table's stashed rows, and all that they showed."""

    table: Table
    profiles: dict[str, Profile]  # of the columns that were read, in the table's order
    indexes: set[str]
    headers: dict[frozenset[str], str]
    warnings: list[str]
    split_starts: list[int]

    def place(self, at: Place, key: str) -> str:
        return self.table.place(self.split_starts[at.split] + at.row, key)

    def gaps(self, features: list[str]) -> list[str]:
        """A warning for columns that some files lack. A file of quite other columns is refused."""
        shares = [(keys.intersection(features), file) for keys, file in self.headers.items()]
        for own, file in shares[1:]:
            if features and not own & shares[0][0]:
                raise InputError(
                    f"{file} has none of the features of {shares[0][1]}; "
                    "move one of them away, or choose files with a glob"
                )
        n_rows = self.table.n_rows
        lacked = [key for key, found in self.profiles.items() if found.n_rows < n_rows]
        files = [file for keys, file in self.headers.items() if lacked and lacked[0] not in keys]
        if not files:
            return []
        names = listed([self.table.names[key] for key in lacked])
        return [
            f"Some files, such as {files[0]}, lack the column(s) {names}; they count as missing"
        ]


def scan(splits: Splits, order: ScanRequest, reader: Reader) -> Scan:
    """The first fault in the order of the rows is raised, whichever task met it first."""
    groups = list(splits.groups())
    task = partial(_scan_split, order, reader.stash)
    results = reader.runner.map(task, enumerate(groups), "read")
    quoted = {
        part.location
        for group, found in zip(groups, results, strict=True)
        if isinstance(found.fault, OpenQuote)
        and isinstance(part := group[len(found.fragment_rows) - 1], Lines)
        and (part.start or part.stop)
    }
    if quoted:  # A range may have ended at a line break inside a cell.
        return scan(_with_whole_files(splits, quoted), order, reader)
    return _merge(splits, groups, results, reader.stash)


def _with_whole_files(splits: Splits, locations: set[str]) -> Splits:
    fragments: list[Fragment] = []
    for part in splits.fragments:
        if not isinstance(part, Lines) or part.location not in locations:
            fragments.append(part)
        elif not part.start:
            fragments.append(replace(part, stop=None))
    return Splits(splits.name, fragments)


def _merge(
    splits: Splits, groups: list[list[Fragment]], results: list[_Found], stash: BatchStore
) -> Scan:
    whole, files, file_starts, n_rows = _Found(), list[str](), list[int](), 0
    for group, found in zip(groups, results, strict=True):
        for fragment, count in zip(group, found.fragment_rows, strict=False):
            if files[-1:] != [fragment.name]:
                files.append(fragment.name)
                file_starts.append(n_rows)
            n_rows += count
        if isinstance(found.fault, BadRow):
            row = n_rows - file_starts[-1] + found.fault.offset + 1
            raise InputError(f"{files[-1]}, data row {row}, {found.fault.problem}")
        if found.fault:
            raise found.fault
        for key, own in found.profiles.items():
            whole.profiles[key] = whole.profiles[key] + own if key in whole.profiles else own
        whole.names |= {key: name for key, name in found.names.items() if key not in whole.names}
        whole.headers |= {k: file for k, file in found.headers.items() if k not in whole.headers}
        whole.indexes |= found.indexes
        whole.notes += found.notes
    pieces = [f"{n}-{p}" for n, found in enumerate(results) for p in range(len(found.piece_rows))]
    starts = [0, *accumulate(count for found in results for count in found.piece_rows)]
    table = Table(splits.name, stash, whole.names, pieces, starts, files, file_starts)
    notes = [note.replace("{count}", f"{count:,}") for note, count in whole.notes.items()]
    if len(notes) > _MOST_NOTES:
        notes[_MOST_NOTES:] = [f"{len(notes) - _MOST_NOTES:,} more such notes on {splits.name}"]
    profiles = {key: whole.profiles[key] for key in whole.names if key in whole.profiles}
    split_starts = [0, *accumulate(sum(found.piece_rows) for found in results)]
    indexes = whole.indexes | splits.incidental
    return Scan(table, profiles, indexes, whole.headers, notes, split_starts)


def _scan_split(order: ScanRequest, stash: BatchStore, split: tuple[int, list[Fragment]]) -> _Found:
    number, found = split[0], _Found()
    try:
        for batch, untyped in _joined(_batches(split[1], order, found)):
            start, kept = Place(number, sum(found.piece_rows)), dict[str, pa.Array]()
            for key, column in zip(batch.schema.names, batch.columns, strict=True):
                use = order.uses.get(key, "none" if key in found.indexes else order.others)
                own, kept[key] = profile(plain(column), use or "none", key in untyped, start)
                found.profiles[key] = found.profiles[key] + own if key in found.profiles else own
            for roles in (True, False):
                columns = {key: c for key, c in kept.items() if (key in order.roles) == roles}
                name = Table.stashed(f"{number}-{len(found.piece_rows)}", roles)
                stash.put(name, pa.record_batch(columns))
            found.piece_rows.append(len(batch))
    except (BadRow, InputError) as fault:
        found.fault = fault.with_traceback(None)
    return found


_Batches = Iterator[tuple[pa.RecordBatch, set[str]]]
"""With the keys of the columns that have no type of their own."""


def _batches(fragments: list[Fragment], order: ScanRequest, found: _Found) -> _Batches:
    for fragment in fragments:
        found.fragment_rows.append(0)
        columns = Columns.of(fragment)
        found.names |= {key: n for key, n in columns.names.items() if key not in found.names}
        found.indexes |= columns.indexes
        keys = [key for key in columns.stored if order.uses.get(key, order.others)]
        constants = {
            k: v for k, (_, v) in columns.constants.items() if order.uses.get(k, order.others)
        }
        untyped = {*constants, *([] if fragment.header.typed else keys)}
        for batch in fragment.read([columns.stored[key] for key in keys], found.notes):
            if not len(batch):
                continue
            found.headers.setdefault(frozenset(columns.names), fragment.name)
            found.fragment_rows[-1] += len(batch)
            batch = batch.rename_columns(keys) if keys else batch
            for key, value in constants.items():
                batch = batch.append_column(
                    key, pa.repeat(pa.scalar(value, pa.string()), len(batch))
                )
            yield batch, untyped


def _joined(batches: _Batches) -> _Batches:
    """Small files are profiled together, as each look at a column has a cost of its own."""
    held, held_untyped, size = list[pa.RecordBatch](), set[str](), 0

    def flush() -> _Batches:
        whole = pa.concat_batches(held) if len(held) > 1 else held[0]
        starts = range(0, len(whole), MOST_BATCH_ROWS)
        return ((whole.slice(start, MOST_BATCH_ROWS), held_untyped) for start in starts)

    for batch, untyped in batches:
        own = batch.get_total_buffer_size()
        if held and (
            size + own > BATCH_BYTES or (batch.schema, untyped) != (held[0].schema, held_untyped)
        ):
            yield from flush()
            held, size = [], 0
        held, held_untyped, size = [*held, batch], untyped, size + own
    if held:
        yield from flush()

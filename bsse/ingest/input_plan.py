"""The steps that training rows and later rows share: choose columns by header, then read them."""

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from threading import Lock
from typing import Any, TypeVar

from bsse.errors import InputError
from bsse.ingest import ambiguities
from bsse.ingest.kept import read_kept
from bsse.ingest.scan import Scan, ScanContext, ScanRequest
from bsse.ingest.source import ColumnLocation, Source
from bsse.io.inputs import Input
from bsse.io.matrix import Matrix
from bsse.io.splits import Splits
from bsse.io.table import ParsedTable
from bsse.io.view import View
from bsse.schema.columns.profile import Profile, Use
from bsse.schema.definition import Column, Decimal, KeptColumn, name_key

_RESULT_COLUMNS = "query_id", "rank", "id", "distance"

Value = TypeVar("Value")
Readers = Callable[[Input], ScanContext]
"""Chooses who reads an input, and where its rows are stored."""

# The keys of `InputPlan.tables` and `InputPlan.scans`, and the values of `ColumnLocation.in_meta`.
DATA = False
META = True


def in_memory(_: Input) -> ScanContext:
    return ScanContext()


@dataclass(eq=False)
class InputPlan:
    """The data and its `--meta` table, with what is to be read of each.

    A caller fills in `roles` and `uses` and calls `keep`, which all need only the headers. It then
    calls `scan`, after which the profiles and the rows are there.
    """

    data: Input
    meta: Input | None
    view: View = field(default_factory=View)
    roles: dict[ColumnLocation, Use] = field(default_factory=dict)  # id, label, targets and group
    uses: dict[ColumnLocation, Use | None] = field(default_factory=dict)  # any other columns
    others: Use | None = None  # the use of the data's columns that have been given none
    mark: Decimal | None = None  # the decimal mark that the user gave, or else a trained comma
    kept: dict[ColumnLocation, KeptColumn | None] = field(default_factory=dict)
    scans: dict[bool, Scan] = field(default_factory=dict)
    shared: "SharedScan | None" = None

    def __post_init__(self) -> None:
        self.tables: dict[bool, Splits] = {}  # in the order in which columns are looked for
        if self.meta:
            if not isinstance(self.meta.rows, Splits):
                raise InputError(
                    f"--meta must be a table with named columns, and {self.meta.rows.name} is not"
                )
            self.tables[META] = self.meta.rows.seen_through(
                View(missing=self.view.missing, id=self.view.id)
            )
        if isinstance(self.data.rows, Splits):
            self.tables[DATA] = self.data.rows.seen_through(self.view)
        elif self.view.map or self.view.source:
            option = "--source" if self.view.source else "--map"
            raise InputError(f"{option} needs named columns, and {self.data.rows.name} is an array")
        elif dtype := self.data.rows.non_numeric_dtype:
            raise InputError(
                f"{self.data.rows.name} holds {dtype} values; features are real numbers"
            )

    def possible_locations(self, name: str) -> list[ColumnLocation]:
        """Return where a column of this name would be in each table, whether or not it is."""
        return [ColumnLocation(in_meta, table.key(name)) for in_meta, table in self.tables.items()]

    def require(self, name: str, option: str, taken: Collection[str] = ()) -> ColumnLocation:
        """Find the column that `--option` names, in `--meta` first, or raise an error."""
        if not self.tables:
            raise InputError(
                f"An array has no column {name!r} for --{option}; pass a table with it as --meta"
            )
        having = (in_meta for in_meta, table in self.tables.items() if table.find(name) is not None)
        in_meta = next(having, next(iter(self.tables)))
        key = self.tables[in_meta].require(name, f" for --{option}", taken)
        return ColumnLocation(in_meta, key)

    def keep(self, names: Sequence[str], stored: Sequence[KeptColumn] = ()) -> None:
        """Ask for columns to keep: new ones by their `names`, and those `stored` in an index."""
        self.kept = {}
        for name in names:
            location = self.require(name, "keep")
            if name_key(name) in _RESULT_COLUMNS and location not in self.roles:
                raise InputError(
                    f"A kept column cannot be named {name!r}, as search writes one; rename it"
                )
            if self.roles.get(location, "none") == "none":  # Ids and answers are stored anyway.
                self.kept[location] = None
        for column in stored:
            if self.view.source and not any(t.find(column.name) for t in self.tables.values()):
                # Each source has its own columns, so this one is empty.
                self.kept[ColumnLocation(DATA, name_key(column.name))] = column
            else:
                self.kept[self.require(column.name, "keep")] = column

    def request(self, in_meta: bool) -> ScanRequest:
        uses = _of_table(self.uses | self.roles, in_meta)
        roles = frozenset(_of_table(self.roles, in_meta))
        return ScanRequest(uses, None if in_meta else self.others, roles)

    def scan(self, readers: Readers) -> list[str]:
        """Read the tables, and return their warnings."""
        shared = self.shared or SharedScan([self])
        for in_meta in self.tables:
            scanned = shared.scan(in_meta, partial(readers, self._input(in_meta)))
            self.scans[in_meta] = scanned.only(self.request(in_meta))
        rows = self.rows
        if (meta := self.meta_rows) and meta.n_rows != rows.n_rows:
            raise InputError(
                f"{meta.name} has {meta.n_rows:,} rows and {rows.name} has {rows.n_rows:,}; "
                "--meta needs one row for each, in the same order"
            )
        matrix = rows if isinstance(rows, Matrix) else None
        parts = [matrix, self.data, self.meta, *self.scans.values()]
        return [warning for part in parts if part for warning in part.warnings]

    @property
    def rows(self) -> ParsedTable | Matrix:
        """The rows of the data, once they have been scanned."""
        rows = self.data.rows
        return rows if isinstance(rows, Matrix) else self.scans[DATA].table

    @property
    def meta_rows(self) -> ParsedTable | None:
        return self.scans[META].table if META in self.scans else None

    def profile(self, location: ColumnLocation) -> Profile | None:
        """Return a column's profile, or None if no file with rows has the column."""
        return self.scans[location.in_meta].profiles.get(location.key)

    def check_headers(self, features: list[str]) -> list[str]:
        """Return the warnings of `Scan.check_headers` for both tables."""
        return [
            warning
            for in_meta, scanned in self.scans.items()
            for warning in scanned.check_headers([] if in_meta else features)
        ]

    def decimal_mark(
        self,
        columns: Sequence[tuple[str, Column]],
        targets: list[ColumnLocation],
        trained: Decimal | None,
    ) -> Decimal | None:
        """Return the one decimal mark of the numeric features and the targets."""
        numeric = [ColumnLocation(DATA, key) for key, column in columns if column.kind == "number"]
        profiled = dict.fromkeys(filter(self.profile, numeric + targets))
        mark = trained
        for in_meta, scanned in sorted(self.scans.items()):
            mark = ambiguities.decimal_mark(scanned, list(_of_table(profiled, in_meta)), mark)
        return mark

    def with_kept(self, source: Source, readers: Readers, decimal: Decimal | None) -> Source:
        """Read the kept columns, and add them to `source`. `decimal` is the user's own mark."""
        if self.shared and self is not self.shared.plans[0]:
            return source  # The first aspect stores them for all.
        parts = []
        for in_meta, table in self.tables.items():
            wanted = _of_table(self.kept, in_meta)
            if wanted and source.n_rows:
                reader = readers(self._input(in_meta))
                parts.append(read_kept(table, in_meta, wanted, reader, decimal, source.decimal))
        if not parts:
            return source
        inferred = tuple(column for part in parts for _, column in part.columns)
        schema = source.schema.model_copy(update={"kept": source.schema.kept or inferred})
        warnings = source.warnings + [warning for part in parts for warning in part.warnings]
        return replace(source, schema=schema, kept=tuple(parts), warnings=warnings)

    def _input(self, in_meta: bool) -> Input:
        return self.meta if self.meta and in_meta else self.data


class SharedScan:
    """One reading of an input for several aspects' plans, which may ask for it from any thread."""

    def __init__(self, plans: list[InputPlan]) -> None:
        self.plans = plans
        self._results: dict[object, Any] = {}
        self._lock = Lock()

    @classmethod
    def join(cls, plans: list[InputPlan]) -> None:
        shared = cls(plans)
        for plan in plans:
            plan.shared = shared

    def once(self, key: object, read: Callable[[], Value]) -> Value:
        """The first to ask for `key` reads, and the others wait for its result."""
        with self._lock:
            if key not in self._results:
                self._results[key] = read()
            return self._results[key]

    def scan(self, in_meta: bool, reader: Callable[[], ScanContext]) -> Scan:
        """Read all the columns that any plan wants of one table."""
        request = ScanRequest.united([plan.request(in_meta) for plan in self.plans])
        table = self.plans[0].tables[in_meta]
        mark = next((plan.mark for plan in self.plans if plan.mark), None)
        return self.once(
            in_meta, lambda: ambiguities.scan_and_recheck(table, request, reader(), mark)
        )


def _of_table(by_location: Mapping[ColumnLocation, Value], in_meta: bool) -> dict[str, Value]:
    """Select the entries of one table, by the keys of its columns."""
    return {at.key: value for at, value in by_location.items() if at.in_meta == in_meta}

"""An input and its --meta on their way to a source: first their headers, then their rows."""

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from bsse.errors import InputError
from bsse.ingest import ambiguities
from bsse.ingest.kept import read_kept
from bsse.ingest.scan import Reader, Scan, ScanRequest
from bsse.ingest.source import ColumnLocation, Source
from bsse.io.inputs import Input
from bsse.io.matrix import Matrix
from bsse.io.splits import Splits
from bsse.schema.columns.profile import Profile, Use
from bsse.schema.definition import Column, Decimal, KeptColumn, name_key

_RESULT_COLUMNS = "query_id", "rank", "id", "distance"

Readers = Callable[[Input], Reader]


def in_memory(_: Input) -> Reader:
    return Reader()


@dataclass
class InputPlan:
    """The data and its --meta, with what will be read of each."""

    data: Input
    meta: Input | None
    roles: dict[ColumnLocation, Use] = field(default_factory=dict)
    uses: dict[ColumnLocation, Use | None] = field(default_factory=dict)
    kept: dict[ColumnLocation, KeptColumn | None] = field(default_factory=dict)
    scans: dict[bool, Scan] = field(default_factory=dict)

    def __post_init__(self) -> None:
        self.tables: dict[bool, Splits] = {}  # in the order in which roles are looked for
        if self.meta:
            if not isinstance(beside := self.meta.rows, Splits):
                raise InputError(
                    f"--meta must be a table with named columns, and {beside.name} is not"
                )
            self.tables[True] = beside
        if isinstance(self.data.rows, Splits):
            self.tables[False] = self.data.rows
        elif unreal := self.data.rows.unreal:
            raise InputError(
                f"{self.data.rows.name} holds {unreal} values; features are real numbers"
            )

    def homes(self, name: str) -> list[ColumnLocation]:
        """Wherever a column of that name may be."""
        return [ColumnLocation(in_meta, table.key(name)) for in_meta, table in self.tables.items()]

    def require(self, name: str, option: str, taken: Collection[str] = ()) -> ColumnLocation:
        if not self.tables:
            raise InputError(
                f"An array has no column {name!r} for --{option}; pass a table with it as --meta"
            )
        having = (in_meta for in_meta, table in self.tables.items() if table.find(name) is not None)
        in_meta = next(having, next(iter(self.tables)))
        return ColumnLocation(
            in_meta, self.tables[in_meta].require(name, f" for --{option}", taken)
        )

    def keep(self, names: Sequence[str], known: Sequence[KeptColumn] = ()) -> None:
        """Ask for columns to keep: new ones by name, or as an index has them."""
        for name in names:
            if name_key(name) in _RESULT_COLUMNS and self.require(name, "keep") not in self.roles:
                raise InputError(
                    f"A kept column cannot be named {name!r}, as search writes one; rename it"
                )
        homes = (self.require(name, "keep") for name in names)
        self.kept = {home: None for home in homes if self.roles.get(home, "none") == "none"}
        self.kept |= {self.require(column.name, "keep"): column for column in known}

    def with_kept(self, source: Source, readers: Readers, decimal: Decimal | None) -> Source:
        def mark(found: Scan, keys: Sequence[str]) -> Decimal | None:
            return decimal or ambiguities.decimal_mark(found, list(keys), source.decimal)

        parts = [
            read_kept(
                table,
                in_meta,
                own,
                readers(self.meta if self.meta and in_meta else self.data),
                mark,
            )
            for in_meta, table in self.tables.items()
            if source.n_rows
            and (own := {h.key: c for h, c in self.kept.items() if h.in_meta == in_meta})
        ]
        columns = source.schema.kept or tuple(column for own in parts for _, column in own.columns)
        schema = source.schema.model_copy(update={"kept": columns})
        return replace(source, schema=schema, kept=tuple(parts)) if parts else source

    def scan(self, readers: Readers, others: Use | None, mark: Decimal | None) -> list[str]:
        """Read the tables, and give their warnings."""
        for in_meta, table in self.tables.items():
            uses = {
                h.key: use for h, use in (self.uses | self.roles).items() if h.in_meta == in_meta
            }
            roles = frozenset(home.key for home in self.roles if home.in_meta == in_meta)
            order = ScanRequest(uses, None if in_meta else others, roles)
            reader = readers(self.meta if self.meta and in_meta else self.data)
            self.scans[in_meta] = ambiguities.scan_surely(table, order, reader, mark)
        rows, beside = self.source_rows()
        if beside and beside.n_rows != rows.n_rows:
            raise InputError(
                f"{beside.name} has {beside.n_rows:,} rows and {rows.name} has {rows.n_rows:,}; "
                "--meta needs one row for each, in the same order"
            )
        of_arrays = rows.warnings if isinstance(rows, Matrix) else []
        parts = [self.data, self.meta, *self.scans.values()]
        return of_arrays + [warning for part in parts if part for warning in part.warnings]

    def source_rows(self) -> tuple[Any, Any]:
        tables = {in_meta: found.table for in_meta, found in self.scans.items()}
        return tables.get(False, self.data.rows), tables.get(True)

    def profile(self, home: ColumnLocation) -> Profile | None:
        return self.scans[home.in_meta].profiles.get(home.key)

    def gaps(self, keys: list[str]) -> list[str]:
        return [
            w for in_meta, found in self.scans.items() for w in found.gaps([] if in_meta else keys)
        ]

    def mark(
        self,
        columns: Sequence[tuple[str, Column]],
        targets: list[ColumnLocation],
        trained: Decimal | None,
    ) -> Decimal | None:
        """The one decimal mark of the numeric features and the targets."""
        numeric = [
            ColumnLocation(False, key) for key, column in columns if column.kind == "number"
        ] + targets
        for in_meta, found in sorted(self.scans.items()):
            keys = [home.key for home in numeric if home.in_meta == in_meta and self.profile(home)]
            trained = ambiguities.decimal_mark(found, keys, trained)
        return trained

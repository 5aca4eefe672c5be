"""Reading queries and appended rows, which must follow the schema that an index has stored."""

from collections.abc import Collection, Sequence
from typing import Any

from bsse.errors import InputError
from bsse.ingest import ambiguities, mappings
from bsse.ingest.input_plan import DATA, InputPlan, Readers, in_memory
from bsse.ingest.scan import Scan
from bsse.ingest.source import ColumnLocation, Source
from bsse.io.inputs import Input
from bsse.io.splits import Splits, quoted_names
from bsse.io.view import Mapping, View
from bsse.schema.columns.profile import Profile, Use
from bsse.schema.definition import Column, Decimal, Schema
from bsse.settings import ReadSettings, check

# Only these kinds need a profile here, for the decimal mark and for the order of day and month.
_USE_BY_KIND: dict[str, Use] = {"number": "number", "date": "date"}
_ADVICE = "if they have other names there, give --map OURS=THEIRS"


class RowsUnderSchema:
    """Rows to read under a stored schema. Their headers are checked before anything is parsed.

    Args:
        decimal: The decimal mark, if the user gave one.
        map: Any `--map` that the user gave, which goes before the one that the schema has.
        first_row: For rows that are added to an index, the number of the first. None for queries.
        answers: Whether to read the label or the targets. They are null where they are absent.
        ignored: Columns that the index leaves out on purpose, so that no warning names them.
        keep: For rows that start an index under another's model, the columns to keep. Such rows
            also decide the types of the index's ids and labels. None for all other rows.
        are_stored: Whether an index stored the rows. They must then have all of the columns.
    """

    def __init__(
        self,
        data: Input,
        schema: Schema,
        meta: Input | None = None,
        *,
        decimal: Decimal | None = None,
        map: Any = None,
        first_row: int | None = None,
        answers: bool = True,
        ignored: Collection[str] = (),
        keep: Sequence[str] | None = None,
        are_stored: bool = False,
    ) -> None:
        self._schema = schema
        self._decimal = decimal
        self._first_row = first_row or 0
        self._are_added = first_row is not None
        self._start_an_index = keep is not None
        self._ignored = ignored
        kept = [*(column.name for column in schema.kept), *(keep or ())]
        self._not_features = [*schema.roles, *ignored, *kept]
        self._known_names = [*(column.name for column in schema.columns), *self._not_features]
        self._warnings: list[str] = []
        # Another list of records has its own columns, as has another source.
        self._may_lack = (
            bool(schema.source)
            if self._are_added
            else (schema.records or schema.retrieval) and not are_stored
        )
        self.plan = InputPlan(data, meta, self._view(data, map, self._are_added or are_stored))
        self.plan.mark = decimal or ("," if schema.decimal == "," else None)
        self._roles = self._plan_roles(answers)
        if self._are_added:
            self.plan.keep(keep or (), schema.kept)
        self._feature_keys: list[str] = []
        self._by_position = False
        rows = self.plan.tables.get(DATA) or data.rows
        if isinstance(rows, Splits):
            self._match_features(rows)
        if schema.sketch and (self._by_position or not self._feature_keys):
            names = quoted_names([column.name for column in schema.columns])
            raise InputError(
                f"This index reads text, so {rows.name} must be a table with the columns {names}"
            )
        if (
            not isinstance(rows, Splits)
            and rows.width != schema.width
            and (rows.n_rows or rows.width)
        ):
            raise self._wrong_width(rows.width)

    def read(self, readers: Readers = in_memory) -> Source:
        plan = self.plan
        schema = self._schema
        warnings = self._warnings + plan.scan(readers)
        columns = self._feature_columns() if self._feature_keys and plan.rows.n_rows else []
        warnings += plan.check_headers(
            [key for key, column in columns if column.name != schema.source]
        )
        locations = {name: location for name in self._roles if (location := self._locate(name))}
        if id_location := locations.get(schema.id_column or ""):
            plan.scans[id_location.in_meta].require_scalar(id_location.key)
        if self._are_added:
            warnings += self._unused_columns() + self._changed_codes(columns)
            if self._start_an_index:
                schema = self._with_own_types(locations, warnings)
        elif not id_location or schema.id_type == "int64":
            # A query's id only labels its answers, so it need not be of the index's type.
            profile = (id_location and plan.profile(id_location)) or Profile()
            schema = schema.model_copy(update={"id_type": profile.keys.id_type})
        targets = [locations[name] for name in schema.targets if name in locations]
        decimal = self._decimal or plan.decimal_mark(columns, targets, schema.decimal)
        source = Source(
            schema,
            plan.rows,
            plan.meta_rows,
            columns,
            locations,
            decimal,
            warnings,
            self._first_row,
        )
        return plan.with_kept(source, readers, self._decimal)

    def _view(self, data: Input, map: Any, are_ours: bool) -> View:
        schema = self._schema
        given = check(ReadSettings, {"map": map}).map if map else ()
        in_force = tuple(Mapping(*sides) for sides in given)
        if isinstance(table := data.rows, Splits):
            in_force, self._warnings = mappings.for_later_rows(
                given, schema.map, list(dict.fromkeys(self._known_names)), table, are_ours
            )
            self._not_features += mappings.joined_parts(schema.map, table)
        source = schema.source if self._are_added else None
        return View(in_force, schema.missing, source, schema.id_column)

    def _plan_roles(self, answers: bool) -> dict[str, Use]:
        """Ask for the id and, with `answers`, the label or targets. Returns their uses by name."""
        plan = self.plan
        schema = self._schema
        roles: dict[str, Use] = dict.fromkeys(schema.targets, "number") if answers else {}
        if schema.id_column:
            roles[schema.id_column] = "id"
            if self._are_added:
                plan.require(schema.id_column, "id", self._known_names)
        if schema.label and answers:
            roles[schema.label] = "label"
        for name, use in roles.items():
            plan.roles |= dict.fromkeys(plan.possible_locations(name), use)
        return roles

    def _match_features(self, table: Splits) -> None:
        """Find the features by name, or by position if either side has no names."""
        schema = self._schema
        if schema.named and table.named:
            self._feature_keys = self._find_by_name(table)
        else:
            others = {*map(table.key, (*schema.roles, *self._ignored, "id")), *table.incidental}
            self._feature_keys = [key for key in table.first.names if key not in others]
            self._by_position = not schema.named or len(self._feature_keys) != len(schema.columns)
            if not self._feature_keys:
                raise self._wrong_width(0)
        for position, key in enumerate(self._feature_keys):
            use: Use = "guess"
            if not self._by_position:
                use = _USE_BY_KIND.get(schema.columns[position].kind, "none")
            self.plan.uses[ColumnLocation(DATA, key)] = use

    def _find_by_name(self, table: Splits) -> list[str]:
        """Return the key of each feature. One that the table may lack is read as empty."""
        schema = self._schema
        names = [column.name for column in schema.columns]
        keys = {name: table.find(name) for name in names}
        compared = [name for name in names if name != schema.source]
        lacked = [name for name in compared if keys[name] is None]
        if lacked and not self._may_lack:
            table.require(lacked[0], ", which is a feature", self._known_names)
        if lacked == compared:
            raise InputError(
                f"None of the index's columns ({quoted_names(compared)}) is in {table.name}, "
                f"which has {quoted_names([*table.first.names.values()]) or 'none'}; {_ADVICE}"
            )
        if lacked and not schema.retrieval:  # A query seldom has all that a document has.
            known = {*map(table.key, self._known_names), *table.incidental}
            ignored = [name for key, name in table.first.names.items() if key not in known]
            self._warnings.append(lacked_warning(lacked, table.name, ignored))
        return [table.key(name) if key is None else key for name, key in keys.items()]

    def _feature_columns(self) -> list[tuple[str, Column]]:
        """Pair the key of each feature with the way to read it."""
        scanned = self.plan.scans[DATA]
        schema = self._schema
        keys = self._feature_keys
        if not self._by_position:
            return [
                (key, _with_date_order(scanned, key, column, schema.records))
                for key, column in zip(keys, schema.columns, strict=True)
            ]
        lists = [key for key in keys if scanned.profiles.get(key, Profile()).holds_lists]
        if len(lists) == 1:
            return [(lists[0], Column(name=lists[0], kind="list", length=schema.width))]
        if len(keys) != schema.width:
            raise self._wrong_width(len(keys))
        return [(key, Column(name=key, kind="number")) for key in keys]

    def _locate(self, name: str) -> ColumnLocation | None:
        """Find a role's column. In queries, a column without any value counts as absent."""
        for location in self.plan.possible_locations(name):
            profile = self.plan.profile(location)
            if profile and (profile.n_filled or self._are_added):
                return location
        return None

    def _with_own_types(self, locations: dict[str, ColumnLocation], warnings: list[str]) -> Schema:
        """Return the schema with the types that these rows' ids and labels have."""
        schema = self._schema
        scans = self.plan.scans
        changes: dict[str, Any] = {"id_type": "int64"}
        if location := locations.get(schema.id_column or ""):
            changes["id_type"] = scans[location.in_meta].profiles[location.key].keys.id_type
        if location := locations.get(schema.label or ""):
            kind, is_list = ambiguities.label_type(scans[location.in_meta], location.key, warnings)
            changes |= {"label_type": kind, "label_is_list": is_list}
        return schema.model_copy(update=changes)

    def _unused_columns(self) -> list[str]:
        """Return a warning if the data has columns that the index knows nothing of."""
        if not (scanned := self.plan.scans.get(DATA)):
            return []
        not_features = map(self.plan.tables[DATA].key, self._not_features)
        used = {*not_features, *self._feature_keys, *scanned.indexes}
        names = [name for key, name in scanned.table.names.items() if key not in used]
        if not names:
            return []
        return [
            f"The index has no use for the column(s) {quoted_names(names)}; "
            "only a rebuild takes them in"
        ]

    def _changed_codes(self, columns: list[tuple[str, Column]]) -> list[str]:
        """Return a warning for each column with codes that the index stores only as numbers."""
        if self._schema.sketch:
            return []
        # A column that is kept as floats has a warning of its own.
        kept = (column.name for column in self._schema.kept if column.type.startswith("float"))
        exempt = {*self._schema.verbatim, *kept}
        return [
            f"The index holds column {column.name!r} as numbers, so --merged and --show give a "
            "code such as 03909 without its first character; a rebuild keeps it as written"
            for key, column in columns
            if column.kind == "number"
            and column.name not in exempt
            and self.plan.scans[DATA].profiles.get(key, Profile()).n_batches_with_code
        ]

    def _wrong_width(self, width: int) -> InputError:
        hint = "; pass a table with named columns" if self._schema.named else ""
        return InputError(
            f"Wrong width: {width} features in {self.plan.data.rows.name}, but the index was "
            f"built on {self._schema.width}{hint}"
        )


def lacked_warning(lacked: list[str], table: str, ignored: list[str]) -> str:
    """`ignored` are the table's columns that the index does not know, which may be misspelt."""
    unknown = f", and the index has no {quoted_names(ignored)}" if ignored else ""
    return (
        f"The column(s) {quoted_names(lacked)} are not in {table} and count as empty{unknown}; "
        f"{_ADVICE}"
    )


def _with_date_order(scanned: Scan, key: str, column: Column, lenient: bool) -> Column:
    """Give a date column the order of day and month that these rows show, or else its own.

    If `lenient`, an order that nothing settles is month first, and no error.
    """
    if column.kind != "date":
        return column
    trained = bool(column.day_first) if lenient else column.day_first
    day_first = ambiguities.day_first(scanned, key, trained) if key in scanned.profiles else None
    return column.model_copy(update={"day_first": day_first})

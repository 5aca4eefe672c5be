"""Queries and appended rows, which follow a stored schema."""

from collections.abc import Collection, Sequence
from typing import Any

from bsse.errors import InputError
from bsse.ingest import ambiguities
from bsse.ingest.input_plan import InputPlan, Readers, in_memory
from bsse.ingest.scan import Scan
from bsse.ingest.source import ColumnLocation, Source
from bsse.io.inputs import Input
from bsse.io.splits import Splits, listed
from bsse.schema.columns.profile import Profile, Use
from bsse.schema.definition import Column, Decimal, Schema

_USES: dict[str, Use] = {"number": "number", "date": "date"}


class RowsUnderSchema:
    """Rows to read under a stored schema. Labels and targets are null where absent."""

    def __init__(
        self,
        data: Input,
        schema: Schema,
        meta: Input | None = None,
        *,
        decimal: Decimal | None = None,
        first_row: int | None = None,
        answers: bool = True,
        ignored: Collection[str] = (),
        keep: Sequence[str] | None = None,
    ) -> None:
        """With `first_row` they are added to an index, and otherwise they are queries.

        With `keep` they start an index, and so decide the types of its ids and labels.
        """
        self.opening = opening = InputPlan(data, meta)
        self._schema, self._decimal, self._first_row = schema, decimal, first_row
        self._ignored, self._is_first = (
            [*ignored, *(own.name for own in schema.kept), *(keep or ())],
            keep is not None,
        )
        self._unread = ignored
        self._taken = [*(own.name for own in schema.columns), *schema.roles, *self._ignored]
        self._roles: dict[str, Use] = dict.fromkeys(schema.targets * answers, "number")
        if schema.id_column:
            self._roles[schema.id_column] = "id"
            if first_row is not None:
                opening.require(schema.id_column, "id", self._taken)
        if schema.label and answers:
            self._roles[schema.label] = "label"
        opening.roles = {h: use for name, use in self._roles.items() for h in opening.homes(name)}
        if first_row is not None:
            opening.keep(keep or (), schema.kept)
        self._keys: list[str] = []
        self._by_position = False
        if isinstance(rows := data.rows, Splits):
            self._match(rows)
        if schema.sketch and (self._by_position or not self._keys):
            names = listed([column.name for column in schema.columns])
            raise InputError(
                f"This index reads text, so {rows.name} must be a table with the columns {names}"
            )
        if isinstance(rows, Splits):
            return
        if rows.width != schema.width and (rows.n_rows or rows.width):
            raise self._wrong_width(rows.width)

    def read(self, readers: Readers = in_memory) -> Source:
        opening, schema = self.opening, self._schema
        comma: Decimal | None = "," if schema.decimal == "," else None
        warnings = opening.scan(readers, None, self._decimal or comma)
        rows, beside = opening.source_rows()
        columns = self._columns() if self._keys and rows.n_rows else []
        warnings += opening.gaps([key for key, _ in columns])
        homes = {name: home for name in self._roles if (home := self._home(name))}
        if home := homes.get(schema.id_column or ""):
            ambiguities.require_scalar(opening.scans[home.in_meta], home.key)
        if self._first_row is not None:
            warnings += self._unused()
            schema = self._retyped(homes, warnings) if self._is_first else schema
        elif not home or schema.id_type == "int64":
            # A query's id only labels its answers, so it need not be of the index's type.
            found = (home and opening.profile(home)) or Profile()
            schema = schema.model_copy(update={"id_type": found.keys.id_type})
        targets = [homes[name] for name in schema.targets if name in homes]
        decimal = self._decimal or opening.mark(columns, targets, schema.decimal)
        source = Source(
            schema, rows, beside, columns, homes, decimal, warnings, self._first_row or 0
        )
        return opening.with_kept(source, readers, self._decimal)

    def _retyped(self, homes: dict[str, ColumnLocation], warnings: list[str]) -> Schema:
        schema, scans, changes = self._schema, self.opening.scans, dict[str, Any](id_type="int64")
        if home := homes.get(schema.id_column or ""):
            changes["id_type"] = scans[home.in_meta].profiles[home.key].keys.id_type
        if home := homes.get(schema.label or ""):
            kind, is_list = ambiguities.label_type(scans[home.in_meta], home.key, warnings)
            changes |= {"label_type": kind, "label_is_list": is_list}
        return schema.model_copy(update=changes)

    def _match(self, table: Splits) -> None:
        """Find the features by name, or by position if either side has no names."""
        schema = self._schema
        if schema.named and table.named:
            names = [column.name for column in schema.columns]
            self._keys = [
                table.require(name, ", which is a feature", self._taken) for name in names
            ]
        else:
            others = {
                table.key(name) for name in (*schema.roles, *self._unread, "id")
            } | table.incidental
            self._keys = [key for key in table.first.names if key not in others]
            self._by_position = not schema.named or len(self._keys) != len(schema.columns)
            if not self._keys:
                raise self._wrong_width(0)
        kinds = (_USES.get(column.kind, "none") for column in schema.columns)
        uses: list[Use] = ["guess"] * len(self._keys) if self._by_position else list(kinds)
        self.opening.uses = {
            ColumnLocation(False, k): use for k, use in zip(self._keys, uses, strict=True)
        }

    def _columns(self) -> list[tuple[str, Column]]:
        found, schema = self.opening.scans[False], self._schema
        if not self._by_position:
            return [
                (
                    key,
                    _dated(found, key, column, schema.records) if column.kind == "date" else column,
                )
                for key, column in zip(self._keys, schema.columns, strict=True)
            ]
        lists = [key for key in self._keys if found.profiles.get(key, Profile()).holds_lists]
        if len(lists) == 1:
            return [(lists[0], Column(name=lists[0], kind="list", length=schema.width))]
        if len(self._keys) != schema.width:
            raise self._wrong_width(len(self._keys))
        return [(key, Column(name=key, kind="number")) for key in self._keys]

    def _home(self, name: str) -> ColumnLocation | None:
        """Queries may have an empty column where they have no ids or no answers."""
        for home in self.opening.homes(name):
            found = self.opening.profile(home)
            if found and (found.n_filled or self._first_row is not None):
                return home
        return None

    def _unused(self) -> list[str]:
        if not (found := self.opening.scans.get(False)):
            return []
        known = map(self.opening.tables[False].key, (*self._schema.roles, *self._ignored))
        used = {*known, *self._keys, *found.indexes}
        names = [name for key, name in found.table.names.items() if key not in used]
        note = (
            f"The index has no use for the column(s) {listed(names)}; only a rebuild takes them in"
        )
        return [note] if names else []

    def _wrong_width(self, width: int) -> InputError:
        hint = "; pass a table with named columns" if self._schema.named else ""
        return InputError(
            f"Wrong width: {width} features in {self.opening.data.rows.name}, but the index was "
            f"built on {self._schema.width}{hint}"
        )


def _dated(found: Scan, key: str, column: Column, lenient: bool) -> Column:
    trained = bool(column.day_first) if lenient else column.day_first
    order = ambiguities.day_first(found, key, trained) if key in found.profiles else None
    return column.model_copy(update={"day_first": order})

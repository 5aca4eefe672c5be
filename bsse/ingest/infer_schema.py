"""Training rows, which decide the schema. Names are checked before anything is parsed."""

from collections.abc import Callable, Sequence
from typing import Any, Literal

from bsse.errors import InputError
from bsse.ingest import ambiguities
from bsse.ingest.infer_kinds import Kinds
from bsse.ingest.input_plan import InputPlan, Readers, in_memory
from bsse.ingest.source import ColumnLocation, Source
from bsse.io.inputs import Input
from bsse.io.matrix import Matrix
from bsse.schema.columns.profile import Profile, Use
from bsse.schema.definition import MAX_FEATURES, Column, Decimal, Schema, name_key

TEXT_BITS = 1024
"""The default for records with free text, which need more bits than measurements do."""
_CLASS_SKETCH = 512  # Where text feeds a learner, this many features.
_SHORTEST_SKETCH = 256
RESERVED = ("row", "id", "code", "group", "query_id")


class TrainingRows:
    """Rows whose columns' meaning is yet to be decided."""

    def __init__(
        self,
        data: Input,
        meta: Input | None = None,
        *,
        id: str | None = None,
        label: str | None = None,
        target: Sequence[str] = (),
        group: str | None = None,
        ignore: Sequence[str] = (),
        category: Sequence[str] = (),
        text: Sequence[str] = (),
        keep: Sequence[str] = (),
        bits: int | None = None,
        decimal: Decimal | None = None,
    ) -> None:
        self.opening = opening = InputPlan(data, meta)
        self._decimal, self._bits = decimal, bits
        roles = [name for name in (id, label, *target, group) if name]
        self._id, self._label, self._group = (
            opening.require(name, option, roles) if name else None
            for name, option in ((id, "id"), (label, "label"), (group, "group"))
        )
        self._targets = [opening.require(name, "target", roles) for name in target]
        outputs = {name: opening.require(name, "") for name in (label, *target) if name}
        for name in outputs:
            if name_key(name) in RESERVED:
                raise InputError(
                    f"A label or target cannot be named {self._spelt(outputs[name], name)!r}, "
                    "since bsse writes a column of that name; rename it"
                )
        if len(set(self._targets)) < len(target):
            twice = next(
                n
                for n, home in zip(target, self._targets, strict=True)
                if self._targets.count(home) > 1
            )
            raise InputError(f"Column {twice!r} is given twice as a label or target")
        # Where one column has two roles, the later use serves both.
        asked: list[tuple[ColumnLocation | None, Use]] = [(self._group, "none")]
        asked += [(home, "number") for home in self._targets]
        asked += [(self._id, "id"), (self._label, "label")]
        opening.roles = {home: use for home, use in asked if home}
        opening.keep(keep)
        for name in ignore:
            opening.require(name, "ignore", roles)
        self._taken = taken = [*roles, *ignore]
        opening.uses = {home: None for name in taken for home in opening.homes(name)}
        self._asked: dict[str, Literal["text", "category"]] = {}
        for name in category:
            self._ask(name, "category")
        for name in text:
            self._ask(name, "text")

    def read(
        self, readers: Readers = in_memory, are_entities: Callable[[Source], bool] | None = None
    ) -> Source:
        """If the rows may be records, `are_entities` sees them as such and has the last word."""
        return self.opening.with_kept(self._read(readers, are_entities), readers, self._decimal)

    def _read(self, readers: Readers, are_entities: Callable[[Source], bool] | None) -> Source:
        opening = self.opening
        warnings = opening.scan(readers, "guess", self._decimal)
        rows, _ = opening.source_rows()
        if not rows.n_rows:
            raise InputError(f"There are no rows in {rows.name}")
        for home in opening.roles:  # Only a file without rows may have had it.
            opening.scans[home.in_meta].profiles.setdefault(home.key, Profile())
        fields = self._role_fields(warnings)
        if isinstance(rows, Matrix):
            whole = Column(name="x", kind="list", length=rows.width)
            return self._source([], [whole], warnings, **fields, named=False, dtype=rows.dtype)
        found = opening.scans[False]
        keys = [key for key in found.profiles if ColumnLocation(False, key) not in opening.roles]
        warnings += opening.gaps([key for key in keys if key not in found.indexes])
        kinds = Kinds(found, keys, self._asked, has_id=self._id is not None)
        if are_entities and kinds.may_be_records:
            source = self._table_source(kinds, True, [*warnings], fields)
            if are_entities(source):
                return source
        return self._table_source(kinds, False, warnings, fields)

    def _table_source(
        self, kinds: Kinds, records: bool, warnings: list[str], roles: dict[str, Any]
    ) -> Source:
        found, keyed = kinds.found, kinds.columns(records, warnings)
        columns = [column for _, column in keyed]
        wide = not records and any(_needs_float64(found.profiles[k], own) for k, own in keyed)
        fields = roles | {"dtype": "float64" if wide else "float32", "records": records}
        if records or any(column.kind == "text" for column in columns):
            bits = self._bits or TEXT_BITS * kinds.has_free_text
            sketch = max(bits, _SHORTEST_SKETCH) if records else _CLASS_SKETCH
            fields |= {"sketch": sketch * bool(columns), "free_text": kinds.has_free_text}
        if not self.opening.tables[False].named:
            warnings.append(f"{found.table.name} has no header, so its columns are numbered from 0")
            fields["named"] = any(column.kind != "number" for column in columns)
        return self._source(keyed, columns, warnings, **fields)

    def _source(
        self,
        keyed: list[tuple[str, Column]],
        columns: list[Column],
        warnings: list[str],
        **fields: Any,
    ) -> Source:
        rows, beside = self.opening.source_rows()
        _check_width(rows.name, sum(column.width for column in columns) + fields.get("sketch", 0))
        decimal = self._decimal or self.opening.mark(keyed, self._targets, None)
        schema = Schema(columns=tuple(columns), decimal=decimal, **fields)
        homes = {self._name(home): home for home in self.opening.roles}
        return Source(schema, rows, beside, keyed, homes, decimal, warnings)

    def _ask(self, name: str, kind: Literal["text", "category"]) -> None:
        table = self.opening.tables.get(False)
        if table is None:
            raise InputError(f"An array has no column {name!r} for --{kind}")
        key = table.require(name, f" for --{kind}", self._taken)
        if self._asked.setdefault(key, kind) != kind:
            raise InputError(f"Column {name!r} is in both --text and --category; choose one")
        if self.opening.uses.get(ColumnLocation(False, key), kind) is None:
            raise InputError(f"Column {name!r} is no feature here, so leave it out of --{kind}")
        self.opening.uses[ColumnLocation(False, key)] = "category" if kind == "category" else "none"

    def _spelt(self, home: ColumnLocation, given: str) -> str:
        return self.opening.tables[home.in_meta].first.names.get(home.key, given)

    def _name(self, home: ColumnLocation) -> str:
        return self.opening.scans[home.in_meta].table.names[home.key]

    def _role_fields(self, warnings: list[str]) -> dict[str, Any]:
        """The schema's fields for the columns that are no features, spelt as the table has them."""
        scans = self.opening.scans
        fields: dict[str, Any] = {"targets": [self._name(home) for home in self._targets]}
        for single in filter(None, (self._id, self._group)):
            ambiguities.require_scalar(scans[single.in_meta], single.key)
        if home := self._id:
            id_type = scans[home.in_meta].profiles[home.key].keys.id_type
            fields |= {"id_column": self._name(home), "id_type": id_type}
        if self._group:
            fields["group"] = self._name(self._group)
        if home := self._label:
            kind, is_list = ambiguities.label_type(scans[home.in_meta], home.key, warnings)
            fields |= {"label": self._name(home), "label_type": kind, "label_is_list": is_list}
        return fields


def _needs_float64(found: Profile, column: Column) -> bool:
    by_kind = {"number": found.numbers, "date": found.dates, "list": found.vectors}
    return getattr(by_kind.get(column.kind), "float64", False)


def _check_width(name: str, width: int) -> None:
    if not width:
        raise InputError(f"No column of {name} is left to be a feature")
    if width > MAX_FEATURES:
        raise InputError(f"There are {width:,} features in {name}; the limit is {MAX_FEATURES:,}")

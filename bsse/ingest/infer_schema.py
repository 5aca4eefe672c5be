"""Reading the training rows, from which the schema of an index is inferred."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

from bsse.errors import InputError
from bsse.ingest import ambiguities, mappings
from bsse.ingest.infer_forms import with_forms
from bsse.ingest.infer_kinds import ForcedKind, KindInference
from bsse.ingest.input_plan import DATA, InputPlan, Readers, in_memory
from bsse.ingest.source import ColumnLocation, Source
from bsse.io.inputs import Input
from bsse.io.matrix import Matrix
from bsse.io.splits import Splits
from bsse.io.view import Mapping, View
from bsse.schema.columns.profile import Profile, Use
from bsse.schema.definition import MAX_FEATURES, Column, Decimal, Schema, name_key
from bsse.settings import AskedTask, ColumnMap
from bsse.text.fields import Rule
from bsse.text.folding import LATEST_FOLDING

TEXT_BITS = 1024
"""The default for records with free text, which need more bits than measurements do."""
RESERVED = ("row", "id", "code", "group", "query_id")
"""Columns that bsse writes beside a label or a target, which therefore cannot have these names."""

# The features that text becomes where a learner reads it. More lose less, and learn more slowly.
_LEARNER_SKETCH_WIDTH = 1024
# Records get a sketch as wide as their code, and at least this wide, as a narrow one is noisy.
_MIN_RECORD_SKETCH_WIDTH = 256


class TrainingRows:
    """Rows whose schema is yet to be inferred. The options are those of `bsse build`.

    The columns that the options name are checked against the headers before anything is parsed.
    Where `only` names columns, no other is a feature.
    """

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
        map: ColumnMap = (),
        source: str | None = None,
        missing: tuple[str, ...] = (),
        one_per: Sequence[str] = (),
        must_agree: Sequence[str] = (),
        task: AskedTask = "auto",
        linked: bool = False,
        only: Sequence[str] = (),
    ) -> None:
        if isinstance(data.rows, Splits):
            mappings.check_for_build(map, data.rows, has_sources=bool(source))
            joined = mappings.joined_parts(map, data.rows)
            self._warnings = mappings.unused_by_sources(map, data.rows) if source else []
        else:
            joined, self._warnings = [], []
        view = View(tuple(Mapping(*sides, prefer_ours=True) for sides in map), missing, source, id)
        self.plan = plan = InputPlan(
            data, meta, view, others=None if only else "guess", mark=decimal
        )
        self._view_fields = {"map": map, "source": source, "missing": missing}
        self._source_key = plan.tables[DATA].key(source) if source else None
        self._keep = keep
        self._decimal = decimal
        self._bits = bits
        self._task = "entities" if one_per or must_agree else task
        self._linked = linked
        role_names = [name for name in (id, label, *target, group) if name]
        self._id = plan.require(id, "id", role_names) if id else None
        self._label = plan.require(label, "label", role_names) if label else None
        self._group = plan.require(group, "group", role_names) if group else None
        self._targets = [plan.require(name, "target", role_names) for name in target]
        self._check_answer_names(label, target)
        # Where one column has two roles, the later use serves both.
        uses: list[tuple[ColumnLocation | None, Use]] = [(self._group, "none")]
        uses += [(location, "number") for location in self._targets]
        uses += [(self._id, "id"), (self._label, "label")]
        plan.roles = {location: use for location, use in uses if location}
        plan.keep(keep)
        for name in ignore:
            plan.require(name, "ignore", role_names)
        self._not_features = [*role_names, *ignore, *joined]
        for name in self._not_features:
            plan.uses |= dict.fromkeys(plan.possible_locations(name))
        if self._source_key:
            plan.uses[ColumnLocation(DATA, self._source_key)] = "none"
        for name in only:
            if DATA not in plan.tables:
                raise InputError(f"An array has no column {name!r} for near")
            key = plan.tables[DATA].require(name, " for near", self._not_features)
            plan.uses[ColumnLocation(DATA, key)] = "guess"
        self._forced: dict[str, ForcedKind] = {}
        for name in category:
            self._force(name, "category")
        for name in text:
            self._force(name, "text")
        self._rules: dict[str, Rule] = {}
        for name in one_per:
            self._add_rule(name, "one per")
        for name in must_agree:
            self._add_rule(name, "must agree")

    def read(
        self, readers: Readers = in_memory, are_entities: Callable[[Source], bool] | None = None
    ) -> Source:
        """Read the rows, and infer their schema.

        If the columns may describe entities such as people, the rows are first read as records.
        `are_entities` then decides from that source whether they stay so.
        """
        source = self._infer(readers, are_entities)
        if self._rules and not source.schema.records:
            raise InputError("--one-per and --must-agree are for records, which have some text")
        if (name := source.schema.source) and not source.schema.records:
            self.plan.keep([*self._keep, name])
        if source.schema.records:
            source = replace(source, schema=with_forms(source))
        return self.plan.with_kept(source, readers, self._decimal)

    def _infer(self, readers: Readers, are_entities: Callable[[Source], bool] | None) -> Source:
        plan = self.plan
        warnings = self._warnings + plan.scan(readers)
        rows = plan.rows
        if not rows.n_rows:
            raise InputError(f"There are no rows in {rows.name}")
        for location in plan.roles:  # The column may be only in a file without rows.
            plan.scans[location.in_meta].profiles.setdefault(location.key, Profile())
        roles = self._role_fields(warnings)
        if isinstance(rows, Matrix):
            whole = Column(name="x", kind="list", length=rows.width)
            return self._source([], [whole], warnings, **roles, named=False, dtype=rows.dtype)
        scanned = plan.scans[DATA]
        keys = [key for key in scanned.profiles if ColumnLocation(DATA, key) not in plan.roles]
        keys = [key for key in keys if key != self._source_key]
        warnings += plan.check_headers([key for key in keys if key not in scanned.indexes])
        kinds = KindInference(scanned, keys, self._forced, has_id=self._id is not None)
        if self._task == "entities" and kinds.has_words:
            return self._table_source(kinds, warnings, roles, records=True)
        if self._task == "auto" and are_entities and kinds.may_be_records:
            source = self._table_source(kinds, warnings.copy(), roles, records=True)
            if are_entities(source):
                return source
        return self._table_source(kinds, warnings, roles, records=False)

    def _table_source(
        self, kinds: KindInference, warnings: list[str], roles: dict[str, Any], records: bool
    ) -> Source:
        scanned = kinds.scanned
        keyed = kinds.columns(records, warnings)
        if records and keyed and (key := self._source_key):
            name = scanned.table.names[key]
            if ColumnLocation(DATA, key) in self.plan.roles:
                raise InputError(f"In records, the source {name!r} cannot be a label or a group")
            keyed.append((key, Column(name=name, kind="text", compared=False)))
        keyed = [(key, self._with_rule(key, column)) for key, column in keyed]
        columns = [column for _, column in keyed]
        needs_float64 = not records and any(
            _needs_float64(scanned.profiles[key], column) for key, column in keyed
        )
        fields = roles | {"dtype": "float64" if needs_float64 else "float32", "records": records}
        fields["retrieval"] = self._linked and not records and self._task in ("auto", "retrieval")
        if columns and (records or any(column.kind == "text" for column in columns)):
            fields["sketch"] = self._sketch_width(records, kinds.has_free_text)
            fields["free_text"] = kinds.has_free_text
        else:
            fields["verbatim"] = [
                column.name for key, column in keyed if _is_verbatim(scanned.profiles[key], column)
            ]
        if not self.plan.tables[DATA].named:
            name = scanned.table.name
            warnings.append(f"{name} has no header, so its columns are numbered from 0")
            fields["named"] = any(column.kind != "number" for column in columns)
        return self._source(keyed, columns, warnings, **fields)

    def _sketch_width(self, records: bool, has_free_text: bool) -> int:
        if not records:
            return _LEARNER_SKETCH_WIDTH
        default_bits = TEXT_BITS if has_free_text else 0
        return max(self._bits or default_bits, _MIN_RECORD_SKETCH_WIDTH)

    def _source(
        self,
        keyed: list[tuple[str, Column]],
        columns: list[Column],
        warnings: list[str],
        **fields: Any,
    ) -> Source:
        """Make the source, with a schema of `columns` and of the other `fields`."""
        plan = self.plan
        width = sum(column.width for column in columns) + fields.get("sketch", 0)
        _check_width(plan.rows.name, width)
        decimal = self._decimal or plan.decimal_mark(keyed, self._targets, None)
        fields |= self._view_fields
        schema = Schema(columns=tuple(columns), decimal=decimal, folding=LATEST_FOLDING, **fields)
        locations = {self._name(location): location for location in plan.roles}
        return Source(schema, plan.rows, plan.meta_rows, keyed, locations, decimal, warnings)

    def _check_answer_names(self, label: str | None, targets: Sequence[str]) -> None:
        for name, location in zip((label, *targets), (self._label, *self._targets), strict=True):
            if name and location and name_key(name) in RESERVED:
                spelt = self.plan.tables[location.in_meta].first.names.get(location.key, name)
                raise InputError(
                    f"A label or target cannot be named {spelt!r}, "
                    "since bsse writes a column of that name; rename it"
                )
        for name, location in zip(targets, self._targets, strict=True):
            if self._targets.count(location) > 1:
                raise InputError(f"Column {name!r} is given twice as a label or target")

    def _force(self, name: str, kind: ForcedKind) -> None:
        """Record that `--text` or `--category` names this column."""
        plan = self.plan
        if DATA not in plan.tables:
            raise InputError(f"An array has no column {name!r} for --{kind}")
        key = plan.tables[DATA].require(name, f" for --{kind}", self._not_features)
        if self._forced.setdefault(key, kind) != kind:
            raise InputError(f"Column {name!r} is in both --text and --category; choose one")
        location = ColumnLocation(DATA, key)
        if location in plan.uses and plan.uses[location] is None:
            raise InputError(f"Column {name!r} is no feature here, so leave it out of --{kind}")
        plan.uses[location] = "category" if kind == "category" else "none"

    def _add_rule(self, name: str, rule: Rule) -> None:
        option = f"--{rule.replace(' ', '-')}"
        if DATA not in self.plan.tables:
            raise InputError(f"An array has no column {name!r} for {option}")
        key = self.plan.tables[DATA].require(name, f" for {option}", self._not_features)
        location = ColumnLocation(DATA, key)
        if location in self.plan.roles or self.plan.uses.get(location, "none") is None:
            raise InputError(
                f"Column {name!r} is ignored or has a role, so {option} cannot read it"
            )
        if self._rules.setdefault(key, rule) != rule:
            raise InputError(f"Column {name!r} is in both --one-per and --must-agree; choose one")
        if rule == "one per" and key != self._source_key:
            self._forced[key], self.plan.uses[location] = "text", "none"

    def _with_rule(self, key: str, column: Column) -> Column:
        if not (rule := self._rules.get(key)):
            return column
        if column.kind == "list":
            raise InputError(f"Column {column.name!r} holds vectors, which no rule can compare")
        # Matches never agree in a column that has one row for each entity, so it is no evidence.
        compared = column.compared and rule != "one per"
        return column.model_copy(update={"rule": rule, "compared": compared})

    def _name(self, location: ColumnLocation) -> str:
        return self.plan.scans[location.in_meta].table.names[location.key]

    def _role_fields(self, warnings: list[str]) -> dict[str, Any]:
        """Return the schema's fields for the id, the label, the targets and the group."""
        scans = self.plan.scans
        fields: dict[str, Any] = {"targets": [self._name(location) for location in self._targets]}
        for single in filter(None, (self._id, self._group)):
            scans[single.in_meta].require_scalar(single.key)
        if location := self._id:
            id_type = scans[location.in_meta].profiles[location.key].keys.id_type
            fields |= {"id_column": self._name(location), "id_type": id_type}
        if self._group:
            fields["group"] = self._name(self._group)
        if location := self._label:
            kind, is_list = ambiguities.label_type(scans[location.in_meta], location.key, warnings)
            fields |= {"label": self._name(location), "label_type": kind, "label_is_list": is_list}
        return fields


def _is_verbatim(profile: Profile, column: Column) -> bool:
    has_codes = column.kind == "number" and profile.n_batches_with_code > 0
    return has_codes or column.kind == "category"


def _needs_float64(profile: Profile, column: Column) -> bool:
    by_kind = {
        "number": profile.numbers.float64,
        "date": profile.dates.float64,
        "list": profile.vectors.float64,
    }
    return by_kind.get(column.kind, False)


def _check_width(name: str, width: int) -> None:
    if not width:
        raise InputError(f"No column of {name} is left to be a feature")
    if width > MAX_FEATURES:
        raise InputError(f"There are {width:,} features in {name}; the limit is {MAX_FEATURES:,}")

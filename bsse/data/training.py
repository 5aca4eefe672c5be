"""Training rows, which decide the schema. Names are checked before anything is parsed."""

from collections.abc import Sequence
from typing import Any

from bsse.data import survey
from bsse.data.columns.profile import Profile, Use
from bsse.data.inputs import Input
from bsse.data.matrix import Matrix
from bsse.data.opening import Opening, Readers, in_memory
from bsse.data.schema import MAX_FEATURES, Column, Decimal, Schema, name_key
from bsse.data.source import Home, Source
from bsse.errors import InputError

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
        decimal: Decimal | None = None,
    ) -> None:
        self.opening = opening = Opening(data, meta)
        self._decimal = decimal
        self._id, self._label, self._group = (
            opening.require(name, option) if name else None
            for name, option in ((id, "id"), (label, "label"), (group, "group"))
        )
        self._targets = [opening.require(name, "target") for name in target]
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
        asked: list[tuple[Home | None, Use]] = [(self._group, "none")]
        asked += [(home, "number") for home in self._targets]
        asked += [(self._id, "id"), (self._label, "label")]
        opening.roles = {home: use for home, use in asked if home}
        for name in ignore:
            opening.require(name, "ignore")
        taken = filter(None, (id, label, *target, group, *ignore))
        opening.uses = {home: None for name in taken for home in opening.homes(name)}
        self._categories = [self._category(name) for name in category]
        opening.uses |= {Home(False, key): "category" for key in self._categories}

    def read(self, readers: Readers = in_memory) -> Source:
        opening, given = self.opening, self._decimal
        warnings = opening.scan(readers, "guess", given)
        rows, beside = opening.source_rows()
        if not rows.n_rows:
            raise InputError(f"There are no rows in {rows.name}")
        for home in opening.roles:  # Only a file without rows may have had it.
            opening.scans[home.in_meta].profiles.setdefault(home.key, Profile())
        fields = self._role_fields(warnings)
        if isinstance(rows, Matrix):
            keyed, columns = [], [Column(name="x", kind="list", length=rows.width)]
            fields |= {"named": False, "dtype": rows.dtype}
        else:
            found = opening.scans[False]
            keys = [key for key in found.profiles if Home(False, key) not in opening.roles]
            warnings += opening.gaps([key for key in keys if key not in found.indexes])
            keyed = survey.feature_columns(found, keys, self._categories, warnings)
            columns = [column for _, column in keyed]
            wide = any(_needs_float64(found.profiles[key], column) for key, column in keyed)
            fields["dtype"] = "float64" if wide else "float32"
            if not opening.tables[False].named:
                warnings.append(f"{rows.name} has no header, so its columns are numbered from 0")
                fields["named"] = any(column.kind != "number" for column in columns)
        _check_width(rows.name, columns)
        decimal = given or opening.mark(keyed, self._targets, None)
        schema = Schema(columns=tuple(columns), decimal=decimal, **fields)
        homes = {self._name(home): home for home in opening.roles}
        return Source(schema, rows, beside, keyed, homes, decimal, warnings)

    def _category(self, name: str) -> str:
        table = self.opening.tables.get(False)
        if table is None:
            raise InputError(f"An array has no column {name!r} for --category")
        key = table.require(name, " for --category")
        if Home(False, key) in self.opening.uses:
            raise InputError(f"Column {name!r} is no feature here, so leave it out of --category")
        return key

    def _spelt(self, home: Home, given: str) -> str:
        return self.opening.tables[home.in_meta].first.names.get(home.key, given)

    def _name(self, home: Home) -> str:
        return self.opening.scans[home.in_meta].table.names[home.key]

    def _role_fields(self, warnings: list[str]) -> dict[str, Any]:
        """The schema's fields for the columns that are no features, spelt as the table has them."""
        scans = self.opening.scans
        fields: dict[str, Any] = {"targets": [self._name(home) for home in self._targets]}
        for single in filter(None, (self._id, self._group)):
            survey.require_scalar(scans[single.in_meta], single.key)
        if home := self._id:
            id_type = scans[home.in_meta].profiles[home.key].keys.id_type
            fields |= {"id_column": self._name(home), "id_type": id_type}
        if self._group:
            fields["group"] = self._name(self._group)
        if home := self._label:
            kind, is_list = survey.label_type(scans[home.in_meta], home.key, warnings)
            fields |= {"label": self._name(home), "label_type": kind, "label_is_list": is_list}
        return fields


def _needs_float64(found: Profile, column: Column) -> bool:
    by_kind = {"number": found.numbers, "date": found.dates, "list": found.vectors}
    return getattr(by_kind.get(column.kind), "float64", False)


def _check_width(name: str, columns: Sequence[Column]) -> None:
    width = sum(column.width for column in columns)
    if not width:
        raise InputError(f"No column of {name} is left to be a feature")
    if width > MAX_FEATURES:
        raise InputError(f"There are {width:,} features in {name}; the limit is {MAX_FEATURES:,}")

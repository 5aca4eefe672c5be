"""Decides each column's kind, from the profiles of all its rows."""

import shlex
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Literal

import pyarrow as pa

from bsse.errors import InputError
from bsse.ingest import ambiguities
from bsse.ingest.scan import Scan
from bsse.schema.columns import text, values
from bsse.schema.columns.profile import Profile
from bsse.schema.definition import Column, name_key

Asked = Mapping[str, Literal["text", "category"]]
"""By key: what `--text` and `--category` say."""

_FEWEST_NAMES = 16  # A category with more values may be a name that repeats, typos and all.
_MOST_STRAYS = 0.1  # of a record's numbers. With more, they are codes that are often all digits.
_NEARLY_EMPTY = 0.02  # of the rows


@dataclass(frozen=True)
class Kinds:
    found: Scan
    keys: Sequence[str]
    asked: Asked
    has_id: bool

    @property
    def has_free_text(self) -> bool:
        return any(map(self._is_free_text, self._used))

    @property
    def may_be_records(self) -> bool:
        guessed = (self.found.profiles[key] for key in self._used if key not in self.asked)
        return self.has_free_text or any(
            _is_wordy(own) and len(own.categories.counts) >= _FEWEST_NAMES for own in guessed
        )

    def columns(self, records: bool, warnings: list[str]) -> list[tuple[str, Column]]:
        """The features. A column without any value is left out, with a warning."""
        columns, forgiving = [], self.has_free_text
        for key in self.keys:
            name, own = self.found.table.names[key], self.found.profiles[key]
            if key not in self._used:
                if own.n_filled and not name.startswith("__index_level_"):  # Arrow's name
                    warnings.append(f"Column {name!r} looks like an index, so it is not a feature")
                continue
            column = self._column(key, records, forgiving, warnings)
            if column is None:
                warnings.append(f"Column {name!r} has no values, so it is not a feature")
                continue
            columns.append((key, column))
            if key not in self.asked and _sounds_like_an_id(column):
                ways = [] if self.has_id else [f"{_option('id', name)} if it is unique"]
                meant = ", or ".join([*ways, _option("ignore", name)])
                warnings.append(f"Column {name!r} is used as a feature; did you mean {meant}?")
        return columns

    @property
    def _used(self) -> dict[str, None]:
        return dict.fromkeys(k for k in self.keys if k in self.asked or k not in self.found.indexes)

    def _is_free_text(self, key: str) -> bool:
        own = self.found.profiles[key]
        if key in self.asked:
            return self.asked[key] == "text"
        if any(map(text.is_list_of_texts, own.types)):
            return True
        many = own.categories.objection(asked_for=False)
        return _is_wordy(own) and bool(many) and not own.categories.amount()

    def _column(
        self, key: str, records: bool, forgiving: bool, warnings: list[str]
    ) -> Column | None:
        found, asked = self.found, self.asked.get(key)
        name, own = found.table.names[key], found.profiles[key]
        odd = (kind for kind in own.types if not _can_hold(kind, asked))
        if kind := min(odd, key=str, default=None):
            held = f"lists of {kind.value_type}" if values.is_list(kind) else f"{kind} values"
            raise self._refusal(key, f"holds {held}, so it cannot be a feature")
        as_text = Column(name=name, kind="text", listed=any(map(values.is_list, own.types)))
        if self._is_free_text(key):
            return as_text if own.n_filled else None
        if not asked:
            n_cells, n_strays = own.numbers.n_read + own.numbers.n_other, own.numbers.n_other
            if own.holds_lists:
                length = own.vectors.lengths and own.vectors.usual_length
                return Column(name=name, kind="list", length=length) if length else None
            if not n_cells:
                return None
            if n_strays and ambiguities.are_flags(own):
                return Column(name=name, kind="boolean")
            if own.numbers.prevails:
                scarce = forgiving and n_strays and n_cells <= _NEARLY_EMPTY * found.table.n_rows
                coded = records and n_strays > _MOST_STRAYS * n_cells
                return as_text if scarce or coded else Column(name=name, kind="number")
            if _are_dates(own):
                order = ambiguities.day_first(found, key, False if records else None)
                return Column(name=name, kind="date", day_first=order)
            if amount := own.categories.amount():
                if records:
                    return Column(name=name, kind="number")
                reason = f"holds numbers with units, such as {amount!r}; remove the units"
                raise InputError(
                    f"{ambiguities.named(found, key)} {reason}, or pass {_option('ignore', name)}"
                )
            if records:
                return as_text
        if objection := own.categories.objection(asked_for=True):
            raise self._refusal(
                key, f"{objection}, too many for --category; try {_option('text', name)}"
            )
        warnings += own.categories.look_alikes(name)
        texts = own.categories.names()
        return Column(name=name, kind="category", categories=texts) if texts else None

    def _refusal(self, key: str, reason: str) -> InputError:
        ignore = _option("ignore", self.found.table.names[key])
        return InputError(
            f"{ambiguities.named(self.found, key)} {reason}; or leave it out with {ignore}"
        )


def _option(flag: str, name: str) -> str:
    return f"--{flag} {shlex.quote(name)}"


def _can_hold(kind: pa.DataType, asked: str | None) -> bool:
    if not values.is_list(kind) or asked == "category":
        return values.is_scalar(kind)
    return text.is_list_of_texts(kind) or values.is_number(kind.value_type)


def _are_dates(own: Profile) -> bool:
    n_cells = own.numbers.n_read + own.numbers.n_other
    return any(map(values.is_date, own.types)) or 2 * own.dates.n_read > n_cells


def _is_wordy(own: Profile) -> bool:
    if own.holds_lists or not own.numbers.n_other or own.numbers.prevails:
        return False
    return not _are_dates(own) and not ambiguities.are_flags(own)


def _sounds_like_an_id(column: Column) -> bool:
    key = name_key(column.name)
    if column.kind == "text":
        return key in ("id", "uuid", "sku") or key.endswith("_id")
    return column.kind == "number" and key in ("id", "index", "row", "row_id")

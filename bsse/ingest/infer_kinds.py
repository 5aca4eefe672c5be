"""Inferring the kind of each feature column from the profile of all its rows."""

import shlex
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Literal

import pyarrow as pa

from bsse.errors import InputError
from bsse.ingest import ambiguities
from bsse.ingest.scan import Scan
from bsse.schema.columns import text, values
from bsse.schema.columns.profile import Profile
from bsse.schema.definition import Column, name_key

ForcedKind = Literal["text", "category"]

# A category with this many values may be a name that repeats, typos and all.
_MIN_NAME_VALUES = 16
# Two columns with fewer values than this may be plain categories, however few the rows.
_MIN_TINY_VALUES = 5
# If a larger share of a record's numbers are words, they are codes that are often all digits.
_MAX_WORD_SHARE = 0.1
# In a column with values in at most this share of rows, a word among numbers proves nothing.
_NEARLY_EMPTY_SHARE = 0.02


@dataclass(frozen=True)
class KindInference:
    """Infers the kinds of the columns `keys` of a scanned table."""

    scanned: Scan
    keys: Sequence[str]
    forced: Mapping[str, ForcedKind]  # by key: what `--text` and `--category` say
    has_id: bool

    @cached_property
    def has_free_text(self) -> bool:
        """Whether some column can only be read as text."""
        return any(map(self._is_free_text, self._feature_keys))

    @property
    def has_words(self) -> bool:
        """Whether some column is text or a category."""
        profiles = (self.scanned.profiles[key] for key in self._feature_keys)
        return self.has_free_text or bool(self.forced) or any(map(_holds_words, profiles))

    @property
    def may_be_records(self) -> bool:
        """Whether the rows may describe entities: they have free text, or what may be names."""
        inferred = (self.scanned.profiles[k] for k in self._feature_keys if k not in self.forced)
        counts = sorted(len(p.categories.counts) for p in inferred if _holds_words(p))[::-1]
        if self.has_free_text or (counts and counts[0] >= _MIN_NAME_VALUES):
            return True
        # A tiny table cannot have so many, but its names hardly repeat.
        return len(counts) > 1 and counts[1] >= max(self.scanned.table.n_rows / 2, _MIN_TINY_VALUES)

    def columns(self, records: bool, warnings: list[str]) -> list[tuple[str, Column]]:
        """Return the features with their keys. A column without any value is left out."""
        columns = []
        for key in self.keys:
            name = self.scanned.table.names[key]
            if not self._is_feature(key):
                is_arrows_own = name.startswith("__index_level_")
                if key in self.scanned.shared_partitions:
                    warnings.append(
                        f"Column {name!r} is the same partition in every file, so it is no feature"
                    )
                elif self.scanned.profiles[key].n_filled and not is_arrows_own:
                    warnings.append(f"Column {name!r} looks like an index, so it is not a feature")
                continue
            column = self._column(key, records, warnings)
            if column is None:
                warnings.append(f"Column {name!r} has no values, so it is not a feature")
                continue
            columns.append((key, column))
            if key not in self.forced and _sounds_like_an_id(column):
                advice = [] if self.has_id else [f"{_option('id', name)} if it is unique"]
                meant = ", or ".join([*advice, _option("ignore", name)])
                warnings.append(f"Column {name!r} is used as a feature; did you mean {meant}?")
        return columns

    @property
    def _feature_keys(self) -> list[str]:
        return list(filter(self._is_feature, self.keys))

    def _is_feature(self, key: str) -> bool:
        return key in self.forced or key not in self.scanned.indexes

    def _is_free_text(self, key: str) -> bool:
        profile = self.scanned.profiles[key]
        if key in self.forced:
            return self.forced[key] == "text"
        if any(map(text.is_list_of_texts, profile.types)):
            return True
        too_many = profile.categories.objection(asked_for=False) is not None
        return _holds_words(profile) and too_many and not profile.categories.amount_with_unit()

    def _column(self, key: str, records: bool, warnings: list[str]) -> Column | None:
        """Infer one column. Returns None if it has no values."""
        name = self.scanned.table.names[key]
        profile = self.scanned.profiles[key]
        self._check_types(key)
        if self._is_free_text(key):
            return self._text(key) if profile.n_filled else None
        if key in self.forced:
            return self._category(key, warnings)
        if profile.holds_lists:
            if not profile.vectors.lengths:
                return None
            return Column(name=name, kind="list", length=profile.vectors.usual_length)
        if not profile.numbers.n_cells:
            return None
        if profile.numbers.n_other and profile.holds_flags:
            return Column(name=name, kind="boolean")
        if profile.numbers.is_majority:
            if self._has_too_many_words(profile, records):
                return self._text(key)
            return Column(name=name, kind="number")
        if _holds_dates(profile):
            day_first = ambiguities.day_first(self.scanned, key, False if records else None)
            return Column(name=name, kind="date", day_first=day_first)
        if amount := profile.categories.amount_with_unit():
            if records:
                return Column(name=name, kind="number")
            raise InputError(
                f"{self.scanned.describe(key)} holds numbers with units, such as {amount!r}; "
                f"remove the units, or pass {_option('ignore', name)}"
            )
        return self._text(key) if records else self._category(key, warnings)

    def _has_too_many_words(self, profile: Profile, records: bool) -> bool:
        """Tell whether a column that is mostly numbers is nevertheless better read as text."""
        numbers = profile.numbers
        if not numbers.n_other:
            return False
        nearly_empty = numbers.n_cells <= _NEARLY_EMPTY_SHARE * self.scanned.table.n_rows
        are_codes = numbers.n_other > _MAX_WORD_SHARE * numbers.n_cells
        return (self.has_free_text and nearly_empty) or (records and are_codes)

    def _text(self, key: str) -> Column:
        listed = any(map(values.is_list, self.scanned.profiles[key].types))
        return Column(name=self.scanned.table.names[key], kind="text", listed=listed)

    def _category(self, key: str, warnings: list[str]) -> Column | None:
        name = self.scanned.table.names[key]
        categories = self.scanned.profiles[key].categories
        if objection := categories.objection(asked_for=True):
            raise self._refusal(
                key, f"{objection}, too many for --category; try {_option('text', name)}"
            )
        warnings += categories.look_alikes(name)
        names = categories.names()
        return Column(name=name, kind="category", categories=names) if names else None

    def _check_types(self, key: str) -> None:
        types = self.scanned.profiles[key].types
        unusable = (kind for kind in types if not _can_be_feature(kind, self.forced.get(key)))
        if kind := min(unusable, key=str, default=None):
            content = f"lists of {kind.value_type}" if values.is_list(kind) else f"{kind} values"
            raise self._refusal(key, f"holds {content}, so it cannot be a feature")

    def _refusal(self, key: str, reason: str) -> InputError:
        ignore = _option("ignore", self.scanned.table.names[key])
        return InputError(f"{self.scanned.describe(key)} {reason}; or leave it out with {ignore}")


def _option(flag: str, name: str) -> str:
    return f"--{flag} {shlex.quote(name)}"


def _can_be_feature(kind: pa.DataType, forced: ForcedKind | None) -> bool:
    if not values.is_list(kind) or forced == "category":
        return values.is_scalar(kind)
    return text.is_list_of_texts(kind) or values.is_number(kind.value_type)


def _holds_dates(profile: Profile) -> bool:
    mostly_dates = 2 * profile.dates.n_read > profile.numbers.n_cells
    return mostly_dates or any(map(values.is_date, profile.types))


def _holds_words(profile: Profile) -> bool:
    """Tell whether a column is of no kind but category or text."""
    if profile.holds_lists or not profile.numbers.n_other or profile.numbers.is_majority:
        return False
    return not _holds_dates(profile) and not profile.holds_flags


def _sounds_like_an_id(column: Column) -> bool:
    key = name_key(column.name)
    if column.kind == "text":
        return key in ("id", "uuid", "sku") or key.endswith("_id")
    return column.kind == "number" and key in ("id", "index", "row", "row_id")

"""Decides what each column means, from the profiles of all its rows."""

import re
from collections.abc import Collection, Sequence
from dataclasses import replace

import pyarrow as pa

from bsse.data.columns import boolean, number, values
from bsse.data.columns.profile import AS_WRITTEN, Profile, Use
from bsse.data.scan import Order, Reader, Scan, scan
from bsse.data.schema import Column, Decimal, LabelType, name_key
from bsse.data.splits import Splits
from bsse.errors import InputError

_SEVERAL_LABELS = re.compile(r"^\[.*,.*\]$|\w[|;] ?\w")


def scan_surely(splits: Splits, order: Order, reader: Reader, mark: Decimal | None) -> Scan:
    """Scan, and again if some cells that were parsed as plain numbers turn out not to be.

    `mark` is the decimal mark that was given, or else the one of training if that was a comma.
    """
    found = scan(splits, order, reader)
    parsed = {
        k: p for k, p in found.profiles.items() if order.uses.get(k, order.others) in AS_WRITTEN
    }
    commas = mark == "," or (
        not mark and any(p.numbers.comma and p.numbers.prevails for p in parsed.values())
    )
    again: dict[str, Use] = {}
    for key, own in parsed.items():
        if own.n_unlisted and own.numbers.n_other and (not own.numbers.prevails or _are_flags(own)):
            again[key] = "guess from text"
        elif commas and own.n_pointed:
            again[key] = "written number"
    return scan(splits, replace(order, uses=order.uses | again), reader) if again else found


def feature_columns(
    found: Scan, keys: Sequence[str], categories: Collection[str], warnings: list[str]
) -> list[tuple[str, Column]]:
    """The features among `keys`. A column without any value is left out, with a warning."""
    columns = []
    for key in keys:
        name, own = found.table.names[key], found.profiles[key]
        if key in found.indexes and key not in categories:
            if own.n_filled and not name.startswith("__index_level_"):  # Arrow's name, not a user's
                warnings.append(f"Column {name!r} looks like an index, so it is not a feature")
            continue
        column = _column(found, key, key in categories, warnings)
        if column is None:
            warnings.append(f"Column {name!r} has no values, so it is not a feature")
            continue
        columns.append((key, column))
        if column.kind == "number" and name_key(name) in ("id", "index", "row", "row_id"):
            warnings.append(f"Column {name!r} is used as a feature; did you mean --id {name}?")
    return columns


def day_first(found: Scan, key: str, trained: bool | None = None) -> bool | None:
    """Whether the column writes the day before the month. None if that never matters."""
    try:
        return found.profiles[key].dates.day_first(trained)
    except LookupError as error:
        place, text = error.args[0]
        raise InputError(
            f"{found.place(place, key)}: {text!r} is ambiguous, day first or month first; "
            "write dates as 2024-01-31"
        ) from None


def decimal_mark(found: Scan, keys: Sequence[str], trained: Decimal | None) -> Decimal | None:
    """The one mark of the number columns `keys`, or `trained` if nothing shows it."""
    numbers = {key: found.profiles[key].numbers for key in keys}
    try:
        return number.decimal_mark(numbers.values(), trained)
    except LookupError as error:
        doubt = error.args[0]
        key = next(
            key for key, own in numbers.items() if doubt in (own.comma_doubt, own.point_doubt)
        )
        raise InputError(
            f"{found.place(doubt.place, key)}: {doubt.text!r} is ambiguous, a whole number or a "
            "fraction; give the decimal mark with --decimal . or --decimal ,"
        ) from None


def require_scalar(found: Scan, key: str) -> None:
    if nested := sorted(map(str, filter(pa.types.is_nested, found.profiles[key].types))):
        raise InputError(f"{_named(found, key)} holds {nested[0]}, not single values")


def label_type(found: Scan, key: str, warnings: list[str]) -> tuple[LabelType, bool]:
    """The type of one label, and whether a row holds a list of them."""
    name, own = found.table.names[key], found.profiles[key]
    is_list = any(map(values.is_list, own.types))
    kinds = frozenset(k.value_type if values.is_list(k) else k for k in own.types) - {pa.null()}
    if nested := sorted(map(str, filter(pa.types.is_nested, kinds))):
        raise InputError(f"{_named(found, key)} holds {nested[0]}, not labels")
    kind = own.keys.label_type(kinds)
    if kind == "string":
        warnings += own.categories.look_alikes(name)
        if several := next(filter(_SEVERAL_LABELS.search, own.categories.counts), None):
            warnings.append(
                f"A value such as {several!r} in column {name!r} is one label; "
                "for several to a row, use a list column of Parquet or a frame"
            )
    return kind, is_list


def _column(found: Scan, key: str, is_category: bool, warnings: list[str]) -> Column | None:
    name, own = found.table.names[key], found.profiles[key]
    odd = (k for k in own.types if not values.is_scalar(k) and (is_category or not _is_vector(k)))
    if kind := min(odd, key=str, default=None):
        held = f"lists of {kind.value_type}" if values.is_list(kind) else f"{kind} values"
        raise _no_feature(found, key, f"holds {held}")
    if not is_category:
        if own.holds_lists:
            length = own.vectors.lengths and own.vectors.usual_length
            return Column(name=name, kind="list", length=length) if length else None
        if not own.numbers.n_read + own.numbers.n_other:
            return None
        if own.numbers.n_other and _are_flags(own):
            return Column(name=name, kind="boolean")
        if own.numbers.prevails:
            return Column(name=name, kind="number")
        n_cells = own.numbers.n_read + own.numbers.n_other
        if any(map(values.is_date, own.types)) or 2 * own.dates.n_read > n_cells:
            return Column(name=name, kind="date", day_first=day_first(found, key))
        if amount := own.categories.amount():
            raise InputError(
                f"{_named(found, key)} holds numbers with units, such as {amount!r}; "
                f"remove the units, or pass --ignore {name}"
            )
    if objection := own.categories.objection(is_category):
        may_be_asked_for = not own.categories.objection(asked_for=True)
        raise _no_feature(found, key, objection, may_be_asked_for)
    warnings += own.categories.look_alikes(name)
    texts = own.categories.names()
    return Column(name=name, kind="category", categories=texts) if texts else None


def _is_vector(kind: pa.DataType) -> bool:
    return values.is_list(kind) and values.is_number(kind.value_type)


def _are_flags(own: Profile) -> bool:
    return bool(own.categories.counts) and boolean.are_flags(own.categories.counts)


def _named(found: Scan, key: str) -> str:
    return f"Column {found.table.names[key]!r} of {found.table.name}"


def _no_feature(found: Scan, key: str, reason: str, may_be_asked_for: bool = False) -> InputError:
    name = found.table.names[key]
    outcome = "so it cannot be a feature or a category;"
    if may_be_asked_for:
        outcome = f"which are many for categories; keep it with --category {name},"
    return InputError(
        f"{_named(found, key)} {reason}, {outcome} "
        f"leave it out with --ignore {name}, or use it as --id {name}"
    )

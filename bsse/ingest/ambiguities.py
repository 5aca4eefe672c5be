"""Scanning a table, and settling what its profiles leave in doubt."""

import re
from collections.abc import Sequence
from dataclasses import replace

import pyarrow as pa

from bsse.errors import InputError
from bsse.ingest.scan import Reader, Scan, ScanRequest, scan
from bsse.io.splits import Splits
from bsse.schema.columns import boolean, number, values
from bsse.schema.columns.profile import AS_WRITTEN, Profile, Use
from bsse.schema.definition import Decimal, LabelType

_SEVERAL_LABELS = re.compile(r"^\[.*,.*\]$|\w[|;] ?\w")


def scan_surely(splits: Splits, order: ScanRequest, reader: Reader, mark: Decimal | None) -> Scan:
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
        if own.n_unlisted and own.numbers.n_other and (not own.numbers.prevails or are_flags(own)):
            again[key] = "guess from text"
        elif commas and own.n_pointed:
            again[key] = "written number"
    return scan(splits, replace(order, uses=order.uses | again), reader) if again else found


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
        raise InputError(f"{named(found, key)} holds {nested[0]}, not single values")


def label_type(found: Scan, key: str, warnings: list[str]) -> tuple[LabelType, bool]:
    """The type of one label, and whether a row holds a list of them."""
    name, own = found.table.names[key], found.profiles[key]
    is_list = any(map(values.is_list, own.types))
    kinds = frozenset(k.value_type if values.is_list(k) else k for k in own.types) - {pa.null()}
    if nested := sorted(map(str, filter(pa.types.is_nested, kinds))):
        raise InputError(f"{named(found, key)} holds {nested[0]}, not labels")
    kind = own.keys.label_type(kinds)
    if kind == "string":
        warnings += own.categories.look_alikes(name)
        if several := next(filter(_SEVERAL_LABELS.search, own.categories.counts), None):
            warnings.append(
                f"A value such as {several!r} in column {name!r} is one label; "
                "for several to a row, use a list column of Parquet or a frame"
            )
    return kind, is_list


def are_flags(own: Profile) -> bool:
    return bool(own.categories.counts) and boolean.are_flags(own.categories.counts)


def named(found: Scan, key: str) -> str:
    return f"Column {found.table.names[key]!r} of {found.table.name}"

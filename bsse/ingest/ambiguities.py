"""Settling what a single batch cannot: the decimal mark, the order of dates, a label's type."""

import re
from collections.abc import Sequence
from dataclasses import replace

import pyarrow as pa

from bsse.errors import InputError
from bsse.ingest.scan import Scan, ScanContext, ScanRequest, scan
from bsse.io.splits import Splits
from bsse.schema.columns import number, values
from bsse.schema.columns.profile import PARSED_EARLY, Use
from bsse.schema.columns.values import AmbiguousCell
from bsse.schema.definition import Decimal, LabelType

_SEVERAL_LABELS = re.compile(r"^\[.*,.*\]$|\w[|;] ?\w")


def scan_and_recheck(
    splits: Splits, request: ScanRequest, reader: ScanContext, mark: Decimal | None
) -> Scan:
    """Scan a table, and scan it again if some batches were wrongly parsed as plain numbers.

    A batch is parsed before the others are seen. They may show that its `1.234` means 1234, or
    that its column holds categories. `mark` is the decimal mark that the user gave, or else a comma
    if the training rows had one.
    """
    scanned = scan(splits, request, reader)
    parsed = {
        key: profile
        for key, profile in scanned.profiles.items()
        if request.uses.get(key, request.others) in PARSED_EARLY
    }
    has_commas = any(
        profile.numbers.has_comma and profile.numbers.is_majority for profile in parsed.values()
    )
    may_be_decimal_comma = mark == "," if mark else has_commas
    again: dict[str, Use] = {}
    for key, profile in parsed.items():
        is_not_numeric = not profile.numbers.is_majority or profile.holds_flags
        if profile.n_uncounted_numbers and profile.numbers.n_other and is_not_numeric:
            again[key] = "guess from text"
        elif may_be_decimal_comma and profile.n_batches_with_point:
            again[key] = "written number"
    if not again:
        return scanned
    return scan(splits, replace(request, uses=request.uses | again), reader)


def day_first(scanned: Scan, key: str, trained: bool | None = None) -> bool | None:
    """Tell whether a column writes the day before the month. None means that it never matters."""
    try:
        return scanned.profiles[key].dates.day_first(trained)
    except AmbiguousCell as error:
        raise InputError(
            f"{scanned.place(error.cell.place, key)}: {error.cell.text!r} is ambiguous, day first "
            "or month first; write dates as 2024-01-31"
        ) from None


def decimal_mark(scanned: Scan, keys: Sequence[str], trained: Decimal | None) -> Decimal | None:
    """Return the decimal mark of the number columns `keys`, or `trained` if no cell shows it."""
    profiles = {key: scanned.profiles[key].numbers for key in keys}
    try:
        return number.decimal_mark(profiles.values(), trained)
    except AmbiguousCell as error:
        cell = error.cell
        key = next(
            key
            for key, profile in profiles.items()
            if cell in (profile.comma_ambiguity, profile.point_ambiguity)
        )
        raise InputError(
            f"{scanned.place(cell.place, key)}: {cell.text!r} is ambiguous, a whole number or a "
            "fraction; give the decimal mark with --decimal . or --decimal ,"
        ) from None


def label_type(scanned: Scan, key: str, warnings: list[str]) -> tuple[LabelType, bool]:
    """Return the type of one label, and whether a row holds a list of them."""
    name = scanned.table.names[key]
    profile = scanned.profiles[key]
    is_list = any(map(values.is_list, profile.types))
    item_types = frozenset(
        kind.value_type if values.is_list(kind) else kind for kind in profile.types
    ) - {pa.null()}
    if nested := sorted(map(str, filter(pa.types.is_nested, item_types))):
        raise InputError(f"{scanned.describe(key)} holds {nested[0]}, not labels")
    kind = profile.keys.label_type(item_types)
    if kind == "string":
        warnings += profile.categories.look_alikes(name)
        if several := next(filter(_SEVERAL_LABELS.search, profile.categories.counts), None):
            warnings.append(
                f"A value such as {several!r} in column {name!r} is one label; "
                "for several to a row, use a list column of Parquet or a frame"
            )
    return kind, is_list

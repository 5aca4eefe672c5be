"""Decides what each column of a training table means, from all of its rows."""

import re
from collections import Counter
from collections.abc import Iterable, Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from bsse.data import cells
from bsse.data.conventions import day_first
from bsse.data.schema import MAX_CATEGORIES, Column, name_key
from bsse.data.tables import Table
from bsse.errors import InputError

_FEW_CATEGORIES = 10
_SEVERAL_LABELS = re.compile(r"^\[.*,.*\]$|\w[|;] ?\w")


def survey(table: Table, names: Sequence[str], warnings: list[str]) -> tuple[Column, ...]:
    """The feature columns among `names`. One without any value is left out, with a warning."""
    lists = table.lists(names)
    scalars = [name for name in names if name not in lists]
    n_read, n_other = _count_numbers(table, scalars)
    columns = []
    for name in names:
        if name in lists:
            column = _list_column(table, name)
        elif n_read[name] and n_read[name] >= n_other[name]:
            # The minority are strays, which reading will name. Only 1, 0, yes and no may mix.
            is_flag = n_other[name] and _all_flags(_distinct_texts(table, name))
            column = Column(name=name, kind="boolean" if is_flag else "number")
        else:
            column = _other_column(table, name, warnings) if n_other[name] else None
        if column is None:
            warnings.append(f"Column {name!r} has no values, so it is not a feature")
            continue
        columns.append(column)
        if column.kind == "number" and name_key(name) in ("id", "index", "row", "row_id"):
            warnings.append(f"Column {name!r} is used as a feature; did you mean --id {name}?")
    return tuple(columns)


def label_doubts(table: Table, name: str) -> list[str]:
    """Warnings about text labels that may not compare as their author means them to."""
    texts = _distinct_texts(table, name)
    doubts = _look_alikes(name, texts)
    if several := next(filter(_SEVERAL_LABELS.search, texts), None):
        doubts.append(
            f"A value such as {several!r} in column {name!r} is one label; "
            "for several to a row, use a list column of Parquet or a frame"
        )
    return doubts


def _distinct_texts(table: Table, name: str) -> Counter[str]:
    """How often each text occurs. Counting stops once there are too many for categories."""
    counts: Counter[str] = Counter()
    for _, column in table.column(name):
        found = pc.value_counts(column.cast(pa.large_string()).drop_null())
        for text, n in zip(*(part.to_pylist() for part in found.flatten()), strict=True):
            counts[cells.tidy(text)] += n
        del counts[""]
        if len(counts) > MAX_CATEGORIES:
            break
    return counts


def _look_alikes(name: str, texts: Iterable[str]) -> list[str]:
    """A warning if two values differ only in case or a final stop, as typing slips do."""
    seen: dict[str, str] = {}
    for text in sorted(texts):
        other = seen.setdefault(re.sub(r"\s+", " ", text.casefold()).rstrip("."), text)
        if other != text and len(text) > 1:
            return [f"Column {name!r} has both {other!r} and {text!r}, which count as different"]
    return []


def _count_numbers(table: Table, names: list[str]) -> tuple[Counter[str], Counter[str]]:
    """For each column, how many cells are numbers, and how many are something else."""
    n_read: Counter[str] = Counter()
    n_other: Counter[str] = Counter()
    open_names = list(names)
    typed = {name for name in names if not any(map(cells.is_text, table.types[name]))}
    for _, columns in table.batches(names) if names else ():
        for name in open_names:
            column = columns[name]
            comma = cells.is_text(column.type) and cells.contains(column[:100], ",")
            values, unread = cells.numbers(column, "," if comma else ".")
            n_read[name] += int((~np.isnan(values)).sum())
            n_other[name] += int(unread.sum())
        # One value settles a typed column.
        open_names = [n for n in open_names if n not in typed or not n_read[n] + n_other[n]]
        if not open_names:
            break
    return n_read, n_other


def _all_flags(texts: Iterable[str]) -> bool:
    return all(text.lower() in cells.MISSING or cells.read_flag(text) is not None for text in texts)


def _other_column(table: Table, name: str, warnings: list[str]) -> Column:
    kinds = table.types[name]
    if any(map(cells.is_date, kinds)):
        return Column(name=name, kind="date", day_first=day_first(table, name))
    if odd := [kind for kind in kinds if not cells.is_text(kind) and not cells.is_number(kind)]:
        raise _no_feature(table, name, f"holds {odd[0]} values")
    counts = _distinct_texts(table, name)
    if _all_flags(counts):
        return Column(name=name, kind="boolean")
    filled = {text: n for text, n in counts.items() if text.lower() not in cells.MISSING}
    n_filled = sum(filled.values())
    if 2 * sum(n for text, n in filled.items() if _is_date(text)) > n_filled:
        return Column(name=name, kind="date", day_first=day_first(table, name))
    if 2 * sum(n for text, n in filled.items() if _is_amount(text)) > n_filled:
        raise InputError(
            f"Column {name!r} of {table.name} holds numbers with units, such as "
            f"{next(filter(_is_amount, filled))!r}; remove the units, or pass --ignore {name}"
        )
    if len(counts) > MAX_CATEGORIES:
        raise _no_feature(table, name, f"is text with more than {MAX_CATEGORIES:,} values")
    n_cells = counts.total()
    if len(counts) > max(n_cells // 2, min(_FEW_CATEGORIES, n_cells - 1), 1):
        raise _no_feature(table, name, f"is text with {len(counts)} values in {n_cells} rows")
    warnings += _look_alikes(name, counts)
    return Column(name=name, kind="category", categories=tuple(sorted(counts)))


def _is_date(text: str) -> bool:
    return any(cells.read_date(text, order) is not None for order in (True, False))


def _is_amount(text: str) -> bool:
    bare = text.strip("$€£¥% ")
    return bare != text and cells.read_number(bare, ".") is not None


def _list_column(table: Table, name: str) -> Column | None:
    for kind in filter(cells.is_list, table.types[name]):
        if not cells.is_number(kind.value_type):
            raise _no_feature(table, name, f"holds lists of {kind.value_type}")
    for _, columns in table.batches([name], width=16_384):
        if cells.is_list((column := cells.as_lists(columns[name])).type):
            lengths = pc.list_value_length(column).drop_null().to_numpy()
            if lengths.any():
                usual = int(np.bincount(lengths)[1:].argmax()) + 1
                return Column(name=name, kind="list", length=usual)
    return None


def _no_feature(table: Table, name: str, reason: str) -> InputError:
    return InputError(
        f"Column {name!r} of {table.name} {reason}, so it cannot be a feature or a category; "
        f"leave it out with --ignore {name}, or use it as --id {name}"
    )

"""Checking `--map` against the columns of a table, and against those of an index."""

from collections.abc import Sequence

from bsse.errors import InputError
from bsse.io.splits import Splits, quoted_names
from bsse.io.view import Mapping, joined_names
from bsse.schema.definition import name_key
from bsse.settings import ColumnMap


def joined_parts(column_map: ColumnMap, table: Splits) -> list[str]:
    """Return the columns that are joined into one of ours, and so are no features themselves."""
    sides = (_names(ours, table) for ours, _ in column_map)
    return [name for names in sides if len(names) > 1 for name in names]


def check_for_build(column_map: ColumnMap, table: Splits, has_sources: bool) -> None:
    """Refuse a mapping of a column that DATA lacks. Sources may have it under either name."""
    for ours, theirs in column_map:
        if not (has_sources and _has(theirs, table)):
            for name in _names(ours, table):
                table.require(name, f" for --map {ours}={theirs}, where DATA's name comes first")


def unused_by_sources(column_map: ColumnMap, table: Splits) -> list[str]:
    """Warn of each mapping whose other name no source has. It may be meant for later rows."""
    return [
        f"--map {ours}={theirs} is not used yet, as no file has a column {theirs!r}"
        for ours, theirs in column_map
        if not _has(theirs, table)
    ]


def for_later_rows(
    given: ColumnMap, stored: ColumnMap, known: Sequence[str], table: Splits, are_ours: bool
) -> tuple[tuple[Mapping, ...], list[str]]:
    """Return the `given` mappings with the `stored` ones that they leave in force, and warnings.

    `known` are the index's columns. If the rows `are_ours`, as appended rows are, a stored mapping
    serves only where they lack the index's own name.
    """
    known_keys = set(map(name_key, known))
    mappings, warnings = [], []
    for ours, theirs in given:
        option = f"--map {ours}={theirs}"
        names = joined_names(ours, known_keys)
        if unknown := [name for name in names if name_key(name) not in known_keys]:
            raise InputError(
                f"The index has no column {unknown[0]!r} for {option}, where its own name comes "
                f"first; it has {quoted_names(known)}"
            )
        if not _has(theirs, table):
            for name in () if _has(ours, table) else _names(theirs, table):
                table.require(name, f" for {option}")
            warnings.append(f"{option} is not used, as there is no {theirs!r} in {table.name}")
        elif len(names) > 1:
            warnings.append(
                f"The index holds {quoted_names(names)} apart, so {theirs!r} is split at its last "
                f"spaces; a build with {option} compares them joined, which is surer"
            )
        mappings.append(Mapping(ours, theirs, split=len(names) > 1))
    replaced = {name_key(ours) for ours, _ in given}
    for ours, theirs in stored:
        if name_key(ours) in replaced:
            continue
        mappings.append(Mapping(ours, theirs, prefer_ours=are_ours))
        may_be_ours = not are_ours and name_key(theirs) in known_keys - {name_key(ours)}
        if may_be_ours and _has(ours, table) and _has(theirs, table):
            warnings.append(
                f"Column {theirs!r} of {table.name} is read as {ours!r}, as the build's --map "
                f"says; if these rows have the index's own names, give --map {ours}={ours}"
            )
    return tuple(mappings), warnings


def _names(side: str, table: Splits) -> list[str]:
    return [side] if "+" not in side or table.find(side) else joined_names(side, ())


def _has(side: str, table: Splits) -> bool:
    return all(table.find(name) is not None for name in _names(side, table))

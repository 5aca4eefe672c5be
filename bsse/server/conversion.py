"""JSON rows as the index's verbs take them, and Arrow tables as JSON."""

import re
from typing import Any

import numpy as np
import orjson
import pyarrow as pa

from bsse.errors import InputError
from bsse.io.output import cell_text

_LARGEST_EXACT = 2**53 - 1  # JavaScript rounds a larger whole number.
_VAST_INTEGER = re.compile(r"-?[1-9][0-9]{15,18}")
_SCALARS = frozenset({str, float, int, bool, type(None)})


def as_queries(rows: list[Any]) -> dict[str, Any] | np.ndarray | pa.Table:
    """Objects as a table, or lists of numbers as a matrix. One plain object stays as it is, since
    the index has a fast path for that."""
    if len({type(row) for row in rows}) > 1:
        raise InputError("give every row as an object, or every row as a list of numbers")
    first = rows[0]
    if type(first) is list:
        if any(len(row) != len(first) for row in rows):
            raise InputError("the rows' lists of numbers differ in length")
        return np.array(rows, np.float64)
    if len(rows) == 1 and first and _SCALARS.issuperset(map(type, first.values())):
        return first
    names = list(first) if all(row.keys() == first.keys() for row in rows) else None
    if not (names := names or list(dict.fromkeys(name for row in rows for name in row))):
        raise InputError("the rows have no columns")
    return pa.table({name: _column(name, [row.get(name) for row in rows]) for name in names})


def as_rows(table: pa.Table) -> list[dict[str, Any]]:
    names = table.schema.names
    if len(set(names)) < len(names):
        twice = next(name for name in names if names.count(name) > 1)
        raise InputError(f"the answer has its own column {twice!r}, so show cannot name one")
    return table.to_pylist()


def as_json(content: Any) -> bytes:
    """Codes become hexadecimal, numbers that are not finite null, and vast integers text."""
    try:
        return orjson.dumps(content, cell_text, orjson.OPT_STRICT_INTEGER)
    except orjson.JSONEncodeError:
        return orjson.dumps(_with_exact_integers(content), cell_text)


def _with_exact_integers(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _with_exact_integers(item) for key, item in value.items()}
    if isinstance(value, list):
        return [_with_exact_integers(item) for item in value]
    return str(value) if type(value) is int and abs(value) > _LARGEST_EXACT else value


def _column(name: str, cells: list[Any]) -> pa.Array:
    try:
        column = pa.array(cells)
    except (pa.ArrowException, OverflowError):
        if not _SCALARS.issuperset(map(type, cells)):
            raise InputError(f"column {name!r} mixes lists with other values") from None
        if all(_is_id(cell) for cell in cells):
            return pa.array([int(cell) for cell in cells], pa.int64())
        # A column may mix numbers and text, as a CSV column does.
        return pa.array([None if cell is None else str(cell) for cell in cells], pa.string())
    inner = column.type.value_type if pa.types.is_list(column.type) else column.type
    if pa.types.is_nested(inner):
        raise InputError(f"column {name!r} is nested; a cell is a value, or a list of values")
    return column


def _is_id(cell: Any) -> bool:
    """Whether this is an int64 as the answers write it: a number, or text if it is vast."""
    if type(cell) is str and _VAST_INTEGER.fullmatch(cell):
        return _LARGEST_EXACT < abs(int(cell)) < 2**63
    return type(cell) is int and abs(cell) < 2**63

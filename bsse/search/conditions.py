"""`--where`: comparisons of columns with constants, as SQL writes them, and nothing else.

sqlglot only parses. The few kinds of node that are named here become calls of Arrow's functions.
A column and its constants are first cast to one type, by DuckDB's rules. Arrow's expressions are
not used, since they choose other types, and would compare large integers as float32.
"""

import operator
from collections.abc import Callable
from contextlib import suppress
from functools import reduce
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc
import sqlglot
from sqlglot import exp

from bsse.errors import InputError

Lookup = Callable[[str], pa.Field]
"""Gives the column that a name stands for, or raises InputError."""
Predicate = Callable[[pa.Table], pa.ChunkedArray]
"""Tests each row. As in SQL, the result is null where it is unknown."""

# For each operator: its function, and the function for when the constant comes first.
_COMPARISONS = {
    exp.EQ: (pc.equal, pc.equal),
    exp.NEQ: (pc.not_equal, pc.not_equal),
    exp.LT: (pc.less, pc.greater),
    exp.LTE: (pc.less_equal, pc.greater_equal),
    exp.GT: (pc.greater, pc.less),
    exp.GTE: (pc.greater_equal, pc.less_equal),
}
_CONNECTIVES = {exp.And: pc.and_kleene, exp.Or: pc.or_kleene}
_TIMESTAMP = pa.timestamp("us")
_SQL_DATE = exp.DataType.Type.DATE
_SQL_TIMESTAMPS = (exp.DataType.Type.TIMESTAMP, exp.DataType.Type.TIMESTAMPNTZ)
_EXACT_NUMBER = pa.decimal256(76, 38)  # Holds any int64, and any DECIMAL of SQL.
_QUOTED_CHARACTERS = 200  # A message quotes so much of a condition, to stay readable.
_ALLOWED = (
    "a condition compares columns with constants by =, <>, <, <=, >, >=, IN, BETWEEN "
    "and IS NULL, joined by AND, OR and NOT. Text and dates go in single quotes"
)


def parse_condition(text: str, lookup: Lookup) -> Predicate:
    """Turn a condition in SQL into a test of tables that have the columns which it looked up."""
    try:
        trees = sqlglot.Dialect().parse_into(exp.Condition, text)
        if len(trees) != 1 or trees[0] is None:
            raise InputError(f"--where must be one condition; {_ALLOWED}")
        return _predicate(trees[0], lookup)
    except (sqlglot.errors.SqlglotError, RecursionError):
        quoted = repr(text[:_QUOTED_CHARACTERS])
        raise InputError(f"cannot read the condition {quoted}; {_ALLOWED}") from None


def _predicate(node: Any, lookup: Lookup) -> Predicate:
    node = node.unnest()
    if connective := _CONNECTIVES.get(type(node)):
        parts = [_predicate(part, lookup) for part in node.flatten()]
        return lambda table: reduce(connective, (part(table) for part in parts))
    if isinstance(node, exp.Not):
        return _negated(_predicate(node.this, lookup))
    if type(node) in _COMPARISONS:
        return _comparison(node, lookup)
    if isinstance(node, exp.Between):
        return _between(node, _column(node.this, lookup))
    if isinstance(node, exp.In):
        return _in_list(node, _column(node.this, lookup))
    if isinstance(node, exp.Is):
        test = _is(node, _column(node.this, lookup))
        return _negated(test) if node.args.get("negate") else test
    field = _column(node, lookup)
    if field.type != pa.bool_():
        raise InputError(f"column {field.name!r} is not true or false; compare it with a value")
    return operator.itemgetter(field.name)


def _negated(predicate: Predicate) -> Predicate:
    return lambda table: pc.invert(predicate(table))


def _comparison(node: Any, lookup: Lookup) -> Predicate:
    compare, mirrored = _COMPARISONS[type(node)]
    column, constant = node.this.unnest(), node.expression.unnest()
    if isinstance(constant, exp.Column) and not isinstance(column, exp.Column):
        column, constant = constant, column
        compare = mirrored
    field = _column(column, lookup)
    (value,) = _constants([constant], field)
    return lambda table: compare(_cells(table, field, value.type), value)


def _between(node: exp.Between, field: pa.Field) -> Predicate:
    if node.args.get("symmetric"):
        raise _refusal(node)
    low, high = _constants([node.args["low"], node.args["high"]], field)

    def test(table: pa.Table) -> pa.ChunkedArray:
        cells = _cells(table, field, low.type)
        return pc.and_kleene(pc.greater_equal(cells, low), pc.less_equal(cells, high))

    return test


def _in_list(node: exp.In, field: pa.Field) -> Predicate:
    if not node.expressions:
        raise _refusal(node)
    listed = _constants(node.expressions, field)
    unknown = pa.scalar(None, pa.bool_())
    if_absent = unknown if listed.null_count else pa.scalar(False)

    def test(table: pa.Table) -> pa.ChunkedArray:
        cells = _cells(table, field, listed.type)
        is_listed = pc.is_in(_without_negative_zero(cells), _without_negative_zero(listed))
        return pc.if_else(cells.is_null(), unknown, pc.if_else(is_listed, True, if_absent))

    return test


def _without_negative_zero(values: Any) -> Any:
    """`is_in` compares bits, which tell -0.0 from 0.0. Adding zero makes them alike."""
    if not pa.types.is_floating(values.type):
        return values
    return pc.add(values, pa.scalar(0, values.type))


def _is(node: exp.Is, field: pa.Field) -> Predicate:
    if isinstance(node.expression, exp.Null):
        return lambda table: table[field.name].is_null(nan_is_null=True)
    if not isinstance(node.expression, exp.Boolean):
        raise _refusal(node)
    (value,) = _constants([node.expression], field)
    return lambda table: pc.equal(table[field.name], value).fill_null(False)


def _column(node: Any, lookup: Lookup) -> pa.Field:
    if not isinstance(node, exp.Column) or node.table:
        raise _refusal(node)
    return lookup(node.name)


def _cells(table: pa.Table, field: pa.Field, common_type: pa.DataType) -> pa.ChunkedArray:
    """Cast a column for a comparison. NaN is a missing value, and becomes null."""
    cells = table[field.name]
    if pa.types.is_floating(cells.type):
        cells = pc.if_else(pc.is_nan(cells), None, cells)
    return cells.cast(common_type, safe=False)


def _constants(nodes: list[Any], field: pa.Field) -> pa.Array:
    """Read the constants of one test, in the type in which they are compared with the column."""
    if pa.types.is_list(field.type):
        raise InputError(f"column {field.name!r} holds lists, which only IS NULL can test")
    nodes = [node.unnest() for node in nodes]
    texts = [_constant_text(node, field) for node in nodes]
    types = _common_types(nodes, field.type)
    for node, text in zip(nodes, texts, strict=True):
        if all(_parse([text], common_type) is None for common_type in types):
            raise InputError(
                f"column {field.name!r} holds {_contents(field.type)}, and {node.sql()} is none"
            )
    parsed = (_parse(texts, common_type) for common_type in types)
    return next(constants for constants in parsed if constants is not None)


def _constant_text(node: Any, field: pa.Field) -> str | None:
    """The text of a constant, with no quotes, or None for NULL."""
    if isinstance(node, exp.Column):
        raise InputError(
            f"{node.sql()} is no constant; two columns cannot be compared, and text goes in "
            f"single quotes, as in '{node.name}'"
        )
    if isinstance(node, exp.Null):
        return None
    if isinstance(node, exp.Cast) and pa.types.is_temporal(field.type):
        if node.to.this in _SQL_TIMESTAMPS:
            return _constant_text(node.this, field)
        if node.to.this == _SQL_DATE:
            text = _constant_text(node.this, field)
            day = _parse([text], pa.date32())
            return text if day is None else day.cast(pa.string())[0].as_py()
    if isinstance(node, exp.Neg) and isinstance(node.this, exp.Literal) and node.this.is_number:
        text = f"-{node.this.this}"
    elif isinstance(node, exp.Literal | exp.Boolean):
        text = str(node.this)
    else:
        raise _refusal(node)
    if field.type == pa.string() and not node.is_string:
        raise InputError(f"column {field.name!r} holds text; put {text} in single quotes")
    return text


def _common_types(nodes: list[Any], column_type: pa.DataType) -> list[pa.DataType]:
    """The types in which a column may be compared with these constants. The first that fits wins.

    A constant takes the column's type, so that 19.99 equals a float32 19.99. But a TIMESTAMP widens
    a column of dates, and a number with an exponent, which is a DOUBLE, widens any number.
    """
    if pa.types.is_temporal(column_type):
        has_time = any(isinstance(n, exp.Cast) and n.to.this in _SQL_TIMESTAMPS for n in nodes)
        return [_TIMESTAMP if has_time else column_type]
    if not _is_number(column_type):
        return [column_type]
    if any(node.is_number and "e" in node.sql().lower() for node in nodes):
        return [pa.float64()]
    if pa.types.is_integer(column_type):
        return [column_type, _EXACT_NUMBER, pa.float64()]
    return [column_type]


def _parse(texts: list[str | None], common_type: pa.DataType) -> pa.Array | None:
    """Read texts as one type, or return None if any is no such value. A date drops its time."""
    with suppress(pa.ArrowInvalid):
        strings = pa.array(texts, pa.string())
        if pa.types.is_temporal(common_type):
            return strings.cast(_TIMESTAMP).cast(common_type, safe=False)
        return strings.cast(common_type)
    return None


def _is_number(column_type: pa.DataType) -> bool:
    return bool(pa.types.is_integer(column_type) or pa.types.is_floating(column_type))


def _contents(column_type: pa.DataType) -> str:
    if _is_number(column_type):
        return "numbers"
    return "dates such as '2024-01-31'" if pa.types.is_temporal(column_type) else "flags"


def _refusal(node: Any) -> InputError:
    return InputError(f"{node.sql()[:_QUOTED_CHARACTERS]} is not allowed; {_ALLOWED}")

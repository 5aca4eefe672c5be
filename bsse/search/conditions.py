"""`--where`: comparisons of columns with constants, as SQL writes them, and nothing else.

sqlglot only parses. The few kinds of node that are named here become an Arrow expression.
"""

import operator
from collections.abc import Callable
from functools import reduce
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc
import sqlglot
from sqlglot import exp

from bsse.errors import InputError

Lookup = Callable[[str], pa.Field]

_COMPARISONS = {
    exp.EQ: operator.eq,
    exp.NEQ: operator.ne,
    exp.LT: operator.lt,
    exp.LTE: operator.le,
    exp.GT: operator.gt,
    exp.GTE: operator.ge,
}
_JOINS = {exp.And: operator.and_, exp.Or: operator.or_}
_DATED = exp.DataType.Type.DATE, exp.DataType.Type.TIMESTAMP, exp.DataType.Type.TIMESTAMPNTZ
_ALLOWED = (
    "a condition compares columns with constants by =, <>, <, <=, >, >=, IN, BETWEEN "
    "and IS NULL, joined by AND, OR and NOT. Text and dates go in single quotes"
)


def parse_condition(text: str, lookup: Lookup) -> pc.Expression:
    """`lookup` gives the column of a name, or refuses it."""
    try:
        trees = sqlglot.Dialect().parse_into(exp.Condition, text)
        if len(trees) != 1 or trees[0] is None:
            raise InputError(f"--where must be one condition; {_ALLOWED}")
        return _test(trees[0], lookup)
    except (sqlglot.errors.SqlglotError, RecursionError):
        raise InputError(f"cannot read the condition {text[:200]!r}; {_ALLOWED}") from None


def _test(node: Any, lookup: Lookup) -> pc.Expression:
    node = node.unnest()
    if join := _JOINS.get(type(node)):
        return reduce(join, (_test(part, lookup) for part in node.flatten()))
    if isinstance(node, exp.Not):
        return ~_test(node.this, lookup)
    if compare := _COMPARISONS.get(type(node)):
        left, right = node.this.unnest(), node.expression.unnest()
        if isinstance(left, exp.Column):
            field = _column(left, lookup)
            return compare(pc.field(field.name), _constant(right, field))
        field = _column(right, lookup) if isinstance(right, exp.Column) else _column(left, lookup)
        return compare(pc.scalar(_constant(left, field)), pc.field(field.name))
    if not isinstance(node, exp.Is | exp.In | exp.Between):
        if (field := _column(node, lookup)).type != pa.bool_():
            raise InputError(f"column {field.name!r} is not true or false; compare it with a value")
        return pc.field(field.name)
    own = pc.field((field := _column(node.this, lookup)).name)
    if isinstance(node, exp.Between) and not node.args.get("symmetric"):
        low, high = (_constant(node.args[end], field) for end in ("low", "high"))
        return (own >= low) & (own <= high)
    if isinstance(node, exp.Is) and isinstance(node.expression, exp.Null):
        return (
            ~own.is_null(nan_is_null=True)
            if node.args.get("negate")
            else own.is_null(nan_is_null=True)
        )
    if isinstance(node, exp.Is) and isinstance(node.expression, exp.Boolean):
        found = pc.coalesce(own == _constant(node.expression, field), pa.scalar(False))
        return ~found if node.args.get("negate") else found
    if not isinstance(node, exp.In) or not node.expressions:
        raise _refusal(node)
    listed = [_constant(item, field) for item in node.expressions]
    found = own.isin([item.as_py() for item in listed if item.is_valid] or pa.array([], field.type))
    # As in SQL, a null on either side makes "not found" unknown.
    unknown = own.is_null() | (~found & pc.scalar(not all(item.is_valid for item in listed)))
    return pc.if_else(unknown, pa.scalar(None, pa.bool_()), found)


def _column(node: Any, lookup: Lookup) -> pa.Field:
    if not isinstance(node, exp.Column) or node.table:
        raise _refusal(node)
    return lookup(node.name)


def _constant(node: Any, field: pa.Field) -> pa.Scalar:
    kind, node, sign = field.type, node.unnest(), ""
    if pa.types.is_list(kind):
        raise InputError(f"column {field.name!r} holds lists, which only IS NULL can test")
    if isinstance(node, exp.Column):
        raise InputError(
            f"{node.sql()} is no constant; two columns cannot be compared, and text goes in "
            f"single quotes, as in '{node.name}'"
        )
    if isinstance(node, exp.Neg) and node.this.is_number:
        node, sign = node.this, "-"
    if isinstance(node, exp.Cast) and node.to.this in _DATED and pa.types.is_temporal(kind):
        node = node.this
    if isinstance(node, exp.Null):
        return pa.scalar(None, kind)
    if not isinstance(node, exp.Literal | exp.Boolean):
        raise _refusal(node)
    text, numeric = pa.scalar(sign + str(node.this)), kind in (pa.int64(), pa.float64())
    if kind == pa.string() and not node.is_string:
        raise InputError(f"column {field.name!r} holds text; put {text} in single quotes")
    for tried in (
        kind,
        pa.float64() if numeric else pa.timestamp("us") if pa.types.is_temporal(kind) else kind,
    ):
        try:
            return text.cast(tried)
        except pa.ArrowInvalid:
            continue
    held = (
        "numbers"
        if numeric
        else "dates such as '2024-01-31'"
        if pa.types.is_temporal(kind)
        else "flags"
    )
    raise InputError(f"column {field.name!r} holds {held}, and {node.sql()} is none")


def _refusal(node: Any) -> InputError:
    return InputError(f"{node.sql()[:200]} is not allowed; {_ALLOWED}")

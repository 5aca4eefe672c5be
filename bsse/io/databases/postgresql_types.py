"""The types of PostgreSQL that ADBC gives as bare bytes, or in a form that would be misread."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from bsse.schema.columns import values

_FINITE = "CASE WHEN isfinite({0}) THEN {0} END"  # Arrow has no date for `infinity`.
_SELECTED = {
    "bpchar": "{0}::text",  # This drops the padding of char(n).
    "date": _FINITE,
    "timestamp": _FINITE,
    "timestamptz": _FINITE,
    "timetz": "({0} AT TIME ZONE 'UTC')::time",
    "interval": "extract(epoch FROM {0})::float8",
    "money": "{0}::numeric",
    "numeric": "{0}",
    "_numeric": "{0}::float8[]",
    "vector": "{0}",
    "halfvec": "{0}::real[]",
    "sparsevec": "{0}::vector",
}
_MAX_DIGITS = 38  # Arrow's decimal128 holds so many.


def selected(alias: str, field: pa.Field) -> str:
    """Return the SQL that selects a column. A type that Arrow lacks is read as its text."""
    if (name := _type_name(field)) in _SELECTED:
        return _SELECTED[name].format(alias)
    is_array = values.is_list(field.type)
    item = field.type.value_type if is_array else field.type
    if isinstance(item, pa.BaseExtensionType) or pa.types.is_nested(item):
        return f"{alias}::text[]" if is_array else f"{alias}::text"
    return alias


def decoded(column: pa.Array, field: pa.Field) -> pa.Array:
    """Finish what `selected` began. `field` describes the column before that."""
    name = _type_name(field)
    if name in ("vector", "sparsevec"):
        return _vectors(values.plain(column))
    return _numbers(values.plain(column)) if name in ("numeric", "money") else column


def _type_name(field: pa.Field) -> str:
    return str(field.metadata[b"POSTGRESQL:type"].decode())


def _vectors(cells: pa.Array) -> pa.Array:
    """pgvector sends four bytes of header, and then big-endian floats.

    A cast to real[] would have the server send each float apart, in twice the bytes.
    """
    _, offsets, content = cells.buffers()
    starts = np.frombuffer(offsets, np.int32, len(cells) + 1, 4 * cells.offset) // 4
    words = np.frombuffer(content or b"", ">f4", starts[-1]).astype(np.float32)
    with_headers = pa.ListArray.from_arrays(starts, words, mask=cells.is_null())
    return pc.list_slice(with_headers, 1)


def _numbers(texts: pa.Array) -> pa.Array:
    """Read numerics as decimals with the most places that any has, if that type holds them."""
    texts = pc.if_else(pc.equal(texts, "nan"), None, texts)
    point, length = pc.find_substring(texts, "."), pc.binary_length(texts)
    places = pc.max(pc.if_else(pc.less(point, 0), 1, pc.subtract(length, point))).as_py() or 1
    try:
        return texts.cast(pa.decimal128(_MAX_DIGITS, min(places - 1, _MAX_DIGITS)))
    except pa.ArrowInvalid:  # Whole numbers may be ids, so they keep their digits as text.
        return texts.cast(pa.float64()) if places > 1 else texts

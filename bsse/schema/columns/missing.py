"""The values of `--missing`, which stand for an empty cell in any kind of column."""

import re
from collections.abc import Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from bsse.schema.columns import number, values, vector

# Only a plain number stands for its other spellings, so that 0000000000 and 0 stay apart.
# One of over 15 digits is a code, which a float could not tell from its neighbours.
_PLAIN_NUMBER = re.compile(r"-?(0|[1-9]\d{0,14})(\.\d+)?([eE][+-]?\d+)?")
_LIKE_A_NUMBER = "^[-\u2212]?(0$|0[.,]|[1-9])"
_ISO_DATE = re.compile(r"\d{4}-\d\d-\d\d")
_MIDNIGHT = r"(?:[ T]00:00(?::00(?:\.0+)?)?(?:Z|[+-][\d:]+)?)?"


def emptied(column: pa.Array, missing: Sequence[str]) -> pa.Array:
    """Return `column` with null in each cell, or item of a list, that is one of `missing`."""
    if not missing or column.null_count == len(column):
        return column
    if values.is_list(column.type):
        items, _ = values.flattened(column)
        offsets = np.append(0, values.list_lengths(column).cumsum())
        return pa.LargeListArray.from_arrays(
            offsets, emptied(items, missing), mask=column.is_null()
        )
    if not values.is_scalar(column.type):
        return column
    if pa.types.is_floating(column.type):
        return pc.if_else(among(column.to_numpy(zero_copy_only=False), missing), None, column)
    texts = pc.utf8_trim_whitespace(column.cast(pa.large_string()))
    pattern = f"^(?:{'|'.join(map(_pattern, missing))})$"
    is_missing = values.as_mask(pc.match_substring_regex(texts, pattern, ignore_case=True))
    numeric = pc.if_else(pc.match_substring_regex(texts, _LIKE_A_NUMBER), texts, None)
    is_missing = is_missing | among(number.read(numeric)[0], missing)
    if values.is_text(column.type) and vector.holds_lists(column):
        column = _without_items(column, missing)
    return pc.if_else(is_missing, None, column)


def among(floats: np.ndarray, missing: Sequence[str]) -> values.Mask:
    """Mark the floats that are one of `missing`, at their own precision."""
    numbers = [float(text) for text in missing if _PLAIN_NUMBER.fullmatch(text)]
    with np.errstate(over="ignore"):
        return np.isin(floats, np.array(numbers, floats.dtype))


def _pattern(text: str) -> str:
    """Return a regular expression for a value. That of a date also matches its midnight."""
    return re.escape(text) + (_MIDNIGHT if _ISO_DATE.fullmatch(text) else "")


def _without_items(column: pa.Array, missing: Sequence[str]) -> pa.Array:
    """Put nan for the missing items of those texts that spell a list, such as [1, -999.0]."""
    item = rf"([\[,\s])(?:{'|'.join(map(re.escape, missing))})(?:\.0*)?([\],\s])"
    mended = column
    for _ in range(2):  # Two neighbours share a separator, which one pass can match only once.
        mended = pc.replace_substring_regex(mended, item, r"\1nan\2")
    return pc.if_else(pc.starts_with(column, "["), mended, column)

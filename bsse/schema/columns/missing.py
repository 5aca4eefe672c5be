"""The values of `--missing`, which stand for an empty cell in any kind of column."""

import re
from collections.abc import Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from bsse.schema.columns import values, vector

# Only a plain number stands for its other spellings, so that 0000000000 does not stand for 0.
_PLAIN_NUMBER = re.compile(r"(-?(?:0|[1-9]\d*))(?:\.(\d*?)0*)?([eE][+-]?\d+)?")
_ISO_DATE = re.compile(r"\d{4}-\d\d-\d\d")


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
    pattern = rf"^\s*(?:{'|'.join(map(_spellings, missing))})\s*$"
    is_missing = pc.match_substring_regex(column.cast(pa.large_string()), pattern, ignore_case=True)
    if values.is_text(column.type) and vector.holds_lists(column):
        column = _without_items(column, missing)
    return pc.if_else(is_missing, None, column)


def among(floats: np.ndarray, missing: Sequence[str]) -> values.Mask:
    """Mark the floats that are one of `missing`, at their own precision."""
    numbers = [float(text) for text in missing if _PLAIN_NUMBER.fullmatch(text)]
    with np.errstate(over="ignore"):
        return np.isin(floats, np.array(numbers, floats.dtype))


def _spellings(text: str, marks: str = ".,") -> str:
    """Return a regular expression for a value, as a file with these decimal `marks` spells it."""
    if (number := _PLAIN_NUMBER.fullmatch(text)) and not number[3]:
        # With three zeros after a comma, -999,000 is more likely a larger number.
        fraction = rf"[{marks}]{number[2]}0*" if number[2] else rf"(?:\.0+|[{marks}]00?)?"
        return number[1] + fraction
    if _ISO_DATE.fullmatch(text):
        return rf"{text}(?:[ T]00:00(?::00(?:\.0+)?)?(?:Z|[+-][\d:]+)?)?"
    return re.escape(text)


def _without_items(column: pa.Array, missing: Sequence[str]) -> pa.Array:
    """Put nan for the missing items of those texts that spell a list, such as [1, -999]."""
    # Inside a list a comma separates items, and is never a decimal mark.
    spellings = "|".join(_spellings(text, marks=".") for text in missing)
    item = rf"([\[,\s])(?:{spellings})([\],\s])"
    mended = column
    for _ in range(2):  # Two neighbours share a separator, which one pass can match only once.
        mended = pc.replace_substring_regex(mended, item, r"\1nan\2")
    return pc.if_else(pc.starts_with(column, "["), mended, column)

"""Columns of true and false, yes and no, or 1 and 0."""

from collections.abc import Iterable, Mapping

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from bsse.schema.columns import number, values
from bsse.schema.columns.values import Floats, Read

FLAGS = {"true": 1.0, "yes": 1.0, "1": 1.0, "false": 0.0, "no": 0.0, "0": 0.0}


def are_flags(texts: Iterable[str]) -> bool:
    """Tell whether each of a column's distinct texts is a yes, a no or a missing value."""
    return all(text.lower().removesuffix(".0") in (*FLAGS, *values.MISSING) for text in texts)


def read(column: pa.Array, meanings: Mapping[str, float] = FLAGS) -> Read:
    """Read cells as 1 or 0. Text is looked up in `meanings`, in lower case."""

    def look_up(texts: pa.Array) -> Floats:
        places = pc.index_in(pc.replace_substring_regex(texts, r"[.,]0+$", ""), pa.array(meanings))
        return values.as_floats(pa.array(meanings.values()).take(places))

    if values.is_text(column.type):
        return values.by_distinct(column, look_up)
    numbers, unread = number.read(column)
    return numbers, unread | ~(np.isin(numbers, (0, 1)) | np.isnan(numbers))

"""Yes and no."""

from collections.abc import Iterable, Mapping

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from bsse.schema.columns import number, values
from bsse.schema.columns.values import Floats, Read

FLAGS = {"true": 1.0, "yes": 1.0, "1": 1.0, "false": 0.0, "no": 0.0, "0": 0.0}


def are_flags(texts: Iterable[str]) -> bool:
    """A category's profile lists all that such a column holds, so it needs none of its own."""
    return all(text.lower().removesuffix(".0") in (*FLAGS, *values.MISSING) for text in texts)


def read(column: pa.Array, meanings: Mapping[str, float] = FLAGS) -> Read:
    def look_up(texts: pa.Array) -> Floats:
        places = pc.index_in(pc.replace_substring_regex(texts, r"[.,]0+$", ""), pa.array(meanings))
        return values.as_floats(pa.array(meanings.values()).take(places))

    if values.is_text(column.type):
        return values.by_distinct(column, look_up)
    found, unread = number.read(column)
    return found, unread | ~(np.isin(found, (0, 1)) | np.isnan(found))

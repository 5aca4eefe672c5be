"""Free text, and lists of it. Its cells are kept as written; `bsse.text` makes their features."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from bsse.schema.columns import keys, values
from bsse.text.folding import MAX_CHARACTERS


def is_list_of_texts(kind: pa.DataType) -> bool:
    if not values.is_list(kind):
        return False
    inner = getattr(kind.value_type, "value_type", kind.value_type)  # past a dictionary
    is_plain = not values.is_list(kind.value_type)
    return is_plain and (values.is_text(inner) or pa.types.is_string_view(inner))


def read(cells: pa.Array, listed: bool = False) -> pa.Array:
    """string, or a list of them if `listed`, whichever the cells are. Null where empty."""
    if values.is_list(cells.type):
        lengths, flat = pc.list_value_length(cells).fill_null(0), values.plain(cells.flatten())
    else:
        lengths, flat = np.ones(len(cells), np.int64), cells
    if not values.is_scalar(flat.type):
        values.refuse(values.present(cells), "is not text")
        flat = pa.nulls(len(flat))
    texts = keys.as_text(flat)
    if not listed and flat is cells:
        return texts
    rows = np.repeat(np.arange(len(cells)), lengths)[values.present(texts)]
    counts = np.bincount(rows, minlength=len(cells))
    offsets = pa.array(np.append(0, counts.cumsum()), pa.int32())
    lists = pa.ListArray.from_arrays(offsets, texts.drop_null(), mask=pa.array(counts == 0))
    return lists if listed else pc.binary_join(lists, " ")


def count_long(cells: pa.Array) -> int:
    """The cells that are compared only in part."""
    if not values.is_text(cells.type) and not is_list_of_texts(cells.type):
        return 0
    return int(pc.greater(pc.utf8_length(read(cells)), MAX_CHARACTERS).true_count)

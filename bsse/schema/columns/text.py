"""Free text, and lists of it. Its cells are kept as written; `bsse.text` makes their features."""

import pyarrow as pa
import pyarrow.compute as pc

from bsse.schema.columns import keys, values
from bsse.text.folding import MAX_CHARACTERS


def is_list_of_texts(kind: pa.DataType) -> bool:
    if not values.is_list(kind):
        return False
    item = kind.value_type
    if pa.types.is_dictionary(item):
        item = item.value_type
    return values.is_text(item) or pa.types.is_string_view(item)


def read(cells: pa.Array, listed: bool = False) -> pa.Array:
    """Read each cell as a string or, if `listed`, as a list of strings. An empty cell is null."""
    flat, rows = values.flattened(cells)
    if not values.is_scalar(flat.type):
        values.refuse(values.present(cells), "is not text")
        flat = pa.nulls(len(flat))
    texts = keys.as_text(flat)
    if not listed and flat is cells:
        return texts
    lists = values.as_lists(texts, rows, len(cells))
    return lists if listed else pc.binary_join(lists, " ")


def count_long(cells: pa.Array) -> int:
    """Count the cells that are so long that only their start is compared."""
    if not values.is_text(cells.type) and not is_list_of_texts(cells.type):
        return 0
    return int(pc.greater(pc.utf8_length(read(cells)), MAX_CHARACTERS).true_count)

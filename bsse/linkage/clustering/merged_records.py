"""One record for each cluster."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from bsse.io.hashing import hash_keys
from bsse.text.fields import Field, Records


def merge_records(
    fields: tuple[Field, ...], values: pa.Table, clusters: np.ndarray
) -> dict[str, pa.Array]:
    """Each column's commonest value that is not empty, for each cluster in ascending order.

    Spellings that fold alike count together. A tie goes to the earliest row.
    """
    records, merged = Records(fields, values), {}
    for field, text in zip(fields, records.texts, strict=True):
        if field.kind == "vector":
            numbers = records.numbers[:, field.span]
            cells = pa.FixedSizeListArray.from_arrays(
                pa.array(numbers.ravel(), from_pandas=True), field.width
            )
            filled, votes = ~np.isnan(numbers).all(axis=1), np.arange(len(values))
        else:
            cells = values[field.name].combine_chunks()
            text = cells if field.kind == "measure" else text
            filled = np.asarray(text.is_valid())
            votes = np.unique(hash_keys(text.fill_null("")), return_inverse=True)[1]
        _, places, counts = np.unique(
            clusters * len(values) + votes, return_inverse=True, return_counts=True
        )
        order = np.lexsort((~np.asarray(cells.is_valid()), -counts[places] * filled, clusters))
        merged[field.name] = pc.take(cells, order[np.diff(clusters[order], prepend=-1) != 0])
    return merged

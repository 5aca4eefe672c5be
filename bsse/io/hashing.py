"""Ids and labels as integers that any process computes alike."""

import numpy as np
import pyarrow as pa

from bsse.kernels.keys import hash_values


def hash_keys(values: pa.Array) -> np.ndarray:
    """uint64 (values,) for integers or text without nulls, equal where the values are."""
    if pa.types.is_integer(values.type):
        return np.array(values, np.int64).view(np.uint64)
    values = values.cast(pa.large_binary())
    _, offsets, content = values.buffers()
    starts = np.frombuffer(offsets, np.int64, len(values) + 1, 8 * values.offset)
    return hash_values(np.frombuffer(content or b"", np.uint8).copy(), starts.copy())

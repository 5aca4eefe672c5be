"""Hashes of ids and labels, which are the same in every process."""

import numpy as np
import pyarrow as pa

from bsse.kernels.keys import hash_values


def hash_keys(values: pa.Array) -> np.ndarray:
    """Return a uint64 hash of each value. The values are integers or text, with no nulls."""
    if pa.types.is_integer(values.type):
        return np.array(values, np.int64).view(np.uint64)
    values = values.cast(pa.large_binary())
    _, offsets, content = values.buffers()
    starts = np.frombuffer(offsets, np.int64, len(values) + 1, 8 * values.offset)
    return hash_values(np.frombuffer(content or b"", np.uint8).copy(), starts.copy())

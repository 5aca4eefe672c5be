"""Labels as small integers: (n, most labels of a row) int32 from 0, padded with -1."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from bsse.errors import InputError


def number_labels(column: pa.Array | pa.ChunkedArray | np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The int64 places of the labelled rows, and their numbered labels.

    A row holds one value or a list of them. Null, NaN, empty text and an empty list are no label.
    """
    values = as_arrow(column)
    owners = np.arange(len(values))
    if pa.types.is_nested(values.type):
        owners = np.repeat(owners, pc.list_value_length(values).fill_null(0).to_numpy())
        values = values.flatten()
    if pa.types.is_dictionary(values.type):
        values = values.dictionary_decode()
    present = pc.invert(pc.is_null(values, nan_is_null=True))
    if values.type in (pa.string(), pa.large_string()):
        present = pc.and_kleene(present, pc.not_equal(values, ""))
    owners = owners[present.to_numpy(zero_copy_only=False)]
    if not len(owners):
        return owners, np.empty((0, 1), np.int32)
    numbers = values.filter(present).dictionary_encode().indices.to_numpy()
    owners, numbers = np.divmod(np.unique(owners << 32 | numbers), 1 << 32)
    places, starts, counts = np.unique(owners, return_index=True, return_counts=True)
    labels = np.full((len(places), counts.max()), -1, np.int32)
    rows = np.repeat(np.arange(len(places)), counts)
    labels[rows, np.arange(len(rows)) - starts[rows]] = numbers
    return places, labels


def share_a_label(labels: np.ndarray, pairs: np.ndarray) -> np.ndarray:
    """(pairs,) bool: whether the two rows of each pair have a label in common."""
    left, right = labels[pairs[:, 0]], labels[pairs[:, 1]]
    shared = np.zeros(len(pairs), bool)
    for label in left.T:
        shared |= (label >= 0) & (right == label[:, None]).any(axis=1)
    return shared


def label_overlap(left: np.ndarray, right: np.ndarray) -> np.ndarray:
    """Bool (n, m): which of (n, most) and (m, most) labels have one in common."""
    if left.shape[1] == 1:
        return (left == right.T) & (left >= 0)
    known = np.unique(left[left >= 0])
    holds = np.zeros((len(left) + len(right), len(known)), np.float32)
    both = np.concatenate([left, right])
    row, slot = np.nonzero(np.isin(both, known))
    holds[row, known.searchsorted(both[row, slot])] = 1
    return holds[: len(left)] @ holds[len(left) :].T > 0


def as_arrow(column: pa.Array | pa.ChunkedArray | np.ndarray) -> pa.Array:
    if isinstance(column, pa.ChunkedArray):
        return column.combine_chunks()
    if isinstance(column, pa.Array):
        return column
    try:
        return pa.array(column.tolist(), from_pandas=True)
    except (pa.ArrowException, OverflowError) as error:
        raise InputError(f"labels must be all numbers or all text: {error}") from None

"""Labels as small integers, and tests of whether rows have a label in common.

Numbered labels are an int32 array of shape (rows, most labels of a row). The numbers start at 0,
and a row with fewer labels is padded with -1.
"""

from typing import TypeAlias

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from bsse.errors import InputError

LabelColumn: TypeAlias = pa.Array | pa.ChunkedArray | np.ndarray


def number_labels(column: LabelColumn) -> tuple[np.ndarray, np.ndarray]:
    """Return the int64 positions of the labelled rows, and their numbered labels.

    A row holds one value or a list of them. Null, NaN, empty text and an empty list are no label.
    """
    values = as_arrow(column)
    rows = np.arange(len(values))
    if pa.types.is_nested(values.type):
        rows = np.repeat(rows, pc.list_value_length(values).fill_null(0).to_numpy())
        values = values.flatten()
    if pa.types.is_dictionary(values.type):
        values = values.dictionary_decode()
    present = pc.invert(pc.is_null(values, nan_is_null=True))
    if values.type in (pa.string(), pa.large_string()):
        present = pc.and_kleene(present, pc.not_equal(values, ""))
    rows = rows[present.to_numpy(zero_copy_only=False)]
    if not len(rows):
        return rows, np.empty((0, 1), np.int32)
    numbers = values.filter(present).dictionary_encode().indices.to_numpy()
    # A label that a row lists twice counts once.
    rows, numbers = np.divmod(np.unique(rows << 32 | numbers), 1 << 32)
    labelled, starts, counts = np.unique(rows, return_index=True, return_counts=True)
    labels = np.full((len(labelled), counts.max()), -1, np.int32)
    positions = np.repeat(np.arange(len(labelled)), counts)
    labels[positions, np.arange(len(positions)) - starts[positions]] = numbers
    return labelled, labels


def number_together(*columns: pa.ChunkedArray) -> list[np.ndarray]:
    """Number the labels of several columns of one type, so that equal labels get equal numbers.

    Every row is kept. An unlabelled one holds only -1.
    """
    chunks = [chunk for column in columns for chunk in column.chunks]
    joined = pa.chunked_array(chunks, columns[0].type)
    labelled, numbers = number_labels(joined)
    labels = np.full((len(joined), numbers.shape[1]), -1, np.int32)
    labels[labelled] = numbers
    return np.split(labels, np.cumsum([len(column) for column in columns])[:-1])


def labels_match(left: np.ndarray, right: np.ndarray) -> np.ndarray:
    """Tell, row against row, whether two arrays of numbered labels have a label in common.

    The last axis holds a row's labels, and the other axes broadcast.
    """
    shared = np.zeros(np.broadcast_shapes(left.shape[:-1], right.shape[:-1]), bool)
    for label in np.moveaxis(left, -1, 0):
        shared |= (label >= 0) & (right == label[..., None]).any(axis=-1)
    return shared


def share_a_label(labels: np.ndarray, pairs: np.ndarray) -> np.ndarray:
    """Tell, for each of the (n, 2) pairs of rows, whether its rows have a label in common."""
    return labels_match(labels[pairs[:, 0]], labels[pairs[:, 1]])


def label_overlap(left: np.ndarray, right: np.ndarray) -> np.ndarray:
    """Tell which rows of `left` share a label with which of `right`, as a bool matrix."""
    if left.shape[1] == 1:
        return (left == right.T) & (left >= 0)
    distinct = np.unique(left[left >= 0])
    both = np.concatenate([left, right])
    rows, slots = np.nonzero(np.isin(both, distinct))
    one_hot = np.zeros((len(both), len(distinct)), np.float32)
    one_hot[rows, distinct.searchsorted(both[rows, slots])] = 1
    return one_hot[: len(left)] @ one_hot[len(left) :].T > 0


def as_arrow(column: LabelColumn) -> pa.Array:
    if isinstance(column, pa.ChunkedArray):
        return column.combine_chunks()
    if isinstance(column, pa.Array):
        return column
    try:
        return pa.array(column.tolist(), from_pandas=True)
    except (pa.ArrowException, OverflowError) as error:
        raise InputError(f"labels must be all numbers or all text: {error}") from None

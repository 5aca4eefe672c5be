"""A row's key: its table and its slot, as one int64.

A slot is where a row is stored, and no deletion moves it. The keys of the index's own rows are
simply their slots, and keys sort by table and then by slot.
"""

import numpy as np

from bsse.storage.codes import CodeStore

INDEX = 0  # The index's own rows.
LINKED = 1  # The table of `build --link`, which is stored beside them.
INCOMING = 2  # Rows that a command was given to match with the index.

_SLOT_BITS = 40  # Room for a million million rows in each table.


def row_keys(table: int, slots: np.ndarray) -> np.ndarray:
    return np.asarray(slots, np.int64) + (table << _SLOT_BITS)


def tables_of(keys: np.ndarray) -> np.ndarray:
    return keys >> _SLOT_BITS


def slots_of(keys: np.ndarray) -> np.ndarray:
    return keys & ((1 << _SLOT_BITS) - 1)


def keys_at(index: CodeStore, positions: np.ndarray) -> np.ndarray:
    """The keys of rows that are counted without gaps: the index's, and then the linked table's.

    A build counts its input in this way, and so do the stored examples of format 2.
    """
    positions = np.asarray(positions, np.int64)
    linked = row_keys(LINKED, positions - index.n_rows)
    return np.where(positions < index.n_rows, index.codes.slots_of(positions), linked)


def positions_of(index: CodeStore, keys: np.ndarray) -> np.ndarray:
    """The inverse of `keys_at`."""
    slots = slots_of(keys)
    return np.where(tables_of(keys) == INDEX, index.codes.rows_at(slots), index.n_rows + slots)


def pair_numbers(*pairs: np.ndarray) -> list[np.ndarray]:
    """For each (pairs, 2) array of keys, numbers that are equal just where the pairs are.

    A pair equals its reverse. The numbers sort as the pairs do, by greater and then lesser key.
    """
    keys, places = np.unique(np.vstack(pairs), return_inverse=True)
    numbers = places.max(axis=1, initial=0) * len(keys) + places.min(axis=1, initial=len(keys))
    return np.split(numbers, np.cumsum([len(part) for part in pairs])[:-1])


def are_among(pairs: np.ndarray, others: np.ndarray) -> np.ndarray:
    """For each of the (pairs, 2) keys, whether `others` holds that pair or its reverse."""
    ours, theirs = pair_numbers(pairs, others)
    return np.isin(ours, theirs)

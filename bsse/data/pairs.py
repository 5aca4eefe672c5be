"""Pairs of rows that the user calls similar or dissimilar."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import ArrayLike, NDArray

from bsse.data import cells, keys
from bsse.data.inputs import open_input
from bsse.data.schema import IdType
from bsse.data.tables import Table, frame_table
from bsse.errors import InputError

_VERDICTS = cells.FLAGS | {"t": 1.0, "y": 1.0, "+1": 1.0, "f": 0.0, "n": 0.0, "-1": 0.0}
_SIDES = ("left", "right")
_MATCH_IDS = 2_000_000

Ids = Callable[[], Iterator[pa.Array]]
"""Streams a table's ids in row order."""


@dataclass(frozen=True)
class Pairs:
    """Pairs of row numbers. Once cleaned they are distinct and sorted, with left < right."""

    left: NDArray[np.int64]
    right: NDArray[np.int64]
    similar: NDArray[np.bool_]
    warnings: list[str]


def clean_pairs(left: ArrayLike, right: ArrayLike, similar: ArrayLike) -> Pairs:
    """Keep each pair once, in either order. Drop those of a row with itself, or listed as both."""
    one, other = np.asarray(left, np.int64), np.asarray(right, np.int64)
    apart = one != other
    low, high = np.minimum(one, other)[apart], np.maximum(one, other)[apart]
    order = np.lexsort((high, low))
    low, high, verdicts = low[order], high[order], np.asarray(similar, bool)[apart][order]
    is_first = np.ones(len(low), bool)
    is_first[1:] = (low[1:] != low[:-1]) | (high[1:] != high[:-1])
    first, pair = np.flatnonzero(is_first), np.cumsum(is_first) - 1
    listed = np.bincount(pair)
    agreed = np.bincount(pair, verdicts) % listed == 0
    kept = first[agreed]
    counts = {
        "pair(s) of a row with itself were left out": (~apart).sum(),
        "repeated or reversed pair(s) were counted once": (listed[agreed] - 1).sum(),
        "contradictory pair(s), both similar and dissimilar, were left out": (~agreed).sum(),
    }
    warnings = [f"{n:,} {what}" for what, n in counts.items() if n]
    if not verdicts[kept].any():
        raise InputError("; ".join(["There is no similar pair to learn from", *warnings]))
    return Pairs(low[kept], high[kept], verdicts[kept], warnings)


def read_pairs(data: Any, ids: Ids, id_type: IdType) -> Pairs:
    """Read pairs of ids as row numbers."""
    listed = _read_sides(data, [(ids, id_type)] * 2)
    pairs = clean_pairs(listed.left, listed.right, listed.similar)
    return replace(pairs, warnings=listed.warnings + pairs.warnings)


def read_links(data: Any, left_ids: pa.ChunkedArray, right_ids: Ids, right_type: IdType) -> Pairs:
    """Pairs across two tables, whose ids may overlap. They stay as they are listed."""
    left_type: IdType = "int64" if left_ids.type == pa.int64() else "string"
    links = _read_sides(data, [(lambda: iter(left_ids.chunks), left_type), (right_ids, right_type)])
    if not links.similar.any():
        raise InputError("There is no similar pair")
    return links


def _read_sides(data: Any, sides: list[tuple[Ids, IdType]]) -> Pairs:
    table = _pair_table(data)
    if not table.n_rows:
        raise InputError(f"There are no pairs in {table.name}")
    names = [table.require(side, " (pairs have the columns left and right)") for side in _SIDES]
    wanted = [
        pa.chunked_array(keys.read_ids(table, n, kind))
        for n, (_, kind) in zip(names, sides, strict=True)
    ]
    rows = np.array([_row_numbers(own, ids()) for own, (ids, _) in zip(wanted, sides, strict=True)])
    if (rows < 0).any():
        side, row = divmod(int(rows.argmin()), table.n_rows)
        n_unknown = int((rows < 0).sum())
        more = f" ({n_unknown:,} unknown in all)" if n_unknown > 1 else ""
        raise InputError(
            f"{table.place(row, names[side])}: unknown id {wanted[side][row].as_py()!r}{more}; "
            "pairs name values of the --id column, or else row numbers from 0"
        )
    warnings = list(table.warnings)
    similar = np.ones(table.n_rows, bool)
    if name := table.find("similar"):
        similar = _verdicts(table, name)
    elif others := [n for n in table.names if n not in names and n not in table.incidental]:
        warnings.append(
            f"{table.name} has no column 'similar', so every pair counts as similar "
            f"and column {others[0]!r} is not read"
        )
    return Pairs(rows[0], rows[1], similar, warnings)


def _pair_table(data: Any) -> Table:
    rows = open_input(data, "the pairs")
    if isinstance(rows, Table):
        return rows
    if rows.width not in (2, 3):
        raise InputError(f"An array of pairs has shape (n, 2), not ({rows.n_rows}, {rows.width})")
    array = np.concatenate(list(rows.blocks()) or [np.empty((0, 2))])
    return frame_table(rows.name, dict(zip((*_SIDES, "similar"), array.T, strict=False)))


def _row_numbers(wanted: pa.ChunkedArray, ids: Iterator[pa.Array]) -> NDArray[np.int64]:
    """The row of each wanted id, or -1. Only the wanted ids are ever held."""
    distinct = pc.unique(wanted)
    rows = np.full(len(distinct), -1, np.int64)
    start = 0
    for run in _long_runs(ids):
        found = pc.index_in(run.cast(distinct.type), distinct).fill_null(-1).to_numpy()
        rows[found[found >= 0]] = start + np.flatnonzero(found >= 0)
        start += len(run)
    return rows[pc.index_in(wanted, distinct).to_numpy()]


def _long_runs(ids: Iterator[pa.Array]) -> Iterator[pa.ChunkedArray]:
    # Each look-up hashes all the wanted ids again, so it should cover many rows.
    held: list[pa.Array] = []
    for part in ids:
        held += getattr(part, "chunks", [part])
        if sum(map(len, held)) >= _MATCH_IDS:
            yield pa.chunked_array(held)
            held = []
    if held:
        yield pa.chunked_array(held)


def _verdicts(table: Table, name: str) -> NDArray[np.bool_]:
    keys.require_scalar(table, name)
    parts = []
    for start, column in table.column(name):
        values, _ = cells.each(keys.as_text(column), _verdict)
        if np.isnan(values).any():
            row = int(np.isnan(values).argmax())
            value = column[row].as_py()
            found = "the cell is empty" if value is None else f"{value!r} is not understood"
            raise InputError(
                f"{table.place(start + row, name)}: {found}; use true/false, yes/no, 1/0 or 1/-1"
            )
        parts.append(values == 1)
    return np.concatenate(parts)


def _verdict(text: str) -> float | None:
    number = cells.read_number(text, ".")
    return _VERDICTS.get(cells.tidy(text).lower() if number is None else f"{number:g}")

"""Reading ids from CSV, where bsse's own results have an apostrophe before a formula sign.

The cell `'=2` is the id `=2` in a result, but the id `'=2` in a user's own file or in a result
written with `--raw`. Only the ids that exist can tell which is meant.
"""

from collections.abc import Callable, Iterable, Iterator

import pyarrow as pa
import pyarrow.compute as pc

from bsse.errors import InputError
from bsse.io.output import guard, unguard

Ids = Callable[[], Iterator[pa.Array]]
"""A function that yields a table's ids, in the order of its rows."""


def restore_ids(cells: pa.Array, ids: Ids, file: str) -> pa.Array:
    """Return the ids that the text `cells` of a CSV file stand for, among a table's text `ids`."""
    spellings = id_spellings(pc.unique(apostrophe_or_formula(cells)).to_pylist(), ids, file)
    return respell(cells, spellings)


def apostrophe_or_formula(cells: pa.Array) -> pa.Array:
    """Select the only cells that a guard can bear on: those that start with no letter or digit."""
    return cells.filter(pc.match_substring_regex(cells, r"^[^\pL\pN]"))


def id_spellings(cells: Iterable[str], ids: Ids, file: str) -> dict[str, str]:
    """Map each of a file's `cells` that has a guarding apostrophe to its id.

    A cell whose two readings are both ids is refused, unless the file also names one of the two in
    a way that cannot be mistaken. Then the cell is the other.
    """
    in_file = set(cells)
    doubtful = sorted(cell for cell in in_file if unguard(cell) != cell)
    if not doubtful:
        return {}
    known = _existing([*doubtful, *map(unguard, doubtful)], ids)
    # bsse guards all cells or none, so one that it would have guarded shows that none is.
    is_raw = any(guard(cell) != cell and not cell.startswith("'") for cell in in_file)
    spellings = {}
    for cell in doubtful:
        bare = unguard(cell)
        if cell in known and bare in known:
            names_bare = bare in in_file and is_raw
            names_cell = guard(cell) in in_file and guard(cell) not in known
            if names_bare == names_cell:
                raise InputError(
                    f"{file}: {cell} is ambiguous. It is an id, and it is also how CSV results "
                    f"write the id {bare}. Give the ids as Parquet, or from Python"
                )
            is_guarded = names_cell
        else:
            is_guarded = cell not in known and not is_raw
        if is_guarded:
            spellings[cell] = bare
    return spellings


def respell(cells: pa.Array, spellings: dict[str, str]) -> pa.Array:
    """Replace the cells that are keys of `spellings`."""
    if not spellings:
        return cells
    places = pc.index_in(cells, pa.array(spellings.keys(), cells.type))
    return pc.coalesce(pa.array(spellings.values(), cells.type).take(places), cells)


def _existing(wanted: list[str], ids: Ids) -> set[str]:
    value_set = pa.array(wanted, pa.string())
    return {id for chunk in ids() for id in chunk.filter(pc.is_in(chunk, value_set)).to_pylist()}

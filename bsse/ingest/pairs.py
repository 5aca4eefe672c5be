"""Pairs of rows that the user calls similar or dissimilar."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import ArrayLike, NDArray

from bsse.errors import InputError
from bsse.ingest import answer_sheets
from bsse.ingest.ambiguities import require_scalar
from bsse.ingest.scan import Reader, ScanRequest, scan
from bsse.io.inputs import Input
from bsse.io.splits import Splits
from bsse.io.table import Table
from bsse.schema.columns import boolean, keys, number, values
from bsse.schema.columns.values import BadCell
from bsse.schema.definition import IdType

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
    unsure: NDArray[np.int64] | None = None
    """(pairs, 2) that were answered with `?`. None unless the pairs answer `bsse suggest`."""

    def cleaned(self, first_left: int = 0) -> "Pairs":
        """`first_left` is the number that the left side's table starts from."""
        if self.unsure is not None and not self.similar.any():
            raise InputError(
                f"None of the {len(self.similar):,} answers is yes, and learning needs both kinds. "
                "Fill in `similar` with y or n, or ask for likelier pairs by passing these "
                "answers to `bsse suggest INDEX --pairs`"
            )
        own = clean_pairs(self.left + first_left, self.right, self.similar)
        unsure = None if self.unsure is None else self.unsure + np.array([first_left, 0])
        lacking = (
            "Every answer is yes, so bsse can only guess where matches end. It needs some "
            "that are no: fill in n where a blank means no, or run `bsse suggest` again"
        )
        all_yes = unsure is not None and bool(own.similar.all())
        return replace(
            own, warnings=self.warnings + own.warnings + [lacking] * all_yes, unsure=unsure
        )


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


class PairRows:
    """A table of pairs. Its header is checked before anything is parsed."""

    def __init__(self, given: Input) -> None:
        self.given = given
        self._splits = splits = _as_table(given)
        self._sides = [
            splits.require(s, " (pairs have the columns left and right)") for s in _SIDES
        ]

    def whole(self) -> Table:
        """With every column, and maybe no row."""
        every = frozenset(self._splits.first.stored)
        return scan(
            self._splits, ScanRequest(dict.fromkeys(every, "none"), None, every), Reader()
        ).table

    def read(self, reader: Reader | None = None, verdicts: bool = True) -> "PairTable":
        """Without `verdicts`, only the ids are read."""
        splits, similar = self._splits, self._splits.key("similar")
        wanted = frozenset([*self._sides, similar, answer_sheets.CHECK])
        found = scan(
            splits, ScanRequest(dict.fromkeys(wanted, "none"), None, wanted), reader or Reader()
        )
        table, warnings = found.table, self.given.warnings + found.warnings
        if not table.n_rows:
            raise InputError(f"There are no pairs in {table.name}")
        for key in found.profiles:
            require_scalar(found, key)
        if not verdicts:
            return PairTable(table, self._sides, None, warnings)
        others = [name for key, name in table.names.items() if key not in wanted | found.indexes]
        if others and similar not in found.profiles:
            warnings.append(
                f"{table.name} has no column 'similar', so every pair counts as similar "
                f"and column {others[0]!r} is not read"
            )
        lacking = [file for own, file in found.headers.items() if similar not in own]
        if lacking and similar in found.profiles:
            raise InputError(f"{lacking[0]} has no column 'similar', as the other files do; add it")
        return PairTable(
            table, self._sides, similar if similar in found.profiles else None, warnings
        )


@dataclass(frozen=True)
class PairTable:
    """Pairs of ids, as they are listed."""

    table: Table
    sides: list[str]
    similar: str | None
    warnings: list[str]

    def pairs(self, ids: Ids, id_type: IdType) -> Pairs:
        return self.across((ids, id_type), (ids, id_type)).cleaned()

    def links(self, left_ids: pa.ChunkedArray, right_ids: Ids, right_type: IdType) -> Pairs:
        """Pairs across two tables, whose ids may overlap. They stay as they are listed."""
        left_type: IdType = "int64" if left_ids.type == pa.int64() else "string"
        links = self.across((lambda: iter(left_ids.chunks), left_type), (right_ids, right_type))
        if not links.similar.any():
            raise InputError("There is no similar pair")
        return links

    def across(self, *sides: tuple[Ids, IdType]) -> Pairs:
        """As listed, with each side's ids looked up in its own table."""
        table = self.table
        if self.similar and answer_sheets.is_sheet(table.names):
            found, answers, notes = answer_sheets.read_sheet(
                table, self.sides, [ids() for ids, _ in sides]
            )
            (left, right), unsure = found[answers >= 0].T, found[answers < 0]
            similar = answers[answers >= 0] == answer_sheets.YES
            return Pairs(left, right, similar, self.warnings + notes, unsure)
        wanted = [
            table.role(key, partial(keys.read_ids, kind=kind), 0, table.n_rows)
            for key, (_, kind) in zip(self.sides, sides, strict=True)
        ]
        rows = np.array(
            [_row_numbers(own, ids()) for own, (ids, _) in zip(wanted, sides, strict=True)]
        )
        if (rows < 0).any():
            side, row = divmod(int(rows.argmin()), table.n_rows)
            n_unknown = int((rows < 0).sum())
            more = f" ({n_unknown:,} unknown in all)" if n_unknown > 1 else ""
            raise InputError(
                f"{table.place(row, self.sides[side])}: unknown id {wanted[side][row].as_py()!r}"
                f"{more}; pairs name values of the --id column, or else row numbers from 0"
            )
        similar = np.ones(table.n_rows, bool)
        if self.similar:
            similar = values.as_mask(table.role(self.similar, _verdicts, 0, table.n_rows))
        return Pairs(rows[0], rows[1], similar, self.warnings)


def _as_table(given: Input) -> Splits:
    if isinstance(rows := given.rows, Splits):
        return rows
    if rows.width not in (2, 3):
        raise InputError(f"An array of pairs has shape (n, 2), not ({rows.n_rows}, {rows.width})")
    array = np.concatenate(list(rows.blocks()) or [np.empty((0, 2))])
    return Splits.of_frame(rows.name, dict(zip((*_SIDES, "similar"), array.T, strict=False)))


def _row_numbers(wanted: pa.Array, ids: Iterator[pa.Array]) -> NDArray[np.int64]:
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


def _verdicts(column: pa.Array) -> pa.Array:
    if values.is_text(column.type) and (numbers := number.parsed(column)) is not None:
        column = numbers
    found, _ = boolean.read(keys.as_text(column), answer_sheets.VERDICTS)
    if np.isnan(found).any():
        row = int(np.isnan(found).argmax())
        problem = "{value} is not understood" if column[row].is_valid else "the cell is empty"
        raise BadCell(row, f"{problem}; use true/false, yes/no, 1/0 or 1/-1")
    return pa.array(found == 1)

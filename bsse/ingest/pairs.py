"""Reading a table of pairs that the user calls similar or dissimilar, and finding their rows."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Literal

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import ArrayLike, NDArray

from bsse.errors import InputError
from bsse.ingest import answer_sheets
from bsse.ingest.features import read_floats
from bsse.ingest.guarded_ids import Ids, restore_ids
from bsse.ingest.scan import ScanContext, ScanRequest, scan
from bsse.io.inputs import Input
from bsse.io.splits import Splits
from bsse.io.table import ParsedTable
from bsse.schema.columns import boolean, keys, number, values
from bsse.schema.columns.values import BadCell
from bsse.schema.definition import Column, IdType

_SIDES = ("left", "right")
_TRIPLET = ("anchor", "positive", "negative")
# Each look-up hashes all the wanted ids again, so it covers as many ids as fit easily in memory.
_LOOK_UP_IDS = 2_000_000

OnUnknown = Literal["refuse", "skip", "skip unless most"]
"""What becomes of pairs with an id that no row has, as after a deletion.

Skipped pairs are counted in a warning. "skip unless most" refuses a table in which most of the ids
on either side are unknown, as that is more likely the wrong file.
"""


@dataclass(frozen=True)
class Pairs:
    """Pairs of row numbers. Once cleaned they are distinct and sorted, with left < right."""

    left: NDArray[np.int64]
    right: NDArray[np.int64]
    similar: NDArray[np.bool_]
    warnings: list[str]
    unsure: NDArray[np.int64] | None = None
    """The (pairs, 2) rows that were answered with `?`. None unless `bsse suggest` asked."""
    weights: NDArray[np.float64] | None = None

    def cleaned(self, first_left: int = 0) -> "Pairs":
        """Apply `clean_pairs`, after adding `first_left` to the rows of the left side's table."""
        if self.unsure is not None and not self.similar.any():
            raise InputError(
                f"None of the {len(self.similar):,} answers is yes, and learning needs both kinds. "
                "Fill in `similar` with y or n, or ask for likelier pairs by passing these "
                "answers to `bsse suggest INDEX --pairs`"
            )
        clean = clean_pairs(self.left + first_left, self.right, self.similar, self.weights)
        unsure = None if self.unsure is None else self.unsure + np.array([first_left, 0])
        warnings = self.warnings + clean.warnings
        if unsure is not None and clean.similar.all():
            warnings.append(
                "Every answer is yes, so bsse can only guess where matches end. It needs some "
                "that are no: fill in n where a blank means no, or run `bsse suggest` again"
            )
        return replace(clean, warnings=warnings, unsure=unsure)


def clean_pairs(
    left: ArrayLike, right: ArrayLike, similar: ArrayLike, weights: np.ndarray | None = None
) -> Pairs:
    """Keep each pair once, in either order. Drop those of a row with itself, or listed as both."""
    one, other = np.asarray(left, np.int64), np.asarray(right, np.int64)
    apart = one != other
    low, high = np.minimum(one, other)[apart], np.maximum(one, other)[apart]
    order = np.lexsort((high, low))
    low, high, verdicts = low[order], high[order], np.asarray(similar, bool)[apart][order]
    is_first = np.ones(len(low), bool)
    is_first[1:] = (low[1:] != low[:-1]) | (high[1:] != high[:-1])
    distinct_pair = np.cumsum(is_first) - 1
    times_listed = np.bincount(distinct_pair)
    times_similar = np.bincount(distinct_pair, verdicts)
    agreed = (times_similar == 0) | (times_similar == times_listed)
    kept = np.flatnonzero(is_first)[agreed]
    counts = {
        "pair(s) of a row with itself were left out": (~apart).sum(),
        "repeated or reversed pair(s) were counted once": (times_listed[agreed] - 1).sum(),
        "contradictory pair(s), both similar and dissimilar, were left out": (~agreed).sum(),
    }
    warnings = [f"{n:,} {what}" for what, n in counts.items() if n]
    if not verdicts[kept].any():
        raise InputError("; ".join(["There is no similar pair to learn from", *warnings]))
    if weights is not None:  # A repeated pair keeps its largest weight.
        weights = np.maximum.reduceat(weights[apart][order], np.flatnonzero(is_first))[agreed]
    return Pairs(low[kept], high[kept], verdicts[kept], warnings, weights=weights)


class PairRows:
    """A table of pairs. Its header is checked before anything is parsed."""

    def __init__(self, given: Input) -> None:
        self.given = given
        self._splits = _as_table(given)
        why = " (pairs have the columns left and right, or else anchor, positive and negative)"
        are_triplets = self._splits.find("anchor") and not self._splits.find("left")
        self._sides = [
            self._splits.require(side, why) for side in (_TRIPLET if are_triplets else _SIDES)
        ]

    def whole(self) -> ParsedTable:
        """Read every column of the table, which may have no rows."""
        return scan(
            self._splits, ScanRequest.of_roles(self._splits.first.stored), ScanContext()
        ).table

    def read(
        self, reader: ScanContext | None = None, verdicts: bool = True, allow_empty: bool = False
    ) -> "PairTable":
        """Parse the table. Without `verdicts`, its column `similar` is disregarded.

        A table with only a header is refused, unless `allow_empty`.
        """
        similar, weight = self._splits.key("similar"), self._splits.key("weight")
        wanted = frozenset([*self._sides, similar, weight, answer_sheets.CHECK])
        scanned = scan(self._splits, ScanRequest.of_roles(wanted), reader or ScanContext())
        table = scanned.table
        warnings = self.given.warnings + scanned.warnings
        if not table.n_rows and not allow_empty:
            raise InputError(f"There are no pairs in {table.name}")
        for key in scanned.profiles:
            scanned.require_scalar(key)
        if not verdicts or not table.n_rows:
            return PairTable(table, self._sides, None, warnings, self._splits.typed)
        others = [name for key, name in table.names.items() if key not in wanted | scanned.indexes]
        if others and similar not in scanned.profiles and len(self._sides) == 2:
            warnings.append(
                f"{table.name} has no column 'similar', so every pair counts as similar "
                f"and column {others[0]!r} is not read"
            )
        lacking = [file for header, file in scanned.headers.items() if similar not in header]
        if lacking and similar in scanned.profiles:
            raise InputError(f"{lacking[0]} has no column 'similar', as the other files do; add it")
        similar_key = similar if similar in scanned.profiles else None
        weight_key = weight if weight in scanned.profiles else None
        return PairTable(table, self._sides, similar_key, warnings, self._splits.typed, weight_key)


@dataclass(frozen=True)
class PairTable:
    """A parsed table of pairs, whose ids have not yet been looked up."""

    table: ParsedTable
    sides: list[str]  # the keys of the columns `left` and `right`, or those of a triplet
    similar: str | None  # the key of the column `similar`, if there is one
    warnings: list[str]
    typed: bool = True  # False for CSV, whose ids may have a guarding apostrophe
    weight: str | None = None  # the key of the column `weight`, if there is one
    takes_unsure: bool = False  # whether `similar` may be `?`, as it may in any sheet

    @property
    def may_hold_similar(self) -> bool:
        """False if it is plain, before any id is looked up, that no pair is similar."""
        table = self.table
        if not table.n_rows or not self.similar or answer_sheets.is_sheet(table.names):
            return bool(table.n_rows)
        verdicts = table.role(self.similar, partial(_verdicts, True), 0, table.n_rows)
        return bool(values.as_mask(verdicts.fill_null(False)).any())

    def pairs(self, ids: Ids, id_type: IdType, unknown: OnUnknown = "refuse") -> Pairs:
        """Return the cleaned pairs of rows inside one table."""
        return self.across((ids, id_type), (ids, id_type), unknown=unknown).cleaned()

    def links(self, left_ids: pa.ChunkedArray, right_ids: Ids, right_type: IdType) -> Pairs:
        """Return the pairs of rows across two tables, as listed. At least one must be similar."""
        left_type: IdType = "int64" if left_ids.type == pa.int64() else "string"
        links = self.across((lambda: iter(left_ids.chunks), left_type), (right_ids, right_type))
        if not links.similar.any():
            raise InputError("There is no similar pair")
        return links

    def across(self, *sides: tuple[Ids, IdType], unknown: OnUnknown = "refuse") -> Pairs:
        """Return the pairs as they are listed, with each side's ids looked up in its own table."""
        table = self.table
        if not table.n_rows:
            no_rows = np.zeros(0, np.int64)
            return Pairs(no_rows, no_rows, np.zeros(0, bool), self.warnings)
        if len(self.sides) == len(_TRIPLET):
            return self._triplets(sides, unknown)
        if self.similar and answer_sheets.is_sheet(table.names):
            return self._answered([ids() for ids, _ in sides], unknown)
        listed = [self._ids(key, *side) for key, side in zip(self.sides, sides, strict=True)]
        rows = np.array(
            [_row_numbers(wanted, ids()) for wanted, (ids, _) in zip(listed, sides, strict=True)]
        )
        warnings = self._check_unknown(listed, rows < 0, np.arange(table.n_rows), unknown)
        similar, is_unsure = np.ones(table.n_rows, bool), np.zeros(table.n_rows, bool)
        if self.similar:
            read = partial(_verdicts, self.takes_unsure)
            verdicts = table.role(self.similar, read, 0, table.n_rows)
            similar, is_unsure = map(
                values.as_mask, (verdicts.fill_null(False), verdicts.is_null())
            )
        known = (rows >= 0).all(axis=0)
        unsure = rows.T[known & is_unsure] if self.takes_unsure else None
        known &= ~is_unsure
        pairs = Pairs(
            rows[0, known], rows[1, known], similar[known], self.warnings + warnings, unsure
        )
        if self.weight is None:
            return pairs
        weights = table.role(self.weight, _weights, 0, table.n_rows).to_numpy()
        return replace(pairs, weights=weights[known])

    def _triplets(self, sides: Sequence[tuple[Ids, IdType]], unknown: OnUnknown) -> Pairs:
        """Read each triplet as a similar pair and a dissimilar one."""
        anchor, *others = self.sides
        near, far = (
            replace(self, sides=[anchor, other], similar=None).across(*sides, unknown=unknown)
            for other in others
        )
        return Pairs(
            np.append(near.left, far.left),
            np.append(near.right, far.right),
            np.append(near.similar, ~far.similar),
            list(dict.fromkeys(near.warnings + far.warnings)),
            weights=None if self.weight is None else np.r_[near.weights, far.weights],
        )

    def _ids(self, key: str, ids: Ids, id_type: IdType) -> pa.Array:
        cells = self.table.role(key, partial(_read_ids, id_type), 0, self.table.n_rows)
        if self.typed or id_type != "string":
            return cells
        return restore_ids(cells, ids, self.table.name)

    def _answered(self, ids: list[Iterator[pa.Array]], unknown: OnUnknown) -> Pairs:
        table = self.table
        sheet = answer_sheets.read_sheet(table, self.sides, ids, skip_unknown=unknown != "refuse")
        warnings = self.warnings + sheet.warnings
        if unknown != "refuse":
            columns = (table.role(key, keys.as_text, 0, table.n_rows) for key in self.sides)
            listed = [column.take(sheet.lines) for column in columns]
            warnings += self._check_unknown(listed, sheet.unknown, sheet.lines, unknown)
        decided = sheet.answers != answer_sheets.UNSURE
        left, right = sheet.pairs[decided].T
        similar = sheet.answers[decided] == answer_sheets.YES
        return Pairs(left, right, similar, warnings, sheet.pairs[~decided])

    def _check_unknown(
        self, listed: list[pa.Array], is_unknown: np.ndarray, lines: np.ndarray, unknown: OnUnknown
    ) -> list[str]:
        """Refuse unknown ids, or return a warning that counts their pairs.

        `listed` are the ids of each side, `is_unknown` is (sides, pairs), and `lines` are the
        pairs' rows in the table.
        """
        if not is_unknown.any():
            return []
        # Distinct ids are counted, as one deleted row may be in a great many pairs.
        are_most = any(
            2 * len(pc.unique(ids.filter(marked))) > len(pc.unique(ids))
            for ids, marked in zip(listed, is_unknown, strict=True)
        )
        side, pair = np.argwhere(is_unknown)[0].tolist()
        place = self.table.place(int(lines[pair]), self.sides[side])
        first = f"{place}: unknown id {listed[side][pair].as_py()!r}"
        if unknown == "refuse" or (unknown == "skip unless most" and are_most):
            n_unknown = int(is_unknown.sum())
            more = f" ({n_unknown:,} unknown in all)" if n_unknown > 1 else ""
            raise InputError(
                f"{first}{more}; pairs name values of the --id column, or else row numbers from 0"
            )
        n_skipped = int(is_unknown.any(axis=0).sum())
        return [
            f"{n_skipped:,} pair(s) were skipped, as they name a row that is not there, perhaps a "
            f"deleted one. The first is at {first}"
        ]


def _as_table(pairs: Input) -> Splits:
    """Give an array of two or three columns the names left, right and similar."""
    if isinstance(rows := pairs.rows, Splits):
        return rows
    if rows.width not in (2, 3):
        raise InputError(f"An array of pairs has shape (n, 2), not ({rows.n_rows}, {rows.width})")
    array = np.concatenate(list(rows.blocks()) or [np.empty((0, 2))])
    return Splits.of_frame(rows.name, dict(zip((*_SIDES, "similar"), array.T, strict=False)))


def _read_ids(id_type: IdType, cells: pa.Array) -> pa.Array:
    return keys.read_ids(
        cells if id_type == "string" else keys.without_zero_fraction(cells), id_type
    )


def _row_numbers(wanted: pa.Array, ids: Iterator[pa.Array]) -> NDArray[np.int64]:
    """Return the row of each wanted id, or -1. The table's `ids` are never all in memory."""
    distinct = pc.unique(wanted)
    rows = np.full(len(distinct), -1, np.int64)
    start = 0
    for group in _large_groups(ids):
        places = pc.index_in(group.cast(distinct.type), distinct).fill_null(-1).to_numpy()
        rows[places[places >= 0]] = start + np.flatnonzero(places >= 0)
        start += len(group)
    return rows[pc.index_in(wanted, distinct).to_numpy()]


def _large_groups(ids: Iterator[pa.Array]) -> Iterator[pa.ChunkedArray]:
    pending: list[pa.Array] = []
    for part in ids:
        pending += getattr(part, "chunks", [part])
        if sum(map(len, pending)) >= _LOOK_UP_IDS:
            yield pa.chunked_array(pending)
            pending = []
    if pending:
        yield pa.chunked_array(pending)


def _weights(column: pa.Array) -> pa.Array:
    weights = read_floats(Column(name="", kind="number"), None, column)
    if not (is_valid := np.isfinite(weights) & (weights > 0)).all():
        raise BadCell(int(is_valid.argmin()), "{value} is no weight; give a number above 0")
    return pa.array(weights, pa.float64())


def _verdicts(takes_unsure: bool, column: pa.Array) -> pa.Array:
    """Null stands for `?`."""
    is_unsure = np.zeros(len(column), bool)
    if takes_unsure and values.is_text(column.type):
        is_unsure = values.as_mask(pc.equal(pc.utf8_trim_whitespace(column), "?").fill_null(False))
        column = pc.if_else(is_unsure, "0", column)
    if values.is_text(column.type) and (numbers := number.parsed(column)) is not None:
        column = numbers
    verdicts, _ = boolean.read(keys.as_text(column), answer_sheets.VERDICTS)
    if np.isnan(verdicts).any():
        row = int(np.isnan(verdicts).argmax())
        problem = "{value} is not understood" if column[row].is_valid else "the cell is empty"
        raise BadCell(row, f"{problem}; use true/false, yes/no, 1/0 or 1/-1")
    return pa.array(verdicts == 1, mask=is_unsure)

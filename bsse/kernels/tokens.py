"""Cutting text into hashed tokens, and looking up how common they are."""

from typing import NamedTuple

import numpy as np

from bsse.kernels.hamming import mix
from bsse.kernels.jit import inlined, kernel

SPACE, PUNCTUATION, LETTER, DIGIT, IDEOGRAPH = range(5)  # classes of character
WORD, NUMBER, MIXED, GRAM, VALUE, MEASURE = range(6)  # kinds of token
KINDS = 6
_EDGE = np.uint64(1)  # stands before and after a word, in its 3-grams


class Tokens(NamedTuple):
    """Row r has the tokens from `starts[r]` to `starts[r + 1]`, column by column.

    A word hashes alike in every column, and is listed once for each cell. Its 3-grams follow it.
    """

    starts: np.ndarray  # int64 (rows + 1,)
    hashes: np.ndarray  # uint64
    columns: np.ndarray  # int32
    kinds: np.ndarray  # uint8
    positions: np.ndarray  # uint8: the words before it in its cell
    lengths: np.ndarray  # uint8: the characters of its word
    cell_words: np.ndarray  # uint8
    amounts: np.ndarray  # float32: 1, except for a MEASURE


@inlined
def scramble(value: np.uint64) -> np.uint64:
    value = mix(mix(value))
    return value ^ value >> np.uint64(29)


@inlined
def _hash(points: np.ndarray, start: int, stop: int, salt: int) -> np.uint64:
    value = np.uint64(salt + 2)
    for place in range(start, stop):
        value = mix(value ^ points[place])
    return scramble(value)


@inlined
def _decode(
    content: np.ndarray,
    start: int,
    stop: int,
    classes: np.ndarray,
    points: np.ndarray,
    marks: np.ndarray,
) -> int:
    """A cell's characters without spaces and punctuation. Gives their count.

    A mark's low bits are its character's class, and its high ones say what stood before it.
    """
    count, before = 0, 16
    while start < stop:
        point = np.int64(content[start])
        extra = 0 if point < 0xC0 else 1 if point < 0xE0 else 2 if point < 0xF0 else 3
        if extra:
            point &= 0x3F >> extra
        for step in range(1, extra + 1):
            point = point << 6 | content[start + step] & 0x3F
        start += extra + 1
        own = classes[point] if point < len(classes) else IDEOGRAPH
        if own == SPACE:
            before = 16
        elif own == PUNCTUATION:
            before = max(before, 8)
        else:
            points[count], marks[count] = (
                point,
                own | (max(before, 8) if own == IDEOGRAPH else before),
            )
            count, before = count + 1, 8 if own == IDEOGRAPH else 0
    return count


@inlined
def _word_kind(marks: np.ndarray, start: int, stop: int) -> int:
    digits = 0
    for place in range(start, stop):
        digits += marks[place] & 7 == DIGIT
    return NUMBER if digits == stop - start else MIXED if digits else WORD


@inlined
def _add(
    out: Tokens,
    at: int,
    first: int,
    seen: np.ndarray,
    value: np.uint64,
    kind: int,
    position: int,
    length: int,
) -> int:
    """Unless the cell, whose tokens begin at `first`, has it. `seen` holds places of tokens."""
    slot = np.int64(value & np.uint64(len(seen) - 1))
    while seen[slot] >= first:
        if out.hashes[seen[slot]] == value:
            return at
        slot = (slot + 1) & (len(seen) - 1)
    seen[slot] = at
    out.hashes[at], out.kinds[at], out.amounts[at] = value, kind, 1
    out.positions[at], out.lengths[at] = min(position, 255), min(length, 255)
    return at + 1


@inlined
def _add_words(
    out: Tokens, at: int, seen: np.ndarray, points: np.ndarray, marks: np.ndarray, count: int
) -> tuple[int, int]:
    """What stands between spaces is a word, and so is each part of it between punctuation."""
    first, start, position = at, 0, 0
    while start < count:
        stop = start + 1
        while stop < count and marks[stop] < 16:
            stop += 1
        size = stop - start
        whole = _hash(points, start, stop, 0)
        at = _add(out, at, first, seen, whole, _word_kind(marks, start, stop), position, size)
        for place in range(start, stop):
            before = points[place - 1] if place > start else _EDGE
            after = points[place + 1] if place + 1 < stop else _EDGE
            pair = before << np.uint64(42) | points[place] << np.uint64(21)
            at = _add(out, at, first, seen, scramble(pair | after), GRAM, position, size)
            if marks[place] & 7 == IDEOGRAPH and place > start:  # Most words there have two signs.
                at = _add(out, at, first, seen, scramble(pair), GRAM, position, 2)
        part = start
        for place in range(start + 1, stop + 1):
            if place == stop or marks[place] >= 8:
                value, kind = _hash(points, part, place, 0), _word_kind(marks, part, place)
                at = _add(out, at, first, seen, value, kind, position, place - part)
                part = place
        start, position = stop, position + 1
    return at, position


@kernel
def fill_tokens(
    content: np.ndarray,
    offsets: np.ndarray,
    worded: np.ndarray,
    classes: np.ndarray,
    measures: np.ndarray,
    measure_starts: np.ndarray,
    out: Tokens,
) -> None:
    """Cell `column * rows + row` is `content[offsets[cell]:offsets[cell + 1]]`, in UTF-8.

    Only `worded` columns are cut into words. Column c also has the float32 (rows, measures) from
    `measure_starts[c]` on. `out` needs room for 4 tokens a byte, and one a cell and a measure.
    """
    n_rows, longest = len(out.starts) - 1, 1
    for cell in range(len(offsets) - 1):
        longest = max(longest, offsets[cell + 1] - offsets[cell])
    points, marks, size = np.empty(longest, np.uint64), np.empty(longest, np.uint8), 64
    while size < 8 * longest:
        size *= 2
    seen, at = np.full(size, -1), 0
    for row in range(n_rows):
        for column in range(len(worded)):
            cell, first, words = column * n_rows + row, at, 1
            count = _decode(content, offsets[cell], offsets[cell + 1], classes, points, marks)
            if count and worded[column]:
                at, words = _add_words(out, at, seen, points, marks, count)
            if count:
                at = _add(out, at, first, seen, _hash(points, 0, count, 1 + column), VALUE, 0, 1)
            for measure in range(measure_starts[column], measure_starts[column + 1]):
                if not np.isnan(measures[row, measure]):
                    out.hashes[at], out.kinds[at] = scramble(~np.uint64(measure)), MEASURE
                    out.positions[at], out.lengths[at] = 0, 1
                    out.amounts[at] = measures[row, measure]
                    at += 1
            out.columns[first:at], out.cell_words[first:at] = column, min(words, 255)
        out.starts[row + 1] = at


@kernel
def row_hashes(tokens: Tokens) -> np.ndarray:
    """uint64 (rows,), equal for rows whose cells all read the same."""
    found = np.zeros(len(tokens.starts) - 1, np.uint64)
    for row in range(len(found)):
        for token in range(tokens.starts[row], tokens.starts[row + 1]):
            if tokens.kinds[token] == VALUE:
                found[row] = scramble(found[row] ^ tokens.hashes[token])
    return found


@kernel
def count_table(hashes: np.ndarray, counts: np.ndarray) -> np.ndarray:
    """An open table whose entries are a hash's high 40 bits over its count, which is not 0."""
    size = 16
    while size < 3 * len(hashes):
        size *= 2
    table = np.zeros(size, np.uint64)
    for place, value in enumerate(hashes):
        slot = np.int64(value & np.uint64(size - 1))
        while table[slot]:
            slot = (slot + 1) & (size - 1)
        table[slot] = value >> np.uint64(24) << np.uint64(24) | np.uint64(counts[place])
    return table


@kernel
def look_up_counts(table: np.ndarray, hashes: np.ndarray) -> np.ndarray:
    """int32, and 0 for a hash that the table lacks."""
    counts = np.zeros(len(hashes), np.int32)
    for place, value in enumerate(hashes):
        slot = np.int64(value & np.uint64(len(table) - 1))
        while table[slot] and (table[slot] ^ value) >> np.uint64(24):
            slot = (slot + 1) & (len(table) - 1)
        counts[place] = table[slot] & np.uint64(0xFFFFFF)
    return counts

"""Cutting text into hashed tokens, and looking up how common they are."""

from typing import NamedTuple

import numpy as np

from bsse.kernels.hamming import mix
from bsse.kernels.jit import inlined, kernel

SPACE, PUNCTUATION, LETTER, DIGIT, IDEOGRAPH = range(5)  # The classes of character.

# The kinds of token.
WORD = 0  # A word without digits.
NUMBER = 1  # A word of digits alone.
MIXED = 2  # A word with both.
GRAM = 3  # Three adjacent characters of a word, or two ideographs.
VALUE = 4  # The whole cell. It hashes differently in each column.
MEASURE = 5  # A numeric feature of the cell.
KINDS = 6

# The flags of a decoded character.
CLASS_MASK = 7
STARTS_PART = 8  # It follows punctuation, or it or the character before it is an ideograph.
_STARTS_WORD = 16  # It follows a space, or opens the cell.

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
    repeats: np.ndarray  # uint8: how many more times its cell has it; 0 at first


@inlined
def scramble(value: np.uint64) -> np.uint64:
    value = mix(mix(value))
    return value ^ value >> np.uint64(29)


@inlined
def hash_characters(characters: np.ndarray, start: int, stop: int, salt: int) -> np.uint64:
    value = np.uint64(salt + 2)
    for place in range(start, stop):
        value = mix(value ^ characters[place])
    return scramble(value)


@inlined
def decode(
    content: np.ndarray,
    start: int,
    stop: int,
    classes: np.ndarray,
    characters: np.ndarray,
    flags: np.ndarray,
) -> int:
    """Decode a cell's UTF-8 into `characters`, leaving out spaces and punctuation.

    Each one's `flags` hold its class, and whether it starts a word or a part of one. Returns the
    number of characters.
    """
    n_characters = 0
    boundary = _STARTS_WORD
    while start < stop:
        character = np.int64(content[start])
        n_following = (
            0 if character < 0xC0 else 1 if character < 0xE0 else 2 if character < 0xF0 else 3
        )
        if n_following:
            character &= 0x3F >> n_following
        for step in range(1, n_following + 1):
            character = character << 6 | content[start + step] & 0x3F
        start += n_following + 1
        character_class = classes[character] if character < len(classes) else IDEOGRAPH
        if character_class == SPACE:
            boundary = _STARTS_WORD
        elif character_class == PUNCTUATION:
            boundary = max(boundary, STARTS_PART)
        else:
            ideograph_boundary = STARTS_PART if character_class == IDEOGRAPH else 0
            characters[n_characters] = character
            flags[n_characters] = character_class | max(boundary, ideograph_boundary)
            n_characters += 1
            boundary = ideograph_boundary
    return n_characters


@inlined
def _word_kind(flags: np.ndarray, start: int, stop: int) -> int:
    digits = 0
    for place in range(start, stop):
        digits += flags[place] & CLASS_MASK == DIGIT
    return NUMBER if digits == stop - start else MIXED if digits else WORD


@inlined
def _add(
    out: Tokens,
    n_tokens: int,
    first: int,
    seen: np.ndarray,
    value: np.uint64,
    kind: int,
    position: int,
    length: int,
) -> int:
    """Append a token unless its cell has it already, and return the new number of tokens.

    The cell's tokens begin at `first`. `seen` is a hash table of places in `out`, in which the
    places of earlier cells count as empty.
    """
    slot = np.int64(value & np.uint64(len(seen) - 1))
    while seen[slot] >= first:
        if out.hashes[seen[slot]] == value:
            out.repeats[seen[slot]] = min(out.repeats[seen[slot]] + 1, 255)
            return n_tokens
        slot = (slot + 1) & (len(seen) - 1)
    seen[slot] = n_tokens
    out.hashes[n_tokens] = value
    out.kinds[n_tokens] = kind
    out.amounts[n_tokens] = 1
    out.positions[n_tokens], out.lengths[n_tokens] = min(position, 255), min(length, 255)
    return n_tokens + 1


@inlined
def _add_words(
    out: Tokens,
    n_tokens: int,
    seen: np.ndarray,
    characters: np.ndarray,
    flags: np.ndarray,
    n_characters: int,
) -> tuple[int, int]:
    """Append a cell's words and their 3-grams. Returns the numbers of tokens and of words.

    What stands between spaces is a word, and so is each part of it between punctuation.
    """
    first = n_tokens
    start = position = 0
    while start < n_characters:
        stop = start + 1
        while stop < n_characters and flags[stop] < _STARTS_WORD:
            stop += 1
        size = stop - start
        whole = hash_characters(characters, start, stop, 0)
        n_tokens = _add(
            out, n_tokens, first, seen, whole, _word_kind(flags, start, stop), position, size
        )
        for place in range(start, stop):
            before = characters[place - 1] if place > start else _EDGE
            after = characters[place + 1] if place + 1 < stop else _EDGE
            pair = before << np.uint64(42) | characters[place] << np.uint64(21)
            n_tokens = _add(
                out, n_tokens, first, seen, scramble(pair | after), GRAM, position, size
            )
            # Most words that are written in ideographs have two of them.
            if flags[place] & CLASS_MASK == IDEOGRAPH and place > start:
                n_tokens = _add(out, n_tokens, first, seen, scramble(pair), GRAM, position, 2)
        part = start
        for place in range(start + 1, stop + 1):
            if place == stop or flags[place] >= STARTS_PART:
                value = hash_characters(characters, part, place, 0)
                kind = _word_kind(flags, part, place)
                if place - part < size:  # A word of one part has been added already.
                    n_tokens = _add(out, n_tokens, first, seen, value, kind, position, place - part)
                part = place
        start = stop
        position += 1
    return n_tokens, position


@kernel
def fill_tokens(
    content: np.ndarray,
    offsets: np.ndarray,
    has_words: np.ndarray,
    classes: np.ndarray,
    measures: np.ndarray,
    measure_starts: np.ndarray,
    out: Tokens,
) -> None:
    """Write the tokens of every cell to `out`.

    Cell `column * rows + row` is `content[offsets[cell]:offsets[cell + 1]]`, in UTF-8. Only the
    columns marked in `has_words` are cut into words. Column c also owns the float32 `measures`
    (rows, measures) from `measure_starts[c]` to `measure_starts[c + 1]`. `out` needs room for four
    tokens for each byte, and one for each cell and each measure.
    """
    n_rows = len(out.starts) - 1
    longest = 1
    for cell in range(len(offsets) - 1):
        longest = max(longest, offsets[cell + 1] - offsets[cell])
    characters = np.empty(longest, np.uint64)
    flags = np.empty(longest, np.uint8)
    size = 64
    while size < 8 * longest:
        size *= 2
    seen = np.full(size, -1)
    n_tokens = 0
    for row in range(n_rows):
        for column in range(len(has_words)):
            cell = column * n_rows + row
            first = n_tokens
            words = 1
            n_characters = decode(
                content, offsets[cell], offsets[cell + 1], classes, characters, flags
            )
            if n_characters and has_words[column]:
                n_tokens, words = _add_words(out, n_tokens, seen, characters, flags, n_characters)
            if n_characters:
                whole_value = hash_characters(characters, 0, n_characters, 1 + column)
                n_tokens = _add(out, n_tokens, first, seen, whole_value, VALUE, 0, 1)
            for measure in range(measure_starts[column], measure_starts[column + 1]):
                if not np.isnan(measures[row, measure]):
                    out.hashes[n_tokens] = scramble(~np.uint64(measure))
                    out.kinds[n_tokens] = MEASURE
                    out.positions[n_tokens], out.lengths[n_tokens] = 0, 1
                    out.amounts[n_tokens] = measures[row, measure]
                    n_tokens += 1
            out.columns[first:n_tokens] = column
            out.cell_words[first:n_tokens] = min(words, 255)
        out.starts[row + 1] = n_tokens


@kernel
def row_hashes(tokens: Tokens) -> np.ndarray:
    """A uint64 hash of each row, which is equal for rows whose cells all read the same."""
    hashes = np.zeros(len(tokens.starts) - 1, np.uint64)
    for row in range(len(hashes)):
        for token in range(tokens.starts[row], tokens.starts[row + 1]):
            if tokens.kinds[token] == VALUE:
                hashes[row] = scramble(hashes[row] ^ tokens.hashes[token])
    return hashes


@kernel
def count_table(hashes: np.ndarray, counts: np.ndarray) -> np.ndarray:
    """Build an open-addressed hash table of counts, none of which may be 0.

    An entry holds the high 40 bits of a hash, and below them its count in 24 bits.
    """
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
    """The int32 count of each hash in a `count_table`, or 0 if the table lacks it."""
    counts = np.zeros(len(hashes), np.int32)
    for place, value in enumerate(hashes):
        slot = np.int64(value & np.uint64(len(table) - 1))
        while table[slot] and (table[slot] ^ value) >> np.uint64(24):
            slot = (slot + 1) & (len(table) - 1)
        counts[place] = table[slot] & np.uint64(0xFFFFFF)
    return counts

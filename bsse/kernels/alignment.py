"""Aligning the words of two cells as people vary them: typos, initials, abbreviations, acronyms."""

from typing import NamedTuple

import numpy as np

from bsse.kernels.jit import inlined, kernel
from bsse.kernels.tokens import CLASS_MASK, LETTER, STARTS_PART, decode, hash_characters, scramble

MOST_WORDS = 32  # Aligning takes time by the square of the words, so later ones are left out.

# How far each kind of agreement explains a word. Stored matchers depend on these.
EQUIVALENT = 0.9
TYPO = 0.8
ACRONYM = 0.8
ABBREVIATION = 0.7
INITIAL = 0.5

_SHORTEST_WITH_TYPO = 4  # One edit turns a shorter word into many others.
_LONGEST_FILLER = 3  # An acronym may skip words of up to so many letters, such as "of".


class Words(NamedTuple):
    """Cell c has the words from `cell_starts[c]`, and word w the characters from `starts[w]`."""

    cell_starts: np.ndarray
    starts: np.ndarray
    characters: np.ndarray  # uint64
    hashes: np.ndarray  # uint64: the same as the word's token has.
    is_letters: np.ndarray  # bool


@kernel
def split_words(content: np.ndarray, offsets: np.ndarray, classes: np.ndarray) -> tuple:
    """The fields of `Words` for the UTF-8 cells `content[offsets[c]:offsets[c + 1]]`."""
    room = offsets[-1] - offsets[0] + 1
    characters, flags = np.empty(room, np.uint64), np.empty(room, np.uint8)
    cell_starts, starts = np.zeros(len(offsets), np.int64), np.zeros(room + 1, np.int64)
    hashes, is_letters = np.empty(room, np.uint64), np.empty(room, np.bool_)
    n_words = 0
    for cell in range(len(offsets) - 1):
        first = starts[n_words]
        count = decode(
            content, offsets[cell], offsets[cell + 1], classes, characters[first:], flags
        )
        letters = True
        for place in range(count):
            letters &= flags[place] & CLASS_MASK == LETTER
            if place + 1 == count or flags[place + 1] >= STARTS_PART:
                starts[n_words + 1] = first + place + 1
                hashes[n_words] = hash_characters(characters, starts[n_words], first + place + 1, 0)
                is_letters[n_words], letters = letters, True
                n_words += 1
                if n_words - cell_starts[cell] == MOST_WORDS:
                    break
        cell_starts[cell + 1] = n_words
    return cell_starts, starts[: n_words + 1], characters, hashes[:n_words], is_letters[:n_words]


@inlined
def _pair_hash(one: np.uint64, other: np.uint64) -> np.uint64:
    return scramble(one + other)


@kernel
def pair_hashes(ones: np.ndarray, others: np.ndarray) -> np.ndarray:
    """A hash of each pair of words' hashes, the same for its reverse."""
    hashes = np.empty(len(ones), np.uint64)
    for place in range(len(ones)):
        hashes[place] = _pair_hash(ones[place], others[place])
    return hashes


@inlined
def _is_among(value: np.uint64, ascending: np.ndarray) -> bool:
    low, high = 0, len(ascending)
    while low < high:
        middle = (low + high) // 2
        if ascending[middle] < value:
            low = middle + 1
        else:
            high = middle
    return low < len(ascending) and ascending[low] == value


@inlined
def _agreement(words: Words, one: int, other: int, equivalents: np.ndarray) -> float:
    """How far two different words explain each other."""
    text = words.characters
    if words.starts[one + 1] - words.starts[one] > words.starts[other + 1] - words.starts[other]:
        one, other = other, one
    if _is_among(_pair_hash(words.hashes[one], words.hashes[other]), equivalents):
        return EQUIVALENT
    if not (words.is_letters[one] and words.is_letters[other]):
        return 0.0  # A number or a model's code with one other digit is another one.
    short, long = words.starts[one], words.starts[other]
    n_short, n_long = words.starts[one + 1] - short, words.starts[other + 1] - long
    head = tail = 0
    while head < n_short and text[short + head] == text[long + head]:
        head += 1
    if n_long >= _SHORTEST_WITH_TYPO and n_long - n_short <= 1:
        while (
            tail < n_short - head
            and text[short + n_short - 1 - tail] == text[long + n_long - 1 - tail]
        ):
            tail += 1
        differing = n_long - head - tail
        if differing <= 1:
            return TYPO
        if differing == 2 and n_short == n_long:
            swapped = text[short + head] == text[long + head + 1]
            if swapped and text[short + head + 1] == text[long + head]:
                return TYPO
    if not head:
        return 0.0
    if n_short == 1:
        return INITIAL
    for place in range(head, n_long):  # An abbreviation keeps some of the letters, in order.
        if head < n_short and text[long + place] == text[short + head]:
            head += 1
    return ABBREVIATION if head == n_short else 0.0


@inlined
def _credit_acronyms(
    words: Words,
    first: int,
    stop: int,
    credits: np.ndarray,
    other_first: int,
    other_stop: int,
    others: np.ndarray,
) -> None:
    """Credit each unexplained word of one cell that the initials of the other's words spell."""
    for word in range(first, stop):
        start, size = words.starts[word], words.starts[word + 1] - words.starts[word]
        if credits[word - first] >= ACRONYM or size < 2 or not words.is_letters[word]:
            continue
        for opening in range(other_first, other_stop):
            spelt, end = 0, opening
            while spelt < size and end < other_stop:
                if words.characters[words.starts[end]] == words.characters[start + spelt]:
                    spelt += 1
                elif not spelt or words.starts[end + 1] - words.starts[end] > _LONGEST_FILLER:
                    break
                end += 1
            if spelt == size:
                credits[word - first] = ACRONYM
                for place in range(opening - other_first, end - other_first):
                    others[place] = max(others[place], ACRONYM)
                break


@kernel
def align(
    words: Words, rarity: np.ndarray, pairs: np.ndarray, equivalents: np.ndarray
) -> np.ndarray:
    """How far the words of each of the (pairs, 2) cells are explained by the other cell's.

    Returns float32 (3, sides, pairs): the share of the words' rarity that is explained, that rarity
    itself, and the largest rarity left unexplained. `equivalents` are ascending `pair_hashes`.
    """
    results = np.zeros((3, 2, len(pairs)), np.float32)
    credits = np.zeros((2, MOST_WORDS), np.float32)
    for pair in range(len(pairs)):
        left, left_stop = words.cell_starts[pairs[pair, 0]], words.cell_starts[pairs[pair, 0] + 1]
        right, right_stop = words.cell_starts[pairs[pair, 1]], words.cell_starts[pairs[pair, 1] + 1]
        credits[:] = 0
        for one in range(left, left_stop):
            for other in range(right, right_stop):
                if words.hashes[one] == words.hashes[other]:
                    credits[0, one - left] = credits[1, other - right] = 1
        for one in range(left, left_stop):
            for other in range(right, right_stop):
                if credits[0, one - left] < 1 and credits[1, other - right] < 1:
                    credit = _agreement(words, one, other, equivalents)
                    credits[0, one - left] = max(credits[0, one - left], credit)
                    credits[1, other - right] = max(credits[1, other - right], credit)
        _credit_acronyms(words, left, left_stop, credits[0], right, right_stop, credits[1])
        _credit_acronyms(words, right, right_stop, credits[1], left, left_stop, credits[0])
        for side, (first, stop) in enumerate(((left, left_stop), (right, right_stop))):
            total = explained = worst = 0.0
            for word in range(first, stop):
                total += rarity[word]
                explained += rarity[word] * credits[side, word - first]
                worst = max(worst, rarity[word] * (1 - credits[side, word - first]))
            results[0, side, pair] = explained / (total + 1e-9)
            results[1, side, pair], results[2, side, pair] = explained, worst
    return results

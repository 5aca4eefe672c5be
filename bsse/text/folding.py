"""Folding gives one spelling to texts that differ only in case, accents or variant characters.

An index's tokens, and so its codes, depend on the folding. Its schema therefore stores which one it
uses, and a folding that has been released must never change: add another instead.
"""

import unicodedata
from functools import cache
from typing import Literal

import pyarrow as pa
import pyarrow.compute as pc

Folding = Literal[1, 2]
FIRST_FOLDING: Folding = 1
"""The folding of a stored schema that names none."""
LATEST_FOLDING: Folding = 2
"""The folding of a new model."""

MAX_CHARACTERS = 10_000
"""Only this many characters of a cell are compared, which bounds the tokens of a row."""

_NO_VALUE = ("", "n/a", "#n/a", "<na>", "null", "unknown", "?", "-")
# Unicode gives these letters no decomposition.
_LETTERS = {
    "ß": "ss",
    "æ": "ae",
    "œ": "oe",
    "ø": "o",
    "ł": "l",
    "đ": "d",
    "\u0131": "i",
    "ς": "\u03c3",
}
_FIRST_MARKS = "[\u0300-\u036f\u064b-\u0652\u0591-\u05c7\u00ad\u200c\u200d\ufeff]"

# The rest is folding 2. These patterns are replaced first, because NFKD would mangle them.
_BEFORE_DECOMPOSING = {
    # An accent that is typed for an apostrophe would become a space, and split the name.
    "[\u00b4\u0384\u1fbd\u1fbf\u1ffd]": "'",
    # The trade mark and service mark signs would become letters of the word before them.
    "[\u2122\u2120\u00ae\u00a9]": "",
    # One and a half would become eleven halves.
    "([0-9])([\u00bc-\u00be\u2150-\u215e])": r"\1 \2",
}
_IGNORED_RANGES = (
    (0x0300, 0x036F),  # Latin, Greek and Cyrillic accents
    (0x0591, 0x05C7),  # Hebrew points; the hyphen among them is in `_VARIANTS`
    (0x0610, 0x061A),  # Arabic honorific marks
    (0x064B, 0x065F),  # Arabic vowels, and the hamza and madda that NFKD takes off their letters
    (0x0670, 0x0670),  # the superscript alef
    (0x0640, 0x0640),  # the tatweel, which only stretches a word
    (0x00AD, 0x00AD),  # the soft hyphen
    (0x200C, 0x200F),  # joiners, and marks of direction
    (0x061C, 0x061C),  # the Arabic mark of direction
    (0x202A, 0x202E),  # embeddings of direction
    (0x2066, 0x2069),  # isolates of direction
    (0xFEFF, 0xFEFF),  # the byte-order mark
)
# Each key stands for all the characters of its value.
_VARIANTS = {
    "\u0627": "\u0671",  # alef: alef wasla
    "\u064a": "\u06cc\u0649\u06d2",  # yeh: Persian yeh, alef maksura, yeh barree
    "\u0643": "\u06a9",  # kaf: Persian kaf
    "\u0647": "\u0629\u06c1\u06d5",  # heh: teh marbuta, Urdu heh, and what NFKD leaves of U+06C0
    "-": "\u05be\u2010\u2012\u2013\u2014\u2212",  # the Hebrew hyphen, dashes, and minus
    "'": "\u2018\u2019\u02bb\u02bc\u2032\u05f3",  # curly and letter apostrophes, prime, geresh
    '"': "\u201c\u201d\u201e\u05f4",  # curly quotation marks, and gershayim
    "/": "\u2044",  # the slash that NFKD puts into a fraction
}


def fold(cells: pa.Array, folding: Folding) -> pa.Array:
    """Fold texts, or lists of texts, into large_string. A cell such as `N/A` becomes null."""
    if pa.types.is_list(cells.type):
        cells = pc.binary_join(cells, " ")
    if not pa.types.is_large_string(cells.type):
        cells = cells.cast(pa.large_string())
    if cells.get_total_buffer_size() > MAX_CHARACTERS:
        cells = pc.utf8_slice_codeunits(cells, 0, MAX_CHARACTERS)
    folded = pc.ascii_lower(cells)
    if (is_ascii := pc.string_is_ascii(cells)).false_count:
        non_ascii = pc.invert(is_ascii).fill_null(False)
        fold_unicode = _first_folding if folding == 1 else _second_folding
        folded = pc.replace_with_mask(folded, non_ascii, fold_unicode(cells.filter(non_ascii)))
    folded = pc.utf8_trim_whitespace(folded)
    no_values, null = _arrow_constants()
    return pc.if_else(pc.is_in(folded, options=no_values), null, folded)


@cache
def _arrow_constants() -> tuple[pc.SetLookupOptions, pa.Scalar]:
    """Converting these takes longer than folding a record, and at import it would load pandas."""
    no_values = pa.array(_NO_VALUE, pa.large_string())
    return pc.SetLookupOptions(no_values), pa.scalar(None, pa.large_string())


def _first_folding(texts: pa.Array) -> pa.Array:
    texts = pc.utf8_lower(pc.utf8_normalize(texts, "NFKD"))
    texts = pc.replace_substring_regex(texts, _FIRST_MARKS, "")
    for letter, spelling in _LETTERS.items():
        texts = pc.replace_substring(texts, letter, spelling)
    return texts


def _second_folding(texts: pa.Array) -> pa.Array:
    for pattern, replacement in _BEFORE_DECOMPOSING.items():
        texts = pc.replace_substring_regex(texts, pattern, replacement)
    decomposed = pc.utf8_lower(pc.utf8_normalize(texts, "NFKD")).to_pylist()
    table = _translation_table()
    return pa.array([text.translate(table) for text in decomposed], pa.large_string())


@cache
def _translation_table() -> dict[int, str]:
    """Say what each character becomes after NFKD. The digits of every script become 0 to 9.

    The digits are those of Unicode 3.2, which every Python has, so that an upgrade changes no code.
    """
    table = {point: "" for first, last in _IGNORED_RANGES for point in range(first, last + 1)}
    for point in range(0x80, 2**16):
        if (digit := unicodedata.ucd_3_2_0.decimal(chr(point), None)) is not None:
            table[point] = str(digit)
    for usual, variants in _VARIANTS.items():
        table |= dict.fromkeys(map(ord, variants), usual)
    return table | {ord(letter): spelling for letter, spelling in _LETTERS.items()}

"""Folding gives one spelling to texts that differ only in case, accents or character width."""

import pyarrow as pa
import pyarrow.compute as pc

MAX_CHARACTERS = 10_000
"""Only this many characters of a cell are compared, which bounds the tokens of a row."""

_NO_VALUE = ("", "n/a", "#n/a", "<na>", "null", "unknown", "?", "-")
_ACCENTS = "[\u0300-\u036f\u064b-\u0652\u0591-\u05c7\u00ad\u200c\u200d\ufeff]"
# Unicode gives these no decomposition.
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


def fold(cells: pa.Array) -> pa.Array:
    """Fold texts, or lists of texts, into large_string. A cell such as `N/A` becomes null."""
    if pa.types.is_list(cells.type):
        cells = pc.binary_join(cells, " ")
    cells = pc.utf8_slice_codeunits(cells.cast(pa.large_string()), 0, MAX_CHARACTERS)
    folded = pc.ascii_lower(cells)
    non_ascii = pc.invert(pc.string_is_ascii(cells)).fill_null(False)
    if non_ascii.true_count:
        texts = pc.utf8_lower(pc.utf8_normalize(cells.filter(non_ascii), "NFKD"))
        texts = pc.replace_substring_regex(texts, _ACCENTS, "")
        for letter, spelling in _LETTERS.items():
            texts = pc.replace_substring(texts, letter, spelling)
        folded = pc.replace_with_mask(folded, non_ascii, texts)
    folded = pc.utf8_trim_whitespace(folded)
    return pc.if_else(pc.is_in(folded, pa.array(_NO_VALUE)), None, folded)

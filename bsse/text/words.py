"""The words of a column's cells, and pairs of words that mean the same."""

from collections.abc import Iterable
from functools import cache

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from bsse.kernels.alignment import Words, pair_hashes, split_words
from bsse.text.tokens import NO_TEXT, character_classes


def words_of(texts: pa.Array) -> Words:
    """The words of folded cells. Both spaces and punctuation part them."""
    cells = pc.coalesce(texts, NO_TEXT)  # This makes any text a large_string.
    _, offsets, content = cells.buffers()
    starts = np.frombuffer(offsets, np.int64, len(cells) + 1, 8 * cells.offset).copy()
    return Words(
        *split_words(np.frombuffer(content or b"", np.uint8).copy(), starts, character_classes())
    )


def as_equivalents(pairs: Iterable[tuple[str, str]]) -> np.ndarray:
    """Pairs of single words, in the form in which alignment looks them up."""
    words = words_of(pa.array([word for pair in pairs for word in pair], pa.string()))
    counts = np.diff(words.cell_starts).reshape(-1, 2)
    ones, others = words.cell_starts[:-1].reshape(-1, 2)[(counts == 1).all(axis=1)].T
    return np.unique(pair_hashes(words.hashes[ones], words.hashes[others]))


@cache
def nicknames() -> np.ndarray:
    """English given names with their nicknames, such as Margaret and Peggy, as equivalents."""
    from nicknames import NickNamer

    lookup = NickNamer().nickname_lookup
    return as_equivalents((name, short) for name, shorts in lookup.items() for short in shorts)

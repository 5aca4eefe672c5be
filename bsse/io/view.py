"""How `--map`, `--source` and `--missing` change a table's columns as they are read."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import pyarrow as pa
import pyarrow.compute as pc

from bsse.schema.columns import text, values
from bsse.schema.definition import name_key


class Mapping(NamedTuple):
    """One `--map OURS=THEIRS`. Either side may join several columns with `+`."""

    ours: str
    theirs: str
    prefer_ours: bool = False  # which side is read from a table that has both
    split: bool = False  # whether the columns of `ours` are wanted apart, and not joined


@dataclass(frozen=True)
class View:
    """The default view shows a table as it is."""

    map: tuple[Mapping, ...] = ()
    missing: tuple[str, ...] = ()
    source: str | None = None  # the name of a further column, which holds each file's stem
    id: str | None = None  # the id column, which gets the source as a prefix and is never emptied


class Mapped(NamedTuple):
    """A column that is made of others: their cells joined, or one piece of those."""

    name: str
    parts: list[str]  # the keys of the table's own columns
    piece: int = 0
    n_pieces: int = 1

    def of(self, parts: Sequence[pa.Array]) -> pa.Array:
        if len(parts) == self.n_pieces == 1:
            return parts[0]
        texts = (text.read(part).fill_null("") for part in parts)
        joined = pc.replace_substring_regex(pc.binary_join_element_wise(*texts, " "), "  +", " ")
        joined = pc.utf8_trim_whitespace(joined)
        if self.n_pieces == 1:
            return values.nulled(joined)
        # Each later column takes one word from the end, and the first takes the rest.
        words = pc.utf8_split_whitespace(joined, max_splits=self.n_pieces - 1, reverse=True)
        return values.nulled(pc.binary_join(pc.list_slice(words, self.piece, self.piece + 1), ""))


def joined_names(side: str, keys: Collection[str]) -> list[str]:
    """Return the columns that one side of a mapping names. One of `keys` may have a + itself."""
    if side in keys or name_key(side) in keys:
        return [side]
    return [name.strip() for name in side.split("+")]


def apply_map(
    mappings: Sequence[Mapping], keys: Collection[str]
) -> tuple[dict[str, Mapped], set[str]]:
    """Return the columns that `mappings` make of a table's `keys`, and the keys that they use up.

    A side of which the table has every column goes before one of which it has only some.
    """

    def keys_of(side: str) -> list[str]:
        return [name if name in keys else name_key(name) for name in joined_names(side, keys)]

    def rank(side: str) -> tuple[bool, bool]:
        present = [key in keys for key in keys_of(side)]
        return all(present), any(present)

    made: dict[str, Mapped] = {}
    used_up: set[str] = set()
    for ours, theirs, prefer_ours, split in mappings:
        side = max((ours, theirs) if prefer_ours else (theirs, ours), key=rank)
        parts = [key for key in keys_of(side) if key in keys]
        if not parts or (side == ours and (split or len(keys_of(ours)) == 1)):
            continue
        names = joined_names(ours, ()) if split else [ours]
        for piece, name in enumerate(names):
            made[name if name in keys else name_key(name)] = Mapped(name, parts, piece, len(names))
        used_up.update(() if side == ours else parts)
    return made, used_up

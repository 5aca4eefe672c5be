"""A table before it is read: its fragments, grouped into what one task reads, and its header."""

import difflib
import re
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import cached_property
from typing import Any
from urllib.parse import unquote

from bsse.errors import InputError
from bsse.io.formats import delimited, parquet
from bsse.io.formats.fragments import SPLIT_BYTES, Fragment
from bsse.io.formats.frames import Frame
from bsse.io.listing import Listing
from bsse.schema.definition import name_key

TABLE_FORMATS: dict[str, Callable[[str, int], Sequence[Fragment]]] = {
    "csv": delimited.fragments,
    "parquet": parquet.fragments,
}

_OPENING_BYTES = SPLIT_BYTES // 64  # Opening a file takes as long as reading this much.
_UNNAMED = re.compile(r"|Unnamed: \d+|__index_level_\d+__")
_NULL_PARTITION = "__HIVE_DEFAULT_PARTITION__"


@dataclass(frozen=True)
class Columns:
    """A fragment's columns, by the key that matches them across files."""

    stored: dict[str, str]  # the fragment's own spelling
    constants: dict[str, tuple[str, str | None]]  # a name and value, as in kind=shoe/0.parquet
    indexes: set[str]  # the columns that are no features unless asked for

    @classmethod
    def of(cls, fragment: Fragment) -> "Columns":
        header, stored = fragment.header, dict[str, str]()
        keys = list(map(name_key, header.names))
        counts = Counter(keys)
        for name, key in zip(header.names, keys, strict=True):
            # Columns such as x and X, side by side, are told apart by their exact names.
            key = key if counts[key] == 1 else name.strip()
            if key in stored:
                raise InputError(f"{fragment.name} has two columns named {key!r}; rename one")
            stored[key] = name
        indexes = {k for k, n in stored.items() if n in header.index or _UNNAMED.fullmatch(n)}
        constants = {k: v for k, v in _constants(fragment.name).items() if k not in counts}
        return cls(stored, constants, indexes)

    @property
    def names(self) -> dict[str, str]:
        own = {key: name.strip() for key, name in self.stored.items()}
        return own | {key: name for key, (name, _) in self.constants.items()}


@dataclass(frozen=True, eq=False)
class Splits:
    name: str
    fragments: list[Fragment]

    @classmethod
    def of_files(cls, listing: Listing) -> "Splits":
        cut = TABLE_FORMATS[listing.files[0].format]
        return cls(listing.name, [part for f in listing.files for part in cut(f.location, f.size)])

    @classmethod
    def of_frame(cls, name: str, frame: Any) -> "Splits":
        return cls(name, [Frame.of(name, frame)])

    @property
    def weight(self) -> int:
        return sum(fragment.weight + _OPENING_BYTES for fragment in self.fragments)

    @property
    def named(self) -> bool:
        return self.fragments[0].header.named

    @cached_property
    def first(self) -> Columns:
        return Columns.of(self.fragments[0])

    @cached_property
    def incidental(self) -> set[str]:
        """A frame's index, and a folder such as run=3/ that all the files lie in."""
        constants = [_constants(fragment.name) for fragment in self.fragments]
        same = (k for k, v in self.first.constants.items() if all(c.get(k) == v for c in constants))
        return {*same, *self.first.indexes}

    def groups(self) -> Iterator[list[Fragment]]:
        """What each task reads. The sizes of the files alone decide it."""
        group, weight = list[Fragment](), 0
        for fragment in self.fragments:
            group.append(fragment)
            if (weight := weight + fragment.weight + _OPENING_BYTES) >= SPLIT_BYTES * 3 // 4:
                yield group
                group, weight = [], 0
        if group:
            yield group

    def key(self, name: str) -> str:
        """The key that a column of this name has, if there is one."""
        return name if name in self.first.stored else name_key(name)

    def find(self, name: str) -> str | None:
        """As `key`, or None. Other files' headers are read only if the first lacks the column."""
        key = self.key(name)
        if key in self.first.stored or key in self.first.constants:
            return key
        return next((own for own in (name, key) if own in self._all_names), None)

    def require(self, name: str, purpose: str = "", taken: Collection[str] = ()) -> str:
        """As `find`, or an error. Columns that are `taken` for other uses are never suggested."""
        if (key := self.find(name)) is not None:
            return key
        if not self.named:
            raise InputError(f"{self.name} has no header line, so no column {name!r}{purpose}")
        used, names = set(map(self.key, taken)), self._all_names
        near = difflib.get_close_matches(name, [n for k, n in names.items() if k not in used], n=1)
        hint = f"did you mean {near[0]!r}?" if near else f"it has {listed([*names.values()])}"
        raise InputError(f"{self.name} has no column {name!r}{purpose}; {hint}")

    @cached_property
    def _all_names(self) -> dict[str, str]:
        files = {fragment.name: fragment for fragment in self.fragments[1:]}
        with ThreadPoolExecutor(16) as pool:
            return _merged(c.names for c in (self.first, *pool.map(Columns.of, files.values())))


def listed(names: Sequence[str], most: int = 12) -> str:
    return ", ".join(map(repr, names[:most])) + (", ..." if len(names) > most else "")


def _merged(spellings: Iterable[dict[str, str]]) -> dict[str, str]:
    merged: dict[str, str] = {}
    for names in spellings:
        merged |= {key: name for key, name in names.items() if key not in merged}
    return merged


def _constants(location: str) -> dict[str, tuple[str, str | None]]:
    folders = (folder.partition("=") for folder in location.split("/")[:-1])
    return {
        name_key(unquote(name)): (
            unquote(name),
            unquote(value).replace(_NULL_PARTITION, "") or None,
        )
        for name, equals, value in folders
        if name and equals
    }

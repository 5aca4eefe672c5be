"""A table before it is read: its header, and its fragments grouped into what one task reads.

Columns go by their *key*, the form of a name that is the same in every file: see `name_key`.
"""

import difflib
from collections.abc import Callable, Collection, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any

from bsse.errors import InputError
from bsse.io.formats import delimited, parquet
from bsse.io.formats.fragments import SPLIT_BYTES, Fragment
from bsse.io.formats.frames import Frame
from bsse.io.fragment_columns import FragmentColumns, partitions_of
from bsse.io.listing import Listing, stem
from bsse.io.view import View
from bsse.schema.definition import name_key

TABLE_FORMATS: dict[str, Callable[[str, int, int], Sequence[Fragment]]] = {
    "csv": delimited.fragments,
    "parquet": parquet.fragments,
}
"""For each format, what divides a file: a function of its location, its size and a split's size."""

# Opening a file counts as reading this much, so that no task gets a great many small files.
_OPENING_BYTES = SPLIT_BYTES // 64
# Headers are read this many at a time, as the time goes into waiting for the storage.
_HEADER_THREADS = 16
# A message lists at most this many names, to stay within a line or two.
_MAX_QUOTED_NAMES = 12


@dataclass(frozen=True, eq=False)
class Splits:
    """A table in files or in memory, of which only headers have been read."""

    name: str
    fragments: list[Fragment]
    split_bytes: int = SPLIT_BYTES
    view: View = View()  # noqa: RUF009

    @classmethod
    def of_files(cls, listing: Listing, split_bytes: int = SPLIT_BYTES) -> "Splits":
        fragments: list[Fragment] = []
        for file in listing.files:
            if file.extract:
                fragments += file.extract.fragments
            else:
                fragments += TABLE_FORMATS[file.format](file.location, file.size, split_bytes)
        return cls(listing.name, fragments, split_bytes)

    @classmethod
    def of_frame(cls, name: str, frame: Any) -> "Splits":
        return cls(name, [Frame.of(name, frame)])

    def seen_through(self, view: View) -> "Splits":
        if view.source:
            files: dict[str, str] = {}
            for name in dict.fromkeys(fragment.name for fragment in self.fragments):
                if name_key(view.source) in partitions_of(name):
                    continue
                if (first := files.setdefault(stem(name), name)) != name:
                    raise InputError(
                        f"{first} and {name} would both be the source {stem(name)!r}; rename one"
                    )
        return self if view == self.view else replace(self, view=view)

    @property
    def weight(self) -> int:
        """An estimate, in bytes, of the work of reading the table."""
        return sum(fragment.weight + _OPENING_BYTES for fragment in self.fragments)

    @property
    def named(self) -> bool:
        """False for CSV without a header, whose columns are numbered."""
        return self.fragments[0].header.named

    @property
    def typed(self) -> bool:
        """False for CSV, where every cell is text."""
        return self.fragments[0].header.typed

    @cached_property
    def first(self) -> FragmentColumns:
        """The columns of the first file."""
        return FragmentColumns.of(self.fragments[0], self.view)

    @cached_property
    def incidental(self) -> set[str]:
        """The columns that are not data: a frame's index, and a partition that all files share."""
        by_fragment = [partitions_of(fragment.name) for fragment in self.fragments]
        shared = {
            key
            for key, partition in self.first.partitions.items()
            if all(partitions.get(key) == partition for partitions in by_fragment)
        }
        return shared | self.first.indexes

    def groups(self) -> Iterator[list[Fragment]]:
        """Yield the fragments of each split. The sizes of the files alone decide them."""
        group: list[Fragment] = []
        weight = 0
        for fragment in self.fragments:
            group.append(fragment)
            weight += fragment.weight + _OPENING_BYTES
            # The fragments of a large file are at least 3/4 of a split, and each stays alone.
            if weight >= self.split_bytes * 3 // 4:
                yield group
                group = []
                weight = 0
        if group:
            yield group

    def key(self, name: str) -> str:
        """Return the key that a column of this name has, or would have."""
        return name if name in self.first.stored else name_key(name)

    def find(self, name: str) -> str | None:
        """Return a column's key, or None if no file has it.

        The headers of the other files are read only if the first file lacks the column.
        """
        key = self.key(name)
        if key in self.first.names:
            return key
        return next((spelling for spelling in (name, key) if spelling in self._all_names), None)

    def require(self, name: str, purpose: str = "", taken: Collection[str] = ()) -> str:
        """Return a column's key, or raise an error that suggests a similar name.

        `purpose` follows the name in the message. Columns that are `taken` are never suggested.
        """
        if (key := self.find(name)) is not None:
            return key
        if not self.named:
            raise InputError(f"{self.name} has no header line, so no column {name!r}{purpose}")
        names = self._all_names
        taken_keys = set(map(self.key, taken))
        free = [names[key] for key in names if key not in taken_keys]
        near = difflib.get_close_matches(name, free, n=1)
        hint = f"did you mean {near[0]!r}?" if near else f"it has {quoted_names([*names.values()])}"
        raise InputError(f"{self.name} has no column {name!r}{purpose}; {hint}")

    @cached_property
    def _all_names(self) -> dict[str, str]:
        """The first spelling of each column that any file has."""
        by_file = {fragment.name: fragment for fragment in self.fragments[1:]}
        names = dict(self.first.names)
        with ThreadPoolExecutor(_HEADER_THREADS) as pool:
            for columns in pool.map(partial(FragmentColumns.of, view=self.view), by_file.values()):
                for key, name in columns.names.items():
                    names.setdefault(key, name)
        return names


def quoted_names(names: Sequence[str]) -> str:
    """List the first few names for a message."""
    more = ", ..." if len(names) > _MAX_QUOTED_NAMES else ""
    return ", ".join(map(repr, names[:_MAX_QUOTED_NAMES])) + more

"""A table before it is read: its header, and its fragments grouped into what one task reads.

Columns go by their *key*, the form of a name that is the same in every file: see `name_key`.
"""

import difflib
import re
from collections import Counter
from collections.abc import Callable, Collection, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple
from urllib.parse import unquote

from bsse.errors import InputError
from bsse.io.formats import delimited, parquet
from bsse.io.formats.fragments import SPLIT_BYTES, Fragment
from bsse.io.formats.frames import Frame
from bsse.io.listing import Listing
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
_UNNAMED = re.compile(r"|Unnamed: \d+|__index_level_\d+__")
_NULL_PARTITION = "__HIVE_DEFAULT_PARTITION__"


class Partition(NamedTuple):
    """A column that a folder's name gives, as in `kind=shoe/0.parquet`."""

    name: str
    value: str | None


@dataclass(frozen=True)
class FragmentColumns:
    """The columns of one fragment, by key."""

    stored: dict[str, str]  # the names of those in the file, as it spells them
    partitions: dict[str, Partition]
    indexes: set[str]  # those that hold a frame's index, and are no features unless asked for

    @classmethod
    def of(cls, fragment: Fragment) -> "FragmentColumns":
        header = fragment.header
        keys = list(map(name_key, header.names))
        counts = Counter(keys)
        stored: dict[str, str] = {}
        for name, key in zip(header.names, keys, strict=True):
            # Columns such as x and X, side by side, are told apart by their exact names.
            key = key if counts[key] == 1 else name.strip()
            if key in stored:
                raise InputError(f"{fragment.name} has two columns named {key!r}; rename one")
            stored[key] = name
        indexes = {
            key for key, name in stored.items() if name in header.index or _UNNAMED.fullmatch(name)
        }
        partitions = {
            key: partition
            for key, partition in _partitions(fragment.name).items()
            if key not in counts
        }
        return cls(stored, partitions, indexes)

    @property
    def names(self) -> dict[str, str]:
        """The name of every column, stored or not."""
        stored = {key: name.strip() for key, name in self.stored.items()}
        return stored | {key: partition.name for key, partition in self.partitions.items()}


@dataclass(frozen=True, eq=False)
class Splits:
    """A table in files or in memory, of which only headers have been read."""

    name: str
    fragments: list[Fragment]
    split_bytes: int = SPLIT_BYTES

    @classmethod
    def of_files(cls, listing: Listing, split_bytes: int = SPLIT_BYTES) -> "Splits":
        divide = TABLE_FORMATS[listing.files[0].format]
        fragments = [
            fragment
            for file in listing.files
            for fragment in divide(file.location, file.size, split_bytes)
        ]
        return cls(listing.name, fragments, split_bytes)

    @classmethod
    def of_frame(cls, name: str, frame: Any) -> "Splits":
        return cls(name, [Frame.of(name, frame)])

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
        return FragmentColumns.of(self.fragments[0])

    @cached_property
    def incidental(self) -> set[str]:
        """The columns that are not data: a frame's index, and a partition that all files share."""
        by_fragment = [_partitions(fragment.name) for fragment in self.fragments]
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
        if key in self.first.stored or key in self.first.partitions:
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
        names = self.first.names
        with ThreadPoolExecutor(_HEADER_THREADS) as pool:
            for columns in pool.map(FragmentColumns.of, by_file.values()):
                for key, name in columns.names.items():
                    names.setdefault(key, name)
        return names


def quoted_names(names: Sequence[str]) -> str:
    """List the first few names for a message."""
    more = ", ..." if len(names) > _MAX_QUOTED_NAMES else ""
    return ", ".join(map(repr, names[:_MAX_QUOTED_NAMES])) + more


def _partitions(location: str) -> dict[str, Partition]:
    partitions = {}
    for folder in location.split("/")[:-1]:
        name, equals, value = map(unquote, folder.partition("="))
        if name and equals:
            partitions[name_key(name)] = Partition(name, value.replace(_NULL_PARTITION, "") or None)
    return partitions

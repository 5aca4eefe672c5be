"""The columns of one fragment: those in its file, those in its path, and those of a `View`.

Columns go by their *key*, the form of a name that is the same in every file: see `name_key`.
"""

import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple
from urllib.parse import unquote

import pyarrow as pa
import pyarrow.compute as pc

from bsse.errors import InputError
from bsse.io.formats.fragments import BadRow, Fragment, Notes
from bsse.io.formats.frames import Frame
from bsse.io.listing import stem
from bsse.io.view import Mapped, View, apply_map
from bsse.schema.columns import text
from bsse.schema.columns.missing import emptied
from bsse.schema.columns.values import BadCell, plain
from bsse.schema.definition import name_key

_UNNAMED = re.compile(r"|Unnamed: \d+|__index_level_\d+__")
_NULL_PARTITION = "__HIVE_DEFAULT_PARTITION__"


class Partition(NamedTuple):
    """A column that a folder's name gives, as in `kind=shoe/0.parquet`."""

    name: str
    value: str | None


@dataclass(frozen=True)
class FragmentColumns:
    """The columns of one fragment, by key."""

    fragment: Fragment
    view: View
    stored: dict[str, str]  # the names of those in the file, as it spells them
    partitions: dict[str, Partition]
    indexes: set[str]  # those that hold a frame's index, and are no features unless asked for
    mapped: dict[str, Mapped]
    used_up: set[str]  # those that `mapped` takes the place of

    @classmethod
    def of(cls, fragment: Fragment, view: View = View()) -> "FragmentColumns":  # noqa: B008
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
            for key, partition in partitions_of(fragment.name).items()
            if key not in counts
        }
        mapped, used_up = apply_map(view.map, {*stored, *partitions})
        # A folder such as `source=crm/` names the source of all the files in it.
        if view.source and name_key(view.source) not in partitions:
            is_present = name_key(view.source) in {*stored, *mapped} - used_up
            partitions |= _source_column(fragment, view.source, is_present)
        return cls(fragment, view, stored, partitions, indexes - {*mapped}, mapped, used_up)

    @cached_property
    def names(self) -> dict[str, str]:
        """The name of every column, stored or not."""
        stored = {key: name.strip() for key, name in self.stored.items()}
        own = stored | {key: partition.name for key, partition in self.partitions.items()}
        own = {key: name for key, name in own.items() if key not in self.used_up}
        return own | {key: column.name for key, column in self.mapped.items()}

    def is_typed(self, key: str) -> bool:
        """False for a column that is text only because its file, or its folder's name, is."""
        return self.fragment.header.typed and all(part in self.stored for part in self._parts(key))

    def read(self, keys: list[str], notes: Notes) -> Iterator[pa.RecordBatch]:
        """Yield the columns `keys`, with those as their names."""
        view = self.view
        source, id = (name and self._key(name) for name in (view.source, view.id))
        wanted = [*keys, source] if source and source not in keys else keys
        parts = dict.fromkeys(part for key in wanted for part in self._parts(key))
        stored = [key for key in parts if key in self.stored]
        for rows in self.fragment.read([self.stored[key] for key in stored], notes):
            own = dict(zip(stored, rows.columns, strict=True))
            for key in parts.keys() - own.keys():
                own[key] = pa.repeat(pa.scalar(self.partitions[key].value, pa.string()), len(rows))
            try:
                cells = {
                    key: self._cells(key, own, () if key in (id, source) else view.missing)
                    for key in wanted
                }
                if source and id and id in cells:
                    sides = text.read(cells[source]), text.read(cells[id])
                    cells[id] = pc.binary_join_element_wise(*sides, ":")
            except BadCell as bad:
                raise BadRow(bad.row, "has a value that cannot be joined as text") from None
            yield pa.record_batch([cells[key] for key in keys], keys) if keys else rows.select([])

    def _key(self, name: str) -> str:
        return name if name in self.stored else name_key(name)

    def _parts(self, key: str) -> list[str]:
        return self.mapped[key].parts if key in self.mapped else [key]

    def _cells(self, key: str, own: dict[str, pa.Array], missing: tuple[str, ...]) -> pa.Array:
        parts = [emptied(plain(own[part]), missing) for part in self._parts(key)]
        return self.mapped[key].of(parts) if key in self.mapped else parts[0]


def partitions_of(location: str) -> dict[str, Partition]:
    partitions = {}
    for folder in location.split("/")[:-1]:
        name, equals, value = map(unquote, folder.partition("="))
        if name and equals:
            partitions[name_key(name)] = Partition(name, value.replace(_NULL_PARTITION, "") or None)
    return partitions


def _source_column(fragment: Fragment, name: str, is_present: bool) -> dict[str, Partition]:
    """Return the column of `--source`. Rows in memory have no file name, so they must bring it."""
    if isinstance(fragment, Frame):
        if not is_present:
            raise InputError(f"Rows in memory need a column {name!r} that names their source")
        return {}
    if is_present:
        raise InputError(
            f"{fragment.name} has a column {name!r} already, which --source would fill with the "
            "file's name; rename one of the two"
        )
    if not fragment.header.named:
        raise InputError(f"{fragment.name} has no header line, and --source unites columns by name")
    return {name_key(name): Partition(name, stem(fragment.name))}

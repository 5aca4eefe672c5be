"""Opening a version of an index."""

import io
import os
from dataclasses import dataclass
from difflib import get_close_matches
from functools import cached_property
from typing import Any, TypeVar

import numpy as np
from pydantic import BaseModel

from bsse.errors import InputError
from bsse.folder import Checksums, Folder
from bsse.model.blocking import BlockingInfo
from bsse.model.matching import MatcherInfo, RoundSummary
from bsse.schema.definition import Schema
from bsse.storage.arrays import StoredArray, no_deleted_slots
from bsse.storage.aspect import Aspect
from bsse.storage.codes import CodeStore
from bsse.storage.files import damaged, read_checked
from bsse.storage.manifest import Manifest
from bsse.storage.names import (
    ASPECTS,
    CURRENT,
    DELETED_SLOTS,
    FEATURES,
    LINKED_TABLE,
    MANIFEST,
    MIX,
    PLAIN_FEATURES,
    RECORD_FILES,
    TOKENS,
    VERSION_NAME,
    VERSIONS,
    array_header_file,
)
from bsse.storage.row_keys import keys_at
from bsse.text.blocking_keys import BlockingKeys
from bsse.text.sketcher import Sketcher

Record = TypeVar("Record", bound=BaseModel)

UNNAMED = "default"
"""What the one aspect of an index is called if it was built without `--aspect`."""


def record_name(kind: type[BaseModel]) -> str:
    return RECORD_FILES[kind]


def write_record(folder: Folder, record: BaseModel) -> Checksums:
    name = record_name(type(record))
    return {name: folder.write(name, record.model_dump_json().encode())}


@dataclass(frozen=True)
class Version:
    """One version, which never changes. Each part is read and checked on first use.

    The model and the rows that it gives are those of its first aspect. `aspects` has all of them.
    """

    folder: Folder
    manifest: Manifest

    def unread(self) -> "Version":
        """A copy without what has been loaded, for sending to a worker."""
        return Version(self.folder, self.manifest)

    @property
    def index(self) -> Folder:
        """The folder of the index that this is a version of."""
        return Folder(self.root.url.rsplit("/", 2)[0])

    @property
    def root(self) -> Folder:
        """The folder with the manifest, even if this is one of `aspects`."""
        outer, parent, _ = self.folder.url.rsplit("/", 2)
        return Folder(outer) if parent == ASPECTS else self.folder

    @cached_property
    def aspects(self) -> dict[str, "Version"]:
        """Each aspect by its name, as a version that has no other."""
        manifest = self.manifest
        if not manifest.further_aspects:
            return {manifest.aspect or UNNAMED: self}
        own = {n: c for n, c in manifest.files.items() if n.partition("/")[0] not in (ASPECTS, MIX)}
        return {manifest.aspect: self._part(self.folder, files=own)} | {
            name: self.inside(f"{ASPECTS}/{name}", aspect=name, **dict(entry))
            for name, entry in manifest.further_aspects.items()
        }

    def aspect_name(self, name: object) -> str:
        """Check a name that a user gave."""
        if isinstance(name, str) and name in self.aspects:
            return name
        near = get_close_matches(str(name), self.aspects, 1)
        hint = f". Did you mean {near[0]}?" if near else ""
        raise InputError(
            f"the index has no aspect {name!r}; it has {', '.join(self.aspects)}{hint}"
        )

    def by(self, name: str | None) -> "Version":
        """The aspect that `--by` names, which only an index with several needs to be told."""
        if isinstance(name, str) and {*name} & {*",="}:
            raise InputError(f"only search takes a mix, so name one aspect in place of {name!r}")
        if name is not None:
            return self.aspects[self.aspect_name(name)]
        if self.manifest.further_aspects:
            raise InputError(
                f"this index has several aspects, so name one with --by: {', '.join(self.aspects)}"
            )
        return self

    def inside(self, name: str, **fields: Any) -> "Version":
        """What a folder of this version holds, as a version with these `fields` of its own."""
        return self._part(self.folder / name, files=self._files_in(name), **fields)

    def _part(self, folder: Folder, **fields: Any) -> "Version":
        alone: dict[str, Any] = {"further_aspects": {}, "mix": None}
        return Version(folder, self.manifest.model_copy(update=alone | fields))

    def _files_in(self, folder: str) -> Checksums:
        files, prefix = self.manifest.files, f"{folder}/"
        return {n.removeprefix(prefix): c for n, c in files.items() if n.startswith(prefix)}

    def stored_keys(self, numbers: np.ndarray) -> np.ndarray:
        """The row keys that a model's file means. Before format 3, it counted rows without gaps."""
        return numbers if self.manifest.format >= 3 else keys_at(self.store, numbers)

    def read(self, name: str) -> bytes:
        return read_checked(self.folder, name, self.manifest.files)

    def record(self, kind: type[Record]) -> Record:
        return kind.model_validate_json(self.read(record_name(kind)))

    def optional(self, kind: type[Record]) -> Record | None:
        return self.record(kind) if record_name(kind) in self.manifest.files else None

    @cached_property
    def store(self) -> CodeStore:
        manifest, deleted = self.manifest, no_deleted_slots()
        if DELETED_SLOTS in manifest.files:
            deleted = np.load(io.BytesIO(self.read(DELETED_SLOTS)))
        shape = manifest.rows, manifest.bits, manifest.chunk_rows
        return CodeStore(self.folder, *shape, manifest.files, deleted)

    @cached_property
    def aspect(self) -> Aspect:
        return Aspect(self.folder, self.manifest.files, self.store.codes, self.manifest.tables)

    @cached_property
    def schema(self) -> Schema:
        return self.record(Schema)

    @cached_property
    def matching(self) -> MatcherInfo | None:
        """The description of the index's matcher, or None if it has none."""
        info = self.optional(MatcherInfo)
        for pairs in info.sightings.values() if info else ():
            for place, pair in enumerate(pairs):
                left, right = self.stored_keys(np.array([pair.left, pair.right])).tolist()
                pairs[place] = pair.model_copy(update={"left": left, "right": right})
        return info

    @cached_property
    def round(self) -> RoundSummary | None:
        """The summary of the last round, or None unless the examples answer `bsse suggest`."""
        return self.optional(RoundSummary)

    @cached_property
    def sketcher(self) -> Sketcher | None:
        """What turns the rows' text into features, or None if they have no text."""
        fields, width = self.schema.sketched_fields, self.schema.sketch
        return Sketcher.from_bytes(self.read(TOKENS), fields, width) if width else None

    @cached_property
    def blocking(self) -> BlockingInfo | None:
        """The rules of `blocks/`. Only records have any, and not those built before format 3."""
        return self.optional(BlockingInfo)

    @cached_property
    def blocking_keys(self) -> BlockingKeys:
        """Applies those rules, which the version must have."""
        assert self.sketcher and self.blocking
        return BlockingKeys(self.sketcher, self.blocking.rules)

    @cached_property
    def link(self) -> CodeStore | None:
        """The table of `build --link`, which is stored as the index's own rows are."""
        manifest, files = self.manifest, self._files_in(LINKED_TABLE)
        shape = manifest.link_rows, manifest.bits, manifest.chunk_rows
        return CodeStore(self.folder / LINKED_TABLE, *shape, files) if files else None

    @cached_property
    def features(self) -> StoredArray | None:
        """The rows' features, if the index keeps them."""
        kept = (
            name
            for name in (FEATURES, PLAIN_FEATURES)
            if array_header_file(name) in self.manifest.files
        )
        name = next(kept, None)
        return self.store.array(name, self.schema.width, self.schema.dtype) if name else None


def version_names(index: Folder) -> list[str]:
    """The finished versions, oldest first. The manifest is the last file of a version."""
    versions = index / VERSIONS
    named = filter(VERSION_NAME.fullmatch, versions.names())
    return [name for name in named if versions.exists(f"{name}/{MANIFEST}")]


def find_version(index: Folder, wanted: str | int) -> str:
    """The name of a finished version, given its name or its number."""
    names = version_names(index)
    if not names:
        raise InputError(f"there is no published index at {index.url}; `bsse build` makes one")
    for name in names:
        if str(wanted) in (name, name.partition("-")[0], str(version_number(name))):
            return name
    raise InputError(
        f"{index.url} has no version {wanted}, or it was pruned; "
        f"its versions are {', '.join(names)}"
    )


def version_number(name: str) -> int:
    return int(name.partition("-")[0])


def current_name(index: Folder) -> str | None:
    try:
        name = index.read(CURRENT).decode(errors="replace").strip()
    except (FileNotFoundError, NotADirectoryError):
        return None
    if not VERSION_NAME.fullmatch(name):
        raise damaged(index, CURRENT, "not a version's name; `bsse rollback` can set it again")
    return name


def open_version(location: str | os.PathLike[str], name: str | int | None = None) -> Version:
    """The current version of the index at `location`, or the one with that name or number."""
    index = Folder.at(location)
    name = current_name(index) if name is None else find_version(index, name)
    if name is None:
        if version_names(index):
            raise damaged(index, CURRENT, "missing; `bsse rollback` can set it again")
        raise InputError(f"there is no published index at {index.url}; `bsse build` makes one")
    folder = index / VERSIONS / name
    return Version(folder, Manifest.read(folder))

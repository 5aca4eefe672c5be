"""`manifest.json`: what a version holds, with a checksum for every file and for itself."""

import hashlib
import json
from typing import Any, Self

from pydantic import BaseModel

from bsse.errors import InputError, RunError
from bsse.folder import Checksums, Folder
from bsse.storage.files import damaged, read_checked
from bsse.storage.layout import MixLayout, TableLayout
from bsse.storage.names import MANIFEST

FORMAT = 3

_OF_THE_BUILD = {
    "settings",
    "fingerprint",
    "bits",
    "chunk_rows",
    "link_rows",
    "feature_names",
    "rebuilt",
    "aspect",
}


class Origin(BaseModel, frozen=True):
    """The build that learned the model, and so gave the verdict."""

    version: str
    created: str
    rows: int


class AspectEntry(BaseModel, frozen=True):
    """The fields of the manifest that a further aspect has for itself."""

    settings: dict[str, Any]
    origin: Origin | None = None
    bits: int
    chunk_rows: int
    feature_names: list[str]
    tables: TableLayout
    seconds: dict[str, float]


class Manifest(BaseModel, frozen=True):
    """Where there are several aspects, the fields that `AspectEntry` has are the first one's."""

    format: int = FORMAT
    version: str
    parent: str | None  # the version that was current when this one was published
    created: str  # ISO 8601, UTC
    bsse_version: str
    settings: dict[str, Any]
    fingerprint: str  # of the build's inputs and settings; appends keep it
    sources: dict[str, str]  # the fingerprint of each input file that has been taken in
    rows: int
    link_rows: int = 0
    command: str = ""  # that made this version; unknown in format 1
    resolved_after: str = ""  # If that is `resolve`, this command last wrote the rows.
    origin: Origin | None = None  # None if this version learned its own model
    rebuilt: bool | None = None  # Whether any build has replaced another. Unknown before format 3.
    bits: int
    chunk_rows: int
    feature_names: list[str]
    tables: TableLayout
    warnings: list[str]  # about the data; learning keeps its own in the model's records
    seconds: dict[str, float]  # by stage, in order
    files: Checksums
    aspect: str = ""  # The first aspect's name, if `--aspect` gave it one.
    further_aspects: dict[str, AspectEntry] = {}
    mix: MixLayout | None = None  # None with one aspect

    @property
    def learned_in(self) -> Origin:
        return self.origin or Origin(version=self.version, created=self.created, rows=self.rows)

    @property
    def rows_command(self) -> str:
        return self.resolved_after or self.command

    @property
    def inherited(self) -> dict[str, Any]:
        """The fields that a later version with the same model takes over."""
        return self.model_dump(include=_OF_THE_BUILD) | {"origin": self.learned_in}

    def require_rows(self) -> None:
        if not self.rows:
            raise InputError("every row of this index has been deleted")

    def write(self, folder: Folder) -> None:
        unnamed = None if self.aspect else {"aspect", "further_aspects", "mix"}
        content = self.model_dump(mode="json", exclude=unnamed)
        content["checksum"] = _digest(content)
        folder.write(MANIFEST, json.dumps(content, indent=1).encode())

    @classmethod
    def read(cls, folder: Folder) -> Self:
        try:
            content = json.loads(read_checked(folder, MANIFEST, None))
            newer = content["format"] > FORMAT
        except (ValueError, KeyError, TypeError, RecursionError):
            raise damaged(folder, MANIFEST, "truncated or altered") from None
        if newer:
            raise RunError(
                f"{folder.url} has format {content['format']}, which is newer than this bsse "
                f"reads ({FORMAT}); upgrade bsse"
            )
        if content.pop("checksum", None) != _digest(content):
            raise damaged(folder, MANIFEST, "altered")
        return cls.model_validate(content)


def _digest(content: dict[str, Any]) -> str:
    return hashlib.sha256(json.dumps(content, sort_keys=True).encode()).hexdigest()

"""Reading a version's files, so that damage is an error and never a wrong answer."""

import re

from bsse.errors import DamagedIndexError, RunError
from bsse.folder import Checksum, Checksums, Folder
from bsse.storage.names import CURRENT, LINKED_TABLE, MANIFEST, VERSION_NAME, VERSIONS

_IN_A_VERSION = re.compile(rf"(.*)/{VERSIONS}/({VERSION_NAME.pattern})(/{LINKED_TABLE})?")


def damaged(folder: Folder, name: str, problem: str) -> DamagedIndexError:
    return DamagedIndexError(f"{folder.url}/{name} is {problem}")


def missing(folder: Folder, name: str) -> RunError:
    """Make the error for a missing file, which is no damage if its version has been pruned."""
    if parts := _IN_A_VERSION.fullmatch(folder.url):
        index, version = Folder(parts[1]), parts[2]
        unlisted = index.exists(CURRENT) and not index.exists(f"{VERSIONS}/{version}/{MANIFEST}")
        if unlisted and index.read(CURRENT).decode(errors="replace").strip() > version:
            return RunError(
                f"version {version} of {index.url} was pruned while it was open; open the index "
                "again, or raise --keep-versions"
            )
    return damaged(folder, name, "missing")


def read_checked(folder: Folder, name: str, checksums: Checksums | None) -> bytes:
    """Read and check a whole file. `checksums` is None only while a build is under way."""
    try:
        content = folder.read(name)
    except FileNotFoundError:
        raise missing(folder, name) from None
    if checksums is not None and Checksum.of(content) != checksums[name]:
        short = len(content) < checksums[name].size
        raise damaged(folder, name, "truncated" if short else "altered")
    return content

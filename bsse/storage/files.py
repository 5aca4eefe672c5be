"""Reading a version's files, so that damage is an error and never a wrong answer."""

import re

from bsse.errors import DamagedIndexError, RunError
from bsse.folder import Checksum, Checksums, Folder
from bsse.storage.names import CURRENT, MANIFEST

_IN_A_VERSION = re.compile(r"(.*)/versions/(\d{6,}-[0-9a-f]{8})(/link)?")


def damaged(folder: Folder, name: str, problem: str) -> DamagedIndexError:
    return DamagedIndexError(f"{folder.url}/{name} is {problem}")


def missing(folder: Folder, name: str) -> RunError:
    """A file is also missing, with no damage, once a later version has had its own pruned."""
    if found := _IN_A_VERSION.fullmatch(folder.url):
        index, version = Folder(found[1]), found[2]
        unlisted = index.exists(CURRENT) and not index.exists(f"versions/{version}/{MANIFEST}")
        if unlisted and index.read(CURRENT).decode(errors="replace").strip() > version:
            return RunError(
                f"version {version} of {index.url} was pruned while it was open; open the index "
                "again, or raise --keep-versions"
            )
    return damaged(folder, name, "missing")


def read_checked(folder: Folder, name: str, checksums: Checksums | None) -> bytes:
    """A whole file. `checksums` is None only for files of a build that is under way."""
    try:
        content = folder.read(name)
    except FileNotFoundError:
        raise missing(folder, name) from None
    if checksums is not None and Checksum.of(content) != checksums[name]:
        short = len(content) < checksums[name].size
        raise damaged(folder, name, "truncated" if short else "altered")
    return content

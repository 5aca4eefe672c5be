"""Reading a version's files, so that damage is an error and never a wrong answer."""

from bsse.errors import DamagedIndexError
from bsse.folder import Checksum, Checksums, Folder


def damaged(folder: Folder, name: str, problem: str) -> DamagedIndexError:
    return DamagedIndexError(f"{folder.url}/{name} is {problem}")


def read_checked(folder: Folder, name: str, checksums: Checksums | None) -> bytes:
    """A whole file. `checksums` is None only for files of a build that is under way."""
    try:
        content = folder.read(name)
    except FileNotFoundError:
        raise damaged(folder, name, "missing") from None
    if checksums is not None and Checksum.of(content) != checksums[name]:
        short = len(content) < checksums[name].size
        raise damaged(folder, name, "truncated" if short else "altered")
    return content

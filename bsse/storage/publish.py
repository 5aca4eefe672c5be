"""Changing which version is current. `CURRENT` goes last, so readers never see a mix."""

import contextlib
import os

from bsse.errors import DamagedIndexError, InputError
from bsse.folder import Folder
from bsse.storage.claim import Claim, claim_index
from bsse.storage.files import damaged
from bsse.storage.manifest import MANIFEST, Manifest
from bsse.storage.verify import check_files
from bsse.storage.versions import (
    CURRENT,
    VERSION_NAME,
    current_name,
    open_version,
    version_names,
)


def next_version_name(index: Folder, key: str) -> str:
    """The key keeps a dead writer's stray tasks out of a version made from other inputs."""
    last = max((_number(name) for name in version_names(index)), default=0)
    return f"{last + 1:06d}-{key[:8]}"


def remove_unfinished(index: Folder, keep: str) -> None:
    """Remove what dead writers left in `versions/`, apart from the version being resumed."""
    spared = {keep, *version_names(index)}
    with contextlib.suppress(DamagedIndexError):
        spared.add(current_name(index) or keep)
    for name in filter(VERSION_NAME.fullmatch, (index / "versions").names()):
        if name not in spared:
            index.remove(f"versions/{name}")


def publish(claim: Claim, manifest: Manifest, keep_versions: int) -> None:
    """Make a written version the current one, then prune the oldest."""
    claim.confirm()
    folder = claim.index / "versions" / manifest.version
    present = set(folder.files())
    for name in sorted(manifest.files.keys() - present):
        raise damaged(folder, name, "missing, so the version was not published")
    # A killed task can leave a draft behind, and any stray file breaks some Parquet reader.
    for name in present - manifest.files.keys() - {MANIFEST}:
        folder.remove(name)
    manifest.write(folder)
    claim.confirm()
    claim.index.write(CURRENT, manifest.version.encode())

    protected = {manifest.version, manifest.parent}
    others = [name for name in version_names(claim.index) if name not in protected]
    for name in others[: max(len(others) - (keep_versions - 2), 0)]:
        claim.index.remove(f"versions/{name}/{MANIFEST}")
        claim.index.remove(f"versions/{name}")


def rollback(location: str | os.PathLike[str], version: str | None = None) -> str:
    """Make `version` (a name or its number) current; by default, the one before. Returns it."""
    index = Folder.at(location)
    if not version_names(index):
        raise InputError(f"there is no published index at {index.url}")
    with claim_index(index) as claim:
        names = version_names(index)
        wanted = version or _previous(index, names)
        found = [name for name in names if wanted in (name, name[:6], str(_number(name)))]
        if not found:
            problem = f"no version {version}" if version else "no earlier version"
            raise InputError(f"{index.url} has {problem}; its versions are {', '.join(names)}")
        for problem in check_files(open_version(index.url, found[0])):
            raise DamagedIndexError(f"cannot roll back to {found[0]}: {problem}")
        claim.confirm()
        index.write(CURRENT, found[0].encode())
        return found[0]


def _previous(index: Folder, names: list[str]) -> str | None:
    current = None
    try:
        current = current_name(index)
        return open_version(index.url).manifest.parent
    except DamagedIndexError:  # Rolling back is the way out of damage.
        return max((name for name in names if current is None or name < current), default=None)


def _number(name: str) -> int:
    return int(name.partition("-")[0])

"""Changing which version is current. `CURRENT` goes last, so readers never see a mix."""

import contextlib
import os

from bsse.errors import DamagedIndexError, InputError
from bsse.folder import Folder
from bsse.storage.claim import Claim, claim_index
from bsse.storage.files import damaged
from bsse.storage.manifest import Manifest
from bsse.storage.names import MANIFEST, REFUSED_REPORT, VERSION_NAME, VERSION_WORK
from bsse.storage.verify import check_files
from bsse.storage.versions import (
    current_name,
    find_version,
    open_version,
    version_names,
    version_number,
)


def next_version_name(index: Folder, key: str) -> str:
    """The key keeps a dead writer's stray tasks out of a version made from other inputs."""
    last = max((version_number(name) for name in version_names(index)), default=0)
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
    claim.make_current(manifest.version)
    claim.index.remove(REFUSED_REPORT)

    protected = {manifest.version, manifest.parent}
    others = [name for name in version_names(claim.index) if name not in protected]
    for name in others[: max(len(others) - (keep_versions - 2), 0)]:
        if claim.is_held():  # After a pause, it may be a later writer's.
            _remove(claim.index, name)


def clear_leftovers(claim: Claim) -> None:
    """Remove all that unfinished or refused runs left."""
    claim.confirm()
    remove_unfinished(claim.index, keep="")
    for name in (VERSION_WORK, REFUSED_REPORT):
        claim.index.remove(name)


def remove_earlier(claim: Claim) -> list[str]:
    """Remove every version but the current one, oldest first. Gives their names."""
    claim.confirm()
    current = current_name(claim.index)
    others = [name for name in version_names(claim.index) if name != current]
    for name in others:
        claim.confirm()
        _remove(claim.index, name)
    return others


def _remove(index: Folder, name: str) -> None:
    """The manifest goes first, so that half a version is none."""
    index.remove(f"versions/{name}/{MANIFEST}")
    index.remove(f"versions/{name}")


def rollback(location: str | os.PathLike[str], version: str | None = None) -> str:
    """Make `version` (a name or its number) current; by default, the one before. Returns it."""
    index = Folder.at(location)
    if not version_names(index):
        raise InputError(f"there is no published index at {index.url}")
    with claim_index(index) as claim:
        names = version_names(index)
        wanted = find_version(index, version) if version else _previous(index, names)
        if wanted not in names:
            raise InputError(
                f"{index.url} has no earlier version; its versions are {', '.join(names)}"
            )
        for problem in check_files(open_version(index.url, wanted)):
            raise DamagedIndexError(f"cannot roll back to {wanted}: {problem}")
        claim.make_current(wanted)
        return wanted


def _previous(index: Folder, names: list[str]) -> str | None:
    current = None
    try:
        current = current_name(index)
        return open_version(index.url).manifest.parent
    except DamagedIndexError:  # Rolling back is the way out of damage.
        return max((name for name in names if current is None or name < current), default=None)

"""The changes that bring a copy of the entities from one version to another."""

from collections.abc import Iterable, Iterator

import pyarrow as pa
import pyarrow.compute as pc

from bsse.errors import InputError
from bsse.storage.entities import CHANGE_COLUMNS, StoredEntities
from bsse.storage.names import VERSION_NAME
from bsse.storage.versions import open_version, version_names, version_number

_OPPOSITES = {"created": "retired", "retired": "created", "merged": "split", "split": "merged"}


def changes_since(stored: StoredEntities, since: str | int | None) -> Iterable[pa.Table]:
    """The changes after the version `since`, which may have been pruned, or else all of them.

    If that version was rolled back, the first changes undo what it did.
    """
    if since is None:
        return stored.changes()
    index, ours = stored.version.index, stored.state.versions
    if name := _named(ours, since):
        return _of_versions(stored, ours[ours.index(name) + 1 :])
    if name := _named(version_names(index), since):
        other = StoredEntities.of(open_version(index.url, name))
        if other is None:
            return stored.changes()
        theirs = other.state.versions
        undone = pa.concat_tables(_of_versions(other, set(theirs) - set(ours)))
        return [_undoing(undone, ours[-1]), *_of_versions(stored, set(ours) - set(theirs))]
    is_version = str(since).isdecimal() or VERSION_NAME.fullmatch(str(since))
    is_earlier = is_version and version_number(str(since)) < version_number(ours[0])
    if is_earlier and stored.state.first_entity == 1:
        return stored.changes()
    raise InputError(
        f"--since: {index.url} has no version {since}, and none came before version {ours[-1]}. "
        "If it was rolled back and then pruned, copy all the entities again"
    )


def _named(names: Iterable[str], wanted: str | int) -> str | None:
    text = str(wanted)
    number = int(text) if text.isdecimal() else None
    return next((name for name in names if text == name or number == version_number(name)), None)


def _of_versions(stored: StoredEntities, names: Iterable[str]) -> Iterator[pa.Table]:
    wanted = pc.field("version").isin(pa.array(list(names), pa.string()))
    return (part.filter(wanted) for part in stored.changes())


def _undoing(changes: pa.Table, version: str) -> pa.Table:
    changes = changes[::-1] if len(changes) else changes
    kinds = pc.index_in(changes["change"], pa.array(list(_OPPOSITES)))
    opposites = pa.array(list(_OPPOSITES.values())).take(kinds)
    columns = [pa.repeat(version, len(changes)), opposites, changes["entity"], changes["other"]]
    return pa.table(columns, schema=CHANGE_COLUMNS)

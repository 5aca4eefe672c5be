"""`delete`: a version without some rows. An erasure also removes everything else that held them."""

import contextlib
import logging
from functools import partial
from typing import Any

import numpy as np

from bsse.errors import DamagedIndexError, InputError
from bsse.execution.job import Runtime, digest
from bsse.folder import Folder
from bsse.indexing.aspect_drafts import AspectDrafts, stored_aspects
from bsse.indexing.draft import Draft, Outcome, open_draft
from bsse.indexing.patch import SMALL_INDEX_ROWS, Patch, RowChanges, publish_patches
from bsse.options import DeleteOptions
from bsse.storage.ids import named_rows
from bsse.storage.index_lock import IndexLock, lock_index
from bsse.storage.names import ERASED
from bsse.storage.publish import clear_leftovers, remove_earlier
from bsse.storage.versions import Version, open_version, version_names

logger = logging.getLogger("bsse")

_ROW_NUMBERS_DO_NOT_LAST = (
    "this index has no --id and has been rebuilt, so a row number may now name another row, and "
    "nothing was erased. Build the remaining rows into a new folder and remove this one; with "
    "--id, later erasures can name their rows"
)


def run_delete(options: DeleteOptions, runtime: Runtime) -> Outcome:
    index, erase = Folder.at(options.index), options.erase
    open_version(index.url)  # This keeps a lock out of a folder that is not an index.
    with lock_index(index) as lock:
        old = open_version(index.url)
        if erase and not old.schema.id_column and _was_rebuilt(old):
            raise InputError(_ROW_NUMBERS_DO_NOT_LAST)
        written, rows = named_rows(old, options.ids)
        if unknown := written.filter(rows < 0).unique():
            count = f"{len(unknown):,}"
            where = "current version, and are sought in earlier ones" if erase else "index"
            logger.warning(
                "%s id(s) are not in the %s, such as %r", count, where, unknown[0].as_py()
            )
        changes = RowChanges.of(old.store, rows[:0], rows[rows >= 0])
        outcome = Outcome(old, changed=False)
        if len(changes.deleted):
            before, fingerprint = old.manifest, digest(changes.deleted.tolist())
            is_small = before.rows <= SMALL_INDEX_ROWS
            with open_draft(lock, fingerprint, before.version, runtime, [], is_small) as draft:
                outcome = _remove(draft, old, changes, "erase" if erase else "delete")
            logger.info("deleted %s row(s)", f"{len(changes.deleted):,}")
        elif not erase:
            logger.info("nothing to do: none of the ids is in the index")
        if erase:
            if any(c.categories for aspect in old.aspects.values() for c in aspect.schema.columns):
                logger.warning(
                    "the model keeps the name of every category, even one that only these rows had"
                )
            logger.info("erase ...")
            runtime.run_stage("erase", partial(_erase, lock, outcome, options.ids))
    return outcome


def _remove(draft: Draft, old: Version, changes: RowChanges, command: str) -> Outcome:
    olds = stored_aspects(old)
    aspects = AspectDrafts(draft, olds)

    def remove(name: str) -> Patch:
        patch = Patch(aspects.drafts[name], olds[name], changes, None)
        patch.draft.job.stage("remove", patch.write_rows)
        return patch

    patches = aspects.each("remove", remove)
    return publish_patches(aspects, old, patches, command, old.manifest.sources)


def _was_rebuilt(version: Version) -> bool:
    manifest = version.manifest
    if manifest.rebuilt is None:
        return not manifest.learned_in.version.startswith("000001-")
    return manifest.rebuilt


def _erase(lock: IndexLock, outcome: Outcome, ids: Any) -> None:
    """Remove the earlier versions, unless none holds any of the ids, as after a typing mistake."""
    clear_leftovers(lock)
    others = set(version_names(lock.folder)) - {outcome.version.manifest.version}
    if outcome.changed or any(_may_hold(lock.folder, name, ids) for name in others):
        lock.folder.write(ERASED, b"")
        removed = ", ".join(remove_earlier(lock))
        logger.warning("erased, with the version(s) %s; no version holds these ids now", removed)
    else:
        logger.info("no version holds any of the ids, so none was removed")


def _may_hold(index: Folder, name: str, ids: Any) -> bool:
    with contextlib.suppress(DamagedIndexError):
        return bool(np.any(named_rows(open_version(index.url, name), ids)[1] >= 0))
    return True

"""A deletion, as a new version; and an erasure, which also removes all that held the rows."""

import contextlib
import logging
from typing import Any

import numpy as np

from bsse.errors import DamagedIndexError
from bsse.folder import Folder
from bsse.indexing.change import LIGHT_ROWS, publish_change, write_rows
from bsse.indexing.draft import Outcome, Runtime, digest, start_run
from bsse.indexing.patch import Patch, RowChanges
from bsse.storage.claim import Claim, claim_index
from bsse.storage.ids import named_rows
from bsse.storage.publish import clear_leftovers, remove_earlier
from bsse.storage.versions import Version, open_version, version_names

logger = logging.getLogger("bsse")


def run_delete(index: Folder, ids: Any, erase: bool, runtime: Runtime) -> Outcome:
    """`ids` is a location, a table or a list."""
    open_version(index.url)  # No claim is left in a folder that is not an index.
    with claim_index(index) as claim:
        old = open_version(index.url)
        written, rows = named_rows(old, ids)
        if unknown := written.filter(rows < 0).unique():
            count, first = f"{len(unknown):,}", unknown[0].as_py()
            logger.warning(
                "%s id(s) are not in the %s, such as %r",
                count,
                "current version" if erase else "index",
                first,
            )
        plan, outcome = (
            RowChanges.of(old.store, rows[:0], rows[rows >= 0]),
            Outcome(old, changed=False),
        )
        if len(plan.dropped):
            key, light = digest(plan.dropped.tolist()), old.manifest.rows <= LIGHT_ROWS
            with start_run(claim, key, old.manifest.version, runtime, [], light) as run:
                write_rows(run, patch := Patch(old, plan, None, run.folder, run.work), "remove")
                outcome = publish_change(
                    run, patch, "erase" if erase else "delete", old.manifest.sources
                )
            logger.info("deleted %s row(s)", f"{len(plan.dropped):,}")
        elif not erase:
            logger.info("nothing to do: none of the ids is in the index")
        if erase:
            if any(column.categories for column in old.schema.columns):
                logger.warning(
                    "the model keeps the name of every category, even one that only these rows had"
                )
            logger.info("erase ...")
            runtime.run_stage("erase", lambda: _erase(claim, outcome, ids))
    return outcome


def _erase(claim: Claim, outcome: Outcome, ids: Any) -> None:
    """Earlier versions stay only if none holds any of the ids, as after a typing mistake."""
    current = outcome.version.manifest.version
    clear_leftovers(claim)
    others = (name for name in version_names(claim.index) if name != current)
    if outcome.changed or any(_may_hold(claim.index, name, ids) for name in others):
        logger.warning("erased, with the version(s) %s", ", ".join(remove_earlier(claim)))
    else:
        logger.info("no version holds any of the ids, so none was removed")


def _may_hold(index: Folder, name: str, ids: Any) -> bool:
    with contextlib.suppress(DamagedIndexError):
        version: Version = open_version(index.url, name)
        return bool(np.any(named_rows(version, ids)[1] >= 0))
    return True

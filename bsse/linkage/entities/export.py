"""`entities`: writing the stored entities, their merged records and their changes."""

import logging
from collections.abc import Iterator
from dataclasses import dataclass

import pyarrow as pa

from bsse.errors import InputError
from bsse.io.output import check_output, identity, write_file
from bsse.linkage.active_learning.suggest import refuse_to_lose_answers
from bsse.linkage.entities.history import changes_since
from bsse.linkage.merging.merged_records import merged_records
from bsse.linkage.merging.plan import MergePlan
from bsse.options import EntitiesOptions
from bsse.storage.entities import StoredEntities
from bsse.storage.versions import Version
from bsse.words import counted

logger = logging.getLogger("bsse")


@dataclass(frozen=True)
class EntitiesSummary:
    rows: int
    entities: int
    version: str  # A later `--since` starts from this.

    def __str__(self) -> str:
        entities = "1 entity" if self.entities == 1 else f"{self.entities:,} entities"
        return f"{counted(self.rows, 'row')} in {entities}, as of version {self.version}"


def entity_rows(version: Version) -> Iterator[pa.Table]:
    return StoredEntities.required(version).parts(["id", "entity", "probability"])


def run_entities(version: Version, options: EntitiesOptions) -> EntitiesSummary:
    """Write the results that `options` name. All are checked before any is written."""
    stored, plan = StoredEntities.required(version), MergePlan.of(version, options)
    if options.since is not None and not options.changes:
        raise InputError("--since is about changes, so give --changes too")
    changes = changes_since(stored, options.since)
    paths = [path for path in (options.out, options.merged, options.changes) if path]
    if len(set(map(identity, paths))) < len(paths):
        raise InputError("-o, --merged and --changes must each name another file")
    for path in paths:
        check_output(path)
        refuse_to_lose_answers(path)
    if stored.state.stale:
        logger.warning(
            "`bsse resolve` is due for %s; until then, a new row has no entity",
            counted(stored.state.stale, "row"),
        )

    if plan:
        parts = stored.parts(["entity"])
        members = (pa.table([part[0], part[0]], ["number", "name"]) for part in parts)
        write_file(merged_records(version, plan, members, "entity"), options.merged, options.raw)
    if options.out:
        write_file(entity_rows(version), options.out, options.raw)
    if options.changes:  # These go last, so that whoever follows them finds their entities.
        write_file(changes, options.changes, options.raw)
    return EntitiesSummary(version.manifest.rows, stored.state.entities, version.manifest.version)

"""Carrying the stored entities into a version whose rows have changed, or have been built anew.

Rows keep their entities, and are marked for the next `resolve`. A row that is gone leaves no
trace: its decisions go with it, and an entity that has no row left is retired.
"""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import partial

import numpy as np
import pyarrow as pa

from bsse.errors import DamagedIndexError
from bsse.execution.job import StageResult
from bsse.execution.runner import Runner
from bsse.folder import Checksums, Folder
from bsse.indexing.recoded import RecodedRows
from bsse.linkage.database import results, scratch_database
from bsse.schema.definition import name_key
from bsse.storage.answers import AnsweredPairs
from bsse.storage.entities import (
    NO_ENTITY,
    PART_SLOTS,
    StoredEntities,
    entity_numbers,
    part_columns,
    part_numbers,
    write_changes,
    write_decisions,
    write_part,
)
from bsse.storage.stored_tables import StoredTables
from bsse.storage.versions import Version

# Ids are compared as text, since one new id can turn a column of numbers into text.
_MOVED = """
CREATE TABLE moved AS
    SELECT after.row, after.id, entity, probability, before.row AS old_row
    FROM after LEFT JOIN before ON after.id::VARCHAR = before.id::VARCHAR AND $1
    ORDER BY after.row
"""
_RETIRED = """
SELECT DISTINCT entity FROM before ANTI JOIN moved USING (entity) WHERE entity IS NOT NULL
ORDER BY entity
"""
_DECISIONS = """
SELECT least(one.row, other.row), greatest(one.row, other.row), verdict
FROM decided JOIN moved one ON one.old_row = low JOIN moved other ON other.old_row = high
ORDER BY turn
"""
_OTHER_IDS = (
    "This build's ids may name other rows than before, so every entity is retired, and the stored "
    "decisions are dropped. Entities last through a build with the same --id."
)


def carry_through_patch(runner: Runner, old: Version, new: Version, work: Folder) -> StageResult:
    """`work` has the `RecodedRows`, which leave out the rows that a sync wrote unchanged."""
    carrier = _Carrier(old.unread(), new.unread())
    return runner.call(partial(carrier.after_patch, work), "carry entities")


def carry_through_build(runner: Runner, old: Version, new: Version) -> StageResult:
    return runner.call(_Carrier(old.unread(), new.unread()).after_build, "carry entities")


@dataclass(frozen=True)
class _Carrier:
    old: Version
    new: Version

    def after_patch(self, work: Folder) -> StageResult:
        stored, recoded = StoredEntities(self.old), RecodedRows.load(work)
        deleted, old_slots = recoded.slots[~recoded.is_kept], self.old.store.codes.n_slots
        bereft = np.setdiff1d(stored.entities_at(deleted).fill_null(NO_ENTITY), NO_ENTITY)
        retired, files, n_stale = bereft, Checksums(), stored.state.stale
        for number in part_numbers(self.new):
            span = range(self.new.store.codes.n_slots)[number * PART_SLOTS :][:PART_SLOTS]
            added = range(max(span.start, old_slots), span.stop)
            # The others of a deleted row's entity may be in any part.
            if len(deleted) or added or number in recoded.slots // PART_SLOTS:
                before = stored.part(number)
                rows = before.filter(~np.isin(before["row"], deleted))
                stale = np.isin(rows["row"], recoded.slots) | np.isin(entity_numbers(rows), bereft)
                rows = rows.set_column(4, "stale", pa.array(stale | np.array(rows["stale"], bool)))
                if added:
                    rows = pa.concat_tables([rows, self._unresolved(added)])
                retired = np.setdiff1d(retired, entity_numbers(rows))
                n_stale += int(np.sum(rows["stale"]) - np.sum(before["stale"]))
                if not rows.equals(before):
                    files |= write_part(self.new.folder, number, rows)
                    continue
            files |= stored.link_part(number, self.new.folder)
        decisions = stored.decisions
        decisions = decisions.take(np.flatnonzero(~np.isin(decisions.pairs, deleted).any(axis=1)))
        return StageResult(files | self._write_others(stored, decisions, retired, n_stale))

    def after_build(self) -> StageResult:
        try:
            return self._match_by_id()
        except DamagedIndexError as error:  # A new build is one way to mend an index.
            return StageResult(warnings=[f"The entities are lost, as {error}."])

    def _unresolved(self, slots: range) -> pa.Table:
        store, nothing, columns = self.new.store, pa.nulls(len(slots)), part_columns(self.new)
        ids = store.ids_of(store.codes.rows_at(np.array(slots)))
        cells = [np.array(slots), ids, nothing, nothing, pa.repeat(True, len(slots))]
        return pa.table(cells, columns.names).cast(columns)

    def _match_by_id(self) -> StageResult:
        stored, new, files = StoredEntities(self.old), self.new, Checksums()
        pairs, verdicts = stored.decisions
        decided = [np.arange(len(pairs)), *pairs.T, verdicts]
        with scratch_database(
            before=stored.parts(),
            after=(new.store.read_rows(c, ["row", "id"]) for c in range(new.store.n_chunks)),
            decided=iter([pa.table(decided, ["turn", "low", "high", "verdict"])]),
        ) as database:
            database.execute(_MOVED, [same_ids := _ids_mean_the_same(self.old, new)])
            for number in part_numbers(new):
                span = f"{number * PART_SLOTS} AND {(number + 1) * PART_SLOTS - 1}"
                query = (
                    f"SELECT * EXCLUDE old_row, true AS stale FROM moved WHERE row BETWEEN {span}"
                )
                rows = pa.concat_tables(results(database, query)).sort_by("row")
                files |= write_part(new.folder, number, rows.cast(part_columns(new)))
            (retired,) = _arrays(results(database, _RETIRED))
            *sides, verdicts = _arrays(results(database, _DECISIONS))
        decisions = AnsweredPairs(np.column_stack(sides), verdicts)
        files |= self._write_others(stored, decisions, retired, new.manifest.rows)
        warnings = [] if same_ids else [_OTHER_IDS]
        if same_ids and (n_dropped := len(pairs) - len(verdicts)):
            warnings.append(f"{n_dropped:,} stored decision(s) went with the rows that they name.")
        return StageResult(files, warnings)

    def _write_others(
        self, stored: StoredEntities, decisions: AnsweredPairs, retired: np.ndarray, n_stale: int
    ) -> Checksums:
        folder, name, state = self.new.folder, self.new.manifest.version, stored.state
        columns = pa.repeat("retired", len(retired)), retired, pa.nulls(len(retired), pa.int64())
        changes = pa.table(list(columns), ["change", "entity", "other"])
        update = {
            "entities": state.entities - len(retired),
            "stale": n_stale,
            "versions": (*state.versions, name),
        }
        ids = StoredTables(self.new).ids(decisions.pairs.T.ravel())
        return (
            write_changes(folder, name, stored, changes)
            | write_decisions(folder, decisions, ids)
            | state.model_copy(update=update).write(folder)
        )


def _arrays(parts: Iterable[pa.Table]) -> Iterator[np.ndarray]:
    return (column.to_numpy() for column in pa.concat_tables(parts).columns)


def _ids_mean_the_same(old: Version, new: Version) -> bool:
    """Row numbers name the same rows only if the same files are read again."""
    before, after = old.schema.id_column, new.schema.id_column
    if before or after:
        return name_key(before or "") == name_key(after or "")
    files = [list(version.manifest.sources.items()) for version in (old, new)]
    return bool(files[0]) and files[0] == files[1] and old.store.codes.n_slots == new.manifest.rows

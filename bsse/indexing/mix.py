"""The stage `mix`, which keeps the cells of a version's joined codes in step with its aspects."""

from collections.abc import Callable
from functools import partial

import numpy as np

from bsse.execution.job import StageResult
from bsse.folder import Folder
from bsse.indexing.aspect_drafts import AspectDrafts, Contents
from bsse.indexing.draft import Draft
from bsse.indexing.recoded import RecodedRows
from bsse.indexing.tables import TableWriter
from bsse.search.tuning.mixes import tune_mixes
from bsse.storage.joined import JoinedBits, JoinedStore
from bsse.storage.layout import MixLayout
from bsse.storage.names import MIX
from bsse.storage.versions import Version

_LAYOUT = "mix.json"

_Plan = Callable[[Version, JoinedStore], tuple[MixLayout, TableWriter]]


def build_mix(draft: Draft, contents: Contents, held_out: Callable[[], np.ndarray]) -> Contents:
    """Tune and write the cells, if there are several aspects. Returns the contents with them."""

    def plan(new: Version, store: JoinedStore) -> tuple[MixLayout, TableWriter]:
        runner, settings = draft.job.runner, new.manifest.settings
        bits, recall, seed = JoinedBits.of_version(new), settings["recall"], settings["seed"]
        layout = tune_mixes(store, bits, recall, seed, held_out(), runner)
        return layout, TableWriter(runner, store, draft.job.work / MIX, layout.tables)

    return _with_mix(draft, contents, plan)


def extend_mix(aspects: AspectDrafts, contents: Contents, old: Version) -> Contents:
    """Like `build_mix`, but start from the cells of `old`, once each aspect's rows are written."""
    job = aspects.whole.job

    def plan(new: Version, store: JoinedStore) -> tuple[MixLayout, TableWriter]:
        layout, before = old.manifest.mix, JoinedStore.of(old)
        assert layout is not None
        folders = [draft.job.work for draft in aspects.drafts.values()]
        job.runner.call(partial(_list_recoded, before, store, folders, job.work), "list recoded")
        first_new = before.n_rows - (len(store.deleted_slots) - len(before.deleted_slots))
        return layout, TableWriter(
            job.runner,
            store,
            job.work / MIX,
            layout.tables,
            old=old.inside(MIX),
            first_new=first_new,
            recoded=partial(RecodedRows.load, job.work),
        )

    return _with_mix(aspects.whole, contents, plan)


def _with_mix(draft: Draft, contents: Contents, plan: _Plan) -> Contents:
    if not contents.get("further_aspects"):
        return contents

    def write() -> StageResult:
        new = draft.as_version(**contents)
        layout, writer = plan(new, JoinedStore.of(new))
        files = writer.write_cells(JoinedBits.of_version(new).weights)
        written = {"rows": new.manifest.rows, "cell_parts": tuple(file.part for file in files)}
        layout = layout.model_copy(update={"tables": layout.tables.model_copy(update=written)})
        draft.job.work.write(_LAYOUT, layout.model_dump_json().encode())
        return StageResult({f"{MIX}/{file.part.path}": file.checksum for file in files})

    draft.job.stage("mix", write)
    return contents | {"mix": MixLayout.model_validate_json(draft.job.work.read(_LAYOUT))}


def _list_recoded(old: JoinedStore, new: JoinedStore, aspects: list[Folder], work: Folder) -> None:
    """Save the rows that were deleted, or that have a new code in any aspect."""
    slots = np.unique(np.concatenate([RecodedRows.load(folder).slots for folder in aspects]))
    rows, is_kept = old.codes.rows_at(slots), ~np.isin(slots, new.deleted_slots)
    old_codes = old.codes.take(rows)
    new_codes = np.zeros_like(old_codes)
    new_codes[is_kept] = new.codes.take(new.codes.rows_at(slots[is_kept]))
    ids = old.ids_of(rows).combine_chunks()
    RecodedRows(slots, ids, old_codes, new_codes, is_kept).save(work, 0)
    RecodedRows.merge(work, [0])

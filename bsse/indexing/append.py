"""`append`: new and replaced rows under the published model, as a new version."""

import logging
from dataclasses import replace
from functools import partial

import numpy as np

from bsse.errors import InputError
from bsse.execution.job import Runtime, StageResult, digest
from bsse.folder import Folder
from bsse.indexing.aspect_drafts import AspectDrafts, stored_aspects
from bsse.indexing.draft import Draft, Outcome, open_draft
from bsse.indexing.drift import compare, lost_data_warnings
from bsse.indexing.patch import SMALL_INDEX_ROWS, Patch, RowChanges, publish_patches
from bsse.ingest.apply_schema import RowsUnderSchema
from bsse.ingest.input_plan import SharedScan
from bsse.io.inputs import Input
from bsse.io.listing import Listing
from bsse.io.locations import describe, is_database, shown
from bsse.model.drift import DRIFTED
from bsse.options import AppendOptions
from bsse.staging.staged_input import StagedInput, is_light
from bsse.staging.unique_ids import check_unique, refuse_known
from bsse.storage.index_lock import lock_index
from bsse.storage.manifest import Manifest
from bsse.storage.names import MODEL
from bsse.storage.versions import Version, open_version

logger = logging.getLogger("bsse")


def run_append(options: AppendOptions, runtime: Runtime) -> Outcome:
    index = Folder.at(options.index)
    command = "sync" if options.sync else "replace" if options.replace else "append"
    open_version(index.url)  # This keeps a lock out of a folder that is not an index.
    with lock_index(index) as lock:
        old = open_version(index.url)
        before = old.manifest
        if command != "append" and not old.schema.id_column:
            raise InputError(
                f"--{command} matches rows by id, and this index was built without --id"
            )
        data = Input(options.data, are_sources=bool(old.schema.source))
        meta = Input.optional(options.meta, "meta")
        if options.new_files:
            if not (unseen := _unseen(data, meta, before.sources, options.replace)):
                return _nothing(old, "there are no new files")
            data = Input(unseen)
        if options.sync and not (meta or options.map) and _is_in_step(before, data):
            return _nothing(old, "the data is unchanged")

        inputs = [data, meta] if meta else [data]
        fingerprint = digest(
            [one.fingerprint() for one in inputs], options.decimal, options.map, command
        )
        olds = stored_aspects(old)
        rows = {name: _rows_under(aspect, data, meta, options) for name, aspect in olds.items()}
        SharedScan.join([one.plan for one in rows.values()])
        is_small = is_light(data) and before.rows <= SMALL_INDEX_ROWS
        with open_draft(lock, fingerprint, before.version, runtime, inputs, is_small) as draft:
            aspects = AspectDrafts(draft, olds)
            written = aspects.each(
                "encode", lambda n: _write_rows(aspects.drafts[n], olds[n], rows[n], command)
            )
            if not (patches := {name: patch for name, patch in written.items() if patch}):
                return _nothing(old, "there are no new rows")
            if options.sync and all(_has_same_rows(one.draft, one.old) for one in patches.values()):
                draft.folder.remove()
                return _nothing(old, "the rows are unchanged")
            sources = data.sources if options.sync else before.sources | data.sources
            guard = _drift if options.fail_on_drift else None
            outcome = publish_patches(aspects, old, patches, command, sources, guard)

    _warn_of_repeats(old, data)
    patch = patches[before.aspect]
    done = f"added {patch.n_added:,} row(s)"
    if command != "append":
        done += f", rewrote {len(patch.changes.slots) - patch.n_added:,}"
    if options.sync:
        done += f" and deleted {len(patch.changes.deleted):,}"
    logger.info("%s", done)
    return outcome


def _rows_under(
    aspect: Version, data: Input, meta: Input | None, options: AppendOptions
) -> RowsUnderSchema:
    return RowsUnderSchema(
        data,
        aspect.schema,
        meta,
        decimal=options.decimal,
        map=options.map,
        first_row=aspect.store.codes.n_slots,
        ignored=aspect.manifest.settings.get("ignore", ()),
    )


def _write_rows(draft: Draft, old: Version, rows: RowsUnderSchema, command: str) -> Patch | None:
    """Read, check and encode the rows for one aspect. Returns None if there are none."""
    draft.job.stage("ingest", partial(_ingest, draft, old, rows, command))
    staged = draft.ingest.open(old.store.chunk_rows)
    if not staged.n_rows:
        return None
    patch = Patch(draft, old, RowChanges.load(draft.job.work), staged)
    draft.job.stage("compare", partial(_compare, staged, patch))
    draft.job.stage("encode", patch.write_rows)
    return patch


def _nothing(old: Version, reason: str) -> Outcome:
    logger.info("nothing to do: %s", reason)
    return Outcome(old, changed=False)


def _is_in_step(manifest: Manifest, data: Input) -> bool:
    """Whether the version holds just the rows of these files, as they are now."""
    return (
        manifest.rows_command in ("build", "sync")
        and bool(data.sources)
        and data.sources == manifest.sources
    )


def _unseen(data: Input, meta: Input | None, seen: dict[str, str], changed: bool) -> Listing | None:
    """List the files that are new and, with `changed`, those that have changed too."""
    if not data.listing or meta:
        raise InputError("new_files needs a folder or glob of tables, and no meta")
    altered = {name for name, mark in data.sources.items() if seen.get(name, mark) != mark}
    for name in () if changed else sorted(altered):
        if is_database(name):
            raise InputError(
                f"{name} has changed, and a table has no new files to take; use --sync or "
                "--replace or, if it holds only new rows, turn new_files off"
            )
        logger.warning(
            "%s has changed since it was taken in; --replace or a rebuild rereads it", name
        )
    done = seen.keys() - altered if changed else seen.keys()
    files = [file for file in data.listing.files if shown(file.location) not in done]
    if files and not changed:
        data.listing.refuse_if_rewritten(seen)
    name = describe([file.location for file in files])
    return replace(data.listing, name=name, files=files) if files else None


def _ingest(draft: Draft, old: Version, rows: RowsUnderSchema, command: str) -> StageResult:
    staged = draft.ingest.stage_later(rows, old.store.chunk_rows, old)
    if staged.n_rows:
        known = check_unique(staged, draft.ingest.cluster, old)
        if command == "append":
            refuse_known(staged, known)
        to_delete = np.full(old.store.n_rows, command == "sync")
        to_delete[known[known >= 0]] = False
        RowChanges.of(old.store, known, np.flatnonzero(to_delete)).save(draft.job.work)
    elif command == "sync":
        raise InputError(f"{staged.source.rows.name} has no rows, so --sync would delete every row")
    return StageResult(warnings=staged.source.warnings)


def _compare(staged: StagedInput, patch: Patch) -> StageResult:
    """Warn if the new rows are unlike the build's, or lack what the rows before them had."""
    runner, codes, (slots, deleted) = patch.draft.job.runner, patch.old.store.codes, patch.changes
    replaced = codes.rows_at(slots[slots < codes.n_slots])
    lost = runner.call(
        partial(lost_data_warnings, staged, patch.old.unread(), replaced, len(deleted)), "compare"
    )
    return StageResult(warnings=lost + compare(runner, staged, patch.old))


def _has_same_rows(draft: Draft, old: Version) -> bool:
    files = draft.job.progress.files
    of_rows = (name for name in files if "/" in name and not name.startswith(f"{MODEL}/"))
    return all(old.manifest.files.get(name) == files[name] for name in of_rows)


def _drift(version: Version) -> str | None:
    drifted = (text for text in version.manifest.warnings if text.startswith(DRIFTED))
    return next((text.replace(". Consider a rebuild.", "") for text in drifted), None)


def _warn_of_repeats(old: Version, data: Input) -> None:
    """Warn of a file that has been appended twice, which nothing else shows without ids."""
    again = [name for name, mark in data.sources.items() if old.manifest.sources.get(name) == mark]
    if again and not old.schema.id_column:
        logger.warning(
            "The rows of %s were in the index already, and are now in it again. `bsse rollback` "
            "undoes that, and --new-files skips such files.",
            describe(again),
        )

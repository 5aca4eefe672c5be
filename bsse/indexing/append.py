"""An append: new and replaced rows under the published model, as a new version."""

import logging
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from bsse.errors import InputError
from bsse.folder import Folder
from bsse.indexing.change import LIGHT_ROWS, publish_change, write_rows
from bsse.indexing.draft import Outcome, Run, Runtime, StageResult, digest, start_run
from bsse.indexing.drift import compare, losses
from bsse.indexing.patch import Patch, RowChanges
from bsse.ingest.apply_schema import RowsUnderSchema
from bsse.io.inputs import Input
from bsse.io.listing import Listing
from bsse.io.locations import describe, shown
from bsse.model.drift import DRIFTED
from bsse.schema.definition import Decimal
from bsse.staging.staged_input import StagedInput, is_light
from bsse.staging.unique_ids import check_unique, refuse_known
from bsse.storage.claim import claim_index
from bsse.storage.versions import Version, open_version

logger = logging.getLogger("bsse")


@dataclass(frozen=True)
class AppendRequest:
    """`data` and `meta` are resolved locations, or frames or arrays."""

    data: Any
    index: Folder
    meta: Any = None
    decimal: Decimal | None = None
    new_files: bool = False  # take only the files of `data` that the index has not seen
    replace: bool = False  # a row whose id is there replaces it
    sync: bool = False  # the same, and rows that `data` lacks are deleted
    fail_on_drift: bool = False

    def __post_init__(self) -> None:
        if self.sync and self.new_files:
            raise InputError("--sync needs all the rows, so leave out --new-files")

    @property
    def command(self) -> str:
        return "sync" if self.sync else "replace" if self.replace else "append"


def run_append(request: AppendRequest, runtime: Runtime) -> Outcome:
    open_version(request.index.url)  # No claim is left in a folder that is not an index.
    with claim_index(request.index) as claim:
        old = open_version(request.index.url)
        before, command = old.manifest, request.command
        if command != "append" and not old.schema.id_column:
            raise InputError(
                f"--{command} matches rows by id, and this index was built without --id"
            )
        data, meta = Input(request.data), Input.given(request.meta, "meta")
        if request.new_files:
            if not (unseen := _unseen(data, meta, before.sources, request.replace)):
                return _nothing(old, "there are no new files")
            data = Input(unseen)
        if (
            request.sync
            and not meta
            and before.command in ("build", "sync")
            and data.sources
            and data.sources == before.sources
        ):
            return _nothing(old, "the files are unchanged")
        key = digest([own.fingerprint() for own in (data, meta) if own], request.decimal, command)
        first_row, ignored = old.store.codes.n_slots, before.settings.get("ignore", ())
        rows = RowsUnderSchema(
            data, old.schema, meta, decimal=request.decimal, first_row=first_row, ignored=ignored
        )
        light = is_light(data) and before.rows <= LIGHT_ROWS
        with start_run(claim, key, before.version, runtime, [data, meta], light) as run:
            run.stage("ingest", partial(_ingest, run, old, rows, request))
            staged = StagedInput.open(run.work, old.store.chunk_rows)
            if not staged.n_rows:
                return _nothing(old, "there are no new rows")
            patch = Patch(old, RowChanges.load(run.work), staged, run.folder, run.work)
            run.stage("compare", partial(_compare, run, staged, patch))
            write_rows(run, patch, "encode")
            if request.sync and _has_same_rows(run, old):
                run.folder.remove()
                return _nothing(old, "the rows are unchanged")
            sources = data.sources if request.sync else before.sources | data.sources
            outcome = publish_change(
                run, patch, command, sources, _drift if request.fail_on_drift else None
            )
    again = [name for name, mark in data.sources.items() if before.sources.get(name) == mark]
    if again and not old.schema.id_column:
        logger.warning(
            "The rows of %s were in the index already, and are now in it again. `bsse rollback` "
            "undoes that, and --new-files skips such files.",
            describe(again),
        )
    others = f", rewrote {staged.n_rows - patch.n_added:,}" * (command != "append")
    others += f" and deleted {len(patch.plan.dropped):,}" * request.sync
    logger.info("added %s row(s)%s", f"{patch.n_added:,}", others)
    return outcome


def _nothing(old: Version, reason: str) -> Outcome:
    logger.info("nothing to do: %s", reason)
    return Outcome(old, changed=False)


def _unseen(data: Input, meta: Input | None, seen: dict[str, str], changed: bool) -> Listing | None:
    """The files that are new, or if wanted `changed`."""
    if not data.listing or meta:
        raise InputError("new_files needs a folder or glob of tables, and no meta")
    altered = {name for name, mark in data.sources.items() if seen.get(name, mark) != mark}
    for name in () if changed else sorted(altered):
        logger.warning(
            "%s has changed since it was taken in; --replace or a rebuild rereads it", name
        )
    done = seen.keys() - altered if changed else seen.keys()
    files = [file for file in data.listing.files if shown(file.location) not in done]
    if files and not changed:
        data.listing.refuse_if_rewritten(seen)
    name = describe([file.location for file in files])
    return replace(data.listing, name=name, files=files) if files else None


def _ingest(run: Run, old: Version, rows: RowsUnderSchema, request: AppendRequest) -> StageResult:
    staged = run.ingest.stage_later(rows, old.store.chunk_rows, old)
    if staged.n_rows:
        known, lacked = (
            check_unique(staged, run.ingest.cluster, old),
            np.full(old.store.n_rows, request.sync),
        )
        if request.command == "append":
            refuse_known(staged, known)
        lacked[known[known >= 0]] = False
        RowChanges.of(old.store, known, np.flatnonzero(lacked)).save(run.work)
    elif request.sync:
        raise InputError(f"{staged.source.rows.name} has no rows, so --sync would delete every row")
    return StageResult(warnings=staged.source.warnings)


def _compare(run: Run, staged: StagedInput, patch: Patch) -> StageResult:
    codes, (slots, dropped) = patch.old.store.codes, patch.plan
    lost = partial(
        losses,
        staged,
        patch.old.unread(),
        codes.rows_at(slots[slots < codes.n_slots]),
        len(dropped),
    )
    return StageResult(
        warnings=run.runner.call(lost, "compare") + compare(run.runner, staged, patch.old)
    )


def _has_same_rows(run: Run, old: Version) -> bool:
    stored = (name for name in run.ledger.files if "/" in name and not name.startswith("model/"))
    return all(old.manifest.files.get(name) == run.ledger.files[name] for name in stored)


def _drift(draft: Version) -> str | None:
    return next(
        (
            text.removesuffix(". Consider a rebuild.")
            for text in draft.manifest.warnings
            if text.startswith(DRIFTED)
        ),
        None,
    )

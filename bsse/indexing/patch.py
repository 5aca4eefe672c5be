"""Writing a version from an earlier one: only the chunks that change, and the rest by link.

A replaced row keeps its slot, a new one takes the next, and a deleted one leaves its slot empty.
"""

import io
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import NamedTuple, Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from bsse.errors import InputError
from bsse.execution import shuffle
from bsse.execution.job import StageResult
from bsse.folder import Checksums, Folder
from bsse.indexing.aspect_drafts import AspectDrafts, Contents
from bsse.indexing.carry_entities import carry_through_patch
from bsse.indexing.carry_examples import carry_holdout, carry_pairs
from bsse.indexing.carry_files import link_files
from bsse.indexing.draft import Draft, Outcome
from bsse.indexing.mix import extend_mix
from bsse.indexing.publishing import Guard, publish_draft
from bsse.indexing.recoded import RecodedRows
from bsse.indexing.tables import extend_tables
from bsse.staging.encode import encoded_chunk, write_headers
from bsse.staging.staged_input import StagedInput
from bsse.storage.arrays import StoredArray
from bsse.storage.chunks import Chunk, matrix_of
from bsse.storage.codes import CodeStore
from bsse.storage.entities import StoredEntities
from bsse.storage.holdout import holdout_rows, holdout_slots, read_holdout
from bsse.storage.ids import bounds_of, read_bounds
from bsse.storage.names import DELETED_SLOTS, HOLDOUT, LINKED_TABLE, MODEL
from bsse.storage.versions import Version

SMALL_INDEX_ROWS = 2**23
"""In an index of at most so many rows, a small change is over before workers could have started."""

_CHANGES = "changes.npz"

_Senders = list[tuple[str, int]]  # Each file that has rows for a chunk, and their batch in it.


class RowChanges(NamedTuple):
    slots: np.ndarray  # The slot of each staged row.
    deleted: np.ndarray  # Ascending slots.

    @classmethod
    def of(cls, old: CodeStore, known: np.ndarray, deleted: np.ndarray) -> Self:
        """`known` has the row of `old` that each staged row replaces, or -1 for a new row."""
        slots, is_new = old.codes.slots_of(known), known < 0
        slots[is_new] = old.codes.n_slots + np.arange(is_new.sum())
        return cls(slots, old.codes.slots_of(np.unique(deleted)))

    @classmethod
    def load(cls, work: Folder) -> Self:
        return cls(**np.load(io.BytesIO(work.read(_CHANGES))))

    def save(self, work: Folder) -> None:
        with work.writing(_CHANGES) as file:
            np.savez(file, allow_pickle=False, **self._asdict())


@dataclass(frozen=True)
class Patch:
    draft: Draft
    old: Version
    changes: RowChanges
    staged: StagedInput | None

    @property
    def n_added(self) -> int:
        return int((self.changes.slots >= self.old.store.codes.n_slots).sum())

    @cached_property
    def store(self) -> CodeStore:
        old, deleted = self.old.store, self.changes.deleted
        n_rows, gone = (
            old.n_rows + self.n_added - len(deleted),
            np.union1d(old.deleted_slots, deleted),
        )
        return CodeStore(self.draft.folder, n_rows, old.n_bits, old.chunk_rows, deleted_slots=gone)

    def write_rows(self) -> StageResult:
        """Write all of the new version but its tables and its report."""
        old, store, folder, job = self.old, self.store, self.draft.folder, self.draft.job
        written = carry_pairs(old, folder, self.changes.deleted)
        others = sorted(old.manifest.files.keys() - {*written, HOLDOUT})
        model = [name for name in others if name.startswith(f"{MODEL}/")]
        for name in model:
            old.read(name)  # This checks the files, which workers are about to trust.
        written |= link_files(job.runner, old, folder, model)

        holdout = read_holdout(old)
        held_out = np.zeros((0, 1), np.int64) if holdout is None else holdout_slots(holdout)
        senders, replaced_holdout = self._encode(held_out)
        if holdout is not None:
            written |= carry_holdout(holdout, replaced_holdout, folder, self.changes.deleted)

        kept, bounds = old.features, read_bounds(old)
        features = store.array(kept.name, kept.width, kept.dtype) if kept else None
        chunks = sorted(senders)
        tasks = [(chunk, old.store.only_chunks([chunk]), senders[chunk]) for chunk in chunks]
        results = job.runner.map(
            partial(_write_chunk, store, features, job.work), tasks, "write rows"
        )
        for chunk, (files, chunk_bounds) in zip(chunks, results, strict=True):
            written |= files
            bounds[chunk] = chunk_bounds
        job.runner.call(partial(RecodedRows.merge, job.work, chunks), "list recoded rows")

        unchanged = set(range(old.store.n_chunks)) - senders.keys()
        names = [name for chunk in unchanged for name in old.store.files_of(chunk)]
        names += [name for name in old.manifest.files if name.startswith(f"{LINKED_TABLE}/")]
        written |= link_files(job.runner, old, folder, names)
        if len(store.deleted_slots):
            np.save(content := io.BytesIO(), store.deleted_slots)
            written[DELETED_SLOTS] = folder.write(DELETED_SLOTS, content.getvalue())
        return StageResult(written | write_headers(store, features, old.aspect.vectors, bounds))

    def write_tables(self) -> Contents:
        """Bring the tables in step with the rows. Returns what the manifest says of the aspect."""
        self.draft.job.stage("buckets", self._write_tables)
        return {"rows": self.store.n_rows, **self.old.manifest.inherited}

    def _write_tables(self) -> StageResult:
        job, weights = self.draft.job, self.old.aspect.embedding.weights
        recoded = partial(RecodedRows.load, job.work)
        layout, files = extend_tables(
            job.runner, self.old, self.store, job.work / "tables", weights, recoded
        )
        self.draft.save_layout(layout)
        return StageResult(files)

    def _encode(self, held_out: np.ndarray) -> tuple[dict[int, _Senders], list[pa.Table]]:
        """Encode the staged rows. Returns the chunks that change, and the holdout's new rows."""
        size, (slots, deleted) = self.store.chunk_rows, self.changes
        senders: dict[int, _Senders] = {chunk: [] for chunk in np.unique(deleted // size).tolist()}
        if not self.staged:
            return senders, []
        parts = np.split(slots, range(size, len(slots), size))
        task = partial(_encode, self.staged, self.draft.folder, bool(self.old.features), held_out)
        replaced_holdout = self.draft.job.runner.map(task, enumerate(parts), "encode")
        for number, part in enumerate(parts):
            for batch, chunk in enumerate(np.unique(part // size).tolist()):
                senders.setdefault(chunk, []).append((f"encoded/{number}", batch))
        return senders, replaced_holdout


def publish_patches(
    aspects: AspectDrafts,
    old: Version,
    patches: dict[str, Patch],
    command: str,
    sources: dict[str, str],
    guard: Guard | None = None,
) -> Outcome:
    """Bring each aspect's tables and the entities in step with the rows, and publish."""
    draft = aspects.whole
    contents = aspects.unite(aspects.each("buckets", lambda name: patches[name].write_tables()))
    contents = extend_mix(aspects, contents | {"command": command, "sources": sources}, old)
    if StoredEntities.of(old):
        job, new = draft.job, draft.as_version(**contents)
        job.stage("entities", partial(carry_through_patch, job.runner, old, new, job.work))
    return publish_draft(draft, guard, **contents)


def _encode(
    staged: StagedInput,
    folder: Folder,
    keeps_features: bool,
    held_out: np.ndarray,
    task: tuple[int, np.ndarray],
) -> pa.Table:
    """Encode one chunk of staged rows, and send each to the chunk that holds its slot."""
    number, slots = task
    encoded = encoded_chunk(staged, folder, number, keeps_features)
    rows = (encoded if keeps_features else replace(encoded, features=None)).packed(slots)
    chunks, batches = np.unique(slots // staged.chunk_rows, return_inverse=True)
    (batch,) = rows.combine_chunks().to_batches()
    shuffle.send_to(staged.folder, f"encoded/{number}", batch, batches, len(chunks))
    return holdout_rows(staged.source.schema, encoded, slots, held_out)


def _write_chunk(
    store: CodeStore,
    features: StoredArray | None,
    work: Folder,
    task: tuple[int, CodeStore, _Senders],
) -> tuple[Checksums, tuple]:
    chunk, old, senders = task
    parts = [pa.table(shuffle.receive(work, [name], batch)) for name, batch in senders]
    before = None
    if chunk < old.n_chunks:
        old_features = features and old.array(features.name, features.width, features.dtype)
        before = Chunk.read(old, old_features, chunk).packed(old.codes.slots_in(old.rows_of(chunk)))
        parts = [*(_cast_like(part, before.schema) for part in parts), before]
    rows = pa.concat_tables(parts)
    # The new rows come first, so they are the ones that are kept for a slot.
    slots, firsts = np.unique(rows["slot"].to_numpy(), return_index=True)
    after = rows.take(firsts[~np.isin(slots, store.deleted_slots)])
    _recoded(after[:0] if before is None else before, after).save(work, chunk)
    written = Chunk.unpacked(after)
    return written.write(store, features, chunk), bounds_of(written.meta[0])


def _cast_like(rows: pa.Table, schema: pa.Schema) -> pa.Table:
    """Cast the rows to the index's types, as a glob over `rows/` needs one type in a column."""
    try:
        return rows.cast(schema)
    except (pa.ArrowInvalid, pa.ArrowNotImplementedError) as error:
        raise InputError(f"the new rows' labels are not of the index's type: {error}") from None


def _recoded(before: pa.Table, after: pa.Table) -> RecodedRows:
    """The rows of a chunk that were deleted, or whose code or values changed."""
    slots, slots_after = before["slot"].to_numpy(), after["slot"].to_numpy()
    codes, lives = matrix_of(before["codes"]), np.isin(slots, slots_after)
    new_codes = np.zeros_like(codes)
    new_codes[lives] = matrix_of(after["codes"])[slots_after.searchsorted(slots[lives])]
    is_changed = ~lives | (codes != new_codes).any(axis=1)
    if "values" in before.column_names:  # Blocking keys can change where a short code does not.
        old_values = before["values"].filter(lives).combine_chunks()
        new_values = after["values"].take(slots_after.searchsorted(slots[lives])).combine_chunks()
        is_changed[lives] |= _differ(old_values, new_values)
    changed = np.flatnonzero(is_changed)
    ids = before["meta"].combine_chunks().field(0).take(changed)
    return RecodedRows(slots[changed], ids, codes[changed], new_codes[changed], lives[changed])


def _differ(old: pa.StructArray, new: pa.StructArray) -> np.ndarray:
    """For each row of two tables of values, whether any cell differs."""
    differ = np.zeros(len(old), bool)
    for one, other in zip(old.flatten(), new.flatten(), strict=True):
        if pa.types.is_fixed_size_list(one.type):
            differ |= ~np.isclose(matrix_of(one), matrix_of(other), 0, 0, True).all(axis=1)
            continue
        if pa.types.is_list(one.type):
            one, other = pc.binary_join(one, " "), pc.binary_join(other, " ")
        differ |= np.asarray(pc.not_equal(one.fill_null(""), other.fill_null("")))
    return differ

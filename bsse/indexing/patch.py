"""Writing a version's rows from an earlier one's: only the chunks that change, the rest by link.

A replaced row keeps its slot, a new one takes the next, and a deleted one leaves its slot empty.
"""

import io
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import NamedTuple, Self

import numpy as np
import pyarrow as pa

from bsse.errors import InputError
from bsse.execution import shuffle
from bsse.execution.runner import Runner
from bsse.folder import Checksums, Folder
from bsse.indexing.carry_files import link_files
from bsse.indexing.recoded import Recoded
from bsse.staging.encode import staged_chunk, write_headers
from bsse.staging.staged_input import StagedInput
from bsse.storage.arrays import StoredArray
from bsse.storage.carrying import carry_rows
from bsse.storage.chunks import Chunk, matrix_of
from bsse.storage.codes import CodeStore
from bsse.storage.ids import bounds_of, read_bounds
from bsse.storage.names import DELETED_SLOTS, LINKED_TABLE
from bsse.storage.versions import Version

_PLAN = "plan.npz"


class RowChanges(NamedTuple):
    slots: np.ndarray  # of each staged row
    dropped: np.ndarray  # ascending slots

    @classmethod
    def of(cls, old: CodeStore, known: np.ndarray, dropped: np.ndarray) -> Self:
        """Both hold rows of `old`; `known` has -1 for a new row."""
        slots, is_new = old.codes.slots_of(known), known < 0
        slots[is_new] = old.codes.n_slots + np.arange(is_new.sum())
        return cls(slots, old.codes.slots_of(np.unique(dropped)))

    @classmethod
    def load(cls, work: Folder) -> Self:
        return cls(**np.load(io.BytesIO(work.read(_PLAN))))

    def save(self, work: Folder) -> None:
        with work.writing(_PLAN) as file:
            np.savez(file, allow_pickle=False, **self._asdict())


class _Task(NamedTuple):
    chunk: int
    old: CodeStore  # with this chunk's checksums alone
    senders: list[tuple[str, int]]  # each file that has rows for it, and their batch


@dataclass(frozen=True)
class Patch:
    old: Version
    plan: RowChanges
    staged: StagedInput | None
    folder: Folder
    work: Folder

    @property
    def n_added(self) -> int:
        return int((self.plan.slots >= self.old.store.codes.n_slots).sum())

    @cached_property
    def store(self) -> CodeStore:
        old, dropped = self.old.store, self.plan.dropped
        n_rows, gone = old.n_rows + self.n_added - len(dropped), np.union1d(old.gone, dropped)
        return CodeStore(self.folder, n_rows, old.n_bits, old.chunk_rows, gone=gone)

    def write(self, runner: Runner) -> Checksums:
        old, store, kept = self.old, self.store, self.old.features
        features = store.array(kept.name, kept.width, kept.dtype) if kept else None
        dropped = old.store.codes.rows_at(self.plan.dropped)
        written = carry_rows(old, self.folder, dropped, store.n_rows)
        model = [n for n in old.manifest.files if n.startswith("model/") and n not in written]
        for name in model:
            old.read(name)  # Workers are about to trust the model.
        written |= link_files(runner, old, self.folder, model)
        senders = self._send(runner, keeps_features=kept is not None)
        tasks = [_Task(c, old.store.only_chunks([c]), own) for c, own in sorted(senders.items())]
        patched = runner.map(partial(_patch, store, features, self.work), tasks, "write rows")
        bounds = read_bounds(old)
        for task, (files, ends) in zip(tasks, patched, strict=True):
            written |= files
            bounds[task.chunk] = ends
        same = set(range(old.store.n_chunks)) - senders.keys()
        names = [name for chunk in same for name in old.store.files_of(chunk)]
        names += [name for name in old.manifest.files if name.startswith(f"{LINKED_TABLE}/")]
        if len(store.gone):
            np.save(content := io.BytesIO(), store.gone)
            written[DELETED_SLOTS] = self.folder.write(DELETED_SLOTS, content.getvalue())
        runner.call(partial(Recoded.merge, self.work, sorted(senders)), "list recoded rows")
        return (
            written
            | link_files(runner, old, self.folder, names)
            | write_headers(store, features, bounds)
        )

    def _send(self, runner: Runner, keeps_features: bool) -> dict[int, list[tuple[str, int]]]:
        """Encodes the staged rows. Gives every chunk that changes."""
        size = self.store.chunk_rows
        senders: dict[int, list] = {
            chunk: [] for chunk in np.unique(self.plan.dropped // size).tolist()
        }
        if self.staged:
            parts = np.split(self.plan.slots, range(size, len(self.plan.slots), size))
            task = partial(_encode, self.staged, self.folder, keeps_features)
            runner.map(task, enumerate(parts), "encode")
            for number, slots in enumerate(parts):
                for batch, chunk in enumerate(np.unique(slots // size).tolist()):
                    senders.setdefault(chunk, []).append((f"encoded/{number}", batch))
        return senders


def _encode(
    staged: StagedInput, folder: Folder, keeps_features: bool, task: tuple[int, np.ndarray]
) -> None:
    number, slots = task
    own = staged_chunk(staged, folder, number)
    rows = (own if keeps_features else replace(own, features=None)).packed(slots)
    chunks, batches = np.unique(slots // staged.chunk_rows, return_inverse=True)
    (batch,) = rows.combine_chunks().to_batches()
    shuffle.deal(staged.folder, f"encoded/{number}", batch, batches, len(chunks))


def _patch(
    store: CodeStore, features: StoredArray | None, work: Folder, task: _Task
) -> tuple[Checksums, tuple]:
    chunk, old = task.chunk, task.old
    parts = [pa.table(shuffle.receive(work, [name], batch)) for name, batch in task.senders]
    before = None
    if chunk < old.n_chunks:
        kept = features and old.array(features.name, features.width, features.dtype)
        rows = old.rows_of(chunk)
        before = Chunk.read(old, kept, chunk).packed(old.codes.slots_in(rows))
        parts = [*(_cast_like(part, before.schema) for part in parts), before]
    rows_now = pa.concat_tables(parts)
    slots, firsts = np.unique(
        rows_now["slot"].to_numpy(), return_index=True
    )  # New rows come first.
    after = rows_now.take(firsts[~np.isin(slots, store.gone)])
    _recoded(after[:0] if before is None else before, after).save(work, chunk)
    own = Chunk.unpacked(after)
    return own.write(store, features, chunk), bounds_of(own.meta[0])


def _cast_like(rows: pa.Table, schema: pa.Schema) -> pa.Table:
    """One glob over `rows/` must see one type in each column."""
    try:
        return rows.cast(schema)
    except (pa.ArrowInvalid, pa.ArrowNotImplementedError) as error:
        raise InputError(f"the new rows' labels are not of the index's type: {error}") from None


def _recoded(before: pa.Table, after: pa.Table) -> Recoded:
    slots, codes, now = (
        before["slot"].to_numpy(),
        matrix_of(before["codes"]),
        after["slot"].to_numpy(),
    )
    lives, new_codes = np.isin(slots, now), np.zeros_like(codes)
    new_codes[lives] = matrix_of(after["codes"])[now.searchsorted(slots[lives])]
    own = np.flatnonzero(~lives | (codes != new_codes).any(axis=1))
    ids = before["meta"].combine_chunks().field(0).take(own)
    return Recoded(slots[own], ids, codes[own], new_codes[own], lives[own])

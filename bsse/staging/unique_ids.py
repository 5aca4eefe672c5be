"""Matching ids among more than memory holds: equal ids meet in one shard."""

from collections.abc import Callable
from functools import partial

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from bsse.errors import InputError
from bsse.execution import shuffle
from bsse.execution.runner import LocalRunner, Runner
from bsse.io.hashing import hash_keys
from bsse.staging.staged_input import StagedInput
from bsse.storage.codes import CodeStore
from bsse.storage.ids import chunks_holding
from bsse.storage.versions import Version

_SPAN_ROWS = 2**20  # One task holds so many ids.
_FEW_ROWS = 2**16  # The driver checks so many ids before workers could have started.

Span = tuple[CodeStore | None, range]  # of an index's chunks, or else of the staged rows
Repeat = tuple[int, int, int | str]  # a row, the earlier one with its id, and that id


def check_unique(
    staged: StagedInput,
    cluster: Callable[[], Runner],
    old: Version | None = None,
    span_rows: int = _SPAN_ROWS,
) -> np.ndarray:
    """Refuse the first row whose id an earlier row has. Returns each one's row in `old`, or -1."""
    source, known = staged.source, np.full(staged.source.n_rows if old else 0, -1)
    if (column := source.schema.id_column) not in source.locations:
        return known
    starts, n_rows = range(0, source.n_rows, span_rows), source.n_rows
    spans: list[Span] = [(None, range(start, min(start + span_rows, n_rows))) for start in starts]
    if old:
        store, few = old.store, n_rows <= _FEW_ROWS
        chunks = (
            chunks_holding(old, _ids(staged, range(n_rows))) if few else list(range(store.n_chunks))
        )
        spans += [(store.only_chunks([chunk]), range(chunk, chunk + 1)) for chunk in chunks]
        n_rows += len(chunks) * min(store.chunk_rows, store.n_rows)
    runner = cluster() if n_rows > min(_FEW_ROWS, span_rows) else LocalRunner()
    n_shards = -(-n_rows // span_rows)
    runner.map(partial(_send, staged, n_shards), enumerate(spans), "send ids")
    results = runner.map(partial(_meet, staged, len(spans)), range(n_shards), "check ids")
    staged.folder.remove("ids")
    if repeats := [repeat for repeat, _ in results if repeat]:
        (row, first, id), table = min(repeats), source.table_of(column)
        raise InputError(
            f"{table.place(row, source.locations[column].key)}: duplicate id {id!r}, also in "
            f"{table.row_place(first)}; ids must be unique"
        )
    for _, (rows, old_rows) in results:
        known[rows] = old_rows
    return known


def refuse_known(staged: StagedInput, known: np.ndarray) -> None:
    if not len(clashes := np.flatnonzero(known >= 0)):
        return
    source, row = staged.source, int(clashes[0])
    column = str(source.schema.id_column)
    others = (
        f", as are {len(clashes) - 1:,} more ({len(clashes):,} in all)" if len(clashes) > 1 else ""
    )
    raise InputError(
        f"{source.table_of(column).place(row, source.locations[column].key)}: the id "
        f"{_ids(staged, range(row, row + 1))[0].as_py()!r} is already in the index{others}; "
        "nothing was added. --replace replaces such rows"
    )


def _ids(staged: StagedInput, rows: range) -> pa.Array:
    return staged.source.meta(rows.start, rows.stop, ["id"])["id"].combine_chunks()


def _send(staged: StagedInput, n_shards: int, task: tuple[int, Span]) -> None:
    """Send a span's ids to their shards. The index's own rows go as negative numbers."""
    number, (old, rows) = task
    ids = old.read_rows(rows[0], ["id"])["id"].combine_chunks() if old else _ids(staged, rows)
    places = (
        ~(old.rows_of(rows[0]).start + np.arange(len(ids)))
        if old
        else np.arange(rows.start, rows.stop)
    )
    batch = pa.record_batch({"id": ids, "row": places})
    if old and staged.n_rows <= _FEW_ROWS:
        batch = batch.filter(pc.is_in(ids, _ids(staged, range(staged.n_rows))))
    shuffle.send(staged.folder, f"ids/{number}", batch, hash_keys(batch["id"]), n_shards)


def _meet(staged: StagedInput, n_spans: int, shard: int) -> tuple[Repeat | None, np.ndarray]:
    """Compare the ids in one shard.

    Returns the first repeated id, and a (2, matches) array: staged rows, and then the rows of the
    index that have their ids.
    """
    entries = shuffle.receive(staged.folder, (f"ids/{span}" for span in range(n_spans)), shard)
    hashes = hash_keys(entries["id"])
    ordered = np.sort(hashes)
    entries = entries.filter(np.isin(hashes, ordered[1:][ordered[1:] == ordered[:-1]]))
    rows = entries["row"].to_numpy()
    firsts = rows[np.asarray(pc.index_in(entries["id"], entries["id"]))]
    matched, repeats = firsts != rows, np.flatnonzero((firsts != rows) & (rows >= 0))
    repeat = next(
        ((int(rows[at]), int(firsts[at]), entries["id"][at].as_py()) for at in repeats), None
    )
    return repeat, np.array([firsts, ~rows])[:, matched & (rows < 0)]

"""Finding a repeated id among more ids than memory holds: equal ids meet in one shard."""

from collections.abc import Callable
from functools import partial

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from bsse.data.hashing import hash_keys
from bsse.errors import InputError
from bsse.jobs import shuffle
from bsse.jobs.ingest import Staged
from bsse.runner import LocalRunner, Runner
from bsse.storage.codes import CodeStore

_SPAN_ROWS = 2**20
_FEW_ROWS = 2**16
_OLD = -1  # in place of the row of an id that the index holds already

Span = tuple[CodeStore | None, range]


def check_unique(
    staged: Staged, cluster: Callable[[], Runner], old: CodeStore | None = None
) -> None:
    """Refuse the first row whose id an earlier row has, or `old` does."""
    source = staged.source
    if (column := source.schema.id_column) not in source.homes:
        return
    starts = range(0, source.n_rows, _SPAN_ROWS)
    spans: list[Span] = [(old.only(rows), rows) for rows in old.spans()] if old else []
    spans += [(None, range(start, min(start + _SPAN_ROWS, source.n_rows))) for start in starts]
    n_rows = sum(len(rows) for _, rows in spans)
    runner, n_shards = cluster() if n_rows > _FEW_ROWS else LocalRunner(), -(-n_rows // _SPAN_ROWS)
    runner.map(partial(_send, staged, n_shards), enumerate(spans), "send ids")
    found = runner.map(partial(_first_repeat, staged, len(spans)), range(n_shards), "check ids")
    staged.folder.remove("ids")
    if not any(found):
        return
    row, first, id = min(filter(None, found))
    table = source.table_of(column)
    where = table.place(row, source.homes[column].key)
    if first == _OLD:
        raise InputError(f"{where}: the id {id!r} is already in the index; nothing was added")
    raise InputError(
        f"{where}: duplicate id {id!r}, also in {table.row_place(first)}; ids must be unique"
    )


def _send(staged: Staged, n_shards: int, task: tuple[int, Span]) -> None:
    number, (old, rows) = task
    ids = old.read_ids(rows) if old else staged.source.meta(rows.start, rows.stop, ["id"])["id"]
    places = np.full(len(rows), _OLD) if old else np.arange(rows.start, rows.stop)
    batch = pa.record_batch({"id": ids.combine_chunks(), "row": places})
    shuffle.send(staged.folder, f"ids/{number}", batch, hash_keys(batch["id"]), n_shards)


def _first_repeat(staged: Staged, n_spans: int, shard: int) -> tuple[int, int, int | str] | None:
    """Its row, the row that had the id before, and the id."""
    found = shuffle.receive(staged.folder, (f"ids/{span}" for span in range(n_spans)), shard)
    hashes = hash_keys(found["id"])
    ordered = np.sort(hashes)
    found = found.filter(np.isin(hashes, ordered[1:][ordered[1:] == ordered[:-1]]))
    firsts = np.asarray(pc.index_in(found["id"], found["id"]))
    repeats = np.flatnonzero(firsts != np.arange(len(found)))
    if not len(repeats):
        return None
    rows = found["row"].to_pylist()
    return rows[repeats[0]], rows[firsts[repeats[0]]], found["id"][repeats[0]].as_py()

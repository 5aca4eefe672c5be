"""The table of merged records. A cluster's rows meet in a shard on disk, which bounds memory."""

import logging
import tempfile
from collections.abc import Iterable, Iterator

import duckdb
import numpy as np
import pyarrow as pa

from bsse.execution import shuffle
from bsse.folder import Folder
from bsse.linkage.database import results, scratch_database
from bsse.linkage.merging.plan import MergePlan
from bsse.linkage.merging.survivorship import preferred_among, surviving_values
from bsse.storage.chunks import as_structs
from bsse.storage.stored_tables import StoredTables
from bsse.storage.versions import Version

logger = logging.getLogger("bsse")

_SHARD_BYTES = 2**25  # The values of so many bytes of rows are merged at once.
_NUMBERS = ("BIGINT", "DOUBLE")
_TYPES = {"number": _NUMBERS, "measure": _NUMBERS, "date": ("DATE",)}


def merged_records(
    version: Version, plan: MergePlan, members: Iterable[pa.Table], title: str
) -> Iterator[pa.Table]:
    """One record for each cluster, whose name goes in the column `title`.

    `members` has a row for each of the version's, in order: its cluster's `name`, and the `number`
    by which the clusters are sorted. A row with no number is left out.
    """
    for group in plan.groups:
        if len(group) > 1:
            logger.info("a merged record takes these from one row: %s", ", ".join(group))
    columns = plan.columns
    kinds = {field.name: field.kind for field in plan.schema.fields}
    with scratch_database(merged=_merged_shards(version, plan, members)) as database:
        # The columns are numbered until now, so no user's name is in a query.
        cells = [_typed(database, f"c{n}", kinds.get(name, "")) for n, name in enumerate(columns)]
        added = [title, "rows"]
        if plan.provenance:
            cells += [f"from{n}" for n in range(len(columns))]
            added += [f"{name}_from" for name in columns]
        added = [f"bsse_{name}" if name in columns else name for name in added]
        query = f"SELECT name, size, {', '.join(cells)} FROM merged ORDER BY number"
        for part in results(database, query):
            yield part.rename_columns([*added[:2], *columns, *added[2:]])


def _merged_shards(
    version: Version, plan: MergePlan, members: Iterable[pa.Table]
) -> Iterator[pa.Table]:
    with tempfile.TemporaryDirectory(prefix="bsse-") as scratch:
        folder, senders, n_shards = Folder(scratch), list[str](), 0
        for rows in _batches(version, members):
            n_shards = n_shards or -(-version.manifest.rows // max(len(rows), 1)) or 1
            (batch,) = rows.combine_chunks().to_batches() or [_no_rows(rows.schema)]
            batch = batch.filter(batch["number"].is_valid())
            senders.append(str(len(senders)))
            shuffle.send(folder, senders[-1], batch, np.asarray(batch["number"]), n_shards)
        unseen = {(one.column, value) for one in plan.preferences for value in one.values}
        for shard in range(n_shards):
            received = shuffle.receive(folder, senders, shard)
            values, kept = _cells(plan, received)
            unseen -= preferred_among(plan, values, kept)
            yield _merge(plan, received, values, kept)
    for column, value in sorted(unseen):
        logger.warning("--prefer: no row has %r in column %r", value, column)


def _no_rows(schema: pa.Schema) -> pa.RecordBatch:
    return pa.RecordBatch.from_pylist([], schema)


def _batches(version: Version, members: Iterable[pa.Table]) -> Iterator[pa.Table]:
    """The stored rows beside their clusters, in batches of about a shard's size."""
    store, tables, parts = version.store, StoredTables(version), iter(members)
    waiting, held = next(parts), list[pa.Table]()
    for chunk in range(store.n_chunks):
        stored = store.read_rows(chunk, ["row", "id"])
        while len(waiting) < len(stored):
            waiting = pa.concat_tables([waiting, next(parts)])
        rows, waiting = waiting[: len(stored)], waiting[len(stored) :]
        rows = rows.append_column("id", stored["id"])
        rows = rows.append_column("values", as_structs(tables.values(stored["row"].to_numpy())))
        if version.schema.kept:
            rows = rows.append_column("kept", as_structs(store.read_kept(chunk)))
        held.append(rows)
        if sum(part.nbytes for part in held) >= _SHARD_BYTES or chunk == store.n_chunks - 1:
            yield pa.concat_tables(held)
            held = []


def _cells(plan: MergePlan, rows: pa.RecordBatch) -> tuple[pa.Table, dict[str, pa.Array]]:
    """The rows' values, and their kept columns."""
    kept = {column.name: rows["kept"].field(column.name) for column in plan.schema.kept}
    return pa.table(pa.RecordBatch.from_struct_array(rows["values"])), kept


def _merge(
    plan: MergePlan, rows: pa.RecordBatch, values: pa.Table, kept: dict[str, pa.Array]
) -> pa.Table:
    numbers, firsts, clusters, sizes = np.unique(rows["number"], True, True, True)
    columns = {"number": numbers, "name": rows["name"].take(firsts), "size": sizes}
    for n, (cells, sources) in enumerate(surviving_values(plan, values, kept, clusters).values()):
        columns[f"c{n}"] = cells
        if plan.provenance:
            columns[f"from{n}"] = rows["id"].take(pa.array(sources, mask=np.array(cells.is_null())))
    return pa.table(columns)


def _typed(database: duckdb.DuckDBPyConnection, column: str, kind: str) -> str:
    """SQL for a column: as numbers or dates, if every cell reads back as it is written."""
    for type in _TYPES.get(kind, ()):
        back = f"try_cast({column} AS {type})::VARCHAR"
        same = f"coalesce({back} IN ({column}, {column} || '.0'), {column} IS NULL)"
        if database.sql(f"SELECT bool_and({same}) FROM merged").fetchall()[0][0]:
            return f"{column}::{type}"
    return column

"""Encoding staged rows into a version's `codes.zarr` and `rows/`."""

from dataclasses import replace
from functools import partial

import numpy as np
import pyarrow as pa

from bsse.execution.runner import Runner
from bsse.folder import Checksums, Folder
from bsse.ingest.features import CellProblems
from bsse.model.embedding import Embedding
from bsse.model.rescorer import Rescorer, encode_rows
from bsse.staging.staged_input import StagedInput
from bsse.storage.arrays import StoredArray
from bsse.storage.chunks import Chunk
from bsse.storage.codes import CodeStore, parquet_bytes
from bsse.storage.holdout import holdout_rows
from bsse.storage.ids import Bounds, bounds_bytes, bounds_of
from bsse.storage.names import EMBEDDING, HOLDOUT, ID_BOUNDS, RESCORER, VECTORS


def read_model(folder: Folder) -> tuple[Embedding, Rescorer | None]:
    """Read the code and any rescorer of a version that is being written."""
    rescorer = Rescorer.from_bytes(folder.read(RESCORER)) if folder.exists(RESCORER) else None
    return Embedding.from_bytes(folder.read(EMBEDDING)), rescorer


def encoded_chunk(staged: StagedInput, folder: Folder, chunk: int, keeps_features: bool) -> Chunk:
    """Make all that a version stores of one chunk, under the model in `folder`."""
    source, rows = staged.source, staged.bounds(chunk)
    meta = source.meta(*rows, ["id", *source.schema.answers])
    codes, vectors, features, values = _encoded(staged, folder, chunk)
    if values is None and keeps_features:
        values = source.verbatim(*rows)
    return Chunk(meta, codes, features, values, source.kept_rows(*rows), vectors)


def encode_all(
    runner: Runner,
    staged: StagedInput,
    store: CodeStore,
    features: StoredArray | None,
    held_out: np.ndarray,
) -> Checksums:
    """Write every chunk of a new version, and the holdout with the rows that `held_out` lists."""
    task = partial(_write_chunk, replace(staged, link=None), store, features, held_out)
    parts, bounds, holdouts = zip(*runner.map(task, range(store.n_chunks), "encode"), strict=True)
    written = {name: checksum for part in parts for name, checksum in part.items()}
    if len(held_out):
        holdout = pa.concat_tables(filter(len, holdouts), promote_options="permissive")
        written[HOLDOUT] = store.folder.write(HOLDOUT, parquet_bytes(holdout))
    return written | write_headers(
        store,
        features,
        replace(store, checksums=written).codes.beside(VECTORS),
        dict(enumerate(bounds)),
    )


def write_headers(
    store: CodeStore, features: StoredArray | None, vectors: StoredArray | None, bounds: Bounds
) -> Checksums:
    written = store.codes.write_header() | (features.write_header() if features else {})
    if vectors:  # They may be an earlier version's, so only their width counts.
        written |= store.array(VECTORS, vectors.width, vectors.dtype).write_header()
    return written | {ID_BOUNDS: store.folder.write(ID_BOUNDS, bounds_bytes(bounds))}


def encode_aside(
    runner: Runner, staged: StagedInput, folder: Folder, embedding: Embedding
) -> tuple[CodeStore, Checksums, CellProblems]:
    """Store rows that are matched with an index but are no part of it, as its own are stored."""
    store = CodeStore(folder, staged.n_rows, embedding.n_bits, staged.chunk_rows)
    staged.folder.write(EMBEDDING, embedding.to_bytes())
    parts = runner.map(partial(_write_chunk_aside, staged, store), staged.chunks, "encode")
    if not store.n_rows:  # An empty file still says what type the ids have.
        no_ids = pa.table({"id": pa.array([], staged.source.schema.id_type)})
        folder.write(store.rows_name(0), parquet_bytes(no_ids))
    files = {name: checksum for written, _ in parts for name, checksum in written.items()}
    return store, files, sum((problems for _, problems in parts), CellProblems())


def _encoded(
    staged: StagedInput, folder: Folder, chunk: int, problems: CellProblems | None = None
) -> tuple[np.ndarray, np.ndarray | None, np.ndarray, pa.Table | None]:
    """Return a chunk's codes, any vectors, its features and, if it has text, its values."""
    features, values = staged.source.rows_of(*staged.bounds(chunk), staged.sketcher, problems)
    return *encode_rows(*read_model(folder), features), features, values


def _write_chunk(
    staged: StagedInput,
    store: CodeStore,
    features: StoredArray | None,
    held_out: np.ndarray,
    chunk: int,
) -> tuple[Checksums, tuple, pa.Table]:
    rows = encoded_chunk(staged, store.folder, chunk, keeps_features=features is not None)
    slots = np.array(store.rows_of(chunk))
    holdout = holdout_rows(staged.source.schema, rows, slots, held_out)
    return rows.write(store, features, chunk), bounds_of(rows.meta[0]), holdout


def _write_chunk_aside(
    staged: StagedInput, store: CodeStore, chunk: int
) -> tuple[Checksums, CellProblems]:
    problems = CellProblems()
    codes, _, _, values = _encoded(staged, staged.folder, chunk, problems)
    rows = Chunk(staged.chunk_meta(chunk, ["id"]), codes, values=values)
    return rows.write(store, None, chunk), problems

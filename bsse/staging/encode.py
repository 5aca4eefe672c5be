"""Encoding staged rows into a version's `codes.zarr` and `rows/`."""

from dataclasses import replace
from functools import partial

import numpy as np
import pyarrow as pa

from bsse.execution.runner import Runner
from bsse.folder import Checksums, Folder
from bsse.ingest.features import CellProblems
from bsse.model.embedding import Embedding
from bsse.staging.staged_input import StagedInput
from bsse.storage.arrays import StoredArray
from bsse.storage.chunks import Chunk
from bsse.storage.codes import CodeStore, parquet_bytes
from bsse.storage.holdout import holdout_table
from bsse.storage.ids import Bounds, bounds_bytes, bounds_of
from bsse.storage.names import EMBEDDING, HOLDOUT, ID_BOUNDS


def staged_chunk(staged: StagedInput, folder: Folder, chunk: int) -> Chunk:
    """Under the model in `folder`."""
    source, rows = staged.source, staged.bounds(chunk)
    meta = source.meta(*rows, ["id", *source.schema.answers])
    return Chunk(meta, *_encoded(staged, folder, chunk), source.kept_rows(*rows))


def _encoded(
    staged: StagedInput, folder: Folder, chunk: int, gaps: CellProblems | None = None
) -> tuple[np.ndarray, np.ndarray, pa.Table | None]:
    """Codes, features and values."""
    features, values = staged.source.rows_of(*staged.bounds(chunk), staged.sketcher, gaps)
    return Embedding.from_bytes(folder.read(EMBEDDING)).encode(features), features, values


def encode_all(
    runner: Runner,
    staged: StagedInput,
    store: CodeStore,
    features: StoredArray | None,
    exam: np.ndarray,
) -> Checksums:
    """`exam` is (rows, 1), or (rows, 2) with a partner for each."""
    task = partial(_encode, replace(staged, link=None), store, features, exam)
    parts, bounds, exams = zip(*runner.map(task, range(store.n_chunks), "encode"), strict=True)
    written = {name: checksum for part in parts for name, checksum in part.items()}
    if len(exam):
        questions = pa.concat_tables(filter(None, exams), promote_options="permissive")
        written[HOLDOUT] = store.folder.write(HOLDOUT, parquet_bytes(questions))
    return written | write_headers(store, features, dict(enumerate(bounds)))


def write_headers(store: CodeStore, features: StoredArray | None, bounds: Bounds) -> Checksums:
    written = store.codes.write_header() | (features.write_header() if features else {})
    return written | {ID_BOUNDS: store.folder.write(ID_BOUNDS, bounds_bytes(bounds))}


def _encode(
    staged: StagedInput,
    store: CodeStore,
    features: StoredArray | None,
    exam: np.ndarray,
    chunk: int,
) -> tuple[Checksums, tuple, pa.Table | None]:
    own, rows = staged_chunk(staged, store.folder, chunk), store.rows_of(chunk)
    exam, questions = exam[(exam[:, 0] >= rows.start) & (exam[:, 0] < rows.stop)], None
    if len(places := exam[:, 0] - rows.start):
        assert own.features is not None
        values = None if own.values is None else own.values.take(places)
        parts = own.meta.take(places), own.features[places], values
        questions = holdout_table(staged.source.schema, exam[:, 0], *parts)
        if exam.shape[1] > 1:
            questions = questions.append_column("partner", [exam[:, 1]])
    return own.write(store, features, chunk), bounds_of(own.meta[0]), questions


def encode_aside(
    runner: Runner, staged: StagedInput, folder: Folder, embedding: Embedding
) -> tuple[CodeStore, Checksums, CellProblems]:
    """Rows that are matched with an index but are no part of it, stored as its own are."""
    store = CodeStore(folder, staged.n_rows, embedding.n_bits, staged.chunk_rows)
    staged.folder.write(EMBEDDING, embedding.to_bytes())
    parts = runner.map(partial(_encode_aside, staged, store), staged.chunks, "encode")
    if not store.n_rows:  # It still says what type the ids have.
        no_ids = pa.table({"id": pa.array([], staged.source.schema.id_type)})
        folder.write(store.rows_name(0), parquet_bytes(no_ids))
    files = {name: checksum for own, _ in parts for name, checksum in own.items()}
    return store, files, sum((gaps for _, gaps in parts), CellProblems())


def _encode_aside(
    staged: StagedInput, store: CodeStore, chunk: int
) -> tuple[Checksums, CellProblems]:
    codes, _, values = _encoded(staged, staged.folder, chunk, gaps := CellProblems())
    written = store.write_chunk(chunk, codes, staged.chunk_meta(chunk, ["id"]))
    return written | ({} if values is None else store.write_values(chunk, values)), gaps

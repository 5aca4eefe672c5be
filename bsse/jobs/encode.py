"""Encoding staged rows into a version's `codes.zarr` and `rows/`."""

from dataclasses import dataclass, replace
from functools import partial

import numpy as np
import pyarrow as pa

from bsse.data.features import Gaps
from bsse.errors import InputError
from bsse.folder import Checksums, Folder
from bsse.jobs.ingest import Staged
from bsse.model.embedding import Embedding
from bsse.runner import Runner
from bsse.storage.arrays import StoredArray
from bsse.storage.codes import CodeStore, parquet_bytes
from bsse.storage.versions import EMBEDDING


@dataclass(frozen=True)
class Encoder:
    """Writes the chunks of `store` that hold staged rows. Those follow the rows of `old`."""

    staged: Staged
    store: CodeStore
    features_name: str | None  # of the array that keeps the features, if any does
    old: CodeStore | None = None

    def run(self, runner: Runner) -> Checksums:
        first_chunk = self._first_row // self.store.chunk_rows
        written = self.store.codes.write_header()
        if self.features_name:
            written |= self._features(self.store).write_header()
        chunks = range(first_chunk, self.store.n_chunks)
        for checksums in runner.map(self._slim()._write, chunks, "encode"):
            written |= checksums
        return written

    def chunk_files(self, chunk: int) -> list[str]:
        arrays = [self.store.codes, *([self._features(self.store)] if self.features_name else [])]
        values = [self.store.values_name(chunk)] * bool(self.staged.source.schema.sketch)
        return [
            self.store.rows_name(chunk),
            *values,
            *(array.chunk_name(chunk) for array in arrays),
        ]

    @property
    def _first_row(self) -> int:
        return self.old.n_rows if self.old else 0

    def _slim(self) -> "Encoder":
        """Tasks read only the last old chunk."""
        if not (old := self.old):
            return self
        features = [self._features(old)] if self.features_name else []
        return replace(self, old=old.only(old.rows_of(old.n_chunks - 1), *features))

    def _features(self, store: CodeStore) -> StoredArray:
        assert self.features_name is not None
        schema = self.staged.source.schema
        return store.array(self.features_name, schema.width, schema.dtype)

    def _write(self, chunk: int) -> Checksums:
        rows = self.store.rows_of(chunk)
        start, stop = max(rows.start - self._first_row, 0), rows.stop - self._first_row
        source = self.staged.source
        features, values = source.rows_of(start, stop, self.staged.sketcher)
        meta = source.meta(start, stop, ["id", *source.schema.answers])
        codes = Embedding.from_bytes(self.store.folder.read(EMBEDDING)).encode(features)
        if self.old:
            tail = self.old.read_rows(self.old.n_chunks - 1).drop_columns(["row", "code"])
            meta = _cast_like(meta, tail.schema)
            if rows.start < self.old.n_rows:  # Old rows share this chunk, and keep their codes.
                meta = pa.concat_tables([tail, meta])
                codes = np.concatenate([self.old.read_codes(chunk), codes])
                if values is not None:
                    values = pa.concat_tables(
                        [self.old.read_values(chunk), values], promote_options="permissive"
                    )
                if self.features_name:
                    kept = self._features(self.old).read_chunk(chunk)
                    features = np.concatenate([kept, features])
        written = self.store.write_chunk(chunk, codes, meta)
        if values is not None:
            written |= self.store.write_values(chunk, values)
        if self.features_name:
            written |= self._features(self.store).write_chunk(chunk, features)
        return written


def _cast_like(meta: pa.Table, schema: pa.Schema) -> pa.Table:
    """One glob over `rows/` must see one type in each column."""
    try:
        return meta.select(schema.names).cast(schema)
    except (pa.ArrowInvalid, pa.ArrowNotImplementedError) as error:
        raise InputError(f"the new rows' labels are not of the index's type: {error}") from None


def encode_aside(
    runner: Runner, staged: Staged, folder: Folder, embedding: Embedding
) -> tuple[CodeStore, Checksums, Gaps]:
    """Rows that are matched with an index but are no part of it, stored as its own are."""
    store = CodeStore(folder, staged.n_rows, embedding.n_bits, staged.chunk_rows)
    staged.folder.write(EMBEDDING, embedding.to_bytes())
    parts = runner.map(partial(_encode_aside, staged, store), staged.chunks, "encode")
    if not store.n_rows:  # It still says what type the ids have.
        no_ids = pa.table({"id": pa.array([], staged.source.schema.id_type)})
        folder.write(store.rows_name(0), parquet_bytes(no_ids))
    files = {name: checksum for own, _ in parts for name, checksum in own.items()}
    return store, files, sum((gaps for _, gaps in parts), Gaps())


def _encode_aside(staged: Staged, store: CodeStore, chunk: int) -> tuple[Checksums, Gaps]:
    features, values = staged.source.rows_of(*staged.bounds(chunk), staged.sketcher, gaps := Gaps())
    codes = Embedding.from_bytes(staged.folder.read(EMBEDDING)).encode(features)
    written = store.write_chunk(chunk, codes, staged.chunk_meta(chunk, ["id"]))
    return written | ({} if values is None else store.write_values(chunk, values)), gaps

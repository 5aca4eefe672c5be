"""Streaming the input into chunks that workers can read."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import pyarrow as pa
from distributed import Client

from bsse.data.arrays import open_zarr, read_zarr_rows
from bsse.data.features import missing_warning
from bsse.data.files import input_files
from bsse.data.fingerprint import fingerprint
from bsse.data.locations import is_location, shown
from bsse.data.source import Source
from bsse.jobs.workers import check_shared
from bsse.progress import progress_bar
from bsse.storage.arrays import StoredArray
from bsse.storage.codes import parquet_bytes, parquet_table
from bsse.storage.folder import Folder

_BLOCK_BYTES = 2**28
_MOST_READS_PER_CHUNK = 512


@dataclass(frozen=True)
class Staged:
    """The input as workers see it, in chunks of `array.chunk_rows`. Its rows count from 0."""

    array: StoredArray
    in_place: str | None  # the user's Zarr array, read in place of `array`

    @classmethod
    def plan(cls, source: Source, work: Folder, chunk_rows: int) -> Self:
        shape = source.n_rows, source.schema.width
        array = StoredArray(work, "features.zarr", *shape, source.schema.dtype, chunk_rows)
        location = source.zarr_location
        return cls(array, location if location and _reads_well(location, chunk_rows) else None)

    @property
    def n_chunks(self) -> int:
        return -(-self.array.n_rows // self.array.chunk_rows)

    def features(self, start: int, stop: int) -> np.ndarray:
        if self.in_place:
            return read_zarr_rows(self.in_place, start, stop)
        return self.array.read_rows(start, stop)

    def chunk_features(self, chunk: int) -> np.ndarray:
        start = chunk * self.array.chunk_rows
        return self.features(start, min(start + self.array.chunk_rows, self.array.n_rows))

    def chunk_meta(self, chunk: int) -> pa.Table:
        """`id`, the label or target columns, and `group` if there is one."""
        return parquet_table(self.array.folder.read(_meta_name(chunk)))

    def meta(self, start: int, stop: int) -> pa.Table:
        size = self.array.chunk_rows
        tables = [self.chunk_meta(chunk) for chunk in range(start // size, -(-stop // size))]
        return pa.concat_tables(tables).slice(start % size, stop - start)

    def ids(self) -> Iterator[pa.Array]:
        return (self.chunk_meta(chunk)["id"].combine_chunks() for chunk in range(self.n_chunks))


def ingest(source: Source, staged: Staged) -> None:
    """Copy one chunk at a time. The driver does it, as workers may not see the user's files."""
    array = staged.array
    batches = source.batches(array.chunk_rows, features=source.zarr_location is None)
    with progress_bar("read", array.n_rows, "row") as bar:
        for chunk, batch in enumerate(batches):
            array.folder.write(_meta_name(chunk), parquet_bytes(batch.meta))
            if batch.features is not None:
                array.write_chunk(chunk, batch.features)
            bar.update(len(batch.meta))
    if not staged.in_place:
        array.write_header()
        if source.zarr_location:
            _rechunk(source.zarr_location, array)


def file_fingerprints(data: Any) -> dict[str, str]:
    """The files behind `data`, so that a later append can tell which are new."""
    files = input_files(data)[1] if is_location(data) else []
    return {shown(name): fingerprint(name) for name in files}


def check_readable(client: Client, staged: Staged) -> None:
    if staged.in_place:
        folder = Folder.at(staged.in_place)
        check_shared(client, folder.url, folder.exists)


def missing_warnings(source: Source, missing: np.ndarray) -> list[str]:
    """Only workers read a Zarr input's values, so the source could not count what is missing."""
    return missing_warning(missing, source.schema) if source.zarr_location else []


def _meta_name(chunk: int) -> str:
    return f"meta/{chunk}.parquet"


def _reads_well(location: str, chunk_rows: int) -> bool:
    """Whether one of our chunks costs neither decoding far more rows nor a flood of small reads."""
    array = open_zarr(location)
    rows, columns = array.chunks
    reads = math.ceil(min(chunk_rows, array.shape[0]) / rows) * math.ceil(array.shape[1] / columns)
    return min(rows, array.shape[0]) <= 4 * chunk_rows and reads <= _MOST_READS_PER_CHUNK


def _rechunk(location: str, array: StoredArray) -> None:
    """Copy an awkwardly chunked array once, in blocks no larger than its own chunk or 256 MiB."""
    rows, columns = open_zarr(location).chunks
    item_bytes = np.dtype(array.dtype).itemsize
    affordable = max(rows * columns, _BLOCK_BYTES // item_bytes) // array.width
    step = math.ceil(min(rows, affordable) / array.chunk_rows) * array.chunk_rows
    with progress_bar("rechunk", array.n_rows, "row") as bar:
        for start in range(0, array.n_rows, step):
            block = read_zarr_rows(location, start, min(start + step, array.n_rows))
            for offset in range(0, len(block), array.chunk_rows):
                chunk = (start + offset) // array.chunk_rows
                array.write_chunk(chunk, block[offset : offset + array.chunk_rows])
            bar.update(len(block))

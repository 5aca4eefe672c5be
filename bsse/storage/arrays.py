"""The Zarr arrays that bsse writes: uncompressed, and chunked by rows alone.

A chunk is then just its rows' bytes. So it can be checksummed, a missing one is an error where
Zarr would return zeros, and a search need not import Zarr.
"""

from dataclasses import dataclass, field, replace

import numpy as np

from bsse.folder import Checksums, Folder
from bsse.storage.files import damaged, missing, read_checked
from bsse.storage.names import ZARR_HEADER, array_chunk_file, array_header_file

_GAP_BYTES = 1 << 13  # Reading across so small a gap is quicker than another request.


def no_deleted_slots() -> np.ndarray:
    return np.zeros(0, np.int64)


@dataclass(frozen=True)
class StoredArray:
    """A two-dimensional array of which some rows may have been deleted.

    A row's *slot* is where it is stored, and never changes. *Rows* are numbered from 0 without the
    deleted ones, so a deletion lowers the numbers of the rows after it.
    """

    folder: Folder
    name: str
    n_rows: int
    width: int
    dtype: str
    chunk_rows: int
    checksums: Checksums | None = field(default=None, repr=False, compare=False)
    deleted_slots: np.ndarray = field(default_factory=no_deleted_slots, repr=False, compare=False)
    """The ascending slots of deleted rows, which hold zeros."""

    @property
    def n_slots(self) -> int:
        return self.n_rows + len(self.deleted_slots)

    def slots_of(self, rows: np.ndarray) -> np.ndarray:
        return rows + (self.deleted_slots - np.arange(len(self.deleted_slots))).searchsorted(
            rows, "right"
        )

    def slots_in(self, rows: range) -> np.ndarray:
        return self.slots_of(np.arange(rows.start, rows.stop))

    def rows_at(self, slots: np.ndarray) -> np.ndarray:
        """The row in each slot. A deleted slot gives the next row."""
        return slots - self.deleted_slots.searchsorted(slots)

    def rows_of(self, chunk: int) -> range:
        ends = np.minimum(np.array([chunk, chunk + 1]) * self.chunk_rows, self.n_slots)
        return range(*self.rows_at(ends).tolist())

    def chunks_of(self, rows: range) -> range:
        first, last = self.slots_of(np.array([rows.start, rows.stop - 1])) // self.chunk_rows
        return range(first, last + 1)

    def chunk_name(self, chunk: int) -> str:
        return array_chunk_file(self.name, chunk)

    def beside(self, name: str, chunk: int = 0) -> "StoredArray | None":
        """The array of bytes with this name and the same rows, if `checksums` list that chunk."""
        checksum = (self.checksums or {}).get(array_chunk_file(name, chunk))
        if checksum is None:
            return None
        return replace(self, name=name, width=checksum.size // self.chunk_rows, dtype="uint8")

    def write_header(self) -> Checksums:
        import zarr

        memory: dict = {}
        zarr.create_array(
            memory,
            shape=(self.n_slots, self.width),
            chunks=(self.chunk_rows, self.width),
            dtype=self.dtype,
            compressors=None,
            zarr_format=3,
        )
        name = array_header_file(self.name)
        return {name: self.folder.write(name, memory[ZARR_HEADER].to_bytes())}

    def write_chunk(self, chunk: int, values: np.ndarray) -> Checksums:
        """Write all the rows of one chunk. Zarr wants the last chunk padded to full size."""
        padded = np.zeros((self.chunk_rows, self.width), self.dtype)
        padded[self._filled(chunk)] = values
        name = self.chunk_name(chunk)
        return {name: self.folder.write(name, padded.data.cast("B"))}

    def read_chunk(self, chunk: int) -> np.ndarray:
        """Read a chunk's rows as (rows, width). The result may be read-only."""
        return self._read_padded(chunk)[self._filled(chunk)]

    def read_rows(self, start: int, stop: int) -> np.ndarray:
        """Read a run of rows, which must not be empty."""
        parts = []
        for chunk in self.chunks_of(range(start, stop)):
            first = self.rows_of(chunk).start
            parts.append(self.read_chunk(chunk)[max(start - first, 0) : stop - first])
        return parts[0] if len(parts) == 1 else np.concatenate(parts)

    def take(self, rows: np.ndarray) -> np.ndarray:
        """Read these rows in this order, reading only the chunks that hold them."""
        taken = np.empty((len(rows), self.width), self.dtype)
        chunks, places = np.divmod(self.slots_of(rows), self.chunk_rows)
        for chunk in np.unique(chunks):
            here = chunks == chunk
            taken[here] = self._read_padded(int(chunk))[places[here]]
        return taken

    def read_slots(self, slots: np.ndarray) -> np.ndarray:
        """Read only these ascending slots. No checksum covers a part of a chunk."""
        row_bytes = self.width * np.dtype(self.dtype).itemsize
        values = np.empty((len(slots), self.width), self.dtype)
        if not len(slots):
            return values
        chunks, places = np.divmod(slots.astype(np.int64), self.chunk_rows)
        is_far = (np.diff(chunks) > 0) | (np.diff(places) * row_bytes > _GAP_BYTES)
        runs = np.split(np.arange(len(slots)), np.flatnonzero(is_far) + 1)
        spans = [
            (
                self.chunk_name(chunks[run[0]]),
                places[run[0]] * row_bytes,
                (places[run[-1]] + 1) * row_bytes,
            )
            for run in runs
        ]
        for run, (name, start, stop), content in zip(
            runs, spans, self.folder.read_ranges(spans), strict=True
        ):
            if isinstance(content, FileNotFoundError):
                raise missing(self.folder, name)
            if isinstance(content, Exception):
                raise content
            if len(content) != stop - start:
                raise damaged(self.folder, name, "truncated")
            rows = np.frombuffer(content, self.dtype).reshape(-1, self.width)
            values[run] = rows[places[run] - places[run[0]]]
        return values

    def read_all_slots(self, out: np.ndarray) -> np.ndarray:
        """Fill (slots, width) `out` with the whole array, deleted slots included."""
        for chunk, start in enumerate(range(0, self.n_slots, self.chunk_rows)):
            part = out[start : start + self.chunk_rows]
            part[:] = self._read_padded(chunk)[: len(part)]
        return out

    def _read_padded(self, chunk: int) -> np.ndarray:
        content = read_checked(self.folder, self.chunk_name(chunk), self.checksums)
        return np.frombuffer(content, self.dtype).reshape(self.chunk_rows, self.width)

    def _filled(self, chunk: int) -> slice | np.ndarray:
        """The places in a padded chunk that hold rows."""
        rows = self.rows_of(chunk)
        if not len(self.deleted_slots):
            return slice(len(rows))
        return self.slots_in(rows) % self.chunk_rows

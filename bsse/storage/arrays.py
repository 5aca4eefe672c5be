"""The Zarr arrays that bsse writes: uncompressed, and chunked by rows alone.

A chunk is then just its rows' bytes. So it can be checksummed, a missing one is an error where
Zarr would return zeros, and a search need not import Zarr.
"""

from dataclasses import dataclass, field

import numpy as np

from bsse.folder import Checksums, Folder
from bsse.storage.files import read_checked


@dataclass(frozen=True)
class StoredArray:
    folder: Folder
    name: str
    n_rows: int
    width: int
    dtype: str
    chunk_rows: int
    checksums: Checksums | None = field(default=None, repr=False, compare=False)

    def chunk_name(self, chunk: int) -> str:
        return f"{self.name}/c/{chunk}/0"

    def write_header(self) -> Checksums:
        import zarr

        memory: dict = {}
        zarr.create_array(
            memory,
            shape=(self.n_rows, self.width),
            chunks=(self.chunk_rows, self.width),
            dtype=self.dtype,
            compressors=None,
            zarr_format=3,
        )
        name = f"{self.name}/zarr.json"
        return {name: self.folder.write(name, memory["zarr.json"].to_bytes())}

    def write_chunk(self, chunk: int, values: np.ndarray) -> Checksums:
        """Write all the rows of one chunk. Zarr wants the last chunk padded to full size."""
        padded = np.zeros((self.chunk_rows, self.width), self.dtype)
        padded[: len(values)] = values
        name = self.chunk_name(chunk)
        return {name: self.folder.write(name, padded.data.cast("B"))}

    def read_chunk(self, chunk: int) -> np.ndarray:
        """(rows of the chunk, width), read-only."""
        content = read_checked(self.folder, self.chunk_name(chunk), self.checksums)
        values = np.frombuffer(content, self.dtype).reshape(self.chunk_rows, self.width)
        return values[: self.n_rows - chunk * self.chunk_rows]

    def read_rows(self, start: int, stop: int) -> np.ndarray:
        """A run of rows, which must not be empty."""
        size = self.chunk_rows
        parts = [
            self.read_chunk(chunk)[max(start - chunk * size, 0) : stop - chunk * size]
            for chunk in range(start // size, -(-stop // size))
        ]
        return parts[0] if len(parts) == 1 else np.concatenate(parts)

    def take(self, rows: np.ndarray) -> np.ndarray:
        """The given rows in the given order, reading only the chunks that hold them."""
        taken = np.empty((len(rows), self.width), self.dtype)
        chunks, places = np.divmod(rows, self.chunk_rows)
        for chunk in np.unique(chunks):
            here = chunks == chunk
            taken[here] = self.read_chunk(int(chunk))[places[here]]
        return taken

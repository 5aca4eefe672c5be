"""The cells' files, from which a query reads only the cells that it probes.

Cell `c` is item `c // shards` of each file in shard `c % shards`. A file opens with a directory,
little-endian int64 (items, 3): each item's start, stop and CRC-32. An item is an Arrow IPC stream
of `row`, `id` and `code`, or no bytes at all. The manifest holds the directory's own CRC-32.

Arrow pads a slice of a text column with the bytes that follow it, which are other rows' ids. Items
are therefore copied before they are written, so that an erasure need only rewrite the files that
list its rows. Earlier releases did not copy. Their files are told apart by having no gap between
the directory and the first item.
"""

import zlib
from collections.abc import Iterable, Iterator

import numpy as np
import pyarrow as pa

from bsse.folder import Folder
from bsse.kernels.hamming import group_order
from bsse.storage.codes import code_column
from bsse.storage.files import damaged, missing
from bsse.storage.layout import CellLayout, ShardFile, TableFile

_DIRECTORY = np.dtype(("<i8", 3))
_NO_ENTRIES = pa.table({})
_GAP = bytes(8)  # Marks a file whose padding is clean. Eight bytes keep the items aligned.


def codes_of(entries: pa.Table) -> np.ndarray:
    """View the `code` column as uint8 (rows, bytes)."""
    column = entries["code"].combine_chunks()
    width = column.type.byte_width
    content = np.frombuffer(
        column.buffers()[1], np.uint8, len(column) * width, column.offset * width
    )
    return content.reshape(-1, width)


def cell_files(
    slots: np.ndarray,
    ids: pa.ChunkedArray,
    codes: np.ndarray,
    cells: np.ndarray,
    layout: CellLayout,
) -> Iterator[ShardFile]:
    """Make a file for each shard. `cells` has the cell of each row."""
    order, starts = group_order(cells, layout.count)
    entries = pa.table({"row": slots, "id": ids, "code": code_column(codes)})
    entries = entries.take(order)
    for shard in range(layout.shards):
        shard_cells = range(shard, layout.count, layout.shards)
        yield _cell_file([entries[starts[cell] : starts[cell + 1]] for cell in shard_cells])


def merge_cell_files(readers: list["CellReader"]) -> ShardFile:
    pieces: dict[int, list[pa.Table]] = {cell: [] for cell in readers[0].cells}
    for reader in readers:
        for cell, entries in reader.read(reader.cells):
            pieces[cell].append(entries)
    return _cell_file([pa.concat_tables(tables or [_NO_ENTRIES]) for tables in pieces.values()])


def cell_file_without(reader: "CellReader", slots: np.ndarray, cells: np.ndarray) -> ShardFile:
    """Write a file again without the rows in `slots`. `cells` has the cell of each of them."""
    items = dict.fromkeys(reader.cells, _NO_ENTRIES) | dict(reader.read(reader.cells))
    for cell in items.keys() & set(cells.tolist()):
        if len(entries := items[cell]):
            is_removed = np.isin(entries["row"].to_numpy(), slots[cells == cell])
            items[cell] = entries.filter(~is_removed)
    return _cell_file(list(items.values()))


def _cell_file(cells: list[pa.Table]) -> ShardFile:
    items = [_serialise(entries) if len(entries) else b"" for entries in cells]
    sizes = np.array([len(item) for item in items])
    stops = len(items) * _DIRECTORY.itemsize + len(_GAP) + np.cumsum(sizes)
    crcs = [zlib.crc32(item) for item in items]
    head = np.column_stack([stops - sizes, stops, crcs]).astype(_DIRECTORY.base).tobytes()
    return ShardFile(b"".join([head, _GAP, *items]), sum(map(len, cells)), zlib.crc32(head))


def _serialise(entries: pa.Table) -> pa.Buffer:
    """Write a cell's entries and no other bytes. `concat_arrays` copies even a single slice."""
    columns = [pa.concat_arrays(column.chunks) for column in entries.columns]
    sink = pa.BufferOutputStream()
    with pa.ipc.new_stream(sink, entries.schema) as writer:
        writer.write_batch(pa.record_batch(columns, schema=entries.schema))
    return sink.getvalue()


class CellReader:
    """Reads cells from one file. No byte is parsed before its checksum has been compared."""

    def __init__(self, folder: Folder, part: TableFile, layout: CellLayout) -> None:
        self.folder, self.part = folder, part
        self.cells = range(part.shard, layout.count, layout.shards)
        self._cached_directory: np.ndarray | None = None

    @property
    def has_clean_padding(self) -> bool:
        """False if an earlier release wrote the file, which may hold ids that it does not list."""
        first_start = self._directory[0, 0]
        return bool(first_start > self._directory.nbytes)

    def read(self, cells: Iterable[int]) -> Iterator[tuple[int, pa.Table]]:
        """Yield those of the ascending `cells` that have rows in this file, with their entries."""
        items = np.array([self.cells.index(cell) for cell in cells if cell in self.cells])
        if not len(items):
            return
        # Adjacent cells are fetched in one request.
        for run in np.split(items, np.flatnonzero(np.diff(items) > 1) + 1):
            places = self._directory[run].tolist()
            first = places[0][0]
            content = self._read(first, places[-1][1])
            for item, (start, stop, crc) in zip(run, places, strict=True):
                if stop > start:
                    stream = self._checked(content[start - first : stop - first], crc)
                    yield self.cells[item], pa.ipc.open_stream(stream).read_all()

    @property
    def _directory(self) -> np.ndarray:
        if self._cached_directory is None:
            head = self._read(0, len(self.cells) * _DIRECTORY.itemsize)
            checked = self._checked(head, self.part.head_crc)
            self._cached_directory = np.frombuffer(checked, _DIRECTORY)
        return self._cached_directory

    def _read(self, start: int, stop: int) -> memoryview:
        try:
            content = self.folder.read_range(self.part.path, start, stop)
        except FileNotFoundError:
            raise missing(self.folder, self.part.path) from None
        if len(content) < stop - start:
            raise damaged(self.folder, self.part.path, "truncated")
        return memoryview(content)

    def _checked(self, content: memoryview, crc: int) -> memoryview:
        if zlib.crc32(content) != crc:
            raise damaged(self.folder, self.part.path, "altered")
        return content

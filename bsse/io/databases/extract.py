"""A private copy of a query's result, which gives every pass over it the same rows in one order.

The file has no name, so that even a killed process leaves no rows behind for an erasure to miss.
"""

import hashlib
import os
import tempfile
import weakref
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

import pyarrow as pa

from bsse.io.formats.fragments import Header, Notes


class Extract:
    """Holds `batches`, of which there is at least one. They may differ in their columns' types."""

    def __init__(self, name: str, batches: Iterable[pa.RecordBatch]) -> None:
        self.name = name
        self.file = tempfile.TemporaryFile(prefix="bsse-")  # noqa: SIM115
        weakref.finalize(self, self.file.close)
        self.size = 0
        self._spans: list[tuple[int, int]] = []
        digest = hashlib.sha256()
        for batch in batches:
            sink = pa.BufferOutputStream()
            with pa.ipc.new_stream(sink, batch.schema) as writer:
                writer.write_batch(batch)
            content = sink.getvalue()
            digest.update(content)
            self.file.write(content)
            self._spans.append((self.size, len(content)))
            self.size += len(content)
        self.file.flush()
        self.header = Header(batch.schema.names)
        # A database has no file times, so only the rows themselves show that nothing has changed.
        self.signature = digest.digest()

    @property
    def fragments(self) -> list["ExtractedBatch"]:
        return [ExtractedBatch(self, *span) for span in self._spans]


@dataclass(frozen=True)
class ExtractedBatch:
    """One batch as a fragment, which only this process can read."""

    extract: Extract
    start: int
    weight: int  # its size in bytes

    @property
    def name(self) -> str:
        return self.extract.name

    @property
    def header(self) -> Header:
        return self.extract.header

    def read(self, names: list[str], notes: Notes) -> Iterator[pa.RecordBatch]:
        content = os.pread(self.extract.file.fileno(), self.weight, self.start)
        yield pa.ipc.open_stream(content).read_next_batch().select(names)

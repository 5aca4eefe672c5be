"""Where parsed rows are kept, so that no input is parsed twice."""

from dataclasses import dataclass, field
from functools import lru_cache
from typing import Any

import pyarrow as pa

from bsse.folder import Folder

_KEPT_DOWNLOADS = 4  # A chunk may span two batches, each with its features and its roles.


@dataclass(frozen=True)
class BatchStore:
    """Holds Arrow batches by name, as files in `folder` or, without a folder, in memory."""

    folder: Folder | None = None
    in_memory: dict[str, Any] = field(default_factory=dict)

    def put(self, name: str, batch: pa.RecordBatch) -> None:
        if self.folder is None:
            self.in_memory[name] = batch
            return
        with self.folder.writing(name) as file, pa.ipc.new_stream(file, batch.schema) as writer:
            writer.write_batch(batch)

    def get(self, name: str) -> pa.RecordBatch:
        if self.folder is None:
            return self.in_memory[name]
        path = self.folder.path(name)
        content = pa.memory_map(path) if self.folder.is_local else self.folder.read(name)
        return pa.ipc.open_stream(content).read_next_batch()

    def get_again(self, name: str) -> pa.RecordBatch:
        """As `get`, for a batch that task after task takes its rows from."""
        if self.folder is None or self.folder.is_local:
            return self.get(name)
        return _downloaded(self.folder, name, self.folder.fs.ukey(self.folder.path(name)))


@lru_cache(_KEPT_DOWNLOADS)
def _downloaded(folder: Folder, name: str, state: str) -> pa.RecordBatch:
    """`state` changes if the file is written again."""
    return BatchStore(folder).get(name)

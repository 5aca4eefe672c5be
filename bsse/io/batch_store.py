"""Where parsed rows are kept, so that no input is parsed twice."""

from dataclasses import dataclass, field
from typing import Any

import pyarrow as pa

from bsse.folder import Folder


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
        local = self.folder.is_local
        content = pa.memory_map(self.folder.path(name)) if local else self.folder.read(name)
        return pa.ipc.open_stream(content).read_next_batch()

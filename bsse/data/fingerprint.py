"""Whether an input has changed since it was last read."""

import hashlib
from collections.abc import Iterator
from typing import Any

import pyarrow as pa

from bsse.data.files import input_files, list_files
from bsse.data.inputs import open_input
from bsse.data.locations import filesystem, is_location, reading, shown
from bsse.data.tables import Table

__all__ = ["fingerprint", "list_files"]

_CHANGE_MARKS = ("size", "mtime", "ETag", "etag", "LastModified", "updated")


def fingerprint(data: Any) -> str:
    """A digest that changes when the input does. Files are judged without reading them."""
    digest = hashlib.sha256()
    for piece in _file_marks(data) if is_location(data) else _content(data):
        digest.update(piece)
    return digest.hexdigest()


def _file_marks(data: Any) -> Iterator[bytes]:
    for file in input_files(data)[1]:
        fs, path = filesystem(file)
        with reading(file):
            found = fs.find(path, detail=True) if fs.isdir(path) else {path: fs.info(path)}
        for name, info in sorted(found.items()):
            yield repr((shown(name), [info.get(key) for key in _CHANGE_MARKS])).encode()


def _content(data: Any) -> Iterator[bytes]:
    if hasattr(data, "dask"):
        from dask.base import tokenize

        yield tokenize(data).encode()
        return
    rows = open_input(data)
    if isinstance(rows, Table):
        for _, columns in rows.batches(rows.names):
            batch = pa.record_batch(columns)
            yield str(batch.schema).encode() + batch.serialize().to_pybytes()
    else:
        yield repr((rows.n_rows, rows.width, rows.dtype)).encode()
        for block in rows.blocks():
            yield repr(block.tolist()).encode() if block.dtype == object else block.tobytes()

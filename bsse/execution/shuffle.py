"""Sending rows to their shards through storage: a file for each sender, a batch for each shard."""

from collections.abc import Iterable
from itertools import pairwise

import numpy as np
import pyarrow as pa

from bsse.folder import Folder
from bsse.kernels.hamming import group_order
from bsse.read_ahead import read_ahead

_SCRAMBLE = np.uint64(0x9E3779B97F4A7C15)  # Fibonacci hashing spreads near keys over the shards.


def send(
    folder: Folder, name: str, rows: pa.RecordBatch, keys: np.ndarray, n_shards: int
) -> np.ndarray:
    """Send rows with equal 64-bit `keys` to one shard, in order. Returns each shard's count."""
    shards = keys
    if n_shards > 1:
        shards = ((keys.view(np.uint64) * _SCRAMBLE >> 32) * n_shards >> 32).view(np.int64)
    return send_to(folder, name, rows, shards, n_shards)


def send_to(
    folder: Folder,
    name: str,
    rows: pa.RecordBatch,
    shards: np.ndarray,
    n_shards: int,
    durable: bool = False,
) -> np.ndarray:
    """Send each row to its int64 shard. Only what a later run resumes from need be `durable`."""
    starts = np.array([0, len(rows)])
    if n_shards > 1:
        order, starts = group_order(shards, n_shards)
        rows = rows.take(order)
    with folder.writing(name, durable) as file, pa.ipc.new_file(file, rows.schema) as writer:
        for start, stop in pairwise(starts.tolist()):
            writer.write_batch(rows.slice(start, stop - start))
    return np.diff(starts)


def receive(folder: Folder, names: Iterable[str], shard: int) -> pa.RecordBatch:
    """Read one shard's rows from the files `names`, in that order."""

    def read(name: str) -> pa.RecordBatch:
        path = folder.path(name)
        with (
            pa.OSFile(path) if folder.is_local else folder.fs.open(path, cache_type="none") as file
        ):
            return pa.ipc.open_file(file).get_batch(shard)

    # In an object store each file takes four requests, whose waits had better overlap.
    return pa.concat_batches([*(map if folder.is_local else read_ahead)(read, list(names))])

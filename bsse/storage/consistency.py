"""Checking the bucket tables and the cells against the codes, one file at a time.

Each side is reduced to a sum of hashes, which does not depend on the order of the entries.
"""

from collections.abc import Iterator

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from bsse.errors import DamagedIndexError
from bsse.io.hashing import hash_keys
from bsse.kernels.hamming import as_words
from bsse.kernels.keys import digest_entries, hash_values, make_keys
from bsse.storage.cell_files import CellReader, codes_of
from bsse.storage.files import damaged
from bsse.storage.layout import TableFile
from bsse.storage.versions import Version


def check_tables(version: Version) -> list[str]:
    """What is wrong with the tables, if anything: every row must be once in every table."""
    layout = version.manifest.tables
    # One balance for each table, and a last one for the cells. Sums wrap around.
    balances = np.zeros(layout.tables + 1, np.uint64)
    try:
        for chunk in range(version.store.n_chunks):
            codes, rows = version.store.read_codes(chunk), version.store.rows_of(chunk)
            hashes = hash_keys(version.store.read_rows(chunk, ["id"])["id"].combine_chunks())
            words = as_words(codes)
            for table, bits in enumerate(layout.keys):
                balances[[table]] += digest_entries(make_keys(words, bits), hashes).sum()
            balances[-1:] += _digest_rows(version.store.codes.slots_in(rows), hashes, codes)
        for part in layout.bucket_parts:
            for table_ids, digests in _bucket_digests(version, part):
                np.subtract.at(balances[:-1], table_ids, digests)
        for part in layout.cell_parts:
            reader = CellReader(version.folder, part, layout.cells)
            for _, entries in reader.read(reader.cells):
                hashes = hash_keys(entries["id"].combine_chunks())
                balances[-1:] -= _digest_rows(np.array(entries["row"]), hashes, codes_of(entries))
    except DamagedIndexError as error:
        return [str(error)]
    names = [f"table {table} of buckets/" for table in range(layout.tables)] + ["cells/"]
    return [f"{names[place]} does not match the codes" for place in np.flatnonzero(balances)]


def _bucket_digests(version: Version, part: TableFile) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    layout = version.manifest.tables
    last_table = last_bucket = 0
    for batch in pq.ParquetFile(pa.BufferReader(version.read(part.path))).iter_batches():
        table_ids, buckets = np.array(batch["table_id"]), np.array(batch["bucket"])
        table_steps = np.diff(table_ids, prepend=last_table)
        steps = np.where(table_steps, table_steps, np.diff(buckets, prepend=last_bucket))
        if (steps < 0).any():
            raise damaged(version.folder, part.path, "not sorted by table and bucket")
        if (buckets % layout.shards != part.shard).any() or table_ids[-1] >= layout.tables:
            raise damaged(version.folder, part.path, "holding entries that belong elsewhere")
        last_table, last_bucket = table_ids[-1], buckets[-1]
        yield table_ids, digest_entries(buckets, hash_keys(batch["id"]))


def _digest_rows(rows: np.ndarray, id_hashes: np.ndarray, codes: np.ndarray) -> np.uint64:
    code_hashes = hash_values(codes.flatten(), np.arange(len(codes) + 1) * codes.shape[1])
    return digest_entries(rows, id_hashes ^ code_hashes).sum()

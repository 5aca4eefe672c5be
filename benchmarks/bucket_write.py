"""Writing 20M bucket entries, beside DuckDB's sorted, partitioned COPY on as many cores.

DuckDB starts from the entries, ready in a table in memory. bsse starts from stored codes, so its
time also holds reading them, making the keys, checksums and Dask.
"""

import argparse
import shutil
import tempfile
from pathlib import Path

import duckdb
import numpy as np

from benchmarks.search_data import best_seconds, patch_codes, store_codes
from bsse.execution.dask_cluster import connect
from bsse.execution.dask_runner import DaskRunner
from bsse.folder import Folder
from bsse.indexing.tables import TableWriter, plan_tables
from bsse.kernels.hamming import as_words
from bsse.kernels.keys import make_keys
from bsse.settings import BuildSettings, RunSettings

ROWS, TABLES, KEY_BITS, REPEATS = 1_000_000, 20, 20, 5
COPY = """
    COPY (SELECT *, bucket % $shards AS shard FROM entries ORDER BY shard, table_id, bucket)
    TO $folder (FORMAT parquet, PARTITION_BY shard, COMPRESSION zstd)
"""


def compare(codes: np.ndarray, weights: np.ndarray, cores: int, folder: Path) -> None:
    store, work = store_codes(folder / "bsse", codes, len(weights)), Folder.at(folder / "work")
    with connect(RunSettings(workers=cores)) as client, duckdb.connect() as database:
        layout = plan_tables(
            DaskRunner(client), store, weights, BuildSettings(tables=TABLES, key_bits=KEY_BITS)
        )
        database.execute(f"SET threads = {cores}; SET enable_progress_bar = false")
        database.execute("CREATE TABLE entries (table_id INT2, bucket INT8, id INT8)")
        for table, bits in enumerate(layout.keys):
            database.register(
                "one", {"bucket": make_keys(as_words(codes), bits), "id": np.arange(ROWS)}
            )
            database.execute("INSERT INTO entries SELECT ?, bucket, id FROM one", [table])
        place = {"shards": layout.shards, "folder": str(folder / "duckdb")}
        calls = [
            lambda: TableWriter(DaskRunner(client), store, work, layout).write_buckets(),
            lambda: database.execute(COPY, place),
        ]
        seconds = []
        for _ in range(REPEATS):
            for written in ("bsse/buckets", "work", "duckdb"):  # A build starts with none of them.
                shutil.rmtree(folder / written, ignore_errors=True)
            seconds.append(best_seconds(calls, repeats=1))
        ours, theirs = np.min(seconds, axis=0)
    sizes = [
        sum(path.stat().st_size for path in (folder / name).rglob("*.parquet")) / 1e6
        for name in ("bsse/buckets", "duckdb")
    ]
    print(
        f"{cores} core(s): bsse {ours:.2f} s, {sizes[0]:.0f} MB; "
        f"DuckDB {theirs:.2f} s, {sizes[1]:.0f} MB; {theirs / ours:.1f} times its speed"
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--cache", type=Path, help="a folder to keep the learned codes in")
    parser.add_argument("--cores", type=int, nargs="+", default=[1, 2])
    arguments = parser.parse_args()
    codes, _, weights = patch_codes(arguments.cache)
    for cores in arguments.cores:
        with tempfile.TemporaryDirectory() as folder:
            compare(codes, weights, cores, Path(folder))


if __name__ == "__main__":
    main()

"""A build from a table of PostgreSQL, beside the same build from Parquet.

    .ci/postgresql python -m benchmarks.database FOLDER [--rows 2000000] [--shape columns]

The server runs on the same cores as the build. Its tables go to the database `postgres`.
"""

import argparse
import os
import shutil
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import psutil
import pyarrow as pa
import pyarrow.parquet as pq
from adbc_driver_postgresql import dbapi

from benchmarks.people import people
from benchmarks.scale_data import FILE_ROWS, WIDTH, classes
from bsse.storage.versions import open_version

SHAPES = {
    "columns": ["--label", "kind"],  # 64 columns of real
    "vector": ["--label", "kind"],  # the same numbers, as one column of pgvector
    "people": ["--method", "plain"],  # seven columns of text, and no labels
}


def parts(shape: str, n_rows: int):
    if shape == "people":
        yield from map(pa.table, people(n_rows).drop_columns("entity").to_batches(FILE_ROWS))
        return
    for start in range(0, n_rows, FILE_ROWS):
        ids = np.arange(start, min(start + FILE_ROWS, n_rows))
        features, labels = classes(np.random.default_rng([2, start]), start, len(ids))
        columns = {f"x{place}": values for place, values in enumerate(features.T.copy())}
        if shape == "vector":
            columns = {"x": pa.FixedSizeListArray.from_arrays(features.ravel(), WIDTH)}
        yield pa.table({"id": ids, "kind": labels} | columns)


def write_inputs(folder: Path, server: str, shape: str, n_rows: int) -> None:
    shutil.rmtree(folder, ignore_errors=True)
    folder.mkdir(parents=True)
    with dbapi.connect(server, autocommit=True) as connection, connection.cursor() as cursor:
        for number, part in enumerate(parts(shape, n_rows)):
            pq.write_table(part, folder / f"{number:05d}.parquet")
            cursor.adbc_ingest("benchmark", part, mode="append" if number else "replace")
        if shape == "vector":
            cursor.execute("CREATE EXTENSION IF NOT EXISTS vector")
            cursor.execute(f"ALTER TABLE benchmark ALTER x TYPE vector({WIDTH})")
        cursor.execute("VACUUM ANALYZE benchmark")
        cursor.execute("CHECKPOINT")


def build(data: str, out: Path, shape: str) -> tuple[float, float, float]:
    """Returns the command's seconds, those of its start and its reading, and its peak in MB."""
    shutil.rmtree(out, ignore_errors=True)
    command = [sys.executable, "-m", "bsse", "build", data, "--out", out, "--id", "id"]
    start, peak = time.perf_counter(), 0
    process = psutil.Popen([*command, *SHAPES[shape]], stdout=subprocess.DEVNULL)
    while process.poll() is None:
        peak = max(peak, process.memory_info().rss)
        time.sleep(0.1)
    assert process.returncode == 0
    whole, stages = time.perf_counter() - start, open_version(str(out)).manifest.seconds
    return whole, whole - sum(stages.values()) + stages["ingest"], peak / 1e6


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--rows", type=int, default=2_000_000)
    parser.add_argument("--shape", choices=SHAPES, default="columns")
    parser.add_argument("--repeats", type=int, default=2)
    asked = parser.parse_args()
    server, rows = f"{os.environ['BSSE_TEST_POSTGRESQL']}/postgres", asked.folder / "rows"
    write_inputs(rows, server, asked.shape, asked.rows)
    inputs = {"Parquet": str(rows), "PostgreSQL": f"{server}?table=benchmark"}
    runs = {name: [] for name in inputs}
    for _ in range(asked.repeats):  # In turns, so that both meet the same machine.
        for name, data in inputs.items():
            runs[name].append(build(data, asked.folder / "index", asked.shape))
    for name, measured in runs.items():
        for whole, reading, peak in measured:
            print(f"{name}: {whole:.1f} s, of which {reading:.1f} to start and read; {peak:.0f} MB")
    print(f"Ratio of the best times: {min(runs['PostgreSQL'])[0] / min(runs['Parquet'])[0]:.2f}")


if __name__ == "__main__":
    main()

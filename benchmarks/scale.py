"""How a build's time and memory grow with the rows, and shrink with the workers.

Every build is the real command on workers limited to 1 GB each.
"""

import argparse
import contextlib
import subprocess
import sys
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import psutil
import pyarrow as pa
import pyarrow.parquet as pq
import zarr

import bsse

WIDTH = 128
CHUNK_ROWS = 32_768
STAGES = ("learn", "encode", "tune", "buckets")
BOOSTPRO = ["--method=boostpro", "--projection=linear", "--scaling=standard", "--bits=96"]


@dataclass
class Measured:
    seconds: float
    stages: dict[str, float]
    driver_bytes: int


def write_input(folder: Path, n_rows: int) -> None:
    """Rows that fill 24 dimensions, labelled by the nearest of 100 points in 8 of them."""
    rng = np.random.default_rng(0)
    mixing, centres = rng.normal(size=(24, WIDTH)), rng.normal(size=(8, 100))
    centres /= np.linalg.norm(centres, axis=0)
    array = zarr.create_array(
        folder / "x.zarr", shape=(n_rows, WIDTH), chunks=(CHUNK_ROWS, WIDTH), dtype="float32"
    )
    labels = []
    for start in range(0, n_rows, CHUNK_ROWS):
        hidden = rng.normal(size=(min(CHUNK_ROWS, n_rows - start), 24))
        array[start : start + len(hidden)] = hidden @ mixing + rng.normal(size=(len(hidden), WIDTH))
        labels.append((hidden[:, :8] @ centres).argmax(axis=1))
    meta = {"sku": rng.permutation(n_rows), "kind": np.concatenate(labels)}
    pq.write_table(pa.table(meta), folder / "meta.parquet")


def build(folder: Path, workers: int, options: list[str]) -> Measured:
    out = folder / f"index-{workers}"
    command = [sys.executable, "-m", "bsse", "build", "x.zarr", "--out", str(out), *options]
    command += ["--meta", "meta.parquet", "--id", "sku", "--label", "kind"]
    command += ["--workers", str(workers), "--worker-memory", "1GB"]
    start, driver_bytes, worker_bytes = time.perf_counter(), 0, 0
    with psutil.Popen(command, cwd=folder, stdout=subprocess.DEVNULL) as driver:
        while driver.poll() is None:
            with contextlib.suppress(psutil.NoSuchProcess):
                driver_bytes = max(driver_bytes, driver.memory_info().rss)
                worker_bytes = max(
                    [worker_bytes, *(p.memory_info().rss for p in driver.children())]
                )
            time.sleep(0.1)
    seconds = time.perf_counter() - start
    if driver.returncode:
        raise SystemExit(f"the build in {folder} failed")
    manifest = bsse.open_index(out).version.manifest
    stored = sum(checksum.size for checksum in manifest.files.values())
    measured = Measured(seconds, manifest.seconds, driver_bytes)
    print(
        f"{manifest.rows:>9,} rows, {workers} worker(s): {seconds:.0f} s, "
        f"driver {driver_bytes / 1e6:.0f} MB, largest worker {worker_bytes / 1e6:.0f} MB, "
        f"index {stored / 1e6:.0f} MB in {manifest.tables.tables} tables\n  {manifest.seconds}",
        flush=True,
    )
    return measured


def compare(one: Measured, two: Measured) -> None:
    for stages in [*zip(STAGES), STAGES[1:], STAGES]:
        alone, together = (sum(run.stages[name] for name in stages) for run in (one, two))
        print(f"  two workers against one, {' + '.join(stages)}: {alone / together:.2f} times")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, epilog="Other options go to the builds.")
    parser.add_argument("--rows", type=int, default=200_000, help="of the smaller build")
    arguments, options = parser.parse_known_args()
    with tempfile.TemporaryDirectory() as scratch:
        few, many = Path(scratch, "few"), Path(scratch, "many")
        write_input(few, arguments.rows)
        write_input(many, 10 * arguments.rows)
        small, large = build(few, 2, options), build(many, 2, options)
        print(f"ten times the rows: {large.seconds / small.seconds:.2f} times the time")
        print(f"  and {large.driver_bytes / small.driver_bytes:.2f} times the driver's peak memory")
        compare(build(many, 1, options), large)
        print("with BoostPro, whose rounds are distributed:")
        compare(build(few, 1, BOOSTPRO), build(few, 2, BOOSTPRO))


if __name__ == "__main__":
    main()

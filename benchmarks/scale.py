"""How a build and a join grow with the rows, and shrink with the workers. The rows are synthetic.

Every build and join is the real command with default settings, on workers of 2 GB each.
"""

import argparse
import contextlib
import shutil
import socket
import subprocess
import sys
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path

import duckdb
import numpy as np
import psutil
import pyarrow.parquet as pq

import bsse
from benchmarks.scale_data import WIDTH, twos, write_input
from benchmarks.search_data import best_seconds
from bsse.execution.dask_cluster import connect
from bsse.execution.dask_runner import DaskRunner
from bsse.folder import Folder
from bsse.ingest.infer_schema import TrainingRows
from bsse.io.inputs import Input
from bsse.settings import RunSettings
from bsse.staging.staged_input import Ingest

PARTS = ("builds", "reading", "joins", "cluster")
FORMS = ("csv", "parquet", "zarr")
MEMORY = "2GB"
_CHECKED_ROWS = 10_000


@dataclass
class Measured:
    seconds: float = 0.0
    driver_cpu: float = 0.0
    driver_bytes: int = 0
    worker_bytes: int = 0

    def __str__(self) -> str:
        return (
            f"{self.seconds:.1f} s; driver {self.driver_cpu:.1f} CPU s and "
            f"{self.driver_bytes / 1e6:.0f} MB; largest worker {self.worker_bytes / 1e6:.0f} MB"
        )


def measure(arguments: list, workers: int | list[psutil.Popen]) -> Measured:
    """`workers` is a number of local ones, or processes that were started on their own."""
    local = isinstance(workers, int)
    options = ["--workers", workers] * local + ["--worker-memory", MEMORY] * (
        local and arguments[0] != "join"
    )
    command = [sys.executable, "-m", "bsse", *map(str, arguments + options)]
    found, start = Measured(), time.perf_counter()
    with psutil.Popen(command, stdout=subprocess.DEVNULL) as driver:
        while driver.poll() is None:
            with contextlib.suppress(psutil.NoSuchProcess):
                found.driver_cpu = sum(driver.cpu_times()[:2])
                found.driver_bytes = max(found.driver_bytes, driver.memory_info().rss)
                others = [
                    p for parent in ([driver] if local else workers) for p in parent.children()
                ]
                found.worker_bytes = max(
                    [found.worker_bytes, *(p.memory_info().rss for p in others)]
                )
            with contextlib.suppress(psutil.TimeoutExpired):
                driver.wait(0.25)  # Looking more often would take time from the workers.
    found.seconds = time.perf_counter() - start
    if driver.returncode:
        raise SystemExit(f"{' '.join(command)} failed")
    return found


def build(data: list[str], out: Path, workers, *options: str) -> tuple[Measured, bytes]:
    shutil.rmtree(out, ignore_errors=True)
    found = measure(["build", *data, "--out", out, *options], workers)
    version = bsse.open_index(out).version
    about = version.manifest
    stored = sum(checksum.size for checksum in about.files.values())
    count = workers if isinstance(workers, int) else len(workers)
    print(f"{about.rows:>10,} rows, {count} worker(s): {found}; index {stored / 1e6:.0f} MB")
    print(f"  {about.seconds}", flush=True)
    codes = (mark.sha256 for name, mark in sorted(about.files.items()) if name.startswith("codes"))
    return found, "".join(codes).encode()


def builds(folder: Path, n_rows: int, forms: list[str]) -> None:
    for form in forms:
        print(f"\nBuilds from {form}")
        few, many = (write_input(folder / f"{form}-{n}", n, form) for n in (n_rows, 10 * n_rows))
        small, _ = build(few, folder / "index", 2)
        (large, codes), (alone, codes_alone) = (build(many, folder / "index", n) for n in (2, 1))
        growth = (f"{name} {value / vars(small)[name]:.2f}" for name, value in vars(large).items())
        print(f"Ten times the rows, as a ratio: {', '.join(growth)}")
        same = "the same" if codes == codes_alone else "OTHER"
        print(f"Two workers: {alone.seconds / large.seconds:.2f} times as fast, {same} codes")


def reading(folder: Path, n_rows: int, forms: list[str]) -> None:
    """Both parse every cell and keep it: DuckDB in memory, and bsse in files, with profiles."""
    with connect(RunSettings(workers=2)) as client:
        for form in (form for form in forms if form != "zarr"):
            path = write_input(folder / f"{form}-{10 * n_rows}", 10 * n_rows, form)[0]

            def ours(path=path):
                with tempfile.TemporaryDirectory(dir=folder) as work:
                    rows = TrainingRows(Input(path), id="sku", label="kind")
                    Ingest(Folder(work), lambda: DaskRunner(client)).stage(rows)

            def theirs(path=path, form=form):
                with duckdb.connect(config={"threads": 2}) as database:
                    database.execute("SET enable_progress_bar = false")
                    database.execute(f"CREATE TABLE t AS FROM read_{form}(?)", [f"{path}/*.{form}"])

            mine, duck = best_seconds([ours, theirs], 3)
            print(f"\nReading {form}: {mine:.1f} s, DuckDB {duck:.1f} s: {mine / duck:.2f} times")


def joins(folder: Path, n_rows: int) -> None:
    print("\nJoins of rows that come in twos")
    seconds = []
    for count in (5 * n_rows, 50 * n_rows):
        data = write_input(folder / f"twos-{count}", count, "zarr", twos)
        out, pairs = folder / f"twos-index-{count}", folder / "pairs"
        measure(["build", *data, "--out", out], 2)
        found = measure(["join", out, "-o", pairs], 2)
        seconds.append(found.seconds)
        print(
            f"{count:>10,} rows: {found}; {_found_share(bsse.open_index(out), pairs)}", flush=True
        )
    print(f"Ten times the rows: {seconds[1] / seconds[0]:.1f} times as long")


def _found_share(index, pairs: Path) -> str:
    """Of the pairs that an exact scan finds for some random rows."""
    version = index.version
    n_rows, radius = version.manifest.rows, version.aspect.calibration.radius
    codes, ids = (
        version.store.codes.read_rows(0, n_rows),
        np.array(version.store.read_ids(range(n_rows))),
    )
    asked = np.random.default_rng(1).choice(n_rows, _CHECKED_ROWS, replace=False)
    scan = bsse.CodeIndex(codes, version.aspect.embedding.weights)
    starts, _, partners = scan.search_radius(codes[asked], radius, threads=2)
    ends = np.sort([np.repeat(asked, np.diff(starts)), partners], axis=0)
    left, right = ids[ends[:, ends[0] != ends[1]]]
    table = pq.read_table(pairs)
    written = np.array(table["left_id"]) * n_rows + np.array(table["right_id"])
    share = np.isin(left * n_rows + right, written).mean()
    return f"{len(table):,} pairs within {radius:.3g}, {share:.1%} of {len(left):,} checked"


def cluster(folder: Path, n_rows: int) -> None:
    print("\nA build from Parquet, on a scheduler and workers started as separate commands")
    data = write_input(folder / f"parquet-{100 * n_rows}", 100 * n_rows, "parquet")
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    address, dask = f"tcp://127.0.0.1:{port}", str(Path(sys.executable).with_name("dask"))
    local = ["--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0"]
    worker = ["worker", address, "--nthreads", "1", "--memory-limit", MEMORY]
    commands = ["scheduler", "--port", str(port)], worker, worker
    processes = [psutil.Popen([dask, *own, *local], stderr=subprocess.DEVNULL) for own in commands]
    try:
        build(data, folder / "index", processes[1:], "--scheduler", address)
    finally:
        for process in reversed(processes):
            process.terminate()
            process.wait()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=200_000, help="of the smallest build")
    parser.add_argument("--only", nargs="+", choices=PARTS, default=PARTS)
    parser.add_argument("--formats", nargs="+", choices=FORMS, default=["csv"])
    parser.add_argument("--folder", type=Path, help="keeps the inputs between runs; needs 25 GB")
    options = parser.parse_args()
    print(f"The rows are synthetic, with {WIDTH} features.")
    with tempfile.TemporaryDirectory() as scratch:
        folder = (options.folder or Path(scratch)).absolute()
        for part in (builds, reading):
            if part.__name__ in options.only:
                part(folder, options.rows, options.formats)
        for part in (joins, cluster):
            if part.__name__ in options.only:
                part(folder, options.rows)


if __name__ == "__main__":
    main()

"""Seeded SIGKILLs of the driver and of workers, in every stage of each command that writes.

Each series rebuilds a published index, appends, replaces, deletes and erases, with one kill in
each stage. After a driver's death the published version must verify, and the command is run
again. The end must equal an undisturbed run, in codes and in bucket entries. With `--s3`, the
index is on an S3 server that keeps dropping out.
"""

import argparse
import contextlib
import random
import subprocess
import sys
import tempfile
import time
from collections import Counter
from pathlib import Path

import duckdb
import numpy as np
import psutil
import pyarrow as pa
import pyarrow.parquet as pq

import bsse
from benchmarks.s3_server import s3_server
from bsse.folder import Folder
from bsse.storage.verify import verify

ROWS, NEW_ROWS, WIDTH = 24_000, 10_000, 256
BUILD = "build old.parquet --id sku --label kind --bits 48 --scaling standard --projection linear"
CHANGES = (
    "append {out} new.parquet",
    "append {out} changed.parquet --replace",
    "delete {out} deleted.parquet",
    "delete {out} erased.parquet --erase",
)
METHODS = ("boostpro", "joint")


def write_input(folder: Path) -> None:
    rng = np.random.default_rng(0)
    kinds = rng.integers(0, 300, ROWS + NEW_ROWS)
    features = rng.normal(size=(300, WIDTH))[kinds] + rng.normal(0, 2, (len(kinds), WIDTH))
    column = pa.FixedSizeListArray.from_arrays(features.astype(np.float32).ravel(), WIDTH)
    table = pa.table({"sku": rng.permutation(len(kinds)), "kind": kinds, "x": column})
    pq.write_table(table[:ROWS], folder / "old.parquet")
    pq.write_table(table[ROWS:], folder / "new.parquet")
    changed = table[::40].set_column(0, "sku", table[7::40]["sku"])
    for name, rows in (("changed", changed), ("deleted", table[1::50]), ("erased", table[1::25])):
        pq.write_table(rows, folder / f"{name}.parquet")


def contents(out: Path) -> tuple:
    """Every row's id and code, and a digest of every bucket entry, read without bsse."""
    version = out / "versions" / (out / "CURRENT").read_text()
    rows = duckdb.execute(
        "SELECT row, id, code FROM read_parquet(?) ORDER BY row", [f"{version}/rows/*.parquet"]
    ).fetchall()
    entries = duckdb.execute(
        "SELECT count(*), sum(hash(table_id, bucket, id)) FROM read_parquet(?)",
        [f"{version}/buckets/*/*.parquet"],
    ).fetchone()
    return rows, entries


def copy(source: Folder, target: Folder) -> Folder:
    for name in source.files():
        target.write(name, source.read(name))
    return target


def published(out: Folder) -> str:
    version = bsse.open_index(out.url).version
    if problems := verify(version):
        raise SystemExit(f"the published index is damaged: {problems}")
    return version.manifest.version


def start(command: str, folder: Path) -> psutil.Popen:
    arguments = [sys.executable, "-m", "bsse", *command.split(), "--workers", "2"]
    streams = {"stdout": subprocess.DEVNULL, "stderr": subprocess.PIPE}
    return psutil.Popen(arguments, cwd=folder, text=True, **streams)


def run_calmly(command: str, folder: Path) -> dict[str, float]:
    """Run to the end, and return how long each stage took."""
    with start(command, folder) as driver:
        marks = [(line, time.perf_counter()) for line in driver.stderr if line.endswith("...\n")]
    if driver.returncode:
        raise SystemExit(f"`{command}` failed")
    ends = [mark for _, mark in marks[1:]] + [time.perf_counter()]
    return {line.split()[0]: end - mark for (line, mark), end in zip(marks, ends, strict=True)}


def kill(driver: psutil.Popen, victim: str, rng: random.Random) -> str | None:
    """Kill the victim, or the driver if no worker runs yet. Returns who was killed."""
    with contextlib.suppress(psutil.NoSuchProcess):
        workers = [child for child in driver.children() if "spawn_main" in str(child.cmdline())]
        if driver.poll() is None:
            target = rng.choice(workers) if victim == "worker" and workers else driver
            target.kill()
            return "driver" if target is driver else "worker"
    return None


def run_with_kills(
    command: str,
    folder: Path,
    out: Folder,
    stages: dict[str, float],
    victims: list[str],
    rng: random.Random,
) -> list[tuple[str, str]]:
    before, kills = published(out), []
    waiting = {stage: victims[place % len(victims)] for place, stage in enumerate(stages)}
    ended = False
    while published(out) == before or ("--erase" in command and not ended):
        with start(command.format(out=out.url), folder) as driver:
            said = []
            for line in driver.stderr:
                said.append(line)
                stage = line.removesuffix(" ...\n")
                if stage in waiting:
                    time.sleep(rng.uniform(0, 0.9 * stages[stage]))
                    killed = kill(driver, waiting.pop(stage), rng)
                    kills += [(stage, killed)] if killed else []
                    if killed == "driver":
                        break
        ended = driver.returncode == 0
        if driver.returncode not in (0, -9):
            raise SystemExit(f"`{command}` failed after {kills}:\n{''.join(said)}")
    return kills


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--kills", type=int, default=30, help="at least this many")
    parser.add_argument("--s3", action="store_true")
    arguments = parser.parse_args()
    rng, kills = random.Random(arguments.seed), []
    store = s3_server(arguments.seed) if arguments.s3 else contextlib.nullcontext()
    with tempfile.TemporaryDirectory() as scratch, store as server:
        folder = Path(scratch)
        write_input(folder)
        calm = {}
        for method in METHODS:
            commands = [f"{BUILD} --method {method} --force --out {{out}}", *CHANGES]
            timings = [run_calmly(command.format(out=method), folder) for command in commands]
            calm[method] = list(zip(commands, timings, strict=True)), contents(folder / method)
        series = 0
        while len(kills) < arguments.kills:
            method, other = METHODS[series // 2 % 2], METHODS[1 - series // 2 % 2]
            victims = ["driver", "worker"] if series % 2 else ["worker", "driver"]
            place = Folder.at("s3://bucket" if server else folder) / f"series-{series}"
            out = copy(Folder.at(folder / other), place)
            steps, expected = calm[method]
            for command, stages in steps:
                kills += run_with_kills(command, folder, out, stages, victims, rng)
            if len((out / "versions").names()) > 1 or (out / ".bsse/work").files():
                raise SystemExit(f"series {series} left erased rows behind, after {kills}")
            if contents(Path(copy(out, Folder.at(folder / f"end-{series}")).url)) != expected:
                raise SystemExit(f"series {series} lost a row or changed a code, after {kills}")
            print(f"series {series} ({method}) equals the calm run; {len(kills)} kills", flush=True)
            series += 1
    outages = server.outages if server else 0
    print(f"{len(kills)} kills and {outages} outages; no lost row, changed code or damaged index")
    for (stage, victim), count in sorted(Counter(kills).items()):
        print(f"  {stage:8} {victim:7} {count}")


if __name__ == "__main__":
    main()

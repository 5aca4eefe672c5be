"""Seeded SIGKILLs of the driver and of workers, in every stage of each command that writes.

A series of `rows` rebuilds a published index, appends, replaces, deletes and erases. One of
`records` resolves, changes rows, resolves again, dedupes and links. There is one kill in each
stage. After a driver's death the published version must verify, any result must be whole, and the
command is run again. The end must equal an undisturbed run. With `--s3`, the index is on an S3
server that keeps dropping out.
"""

import argparse
import contextlib
import random
import shutil
import subprocess
import sys
import tempfile
import time
from collections import Counter
from collections.abc import Callable, Iterator
from itertools import count
from pathlib import Path

import duckdb
import numpy as np
import psutil
import pyarrow as pa
import pyarrow.parquet as pq

import bsse
from benchmarks.people import customers
from benchmarks.s3_server import unreliable_s3_server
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

PEOPLE, NEW_PEOPLE = 2500, 200
MATCHING = (
    "resolve {out}",
    "append {out} arrivals.parquet --replace",
    "delete {out} leavers.parquet",
    "resolve {out} --pairs decisions.parquet",
    "dedupe {out} -o results/clusters.parquet --merged results/merged.parquet",
    "link {out} arrivals.parquet -o results/links.parquet",
)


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


def write_records(folder: Path) -> None:
    rows = customers(PEOPLE + NEW_PEOPLE)
    rows[:PEOPLE].to_parquet(folder / "people.parquet")
    rows[PEOPLE - 50 :].assign(email=None).to_parquet(folder / "arrivals.parquet")
    rows[:PEOPLE:60].to_parquet(folder / "leavers.parquet")
    decisions = {"left": ["c1", "c3"], "right": ["c2", "c4"], "similar": [True, False]}
    pq.write_table(pa.table(decisions), folder / "decisions.parquet")


def results(folder: Path) -> dict[str, pa.Table]:
    return {path.name: pq.read_table(path) for path in folder.glob("results/*.parquet")}


def entities(out: Folder, folder: Path) -> tuple[pa.Table, pa.Table]:
    """The rows' entities, and their changes without the versions' names."""
    rows = bsse.open_index(out.url).entities(changes=folder / "changes.parquet")
    return rows, pq.read_table(folder / "changes.parquet").drop_columns("version")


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
    check: Callable[[], None] = lambda: None,
) -> list[tuple[str, str]]:
    """Run the command until it has done its work. `check` is called after each run."""
    before, kills = published(out), []
    waiting = {stage: victims[place % len(victims)] for place, stage in enumerate(stages)}
    ended, publishes = False, " -o " not in command
    must_end = "--erase" in command or not publishes
    while (published(out) == before and publishes) or (must_end and not ended):
        with start(command.format(out=out.url), folder) as driver:
            said = []
            for line in driver.stderr:
                said.append(line)
                stage = line.removesuffix(" ...\n")
                if stage in waiting:
                    time.sleep(rng.uniform(0, 0.9 * stages[stage]))
                    killed = kill(driver, waiting.pop(stage), rng)
                    kills += [(f"{command.split()[0]}: {stage}", killed)] if killed else []
                    if killed == "driver":
                        break
        ended = driver.returncode == 0
        if driver.returncode not in (0, -9):
            raise SystemExit(f"`{command}` failed after {kills}:\n{''.join(said)}")
        check()
    return kills


def series_of_rows(folder: Path, home: Folder, rng: random.Random) -> Iterator[list]:
    """Yield the kills of each series."""
    write_input(folder)
    calm = {}
    for method in METHODS:
        commands = [f"{BUILD} --method {method} --force --out {{out}}", *CHANGES]
        timings = [run_calmly(command.format(out=method), folder) for command in commands]
        calm[method] = list(zip(commands, timings, strict=True)), contents(folder / method)
    for series in count():
        method, other = METHODS[series // 2 % 2], METHODS[1 - series // 2 % 2]
        out, kills = copy(Folder.at(folder / other), home / f"rows-{series}"), []
        steps, expected = calm[method]
        for command, stages in steps:
            kills += run_with_kills(command, folder, out, stages, victims_of(series), rng)
        if len((out / "versions").names()) > 1 or (out / ".bsse/work").files():
            raise SystemExit(f"series {series} left erased rows behind, after {kills}")
        if contents(Path(copy(out, Folder.at(folder / f"end-{series}")).url)) != expected:
            raise SystemExit(f"series {series} lost a row or changed a code, after {kills}")
        yield kills


def series_of_records(folder: Path, home: Folder, rng: random.Random) -> Iterator[list]:
    write_records(folder)
    run_calmly("build people.parquet --out built --id id --label account", folder)
    calm = copy(built := Folder.at(folder / "built"), Folder.at(folder / "calm"))
    timings = [run_calmly(command.format(out=calm.url), folder) for command in MATCHING]
    expected = results(folder)

    def check() -> None:
        if any(table != expected[name] for name, table in results(folder).items()):
            raise SystemExit("a result is not that of the calm run")

    for series in count():
        shutil.rmtree(folder / "results")
        out, kills = copy(built, home / f"records-{series}"), []
        for command, stages in zip(MATCHING, timings, strict=True):
            kills += run_with_kills(command, folder, out, stages, victims_of(series), rng, check)
        if results(folder) != expected or entities(out, folder) != entities(calm, folder):
            raise SystemExit(f"series {series} lost a result or changed an entity, after {kills}")
        if (out / ".bsse/matching").files():
            raise SystemExit(f"series {series} left copies of rows behind, after {kills}")
        yield kills


def victims_of(series: int) -> list[str]:
    return ["driver", "worker"] if series % 2 else ["worker", "driver"]


def main() -> None:
    kinds = {"rows": series_of_rows, "records": series_of_records}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--kills", type=int, default=30, help="at least this many, of each kind")
    parser.add_argument("--only", choices=kinds)
    parser.add_argument("--s3", action="store_true")
    arguments = parser.parse_args()
    rng, kills = random.Random(arguments.seed), []
    store = unreliable_s3_server(arguments.seed) if arguments.s3 else contextlib.nullcontext()
    with tempfile.TemporaryDirectory() as scratch, store as server:
        home = Folder.at("s3://bucket" if server else scratch)
        for kind in [arguments.only] if arguments.only else kinds:
            enough = len(kills) + arguments.kills
            for more in kinds[kind](Path(scratch), home, rng):
                kills += more
                print(f"a series of {kind} equals the calm run; {len(kills)} kills", flush=True)
                if len(kills) >= enough:
                    break
    outages = server.outages if server else 0
    print(f"{len(kills)} kills and {outages} outages; no lost row, changed code or damaged index")
    for (stage, victim), n_kills in sorted(Counter(kills).items()):
        print(f"  {stage:20} {victim:7} {n_kills}")


if __name__ == "__main__":
    main()

"""`bsse api` under load, and the time from a start to the first answer.

    python -m benchmarks.api [--index DIR] [--kind numbers|people] [--only rate batch ...]

It needs `wrk`. If DIR holds no index, one of `--rows` generated rows is built there. An existing
index is never changed: `swaps` publishes in a copy, whose files are hard links where they can be.
"""

import argparse
import contextlib
import json
import logging
import os
import re
import shutil
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import httpx
import numpy as np
import psutil
import pyarrow as pa
import pyarrow.csv

import bsse
from benchmarks.people import people
from benchmarks.scale_data import classes
from bsse.storage.row_keys import INDEX
from bsse.storage.stored_tables import StoredTables

PARTS = "rate", "batch", "memory", "swaps", "start"
QUERIES, CONNECTIONS, TURNS = 2000, 8, 5
MATCHED_IN_A_BATCH = 200
SCRIPT = """
local requests, turn = {}, 0
function init(args)
  for body in io.lines(args[1]) do
    requests[#requests + 1] = wrk.format("POST", nil, {["Content-Type"] = "application/json"}, body)
  end
end
function request()
  turn = turn % #requests + 1
  return requests[turn]
end
"""
FIGURES = """
function done(summary, latency)
  local e = summary.errors
  print("FIGURES", summary.requests, summary.duration, latency:percentile(50),
    latency:percentile(99), e.connect + e.read + e.write + e.status + e.timeout)
end
"""


class Load(NamedTuple):
    requests: int
    per_second: float
    median_ms: float
    slow_ms: float  # The 99th percentile.
    failed: int


class Subject:
    """An index, and queries for it: stored rows, with a little noise in their numbers."""

    def __init__(self, path: Path, work: Path, seconds: int, workers: int) -> None:
        self.path, self.work, self.seconds, self.workers = path, work, seconds, workers
        self.index = bsse.open_index(path)
        self.verbs = ["search", "match"] if self.index.version.schema.records else ["search"]
        self.rows = queries_for(self.index)
        lines = (json.dumps({"queries": [row]}) for row in self.rows)
        (work / "bodies").write_text("\n".join(lines))
        (work / "post.lua").write_text(SCRIPT + FIGURES)
        (work / "get.lua").write_text(FIGURES)

    def wrk(self, url: str, route: str, connections: int, seconds: int) -> subprocess.Popen:
        script = self.work / ("get.lua" if route == "healthz" else "post.lua")
        options = ["-t1", f"-c{connections}", f"-d{seconds}s", "--timeout", "60s", "-s", script]
        command = ["wrk", *options, f"{url}/{route}", "--", self.work / "bodies"]
        return subprocess.Popen(command, stdout=subprocess.PIPE, text=True)

    def load(self, url: str, route: str, connections: int = CONNECTIONS) -> Load:
        return finish(self.wrk(url, route, connections, self.seconds))


def finish(wrk: subprocess.Popen) -> Load:
    figures = re.search(r"FIGURES(.*)", wrk.communicate()[0])[1]
    requests, microseconds, median, slow, failed = map(float, figures.split())
    return Load(int(requests), 1e6 * requests / microseconds, median / 1e3, slow / 1e3, int(failed))


def queries_for(index) -> list[dict]:
    version, rng = index.version, np.random.default_rng(0)
    schema, tables = version.schema, StoredTables(version)
    keys = tables.sample(INDEX, QUERIES, rng)
    if schema.sketch:
        return pa.table(tables.shown(keys)).to_pylist()
    if version.features:
        features = tables.features(keys).astype(np.float64)
        features += 0.1 * features.std(axis=0) * rng.standard_normal(features.shape)
    else:  # The index stores no features, so take it for one of `scale_data`'s.
        features = classes(rng, 0, QUERIES)[0][:, : schema.width].astype(np.float64)
    if any(column.kind not in ("number", "list") for column in schema.columns):
        sys.exit("this benchmark takes an index of numbers, of vectors or of text")
    parts = np.split(features.round(4), np.cumsum([c.width for c in schema.columns])[:-1], axis=1)
    cells = [p.tolist() if p.shape[1] > 1 else p.ravel().tolist() for p in parts]
    return pa.table(cells, [column.name for column in schema.columns]).to_pylist()


@contextlib.contextmanager
def server(index: Path, workers: int = 1) -> Iterator[tuple[str, psutil.Popen]]:
    command = [sys.executable, "-m", "bsse", "api", index, "--port", "0", "--workers", str(workers)]
    with psutil.Popen(command, stderr=subprocess.PIPE, text=True) as process:
        try:
            url = re.search(r"http://\S+", process.stderr.readline())[0]
            threading.Thread(target=process.stderr.read, daemon=True).start()
            yield url, process
        finally:
            process.terminate()
            process.wait()


def wait_for(url: str, version: str | None = None) -> None:
    with httpx.Client(timeout=600) as client:
        while (health := client.get(f"{url}/healthz").json())["status"] != "ok" or (
            version not in (None, health["version"])
        ):
            assert "problem" not in health, health
            time.sleep(0.1)


def megabytes(process: psutil.Process) -> float:
    """The memory of a process and its workers. A shared page counts once, and no mapped file."""
    maps = (Path(f"/proc/{p.pid}/smaps_rollup").read_text() for p in (process, *process.children()))
    return sum(int(size) for one in maps for size in re.findall(r"Pss_Anon: +(\d+)", one)) / 1e3


def rate(subject: Subject) -> None:
    with server(subject.path, subject.workers) as (url, _):
        wait_for(url)
        print(f"Route | Requests a second, {CONNECTIONS} connections | Of /healthz", end=" | ")
        print("Median, ms, 1 connection | 99th percentile, ms")
        empty = None
        for route in ("healthz", *subject.verbs):
            busy, alone = subject.load(url, route), subject.load(url, route, 1)
            assert not busy.failed and not alone.failed, (route, busy, alone)
            empty = empty or busy.per_second
            figures = f"{busy.per_second / empty:.2f} | {alone.median_ms:.2f} | {alone.slow_ms:.2f}"
            print(f"/{route} | {busy.per_second:,.0f} | {figures}", flush=True)


def batch(subject: Subject) -> None:
    """Over HTTP, the time runs from sending a ready body to having the answer's last byte."""
    with server(subject.path) as (url, _), httpx.Client(timeout=600) as client:
        wait_for(url)
        print("A batch | Over HTTP, ms | In Python, from the same dicts | From an Arrow table")
        for verb in subject.verbs:
            rows = subject.rows[: MATCHED_IN_A_BATCH if verb == "match" else None]
            body, table = json.dumps({"queries": rows}).encode(), pa.Table.from_pylist(rows)
            ask, times = getattr(subject.index, verb), []
            for _ in range(1 + 2 * TURNS):
                marks = [time.perf_counter()]
                client.post(f"{url}/{verb}", content=body).raise_for_status()
                for queries in (rows, table):
                    marks.append(time.perf_counter())
                    ask(queries)
                times.append(np.diff([*marks, time.perf_counter()]))
            http, *python = 1e3 * np.median(times[1:], axis=0)
            ratios = " | ".join(f"{ms:.0f}, so {http / ms:.2f} times" for ms in python)
            print(f"{verb} of {len(rows):,} | {http:.0f} | {ratios}", flush=True)


def memory(subject: Subject, n_requests: int) -> None:
    with server(subject.path, subject.workers) as (url, process):
        wait_for(url)
        done, sizes = 0, []
        while done < n_requests:
            done += sum(subject.load(url, verb).requests for verb in subject.verbs)
            sizes.append(f"{megabytes(process):.0f} after {done:,}")
        print(f"MB, by the requests so far: {'; '.join(sizes)}", flush=True)


def swaps(subject: Subject, n_swaps: int) -> None:
    """`CURRENT` goes to and fro between two versions, as by `bsse rollback`."""
    copy, old = subject.work / "copy", subject.index.version.manifest.version
    shutil.copytree(subject.path / "versions" / old, copy / "versions" / old, copy_function=link)
    (copy / "CURRENT").write_text(old)
    one_id = next(subject.index.version.store.ids())[0].as_py()
    new = bsse.delete(copy, [one_id]).version.manifest.version
    with server(copy, subject.workers) as (url, process):
        wait_for(url)
        wrk, sizes = subject.wrk(url, subject.verbs[-1], CONNECTIONS, 86_400), []
        start = time.perf_counter()
        for swap in range(n_swaps):
            (copy / "next").write_text(wanted := (old, new)[swap % 2])
            (copy / "next").replace(copy / "CURRENT")
            wait_for(url, wanted)
            time.sleep(2)
            sizes.append(megabytes(process))
        seconds = (time.perf_counter() - start) / n_swaps - 2
        wrk.send_signal(2)  # wrk reports when it is interrupted.
        load = finish(wrk)
    print(
        f"{n_swaps} swaps, of {seconds:.1f} s each: {load.failed} of {load.requests:,} requests "
        f"failed; 99th percentile {load.slow_ms:.0f} ms; MB after each: "
        + " ".join(f"{size:.0f}" for size in sizes),
        flush=True,
    )


def link(source: str, target: str) -> None:
    try:
        os.link(source, target)
    except OSError:
        shutil.copyfile(source, target)


def start(subject: Subject, beside: Path | None) -> None:
    """`beside` is a checkout of another release, whose kernels are compiled in its first turn."""
    query, row = subject.work / "query.csv", subject.rows[0]
    if any(isinstance(cell, list) for cell in row.values()):
        np.save(query := query.with_suffix(".npy"), np.hstack([*row.values()])[None])
    else:
        pyarrow.csv.write_csv(pa.Table.from_pylist([row]), query)
    print("A first answer | Seconds | CPU seconds | Peak MB")
    for verb in subject.verbs:
        code = f"import bsse; bsse.open_index({str(subject.path)!r}).{verb}({row!r})"
        ways = {f"bsse {verb}": ["-m", "bsse", verb, subject.path, query], f".{verb}": ["-c", code]}
        for name, arguments in ways.items():
            checkouts = {"": Path.cwd()} | ({f", in {beside}": beside} if beside else {})
            runs = [[run(arguments, at) for at in checkouts.values()] for _ in range(1 + TURNS)]
            for where, figures in zip(checkouts, np.median(runs[1:], axis=0), strict=True):
                print(f"{name}{where} | {figures[0]:.2f} | {figures[1]:.2f} | {figures[2]:.0f}")
        runs = []
        for _ in range(TURNS):
            with httpx.Client(timeout=600) as client:
                began = time.perf_counter()
                with server(subject.path) as (url, process):
                    client.post(f"{url}/{verb}", json={"queries": [row]}).raise_for_status()
                    cpu, size = sum(process.cpu_times()[:2]), process.memory_info().rss / 1e6
                    runs.append((time.perf_counter() - began, cpu, size))
        print("bsse api, /{} | {:.2f} | {:.2f} | {:.0f}".format(verb, *np.median(runs, axis=0)))


def run(arguments: list, checkout: Path) -> tuple[float, float, float]:
    """The peak is polled, since the kernel's own count would include this process's memory."""
    began, peak = time.perf_counter(), 0
    quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
    environment = os.environ | {"PYTHONPATH": str(checkout)}
    process = psutil.Popen([sys.executable, *arguments], cwd=checkout, env=environment, **quiet)
    while not (ended := os.wait4(process.pid, os.WNOHANG))[0]:
        peak = max(peak, process.memory_info().rss)
        time.sleep(0.005)
    assert ended[1] == 0, arguments
    return time.perf_counter() - began, ended[2].ru_utime + ended[2].ru_stime, peak / 1e6


def build(path: Path, kind: str, n_rows: int) -> None:
    if kind == "people":
        bsse.build(people(n_rows).drop_columns("entity"), path, id="id", method="plain")
        return
    features, labels = classes(np.random.default_rng(0), 0, n_rows)
    columns = {f"x{n}": features[:, n].copy() for n in range(32)}
    bsse.build(pa.table(columns | {"kind": labels}), path, label="kind")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--index", type=Path, help="an index, or where to keep a new one")
    parser.add_argument("--kind", choices=["numbers", "people"], default="numbers")
    parser.add_argument("--rows", type=int, default=1_000_000, help="of a new index")
    parser.add_argument("--only", nargs="+", choices=PARTS, default=PARTS)
    parser.add_argument("--seconds", type=int, default=10, help="of each run of wrk")
    parser.add_argument("--requests", type=int, default=360_000, help="an hour's, at 100 a second")
    parser.add_argument("--swaps", type=int, default=20)
    parser.add_argument("--workers", type=int, default=1)
    parser.add_argument("--beside", type=Path, help="another checkout, for `start` to time too")
    options = parser.parse_args()
    logging.getLogger("bsse").setLevel(logging.ERROR)
    with tempfile.TemporaryDirectory() as scratch:
        path = (options.index or Path(scratch, "index")).absolute()
        if not (path / "CURRENT").exists():
            build(path, options.kind, options.rows)
        subject = Subject(path, Path(scratch), options.seconds, options.workers)
        print(subject.index, flush=True)
        more = {"memory": [options.requests], "swaps": [options.swaps], "start": [options.beside]}
        for part in options.only:
            globals()[part](subject, *more.get(part, ()))


if __name__ == "__main__":
    main()

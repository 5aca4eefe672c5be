"""Stored entities: what increments lose against a full run, and what they save.

    python -m benchmarks.entities quality DATA/historical-50k FOLDER
    python -m benchmarks.entities speed FOLDER [--rows 1000000]

`speed` builds FOLDER/index unless it is there, and leaves that index as it found it.
"""

import argparse
import os
import shutil
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pandas as pd
import psutil

import bsse
from benchmarks.matching_data import known_entities, pairwise, read
from benchmarks.people import COLUMNS, Population, customers

INCREMENTS = 20
CHANGED = {"added": 400, "replaced": 300, "deleted": 300}


def entities_of(index) -> pd.Series:
    return index.entities().to_pandas().astype({"id": str}).set_index("id").entity


def quality(data: Path, folder: Path, seed: int) -> None:
    """Half of the rows are there at first. The others arrive in turn, and some of each leave."""
    rows, rng = read(data, "rows"), np.random.default_rng(seed)
    truth, known = rows.set_index("id").entity, known_entities(rows.entity, seed)
    unseen = rows.id[~known]
    rows = rows.assign(entity=rows.entity.where(known)).sample(frac=1, random_state=seed)
    out, options = folder / "quality", {"id": "id", "label": "entity"}
    shutil.rmtree(out, ignore_errors=True)

    def f1(found: pd.Series) -> float:
        ids = found.index.intersection(unseen)
        return pairwise(truth[ids], found[ids])[0]

    half = len(rows) // 2
    bsse.build(rows[:half], out, **options)
    found = entities_of(bsse.resolve(out))
    for places in np.array_split(np.arange(half, len(rows)), INCREMENTS):
        bsse.append(out, rows.iloc[places])
        bsse.delete(out, rng.choice(found.index, len(places) // 10, replace=False).tolist())
        found = entities_of(bsse.resolve(out))
    full = entities_of(bsse.resolve(out, full=True))
    print(f"F1 after {INCREMENTS} increments: {f1(found):.4f}; after --full: {f1(full):.4f}")

    bsse.build(rows[rows.id.isin(full.index)][::-1], out, seed=seed + 1, **options)
    rebuilt = entities_of(bsse.resolve(out))[full.index]
    both = pd.DataFrame({"old": full, "new": rebuilt})
    sizes = [both.groupby(by).old.transform("size") for by in (["old", "new"], "old", "new")]
    unchanged, kept = (sizes[0] == sizes[1]) & (sizes[0] == sizes[2]), full == rebuilt
    print(
        f"A rebuild with a new model: F1 {f1(rebuilt):.4f}. {kept[unchanged].mean():.2%} of the "
        f"{unchanged.sum():,} rows of unchanged entities keep their id; {kept.mean():.2%} of all"
    )


def timed(*arguments: object) -> tuple[float, float]:
    """A command's seconds, and those of CPU that it and its workers used."""
    me, start = psutil.Process(), time.perf_counter()
    before = sum(me.cpu_times()[2:4])
    command = [sys.executable, "-m", "bsse", *map(str, arguments)]
    subprocess.run(command, check=True, stdout=subprocess.DEVNULL)
    return time.perf_counter() - start, sum(me.cpu_times()[2:4]) - before


def speed(folder: Path, n_rows: int, seed: int) -> None:
    if not (folder / "index/CURRENT").exists():
        bsse.build(customers(n_rows), folder / "index", id="id", label="account")
    shutil.rmtree(out := folder / "speed", ignore_errors=True)
    private = shutil.ignore_patterns(".bsse")
    shutil.copytree(folder / "index", out, copy_function=os.link, ignore=private)
    full = timed("resolve", out, "--full")
    change_rows(out, seed)
    part = timed("resolve", out)
    for name, (seconds, cpu) in (("--full", full), (f"{sum(CHANGED.values()):,} rows", part)):
        print(f"{name}: {seconds:.1f} s, and {cpu:.1f} s of CPU")
    print(f"A full run takes {full[0] / part[0]:.1f} times as long, {full[1] / part[1]:.1f} in CPU")


def change_rows(out: Path, seed: int) -> None:
    """New and replaced rows are fresh records of stored people, and so all have matches to find."""
    store, population = bsse.open_index(out).version.store, Population(seed + 1)
    stored = pd.concat(store.read_values(c).to_pandas() for c in range(store.n_chunks))
    stored = stored[list(COLUMNS)].assign(id=store.read_ids(range(store.n_rows)).to_pylist())
    complete = stored[stored.postcode.str.len().eq(5) & stored.dob.str.len().eq(10)].dropna()
    chosen = complete.sample(sum(CHANGED.values()), random_state=seed)
    rows = pd.DataFrame(map(population.record, chosen[CHANGED["deleted"] :].to_dict("records")))
    rows.loc[: CHANGED["added"] - 1, "id"] += " again"
    bsse.append(out, rows, replace=True)
    bsse.delete(out, chosen.id[: CHANGED["deleted"]].tolist())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("measure", choices=["quality", "speed"])
    parser.add_argument("folders", type=Path, nargs="+")
    parser.add_argument("--rows", type=int, default=1_000_000)
    parser.add_argument("--seed", type=int, default=0)
    asked = parser.parse_args()
    if asked.measure == "quality":
        quality(*asked.folders, asked.seed)
    else:
        speed(*asked.folders, asked.rows, asked.seed)


if __name__ == "__main__":
    main()

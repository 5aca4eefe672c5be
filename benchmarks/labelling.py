"""Starting from no labels: pairwise F1 against the number of answers, which the truth gives.

    python -m benchmarks.labelling --data DIR [--plot FILE] [--dedupe-python PYTHON]

The `dedupe` package needs older libraries than ours, so it runs in an environment of its own.
"""

import argparse
import logging
import shutil
import subprocess
import tempfile
from collections import defaultdict
from dataclasses import dataclass
from itertools import islice, product
from pathlib import Path

import numpy as np
import pandas as pd

import bsse
from benchmarks.matching import f1_of, splink
from benchmarks.matching_data import ENTITIES, pairwise, read
from benchmarks.scale import measure
from benchmarks.splink_peer import RULES
from bsse.execution.dask_cluster import connect
from bsse.linkage.active_learning.suggest import sheet_of
from bsse.linkage.blocking.nearest_codes import SampledCandidates
from bsse.settings import RunSettings

PARTS = ("hundred", "answers", "peers", "round")
ROUND, ROUNDS, SLIPS = 50, 4, 0.05
PLOTTED = (50, 100, 200)
RANDOM_DEPTH = 10  # Among more of a row's candidates, a random one is hardly ever a match.
TIMED = "musicbrainz-20k"


@dataclass
class Trial:
    """One table and seed. bsse sees `rows.csv`, which has no entities."""

    rows: pd.DataFrame
    work: Path
    seed: int
    client: object = None

    def __post_init__(self) -> None:
        shutil.rmtree(self.work, ignore_errors=True)
        self.work.mkdir()
        self.rows.drop(columns="entity").to_csv(self.work / "rows.csv", index=False)
        self.entity = self.rows.set_index("id").entity

    def build(self, name: str, **examples):
        options = {"id": "id", "seed": self.seed, "client": self.client}
        return bsse.build(self.work / "rows.csv", self.work / name, **options, **examples)

    def f1(self, index) -> float:
        clusters = index.dedupe(client=self.client)["cluster"]
        return pairwise(self.rows.entity, clusters.to_pylist())[0]

    def truth(self, sheet: pd.DataFrame) -> np.ndarray:
        left, right = (
            self.entity[sheet[side].astype(str)].to_numpy() for side in ("left", "right")
        )
        return left == right

    def answer(self, sheet: pd.DataFrame, name: str, wrong: np.ndarray | bool = False) -> None:
        said = np.where(self.truth(sheet) ^ wrong, "y", "n")
        sheet.assign(similar=said).to_csv(self.work / name, index=False)

    def rounds(self, index, name: str, slips: float):
        """The number of answers and the index, after each round."""
        order = np.random.default_rng(self.seed).permutation(ROUNDS * ROUND)
        for number, wrong in enumerate((order < slips * len(order)).reshape(ROUNDS, -1), 1):
            self.answer(index.suggest(ROUND).to_pandas(), f"{name}-{number}.csv", wrong)
            index = self.build(name, pairs=f"{self.work}/{name}-*.csv")
            yield number * ROUND, index

    def at_random(self, plain):
        stored, rng = SampledCandidates(plain.version), np.random.default_rng(self.seed)
        edges = stored.of(stored.sample(ROUNDS * ROUND, self.seed), RANDOM_DEPTH)
        firsts = np.flatnonzero(edges.ranks == 0)
        drawn = edges.take(firsts + rng.integers(RANDOM_DEPTH, size=len(firsts)))
        sheet = sheet_of(plain.version, np.column_stack([drawn.left, drawn.right]))
        self.answer(sheet.to_pandas(), "random.csv")
        return self.build("random", pairs=self.work / "random.csv")

    def calibration(self, index) -> dict[str, float]:
        """Over candidates: the share of true pairs, beside the mean stated probability."""
        some = self.rows.sample(min(len(self.rows), 1000), random_state=self.seed)
        near = index.search(some.drop(columns="entity"), RANDOM_DEPTH).to_pandas().astype(str)
        near = near.set_axis(["left", "rank", "right", "distance"], axis=1).query("left != right")
        by_id = self.rows.drop(columns="entity").set_index("id")
        stated = index.judge(by_id.loc[near.left], by_id.loc[near.right])["probability"].to_numpy()
        truth, found = self.truth(near), {}
        for name, own in (("sure", stated >= 0.95), ("doubtful", abs(stated - 0.5) < 0.3)):
            if own.any():
                found |= {f"{name}: stated": stated[own].mean(), f"{name}: true": truth[own].mean()}
        return found


def hundred(data: Path, work: Path, options) -> None:
    """Only the first two rounds, which is quick enough for every set."""
    print("Set | Seed | F1 with no answers | 50 | 100")
    with connect(RunSettings(workers=2)) as client:
        for name, seed in product(options.sets, options.seeds):
            trial = Trial(read(data / name, "rows"), work, seed, client)
            figures = [trial.f1(plain := trial.build("plain", method="plain"))]
            figures += [trial.f1(index) for _, index in islice(trial.rounds(plain, "right", 0), 2)]
            print(name, seed, *(f"{f1:.3f}" for f1 in figures), sep=" | ", flush=True)


def answers(data: Path, work: Path, options) -> None:
    results = defaultdict(dict)
    with connect(RunSettings(workers=2)) as client:
        for name in options.sets:
            for seed in options.seeds:
                trial, own = (
                    Trial(read(data / name, "rows"), work, seed, client),
                    results[name, seed],
                )
                plain = trial.build("plain", method="plain")
                own[0] = trial.f1(plain)
                for count, index in trial.rounds(plain, "right", 0):
                    if count in PLOTTED:
                        own[count] = trial.f1(index)
                own["5% wrong"] = trial.f1(dict(trial.rounds(plain, "slips", SLIPS))[count])
                own["random"] = trial.f1(trial.at_random(plain))
                own |= trial.calibration(index)
                print(name, seed, {key: round(float(v), 3) for key, v in own.items()}, flush=True)
    table = pd.DataFrame(results).T
    print(table.groupby(level=0, sort=False).mean().round(3).to_string())
    plot(table, options.plot)


def plot(table: pd.DataFrame, path: Path) -> None:
    from matplotlib.figure import Figure

    figure, counts = Figure((7, 4), layout="constrained"), [0, *PLOTTED]
    axes = figure.subplots()
    for name, runs in table.groupby(level=0, sort=False):
        (line,) = axes.plot(counts, runs[counts].mean(), "o-", label=name)
        colour = line.get_color()
        axes.fill_between(counts, runs[counts].min(), runs[counts].max(), color=colour, alpha=0.15)
        axes.plot(counts[-1] + 5, runs["random"].mean(), "x", color=colour)
    axes.plot([], [], "kx", label="200 random candidates")
    axes.set(xlabel="Answers", ylabel="Pairwise F1", xticks=counts)
    axes.legend(frameon=False)
    figure.savefig(path)


def peers(data: Path, work: Path, options) -> None:
    work.mkdir(exist_ok=True)
    for name in options.sets:
        rows, path = read(data / name, "rows"), data / name / "rows.csv"
        if name in RULES:
            print(name, "Splink, and at its best:", splink(name, path, rows, work), flush=True)
        for seed in options.seeds if options.dedupe_python else ():
            script, out = Path(__file__).with_name("dedupe_peer.py"), work / "dedupe.csv"
            subprocess.run([options.dedupe_python, script, path, out, str(seed)], check=True)
            pd.read_csv(out, dtype=str).to_parquet(out.with_suffix(".parquet"))
            f1 = f1_of(out.with_suffix(".parquet"), rows)
            print(name, seed, f"dedupe, 200 answers: {f1:.3f}", flush=True)


def timed_round(data: Path, work: Path, _) -> None:
    """The real commands, start-up included."""
    trial, index = Trial(read(data / TIMED, "rows"), work, 0), work / "index"
    build = ["build", work / "rows.csv", "--out", index, "--id", "id"]
    measure([*build, "--method", "plain"], 2)
    for number in range(1, ROUNDS + 1):
        name = f"round{number}.csv"
        asking = measure(["suggest", index, "-n", ROUND, "-o", work / name], []).seconds
        trial.answer(pd.read_csv(work / name, dtype=str), name)
        building = measure([*build, "--pairs", work / "round*.csv"], 2).seconds
        print(f"Round {number} on {TIMED}: suggest {asking:.1f} s, build {building:.1f} s")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, required=True, help="holds matching/")
    whole = [part for part in PARTS if part != "hundred"]  # `answers` has its rounds too.
    parser.add_argument("--only", nargs="+", choices=PARTS, default=whole)
    parser.add_argument("--sets", nargs="+", choices=ENTITIES, default=ENTITIES)
    parser.add_argument("--seeds", nargs="+", type=int, default=[0, 1, 2])
    parser.add_argument("--plot", type=Path, default=Path("labelling.png"))
    parser.add_argument("--dedupe-python", help="an interpreter that has the dedupe package")
    options = parser.parse_args()
    logging.getLogger("bsse").setLevel(logging.ERROR)
    with tempfile.TemporaryDirectory() as scratch:
        for name, part in zip(PARTS, (hundred, answers, peers, timed_round), strict=True):
            if name in options.only:
                part(options.data / "matching", Path(scratch) / "work", options)


if __name__ == "__main__":
    main()

"""Record matching with default settings: product pairs, entities, and a million people.

    python -m benchmarks.matching --data DIR [--only products entities scale]

Every time is that of the real commands, on two workers of 2 GB, start-up included.
"""

import argparse
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow.csv
from sklearn.metrics import f1_score

import bsse
from benchmarks import splink_peer
from benchmarks.matching_data import ENTITIES, PRODUCTS, known_entities, pairwise, read
from benchmarks.people import people
from benchmarks.scale import Measured, measure

PARTS = ("products", "entities", "scale")
CANDIDATES = 100


def products(data: Path, work: Path, seed: int) -> None:
    print("Set | F1 on the test pairs | True pairs among the candidates | Build and judge")
    for name in PRODUCTS:
        folder, out = data / name, work / name
        left, right, test = (read(folder, part) for part in ("left", "right", "test"))
        pd.concat([read(folder, "train"), read(folder, "valid")]).to_csv(
            work / "pairs.csv", index=False
        )
        for side, rows in (("left", left), ("right", right)):
            rows.set_index("id").loc[test[side]].to_csv(work / f"{side}.csv", index=False)
        examples = ["--link", folder / "left.csv", "--pairs", work / "pairs.csv", "--seed", seed]
        built = measure(["build", folder / "right.csv", "--out", out, "--id", "id", *examples], 2)
        sides = [work / "left.csv", work / "right.csv"]
        judged = measure(["judge", out, *sides, "-o", work / "judged.parquet"], [])
        f1 = f1_score(test.similar == "1", pd.read_parquet(work / "judged.parquet").similar)
        near = bsse.open_index(out).search(folder / "left.csv", CANDIDATES, exact=True).to_pandas()
        found = set(zip(near.query_id, near.id, strict=True))
        held = np.mean([pair in found for pair in map(tuple, read(folder, "matches").to_numpy())])
        print(
            f"{name} | {f1:.3f} | {held:.2%} | {built.seconds + judged.seconds:.0f} s", flush=True
        )


def deduplicate(rows: pd.DataFrame, work: Path, seed: int) -> tuple[np.ndarray, float, Measured]:
    """Leaves `rows.csv`. Gives the unknown entities' rows, the F1 on them, and the cost."""
    fresh, path, out = ~known_entities(rows.entity, seed), work / "rows.csv", work / "entities"
    pyarrow.csv.write_csv(pyarrow.table(rows.assign(entity=rows.entity.mask(fresh))), path)
    options = ["--id", "id", "--label", "entity", "--seed", seed, "--force"]
    built = measure(["build", path, "--out", out, *options], 2)
    run = measure(["dedupe", out, "-o", work / "clusters.parquet"], 2)
    largest = max(built.worker_bytes, run.worker_bytes)
    cost = Measured(built.seconds + run.seconds, worker_bytes=largest)
    return fresh, f1_of(work / "clusters.parquet", rows[fresh]), cost


def f1_of(path: Path, rows: pd.DataFrame) -> float:
    clusters = pd.read_parquet(path).astype({"id": str}).set_index("id").cluster
    return pairwise(rows.entity, clusters.loc[rows.id])[0]


def splink(name: str, path: Path, rows: pd.DataFrame, work: Path) -> str:
    """Timed at its documented threshold. Its best is chosen on the very rows that score it."""
    out, start = work / "splink", time.perf_counter()
    subprocess.run([sys.executable, "-m", splink_peer.__name__, name, path, out], check=True)
    seconds = time.perf_counter() - start
    thresholds = splink_peer.RULES[name]().thresholds
    splink_peer.dedupe(name, str(path), str(out), thresholds)
    found = {t: f1_of(Path(f"{out}-{t}.parquet"), rows) for t in thresholds}
    return f"{found[splink_peer.DOCUMENTED]:.3f} | {max(found.values()):.3f} | {seconds:.0f} s"


def entities(data: Path, work: Path, seed: int) -> None:
    print("Set | Pairwise F1 | Build and dedupe | Splink | at its best threshold | its time")
    for name in ENTITIES:
        rows = read(data / name, "rows")
        fresh, f1, cost = deduplicate(rows, work, seed)
        has_rules = name in splink_peer.RULES
        peer = splink(name, data / name / "rows.csv", rows[fresh], work) if has_rules else ""
        print(f"{name} | {f1:.3f} | {cost.seconds:.0f} s | {peer}", flush=True)


def scale(n_rows: int, work: Path, seed: int) -> None:
    print("People | F1 | Build and dedupe | Largest worker | Splink | at its best | its time")
    seconds = []
    for count in (n_rows // 10, n_rows):
        rows = people(count, seed).to_pandas().astype({"entity": str})
        fresh, f1, cost = deduplicate(rows, work, seed)
        seconds.append(cost.seconds)
        ours = f"{f1:.3f} | {cost.seconds:.0f} s | {cost.worker_bytes / 1e6:.0f} MB"
        print(f"{count:,} | {ours} | ", end="", flush=True)
        print(splink("people", work / "rows.csv", rows[fresh], work), flush=True)
    print(f"Ten times the rows: {seconds[1] / seconds[0]:.1f} times as long")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, required=True, help="holds matching/")
    parser.add_argument("--only", nargs="+", choices=PARTS, default=PARTS)
    parser.add_argument("--rows", type=int, default=1_000_000, help="of the generated people")
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        for part in (products, entities, scale):
            if part.__name__ in options.only:
                source = options.rows if part is scale else options.data / "matching"
                part(source, Path(scratch), options.seed)


if __name__ == "__main__":
    main()

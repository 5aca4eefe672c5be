"""Record matching with default settings: product pairs, entities, other shapes, and scale.

    python -m benchmarks.matching --data DIR [--only products links entities shapes scale]

Every figure is that of the real commands, and every time includes their start-up.
`benchmarks.labelling` measures answers, and `benchmarks.matching_s3` an object store.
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
from scipy.sparse.csgraph import connected_components
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.metrics import f1_score
from sklearn.neighbors import radius_neighbors_graph

import bsse
from benchmarks import matching_shapes, splink_peer
from benchmarks.matching_data import ENTITIES, PRODUCTS, known_entities, pairwise, read
from benchmarks.people import people
from benchmarks.scale import Measured, measure

PARTS = ("products", "links", "entities", "shapes", "scale")
CANDIDATES = 100
NEAR_COSINE = 0.8


def products(data: Path, work: Path, options) -> None:
    seed = options.seed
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


def links(data: Path, work: Path, options) -> None:
    """All of one list is linked, and scored on the rows whose matches were not given."""
    print("Set | F1 of link --one-to-one, with no pairs | with a fifth of the matches")
    for name in PRODUCTS:
        folder, figures = data / name, []
        matches = read(folder, "matches")
        known = known_entities(matches.left, options.seed)
        matches[known].to_csv(work / "known.csv", index=False)
        for examples in (["--method", "plain"], ["--pairs", work / "known.csv"]):
            given = ["--id", "id", "--link", folder / "left.csv", "--seed", options.seed]
            measure(["build", folder / "right.csv", "--out", work / name, *given, *examples], [])
            linked = [work / name, folder / "left.csv", "-o", work / "links.csv"]
            measure(["link", *linked, "--one-to-one"], [])
            found = read(work, "links").set_axis(["left", "right", "probability"], axis=1)
            found, fresh = found[~found.left.isin(matches.left[known])], matches[~known]
            figures.append(2 * len(found.merge(fresh)) / (len(found) + fresh.left.nunique()))
        print(f"{name} | {figures[0]:.3f} | {figures[1]:.3f}", flush=True)


def deduplicate(
    rows: pd.DataFrame, work: Path, seed: int, labelled: bool, *options: str, workers=()
) -> tuple[float, Measured]:
    """The F1 on the entities that had no label, and the cost. It leaves `rows.csv`."""
    fresh = ~(known_entities(rows.entity, seed) & labelled)
    path, out = work / "rows.csv", work / "clusters.parquet"
    pyarrow.csv.write_csv(pyarrow.table(rows.assign(entity=rows.entity.mask(fresh))), path)
    examples = ["--label" if labelled else "--ignore", "entity"]
    command = ["dedupe", path, "-o", out, "--id", "id", "--seed", seed, *examples, *options]
    cost = measure(command, workers)
    return f1_of(out, rows[fresh]), cost


def f1_of(path: Path, rows: pd.DataFrame) -> float:
    clusters = pd.read_parquet(path).astype({"id": str}).set_index("id").cluster
    return pairwise(rows.entity, clusters.loc[rows.id])[0]


def splink_seconds(name: str, path: Path, work: Path) -> float:
    start = time.perf_counter()
    command = [sys.executable, "-m", splink_peer.__name__, name, path, work / "splink"]
    subprocess.run(command, check=True)
    return time.perf_counter() - start


def splink(name: str, path: Path, rows: pd.DataFrame, work: Path) -> str:
    """Its F1 at its documented threshold, and at the best for the very rows that score it."""
    out, thresholds = work / "splink", splink_peer.RULES[name]().thresholds
    splink_peer.dedupe(name, str(path), str(out), thresholds)
    found = {t: f1_of(Path(f"{out}-{t}.parquet"), rows) for t in thresholds}
    return f"{found[splink_peer.DOCUMENTED]:.3f} | {max(found.values()):.3f}"


def beside_splink(name: str, rows: pd.DataFrame, work: Path, options, workers=()) -> float:
    """Print one line of the table. Returns the seconds with no labels."""
    results = [deduplicate(rows, work, options.seed, k, workers=workers) for k in (False, True)]
    cells = [f"{f1:.3f} | {cost.seconds:.1f} s" for f1, cost in results]
    if name in splink_peer.RULES:
        seconds = splink_seconds(name, work / "rows.csv", work)
        cells += [" and ".join(f"{cost.seconds / seconds:.2f}" for _, cost in results)]
        cells += [splink(name, work / "rows.csv", rows, work)] if options.thresholds else []
    largest = max(cost.worker_bytes for _, cost in results) / 1e6
    print(f"{name}, {len(rows):,} rows | {largest:.0f} MB | {' | '.join(cells)}", flush=True)
    return results[0][1].seconds


_BESIDE_SPLINK = (
    "Set | Largest worker | F1 with no labels | Time | A fifth known | Time | "
    "Both over Splink's time | Splink's F1 | at its best threshold"
)


def entities(data: Path, work: Path, options) -> None:
    print(_BESIDE_SPLINK)
    for name in options.sets:
        beside_splink(name, rows := read(data / name, "rows"), work, options)
        if name == "settlements":
            f1, _ = deduplicate(rows, work, options.seed, False, "--one-per", "source")
            print(f"{name}, --one-per source | | {f1:.3f}", flush=True)


def shapes(data: Path, work: Path, options) -> None:
    print(f"Table | F1 with no labels | Equal names | 3-grams of all cells, from {NEAR_COSINE}")
    generated = ("register", "payments", "mentions", "mostly_single", "one_text")
    tables = {name: getattr(matching_shapes, name)(seed=options.seed) for name in generated}
    for name in ("amazon-google", "walmart-amazon", "dblp-scholar"):
        tables[f"{name}, stacked"] = matching_shapes.stacked(data, name)
    for name, rows in tables.items():
        rules = ["--one-per", "source"] if "source" in rows else []
        f1, _ = deduplicate(rows, work, options.seed, False, *rules)
        cells = rows.iloc[:, 2:].drop(columns="source", errors="ignore")
        names = cells.iloc[:, 0].mask(cells.iloc[:, 0] == "", rows.id)
        grams = TfidfVectorizer(analyzer="char_wb", ngram_range=(3, 3))
        vectors = grams.fit_transform(cells.agg(" ".join, axis=1))
        near = radius_neighbors_graph(vectors, 1 - NEAR_COSINE, metric="cosine")
        simple = (pairwise(rows.entity, c)[0] for c in (names, connected_components(near)[1]))
        print(name, *(f"{figure:.3f}" for figure in (f1, *simple)), sep=" | ", flush=True)


def scale(_: Path, work: Path, options) -> None:
    """Generated people, on two workers of 2 GB."""
    print(_BESIDE_SPLINK)
    rows = people(options.rows, options.seed).to_pandas().astype({"entity": str})
    seconds = beside_splink("people", rows, work, options, workers=2)
    if options.tenfold:
        rows = people(10 * options.rows, options.seed).to_pandas().astype({"entity": str})
        f1, cost = deduplicate(rows, work, options.seed, False, workers=2)
        print(
            f"Ten times the rows: F1 {f1:.3f}, {cost.seconds / seconds:.1f} times as long; {cost}"
        )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, required=True, help="holds matching/")
    parser.add_argument("--only", nargs="+", choices=PARTS, default=PARTS)
    parser.add_argument("--rows", type=int, default=1_000_000, help="of the generated people")
    parser.add_argument("--tenfold", action="store_true", help="also ten times as many")
    parser.add_argument("--sets", nargs="+", choices=ENTITIES, default=ENTITIES)
    parser.add_argument("--thresholds", action="store_true", help="also score Splink at each")
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        for part in (products, links, entities, shapes, scale):
            if part.__name__ in options.only:
                part(options.data / "matching", Path(scratch), options)


if __name__ == "__main__":
    main()

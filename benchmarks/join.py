"""A self-join beside brute force, and the time of a whole `bsse search` process, on one index."""

import argparse
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

import bsse
from benchmarks.search_data import best_seconds

PAIRS_PER_ROW = 10


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("index", help="an index whose ids are row numbers, such as the demo's")
    parser.add_argument("queries", help="a .npy file of rows like the index's")
    arguments = parser.parse_args()
    index = bsse.open_index(arguments.index)
    n_rows = index.info()["rows"]
    codes = index.version.store.codes.read_rows(0, n_rows)
    scan = bsse.CodeIndex(codes, index.info()["weights"])
    sampled, _ = scan.search(np.random.default_rng(0).permutation(codes)[:1000], 2000)
    radii = np.unique(np.sort(sampled[:, 1:], axis=None)[: 4000 * PAIRS_PER_ROW])
    # A pair counts for both of its rows, so this gives each row about twice as many neighbours.
    counts = np.searchsorted(np.sort(sampled[:, 1:], axis=None), radii, "right") / 2000
    radius = float(radii[np.abs(counts - PAIRS_PER_ROW).argmin()])

    starts, _, rights = scan.search_radius(codes, radius, threads=2)
    lefts = np.repeat(np.arange(n_rows), np.diff(starts))
    true = (lefts * n_rows + rights)[lefts < rights]
    print(f"{len(true):,} pairs within {radius:.4g}, {len(true) / n_rows:.1f} for each row")
    for options in ({}, {"exact": True}):
        started = time.perf_counter()
        pairs = index.join(radius=radius, **options)
        seconds, stated = time.perf_counter() - started, pairs.schema.metadata
        found = np.array(pairs["left_id"]) * n_rows + np.array(pairs["right_id"])
        print(
            f"{'all pairs' if stated[b'exact'] == b'True' else 'buckets'}: {seconds:.1f} s, "
            f"{int(stated[b'candidates']):,} candidates, "
            f"found {np.isin(true, found).mean():.4f}, "
            f"stated {float(stated[b'expected_recall']):.4f}, "
            f"{len(found) - len(np.intersect1d(found, true))} repeated or beyond the radius"
        )

    with tempfile.TemporaryDirectory() as scratch:
        np.save(query := Path(scratch, "query.npy"), np.load(arguments.queries)[:1])
        command = [sys.executable, "-m", "bsse", "search", arguments.index, query]
        (seconds,) = best_seconds([lambda: subprocess.check_output(command)], 4)
    print(f"bsse search, one query, as a whole process: {seconds:.2f} s")


if __name__ == "__main__":
    main()

"""Several aspects in one index, against an index for each and the fusion of their lists.

    python -m benchmarks.aspects --data DIR [--only daily_sports ... builds million] [--keep DIR]

Precision is at 10, on 1,000 queries. The second aspect's weight is chosen on 500 others, for the
mix and for rank fusion alike. `million` compares CPU time on one thread with Faiss's.
"""

import logging
import tempfile
import time
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd

import bsse
from benchmarks.aspects_data import CASES, QUERIES, million
from benchmarks.quality import arguments
from benchmarks.search_data import best_seconds
from bsse.execution.dask_cluster import connect
from bsse.kernels.hamming import as_words
from bsse.search.mix_weights import Mix
from bsse.settings import RunSettings

K, LISTED, RECALL = 10, 100, 0.95
VALIDATION, TEST = slice(QUERIES // 3), slice(QUERIES // 3, None)
WEIGHTS = (0.125, 0.25, 0.5, 1, 2, 4)
FUSION_RANK = 60  # Reciprocal rank fusion's usual constant.
EXAMPLE_PAIRS, DRAWS = 20, 10
PARTS = [*CASES, "builds", "million"]


def build(client, case, out, **options):
    return bsse.build(case.rows, out, aspects=case.aspects, client=client, **case.options | options)


def build_alone(client, case, name, out, **options):
    """An index of one aspect, as a user would build it without `--aspect`."""
    options |= case.options | case.aspects[name] | {"client": client}
    if near := options.pop("near", None):
        options.pop("task", None)
        return bsse.build(case.rows[near], out, method="plain", **options)
    labels = {own["label"] for own in case.aspects.values() if "label" in own}
    return bsse.build(case.rows, out, ignore=sorted(labels - {options["label"]}), **options)


def search(index, queries, k=K, **options):
    return index.search(queries, k, **options)["id"].to_numpy().reshape(-1, k)


def fused(first, second, weight):
    """The ten best rows by the reciprocal rank fusion of two (queries, listed) lists."""
    gains = 1 / (FUSION_RANK + np.arange(1, first.shape[1] + 1))
    best = []
    for rows in np.hstack([first, second]):
        distinct, places = np.unique(rows, return_inverse=True)
        best.append(distinct[np.argsort(-np.bincount(places, np.r_[gains, weight * gains]))[:K]])
    return np.array(best)


def shown(hits):
    shares = hits[TEST].mean(axis=1)
    return f"{shares.mean():.3f} ± {shares.std() / np.sqrt(len(shares)):.3f}"


def tuned(find, wanted, sign):
    """The weight that does best on the validation queries, and its hits on all."""
    hits = {sign * weight: wanted(find(sign * weight)) for weight in WEIGHTS}
    return max(hits.items(), key=lambda item: item[1][VALIDATION].mean())


def recovered(index, case, hidden, wanted):
    """The precision of mixes that are fitted to stored rows, each with one of its ten nearest."""
    precisions = []
    for seed in range(DRAWS):
        rng = np.random.default_rng(seed)
        left = rng.choice(len(index), EXAMPLE_PAIRS, replace=False)
        nearest = search(index, None, ids=left, by=hidden)
        right = nearest[np.arange(EXAMPLE_PAIRS), rng.integers(K, size=EXAMPLE_PAIRS)]
        mix = index.mix(pd.DataFrame({"left": left, "right": right}))
        precisions.append(wanted(search(index, case.queries, by=mix))[TEST].mean())
    return f"{np.mean(precisions):.3f} on average, and {min(precisions):.3f} at worst"


def report_mix(index, case, lists, first, second, sign):
    def wanted(found):
        return case.alike[first](found) & (case.alike[second](found) == (sign > 0))

    def find(weight, **options):
        return search(index, case.queries, by={first: 1, second: weight}, **options)

    weight, hits = tuned(find, wanted, sign)
    fine_weight, fine_hits = tuned(partial(find, rescore=True), wanted, sign)
    _, fusion_hits = tuned(partial(fused, lists[first], lists[second]), wanted, sign)
    hidden = {first: 1, second: weight}
    probed, exact = (
        index.search(case.queries, by=hidden, exact=exact)["distance"].to_numpy().reshape(-1, K)
        for exact in (False, True)
    )
    print(
        f"  same {first}, {'same' if sign > 0 else 'other'} {second}: {shown(hits)} at {weight}",
        f"{shown(wanted(find(sign)))} at {sign}",
        f"rescored {shown(fine_hits)} at {fine_weight}",
        f"rank fusion {shown(fusion_hits)}",
        f"{first} alone {shown(wanted(lists[first][:, :K]))}",
        f"recall {recall(probed, exact):.3f}",
        f"from {EXAMPLE_PAIRS} pairs {recovered(index, case, hidden, wanted)}",
        sep=" | ",
        flush=True,
    )


def report_quality(client, case, folder):
    index, lists = build(client, case, folder / "all"), {}
    for name, alike in case.alike.items():
        alone = build_alone(client, case, name, folder / name)
        lists[name] = search(alone, case.queries, LISTED)
        together = alike(search(index, case.queries, by=name))
        print(f"  {name}: {shown(together)} | alone {shown(alike(search(alone, case.queries)))}")
    for mix in case.mixes:
        report_mix(index, case, lists, *mix)


def report_builds(client, case, folder):
    """The seconds of each build, by the clock and in the workers' CPUs."""

    def clocks():
        return np.array([time.perf_counter(), sum(client.run(time.process_time).values())])

    builds = {name: partial(build_alone, client, case, name) for name in case.aspects}
    builds["both"] = partial(build, client, case)
    builds["both"](folder / "warm-up", force=True)  # The workers load their kernels.
    for name, run in builds.items():
        started = clocks()
        run(folder / name, force=True)
        print("  {}: {:.1f} s, with {:.1f} s of CPU".format(name, *clocks() - started), flush=True)


def recall(found, exact):
    """From (queries, K) distances. A tie at the K-th distance is a hit."""
    return float((found <= exact[:, -1:] + 1e-9).mean())


def faiss_fusion(codes, queries, weights, exact):
    """Search each aspect's IVF for ever longer lists, and order their union by the mixed distance.

    Yields the length, the probes, the recall and the seconds of the searches alone.
    """
    import faiss

    from bsse.kernels.hamming import paired_distances

    faiss.omp_set_num_threads(1)
    indexes = []
    for rows in codes:
        n_bits, n_cells = 8 * rows.shape[1], int(1.5 * len(rows) ** 0.5)
        indexes.append(faiss.IndexBinaryIVF(faiss.IndexBinaryFlat(n_bits), n_bits, n_cells))
        indexes[-1].train(rows[: 40 * n_cells])
        indexes[-1].add(rows)
    stored, asked = ([as_words(part) for part in side] for side in (codes, queries))
    for listed in (10, 100, 300, 1000, 3000, 10_000):
        for probes in (1, 4, 16, 64):
            started = time.process_time()
            for one in indexes:
                one.nprobe = probes
            lists = [one.search(q, listed)[1] for one, q in zip(indexes, queries, strict=True)]
            seconds, found = time.process_time() - started, np.full(exact.shape, np.inf)
            for query, rows in enumerate(np.hstack(lists)):
                rows = np.unique(rows[rows >= 0])
                distances = sum(
                    paired_distances(ours[rows], theirs[[query] * len(rows)], own)
                    for ours, theirs, own in zip(stored, asked, weights, strict=True)
                )
                found[query, : len(rows)] = np.sort(distances)[:K]
            yield listed, probes, recall(found, exact), seconds


def report_speed(client, case, folder):
    index = build(client, case, folder / "all")
    names, queries = list(case.aspects), case.queries[TEST]
    aspects = [index.version.by(name) for name in names]
    features = queries[aspects[0].manifest.feature_names].to_numpy()
    codes = [aspect.aspect.embedding.encode(features) for aspect in aspects]

    def distances(by, exact):
        return index.search(features, by=by, exact=exact)["distance"].to_numpy().reshape(-1, K)

    calls = {}
    for name, asked in zip(names, codes, strict=True):
        calls[name] = name, partial(index._by(name).cells.find, asked, K)
    for weight in (1, 0.5, 2, 0.15, -0.5):
        by = {names[0]: 1, names[1]: weight}
        options = (
            dict(enumerate(codes)),
            Mix.read(by, index.version),
            K,
            None,
            False,
            None,
            None,
            {},
        )
        calls[f"1, {weight}"] = by, partial(index._mix_searcher.find, *options)
    recalls = [recall(distances(by, False), distances(by, True)) for by, _ in calls.values()]
    timed = [call for by, own in calls.values() for call in (partial(distances, by, False), own)]
    times = 1e6 * best_seconds(timed, 7, time.process_time).reshape(-1, 2) / len(features)
    for name, reached, (whole, coded) in zip(calls, recalls, times, strict=True):
        print(f"  by {name}: recall {reached:.3f}, {whole:.1f} µs, or {coded:.1f} µs from codes")

    stored = [aspect.store.codes.read_rows(0, len(index)) for aspect in aspects]
    weights = [aspect.aspect.embedding.weights for aspect in aspects]
    for listed, probes, reached, seconds in faiss_fusion(
        stored, codes, weights, distances(None, True)
    ):
        spent = f"recall {reached:.3f}, {1e6 * seconds / len(features):.1f} µs"
        print(f"  Faiss, two lists of {listed} from {probes} cells: {spent}", flush=True)
        if reached >= RECALL:
            break


def main():
    options = arguments(
        __doc__,
        ("--data", {"type": Path, "required": True}),
        ("--only", {"nargs": "+", "choices": PARTS, "default": PARTS}),
        ("--keep", {"type": Path, "help": "for the indexes, which a later run does not rebuild"}),
        ("--rows", {"type": int, "default": 1_000_000, "help": "of `million`"}),
        ("--workers", {"type": int, "default": 2}),
    )
    logging.getLogger("bsse").setLevel(logging.ERROR)
    with (
        connect(RunSettings(workers=options.workers)) as client,
        tempfile.TemporaryDirectory() as to,
    ):
        for name in options.only:
            print(name, flush=True)
            folder = (options.keep or Path(to)) / name
            if name == "million":
                report_speed(client, million(options.data, options.rows), folder)
            elif name == "builds":
                report_builds(client, CASES["daily_sports"](options.data), folder)
            else:
                report_quality(client, CASES[name](options.data), folder)


if __name__ == "__main__":
    main()

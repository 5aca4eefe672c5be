"""Retrieval by label with 64 bits: mean average precision (mAP) over the whole database.

    python -m benchmarks.labels --data DIR [--sets fashion unseen sports letter] [--seeds 3]

Fashion-MNIST comes from Debian's dataset-fashion-mnist. Every fit runs on one thread, and its
CPU time is measured. L1 is slow, and answers only the first 500 queries.
"""

import tempfile
import time
from collections import defaultdict
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
from sklearn.neighbors import KNeighborsClassifier
from threadpoolctl import threadpool_limits

import bsse
from benchmarks import quality_data
from benchmarks.baselines import fit_classifier, fit_itq, fit_sdh
from benchmarks.quality import (
    LEARNERS,
    arguments,
    code_space,
    fit,
    l1_space,
    model_space,
    show,
    spread,
    standardiser,
)

BITS, L1_QUERIES = 64, 500
CLASSIFIER = "A classifier's answer"
UNSEEN_CLASSES = ((7, 8, 9), (0, 3, 6), (1, 4, 5))


def mean_average_precision(space, split, n_queries):
    """Ties go in row order. Distances are ranked in 65,535 steps, by a radix sort."""
    distances_to, precisions = space(split.features), []
    queries, labels = split.queries[:n_queries], split.query_labels[:n_queries]
    for start in range(0, len(queries), 100):
        block = distances_to(queries[start : start + 100])
        for distances, label in zip(block, labels[start:], strict=False):
            steps = np.rint(distances * (65535 / max(distances.max(), 1e-9))).astype(np.uint16)
            ranks = 1 + np.flatnonzero((split.labels == label)[steps.argsort(kind="stable")])
            precisions.append(np.mean(np.arange(1, len(ranks) + 1) / ranks))
    return np.mean(precisions)


def learn(name, features, labels, seed):
    if name == "ITQ":
        return code_space(fit_itq(features, BITS, seed))
    if name == "SDH":
        return code_space(fit_sdh(features, labels, BITS, seed))
    if name == CLASSIFIER:
        return code_space(fit_classifier(features, labels, seed))
    return model_space(fit(name, BITS, features, labels, seed=seed))


def compare(training, searched, n_queries, n_seeds, peers_standardised=False):
    """{contender: [(mAP, CPU seconds) for each seed]}. Only bsse is fitted more than once."""
    standard, results = standardiser(training.features), defaultdict(list)
    for name, space in (("L1", l1_space()), ("Standardised L1", l1_space(standard))):
        results[name].append((mean_average_precision(space, searched, L1_QUERIES), 0.0))
    for name in ("ITQ", "SDH", CLASSIFIER, *LEARNERS):
        # The peers scale nothing themselves, so columns in mixed units are scaled for them.
        convert = standard if peers_standardised and name not in LEARNERS else np.asarray
        asked = replace(
            searched, features=convert(searched.features), queries=convert(searched.queries)
        )
        for seed in range(n_seeds if name == "bsse" else 1):
            start = time.process_time()
            space = learn(name, convert(training.features), training.labels, seed)
            seconds = time.process_time() - start
            results[name].append((mean_average_precision(space, asked, n_queries), seconds))
    return results


def as_cells(results, timed=True):
    cells = {}
    for name, runs in results.items():
        precisions, seconds = np.array(runs).T
        took = f" ({seconds.mean():.0f} s)" if timed and seconds.any() else ""
        cells[name] = spread(precisions) + took
    return cells


def fashion(options):
    split = quality_data.fashion_mnist(options.fashion)
    results = compare(split, split, 10_000, options.seeds)
    ratio = np.mean(results["bsse"], axis=0)[1] / results["SDH"][0][1]
    return {"Fashion-MNIST": as_cells(results) | {"bsse / SDH, time": f"{ratio:.2f}"}}


def unseen(options):
    """Learn on seven classes, and search the other three."""
    split, columns, means = quality_data.fashion_mnist(options.fashion), {}, defaultdict(list)

    def only(keep):
        rows, queries = keep(split.labels), keep(split.query_labels)
        return quality_data.Split(
            split.features[rows],
            split.labels[rows],
            split.queries[queries],
            split.query_labels[queries],
        )

    for classes in UNSEEN_CLASSES:
        new = partial(np.isin, test_elements=classes)
        results = compare(only(partial(new, invert=True)), only(new), 3000, options.seeds)
        columns[f"unseen {classes}"] = as_cells(results, timed=False)
        for name, runs in results.items():
            means[name].append([precision for precision, _ in runs])
    return columns | {"unseen, mean": {name: spread(np.mean(v, 0)) for name, v in means.items()}}


def sports(options):
    split = quality_data.daily_sports(options.data)
    return {"daily_sports": as_cells(compare(split, split, 2000, options.seeds, True))}


def letter(options):
    split = quality_data.letter(options.data)
    cells = as_cells(compare(split, split, 4000, options.seeds, True))
    standard = standardiser(split.features)
    votes = [KNeighborsClassifier(k, weights="distance", p=1) for k in (1, 3, 5, 10)]
    for vote in votes:
        vote.fit(standard(split.features), split.labels)
    best = max(vote.score(standard(split.queries), split.query_labels) for vote in votes)
    with tempfile.TemporaryDirectory() as folder:
        table = pd.DataFrame(split.features).add_prefix("x").assign(letter=split.labels)
        index = bsse.build(table, Path(folder, "index"), label="letter", bits=BITS, workers=2)
        found = index.predict(pd.DataFrame(split.queries).add_prefix("x"))["letter"].to_numpy()
    accuracy = {"Standardised L1": best, "bsse": np.mean(found == split.query_labels)}
    return {"letter": cells, "letter, accuracy": {n: spread(a) for n, a in accuracy.items()}}


def main():
    sets = {run.__name__: run for run in (fashion, unseen, sports, letter)}
    options = arguments(
        __doc__,
        ("--data", {"type": Path, "required": True}),
        ("--fashion", {"type": Path, "default": quality_data.FASHION_FOLDER}),
        ("--sets", {"nargs": "+", "choices": sets, "default": list(sets)}),
        ("--seeds", {"type": int, "default": 3}),
    )
    with threadpool_limits(1):
        for name in options.sets:
            show("mAP, with the CPU time of a fit", sets[name](options))


if __name__ == "__main__":
    main()

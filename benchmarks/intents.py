"""Many classes with few labels: precision at 10 on clinc150, as the labels for each intent grow.

    python -m benchmarks.intents --data DIR [--form MiniLM] [--labels 2 4 8 16 32 64]

The index holds the 15,000 published training requests, of which the first few of each intent have
their label. 2,000 of the published test requests search it. Vectors are also asked about with noise
of 1e-6, as float16 and as int8. Texts are also asked about one at a time, for their CPU time.
"""

import logging
import tempfile
import time
from pathlib import Path

import numpy as np
import pandas as pd
from sklearn.metrics.pairwise import cosine_distances

import bsse
from benchmarks.breadth_data import Rows, load
from benchmarks.breadth_peers import TOKENS, tf_idf
from benchmarks.breadth_tasks import Draw, first_of_each
from benchmarks.quality import arguments
from bsse.execution.dask_cluster import connect
from bsse.settings import RunSettings

K, TRAINING, TEST, QUERIES = 10, 15_000, 4500, 2000


def published_split(features, intents):
    random = np.random.default_rng(0)
    rows = random.permutation(TRAINING)
    asked = len(intents) - TEST + random.permutation(TEST)[:QUERIES]
    indexed = features[rows], intents[rows]
    return Draw(*indexed, *indexed, features[asked], intents[asked])


def precision(rows, drawn):
    """The mean over queries, with its standard error."""
    shares = (drawn.row_answers[rows] == drawn.query_answers[:, None]).mean(axis=1)
    return f"{shares.mean():.3f} ± {shares.std() / np.sqrt(len(shares)):.3f}"


def plain_distances(drawn):
    if drawn.rows.vectors is not None:
        yield "Cosine", cosine_distances(drawn.queries.vectors, drawn.rows.vectors)
    if drawn.rows.texts is not None:
        for name, options in zip(("words", "character n-grams"), TOKENS, strict=True):
            yield f"TF-IDF of {name}", cosine_distances(*tf_idf(drawn, **options))


def roughened(vectors):
    step = np.abs(vectors).max() / 127
    yield "noise", vectors + np.random.default_rng(0).normal(0, 1e-6, vectors.shape)
    yield "float16", vectors.astype(np.float16)
    yield "int8", np.rint(vectors / step) * step


def figures(index, drawn):
    def search(queries, rescore=True):
        found = index.search(queries.as_input(), K, rescore=rescore)
        return precision(found["id"].to_numpy().reshape(-1, K), drawn)

    yield "rescored", search(drawn.queries)
    yield "code", search(drawn.queries, rescore=False)
    if drawn.queries.texts is None:
        for name, vectors in roughened(drawn.queries.vectors):
            yield name, search(Rows(vectors.astype(np.float32)))
    elif drawn.queries.vectors is None:
        for rescore in (False, True):
            texts, start = drawn.queries.texts[:300].tolist(), time.process_time()
            for text in texts:
                index.search({"text": text}, K, rescore=rescore)
            milliseconds = 1e3 * (time.process_time() - start) / len(texts)
            yield "one rescored query" if rescore else "one query", f"{milliseconds:.2f} ms"
    stated = index.info()["grade"]["figures"].get("accuracy")
    if stated:
        right = index.predict(drawn.queries.as_input())["y"].to_numpy() == drawn.query_answers
        yield "accuracy", f"{right.mean():.3f}, stated {stated['low']:.3f} to {stated['high']:.3f}"


def main():
    options = arguments(
        __doc__,
        ("--data", {"type": Path, "required": True}),
        ("--cache", {"type": Path, "default": Path("out/breadth")}),
        ("--form", {"choices": ("MiniLM", "text", "text + MiniLM"), "default": "MiniLM"}),
        ("--labels", {"type": int, "nargs": "+", "default": (2, 4, 8, 16, 32, 64)}),
        ("--workers", {"type": int, "default": 2}),
    )
    logging.getLogger("bsse").setLevel(logging.ERROR)
    drawn = published_split(*load(f"clinc150, {options.form}", options.data, options.cache))
    for name, distances in plain_distances(drawn):
        print(f"{name}: {precision(distances.argpartition(K, axis=1)[:, :K], drawn)}")
    with connect(RunSettings(workers=options.workers)) as client:
        for count in options.labels:
            known = pd.Series(drawn.answers, dtype="Int64").where(
                first_of_each(drawn.answers, count)
            )
            with tempfile.TemporaryDirectory() as folder:
                rows, meta = drawn.rows.as_input(), pd.DataFrame({"y": known})
                index = bsse.build(rows, folder, meta=meta, label="y", client=client)
                cells = (f"{name} {cell}" for name, cell in figures(index, drawn))
                print(f"{count} labels, as {index.info()['task']}", *cells, sep=" | ", flush=True)


if __name__ == "__main__":
    main()

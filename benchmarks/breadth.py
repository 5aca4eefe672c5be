"""The defaults on tasks with few examples: quality beside peers, and whether stated figures hold.

    python -m benchmarks.breadth --data DIR [--half development] [--draws 3] [--only TEXT]

The defaults may be tuned on the development half, and never on the test half. Codes have 128
bits. Quality is the mean average precision of fresh queries' first 100 results or, for targets, the
share of their variance that is predicted. Every peer predicts by bsse's own local regression. The
tables come from Debian's r-cran-mlbench, r-cran-modeldata, r-cran-kernlab and r-cran-ggplot2, and
three pretrained models are fetched from the model hub.
"""

import logging
import re
import tempfile
import warnings
from collections import defaultdict
from pathlib import Path

import numpy as np
import pandas as pd

import bsse
from benchmarks.breadth_data import load
from benchmarks.breadth_peers import BITS, CODES, REAL, linear_guesses, peers
from benchmarks.breadth_tasks import HALVES, draw
from benchmarks.quality import arguments, show
from bsse.execution.dask_cluster import connect
from bsse.ingest.queries import read_queries
from bsse.search.predictor import Predictor
from bsse.settings import RunSettings

DEPTH, SURE = 100, 0.9
CODE, RESCORED = "Code", "Rescored"


def build(task, drawn, folder, seed, client):
    answers = pd.Series(drawn.answers)
    if drawn.labelled is not None:
        answers = answers.astype("Int64").where(drawn.labelled)
    told = {
        "meta": pd.DataFrame({"y": answers}),
        "target" if task.kind == "target" else "label": "y",
    }
    if task.kind == "unseen":
        told["group"] = "y"
    if drawn.pairs is not None:
        told = {"pairs": drawn.pairs, "link": drawn.link and drawn.link.as_input()}
    return bsse.build(
        drawn.features.as_input(), folder, bits=BITS, seed=seed, client=client, **told
    )


def searched(index, drawn, rescore):
    """Each query's first rows, as `search` gives them, without the query itself."""
    found = index.search(drawn.queries.as_input(), DEPTH + 1, rescore=rescore)
    return _others(found["id"].to_numpy().reshape(len(drawn.queries), -1), drawn)


def _others(rows, drawn):
    if drawn.query_places is not None:
        last = np.argsort(rows == drawn.query_places[:, None], axis=1, kind="stable")
        rows = np.take_along_axis(rows, last, axis=1)[:, :-1]
    return rows[:, :DEPTH]


def average_precision(rows, drawn):
    relevant = drawn.relevant()
    hits = np.take_along_axis(relevant, rows, axis=1)
    precisions = hits.cumsum(axis=1) / np.arange(1, rows.shape[1] + 1)
    return (precisions * hits).sum(axis=1) / relevant.sum(axis=1).clip(1, DEPTH)


def explained(guesses, drawn):
    return 1 - (guesses - drawn.query_answers) ** 2 / drawn.query_answers.var()


def quality_by(distances, index, task, drawn):
    """One number for each query, from a peer's (queries, rows) distances."""
    order = distances.argsort(axis=1, kind="stable")
    if task.kind != "target":
        return average_precision(_others(order[:, : DEPTH + 1], drawn), drawn)
    version, order = index.version, order[:, : index.version.aspect.neighbourhood.k]
    batches = read_queries(drawn.queries.as_input(), version.schema, sketcher=version.sketcher)
    features = np.vstack([batch.features for batch in batches])
    nearest = np.take_along_axis(distances, order, axis=1), order
    return explained(Predictor(version).predict_from(features, *nearest)["y"].to_numpy(), drawn)


def is_covered(index, task, drawn, rows):
    """Whether the interval of the verdict's headline holds the figure from fresh rows."""
    grade = index.info()["grade"]
    name, stated = next(iter((grade["figures"] | grade["rescored"]).items()))
    hits = np.take_along_axis(drawn.relevant(), rows[:, :10], axis=1)
    if task.kind == "pairs":
        is_partner = rows == drawn.partners[:, None]
        ranks = (is_partner | (rows < grade["rows"])).cumsum(axis=1)  # among as many rows
        fresh = (is_partner & (ranks <= 10)).any(axis=1).mean()
    elif name == "recall_at_10":
        fresh = np.mean(hits.sum(axis=1) / drawn.relevant().sum(axis=1).clip(1))
    elif name == "precision_at_10":
        fresh = hits.mean()
    else:
        guesses = index.predict(drawn.queries.as_input())["y"].to_numpy()
        errors = guesses - drawn.query_answers
        fresh = np.mean(errors == 0 if name == "accuracy" else errors**2)
    return stated["low"] <= fresh <= stated["high"]


def sure_pairs(index, task, drawn, client):
    """The pairs that `join` states at SURE or more: how many are true, and how many there are."""
    if task.kind not in ("pairs", "label"):
        return 0, 0
    others, answers = drawn.queries[:500].as_input(), drawn.query_answers
    if task.kind == "pairs":
        others, answers = None, drawn.answers
    found = index.join(others, client=client).to_pandas().query(f"probability >= {SURE}")
    return int((answers[found.left_id] == drawn.answers[found.right_id]).sum()), len(found)


def against_a_linear_model(index, task, drawn):
    """The accuracy or the variance explained of `predict`, and of the best ridge on n-grams."""
    ours = index.predict(drawn.queries.as_input())["y"].to_numpy()
    scores = [
        np.mean(
            explained(guesses, drawn) if task.kind == "target" else guesses == drawn.query_answers
        )
        for guesses in (ours, *linear_guesses(task, drawn))
    ]
    return scores[0], max(scores[1:])


def run(task, options, client):
    features, answers = load(task.source, options.data, options.cache)
    qualities, covered, sure, linear = defaultdict(list), [], np.zeros(2, int), []
    for seed in range(options.draws):
        drawn = draw(task, features, answers, seed)
        with tempfile.TemporaryDirectory() as folder:
            index = of_rows = build(task, drawn, Path(folder, "index"), seed, client)
            if task.kind == "unseen":
                rows = drawn.rows.as_input()
                of_rows = bsse.build(rows, Path(folder, "rows"), model=index, client=client)
            rescored = searched(of_rows, drawn, rescore=True)
            if task.kind == "target":
                guesses = index.predict(drawn.queries.as_input())["y"].to_numpy()
                qualities[RESCORED].append(explained(guesses, drawn))
            else:
                qualities[CODE].append(average_precision(searched(of_rows, drawn, False), drawn))
                qualities[RESCORED].append(average_precision(rescored, drawn))
            for name, variants in peers(task, drawn, seed).items():
                of_variants = [quality_by(one, index, task, drawn) for one in variants]
                qualities[name].append(max(of_variants, key=np.mean))
            covered.append(is_covered(index, task, drawn, rescored))
            sure += sure_pairs(index, task, drawn, client)
            if features.vectors is None and drawn.pairs is None:
                linear.append(against_a_linear_model(index, task, drawn))
    return qualities, covered, sure, linear


def lead_in_errors(qualities):
    """Over the best real-valued peer. The error is that over queries or over draws, if larger."""
    best = max(qualities.keys() & REAL, key=lambda name: np.hstack(qualities[name]).mean())
    gains = [a - b for a, b in zip(qualities[RESCORED], qualities[best], strict=True)]
    samples = np.hstack(gains), np.array([of_draw.mean() for of_draw in gains])
    error = max(np.std(s, ddof=1) / np.sqrt(len(s)) for s in samples if len(s) > 1)
    return samples[0].mean() / error


def main():
    options = arguments(
        __doc__,
        ("--data", {"type": Path, "required": True}),
        ("--cache", {"type": Path, "default": Path("out/breadth")}),
        ("--half", {"choices": HALVES, "default": "test"}),
        ("--draws", {"type": int, "default": 3}),
        ("--only", {"default": "", "help": "the tasks whose name matches this pattern"}),
        ("--workers", {"type": int, "default": 2}),
    )
    logging.getLogger("bsse").setLevel(logging.ERROR)
    warnings.simplefilter("ignore")  # The peers', about few rows.
    columns = {name: {} for name in (RESCORED, *REAL, "Lead", CODE, *CODES, "Covered")}
    leads, covers, joins = [], [], []
    with connect(RunSettings(workers=options.workers)) as client:
        for task in (task for task in HALVES[options.half] if re.search(options.only, str(task))):
            qualities, covered, sure, linear = run(task, options, client)
            leads.append(lead_in_errors(qualities))
            covers += covered
            joins.append(sure)
            cells = {name: f"{np.hstack(values).mean():.3f}" for name, values in qualities.items()}
            cells |= {"Lead": f"{leads[-1]:+.1f}", "Covered": f"{sum(covered)} of {len(covered)}"}
            if sure[1]:
                cells["Sure and true"] = f"{sure[0] / sure[1]:.1%} of {sure[1]:,}"
            if linear:
                cells["Predict, linear"] = "{:.3f}, {:.3f}".format(*np.mean(linear, axis=0))
            print(task, *(f"{name}: {cell}" for name, cell in cells.items()), sep=" | ", flush=True)
            for name, cell in cells.items():
                columns.setdefault(name, {})[str(task)] = cell
    show(f"The {options.half} half", columns)
    print(f"The smallest lead over the real-valued peers is {min(leads):+.1f} standard errors.")
    print(f"The 95% interval covered the fresh figure {sum(covers)} times in {len(covers)}.")
    if shares := [true / stated for true, stated in joins if stated]:
        true = f"{np.mean(shares):.1%} true over the tasks, {min(shares):.1%} on the worst"
        print(f"Pairs stated at {SURE} or more: {true}.")


if __name__ == "__main__":
    main()

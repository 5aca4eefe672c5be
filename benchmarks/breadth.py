"""The defaults on tasks with few examples: quality beside peers, and whether stated figures hold.

    python -m benchmarks.breadth --data DIR [--half development] [--draws 3] [--only TEXT]

The defaults may be tuned on the development half, and never on the test half. Codes have 128
bits. Quality is the mean average precision of fresh queries or, for targets, the share of their
variance that is predicted. The tables come from Debian's r-cran-mlbench, r-cran-modeldata,
r-cran-kernlab and r-cran-ggplot2, and three pretrained models are fetched from the model hub.
"""

import logging
import tempfile
import warnings
from collections import defaultdict
from pathlib import Path

import numpy as np
import pandas as pd
from scipy.stats import rankdata

import bsse
from benchmarks.baselines import fit_itq, fit_nca, fit_rotation, fit_sdh
from benchmarks.breadth_data import load
from benchmarks.breadth_tasks import HALVES, draw
from benchmarks.quality import arguments, code_space, l1_space, show, standardiser
from bsse.execution.dask_cluster import connect
from bsse.settings import RunSettings

BITS, SURE = 128, 0.9
UNLEARNED = ("ITQ", "Rotation", "L1")
_TARGET_CLASSES = 10  # SDH and NCA need labels, so they get the target's deciles.


def distances_of(space, drawn):
    """(queries, rows), where a query is far from itself."""
    distances = space(drawn.rows)(drawn.queries)
    if drawn.query_places is not None:
        distances[np.arange(len(distances)), drawn.query_places] = distances.max() + 1
    return distances


def relevant_to(drawn):
    relevant = drawn.query_answers[:, None] == drawn.row_answers
    if drawn.query_places is not None:
        relevant[np.arange(len(relevant)), drawn.query_places] = False
    return relevant


def ranked_hits(distances, drawn):
    steps = np.rint(distances * (65535 / distances.max())).astype(np.uint16)
    return np.take_along_axis(relevant_to(drawn), steps.argsort(axis=1, kind="stable"), axis=1)


def quality(space, task, drawn):
    """One number for each query."""
    if task.kind == "target":
        return explained(neighbour_mean(space, drawn), drawn)
    ranks = (1 + np.flatnonzero(hits) for hits in ranked_hits(distances_of(space, drawn), drawn))
    return np.array([np.mean(np.arange(1, len(own) + 1) / own) if len(own) else 0 for own in ranks])


def explained(guesses, drawn):
    return 1 - (guesses - drawn.query_answers) ** 2 / drawn.query_answers.var()


def neighbour_mean(space, drawn):
    """The mean target of the k nearest rows, with k chosen by leaving one row out."""
    distances_to, targets = space(drawn.rows), drawn.row_answers
    own = distances_to(drawn.rows[:1000])
    np.fill_diagonal(own, np.inf)

    def means(distances):
        nearest = targets[distances.argsort(axis=1, kind="stable")[:, :64]]
        return nearest.cumsum(axis=1) / np.arange(1, 65)

    best = ((means(own) - targets[:1000, None]) ** 2).mean(axis=0).argmin()
    return means(distances_to(drawn.queries))[:, best]


def peers(task, drawn, seed):
    """Each peer's quality. ITQ and the rotation get the better of raw and standardised rows."""
    labelled, labels = np.arange(len(drawn.features)), drawn.answers
    if task.kind == "pairs":
        labelled = np.unique(drawn.pairs)
        labels = labels[labelled]
    elif task.kind == "target":
        labels = rankdata(labels, "min").astype(int) * _TARGET_CLASSES // (len(labels) + 1)

    def tried(fit, convert):
        encode = fit(convert(drawn.features))
        return quality(code_space(lambda rows: encode(convert(rows))), task, drawn)

    forms = np.asarray, standardiser(drawn.features)
    itq = [tried(lambda rows: fit_itq(rows, BITS, seed), form) for form in forms]
    rotated = [tried(lambda rows: fit_rotation(rows, BITS, seed), form) for form in forms]
    better = int(np.argmax(np.mean(itq, axis=1)))
    found = {
        "ITQ": itq[better],
        "Rotation": max(rotated, key=np.mean),
        "SDH": tried(lambda rows: fit_sdh(rows[labelled], labels, BITS, seed), forms[better]),
        "NCA": tried(lambda rows: fit_nca(rows[labelled], labels, rows, BITS, seed), forms[better]),
    }
    if task.kind == "target":
        found["L1"] = quality(l1_space(forms[1]), task, drawn)
    return found


def build(task, drawn, folder, seed, client):
    told = {"meta": pd.DataFrame({"y": drawn.answers})}
    if task.kind == "pairs":
        told = {"pairs": drawn.pairs}
    told |= {"target": {"target": "y"}, "label": {"label": "y"}, "pairs": {}}.get(
        task.kind, {"label": "y", "group": "y"}
    )
    return bsse.build(drawn.features, folder, seed=seed, client=client, **told)


def space_of(index):
    def encode(rows):
        codes = index.encode(rows)["code"].to_pylist()
        return np.frombuffer(b"".join(codes), np.uint8).reshape(len(codes), -1)

    return code_space(encode, np.array(index.info()["weights"]))


def is_covered(index, task, drawn):
    """Whether the interval of the verdict's headline holds the figure from fresh rows."""
    grade = index.info()["grade"]
    name, stated = next(iter(grade["figures"].items()))
    if task.kind == "pairs":
        distances = distances_of(space_of(index), drawn)
        own = distances[np.arange(len(distances)), drawn.partners][:, None]
        among = distances[:, : grade["rows"]]
        nearer, tied = (among < own).sum(axis=1), np.maximum((among == own).sum(axis=1), 1)
        fresh = np.clip((10 - nearer) / tied, 0, 1).mean()
    elif task.kind == "unseen":
        fresh = ranked_hits(distances_of(space_of(index), drawn), drawn)[:, :10].mean()
    else:
        fresh = index.evaluate(drawn.queries, meta=pd.DataFrame({"y": drawn.query_answers}))[name]
    return stated["low"] <= fresh <= stated["high"]


def sure_pairs(index, task, drawn, client):
    """The pairs that `join` states at SURE or more: how many are true, and how many there are."""
    if task.kind not in ("pairs", "label"):
        return 0, 0
    others, answers = drawn.queries[:500], drawn.query_answers
    if task.kind == "pairs":
        others, answers = None, drawn.answers
    found = index.join(others, client=client).to_pandas().query(f"probability >= {SURE}")
    return int((answers[found.left_id] == drawn.answers[found.right_id]).sum()), len(found)


def run(task, options, client):
    features, answers = load(task.source, options.data, options.cache)
    qualities, covered, sure = defaultdict(list), [], np.zeros(2, int)
    for seed in range(options.draws):
        drawn = draw(task, features, answers, seed)
        with tempfile.TemporaryDirectory() as folder:
            index = build(task, drawn, Path(folder, "index"), seed, client)
            if task.kind == "target":
                ours = explained(index.predict(drawn.queries)["y"].to_numpy(), drawn)
            else:
                ours = quality(space_of(index), task, drawn)
            covered.append(is_covered(index, task, drawn))
            sure += sure_pairs(index, task, drawn, client)
        for name, values in ({"bsse": ours} | peers(task, drawn, seed)).items():
            qualities[name].append(values)
    return qualities, covered, sure


def lead_in_errors(qualities):
    """Over the best unlearned peer. The error is that over queries or over draws, if larger."""
    best = max(qualities.keys() & UNLEARNED, key=lambda name: np.hstack(qualities[name]).mean())
    gains = [ours - theirs for ours, theirs in zip(qualities["bsse"], qualities[best], strict=True)]
    samples = np.hstack(gains), np.array([own.mean() for own in gains])
    error = max(np.std(s, ddof=1) / np.sqrt(len(s)) for s in samples if len(s) > 1)
    return samples[0].mean() / error


def main():
    options = arguments(
        __doc__,
        ("--data", {"type": Path, "required": True}),
        ("--cache", {"type": Path, "default": Path("out/breadth")}),
        ("--half", {"choices": HALVES, "default": "test"}),
        ("--draws", {"type": int, "default": 3}),
        ("--only", {"default": "", "help": "the tasks whose name holds this"}),
    )
    logging.getLogger("bsse").setLevel(logging.ERROR)
    warnings.simplefilter("ignore")  # NCA's and Faiss's, about few rows
    columns, ranks, leads, covers, joins = defaultdict(dict), defaultdict(list), [], [], []
    with connect(RunSettings(workers=2)) as client:
        for task in (task for task in HALVES[options.half] if options.only in str(task)):
            qualities, covered, sure = run(task, options, client)
            means = {name: np.hstack(values).mean() for name, values in qualities.items()}
            for name, rank in zip(means, rankdata(np.negative([*means.values()])), strict=True):
                ranks[name].append(rank)
            leads.append(lead_in_errors(qualities))
            covers += covered
            joins.append(sure)
            cells = {name: f"{mean:.3f}" for name, mean in means.items()} | {
                "Lead, in errors": f"{leads[-1]:+.1f}",
                "Covered": f"{sum(covered)} of {len(covered)}",
                "Sure and true": f"{sure[0] / sure[1]:.1%} of {sure[1]:,}" if sure[1] else "",
            }
            print(task, *(f"{name}: {cell}" for name, cell in cells.items()), sep=" | ", flush=True)
            for name, cell in cells.items():
                columns[name][str(task)] = cell
    for name, own in ranks.items():
        columns[name]["Mean rank"] = f"{np.mean(own):.2f}"
    show(f"The {options.half} half", columns)
    shares = [true / stated for true, stated in joins if stated]
    print(f"The smallest lead over no learning is {min(leads):+.1f} standard errors.")
    print(f"The 95% interval covered the fresh figure {sum(covers)} times in {len(covers)}.")
    if shares:
        print(
            f"Pairs stated at {SURE} or more: {np.mean(shares):.1%} true over the tasks,", end=" "
        )
        print(f"{min(shares):.1%} on the worst.")


if __name__ == "__main__":
    main()

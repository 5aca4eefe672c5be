"""The `dedupe` package, asking 200 questions of its own choice, as its CSV example does.

    python dedupe_peer.py ROWS.csv CLUSTERS.csv SEED

It needs only that package. Every column is a String variable, and the truth answers.
"""

import csv
import random
import sys

import dedupe
import numpy as np

QUESTIONS = 200


def main(path: str, out: str, seed: str) -> None:
    random.seed(int(seed))
    np.random.seed(int(seed))
    with open(path, newline="", encoding="utf-8") as file:
        rows = {row["id"]: row for row in csv.DictReader(file)}
    columns = [name for name in next(iter(rows.values())) if name not in ("id", "entity")]
    records = {
        place: {"id": row["id"]} | {c: " ".join(row[c].lower().split()) or None for c in columns}
        for place, row in enumerate(rows.values())
    }
    variables = [
        dedupe.variables.String(name, has_missing=not all(r[name] for r in records.values()))
        for name in columns
    ]
    learner = dedupe.Dedupe(variables, num_cores=2, in_memory=True)
    learner.prepare_training(records)
    for _ in range(QUESTIONS):
        left, right = pair = learner.uncertain_pairs()[0]
        same = rows[left["id"]]["entity"] == rows[right["id"]]["entity"]
        learner.mark_pairs({"match": [pair] * same, "distinct": [pair] * (not same)})
    learner.train()
    with open(out, "w", newline="", encoding="utf-8") as file:
        writer = csv.writer(file)
        writer.writerow(["id", "cluster"])
        for cluster, (places, _) in enumerate(learner.partition(records, 0.5)):
            writer.writerows((records[place]["id"], cluster) for place in places)


if __name__ == "__main__":
    main(*sys.argv[1:])

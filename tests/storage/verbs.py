"""Every verb of an index, asked through the public interface alone.

The same questions were put to the release that stored each archive, so they must never change.
"""

import json
import tempfile

import pyarrow as pa
import pyarrow.parquet as pq

import bsse

# Far enough to hold unlike pairs, for an index that has no radius of its own.
JOIN_RADIUS_SHARE = 0.25

FORMAT_3_QUESTIONS = {
    "entities": {
        "encode": lambda index, rows: index.encode(rows),
        "match": lambda index, rows: index.match(rows, threshold=0.001),
        "judge": lambda index, rows: index.judge(rows[1:], rows[:-1]),
        "entities": lambda index, _: index.entities(),
    },
    "rescored": {
        "encode": lambda index, rows: index.encode(rows),
        "search": lambda index, rows: index.search(rows, k=3, rescore=True, exact=True),
        "predict": lambda index, rows: index.predict(rows, details=True),
    },
    "aspects": {
        "encode": lambda index, rows: index.encode(rows, by="maker"),
        "search": lambda index, rows: index.search(rows, by={"kind": 2, "price": 1, "maker": -1}),
        "predict": lambda index, rows: index.predict(rows),
    },
}


def ask_every_verb(index, queries, client):
    """The answers by verb. One that the index refuses has the refusal as its answer."""
    ids = index.search(queries, k=2, exact=True)["id"].to_pylist()
    stored_pairs = pa.table({"left": ids[::2], "right": ids[1::2]})
    partners = pa.table({"left": query_ids(index, queries), "right": ids[::2]})
    questions = {
        "encode": lambda: index.encode(queries),
        "search": lambda: index.search(queries, k=5),
        "search by id": lambda: index.search(ids=ids[:10], k=3),
        "predict": lambda: index.predict(queries, details=True),
        "judge": lambda: index.judge(queries[1:], queries[:-1]),
        "judge stored": lambda: index.judge(pairs=stored_pairs),
        "explain": lambda: pa.concat_tables(
            index.explain(*ids[at : at + 2]) for at in range(0, 10, 2)
        ),
        "evaluate": lambda: as_row(index.evaluate(queries)),
        "evaluate pairs": lambda: as_row(index.evaluate(queries, partners)),
        "suggest": lambda: index.suggest(20).select(["left", "right"]),
        "join": lambda: join(index, None, client),
        "join queries": lambda: join(index, queries, client),
        "dedupe": lambda: index.dedupe(client=client),
        "merged": lambda: merged(index, client),
        "link": lambda: index.link(queries, threshold=0.05, client=client),
        "link one to one": lambda: index.link(queries, one_to_one=True, client=client),
    }
    return {verb: answer_or_refusal(ask) for verb, ask in questions.items()}


def answer_or_refusal(ask):
    try:
        return ask()
    except bsse.InputError:
        return pa.table({"refused": [True]})


def query_ids(index, queries):
    return index.encode(queries)["id"]


def as_row(figures):
    return pa.Table.from_pylist([json.loads(json.dumps(figures))])


def join(index, data, client):
    about = index.info()
    radius = None if about["radius"] is not None else JOIN_RADIUS_SHARE * sum(about["weights"])
    pairs = index.join(data, radius=radius, client=client)
    return pairs.sort_by([("left_id", "ascending"), ("right_id", "ascending")])[:500]


def merged(index, client):
    with tempfile.TemporaryDirectory() as folder:
        index.dedupe(merged=f"{folder}/merged.parquet", client=client)
        return pq.read_table(f"{folder}/merged.parquet")[:100]

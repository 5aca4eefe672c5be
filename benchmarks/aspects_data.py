"""The data sets of `benchmarks.aspects`: rows, queries that no build sees, and what they want."""

from collections.abc import Callable
from dataclasses import dataclass, field

import numpy as np
import pandas as pd
from scipy.spatial.distance import cdist

from benchmarks.breadth_tasks import first_of_each

QUERIES = 1500  # The first third may choose weights, and the others are the test.
ROWS, LABELS = 40_000, 4000
_NEAR_POSES = 0.02  # A pose is near a query if it is among this share of the rows.
_NEAR_PRICE = 1.5


@dataclass(frozen=True)
class Case:
    rows: pd.DataFrame
    queries: pd.DataFrame
    aspects: dict[str, dict]
    alike: dict[str, Callable[[np.ndarray], np.ndarray]]
    """For each aspect, whether each of (queries, k) rows is like its query."""
    mixes: list[tuple[str, str, int]]
    """Two aspects, of which the second is wanted alike (1) or unlike (-1)."""
    options: dict = field(default_factory=dict)


def same(name, rows, queries):
    ours, theirs = rows[name].to_numpy(), queries[name].to_numpy()
    return lambda found: ours[found] == theirs[:, None]


def sports_split(data):
    """The rows of nine in ten segments, and queries from the others."""
    table = pd.read_parquet(data / "daily_sports.parquet")
    table["segment"] = table.groupby(["activity", "subject", "segment"]).ngroup()
    is_asked = np.random.default_rng(0).random(table.segment.max() + 1)[table.segment] < 0.1
    table = table.sort_values(["segment", "sample"]).drop(columns="sample")
    is_asked = is_asked[table.index]
    return table[~is_asked], table[is_asked].sample(QUERIES, random_state=0)


def sports_case(rows, queries):
    names = ["activity", "subject"]
    rows = rows.reset_index(drop=True)
    known = rows[names].astype("Int64").where(pd.Series(rows.index < LABELS), axis=0)
    return Case(
        rows.assign(**known),
        queries,
        {name: {"label": name} for name in names},
        {name: same(name, rows, queries) for name in names},
        [("activity", "subject", 1), ("activity", "subject", -1), ("subject", "activity", -1)],
        {"group": "segment"},
    )


def daily_sports(data):
    rows, queries = sports_split(data)
    return sports_case(rows.sample(ROWS, random_state=0), queries)


def million(data, n_rows):
    """Readings at random moments between two consecutive samples of a segment of daily_sports."""
    rows, queries = sports_split(data)
    rng, sensors = np.random.default_rng(0), rows.columns.drop(["activity", "subject", "segment"])
    starts = rng.choice(np.flatnonzero(np.diff(rows.segment) == 0), n_rows)
    values, shares = rows[sensors].to_numpy(), rng.random((n_rows, 1), np.float32)
    between = pd.DataFrame(
        (1 - shares) * values[starts] + shares * values[starts + 1], None, sensors
    )
    labels = rows.drop(columns=sensors).iloc[starts].reset_index(drop=True)
    return sports_case(pd.concat([labels, between], axis=1), queries)


def cmu_mocap(data):
    table = pd.read_parquet(data / "cmu_mocap.parquet")
    is_asked = table["clip"].isin(table["clip"].drop_duplicates().sample(frac=0.1, random_state=0))
    joints = {"arms": ("shoulder", "elbow", "wrist"), "legs": ("hip", "knee", "ankle")}
    columns = {name: [c for c in table if c[2:-2] in parts] for name, parts in joints.items()}
    table = table[columns["arms"] + columns["legs"]].astype(np.float32)
    rows = table[~is_asked].sample(ROWS, random_state=0)
    queries = table[is_asked].sample(QUERIES, random_state=0)

    def near(names):
        distances = cdist(queries[names], rows[names])
        is_near = distances <= np.quantile(distances[:, ::8], _NEAR_POSES, axis=1, keepdims=True)
        return lambda found: np.take_along_axis(is_near, found, 1)

    aspects = {name: {"near": names} for name, names in columns.items()}
    alike = {name: near(names) for name, names in columns.items()}
    return Case(rows, queries, aspects, alike, [("arms", "legs", 1)])


def walmart_amazon(data):
    table = pd.read_csv(data / "matching/walmart-amazon/right.csv")
    table = table[["title", "category", "brand", "price"]].dropna().sample(frac=1, random_state=0)
    rows, queries = table[QUERIES:], table[:QUERIES]
    ours, theirs = rows.price.to_numpy(), queries.price.to_numpy()[:, None]

    def near_price(found):
        return (ours[found] <= _NEAR_PRICE * theirs) & (theirs <= _NEAR_PRICE * ours[found])

    aspects = {name: {"label": name} for name in ("category", "brand")}
    alike = {name: same(name, rows, queries) for name in aspects} | {"price": near_price}
    # Prices span four orders of magnitude, and their ranks follow a ratio better than they do.
    aspects["price"] = {"near": ["price"], "scaling": "quantile"}
    mixes = [("category", "price", 1), ("category", "brand", 1), ("category", "brand", -1)]
    return Case(rows, queries, aspects, alike, mixes, {"task": "classes"})


def clinc150(data):
    """Eight requests of each intent have their labels."""
    table = pd.read_csv(data / "retrieval/clinc150.csv").sample(frac=1, random_state=0)
    names = ["domain", "intent"]
    rows, queries = (table[table.split == part][["text", *names]] for part in ("train", "test"))
    queries, is_known = queries[:QUERIES], first_of_each(pd.factorize(rows.intent)[0], 8)
    return Case(
        rows.assign(**{name: rows[name].where(is_known) for name in names}),
        queries,
        {name: {"label": name} for name in names},
        {name: same(name, rows, queries) for name in names},
        [("domain", "intent", -1)],
    )


CASES = {case.__name__: case for case in (daily_sports, cmu_mocap, walmart_amazon, clinc150)}

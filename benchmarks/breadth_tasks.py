"""The tasks of `benchmarks.breadth`: a few examples from a data set, and fresh rows to test on."""

from dataclasses import dataclass
from itertools import combinations
from typing import NamedTuple

import numpy as np
import pandas as pd

from benchmarks.breadth_data import Rows

_MOST_QUERIES = 2000
_MOST_INDEXED = 7500  # where most rows are unlabelled
_KNOWN_SHARE = 0.6  # of the entities or classes, which the examples may come from


class Task(NamedTuple):
    source: str
    kind: str
    """pairs, label or target; unseen: labels, tested on classes that have no example; each class:
    so many labels for each, among unlabelled rows; or queries: so many, with their documents."""
    n_examples: int

    def __str__(self):
        return f"{self.source}: {self.kind}, {self.n_examples:,}"


HALVES = {
    "development": [
        Task("dblp-scholar, MiniLM", "pairs", 500),
        Task("musicbrainz, E5", "pairs", 100),
        Task("splink-fake, n-grams", "pairs", 100),
        Task("musicbrainz, n-grams", "pairs", 500),
        Task("Fashion, snapped twice", "pairs", 5000),
        Task("Satellite, measured again", "pairs", 500),
        Task("Vehicle", "label", 100),
        Task("hpc_data", "label", 500),
        Task("DNA", "label", 500),
        Task("Satellite", "label", 5000),
        Task("digits", "label", 100),
        Task("digits", "unseen", 500),
        Task("dblp venues, E5", "label", 500),
        Task("Fashion, DINOv2", "label", 5000),
        Task("concrete", "target", 100),
        Task("diabetes", "target", 100),
        Task("ames", "target", 500),
        Task("google prices, MiniLM", "target", 500),
        Task("diamonds", "target", 5000),
        Task("clinc150, text", "each class", 8),
        Task("clinc150, MiniLM", "each class", 4),
        Task("clinc150, text + MiniLM", "each class", 32),
        Task("walmart kinds, text", "each class", 16),
        Task("walmart kinds, text + MiniLM", "label", 500),
        Task("walmart titles, text", "target", 500),
        Task("cranfield, text", "queries", 100),
        Task("cranfield titles, MiniLM", "queries", 600),
    ],
    "test": [
        Task("walmart-amazon, E5", "pairs", 500),
        Task("historical, MiniLM", "pairs", 5000),
        Task("historical, n-grams", "pairs", 500),
        Task("cora, E5", "pairs", 100),
        Task("MNIST, snapped twice", "pairs", 500),
        Task("cells, measured again", "pairs", 100),
        Task("spam", "label", 100),
        Task("Vowel", "label", 500),
        Task("cells", "label", 500),
        Task("Shuttle", "label", 5000),
        Task("MNIST", "label", 500),
        Task("MNIST", "unseen", 500),
        Task("MNIST, DINOv2", "label", 100),
        Task("walmart categories, MiniLM", "label", 500),
        Task("car_prices", "target", 100),
        Task("Sacramento", "target", 500),
        Task("stackoverflow", "target", 500),
        Task("walmart prices, E5", "target", 100),
        Task("Chicago", "target", 5000),
        Task("tate artists, text", "each class", 4),
        Task("walmart brands, E5", "each class", 16),
        Task("walmart brands, text + E5", "each class", 8),
        Task("letter", "each class", 32),
        Task("food reviews, text + MiniLM", "label", 500),
        Task("google titles, text", "target", 500),
        Task("abt names, text", "queries", 100),
        Task("abt names, E5", "queries", 500),
    ],
}


@dataclass(frozen=True)
class Draw:
    """Rows to learn from, and queries with the rows that they search."""

    features: Rows
    answers: np.ndarray
    rows: Rows
    row_answers: np.ndarray
    queries: Rows
    query_answers: np.ndarray
    query_places: np.ndarray | None = None  # where the queries are themselves among the rows
    pairs: np.ndarray | None = None
    partners: np.ndarray | None = None  # for each query, the other row of a fresh pair
    labelled: np.ndarray | None = None  # flags, unless all features have their answers
    link: Rows | None = None  # the queries that the left of the pairs names
    judgments: np.ndarray | None = None  # (queries, rows) flags, in place of their answers

    def relevant(self):
        """(queries, rows) flags."""
        if self.judgments is not None:
            return self.judgments
        relevant = self.query_answers[:, None] == self.row_answers
        if self.query_places is not None:
            relevant[np.arange(len(relevant)), self.query_places] = False
        return relevant


def draw(task, features, answers, seed):
    random = np.random.default_rng(seed)
    if task.kind == "queries":
        return _draw_queries(task.n_examples, features, answers, random)
    order = random.permutation(len(features))
    features = features[order]
    answers = answers[order].astype(np.float64 if task.kind == "target" else np.int64)
    if task.kind in ("label", "target", "each class"):
        n_known, labelled = task.n_examples, None
        if task.kind == "each class":
            n_known = min(3 * len(answers) // 4, _MOST_INDEXED)
            labelled = first_of_each(answers[:n_known], task.n_examples)
        given = features[:n_known], answers[:n_known]
        fresh = np.s_[n_known : n_known + _MOST_QUERIES]
        return Draw(*given, *given, features[fresh], answers[fresh], labelled=labelled)
    names = random.permutation(np.unique(answers))
    is_known = np.isin(answers, names[: round(_KNOWN_SHARE * len(names))])
    if task.kind == "unseen":
        known, fresh = np.flatnonzero(is_known)[: task.n_examples], ~is_known
        rows, asked = (features[fresh], answers[fresh]), np.arange(fresh.sum())[:_MOST_QUERIES]
        return Draw(features[known], answers[known], *rows, rows[0][asked], rows[1][asked], asked)
    members = pd.Series(answers).groupby(answers).indices.values()
    true = random.permutation([pair for rows in members for pair in combinations(rows, 2)])
    listed = true[is_known[true[:, 0]]][: task.n_examples]
    asked, partners = true[~is_known[true[:, 0]]][:_MOST_QUERIES].T
    rows = features, answers
    return Draw(*rows, *rows, features[asked], answers[asked], asked, listed, partners)


def first_of_each(labels, count):
    return pd.Series(labels).groupby(labels).cumcount().to_numpy() < count


def _draw_queries(count, features, judged, random):
    n_documents = judged[:, 0].min()
    judgments = np.zeros((len(features), n_documents), bool)
    judgments[*judged.T] = True
    known, fresh = np.split(random.permutation(np.unique(judged[:, 0])), [count])
    documents = features[:n_documents], np.arange(n_documents)
    return Draw(
        *documents,
        *documents,
        features[fresh],
        fresh,
        pairs=np.argwhere(judgments[known]),
        link=features[known],
        judgments=judgments[fresh],
    )

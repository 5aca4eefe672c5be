"""Sizing up a join from samples: how many pairs it has, and which keys find them."""

import logging
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import numpy as np

from bsse.errors import InputError
from bsse.execution.runner import Runner
from bsse.kernels.hamming import as_words
from bsse.options import JoinOptions
from bsse.search.bucket_pairs import Keys
from bsse.search.tuning.radius import (
    DEFAULT_TUNING,
    CodeSample,
    JoinKeys,
    JoinTuning,
    KeyChooser,
    NearPairs,
)
from bsse.storage.codes import CodeStore
from bsse.storage.layout import TableLayout

logger = logging.getLogger("bsse")


@dataclass(frozen=True)
class Sides:
    """What is joined. `left` is None for a join inside `right`."""

    left: CodeStore | None
    right: CodeStore
    weights: np.ndarray
    radius: float

    @property
    def all_pairs(self) -> int:
        n_rows = self.right.n_rows
        return self.left.n_rows * n_rows if self.left else n_rows * (n_rows - 1) // 2


def plan_join(
    runner: Runner,
    sides: Sides,
    layout: TableLayout,
    options: JoinOptions,
    tuning: JoinTuning = DEFAULT_TUNING,
) -> JoinKeys:
    """The cheapest keys that reach the index's recall. A join past a limit is refused."""
    left = _sample(runner, sides.left, tuning.sampled_codes) if sides.left else None
    right = _sample(runner, sides.right, tuning.sampled_codes)
    queries = (left or right).first(tuning.max_queries)
    find = partial(_near_pairs, queries, sides.weights, sides.radius, left is None, tuning)
    near = NearPairs.merged(runner.map(find, _spans(sides.right), "sample pairs"))
    chosen = JoinKeys([[]], 1.0, sides.all_pairs)
    if not options.exact:
        chooser = partial(KeyChooser, left, right, near, sides.weights, sides.radius, tuning)
        choose = partial(
            _choose, chooser, layout.keys, layout.target_recall, options.max_candidates
        )
        chosen = runner.call(choose, "choose keys")
    check_candidates(chosen.candidates, options)
    pairs = chosen.recall * near.total * queries.n_rows / len(queries.rows) / (1 if left else 2)
    if pairs > options.max_pairs:
        raise InputError(
            f"about {pairs:,.0f} of this join's {chosen.candidates:,.0f} candidate pairs are "
            f"within {sides.radius:.6g}, and the limit is {options.max_pairs:,.0f}; "
            "lower --radius, or raise --max-pairs"
        )
    if chosen.recall < layout.target_recall:
        logger.warning(
            "within the limit on candidates, this join finds about %.1f%% of the pairs; for all "
            "of them, use --exact with --max-candidates %d", 100 * chosen.recall, sides.all_pairs,
        )  # fmt: skip
    return chosen


def check_candidates(candidates: float, options: JoinOptions) -> None:
    if candidates > options.max_candidates:
        fix = "leave out --exact" if options.exact else "lower --radius"
        raise InputError(
            f"this join has {candidates:,.0f} candidate pairs, and the limit is "
            f"{options.max_candidates:,.0f}; raise --max-candidates, or {fix}"
        )


def _choose(make: Callable[[], KeyChooser], stored: Keys, recall: float, most: float) -> JoinKeys:
    """The cheapest keys for the recall or, if those cost too much, those of the stored tables."""
    chooser = make()
    best = chooser.cheapest(recall)
    return best if best.candidates <= most else chooser.measured(stored)


def _spans(store: CodeStore) -> list[tuple[CodeStore, range]]:
    return [(store.only(rows), rows) for rows in store.spans()]


def _sample(runner: Runner, store: CodeStore, size: int) -> CodeSample:
    parts = runner.map(partial(_sample_span, size), _spans(store), "sample rows")
    rows, words = map(np.concatenate, zip(*parts, strict=True))
    order = np.random.default_rng(0).permutation(len(rows))
    return CodeSample(rows[order], words[order], store.n_rows)


def _sample_span(size: int, span: tuple[CodeStore, range]) -> tuple[np.ndarray, np.ndarray]:
    store, rows = span
    count = min(-(-size * len(rows) // store.n_rows), len(rows))
    places = np.random.default_rng([rows.start, 1]).choice(len(rows), count, replace=False)
    return places + rows.start, as_words(store.codes.read_rows(rows.start, rows.stop)[places])


def _near_pairs(
    queries: CodeSample,
    weights: np.ndarray,
    radius: float,
    inside: bool,
    tuning: JoinTuning,
    span: tuple[CodeStore, range],
) -> NearPairs:
    store, rows = span
    words = as_words(store.codes.read_rows(rows.start, rows.stop))
    return NearPairs.find(queries, rows, words, weights, radius, inside, tuning)

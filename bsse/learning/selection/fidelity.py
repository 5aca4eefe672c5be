"""With no examples: the code that best keeps the plain distance's nearest rows."""

import numpy as np

from bsse.evaluation.intervals import share_interval
from bsse.learning.recipes import Configuration, fit_plain
from bsse.learning.selection.fold_scorer import K, nearest
from bsse.model.embedding import Embedding
from bsse.model.records import Estimate, TaskMetrics
from bsse.model.scaling import fit_scaler
from bsse.model.spaces import CodeSpace, PlainSpace, Space, spread_of

NEIGHBOURS_FOUND = "neighbours_found"

_QUERY_SHARE = 0.2
_MOST_QUERIES = 1024
_FEWEST_ROWS = 5 * K


def most_faithful(
    entries: list[Configuration],
    sample: np.ndarray,
    plain_distance: str,
    seed: int,
    graded: bool = True,
) -> tuple[Configuration, Embedding, dict[Configuration, float], TaskMetrics | None]:
    """The best entry, its code, every entry's score, and a grade from other queries."""
    if len(sample) < _FEWEST_ROWS or (len(entries) == 1 and not graded):
        return entries[0], _fit(entries[0], sample, seed), {}, None
    shuffled = np.random.default_rng([seed, 6]).permutation(sample)
    queries, rows = np.split(shuffled, [min(int(_QUERY_SHARE * len(sample)), _MOST_QUERIES)])
    scaler = fit_scaler(rows, "standard")

    def neighbours(space: Space) -> np.ndarray:
        return nearest(space.between(space.points(queries), space.points(rows)), K)[1]

    true = neighbours(PlainSpace.of(plain_distance, scaler, spread_of(scaler.impute(rows))))
    found = {}
    for entry in entries:
        near = neighbours(CodeSpace(_fit(entry, rows, seed)))
        found[entry] = (near[:, :, None] == true[:, None]).any(axis=2).mean(axis=1)
    scores = {entry: float(shares[::2].mean()) for entry, shares in found.items()}
    best = max(entries, key=scores.__getitem__)
    shares = found[best][1::2]
    low, high = share_interval(shares, None)
    grade = TaskMetrics(
        task="none",
        plain_distance=plain_distance,
        queries=len(shares),
        rows=len(rows),
        folds=0,
        figures={
            NEIGHBOURS_FOUND: Estimate(
                value=shares.mean(), low=low, high=high, plain=1, standing="level"
            )
        },
    )
    return best, _fit(best, sample, seed), scores, grade


def _fit(entry: Configuration, rows: np.ndarray, seed: int) -> Embedding:
    return fit_plain(entry, rows, fit_scaler(rows, entry.recipe.scaling), seed)

"""Learning what a token weighs, from its column, kind, rarity, position and length.

The loss is contrastive: by cosine, a row's partner should come before its nearest other rows.
"""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import pyarrow as pa
from scipy.optimize import minimize
from scipy.special import log_softmax

from bsse.evaluation.intervals import advantage
from bsse.kernels.overlap import match_gradient, shared_tokens, weigh_matches
from bsse.kernels.sketches import slope_gradient, token_weights
from bsse.search.scan import CodeIndex
from bsse.text.fields import Records
from bsse.text.sketcher import Sketcher, WeightedTokens

FEWEST_PAIRS = 40
_RIVALS = 8
_SEARCHED = 64
_SEARCH_BITS = 512
_SHARPNESS = 15.0  # log odds for each unit of cosine
_RIDGE = 6.0
_STEPS = 25
_CHECKED_SHARE = 0.25
_MOST_SLIP = 0.02  # of a partner's log rank: the noise of the codes that it is taken by
_MOST_BYTES = 2**22  # of the values in all questions


def learn_token_weights(
    plain: Sketcher, values: pa.Table, pairs: np.ndarray, entities: np.ndarray, seed: int
) -> Sketcher:
    """`plain` itself, unless other weights do better on entities that they were not fitted to.

    `pairs` are similar rows of `values`. Rows of different `entities` are taken to be dissimilar.
    """
    if len(pairs) < FEWEST_PAIRS:
        return plain
    rng = np.random.default_rng([seed, 7])
    affordable = _MOST_BYTES * len(values) // (values.nbytes * (2 + _RIVALS))
    pairs = rng.permutation(np.vstack([pairs, pairs[:, ::-1]]))[: max(affordable, FEWEST_PAIRS)]
    near = _nearest(plain, values, pairs[:, 0])
    questions, near = _with_rivals(near, pairs, entities)
    units = entities[questions[:, 0]]
    checked = rng.random(entities.max() + 1)[units] < _CHECKED_SHARE
    if checked.all() or checked.sum() < 2:
        return plain
    contest = _Contest.of(plain, values, questions)
    tried = contest.fit(plain.slopes, ~checked)
    before, after = (contest.losses(slopes)[checked] for slopes in (plain.slopes, tried))
    if advantage(-after, -before, 0.5, units[checked]) <= 0:
        return plain
    # Where rivals are unlisted partners, the loss falls by blurring all rows. Ranks show that.
    searched = _nearest(replace(plain, slopes=tried), values, questions[:, 0])
    slipped = _log_ranks(searched, questions, entities) - _log_ranks(near, questions, entities)
    if max(slipped.mean(), slipped[checked].mean()) > _MOST_SLIP:
        return plain
    return replace(plain, slopes=contest.fit(plain.slopes, np.ones_like(checked)).round(4))


def _nearest(sketcher: Sketcher, values: pa.Table, rows: np.ndarray) -> np.ndarray:
    sketch = replace(sketcher, width=_SEARCH_BITS).sketch(values)
    codes = np.packbits(sketch > sketch.mean(axis=0), axis=1, bitorder="little")
    return CodeIndex(codes).search(codes[rows], _SEARCHED)[1]


def _with_rivals(
    near: np.ndarray, pairs: np.ndarray, entities: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """(questions, 2 + rivals): a row, its partner, and its nearest rows of other entities.

    Also gives `near` for those that have enough rivals.
    """
    own = entities[near] == entities[pairs[:, :1]]
    order = np.argsort(own, axis=1, kind="stable")[:, :_RIVALS]
    enough = ~np.take_along_axis(own, order, 1).any(axis=1)
    return np.hstack([pairs, np.take_along_axis(near, order, 1)])[enough], near[enough]


def _log_ranks(near: np.ndarray, questions: np.ndarray, entities: np.ndarray) -> np.ndarray:
    """Of each partner, among the rows of other entities."""
    ahead = (near == questions[:, 1:2]).cumsum(axis=1) == 0
    return np.log1p((ahead & (entities[near] != entities[questions[:, :1]])).sum(axis=1))


@dataclass(frozen=True)
class _Contest:
    weighted: WeightedTokens
    questions: np.ndarray  # rows of `weighted`
    matches: np.ndarray  # of each question's pairs, and then of each row with itself

    @classmethod
    def of(cls, plain: Sketcher, values: pa.Table, questions: np.ndarray) -> Self:
        rows, places = np.unique(questions, return_inverse=True)
        weighted = plain.weigh(Records(plain.fields, values.take(rows)))
        asked = np.repeat(places[:, 0], places.shape[1] - 1)
        own = np.arange(len(rows))
        pairs = np.column_stack([np.append(asked, own), np.append(places[:, 1:], own)])
        return cls(weighted, places, shared_tokens(weighted.tokens, pairs))

    def losses(self, slopes: np.ndarray) -> np.ndarray:
        return -log_softmax(_SHARPNESS * self._cosines(slopes)[0], axis=1)[:, 0]

    def fit(self, start: np.ndarray, used: np.ndarray) -> np.ndarray:
        """A column's slopes are shared ones plus its own, so that few examples go far."""
        tokens, _, log_rarity, _ = self.weighted
        asked, answers = self.questions[:, :1], self.questions[:, 1:]

        def slopes_of(flat: np.ndarray) -> np.ndarray:
            steps = flat.reshape(len(start) + 1, start.shape[1] + 1, -1)
            by_column = steps[:-1] + steps[-1]
            return start + by_column[:, :-1] + by_column[:, -1:]

        def loss(flat: np.ndarray) -> tuple[float, np.ndarray]:
            cosines, squares, weights = self._cosines(slopes_of(flat))
            logs = log_softmax(_SHARPNESS * cosines, axis=1)
            by_cosine = _SHARPNESS * (np.exp(logs) - np.eye(logs.shape[1])[0]) * used[:, None]
            pulls = by_cosine * cosines
            by_square = np.bincount(answers.ravel(), pulls.ravel(), len(squares))
            by_square += np.bincount(asked[:, 0], pulls.sum(axis=1), len(squares))
            by_dot = np.append(
                by_cosine / np.sqrt(squares[asked] * squares[answers]), -by_square / (2 * squares)
            )
            by_weight = match_gradient(self.matches, weights, by_dot)
            gradient = slope_gradient(tokens, log_rarity, by_weight, len(start))
            for axis in (0, 1):
                gradient = np.concatenate([gradient, gradient.sum(axis, keepdims=True)], axis)
            return _RIDGE * flat @ flat - logs[used, 0].sum(), gradient.ravel() + 2 * _RIDGE * flat

        size = (len(start) + 1) * (start.shape[1] + 1) * start.shape[2]
        options = {"maxiter": _STEPS}
        return slopes_of(
            minimize(loss, np.zeros(size), jac=True, method="L-BFGS-B", options=options).x
        )

    def _cosines(self, slopes: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """(questions, 1 + rivals), with each row's squared length and each token's weight."""
        tokens, asked, answers = self.weighted.tokens, self.questions[:, :1], self.questions[:, 1:]
        weights = token_weights(tokens, self.weighted.log_rarity, slopes).astype(np.float64)
        dots = weigh_matches(self.matches, weights, answers.size + len(tokens.starts) - 1)
        squares = dots[answers.size :] + 1e-9
        lengths = np.sqrt(squares[asked] * squares[answers])
        return dots[: answers.size].reshape(answers.shape) / lengths, squares, weights

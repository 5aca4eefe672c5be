"""Learning what a token weighs, from its column, kind, rarity, position and length.

The loss is contrastive: by cosine, an anchor row's partner should come before its hard negatives,
which are its nearest rows of other entities. An array of *tuples* has one row for each anchor,
which holds the anchor, its partner, and then its negatives.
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

FEWEST_PAIRS = 40  # Fewer would leave too few validation pairs to show a gain.
_NEGATIVES = 8  # for each anchor. More teach finer differences, and slow every step.
_SEARCHED = 64  # nearest rows, which leaves enough negatives beside a large entity's own rows
_SEARCH_BITS = 512  # A longer code finds harder negatives, and takes longer to make.
_INVERSE_TEMPERATURE = 15.0  # log odds for each unit of cosine. Tuned: more stresses the hardest.
_RIDGE = 6.0  # Tuned. A higher penalty stays nearer to weights by rarity alone.
_STEPS = 25  # of L-BFGS. More fit closer, and take longer in proportion.
_VALIDATION_SHARE = 0.25  # of the entities. More would test better, and leave fewer to train on.
_WINNING_ERRORS = 0.5  # The penalty limits the harm, so a win by this many standard errors will do.
_MOST_RANK_LOSS = 0.02  # of a partner's log rank: the noise of the codes that it is measured by
_MOST_BYTES = 2**22  # of the values in all tuples. Bounds the time on long texts.


def learn_token_weights(
    plain: Sketcher, values: pa.Table, pairs: np.ndarray, entities: np.ndarray, seed: int
) -> Sketcher:
    """Return `plain` itself, unless other weights do better on entities that did not fit them.

    `pairs` are similar rows of `values`. Rows of different `entities` are taken to be dissimilar.
    """
    if len(pairs) < FEWEST_PAIRS:
        return plain
    rng = np.random.default_rng([seed, 7])
    affordable = _MOST_BYTES * len(values) // (values.nbytes * (2 + _NEGATIVES))
    pairs = rng.permutation(np.vstack([pairs, pairs[:, ::-1]]))[: max(affordable, FEWEST_PAIRS)]
    tuples, neighbours = _add_negatives(pairs, _nearest(plain, values, pairs[:, 0]), entities)
    units = entities[tuples[:, 0]]
    held_out = rng.random(entities.max() + 1)[units] < _VALIDATION_SHARE
    if held_out.all() or held_out.sum() < 2:
        return plain
    loss = _ContrastiveLoss.of(plain, values, tuples)
    slopes = loss.minimise(plain.slopes, ~held_out)
    before, after = loss.each(plain.slopes)[held_out], loss.each(slopes)[held_out]
    if advantage(-after, -before, _WINNING_ERRORS, units[held_out]) <= 0:
        return plain
    # Where negatives are unlisted partners, the loss falls by blurring all rows. Ranks show that.
    neighbours_after = _nearest(replace(plain, slopes=slopes), values, tuples[:, 0])
    rank_loss = _log_ranks(neighbours_after, tuples, entities) - _log_ranks(
        neighbours, tuples, entities
    )
    if max(rank_loss.mean(), rank_loss[held_out].mean()) > _MOST_RANK_LOSS:
        return plain
    return replace(plain, slopes=loss.minimise(plain.slopes, np.ones_like(held_out)).round(4))


def _nearest(sketcher: Sketcher, values: pa.Table, rows: np.ndarray) -> np.ndarray:
    sketch = replace(sketcher, width=_SEARCH_BITS).sketch(values)
    codes = np.packbits(sketch > sketch.mean(axis=0), axis=1, bitorder="little")
    return CodeIndex(codes).search(codes[rows], _SEARCHED)[1]


def _add_negatives(
    pairs: np.ndarray, neighbours: np.ndarray, entities: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return the tuples and the `neighbours` of the pairs that have enough negatives."""
    same_entity = entities[neighbours] == entities[pairs[:, :1]]
    others_first = np.argsort(same_entity, axis=1, kind="stable")[:, :_NEGATIVES]
    has_enough = ~np.take_along_axis(same_entity, others_first, axis=1).any(axis=1)
    tuples = np.hstack([pairs, np.take_along_axis(neighbours, others_first, axis=1)])
    return tuples[has_enough], neighbours[has_enough]


def _log_ranks(neighbours: np.ndarray, tuples: np.ndarray, entities: np.ndarray) -> np.ndarray:
    """Return the log of each partner's rank among its anchor's neighbours of other entities."""
    ahead = (neighbours == tuples[:, 1:2]).cumsum(axis=1) == 0
    return np.log1p((ahead & (entities[neighbours] != entities[tuples[:, :1]])).sum(axis=1))


@dataclass(frozen=True)
class _ContrastiveLoss:
    """The cross-entropy of each anchor's choice, as a function of a `Sketcher`'s slopes."""

    weighted: WeightedTokens
    anchors: np.ndarray  # (n, 1) rows of `weighted`
    choices: np.ndarray  # (n, 1 + negatives) likewise, with the partner first
    shared: np.ndarray  # the tokens of each anchor with each choice, then of each row with itself

    @classmethod
    def of(cls, plain: Sketcher, values: pa.Table, tuples: np.ndarray) -> Self:
        rows, positions = np.unique(tuples, return_inverse=True)
        weighted = plain.weigh(Records(plain.fields, values.take(rows)))
        anchors, choices = positions[:, :1], positions[:, 1:]
        every_row = np.arange(len(rows))
        left = np.append(anchors.repeat(choices.shape[1]), every_row)
        right = np.append(choices, every_row)
        shared = shared_tokens(weighted.tokens, np.column_stack([left, right]))
        return cls(weighted, anchors, choices, shared)

    def each(self, slopes: np.ndarray) -> np.ndarray:
        """Return the loss of each tuple."""
        return -log_softmax(_INVERSE_TEMPERATURE * self._cosines(slopes)[0], axis=1)[:, 0]

    def minimise(self, start: np.ndarray, used: np.ndarray) -> np.ndarray:
        """Fit slopes to the `used` tuples, under a penalty for moving from `start`.

        The parameters have one more entry than the slopes on each of the first two axes. That entry
        is added to all the others, so that few examples go far.
        """
        shape = (start.shape[0] + 1, start.shape[1] + 1, start.shape[2])

        def slopes_of(parameters: np.ndarray) -> np.ndarray:
            changes = parameters.reshape(shape)
            by_column = changes[:-1] + changes[-1]
            return start + by_column[:, :-1] + by_column[:, -1:]

        def objective(parameters: np.ndarray) -> tuple[float, np.ndarray]:
            loss, gradient = self._loss_and_gradient(slopes_of(parameters), used)
            for axis in (0, 1):
                gradient = np.concatenate([gradient, gradient.sum(axis, keepdims=True)], axis)
            penalty = _RIDGE * parameters @ parameters
            return penalty + loss, gradient.ravel() + 2 * _RIDGE * parameters

        zeros = np.zeros(shape).ravel()
        result = minimize(
            objective, zeros, jac=True, method="L-BFGS-B", options={"maxiter": _STEPS}
        )
        return slopes_of(result.x)

    def _loss_and_gradient(self, slopes: np.ndarray, used: np.ndarray) -> tuple[float, np.ndarray]:
        """Return the `used` tuples' total loss and its gradient. `by_x` is the gradient by x."""
        cosines, squares, weights = self._cosines(slopes)
        logs = log_softmax(_INVERSE_TEMPERATURE * cosines, axis=1)
        truth = np.eye(logs.shape[1])[0]
        by_cosine = _INVERSE_TEMPERATURE * (np.exp(logs) - truth) * used[:, None]
        by_log_cosine = by_cosine * cosines
        totals = np.bincount(self.choices.ravel(), by_log_cosine.ravel(), len(squares))
        totals += np.bincount(self.anchors[:, 0], by_log_cosine.sum(axis=1), len(squares))
        by_square = -totals / (2 * squares)
        by_dot = by_cosine / np.sqrt(squares[self.anchors] * squares[self.choices])
        by_weight = match_gradient(self.shared, weights, np.append(by_dot, by_square))
        tokens, log_rarity = self.weighted.tokens, self.weighted.log_rarity
        return -logs[used, 0].sum(), slope_gradient(tokens, log_rarity, by_weight, len(slopes))

    def _cosines(self, slopes: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Return the cosine of each choice, each row's squared length, and each token's weight."""
        tokens = self.weighted.tokens
        weights = token_weights(tokens, self.weighted.log_rarity, slopes).astype(np.float64)
        n_pairs, n_rows = self.choices.size, len(tokens.starts) - 1
        dots = weigh_matches(self.shared, weights, n_pairs + n_rows)
        squares = dots[n_pairs:] + 1e-9
        lengths = np.sqrt(squares[self.anchors] * squares[self.choices])
        return dots[:n_pairs].reshape(self.choices.shape) / lengths, squares, weights

"""The mix that explains some examples.

A similar pair counts as a choice of one row among all, with a chance in proportion to
`exp(-distance)`. That is McFadden's conditional logit, whose coefficients are the aspects' weights.
A dissimilar pair should be further apart than each similar one, by a logistic loss.
"""

import numpy as np
from scipy.optimize import minimize
from scipy.special import expit, logsumexp

from bsse.errors import InputError
from bsse.kernels.hamming import as_words
from bsse.storage.joined import JoinedBits, JoinedStore
from bsse.storage.versions import Version

_MOST_PAIRS = 512  # of each kind. A few weights need no more.
_MOST_COMPARISONS = 1 << 21  # Bounds the time and memory of comparing pairs with other rows.
_PRIOR_SPREAD = 30.0  # Tuned. It keeps the weights finite where the examples are fully explained.
_DECIMALS = 3  # Examples cannot tell finer weights apart.


def pairs_of_likes(
    anchors: np.ndarray, liked: np.ndarray, disliked: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Pair the rows with the anchors, or else with the liked rows. Also flags the similar pairs."""
    anchors, others = anchors if len(anchors) else liked[:_MOST_PAIRS], np.append(liked, disliked)
    pairs = np.column_stack([anchors.repeat(len(others)), np.tile(others, len(anchors))])
    return pairs, np.tile(np.arange(len(others)) < len(liked), len(anchors))


def fit_mix(version: Version, pairs: np.ndarray, similar: np.ndarray) -> dict[str, float]:
    """Each aspect's weight, of which the largest in size is 1. `pairs` are (n, 2) rows."""
    store, bits = JoinedStore.of(version), JoinedBits.of_version(version)
    rng, apart = np.random.default_rng(0), pairs[:, 0] != pairs[:, 1]
    near, far = (rng.permutation(pairs[apart & kind])[:_MOST_PAIRS] for kind in (similar, ~similar))
    if not len(near):
        raise InputError("a mix needs a similar pair, or a liked row and the row that it is like")
    n_others = min(store.n_rows, _MOST_COMPARISONS // len(near))
    others = rng.choice(store.n_rows, n_others, replace=False)
    rows = np.unique(np.concatenate([near.ravel(), far.ravel(), others]))
    words = as_words(store.codes.take(rows))

    def distances(left: np.ndarray, right: np.ndarray) -> np.ndarray:
        return bits.distances(*(words[rows.searchsorted(side)] for side in (left, right)))

    chosen, rejected = distances(*near.T), distances(*far.T)
    rivals = np.array([distances(np.full(n_others, row), others) for row in near[:, 0]])
    # The chosen row is one of the choices, once, and no row is a choice for itself.
    is_rival = (others != near[:, :1]) & (others != near[:, 1:])
    gaps = np.concatenate([np.zeros_like(chosen)[:, None], rivals - chosen[:, None]], axis=1)
    counts = np.column_stack([np.ones(len(near)), is_rival * (store.n_rows / n_others)])
    margins = (rejected[:, None] - chosen).reshape(-1, chosen.shape[1])

    def loss(weights: np.ndarray) -> tuple[float, np.ndarray]:
        logits = np.where(counts > 0, -gaps @ weights, -np.inf)
        totals = logsumexp(logits, axis=1, b=counts)
        chances = counts * np.exp(logits - totals[:, None])
        value = totals.sum() + np.logaddexp(0, -margins @ weights).sum() / len(near)
        slope = np.tensordot(chances, gaps, 2) + expit(-margins @ weights) @ margins / len(near)
        return value + weights @ weights / (
            2 * _PRIOR_SPREAD**2
        ), weights / _PRIOR_SPREAD**2 - slope

    fitted = minimize(loss, np.ones(chosen.shape[1]), jac=True, method="L-BFGS-B").x
    weights = (fitted / (np.abs(fitted).max() or 1)).round(_DECIMALS) + 0.0  # This drops a -0.
    if weights.max() <= 0:
        raise InputError("no mix explains these examples: they are not near under any aspect")
    return dict(zip(version.aspects, weights.tolist(), strict=True))

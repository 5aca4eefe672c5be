"""Proposing a group of candidates from a weighted sample of one partition."""

import numpy as np

from bsse.learning.boosting.ascent import climb
from bsse.learning.boosting.basis import Basis
from bsse.learning.boosting.candidates import Proposals, Weak, count_outputs, quick_values, take
from bsse.learning.boosting.sorted_scan import PairSample, offer_edges
from bsse.model.exact import round_coefficients
from bsse.model.projections import Axis, Linear, Polynomial

_COLUMNS_TRIED = 4  # for each axis candidate
_TERMS = 8
_FRESH_TERMS = 2  # of a polynomial that is tried again
_START_OFFSET = 0.5


def propose_axes(
    scaled: np.ndarray, sample: PairSample, count: int, kept: Weak | None, rng: np.random.Generator
) -> Proposals:
    """The best on the sample among the `kept` runners-up and some random columns."""
    columns = rng.permutation(scaled.shape[1])[: _COLUMNS_TRIED * count]
    if isinstance(kept, Axis):
        columns = np.union1d(columns, kept.columns)
    values = np.ascontiguousarray(scaled[:, columns][sample.rows].T)
    edges, gaps = offer_edges(values, sample)
    best = np.argsort(-gaps, kind="stable")[:count]
    return Proposals(take(Axis(columns), best), edges[best])


def propose_linear(
    coordinates: np.ndarray,
    basis: Basis,
    sample: PairSample,
    count: int,
    kept: Weak | None,
    rng: np.random.Generator,
) -> Proposals:
    """Climb from the `kept` runners-up and from random starts. `coordinates` are in `basis`."""
    terms = coordinates[sample.rows]
    starts = rng.standard_normal((terms.shape[1], count)) * basis.promise[:, None]
    offsets = _START_OFFSET * rng.standard_normal(count)
    if isinstance(kept, Linear):
        starts[:, : count_outputs(kept)] = basis.inverse @ kept.coefficients
    found = climb(terms, starts, offsets, sample, np.sqrt(basis.promise[:, None]))
    edges, _ = offer_edges(found.T @ terms.T, sample)
    return Proposals(Linear(round_coefficients(basis.directions @ found)), edges)


def propose_polynomials(
    scaled: np.ndarray, sample: PairSample, count: int, kept: Weak | None, rng: np.random.Generator
) -> Proposals:
    """Climb on random terms. The `kept` runners-up exchange only their weakest."""
    rows = scaled[sample.rows]
    columns = rng.integers(scaled.shape[1], size=(2, _TERMS, count))
    # Half the terms are plain features; the others are squares, or products of two.
    powers = np.stack([rng.choice(np.array(p), (_TERMS, count)) for p in ([1, 1, 1, 2], [0, 0, 1])])
    starts = rng.standard_normal((_TERMS, count))
    if isinstance(kept, Polynomial):
        strongest = np.argsort(-np.abs(kept.coefficients), axis=0, kind="stable")[:-_FRESH_TERMS]
        old, new = (..., strongest, np.arange(count_outputs(kept))), np.s_[..., :-_FRESH_TERMS, :]
        starts[:, : count_outputs(kept)] *= 0.1
        for fresh, held in zip((columns, powers, starts), vars(kept).values(), strict=True):
            fresh[new][..., : count_outputs(kept)] = held[old]
    each_term = Polynomial(
        columns.transpose(0, 2, 1).reshape(2, 1, -1),
        powers.transpose(0, 2, 1).reshape(2, 1, -1),
        np.ones((1, _TERMS * count)),
    )
    terms = quick_values(each_term, rows).reshape(count, _TERMS, -1)
    spread = terms.std(axis=2)
    spread[spread < 1e-6] = 1
    terms /= spread[..., None]
    offsets = _START_OFFSET * rng.standard_normal(count)
    found = climb(terms.transpose(0, 2, 1), starts * spread.T, offsets, sample)
    edges, _ = offer_edges((found.T[:, None] @ terms)[:, 0], sample)
    return Proposals(Polynomial(columns, powers, (found / spread.T).astype(np.float64)), edges)

"""Proposing a group of `count` candidates from a weighted sample of one partition.

There is one function for each family. Each also starts from the last round's `runners_up`.
"""

import numpy as np

from bsse.learning.boosting.ascent import ascend
from bsse.learning.boosting.basis import Basis
from bsse.learning.boosting.candidates import (
    Candidates,
    WeakProjection,
    count_outputs,
    quick_values,
)
from bsse.learning.boosting.sorted_scan import WeightedSample, propose_edges
from bsse.model.exact import round_coefficients
from bsse.model.projections import Axis, Linear, Polynomial

# All were tuned.
_COLUMNS_TRIED = 4  # for each axis candidate. More find better columns, and each needs a sort.
_TERMS = 8  # of a polynomial. More fit finer shapes, and slow every query.
_FRESH_TERMS = 2  # of a runner-up. Replacing more explores further, and loses more of what it had.
_FRESH_TERM_SCALE = 0.1  # Its new terms start small, so that they do not undo the old ones.
_START_OFFSET = 0.5  # in deviations. Wider starts find rarer cuts, and waste more ascents.


def propose_axes(
    scaled: np.ndarray,
    sample: WeightedSample,
    count: int,
    runners_up: WeakProjection | None,
    rng: np.random.Generator,
) -> Candidates:
    """Take the best on the sample among the runners-up and some random columns."""
    columns = rng.permutation(scaled.shape[1])[: _COLUMNS_TRIED * count]
    if isinstance(runners_up, Axis):
        columns = np.union1d(columns, runners_up.columns)
    values = np.ascontiguousarray(scaled[:, columns][sample.rows].T)
    edges, gaps = propose_edges(values, sample)
    best = np.argsort(-gaps, kind="stable")[:count]
    return Candidates(Axis(columns[best]), edges[best])


def propose_linear(
    coordinates: np.ndarray,
    basis: Basis,
    sample: WeightedSample,
    count: int,
    runners_up: WeakProjection | None,
    rng: np.random.Generator,
) -> Candidates:
    """Ascend from the runners-up and from random starts. `coordinates` are rows in `basis`."""
    terms = coordinates[sample.rows]
    starts = rng.standard_normal((terms.shape[1], count)) * basis.quality[:, None]
    offsets = _START_OFFSET * rng.standard_normal(count)
    if isinstance(runners_up, Linear):
        starts[:, : count_outputs(runners_up)] = basis.inverse @ runners_up.coefficients
    coefficients = ascend(terms, starts, offsets, sample, np.sqrt(basis.quality[:, None]))
    edges, _ = propose_edges(coefficients.T @ terms.T, sample)
    return Candidates(Linear(round_coefficients(basis.directions @ coefficients)), edges)


def propose_polynomials(
    scaled: np.ndarray,
    sample: WeightedSample,
    count: int,
    runners_up: WeakProjection | None,
    rng: np.random.Generator,
) -> Candidates:
    """Ascend on random terms. A runner-up exchanges only its weakest terms."""
    columns = rng.integers(scaled.shape[1], size=(2, _TERMS, count))
    # Half the terms are plain features; the others are squares, or products of two.
    first_powers = rng.choice(np.array([1, 1, 1, 2]), (_TERMS, count))
    second_powers = rng.choice(np.array([0, 0, 1]), (_TERMS, count))
    powers = np.stack([first_powers, second_powers])
    starts = rng.standard_normal((_TERMS, count))
    if isinstance(runners_up, Polynomial):
        n_old, n_kept = count_outputs(runners_up), _TERMS - _FRESH_TERMS
        strongest = np.argsort(-np.abs(runners_up.coefficients), axis=0, kind="stable")[:n_kept]
        old = np.arange(n_old)
        columns[:, :n_kept, :n_old] = runners_up.columns[:, strongest, old]
        powers[:, :n_kept, :n_old] = runners_up.powers[:, strongest, old]
        starts[:n_kept, :n_old] = runners_up.coefficients[strongest, old]
        starts[n_kept:, :n_old] *= _FRESH_TERM_SCALE
    each_term = Polynomial(
        columns.transpose(0, 2, 1).reshape(2, 1, -1),
        powers.transpose(0, 2, 1).reshape(2, 1, -1),
        np.ones((1, _TERMS * count)),
    )
    terms = quick_values(each_term, scaled[sample.rows]).reshape(count, _TERMS, -1)
    spreads = terms.std(axis=2)
    spreads[spreads < 1e-6] = 1
    terms /= spreads[..., None]
    offsets = _START_OFFSET * rng.standard_normal(count)
    coefficients = ascend(terms.transpose(0, 2, 1), starts * spreads.T, offsets, sample)
    edges, _ = propose_edges((coefficients.T[:, None] @ terms)[:, 0], sample)
    polynomial = Polynomial(columns, powers, (coefficients / spreads.T).astype(np.float64))
    return Candidates(polynomial, edges)

"""Bits that keep the angles between centred rows, or between rows under a linear map."""

import numpy as np
from scipy import linalg, sparse

from bsse.model.embedding import Embedding
from bsse.model.exact import round_coefficients
from bsse.model.projections import Linear
from bsse.model.scaling import Scaler

_MOST_DIRECTIONS = 1024  # The cost of a decomposition grows as their cube.
_WIDEST_WHOLE = 1536  # Folding a text beside a vector would mix the two, and save little.
_MOST_TASKS = 16  # that sum over the examples. Each returns a square matrix to the driver.
_MOST_ROWS = 4096  # Bounds the time of the covariance, with four rows for each of those directions.
_ITQ_ROWS = 1024  # Bounds the time of each round of ITQ.
_ITQ_ROUNDS = 8  # Tuned. More rounds cut the quantisation error further, and slow every trial.
_MOST_ITQ_BITS = 256  # Longer codes round so little that ITQ gains nothing.

# Cuts through the centre lose a row's distance from it, which is one direction's worth of
# information. So thresholds spread over a share of the rows: this, over the number of directions.
_OFF_CENTRE = 2.0
_MOST_OFF_CENTRE = 0.9  # A threshold further out would give nearly all rows the same bit.


class CountSketch:
    """Very wide rows added up into fewer columns with random signs, which keeps their distances.

    Principal components would not: a sample of sparse rows shows few of the directions that other
    rows use. Rows that are narrow enough pass through unchanged.
    """

    def __init__(self, width: int, seed: int) -> None:
        self.width = width if width <= _WIDEST_WHOLE else _MOST_DIRECTIONS
        self._matrix = None
        if width > self.width:
            rng = np.random.default_rng([seed, 4])
            columns = rng.permutation(width) % self.width
            signs = rng.choice(np.array([-1, 1], np.float32), width)
            self._matrix = sparse.csr_array((signs, (np.arange(width), columns)))

    def transform(self, scaled: np.ndarray) -> np.ndarray:
        return scaled if self._matrix is None else scaled @ self._matrix

    def widen(self, coefficients: np.ndarray) -> np.ndarray:
        """Convert coefficients of the sketch's columns to coefficients of the features."""
        return coefficients if self._matrix is None else self._matrix @ coefficients


def partition_shares(n_partitions: int) -> list[np.ndarray]:
    """Divide the partitions among tasks, in a way that no number of workers changes."""
    return np.array_split(np.arange(n_partitions), min(n_partitions, _MOST_TASKS))


def sketched_sample(sample: np.ndarray, scaler: Scaler, seed: int) -> np.ndarray:
    """Return enough of the rows for a covariance, scaled and in their `CountSketch`."""
    rows = scaler.transform(sample[:: -(-len(sample) // _MOST_ROWS)])
    return CountSketch(rows.shape[1], seed).transform(rows)


def fit_rotation(
    sample: np.ndarray,
    scaler: Scaler,
    n_bits: int,
    seed: int,
    mapping: np.ndarray | None = None,
    itq: bool = True,
    flatten_spectrum: bool = False,
) -> Embedding:
    """Fit the signs of a rotation of the rows, after their `CountSketch` and the square `mapping`.

    With `itq`, the principal components are turned so that rows lie far from the thresholds (Gong
    and Lazebnik 2011). Otherwise the rotation is random. With `flatten_spectrum`, the largest
    components first shrink to about the root of their spread, so that more bits go to the others.
    """
    rng = np.random.default_rng([seed, 5])
    sketch = CountSketch(len(scaler.fill), seed)
    rows = sketched_sample(sample, scaler, seed)
    centre = rows.mean(axis=0)
    basis = np.eye(sketch.width, dtype=np.float32) if mapping is None else mapping
    mapped = rows - centre if mapping is None else (rows - centre) @ mapping
    scatter = mapped.T @ mapped
    if flatten_spectrum or (itq and sketch.width > n_bits):
        variances, components = linalg.eigh(scatter, driver="evd")
        if flatten_spectrum:
            components *= (np.maximum(variances, 0) / (variances.mean() or 1) + 1) ** -0.25
        components = components[:, -n_bits:]
        basis = basis @ components
        mapped = mapped @ components
    rotation = _random_rotation(mapped.shape[1], n_bits, rng)
    if itq and n_bits <= _MOST_ITQ_BITS:
        rotation = _iterative_quantisation(mapped[:: -(-len(mapped) // _ITQ_ROWS)], rotation)
    values = mapped @ rotation
    spread = float(values.std()) or 1.0
    coefficients = basis @ rotation / spread
    thresholds = centre @ coefficients + _offsets_from_centre(values, scatter, rng) / spread
    projection = Linear(round_coefficients(sketch.widen(coefficients)))
    return Embedding(scaler, projection, thresholds.astype(np.float64), np.ones(n_bits))


def _random_rotation(width: int, n_bits: int, rng: np.random.Generator) -> np.ndarray:
    """Draw a (width, n_bits) matrix with orthonormal columns or rows, whichever are fewer."""
    shape = max(width, n_bits), min(width, n_bits)
    tall = np.linalg.qr(rng.standard_normal(shape, np.float32))[0]
    return tall if width >= n_bits else tall.T


def _iterative_quantisation(rows: np.ndarray, rotation: np.ndarray) -> np.ndarray:
    for _ in range(_ITQ_ROUNDS):
        # A little of the last rotation decides the directions in which no row lies.
        target = rows.T @ np.sign(rows @ rotation) + 1e-3 * rotation
        left, _, right = np.linalg.svd(target, full_matrices=False)
        rotation = left @ right
    return rotation


def _offsets_from_centre(
    values: np.ndarray, scatter: np.ndarray, rng: np.random.Generator
) -> np.ndarray:
    """Spread the thresholds of the (n, bits) `values` over quantiles round their medians."""
    n_rows, n_bits = values.shape
    n_directions = np.trace(scatter) ** 2 / (np.square(scatter, dtype=np.float64).sum() or 1)
    span = min(_OFF_CENTRE / max(n_directions, 1), _MOST_OFF_CENTRE)
    quantiles = 0.5 + span * ((rng.permutation(n_bits) + 0.5) / n_bits - 0.5)
    ascending = np.sort(values, axis=0)
    return ascending[(quantiles * n_rows).astype(int), np.arange(n_bits)] - ascending[n_rows // 2]

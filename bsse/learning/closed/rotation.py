"""From a linear map of the rows to bits that keep the distances under it."""

import numpy as np
from scipy import linalg, sparse

from bsse.model.embedding import Embedding
from bsse.model.exact import round_coefficients
from bsse.model.projections import Linear
from bsse.model.scaling import Scaler

_MOST_DIRECTIONS = 1024  # The cost of a decomposition grows as their cube.
_MOST_ROWS = 4096
_ALIGNING_ROWS, _ALIGNING_ROUNDS = 1024, 8
_MOST_ALIGNED_BITS = 256  # Longer codes round so little that aligning them gains nothing.
# Cuts through the centre lose a row's distance from it, which is one of its directions' worth of
# information. So thresholds spread over this many rows' worth, divided by the directions.
_OFF_CENTRE, _MOST_OFF_CENTRE = 2.0, 0.9


class Sketch:
    """Very wide rows added up into fewer columns with random signs, which keeps their distances.

    Main components would not: a sample of sparse rows shows few of the directions that others use.
    """

    def __init__(self, width: int, seed: int) -> None:
        self.width, self._matrix = min(width, _MOST_DIRECTIONS), None
        if width > self.width:
            rng = np.random.default_rng([seed, 4])
            places = np.arange(width), rng.permutation(width) % self.width
            self._matrix = sparse.csr_array((rng.choice(np.array([-1, 1], "f4"), width), places))

    def of(self, scaled: np.ndarray) -> np.ndarray:
        return scaled if self._matrix is None else scaled @ self._matrix

    def widen(self, coefficients: np.ndarray) -> np.ndarray:
        """Coefficients of the sketch's columns, as coefficients of the features."""
        return coefficients if self._matrix is None else self._matrix @ coefficients


def rotated_code(
    sample: np.ndarray,
    scaler: Scaler,
    sketch: Sketch,
    mapping: np.ndarray | None,
    n_bits: int,
    seed: int,
    aligned: bool = True,
    evened: bool = False,
) -> Embedding:
    """Signs of a rotation of the sketched rows times the square `mapping`.

    Unless `aligned`, the rotation is random. Otherwise it is of the main components, turned so
    that rows lie far from its cuts: ITQ (Gong and Lazebnik 2011). If `evened`, the largest
    components first shrink to about the root of their spread, so that more bits go to the others.
    """
    rng = np.random.default_rng([seed, 5])
    rows = sketch.of(scaler.transform(sample[:: -(-len(sample) // _MOST_ROWS)]))
    centre = rows.mean(axis=0)
    basis = np.eye(sketch.width, dtype=np.float32) if mapping is None else mapping
    mapped = rows - centre if mapping is None else (rows - centre) @ mapping
    scatter = mapped.T @ mapped
    if evened or (aligned and sketch.width > n_bits):
        variances, components = linalg.eigh(scatter, driver="evd")
        if evened:
            components *= (np.maximum(variances, 0) / (variances.mean() or 1) + 1) ** -0.25
        components = components[:, -n_bits:]
        basis, mapped = basis @ components, mapped @ components
    rotation = _random_frame(mapped.shape[1], n_bits, rng)
    if aligned and n_bits <= _MOST_ALIGNED_BITS:
        some = mapped[:: -(-len(mapped) // _ALIGNING_ROWS)]
        for _ in range(_ALIGNING_ROUNDS):
            # The pull of the last rotation decides the directions in which no row lies.
            pull = some.T @ np.sign(some @ rotation) + 1e-3 * rotation
            left, _, right = np.linalg.svd(pull, full_matrices=False)
            rotation = left @ right
    values = mapped @ rotation
    size = float(values.std()) or 1.0
    directions = np.trace(scatter) ** 2 / (np.square(scatter, dtype=np.float64).sum() or 1)
    reach = min(_OFF_CENTRE / max(directions, 1), _MOST_OFF_CENTRE)
    shares = 0.5 + reach * ((rng.permutation(n_bits) + 0.5) / n_bits - 0.5)
    ascending, bits = np.sort(values, axis=0), np.arange(n_bits)
    offsets = ascending[(shares * len(values)).astype(int), bits] - ascending[len(values) // 2]
    coefficients = basis @ rotation / size
    thresholds = (centre @ coefficients + offsets / size).astype(np.float64)
    projection = Linear(round_coefficients(sketch.widen(coefficients)))
    return Embedding(scaler, projection, thresholds, np.ones(n_bits))


def _random_frame(width: int, n_bits: int, rng: np.random.Generator) -> np.ndarray:
    """(width, n_bits), with orthonormal columns or rows, whichever are fewer."""
    tall = np.linalg.qr(rng.standard_normal(sorted((width, n_bits))[::-1], np.float32))[0]
    return tall if width >= n_bits else tall.T

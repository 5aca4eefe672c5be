"""The directions in which linear candidates are sought.

Correlated features make gradient ascent crawl, and hundreds of them let it fit a sample's noise.
So it runs on whitened coordinates: those along which similar rows differ least.
"""

from dataclasses import dataclass

import numpy as np
import scipy.linalg

from bsse.learning.examples.types import TrainingExamples
from bsse.model.scaling import Scaler

_DIRECTIONS = 64  # More allow finer bits, slow every ascent, and let it fit more noise.
_PARTITIONS = 4  # Bounds the rows that every worker reads to find the basis.
_WIDEST = 1024  # Wider rows are first reduced to half as many components, as the cost is cubic.
_RIDGE = 0.05  # of the mean variance. Tuned: less trusts directions in which rows hardly vary.


@dataclass(frozen=True)
class Basis:
    directions: np.ndarray  # (width, directions) float32
    inverse: np.ndarray  # (directions, width): from coefficients of features to coordinates
    quality: np.ndarray  # (directions,) from 1 down: how well each keeps similar rows together


def find_basis(examples: TrainingExamples, scaler: Scaler) -> Basis:
    """Find the basis from the first few partitions alone, so that every worker finds the same."""
    from sklearn.utils.extmath import randomized_svd

    all_rows, all_differences = [], []
    for number in range(min(_PARTITIONS, examples.summary.n_partitions)):
        partition = examples.partition(number)
        left, right = partition.selection.pairs[partition.selection.similar].T
        scaled = scaler.transform(partition.features)
        step = 1 + len(left) // (2 * len(scaled))  # At most two pairs for each row.
        all_rows.append(scaled)
        all_differences.append(scaled[left[::step]] - scaled[right[::step]])
    rows = np.vstack(all_rows)
    differences = np.vstack(all_differences)
    rows -= rows.mean(axis=0)
    components = None
    if rows.shape[1] > _WIDEST:
        components = randomized_svd(rows, _WIDEST // 2, n_iter=1, random_state=0)[2].T
        rows = rows @ components
        differences = differences @ components
    total = (rows.T @ rows).astype(np.float64) / len(rows)
    within = (differences.T @ differences).astype(np.float64) / (2 * max(len(differences), 1))
    strength = (_RIDGE + len(total) / len(rows)) * (total.diagonal().mean() or 1)
    ridge = strength * np.eye(len(total))
    ratios, directions = scipy.linalg.eigh(within + ridge, total + ridge)
    ratios, directions = ratios[:_DIRECTIONS], directions[:, :_DIRECTIONS]
    inverse = directions.T @ (total + ridge)
    if components is not None:
        directions = components @ directions
        inverse = inverse @ components.T
    return Basis(directions.astype(np.float32), inverse.astype(np.float32), ratios[0] / ratios)

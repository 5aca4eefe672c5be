"""The weighted vote among rows of one label each."""

import numpy as np

from bsse.kernels.jit import kernel


@kernel
def heaviest_labels(labels: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """(queries,) from two of (queries, k). -1 is no label, and a tie goes to the smaller."""
    winners = np.full(len(labels), -1)
    for query in range(len(labels)):
        most = 0.0
        for label in labels[query]:
            if label < 0 or label == winners[query]:
                continue
            total = 0.0
            for place in range(labels.shape[1]):
                total += weights[query, place] * (labels[query, place] == label)
            if total > most or (total == most and label < winners[query]):
                most, winners[query] = total, label
    return winners

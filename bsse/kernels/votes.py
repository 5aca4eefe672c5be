"""The weighted vote among rows of one label each."""

import numpy as np

from bsse.kernels.jit import kernel


@kernel
def heaviest_labels(labels: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """The label with the most weight among each query's neighbours. A tie goes to the smaller.

    Both arrays are (queries, k). The label -1 stands for none, here and in the result.
    """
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
                most = total
                winners[query] = label
    return winners

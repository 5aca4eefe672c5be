"""Fitting the topics of text to a sample of rows. It reads no examples, so no fold can leak."""

from dataclasses import replace

import numpy as np
import pyarrow as pa
from scipy import sparse

from bsse.kernels.tokens import Tokens
from bsse.text.sketcher import Sketcher, batches
from bsse.text.topics import Topics, counted_weights, remainder_sketch

TOPIC_ROWS = 2**14  # More rows give topics for rarer words, and take longer in proportion.
_MOST_BYTES = 2**22  # of those rows' values, which bounds the time on long texts
_MOST_TOKENS = 2**14  # The table takes a kilobyte for each.
_TOPIC_SHARE = 0.75  # of the features. Tuned: the rest keep the noise of the remainder low.
_ROWS_PER_TOPIC = 2  # With more topics, they would describe the sample's own rows and no others.
_POWER_ITERATIONS = 2  # More give the weakest topics more exactly, which changes little.


def with_topics(sketcher: Sketcher, groups: np.ndarray, sample: pa.Table, seed: int) -> Sketcher:
    """Share the sketcher's width among `groups` of columns, which are (groups, fields) flags."""
    sample = sample.take(np.arange(0, len(sample), 1 + sample.nbytes // _MOST_BYTES))
    weighted = [sketcher.weigh(records) for records in batches(sketcher.fields, sample)]
    hashes = np.concatenate([part.tokens.hashes for part in weighted])
    starts = np.cumsum(np.concatenate([[0], *(np.diff(part.tokens.starts) for part in weighted)]))
    topics = []
    shares = np.array_split(np.arange(sketcher.width), len(groups))
    for columns, share in zip(groups, shares, strict=True):
        weights = np.concatenate([counted_weights(w.tokens, w.weights, columns) for w in weighted])
        vocabulary, matrix = _tf_idf(sketcher, starts, hashes, weights)
        topics.append(_fit_topics(columns, vocabulary, matrix, len(share), seed))
    return replace(sketcher, topics=tuple(topics))


def _tf_idf(
    sketcher: Sketcher, starts: np.ndarray, hashes: np.ndarray, weights: np.ndarray
) -> tuple[np.ndarray, sparse.csr_array]:
    """Return the commonest tokens, and their columns of the matrix of unit rows."""
    distinct, numbers = np.unique(hashes, return_inverse=True)
    matrix = sparse.csr_array((weights, numbers, starts), (len(starts) - 1, len(distinct)))
    matrix = sparse.diags_array(1 / np.sqrt(matrix.power(2).sum(axis=1) + 1e-12)) @ matrix
    # Only tokens whose counts the model stores anyway, so that it tells of no single row.
    counts = np.bincount(numbers, weights > 0) * (sketcher.counts(distinct) > 0)
    kept = np.argsort(-counts, kind="stable")[: min(np.count_nonzero(counts), _MOST_TOKENS)]
    return distinct[kept], matrix[:, kept].astype(np.float32)


def _fit_topics(
    columns: np.ndarray, hashes: np.ndarray, matrix: sparse.csr_array, width: int, seed: int
) -> Topics:
    from sklearn.utils.extmath import randomized_svd

    n_topics = min(int(_TOPIC_SHARE * width), matrix.shape[0] // _ROWS_PER_TOPIC, len(hashes))
    directions = np.zeros((len(hashes), 0), np.float32)
    if n_topics:
        directions = randomized_svd(
            matrix, n_topics, n_iter=_POWER_ITERATIONS, random_state=seed % 2**32
        )[2].T
    # Each token as a row of its own, of which a sketch reads only the hashes.
    ones, empty = np.ones(len(hashes), np.float32), np.zeros(0, np.uint8)
    starts, no_columns = np.arange(len(hashes) + 1), np.zeros(0, np.int32)
    alone = Tokens(starts, hashes, no_columns, empty, empty, empty, empty, ones, empty)
    sketches = remainder_sketch(alone, ones, width - n_topics)
    table = np.hstack([directions, -directions @ (directions.T @ sketches)])
    steps = (np.abs(table).max(axis=1, initial=0) / 127 + 1e-30).astype(np.float32)
    rounded = np.rint(table / steps[:, None]).astype(np.int8, order="C")
    return Topics(columns, hashes, rounded, steps, np.array(n_topics))

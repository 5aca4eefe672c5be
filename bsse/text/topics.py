"""Text as features for a learner: its topics, and a random sketch of what they leave out.

The topics are the main directions of the rows' TF-IDF vectors (latent semantic analysis). They hold
far less noise than as many random projections. The sketch of the remainder still tells rare words
apart, and words that the build never saw.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from bsse.kernels.sketches import add_token_rows, project_tokens
from bsse.kernels.tokens import Tokens, count_table, look_up_counts

# Tuned. At 1 the features keep the exact cosine on average, but with more noise than it is worth.
REMAINDER_WEIGHT = 0.5

_LOG_COUNTS = (1 + np.log1p(np.arange(256))).round(4).astype(np.float32)


@dataclass(frozen=True)
class Topics:
    """The features of one group of text columns. The names of the fields are stored."""

    columns: np.ndarray  # (fields,) bool: those that it reads
    hashes: np.ndarray  # (tokens,) uint64
    table: np.ndarray
    """int8 (tokens, width): a token's topics, and then the negative of their own random sketch."""
    steps: np.ndarray  # (tokens,) float32: what 1 stands for in each row of the table
    n_topics: np.ndarray  # ()

    def features(self, tokens: Tokens, weights: np.ndarray) -> np.ndarray:
        """Return float32 (rows, width). `weights` are the tokens' own, before their counts."""
        weights = counted_weights(tokens, weights, self.columns)
        n_topics, width = int(self.n_topics), self.table.shape[1]
        features = np.zeros((len(tokens.starts) - 1, width), np.float32)
        features[:, n_topics:] = remainder_sketch(tokens, weights, width - n_topics)
        places = look_up_counts(self._places, tokens.hashes) - 1
        add_token_rows(tokens.starts, weights, places, self.table, self.steps, features)
        return features

    @cached_property
    def _places(self) -> np.ndarray:
        return count_table(self.hashes, np.arange(1, len(self.hashes) + 1, dtype=np.int32))


def counted_weights(tokens: Tokens, weights: np.ndarray, columns: np.ndarray) -> np.ndarray:
    """Weigh each token of the flagged `columns` by the log of its count, and the others by 0."""
    return weights * _LOG_COUNTS[tokens.repeats] * columns[tokens.columns]


def remainder_sketch(tokens: Tokens, weights: np.ndarray, width: int) -> np.ndarray:
    return project_tokens(tokens, weights, width) * np.float32(REMAINDER_WEIGHT / width**0.5)

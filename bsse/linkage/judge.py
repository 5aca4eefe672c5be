"""The matcher's word on given pairs, in the calling process."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pyarrow as pa
from scipy.special import expit, logit

from bsse.kernels.hamming import as_words
from bsse.linkage.comparisons.library import AROUND
from bsse.linkage.records import EncodedRecords
from bsse.linkage.scoring.scorer import Scorer, warn_if_guessing
from bsse.search.cells import CellSearch
from bsse.search.scan import CodeIndex
from bsse.storage.versions import Version


@dataclass(frozen=True)
class Judge:
    version: Version
    cells: CellSearch

    @cached_property
    def scorer(self) -> Scorer:
        warn_if_guessing(self.version)
        return Scorer.of(self.version)

    def probabilities(self, codes: np.ndarray, values: pa.Table, prior: float | None) -> np.ndarray:
        """The first half of the rows against the second. `prior` replaces the candidates' share."""
        about, pairs = self.version.matching, np.arange(len(codes)).reshape(2, -1).T
        assert about is not None
        found = self.scorer.score(self.cards(codes, values).take, pairs)
        return found if prior is None else expit(logit(found) + logit(prior) - logit(about.prior))

    def cards(self, codes: np.ndarray, values: pa.Table) -> EncodedRecords:
        """With each row's context, which depends on the index alone and not on the other pairs."""
        cards = EncodedRecords(as_words(codes), values)
        if not self.scorer.context or not len(codes):
            return cards
        distinct, places = np.unique(codes, axis=0, return_inverse=True)
        found = self.cells.find(distinct, AROUND + 1).distances
        near = _padded(found.reshape(len(distinct), -1))[places]
        is_indexed = near[:, 0] == 0
        if self.version.link is None:
            return cards._replace(around=np.where(is_indexed[:, None], near[:, 1:], near[:, :-1]))
        # The index's row of each pair looks among the linked table. That is usually the right one.
        left, right = is_indexed.reshape(2, -1)
        looks_across = np.concatenate([left & ~right, right | ~left])
        across = _padded(self._linked.search(distinct, AROUND + 1)[0])[places]
        return cards._replace(around=np.where(looks_across[:, None], across, near)[:, :-1])

    @cached_property
    def _linked(self) -> CodeIndex:
        link = self.version.link
        assert link is not None
        return CodeIndex(link.codes.read_rows(0, link.n_rows), self.version.embedding.weights)


def _padded(distances: np.ndarray) -> np.ndarray:
    return np.pad(distances, ((0, 0), (0, AROUND + 1 - distances.shape[1])), constant_values=np.inf)

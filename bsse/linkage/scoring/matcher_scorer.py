"""Scoring pairs with a version's stored matcher."""

from dataclasses import dataclass, replace
from functools import cached_property, lru_cache
from typing import Any, Self

import numpy as np

from bsse.execution.job import digest
from bsse.folder import Folder
from bsse.linkage.clustering.mean_linkage import components
from bsse.linkage.comparisons.library import comparisons_of_format_2
from bsse.linkage.comparisons.sparse_records import LOOK_ALIKES, are_sparse_look_alikes
from bsse.linkage.comparisons.vectors import Comparer, distinct_pairs
from bsse.linkage.records import RecordSource
from bsse.linkage.scoring.matcher import Matcher, capped_probabilities
from bsse.linkage.scoring.scorer import Scorer
from bsse.storage.manifest import Manifest
from bsse.storage.names import MATCHER, TREES
from bsse.storage.versions import Version
from bsse.text.fields import Records


@dataclass(frozen=True)
class StoredMatcher:
    """A matcher with its comparisons. It travels as a location, and each process loads it once."""

    version: Version

    @cached_property
    def model(self) -> Matcher:
        return Matcher.from_bytes(self.version.read(MATCHER), self.version.read(TREES))

    @cached_property
    def comparer(self) -> Comparer:
        info, fields = self.version.matching, self.version.schema.sketched_fields
        assert info is not None
        comparisons = info.comparisons or comparisons_of_format_2(fields, info.context)
        comparer = Comparer.of(self.version, comparisons, info.usual_cells, self.model.equivalents)
        return comparer if info.comparisons else replace(comparer, by_chance=LOOK_ALIKES)

    def __reduce__(self) -> tuple[Any, ...]:
        return _load, (self.version.folder, self._digest)

    @cached_property
    def _digest(self) -> str:
        return digest(self.version.manifest.created, self.version.manifest.files)


@lru_cache(2)
def _load(folder: Folder, digest: str) -> StoredMatcher:
    """`digest` tells apart two indexes that were written to one place, one after the other."""
    return StoredMatcher(Version(folder, Manifest.read(folder)))


@dataclass(frozen=True, kw_only=True)
class MatcherScorer(Scorer):
    """Scores a pair by comparing its values."""

    matcher: StoredMatcher

    @classmethod
    def of(cls, version: Version) -> Self:
        assert version.matching is not None
        settings = version.matching.model_dump(include={"threshold", "depth", "reach", "prior"})
        is_of_format_2 = not version.matching.comparisons
        return cls(matcher=StoredMatcher(version), allows_for_chains=not is_of_format_2, **settings)

    def probabilities(
        self, source: RecordSource, pairs: np.ndarray, distances: np.ndarray | None = None
    ) -> np.ndarray:
        pairs, places = distinct_pairs(pairs)
        parts = [
            capped_probabilities(self.matcher.model.log_odds(vectors) + self.shift, vectors)
            for vectors in self.matcher.comparer.batches(source, pairs)
        ]
        return np.concatenate(parts or [np.zeros(0)])[places]

    def unreliable_rows(
        self, source: RecordSource, keys: np.ndarray, matches: np.ndarray
    ) -> np.ndarray:
        """Sparse rows that match many others just like them."""
        unreliable, comparer = np.zeros(len(keys), bool), self.matcher.comparer
        groups = components(matches, len(keys))
        if (crowded := np.bincount(groups)[groups] >= LOOK_ALIKES).any():
            records = Records(comparer.sketcher.fields, source.take(keys[crowded]).values)
            places = (crowded.cumsum() - 1)[matches[crowded[matches[:, 0]]]]
            unreliable[crowded] = are_sparse_look_alikes(
                records, places, comparer.usual_cells, self.allows_for_chains
            )
        return unreliable

"""The matcher: a linear model and boosted trees, whose log odds add up."""

import io
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple, Self

import numpy as np
from scipy import sparse

_MOST_DEVIATIONS = 4


class ComparisonVectors(NamedTuple):
    """All that is compared in some pairs."""

    values: np.ndarray  # float32 (pairs, comparisons), NaN where a cell is empty
    words: sparse.csr_array  # (pairs, WORD_SLOTS)
    thin: np.ndarray  # (pairs,) bool: whether either row is
    trends: np.ndarray  # (comparisons,) these two as in Comparison
    fields: np.ndarray

    def take(self, pairs: np.ndarray) -> "ComparisonVectors":
        return self._replace(
            values=self.values[pairs], words=self.words[pairs], thin=self.thin[pairs]
        )

    def only(self, comparisons: np.ndarray) -> "ComparisonVectors":
        kept = self.trends[comparisons], self.fields[comparisons]
        return ComparisonVectors(self.values[:, comparisons], self.words, self.thin, *kept)

    @classmethod
    def joined(cls, parts: list["ComparisonVectors"]) -> "ComparisonVectors":
        values, words, thin, trends, fields = zip(*parts, strict=True)
        return cls(
            np.vstack(values), sparse.vstack(words), np.concatenate(thin), trends[0], fields[0]
        )


class CandidateSample(NamedTuple):
    """The candidates of random rows: what the matcher will really meet."""

    pairs: np.ndarray
    weights: np.ndarray  # the candidates that each stands for
    evidence: ComparisonVectors


class Standardiser(NamedTuple):
    """Puts comparisons on one scale. An empty cell counts as the average candidate."""

    centre: np.ndarray
    scale: np.ndarray

    @classmethod
    def of(cls, values: np.ndarray) -> "Standardiser":
        known = np.ma.masked_invalid(values.astype(np.float64))
        spread = known.std(axis=0).filled(0)
        scale = np.divide(1, spread, out=np.zeros_like(spread), where=spread > 1e-4)
        return cls(known.mean(axis=0).filled(0).astype(np.float32), scale.astype(np.float32))

    def __call__(self, values: np.ndarray) -> np.ndarray:
        scaled = np.clip((values - self.centre) * self.scale, -_MOST_DEVIATIONS, _MOST_DEVIATIONS)
        scaled[np.isnan(scaled)] = 0
        return scaled


class LinearModel(NamedTuple):
    slopes: np.ndarray  # by standardised comparison
    word_slopes: np.ndarray  # (WORD_SLOTS,)
    intercept: float

    def log_odds(self, scaled: np.ndarray, words: sparse.csr_array) -> np.ndarray:
        # Not a matrix product, whose rounding depends on the batch.
        return (scaled * self.slopes).sum(axis=1) + words @ self.word_slopes + self.intercept

    def times(self, factor: float, plus: float = 0.0) -> "LinearModel":
        return LinearModel(
            factor * self.slopes, factor * self.word_slopes, factor * self.intercept + plus
        )


@dataclass(frozen=True)
class Matcher:
    standard: Standardiser
    linear: LinearModel
    trees: str = ""  # in LightGBM's text format; none where examples are few
    tree_share: float = 0.0

    def log_odds(self, evidence: ComparisonVectors) -> np.ndarray:
        found = self.linear.log_odds(self.standard(evidence.values), evidence.words)
        if self.trees and len(found):
            found += self.tree_share * self._predict(evidence, raw_score=True)
        return found

    def contributions(self, evidence: ComparisonVectors) -> tuple[np.ndarray, np.ndarray]:
        """The log odds that each comparison adds, (pairs, comparisons), and that rare words do."""
        found = self.standard(evidence.values) * self.linear.slopes
        if self.trees:
            found += self.tree_share * self._predict(evidence, pred_contrib=True)[:, :-1]
        return found, evidence.words @ self.linear.word_slopes

    def to_bytes(self) -> bytes:
        """All but the trees, as plain arrays."""
        arrays = self.standard._asdict() | self.linear._asdict() | {"tree_share": self.tree_share}
        np.savez_compressed(buffer := io.BytesIO(), allow_pickle=False, **arrays)
        return buffer.getvalue()

    @classmethod
    def from_bytes(cls, stored: bytes, trees: bytes) -> Self:
        own = np.load(io.BytesIO(stored), allow_pickle=False)
        linear = LinearModel(own["slopes"], own["word_slopes"], float(own["intercept"]))
        standard = Standardiser(own["centre"], own["scale"])
        return cls(standard, linear, trees.decode(), float(own["tree_share"]))

    def _predict(self, evidence: ComparisonVectors, **what: bool) -> np.ndarray:
        return np.asarray(self._booster.predict(evidence.values, num_threads=1, **what))

    @cached_property
    def _booster(self) -> Any:
        from lightgbm import Booster

        return Booster(model_str=self.trees)

"""The matcher's model: a linear part and boosted trees, whose log odds add up."""

import ctypes
import io
from dataclasses import dataclass, field
from functools import cached_property
from importlib.util import find_spec
from pathlib import Path
from typing import Any, NamedTuple, Self

import numpy as np
from scipy import sparse
from scipy.special import expit

from bsse.errors import RunError
from bsse.linkage.comparisons.vectors import ComparisonVectors

_MOST_DEVIATIONS = 4  # One wild feature must not decide a pair.
_FEATURES_AT_ONCE = 256  # This bounds the memory of the copies that a mean and a spread need.
_LEAST_SPREAD = 1e-4  # A feature that varies less is constant but for rounding.


class Standardiser(NamedTuple):
    """Puts features on one scale. A missing one counts as the average candidate's."""

    centre: np.ndarray
    scale: np.ndarray

    @classmethod
    def of(cls, values: np.ndarray) -> "Standardiser":
        centre, spread = np.zeros((2, values.shape[1]))
        for start in range(0, values.shape[1], _FEATURES_AT_ONCE):
            some = slice(start, start + _FEATURES_AT_ONCE)
            known = np.isfinite(values[:, some])
            counts, filled = np.maximum(known.sum(axis=0), 1), np.where(known, values[:, some], 0)
            centre[some] = filled.sum(axis=0, dtype=np.float64) / counts
            gaps = (filled - centre[some].astype(np.float32)) * known
            spread[some] = np.sqrt(np.square(gaps).sum(axis=0, dtype=np.float64) / counts)
        scale = np.divide(1, spread, out=np.zeros_like(spread), where=spread > _LEAST_SPREAD)
        return cls(centre.astype(np.float32), scale.astype(np.float32))

    def __call__(self, values: np.ndarray) -> np.ndarray:
        scaled = np.clip((values - self.centre) * self.scale, -_MOST_DEVIATIONS, _MOST_DEVIATIONS)
        scaled[np.isnan(scaled)] = 0
        return scaled


class LinearModel(NamedTuple):
    slopes: np.ndarray  # One for each standardised feature.
    word_slopes: np.ndarray  # One for each slot of the words that only one row has.
    intercept: float

    def log_odds(self, scaled: np.ndarray, words: sparse.csr_array) -> np.ndarray:
        # This is no matrix product, whose rounding would depend on the batch.
        return np.vecdot(scaled, self.slopes) + words @ self.word_slopes + self.intercept

    def rescaled(self, factor: float = 1.0, shift: float = 0.0) -> "LinearModel":
        """The model whose log odds are `factor` times these, plus `shift`."""
        return LinearModel(
            factor * self.slopes, factor * self.word_slopes, factor * self.intercept + shift
        )


class Contributions(NamedTuple):
    """The parts of some pairs' log odds."""

    features: np.ndarray  # (pairs, features)
    words: np.ndarray  # (pairs,): what the lacked words add.
    baseline: np.ndarray  # (pairs,): the log odds of an average candidate.


@dataclass(frozen=True)
class Matcher:
    standardiser: Standardiser
    linear: LinearModel
    trees: str = ""  # This is LightGBM's text format. There are none where examples are few.
    tree_share: float = 0.0
    equivalents: np.ndarray = field(default_factory=lambda: np.zeros(0, np.uint64))
    """The nicknames that it was trained with, so that a library's new list changes no answer."""

    def log_odds(self, vectors: ComparisonVectors) -> np.ndarray:
        odds = self.linear.log_odds(self.standardiser(vectors.values), vectors.words)
        if self.trees and len(odds):
            odds += self.tree_share * self._predict(vectors, raw_score=True)
        return odds

    def contributions(self, vectors: ComparisonVectors) -> Contributions:
        """The linear part's terms, with the trees' SHAP values."""
        features = self.standardiser(vectors.values) * self.linear.slopes
        baseline = np.full(len(features), self.linear.intercept)
        if self.trees:
            shap = self.tree_share * self._predict(vectors, pred_contrib=True)
            features += shap[:, :-1]
            baseline += shap[:, -1]
        return Contributions(features, vectors.words @ self.linear.word_slopes, baseline)

    def to_bytes(self) -> bytes:
        """All but the trees, as plain arrays."""
        arrays = self.standardiser._asdict() | self.linear._asdict()
        arrays["equivalents"] = self.equivalents
        buffer = io.BytesIO()
        np.savez_compressed(buffer, allow_pickle=False, **arrays, tree_share=self.tree_share)
        return buffer.getvalue()

    @classmethod
    def from_bytes(cls, stored: bytes, trees: bytes) -> Self:
        arrays = np.load(io.BytesIO(stored), allow_pickle=False)
        linear = LinearModel(arrays["slopes"], arrays["word_slopes"], float(arrays["intercept"]))
        standardiser = Standardiser(arrays["centre"], arrays["scale"])
        equivalents = arrays.get("equivalents", np.zeros(0, np.uint64))  # Format 2 has none.
        return cls(standardiser, linear, trees.decode(), float(arrays["tree_share"]), equivalents)

    def _predict(self, vectors: ComparisonVectors, **output: bool) -> np.ndarray:
        return np.asarray(self._booster.predict(vectors.values, num_threads=1, **output))

    @cached_property
    def _booster(self) -> Any:
        require_openmp()
        from lightgbm import Booster  # It is slow to load.

        return Booster(model_str=self.trees)


def require_openmp() -> None:
    """Refuse to go on if LightGBM's library cannot load. This is far quicker than importing it."""
    spec = find_spec("lightgbm")
    assert spec and spec.origin
    for library in Path(spec.origin).parent.glob("lib/lib_lightgbm.*"):
        try:
            ctypes.CDLL(str(library))
        except OSError as error:
            raise RunError(
                f"LightGBM needs OpenMP ({error}). Install libgomp1 on Debian or Ubuntu, libgomp "
                "on Fedora or Alpine, or run `brew install libomp` on macOS"
            ) from None


def capped_probabilities(log_odds: np.ndarray, vectors: ComparisonVectors) -> np.ndarray:
    """The pairs' probabilities. One that is ruled out is no match, whatever its odds."""
    return np.minimum(expit(log_odds), vectors.ceiling)

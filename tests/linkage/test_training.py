"""Fitting a matcher, on comparison vectors whose true probabilities are known."""

import numpy as np
import pytest
from scipy import sparse
from scipy.special import expit
from sklearn.linear_model import LogisticRegression as Reference

from bsse.linkage.comparisons.record_pairs import WORD_SLOTS
from bsse.linkage.comparisons.vectors import ComparisonVectors
from bsse.linkage.scoring.matcher import LinearModel, Matcher
from bsse.linkage.training.few_answers import fit_despite_slips
from bsse.linkage.training.logistic_regression import LogisticRegression, untrained
from bsse.linkage.training.pu_learning import impute_hidden_partners
from bsse.linkage.training.samples import CandidateSample
from bsse.linkage.training.supervised import draw_folds, fit_matcher
from bsse.linkage.training.training_pairs import AnchorCandidates, JudgedPairs


def draw(n, seed, share=0.2, gap=2.0):
    """Vectors of five features that are `gap` higher for a match, and the matches."""
    rng = np.random.default_rng(seed)
    similar = rng.random(n) < share
    values = (rng.normal(size=(n, 5)) + gap * similar[:, None]).astype(np.float32)
    words = sparse.csr_array((n, WORD_SLOTS), dtype=np.float32)
    described = np.ones(5), np.arange(5), np.full(5, None), np.array(list("abcde"))
    return ComparisonVectors(values, words, np.ones(n), *described), similar


def regression(vectors, ridge):
    return LogisticRegression(vectors.values, vectors.words, untrained(vectors.trends), ridge)


def test_the_regression_is_scikit_learns_with_weights():
    vectors, similar = draw(2000, 0, gap=0.7)
    weights = np.random.default_rng(1).integers(0, 4, 2000).astype(float)
    zero = LinearModel(np.zeros(5), np.zeros(WORD_SLOTS, np.float32), 0.0)
    ours = LogisticRegression(vectors.values, vectors.words, zero, 50.0).fit(1.0 * similar, weights)
    theirs = Reference(C=1 / 50, tol=1e-8).fit(vectors.values, similar, weights)
    np.testing.assert_allclose(ours.slopes, theirs.coef_[0], atol=0.01)
    assert ours.intercept == pytest.approx(theirs.intercept_[0], abs=0.02)


def test_a_fitted_matchers_probabilities_come_true_on_fresh_pairs_and_survive_storage():
    vectors, similar = draw(4000, 0, gap=1)
    rng, ones = np.random.default_rng(0), np.ones(4000)
    pairs = JudgedPairs(np.zeros((4000, 2), int), similar, ones, np.arange(4000))
    sample = CandidateSample(None, None, ones, vectors)
    matcher = fit_matcher(pairs, vectors, sample, draw_folds(pairs, rng), rng).matcher
    fresh, truth = draw(40_000, 1, gap=1)
    stated = expit(matcher.log_odds(fresh))
    for low in (0, 0.25, 0.5, 0.75):
        chosen = (stated > low) & (stated <= low + 0.25)
        assert truth[chosen].mean() == pytest.approx(stated[chosen].mean(), abs=0.05)
    stored = Matcher.from_bytes(matcher.to_bytes(), matcher.trees.encode())
    np.testing.assert_array_equal(stored.log_odds(fresh), matcher.log_odds(fresh))
    features, words, baseline = stored.contributions(fresh.take(np.arange(50)))
    np.testing.assert_allclose(expit(features.sum(axis=1) + words + baseline), stated[:50], 1e-5)


@pytest.mark.parametrize("share", [0.3, 0.7, 1.0])
def test_the_share_of_partners_that_were_listed_is_recovered(share):
    vectors, truth = draw(6000, 2)
    listed, ones = truth & (np.random.default_rng(3).random(6000) < share), np.ones(6000)
    pairs = AnchorCandidates(None, listed, ones, np.arange(6000), known=listed, from_labels=False)
    imputed, found = impute_hidden_partners(
        regression(vectors, 30), pairs, ones, np.arange(6000) % 4
    )
    assert found == pytest.approx(share, abs=0.06)
    assert imputed.sum() == pytest.approx(truth.sum(), rel=0.1)


def test_a_slip_moves_the_fit_less_than_it_moves_a_plain_regression():
    vectors, similar = draw(60, 4, share=0.5)
    said, ones, problem = similar.copy(), np.ones(60), regression(vectors, 1)
    slip = vectors.values.sum(axis=1).argmax()
    said[slip] = False
    robust, plain = fit_despite_slips(problem, said, ones), problem.fit(1.0 * said, ones)
    assert problem.log_odds(robust)[slip] > problem.log_odds(plain)[slip] + 1

"""The scans and the soft gradient against their definitions, pair by pair."""

from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from bsse.kernels.components import bounded_components
from bsse.kernels.thresholds import bin_values, quantile_edges
from bsse.learning.boosting.ascent import ascend, soft_gradient
from bsse.learning.boosting.candidates import DISSIMILAR, SIMILAR, ChosenBit, quick_values
from bsse.learning.boosting.histograms import Histograms
from bsse.learning.boosting.sorted_scan import WeightedSample, propose_edges, sorted_gaps
from bsse.learning.boosting.weights import PartWeights, bits_from_scan, exact_bits
from bsse.model.exact import round_coefficients
from bsse.model.projections import Axis, Linear
from bsse.model.scaling import fit_scaler

seeds = st.integers(0, 2**32)
MASSES = st.sampled_from([(0.5, 0.5, 0), (0.5, 0, 0.5), (0.6, 0.3, 0.1)])


def random_sample(rng, n_rows, masses, n_pairs=30):
    pairs = rng.integers(n_rows, size=(2 * n_pairs, 2)).astype(np.uint32)
    similar, dissimilar = rng.dirichlet(np.ones(n_pairs), 2)
    weights = np.r_[masses[0] * similar, -masses[1] * dissimilar]
    return WeightedSample(
        np.arange(n_rows), pairs, weights, masses[2] * rng.dirichlet(np.ones(n_rows))
    )


def gap_by_definition(bits, sample):
    """r for bits of +1 and -1 (or soft ones), with every unlabelled pair written out."""
    agreement = np.outer(bits, bits)
    listed = sum(
        w * agreement[i, j] for (i, j), w in zip(sample.pairs, sample.pair_weights, strict=True)
    )
    return listed - sample.row_weights @ agreement.mean(axis=1)


def histogram_gaps(values, edges, sample, masses, n_parts):
    bins, parts = bin_values(values, edges), []
    for part in range(n_parts):
        histograms = Histograms.empty(edges)
        pairs, weights = sample.pairs[part::n_parts].copy(), sample.pair_weights[part::n_parts]
        histograms.add_pairs(SIMILAR, bins, pairs[weights > 0], weights[weights > 0])
        histograms.add_pairs(DISSIMILAR, bins, pairs[weights < 0], -weights[weights < 0])
        histograms.add_unlabelled(bins[:, part::n_parts].copy(), sample.row_weights[part::n_parts])
        parts.append(histograms)
    return Histograms.merge(parts).gaps(np.array(masses))


@given(seeds, st.integers(2, 60), MASSES)
def test_histogram_scan_equals_sorted_scan_and_brute_force(seed, n_rows, masses):
    rng = np.random.default_rng(seed)
    values = np.r_[-50, rng.integers(20, size=n_rows - 1)].astype(np.float32)[None]
    sample, levels = random_sample(rng, n_rows, masses), np.unique(values)
    edges = (levels[1:] + levels[:-1])[None] / 2
    expected = [gap_by_definition(np.where(values[0] <= edge, 1, -1), sample) for edge in edges[0]]
    swept = sorted_gaps(values, sample)[1][0]
    assert swept[np.isfinite(swept)] == pytest.approx(expected, abs=1e-12)
    whole = histogram_gaps(values, edges, sample, masses, 1)
    assert whole[0] == pytest.approx(expected, abs=1e-12)
    assert np.array_equal(whole, histogram_gaps(values, edges, sample, masses, 70))
    offered, best = propose_edges(values, sample)
    assert best[0] == pytest.approx(max(expected))
    assert histogram_gaps(values, offered, sample, masses, 1).max() == pytest.approx(max(expected))


@given(seeds)
def test_semi_supervised_objective_is_the_mean_over_all_explicit_pairs(seed):
    rng = np.random.default_rng(seed)
    values = rng.normal(size=(3, 25)).astype(np.float32)
    edges = quantile_edges(np.sort(values), 9)
    bins, similar = bin_values(values, edges), rng.integers(25, size=(10, 2)).astype(np.uint32)
    implicit, explicit = Histograms.empty(edges), Histograms.empty(edges)
    for histograms in (implicit, explicit):
        histograms.add_pairs(SIMILAR, bins, similar, np.full(10, 1 / 10))
    implicit.add_unlabelled(bins, np.full(25, 1 / 25))
    every_pair = np.argwhere(np.ones((25, 25))).astype(np.uint32, order="C")
    explicit.add_pairs(DISSIMILAR, bins, every_pair, np.full(625, 1 / 625))
    assert implicit.gaps(np.array([0.5, 0, 0.5])) == pytest.approx(
        explicit.gaps(np.array([0.5, 0.5, 0]))
    )


@given(seeds, MASSES)
def test_soft_gradient_matches_finite_differences(seed, masses):
    rng = np.random.default_rng(seed)
    sample, offsets = random_sample(rng, 12, masses), rng.normal(size=12)

    def soft_gap(f_less_threshold):
        return gap_by_definition(2 * (1 / (1 + np.exp(f_less_threshold)) - 0.5), sample)

    expected = [(soft_gap(offsets + h) - soft_gap(offsets - h)) / 2e-6 for h in 1e-6 * np.eye(12)]
    assert soft_gradient(offsets[:, None] / 2, sample)[:, 0] / 2 == pytest.approx(
        expected, abs=1e-8
    )


def test_ascent_finds_the_feature_that_pairs_share():
    rng = np.random.default_rng(0)
    terms = rng.normal(size=(2000, 6)).astype(np.float32)
    terms[1::2, 4] = terms[::2, 4]
    even = np.full(2000, 1 / 2000, np.float32)
    sample = WeightedSample(
        np.arange(2000), np.arange(2000, dtype=np.uint32).reshape(-1, 2), even[:1000], even / 2
    )
    starts = rng.normal(size=(6, 8))
    shared = ascend(terms, starts, np.zeros(8), sample)
    assert np.median(np.abs(shared[4])) > 0.98
    assert ascend(np.stack([terms] * 8), starts, np.zeros(8), sample) == pytest.approx(
        shared, abs=0.01
    )


@given(seeds, st.integers(0, 2100), st.integers(1, 255))
def test_binning_counts_the_edges_below_each_value(seed, n_rows, n_edges):
    rng = np.random.default_rng(seed)
    values = rng.integers(300, size=(2, n_rows)).astype(np.float32)
    edges = np.sort(rng.integers(300, size=(2, n_edges))).astype(np.float32)
    assert np.array_equal(bin_values(values, edges), (values[..., None] > edges[:, None]).sum(2))


@pytest.mark.parametrize("values", [[0] * 99 + [1], [0] + [1] * 99, [0, 1], range(100)])
def test_edges_lie_midway_between_values_even_when_one_is_common(values):
    edges = quantile_edges(np.array([values], np.float32), 7)
    assert (edges % 1 == 0.5).all()


def test_weights_follow_the_published_update():
    rng = np.random.default_rng(0)
    bits, pairs = rng.random(9) < 0.3, rng.integers(9, size=(20, 2)).astype(np.uint32)
    weights = PartWeights([pairs, pairs], [np.ones(20), np.ones(20)], np.ones(9))
    weights.update(
        ChosenBit(Axis(np.array([0])), 0, 0.7, bits.mean(), np.array([2, 3, 4]), 0, 0), bits
    )
    agreement = np.where(bits[pairs[:, 0]] == bits[pairs[:, 1]], 1, -1)
    assert weights.of_pairs[SIMILAR] == pytest.approx(np.exp(-0.7 * agreement) / 2)
    assert weights.of_pairs[DISSIMILAR] == pytest.approx(np.exp(0.7 * agreement) / 3)
    chance = (bits[:, None] == bits).mean(axis=1)
    assert weights.of_rows == pytest.approx(np.exp(0.7 * (2 * chance - 1)) / 4)


def test_a_threshold_on_a_rounded_value_still_gives_the_exact_bit():
    rng = np.random.default_rng(0)
    features = rng.normal(size=(200, 300))
    scaled = fit_scaler(features, "standard").transform(features)
    step = ChosenBit(
        Linear(round_coefficients(rng.normal(size=(300, 1)))), 0, 1, 0.5, np.ones(3), 0, 0
    )
    (values,) = quick_values(step.projection, scaled)
    steps = [replace(step, threshold=float(value)) for value in values]
    exact = np.array(list(exact_bits(steps, scaled)))
    longest = np.linalg.norm(scaled, axis=1).max()
    assert not np.array_equal(exact, values <= values[:, None])
    assert np.array_equal(exact, [bits_from_scan(step, scaled, values, longest) for step in steps])


@given(seeds, st.integers(1, 40))
def test_components_are_connected_and_bounded(seed, limit):
    pairs = np.random.default_rng(seed).integers(40, size=(30, 2))
    pieces = bounded_components(pairs, 40, limit)
    graph = coo_array((np.ones(30), tuple(pairs.T)), shape=(40, 40))
    whole = connected_components(graph, directed=False)[1]
    fits = np.bincount(whole)[whole] <= limit
    assert np.bincount(pieces).max() <= limit
    assert np.array_equal(whole[pieces], whole)
    assert np.array_equal((pieces == pieces[:, None])[fits], (whole == whole[:, None])[fits])

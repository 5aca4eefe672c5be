import pickle

import numpy as np
import pytest

from bsse.errors import InputError
from bsse.execution.runner import LocalRunner
from bsse.learning.boosting.boostpro import Pace, boost
from bsse.learning.boosting.refine import refine
from bsse.learning.closed.psh import fit_psh
from bsse.learning.examples.memory import MemoryExamples
from bsse.learning.sessions import count_open_sessions
from bsse.model.embedding import Embedding
from bsse.model.projections import Axis
from bsse.settings import LearnSettings
from tests.learning.cases import alike_in_two, assess, prepared, same_model, three_labels

FAMILIES = ["axis", "linear", "polynomial"]
DEFAULT = LearnSettings()
PUBLISHED = LearnSettings(rebalance=False, shrinkage=1, random_pairs=False)


@pytest.fixture(scope="module")
def several_partitions():
    return alike_in_two(20_000, 6)


@pytest.mark.parametrize("settings", [DEFAULT, PUBLISHED], ids=["default", "published"])
@pytest.mark.parametrize("family", FAMILIES)
@pytest.mark.parametrize("case", [alike_in_two, three_labels])
def test_boosting_beats_l1_on_held_out_pairs(case, family, settings):
    examples, scaler = case()
    embedding = boost(examples, scaler, family, 21, settings, LocalRunner())
    metrics = assess(embedding, examples)
    assert embedding.n_bits == 21
    assert (embedding.weights >= 0).all()
    assert metrics.roc_area > max(0.85, metrics.l1_roc_area + 0.1)


def test_published_form_gives_adaboosts_weights():
    examples, scaler = three_labels()
    embedding = boost(examples, scaler, "linear", 12, PUBLISHED, LocalRunner())
    partition = examples.partition(0)
    bits = np.unpackbits(embedding.encode(partition.features), axis=1, count=12, bitorder="little")
    left, right = partition.selection.pairs.T
    right_calls = (bits[left] == bits[right]) == partition.selection.similar[:, None]
    weights = np.ones(len(left))
    for margins, weight in zip(np.where(right_calls.T, 1, -1), embedding.weights, strict=True):
        r = weights @ margins / weights.sum()
        assert weight == pytest.approx(np.log((1 + r) / (1 - r)) / 2, abs=1e-3)
        weights *= np.exp(-weight * margins)


def test_a_long_code_takes_several_bits_from_a_proposal_and_starts_as_a_short_one():
    examples, scaler = alike_in_two()
    runner = Recording()
    long = boost(examples, scaler, "axis", 400, DEFAULT, runner)
    assert len(runner.traffic) < 2 * 400 - 50
    short = boost(examples, scaler, "axis", 301, DEFAULT, LocalRunner())
    assert np.array_equal(short.weights, long.weights[:301])


def test_polynomial_bits_learn_a_ring():
    rng = np.random.default_rng(0)
    points = rng.uniform(-1, 1, (600, 2))
    examples, scaler = prepared(points, np.linalg.norm(points, axis=1))
    embedding = boost(examples, scaler, "polynomial", 32, DEFAULT, LocalRunner())
    assert assess(embedding, examples).roc_area > 0.93


def test_rows_wider_than_the_basis_keep_the_features_that_matter():
    rng = np.random.default_rng(0)
    labels = np.arange(400) % 2
    features = rng.normal(size=(400, 1100)) + labels[:, None] * (np.arange(1100) < 100)
    examples, scaler = prepared(features, labels)
    assert (
        assess(boost(examples, scaler, "linear", 8, DEFAULT, LocalRunner()), examples).roc_area
        > 0.95
    )


@pytest.mark.parametrize("family", [*FAMILIES, "psh"])
def test_constant_features_give_every_bit_with_no_weight(family):
    examples, scaler = prepared(np.ones((60, 2)), np.arange(60) % 2)
    if family == "psh":
        embedding = fit_psh(examples, scaler, 600, DEFAULT, LocalRunner())
    else:
        embedding = boost(examples, scaler, family, 5, DEFAULT, LocalRunner())
    assert embedding.weights.tolist() == [0] * (600 if family == "psh" else 5)
    assert "near chance" in assess(refine(embedding, examples, LocalRunner()), examples).warnings[0]


@pytest.mark.parametrize("family", FAMILIES)
def test_one_candidate_a_round_is_enough(family):
    examples, scaler = three_labels()
    assert boost(
        examples, scaler, family, 6, LearnSettings(candidates=1), LocalRunner()
    ).weights.any()


@pytest.mark.parametrize("case", [alike_in_two, three_labels])
def test_psh_picks_the_telling_features_with_equal_weights(case):
    examples, scaler = case()
    embedding = fit_psh(examples, scaler, 4, DEFAULT, LocalRunner())
    assert set(embedding.projection.columns) <= {0, 1}
    assert embedding.weights.tolist() == [1] * 4


@pytest.mark.parametrize("megabytes", ["0", "2"])
def test_a_small_cache_reads_again_and_changes_nothing(several_partitions, monkeypatch, megabytes):
    reads, read = [], MemoryExamples.chunk
    monkeypatch.setattr(MemoryExamples, "chunk", lambda self, n: reads.append(n) or read(self, n))
    cached = boost(*several_partitions, "linear", 6, DEFAULT, LocalRunner())
    assert len(reads) == 1
    monkeypatch.setenv("BSSE_CACHE_MB", megabytes)
    assert same_model(boost(*several_partitions, "linear", 6, DEFAULT, LocalRunner()), cached)
    assert len(reads) == 7
    assert count_open_sessions() == 0


def test_a_bad_cache_size_is_named(monkeypatch):
    monkeypatch.setenv("BSSE_CACHE_MB", "2GB")
    with pytest.raises(InputError, match="BSSE_CACHE_MB"):
        LocalRunner().cache_bytes()


class Recording(LocalRunner):
    """Saves in memory, measures what would cross the network, and can crash."""

    def __init__(self, saved=(), crash_after=None):
        self.saved, self.crash_after, self.traffic = dict(saved), crash_after, []

    def spread(self, function, parts):
        if len(self.traffic) == self.crash_after:
            raise KeyboardInterrupt
        results = super().spread(function, parts)
        self.traffic.append(len(pickle.dumps((function, results))))
        return results

    def save(self, name, state):
        self.saved[name] = state

    def load(self, name):
        return self.saved.get(name)


@pytest.mark.parametrize("settings", [DEFAULT, PUBLISHED], ids=["default", "published"])
@pytest.mark.parametrize("family", FAMILIES)
def test_a_crashed_driver_resumes_to_the_same_model(family, settings):
    pace = Pace(fresh_bits=3, save_seconds=0)
    examples, scaler = alike_in_two()
    whole, crashing = Recording(), Recording(crash_after=12)
    expected = boost(examples, scaler, family, 16, settings, whole, pace)
    with pytest.raises(KeyboardInterrupt):
        boost(examples, scaler, family, 16, settings, crashing, pace)
    resumed = Recording(crashing.saved)
    assert same_model(boost(examples, scaler, family, 16, settings, resumed, pace), expected)
    assert len(resumed.traffic) < len(whole.traffic)


def test_traffic_grows_with_neither_the_rows_nor_the_bits(several_partitions):
    few, many = Recording(), Recording()
    boost(*alike_in_two(1000, 6), "linear", 3, DEFAULT, few)
    boost(*several_partitions, "linear", 20, DEFAULT, many)
    assert sum(many.traffic[-2:]) < 1.02 * sum(few.traffic[-2:])


def test_refining_moves_a_threshold_to_the_gap_and_quietens_noise():
    examples, scaler = three_labels(3000)
    between = scaler.transform(np.array([[0.5] * 10, [1.5] * 10]))[:, 0]
    thresholds = np.r_[between + np.array([0.45, -0.45]), np.zeros(9)]
    rough = Embedding(scaler, Axis(np.r_[0, 0:10]), thresholds, np.ones(11))
    refined = refine(rough, examples, LocalRunner())
    assert np.abs(refined.thresholds[:2] - between).max() < 0.3
    assert refined.weights[:2].min() > 4 * refined.weights[2:].max() > 0
    assert assess(refined, examples).roc_area > assess(rough, examples).roc_area + 0.1

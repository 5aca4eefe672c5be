from dataclasses import replace

import numpy as np
import pytest
from sklearn.metrics import roc_auc_score

from bsse import SimilarityEmbedding
from bsse.execution.runner import LocalRunner
from bsse.kernels.descent import adam_step
from bsse.learning.boosting.weights import partition_weights
from bsse.learning.closed.rotation import fit_rotation
from bsse.learning.examples.types import Selection, Validation
from bsse.learning.joint.batches import Batch, Batches
from bsse.learning.joint.descent import Objective
from bsse.learning.joint.hyperparameters import choose_hyperparameters
from bsse.learning.joint.inputs import N_COMPONENTS, NetworkInputs, principal_inputs
from bsse.learning.joint.network import Network, forward
from bsse.learning.joint.training import Schedule, fit_joint
from bsse.model.embedding import Embedding
from bsse.model.scaling import fit_scaler
from tests.learning.cases import alike_in_two, assess, prepared, same_model, three_labels
from tests.learning.runners import Remembering

RANDOM = np.random.default_rng(0)
USUAL_SCHEDULE = Schedule()
LINEAR = {"method": "joint", "projection": "linear", "scaling": "standard"}


def hyperparameters_for(examples, family="neural", **changes):
    summary = examples.summary.model_copy(update={"validation": Validation.K_FOLD})  # few rows
    return replace(choose_hyperparameters(summary, summary.width, family, 16, 0), **changes)


def train(case, runner=None, validate=None, schedule=USUAL_SCHEDULE, **changes):
    examples, scaler = case
    hyperparameters = hyperparameters_for(examples, **changes)
    return fit_joint(
        examples,
        NetworkInputs(scaler),
        hyperparameters,
        runner or LocalRunner(),
        validate,
        schedule,
    )


def distances(model, features, pairs):
    left, right = model.set_params(output="weighted").transform(features)[pairs.T]
    return np.abs(left - right).sum(axis=1)


@pytest.mark.parametrize("hidden", [(), (5, 5)])
@pytest.mark.parametrize("kind", ["pairs", "target"])
def test_the_gradient_matches_finite_differences(kind, hidden):
    random = np.random.default_rng(0)
    wanted = random.random((8, 8)) * (random.random((8, 8)) < 0.3) * (1 - np.eye(8))
    wanted[0] = 0  # a row with no partner
    wanted /= np.maximum(wanted.sum(axis=1, keepdims=True), 1e-9)
    targets = random.normal(size=(8, 2)) if kind == "target" else None
    similar, dissimilar = np.array([[1, 2], [3, 4]]), np.array([[1, 5], [6, 7], [1, 5]])
    batch = Batch(np.arange(8), wanted, 5.0, targets, similar, dissimilar[: 3 * (kind == "pairs")])
    network = Network(4, hidden, 6, 4 + 2 * (kind == "target"))
    objective = Objective(network, geometry=2.0, spreads=np.arange(1.0, 5) if hidden else None)
    # Three of the rows are unlabelled, and pairs start from a code, whose values follow the inputs.
    clean, noise = random.normal(size=(2, 11, 4 + 6 * (kind == "pairs")))
    parameters, gradient, spare = random.normal(size=(3, network.n_parameters))

    def loss(at, fill=spare):
        return objective.evaluate(at, batch, clean, noise, 1.3, fill)

    loss(parameters, gradient)
    nudges = 1e-6 * np.eye(len(parameters))
    measured = [(loss(parameters + nudge) - loss(parameters - nudge)) / 2e-6 for nudge in nudges]
    np.testing.assert_allclose(gradient, measured, rtol=1e-4, atol=1e-6)


def test_the_adam_kernel_follows_its_formula():
    slopes = np.random.default_rng(0).normal(size=(5, 40)).astype(np.float32)
    state, expected, mean, square = np.zeros((3, 40), np.float32), 0, 0, 0
    for step, slope in enumerate(slopes, 1):
        adam_step(state, slope, step, 0.1, 0.5)
        mean, square = 0.9 * mean + 0.1 * slope, 0.99 * square + 0.01 * slope**2
        direction = mean / (1 - 0.9**step) / np.sqrt(square / (1 - 0.99**step))
        expected = 0.95 * expected - 0.1 * direction
    np.testing.assert_allclose(state[0], expected, atol=1e-5)


def test_the_stored_model_gives_the_networks_bits_without_the_basis():
    random = np.random.default_rng(0)
    features = random.normal(size=(1100, 20)) @ random.normal(size=(20, 200))
    inputs = principal_inputs(features, fit_scaler(features, "standard"))
    assert inputs.width == N_COMPONENTS
    network = Network(inputs.width, (30, 30), 24, 0)
    parameters = network.initial_parameters(random)
    values = forward(network.layers(parameters)[:-1], inputs.transform(features))[-1]
    bits = np.unpackbits(network.embedding(parameters, inputs).encode(features), 1, 24, "little")
    assert np.mean(bits == (values <= 0)) > 0.999


@pytest.mark.parametrize("hidden", [(), (30, 30)])
def test_a_started_network_is_its_start_until_it_learns_and_is_stored_with_it(hidden):
    examples, scaler = alike_in_two()
    start, features = fit_rotation(examples.sample(), scaler, 24, 0), examples.sample()
    inputs, network = NetworkInputs(scaler, start=start), Network(12, hidden, 24, 0)
    silent = network.initial_parameters(np.random.default_rng(0), zero_output=True)
    assert np.array_equal(
        network.embedding(silent, inputs).encode(features), start.encode(features)
    )
    parameters = network.initial_parameters(np.random.default_rng(0))
    values = network.outputs(network.layers(parameters)[:-1], inputs.transform(features))[-1]
    stored = Embedding.from_bytes(network.embedding(parameters, inputs).to_bytes())
    assert np.mean(np.unpackbits(stored.encode(features), 1, 24, "little") == (values <= 0)) > 0.999


def test_a_similar_pair_of_another_partition_is_no_negative():
    examples, _ = alike_in_two()
    pairs, known = np.array([[0, 1], [2, 3]], np.int32), np.array([[1, 2]], np.int32)
    selection = Selection(np.arange(4), pairs, np.ones(2, bool), similar_elsewhere=known)
    (batch,) = Batches(selection, examples.summary, hyperparameters_for(examples)).epoch(
        RANDOM, None
    )
    assert batch.affinities[1, 2] > 0 == batch.affinities[0, 3]
    negatives = partition_weights(selection, examples.summary, True, RANDOM).pairs[1]
    assert {tuple(sorted(pair)) for pair in negatives.tolist()} == {(0, 2), (0, 3), (1, 3)}


def test_wide_rows_with_no_main_components_are_read_whole():
    features = np.random.default_rng(0).normal(size=(1100, 400))
    assert principal_inputs(features, fit_scaler(features, "standard")).width == 400


@pytest.mark.parametrize("family", ["linear", "neural"])
@pytest.mark.parametrize("case", [alike_in_two, three_labels])
def test_it_finds_the_features_that_matter(case, family):
    metrics = assess(train(case(), family=family), case()[0])
    assert metrics.roc_area > max(0.9, metrics.l1_roc_area + 0.1)


def test_rows_with_any_label_in_common_end_up_nearer():
    random = np.random.default_rng(0)
    flags = random.random((600, 6)) < 0.2
    features = np.hstack([flags + random.normal(0, 0.1, flags.shape), random.normal(size=(600, 6))])
    model = SimilarityEmbedding(32, **LINEAR).fit(features, flags.astype(int))
    pairs = random.choice(np.flatnonzero(flags.any(axis=1)), (2000, 2))
    shared = flags[pairs].all(axis=1).any(axis=1)
    assert roc_auc_score(shared, -distances(model, features, pairs)) > 0.9


def test_listed_dissimilar_pairs_are_pushed_apart():
    """They differ a little in feature 1 alone, which similar pairs never do."""
    random = np.random.default_rng(0)
    anchors = random.normal(size=(500, 2))
    features = np.vstack([anchors, anchors + np.array([0.4, 0]), anchors + np.array([0, 0.3])])
    pairs = np.column_stack([np.tile(np.arange(500), 2), np.arange(500, 1500)])
    similar = np.arange(1000) < 500
    told = SimilarityEmbedding(32, **LINEAR).fit(features, pairs=pairs, similar=similar)
    untold = SimilarityEmbedding(32, **LINEAR).fit(features, pairs=pairs[similar])
    areas = [roc_auc_score(similar, -distances(model, features, pairs)) for model in (told, untold)]
    assert areas[0] > max(areas[1], 0.75)


def test_keeping_geometry_separates_unlabelled_rows_that_the_labels_say_nothing_of():
    random = np.random.default_rng(0)
    features, labels = random.normal(0, 0.1, (1200, 3)), np.full(1200, None)
    labels[:400] = np.arange(400) % 2
    features[:400, 0] += np.arange(400) % 2
    features[400:, 1:] = random.normal(size=(800, 2))
    pairs = random.integers(400, 1200, (2000, 2))
    apart = np.linalg.norm(features[pairs[:, 0], 1:] - features[pairs[:, 1], 1:], axis=1)

    def faithfulness(weight):
        settings = {"method": "joint", "projection": "neural", "scaling": "standard"}
        model = SimilarityEmbedding(32, keep_geometry=weight, **settings).fit(features, labels)
        return np.corrcoef(apart, distances(model, features, pairs))[0, 1]

    assert faithfulness(8) > max(faithfulness(0) + 0.1, 0.6)


def test_mined_batches_hold_rows_whose_codes_agree():
    examples, _ = alike_in_two()
    pairs = np.arange(2048, dtype=np.int32).reshape(-1, 2)
    selection = Selection(np.arange(2048), pairs, np.ones(1024, bool))
    batches = Batches(selection, examples.summary, hyperparameters_for(examples))
    cells = np.arange(2048) // 32  # 64 cells of 16 pairs

    def cells_in_a_batch(bits_of):
        drawn = list(batches.epoch(np.random.default_rng(0), bits_of))
        assert sorted(np.concatenate([batch.positions for batch in drawn])) == list(range(2048))
        return np.mean([len(set(cells[batch.positions])) for batch in drawn])

    assert cells_in_a_batch(lambda places: cells[places, None] >> np.arange(6) & 1) == 4
    assert cells_in_a_batch(None) > 30


def test_a_short_run_still_reads_every_partition(monkeypatch):
    examples, scaler = alike_in_two(60_000, 3)
    read, partition = set(), examples.partition
    monkeypatch.setattr(examples, "partition", lambda n: read.add(n) or partition(n))
    train((examples, scaler), family="linear", steps=40)
    assert len(read) == examples.summary.n_partitions > 4


def test_replicas_share_the_partitions_and_give_one_model_on_any_workers(monkeypatch, runner):
    examples, scaler = alike_in_two(60_000, 3)
    schedule = Schedule(fewest_replicated_steps=100, round_steps=20)
    settings = {"family": "linear", "steps": 200, "schedule": schedule}
    on_workers = train((examples, scaler), runner, **settings)
    read, partition = set(), examples.partition
    monkeypatch.setattr(examples, "partition", lambda n: read.add(n) or partition(n))
    assert same_model(train((examples, scaler), **settings), on_workers)
    assert len(read) == examples.summary.n_partitions
    settings["schedule"] = replace(schedule, fewest_replicated_steps=1000)
    alone = train((examples, scaler), **settings)
    assert not same_model(alone, on_workers)
    assert assess(on_workers, examples).roc_area > assess(alone, examples).roc_area - 0.01


@pytest.mark.parametrize("shared_steps", [100, 1000])
def test_neither_a_stop_nor_an_empty_cache_changes_the_model(shared_steps, monkeypatch):
    case = alike_in_two(30_000, 3)
    schedule = Schedule(segment_steps=50, fewest_replicated_steps=shared_steps, round_steps=10)
    settings = {"family": "linear", "steps": 200, "schedule": schedule}
    expected, runner = train(case, **settings), Remembering(saves_left=2)
    monkeypatch.setenv("BSSE_CACHE_MB", "0")
    with pytest.raises(KeyboardInterrupt):
        train(case, runner, **settings)
    runner.saves_left = 3  # too few to start again
    assert same_model(train(case, runner, **settings), expected)


def test_training_stops_with_the_earlier_code_when_held_out_rows_keep_doing_worse():
    scored = []

    def falling(embedding):
        scored.append(embedding)
        return np.full(50, 1 / len(scored))

    features = np.random.default_rng(0).normal(size=(200, 3))
    embedding = train(
        prepared(features, features[:, 0]),
        validate=falling,
        schedule=Schedule(segment_steps=10),
        steps=60,
    )
    assert embedding is scored[0]
    assert len(scored) == 3

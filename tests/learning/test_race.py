from unittest.mock import Mock

import numpy as np
import pytest
from sklearn.metrics import average_precision_score
from threadpoolctl import threadpool_limits

from bsse.jobs.runner import DaskRunner
from bsse.learning.fit import fit_model
from bsse.learning.runner import LocalRunner
from bsse.learning.selection import race, trials
from bsse.learning.selection.assessment import pair_distances, roc_area
from bsse.learning.selection.exam import Exam
from bsse.settings import LearnSettings
from bsse.storage.folder import Folder
from tests.learning.cases import alike_in_two, prepared, same_model, three_labels
from tests.learning.runners import Remembering

LINEAR = {"method": "joint", "projection": "linear"}


def fit(examples, runner=None, **settings):
    with threadpool_limits(1):
        return fit_model(examples, LearnSettings(**settings), runner or LocalRunner())


def test_ranks_win_on_features_that_span_many_orders_of_magnitude():
    hidden = np.random.default_rng(0).normal(size=(1500, 2))
    training = fit(prepared(np.exp(6 * hidden), hidden.sum(axis=1))[0], bits=32, **LINEAR).training
    (chosen,) = [trial for trial in training.trials if trial.chosen]
    assert chosen.recipe == training.recipe
    assert chosen.recipe.scaling == "quantile"
    assert chosen.score == max(trial.score for trial in training.trials)
    assert f"{chosen.score:.4f}" in training.reason
    assert "variance" in training.measure


def test_many_wide_rows_in_mixed_units_are_not_left_with_one_shared_scale():
    features = np.random.default_rng(0).normal(size=(14_000, 130))
    labels = (features[:, 0] > 0) + 2 * (features[:, 1] > 0)
    features[:, 2:20] *= 1000
    training = fit(prepared(features, labels)[0], bits=16, **LINEAR).training
    assert training.trials[0].recipe.scaling == "shared"
    assert training.recipe.scaling != "shared"


@pytest.mark.parametrize(("gain", "winner"), [(0.01, "joint"), (0.5, "boostpro")])
def test_a_rival_must_win_by_more_than_luck(monkeypatch, gain, winner):
    luck = np.tile([1.0, -1.0], 50)

    def scripted(entries, *_):
        return [(entry.recipe.method == "boostpro") * (gain + luck) for entry in entries]

    monkeypatch.setattr(race, "run_trials", scripted)
    settings = LearnSettings()
    outcome = race.race(race.favourite(settings, 500), three_labels()[0], settings, LocalRunner())
    assert (outcome.entry.recipe.method, outcome.entry.n_bits) == (winner, 500)


@pytest.mark.parametrize(
    "given", [{"method": "boostpro"}, {"projection": "axis"}, {"scaling": "shared"}, LINEAR]
)
def test_the_race_keeps_to_what_the_user_set(monkeypatch, given):
    monkeypatch.setattr(race, "run_trials", lambda entries, *_: [np.zeros(9)] * len(entries))
    settings = LearnSettings(**given)
    outcome = race.race(race.favourite(settings, 8), three_labels()[0], settings, LocalRunner())
    assert len(outcome.trials) > 1
    assert all(given.items() <= trial.recipe.model_dump().items() for trial in outcome.trials)


def test_too_few_held_out_rows_mean_no_race():
    learned = fit(three_labels(90)[0], bits="auto")
    assert (learned.training.trials, learned.embedding.n_bits) == ([], 128)
    assert "Too few" in learned.training.reason


def test_automatic_length_grows_with_the_task():
    points = np.random.default_rng(0).normal(size=(1000, 6))
    settings = LINEAR | {"scaling": "standard", "bits": "auto", "keep_geometry": 0}
    twins = np.repeat(points, 2, axis=0) + np.random.default_rng(1).normal(0, 0.3, (2000, 6))
    easy = fit(prepared(points + 8 * (points > 0), points[:, 0] > 0)[0], **settings)
    fine = fit(prepared(twins, pairs=np.arange(2000).reshape(-1, 2))[0], **settings)
    assert easy.embedding.n_bits == 16 < fine.embedding.n_bits
    assert [t.note for t in fine.training.trials if t.chosen] == [f"{fine.embedding.n_bits} bits"]


def test_a_resumed_fit_runs_no_trial_again(monkeypatch):
    examples, runner = three_labels()[0], Remembering()
    first = fit(examples, runner, bits=8, **LINEAR)
    monkeypatch.setattr(trials, "learn", Mock(side_effect=AssertionError))
    assert fit(examples, runner, bits=8, **LINEAR).training == first.training


def test_workers_give_the_model_of_one_process(client, tmp_path):
    examples = three_labels()[0]
    alone = fit(examples, bits=8)
    spread = fit(examples, DaskRunner(client, Folder.at(str(tmp_path))), bits=8)
    assert {trial.recipe.method for trial in alone.training.trials} == {"joint", "boostpro"}
    assert spread.training == alone.training
    assert same_model(spread.embedding, alone.embedding)


def test_scores_follow_the_roc_area_and_the_average_precision():
    settings = LINEAR | {"scaling": "standard", "bits": 16}
    examples = alike_in_two()[0]
    embedding, held = fit(examples, **settings).embedding, examples.validation()
    distances = pair_distances(embedding, held.features, held.selection.pairs)
    expected = roc_area(distances, held.selection.similar)
    assert 1 - np.mean((1 - Exam(examples).scores(embedding)) ** 2) == pytest.approx(expected)

    # With weights this uneven, only equal codes tie.
    features = np.random.default_rng(0).normal(size=(300, 12))
    examples = prepared(features, features[:, 0] > 0)[0]
    embedding = fit(examples, method="boostpro", projection="axis", bits=64).embedding
    exam, held, known = Exam(examples), examples.validation(), examples.partition(0)
    query = exam.queries[0]
    both = np.vstack([known.features, held.features[query]])
    pairs = np.column_stack([np.arange(len(both) - 1), np.full(len(both) - 1, -1)])
    relevant = known.selection.labels[:, 0] == held.selection.labels[query, 0]
    expected = average_precision_score(relevant, -pair_distances(embedding, both, pairs))
    assert exam.scores(embedding)[0] == pytest.approx(expected, abs=0.02)

from unittest.mock import Mock

import numpy as np
import pytest
from threadpoolctl import threadpool_limits

from bsse.execution.dask_runner import DaskRunner
from bsse.execution.runner import LocalRunner
from bsse.folder import Folder
from bsse.learning.fit import fit_model
from bsse.learning.selection.fold_results import measure_folds
from bsse.learning.selection.trials import TrialRunner
from bsse.settings import LearnSettings
from tests.learning.cases import prepared, same_model, three_labels
from tests.learning.runners import Remembering

LINEAR = {"method": "joint", "projection": "linear"}


def fit(examples, runner=None, **settings):
    with threadpool_limits(1):
        return fit_model(examples, LearnSettings(**settings), runner or LocalRunner())


def script(monkeypatch, score):
    """Trials give `score(configuration, fold, number of queries)` and train nothing."""

    def trials(trial_runner, task):
        fold, configurations = task
        return [
            score(configuration, fold, len(trial_runner.examples.fold(fold).queries))
            for configuration in configurations
        ]

    monkeypatch.setattr(TrialRunner, "run", trials)


def test_ranks_win_on_features_that_span_many_orders_of_magnitude():
    hidden = np.random.default_rng(0).normal(size=(1500, 2))
    training = fit(prepared(np.exp(6 * hidden), hidden.sum(axis=1))[0], bits=32, **LINEAR).training
    (chosen,) = [trial for trial in training.trials if trial.chosen]
    assert chosen.recipe == training.recipe
    assert chosen.recipe.scaling == "quantile"
    assert f"{chosen.score:.4f}" in training.reason
    assert "variance" in training.measure


@pytest.mark.parametrize(("loudness", "scaling"), [(1, "shared"), (1000, "standard")])
def test_only_features_in_one_unit_start_on_one_shared_scale(loudness, scaling):
    rng = np.random.default_rng(0)
    features = np.hstack([rng.random((300, 126)) < 0.2, loudness * rng.random((300, 5))])
    training = fit(prepared(features, features[:, 0] > 0)[0], bits=16, **LINEAR).training
    assert training.trials[0].recipe.scaling == scaling


def test_loud_columns_that_only_look_like_a_vector_are_standardised():
    rng, loud = np.random.default_rng(0), np.arange(40) < 15
    errors = rng.normal(size=(1000, 40)) * np.where(loud, 1.5, 0.3)
    rows = (np.repeat(rng.normal(size=(500, 40)), 2, axis=0) + errors) * np.where(loud, 1000, 1)
    learned = fit(prepared(rows, pairs=np.arange(60).reshape(-1, 2), folded=True)[0])
    assert learned.training.trials[0].recipe.scaling == "shared"
    assert learned.grade.figures["recall_at_10"].value > 0.9


def test_a_table_keeps_its_own_units_where_they_are_right():
    rng = np.random.default_rng(0)
    rows = rng.normal(size=(200, 20)) * np.r_[100, np.ones(19)]
    learned = fit(prepared(rows, np.sin(rows[:, 0] / 30), folded=True)[0], method="plain")
    assert [t.note for t in learned.training.trials if t.chosen] == ["in the features' own units"]
    assert learned.grade.figures["mean_squared_error"].value < 0.3 * learned.grade.variance


@pytest.mark.parametrize(("gain", "winner"), [(0.01, "plain"), (0.5, "joint")])
def test_learning_must_beat_the_plain_code_by_more_than_luck(monkeypatch, gain, winner):
    script(
        monkeypatch, lambda e, _, n: (e.recipe.method == "joint") * (gain + (-1) ** np.arange(n))
    )
    learned = fit(three_labels(folded=True)[0], bits=300)
    assert (learned.training.recipe.method, learned.embedding.n_bits) == (winner, 300)


def test_a_fold_grades_what_the_other_folds_choose(monkeypatch):
    script(
        monkeypatch, lambda e, fold, n: np.full(n, 1.0 * (e.recipe.method == "joint" and fold == 2))
    )
    spy = Mock(side_effect=measure_folds)
    monkeypatch.setattr("bsse.learning.fit.measure_folds", spy)
    assert fit(three_labels(folded=True)[0], bits=8).training.recipe.method == "joint"
    graded = [candidate.code.recipe.method for candidate in spy.call_args.args[2].values()]
    assert graded == ["joint", "joint", "plain", "joint", "joint"]


def test_with_one_split_the_grade_is_from_the_fold_that_chose_nothing(monkeypatch):
    asked = set()
    script(monkeypatch, lambda configuration, fold, n: asked.add(fold) or np.zeros(n))
    examples = three_labels(620)[0]
    learned = fit(examples, bits=8)
    assert asked == {0} and learned.grade.queries == len(examples.fold(1).queries)
    assert not set(examples.fold(0).queries) & set(examples.fold(1).queries)
    assert learned.training.recipe.method == "joint"  # It wins once it is trained in full.


@pytest.mark.parametrize(("lead", "in_full"), [(0.05, ["neural", "linear"]), (0.4, ["linear"])])
def test_a_network_just_behind_in_a_short_trial_is_trained_in_full(monkeypatch, lead, in_full):
    def score(configuration, fold, n):
        return np.full(
            n, 0.5 + lead * (LINEAR.items() <= configuration.recipe.model_dump().items())
        )

    script(monkeypatch, score)
    examples = three_labels(620)[0]
    learned = fit(examples, Remembering(), bits=8)
    finals = [t.recipe for t in learned.training.trials if t.note == "trained in full"]
    assert [recipe.projection for recipe in finals if recipe.method == "joint"] == in_full
    assert same_model(learned.embedding, fit(examples, bits=8).embedding)


@pytest.mark.parametrize("folded", [False, True])
@pytest.mark.parametrize(
    "given",
    [
        {"method": "boostpro"},
        {"method": "plain"},
        {"method": "whitened"},
        {"projection": "axis"},
        {"scaling": "shared"},
        LINEAR,
    ],
)
def test_the_race_keeps_to_what_the_user_set(monkeypatch, given, folded):
    script(monkeypatch, lambda configuration, fold, n: np.zeros(n))
    trials = fit(three_labels(folded=folded)[0], bits=4, **given).training.trials
    assert len(trials) > 1
    assert all(given.items() <= trial.recipe.model_dump().items() for trial in trials)


def test_too_few_examples_to_hold_out_mean_the_plain_code():
    learned = fit(three_labels(6, folded=True)[0], bits="auto")
    assert (learned.training.recipe.method, learned.embedding.n_bits) == ("plain", 128)
    assert "Too few" in learned.training.reason and learned.grade is None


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
    monkeypatch.setattr(TrialRunner, "run", Mock(side_effect=AssertionError))
    assert fit(examples, runner, bits=8, **LINEAR).training == first.training


@pytest.mark.parametrize("folded", [False, True])
@pytest.mark.slow
def test_workers_give_the_model_of_one_process(client, tmp_path, folded):
    examples = three_labels(300, folded)[0]
    alone = fit(examples, bits=8)
    spread = fit(examples, DaskRunner(client, Folder.at(str(tmp_path))), bits=8)
    assert {trial.recipe.method for trial in alone.training.trials} >= {
        "plain",
        "whitened",
        "joint",
    }
    assert (spread.training, spread.grade) == (alone.training, alone.grade)
    assert same_model(spread.embedding, alone.embedding)

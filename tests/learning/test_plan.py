import numpy as np
import pyarrow as pa
import pytest

from bsse.errors import InputError
from bsse.evaluation.labels import number_labels, share_a_label
from bsse.evaluation.pairs import distinct, pair_keys
from bsse.execution.runner import LocalRunner
from bsse.learning.examples import reading
from bsse.learning.examples.memory import MemoryExamples
from bsse.learning.examples.plan import plan_examples
from bsse.learning.examples.types import Similarity, Validation
from bsse.settings import LearnSettings


def plan(n_rows, width=8, within=None, preferred=None, **given):
    if "pairs" in given:
        given = {"similar": np.ones(len(given["pairs"]), bool)} | given
    similarity = Similarity(np.arange(n_rows), **given)
    return plan_examples(similarity, n_rows, width, LearnSettings(within=within), preferred)


def labels(values):
    return np.asarray(values, np.int32).reshape(len(values), -1)


def training_rows(made):
    return np.unique(np.concatenate([selection.rows for selection in made.training]))


def training_pairs(made):
    pairs = np.vstack([selection.rows[selection.pairs] for selection in made.training])
    return pairs, np.concatenate([selection.similar for selection in made.training])


RNG = np.random.default_rng(0)
KINDS = {
    "two labels": {"labels": labels(np.arange(3000) % 2)},
    "one rare label": {"labels": labels(np.arange(3000) < 30)},
    "two rows to a label": {"labels": labels(np.arange(3000) // 2), "entities": True},
    "several labels": {"labels": labels(RNG.integers(40, size=(3000, 3)))},
    "one target": {"targets": RNG.normal(size=(3000, 1))},
    "huge targets": {"targets": np.random.default_rng(1).normal(0, 1e200, (3000, 1))},
    "tied targets": {"targets": RNG.integers(5, size=(3000, 1)).astype(float)},
    "mostly zero targets": {"targets": (np.arange(3000.0) * (np.arange(3000) % 50 == 0))[:, None]},
    "several targets": {"targets": RNG.normal(size=(3000, 4)) * [1, 10, 100, 0]},
    "separate pairs": {"pairs": np.arange(3000).reshape(-1, 2)},
    "tangled pairs": {"pairs": np.c_[np.arange(6000) % 3000, RNG.integers(3000, size=6000)]},
}


@pytest.mark.parametrize("width", [8, 8000])
@pytest.mark.parametrize("kind", KINDS)
def test_held_out_folds_share_no_row_with_training_or_each_other(kind, width):
    made = plan(3000, width, preferred=Validation.HOLDOUT, **KINDS[kind])
    assert made.summary.validation is Validation.HOLDOUT
    choosing, grading = (np.union1d(fold.queries, fold.pairs) for fold in made.folds)
    assert np.isin(np.r_[choosing, grading], made.held_out).all()
    assert not np.isin(choosing, grading).any()
    assert not np.isin(np.r_[training_rows(made), made.sample], made.held_out).any()
    assert len(training_rows(made)) >= 0.84 * 3000
    assert all(min(fold.similar.sum(), (~fold.similar).sum()) >= 40 for fold in made.folds)
    assert max(len(selection.rows) for selection in made.training) * width <= 2**22


@pytest.mark.parametrize("width", [8, 8000])
@pytest.mark.parametrize("kind", KINDS)
def test_few_examples_get_folds_and_the_final_model_trains_on_all(kind, width):
    made = plan(3000, width, **KINDS[kind])
    assert made.summary.validation is Validation.K_FOLD and len(made.folds) >= 2
    assert len(training_rows(made)) >= 2990 and not len(made.held_out)
    for fold, training in zip(made.folds, made.fold_training, strict=True):
        held = np.union1d(fold.queries, fold.pairs)
        assert not np.isin(held, np.r_[training.rows, np.delete(made.sample, fold.unseen)]).any()
        assert np.isin(
            np.r_[held, training.rows, fold.relevant, fold.distractors], made.gallery.rows
        ).all()


def test_a_million_pairs_do_not_copy_their_rows():
    entities = np.random.default_rng(0).permutation(105_000).reshape(-1, 21)
    pairs = entities[:, np.column_stack(np.triu_indices(21, 1))].reshape(-1, 2)
    summary = plan(105_000, 128, pairs=pairs).summary
    assert summary.training_rows <= 105_000 and summary.similar_pairs > 0.95 * len(pairs)


def test_a_partition_knows_every_listed_pair_among_its_rows():
    made = plan(3000, 8000, **KINDS["tangled pairs"])
    listed = KINDS["tangled pairs"]["pairs"]
    assert any(len(selection.similar_elsewhere) for selection in made.training)
    for selection in made.training:
        inside = listed[np.isin(listed, selection.rows).all(axis=1)]
        assert set(pair_keys(inside)) == set(pair_keys(selection.rows[selection.all_similar]))
    assert made.summary.similar_pairs == len(listed)


def test_pairs_that_no_partition_can_hold_are_counted():
    summary = plan(3000, 8000, pairs=distinct(RNG.integers(3000, size=(60_000, 2)))).summary
    assert summary.training_rows <= 3 * 3000
    unused, total = (int(n.replace(",", "")) for n in summary.warnings[0].split()[0:3:2])
    assert 0 < unused == total - summary.similar_pairs


def test_labelled_rows_that_are_too_wide_to_train_are_counted():
    made = plan(6000, 65_536, labels=labels(np.arange(6000) % 2))
    assert "only 4,096 of 6,000 labelled" in made.summary.warnings[0]


@pytest.mark.parametrize("size", [3, 10_000])
def test_too_many_labelled_rows_are_sampled_by_whole_entities(size):
    table = pa.table({"y": RNG.permutation(np.arange(30_000) // size).astype(str)})

    def sampled(chunk_rows):
        answers = reading.LabelColumns(
            lambda c: table.slice(c * chunk_rows, chunk_rows), 30_000, chunk_rows, "y"
        )
        return reading.read_similarity(answers, None, 0, LocalRunner(), most_labelled=3000)[0]

    similarity = sampled(7000)
    assert np.array_equal(similarity.rows, sampled(30_000).rows)
    assert len(similarity.rows) == pytest.approx(3000, rel=0.1)
    assert np.bincount(similarity.labels[:, 0]) == pytest.approx(min(size, 1000), rel=0.1)


@pytest.mark.parametrize("kind", [kind for kind in KINDS if "label" in kind])
def test_pairs_drawn_from_labels_are_flagged_truly(kind):
    pairs, similar = training_pairs(plan(3000, 8000, **KINDS[kind]))
    given = KINDS[kind]["labels"]
    assert similar.tolist() == [bool(set(given[left]) & set(given[right])) for left, right in pairs]
    assert (pairs[:, 0] != pairs[:, 1]).all()
    assert similar.sum() > 1300


def test_only_rare_similarity_is_semi_supervised():
    few, many = (
        plan(3000, **KINDS[kind]).summary for kind in ("two labels", "two rows to a label")
    )
    assert (few.semi_supervised, few.dissimilar_pairs > 0) == (False, True)
    assert (many.semi_supervised, many.dissimilar_pairs) == (True, 0)


def test_within_is_in_the_targets_own_units():
    targets = 100 * KINDS["one target"]["targets"]
    pairs, similar = training_pairs(plan(3000, within=20, targets=targets))
    gaps = np.abs(targets[pairs[:, 0], 0] - targets[pairs[:, 1], 0])
    assert np.array_equal(similar, gaps <= 20)
    assert gaps[similar].mean() == pytest.approx(10, rel=0.1)


def test_targets_in_large_units_do_not_drown_the_others():
    targets = KINDS["several targets"]["targets"]
    pairs, similar = training_pairs(plan(3000, targets=targets))
    gaps = np.abs(targets[pairs[similar, 0]] - targets[pairs[similar, 1]]).mean(axis=0)
    assert gaps[2] / gaps[0] == pytest.approx(100, rel=0.2)


@pytest.mark.parametrize("kind", ["two labels", "one target", "tangled pairs"])
def test_a_group_stays_on_one_side(kind):
    groups = np.arange(3000) // 375
    made = plan(3000, groups=groups, **KINDS[kind])
    for fold, training in zip(made.folds, made.fold_training, strict=True):
        assert not set(groups[fold.queries]) & set(groups[training.rows])
    made = plan(3000, preferred=Validation.HOLDOUT, groups=groups, **KINDS[kind])
    assert len(made.held_out) and not set(groups[made.held_out]) & set(groups[training_rows(made)])


def test_with_labels_as_groups_whole_classes_are_held_out_and_then_all_train():
    groups = np.arange(60_000) % 7
    made = plan(60_000, groups=groups, labels=labels(groups))
    assert made.summary.task == "new classes" and len(training_rows(made)) == 60_000
    for fold, training in zip(made.folds, made.fold_training, strict=True):
        searched = set(groups[np.r_[fold.relevant, fold.distractors]])
        assert len(searched) >= 2 and not searched & set(groups[training.rows])


def test_every_listed_pair_trains_or_is_held_out_or_is_counted():
    pairs = KINDS["tangled pairs"]["pairs"]
    made = plan(3000, preferred=Validation.HOLDOUT, pairs=pairs)
    ends = np.isin(pairs, made.held_out).sum(axis=1)
    assert made.summary.similar_pairs == (ends == 0).sum() >= 0.8 * len(pairs)
    assert made.summary.warnings[0].startswith(f"{(ends == 1).sum():,} of 6,000 pairs cross")
    assert (
        plan(3000, preferred=Validation.HOLDOUT, **KINDS["separate pairs"]).summary.warnings == []
    )


def test_listed_dissimilar_pairs_are_used():
    made = plan(3000, similar=np.arange(1500) % 2 == 0, **KINDS["separate pairs"])
    assert not made.summary.semi_supervised
    assert made.summary.dissimilar_pairs > 600


@pytest.mark.parametrize(
    "given",
    [{"labels": labels([0, 0, 1, 2])}, {"targets": np.c_[[0.0, 1, 3, 9]]}, {"pairs": np.c_[0, 1]}],
)
def test_tiny_inputs_validate_on_training_pairs_and_say_so(given):
    made = plan(4, **given)
    assert made.summary.validation is Validation.NONE
    assert "Too few" in made.summary.warnings[0]
    assert set(made.folds[0].similar) == {True, False}


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ({"labels": labels([0] * 100)}, "same label"),
        ({"labels": labels(range(100))}, "no two rows share"),
        ({"labels": labels([[0, n + 1] for n in range(100)])}, "all rows share"),
        ({"targets": np.ones((100, 2))}, "constant"),
        ({"targets": np.c_[0.0:100], "within": 0.1}, "raise within"),
        ({"targets": np.c_[0.0:100], "within": 500}, "lower within"),
        ({"pairs": np.c_[0, 1], "similar": np.array([False])}, "no similar pair"),
    ],
)
def test_examples_that_teach_nothing_are_refused(given, message):
    with pytest.raises(InputError, match=message):
        plan(100, **given)


def test_chunks_hold_every_row_that_is_not_held_out():
    made = plan(3000, 8000, preferred=Validation.HOLDOUT, **KINDS["two labels"])
    examples = MemoryExamples(np.arange(3000.0)[:, None], made)
    seen = np.vstack([examples.chunk(number) for number in range(made.summary.n_chunks)])
    assert np.array_equal(seen[:, 0], np.setdiff1d(np.arange(3000), made.held_out))


@pytest.mark.parametrize(
    "column",
    [
        pa.array(["a", None, "b", "", "a"]),
        pa.chunked_array([["a", None], ["b", None, "a"]]).dictionary_encode(),
        pa.array([["a", "c", "a"], None, ["b", None], [], ["c"]]),
        np.array([1.0, np.nan, 2.0, np.nan, 1.0]),
        np.array([True, None, False, None, True]),
    ],
)
def test_empty_labels_leave_a_row_unlabelled(column):
    places, numbered = number_labels(column)
    assert places.tolist() == [0, 2, 4]
    assert share_a_label(numbered, np.array([[0, 2], [0, 1], [1, 2]])).tolist() == [1, 0, 0]

"""Text, vectors and numbers beside each other, and many classes with few labels."""

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from sklearn.linear_model import Ridge

from bsse import InputError, SimilarityEmbedding
from bsse.execution.runner import LocalRunner
from bsse.learning.closed.ridge import Sums, fit_regression, sum_examples
from bsse.learning.topics import with_topics
from bsse.model.scaling import Block, fit_scaler
from bsse.text import topics
from bsse.text.fields import Field
from bsse.text.sketcher import Sketcher, TokenCounts
from bsse.text.tokens import NumberScale
from tests.learning.cases import prepared
from tests.support import sentences

pytestmark = pytest.mark.filterwarnings("ignore:At .* bits the code is worse")


def test_the_regression_is_scikit_learns():
    rng = np.random.default_rng(0)
    features = rng.normal(size=(9000, 600)).astype(np.float32)
    examples, scaler = prepared(features, features[:, :2] + 50.0)
    assert examples.summary.n_partitions > 1
    parts = [examples.partition(number) for number in range(examples.summary.n_partitions)]
    rows = scaler.transform(np.vstack([part.features for part in parts]))
    targets = np.vstack([part.selection.targets for part in parts])
    expected = Ridge(3 * rows.var(axis=0).sum()).fit(rows, targets).coef_.T
    regression = fit_regression(sum_examples(examples, scaler, 0, LocalRunner()), 3)
    np.testing.assert_allclose(regression.coefficients, expected, atol=1e-4)


def test_unlabelled_rows_help_a_class_of_two_labels():
    rng, labels = np.random.default_rng(0), np.arange(2000) % 20
    rows = rng.normal(size=(20, 50))[labels] + rng.normal(0, 1.5, (2000, 50))
    sums = Sums.of(rows[:40], np.eye(20)[labels[:40]])
    alone, helped = (
        np.mean(((rows - centre) @ coefficients).argmax(axis=1) == labels)
        for centre, coefficients in (fit_regression(sums, 3), fit_regression(sums, 3, rows))
    )
    assert helped > alone + 0.1


@pytest.mark.parametrize("n_classes", [40, 300])
def test_a_ridge_code_finds_classes_among_louder_noise(n_classes):
    rng, labels = np.random.default_rng(0), np.arange(8 * n_classes) % n_classes
    signal = rng.normal(size=(n_classes, 16))[labels] + rng.normal(0, 0.3, (len(labels), 16))
    rows = np.hstack([signal, rng.normal(0, 1.5, (len(labels), 48))])
    model = SimilarityEmbedding(method="ridge", task="classes").fit(rows, labels)
    plain = SimilarityEmbedding(method="plain", projection="linear", task="classes").fit(
        rows, labels
    )
    assert model.grade_.figures["accuracy"].low > plain.grade_.figures["accuracy"].high
    with pytest.raises(InputError, match="labels or targets"):
        model.fit(rows, pairs=[[0, n_classes]])


@pytest.mark.parametrize("telling", ["vector", "number"])
def test_a_telling_column_is_not_drowned_by_one_that_says_nothing(telling):
    rng, labels = np.random.default_rng(0), np.arange(300) % 5
    vectors, numbers = rng.normal(size=(300, 200)), rng.normal(0, 1000, 300)
    if telling == "vector":
        vectors += 0.4 * rng.normal(size=(5, 200))[labels]
    else:
        numbers += 8000 * labels
    frame = pd.DataFrame({"vector": list(vectors), "number": numbers})
    model = SimilarityEmbedding(method="plain").fit(frame, labels)
    weights, accuracy = model.training_.column_weights, model.grade_.figures["accuracy"]
    assert weights["vector" if telling == "vector" else "other columns"] > 0.9
    assert accuracy.value > 0.95
    assert accuracy.plain > 0.95
    # The number is so loud that L1 over all columns ties with its own.
    assert ("cosine (vector)" if telling == "vector" else "L1") in model.grade_.plain_distance


def test_each_text_column_has_a_weight_of_its_own():
    rng, labels = np.random.default_rng(0), np.arange(200) % 4
    frame = pd.DataFrame(
        {"subject": sentences(labels, 5, rng), "body": sentences(0 * labels, 60, rng)}
    )
    model = SimilarityEmbedding(32, method="ridge", text=["subject", "body"]).fit(frame, labels)
    assert model.training_.column_weights["subject"] > 3 * model.training_.column_weights["body"]
    assert model.grade_.figures["accuracy"].value > 0.9


def test_blocks_get_their_shares_of_the_variance():
    rows = np.random.default_rng(0).normal(size=(500, 52)) * np.r_[1e4, 1e-3, np.linspace(1, 2, 50)]
    table = Block(name="", kind="table", spans=[(0, 2)], weight=0.25)
    blocks = [table, Block(name="", kind="vector", spans=[(2, 52)])]
    variances = fit_scaler(rows, "shared", blocks).transform(rows).var(axis=0)
    assert variances[:2] / variances[2:].sum() == pytest.approx([0.125, 0.125], rel=0.05)
    assert variances[-1] / variances[2] == pytest.approx(4, rel=0.3)


@pytest.mark.parametrize("kind", ["standard", "quantile", "shared"])
@pytest.mark.parametrize(("width", "is_dropped"), [(64, True), (8, False)])
def test_a_vectors_dimension_of_rounding_is_not_scaled_up(kind, width, is_dropped):
    rows = np.random.default_rng(0).normal(size=(300, width)) * np.r_[1e-9, np.ones(width - 1)]
    assert (fit_scaler(rows, kind).scale[0] == 0) == is_dropped


def test_topics_and_their_remainder_keep_the_cosine_of_counted_words(monkeypatch):
    monkeypatch.setattr(topics, "REMAINDER_WEIGHT", 1.0)
    rng, fields = np.random.default_rng(0), (Field("text", "text"),)
    values = pa.table({"text": sentences(np.arange(300) % 6, 8, rng)})
    scale = NumberScale.fit(np.empty((1, 0)))
    plain = Sketcher.unlearned(fields, 256, TokenCounts.of(fields, values), scale)
    sketcher = with_topics(plain, np.ones((1, 1), bool), values, 0)
    sketcher = Sketcher.from_bytes(sketcher.to_bytes(), fields, 256)
    first, second = values["text"][0].as_py().split()[:2]
    asked = ["qzx", "qzx jjw", f"{first} {second}", f"{first} {first} {first} {second}", first]
    features = sketcher.sketch(pa.concat_tables([pa.table({"text": asked}), values]))
    cosines = features @ features.T
    assert cosines[0, 1] == pytest.approx(0.6, abs=0.2) and cosines[3, 4] > cosines[2, 4] + 0.1
    wide = Sketcher.unlearned(fields, 16_384, plain.counted, scale).sketch(values) / 128
    narrow = plain.sketch(values) / 16
    error, random_error = (np.std(c - wide @ wide.T) for c in (cosines[5:, 5:], narrow @ narrow.T))
    assert error < 0.8 * random_error
    np.testing.assert_equal(sketcher.sketch(values[7:8])[0], features[12])


def test_a_class_that_a_fold_holds_whole_does_not_lower_the_verdict():
    rng, labels = np.random.default_rng(0), np.arange(200) % 100
    rows = rng.normal(size=(100, 40))[labels] + rng.normal(0, 0.1, (200, 40))
    grade = SimilarityEmbedding(method="plain", task="classes").fit(rows, labels).grade_
    assert grade.figures["accuracy"].value == 1 and 120 < grade.queries < 200

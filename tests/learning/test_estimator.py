import numpy as np
import pandas as pd
import pytest
from sklearn.exceptions import NotFittedError
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import make_pipeline
from sklearn.utils.estimator_checks import check_estimator

from bsse import InputError, SimilarityEmbedding

RNG = np.random.default_rng(0)
KINDS = np.arange(300) % 3
X = np.c_[KINDS + RNG.normal(0, 0.1, 300), RNG.normal(0, 5, (300, 4))]
PAIRS = np.c_[0:297, 3:300]


def quick(**options):
    usual = {"n_bits": 11, "method": "boostpro", "projection": "axis", "scaling": "standard"}
    return SimilarityEmbedding(**usual | options)


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(
    "model", [SimilarityEmbedding(), quick(output="weighted")], ids=["default", "boosted"]
)
@pytest.mark.slow
def test_scikit_learns_checks_pass(model):
    results = check_estimator(model, on_fail=None)
    assert len(results) > 40
    assert [(r["check_name"], r["exception"]) for r in results if r["status"] == "failed"] == []


def test_weighted_output_is_the_packed_code_times_the_weights():
    model = quick().fit(X, KINDS)
    codes = model.transform(X)
    assert (codes.dtype, codes.shape) == (np.uint8, (300, 2))
    weighted = model.set_params(output="weighted").transform(X)
    bits = np.unpackbits(codes, axis=1, count=11, bitorder="little")
    assert weighted.dtype == np.float32
    assert weighted == pytest.approx(bits * model.weights_)
    assert len(model.get_feature_names_out()) == 11


def test_it_improves_neighbours_in_a_pipeline():
    plain = KNeighborsClassifier(metric="l1")
    learned = make_pipeline(quick(output="weighted"), KNeighborsClassifier(metric="l1"))
    scores = [m.fit(X[:200], KINDS[:200]).score(X[200:], KINDS[200:]) for m in (plain, learned)]
    assert scores[0] < 0.7 < 0.95 < scores[1]


@pytest.mark.parametrize("projection", ["axis", "linear", "polynomial"])
def test_a_row_gets_the_same_code_alone_as_in_a_batch(projection):
    model = quick(projection=projection).fit(X, KINDS)
    assert np.array_equal(np.vstack([model.transform(row[None]) for row in X]), model.transform(X))


@pytest.mark.parametrize(
    ("options", "given", "kind"),
    [
        ({}, {"y": np.array(list("abc"))[KINDS]}, "label"),
        ({}, {"y": pd.Series([None, *KINDS[1:]], dtype="Int64").astype("string")}, "label"),
        ({}, {"y": [[kind, 9] if row == 0 else [kind] for row, kind in enumerate(KINDS)]}, "label"),
        ({}, {"y": np.eye(3, dtype=int)[KINDS]}, "label"),
        ({"similarity": "label"}, {"y": KINDS / 2}, "label"),
        ({}, {"y": np.r_[np.nan, KINDS[1:]]}, "target"),
        ({}, {"y": np.c_[KINDS, -KINDS] / 2}, "target"),
        ({"similarity": "target", "within": 0.5}, {"y": KINDS}, "target"),
        ({}, {"y": KINDS, "groups": np.arange(300) // 30}, "label"),
        ({}, {"pairs": PAIRS}, "pairs"),
        (
            {},
            {"pairs": np.r_[PAIRS, np.c_[0:299, 1:300]], "similar": [1] * 297 + [-1] * 299},
            "pairs",
        ),
    ],
)
@pytest.mark.filterwarnings("ignore:The figures rest")
def test_each_form_of_similarity_finds_the_telling_feature(options, given, kind):
    model = quick(**options).fit(X, **given)
    assert model.training_.kind == kind
    assert np.argmax(model.assessment_.feature_importance) == 0


@pytest.mark.parametrize(
    ("options", "given", "message"),
    [
        ({}, {"y": KINDS, "pairs": PAIRS}, "not both"),
        ({}, {"y": KINDS[1:]}, "300 rows"),
        ({}, {"y": np.r_[np.inf, KINDS[1:]]}, "infinite"),
        ({}, {"pairs": [[0, 300]]}, "row 300"),
        ({}, {"pairs": [[0, -1]]}, "row -1"),
        ({}, {"pairs": [[0.5, 1]]}, "integer row numbers"),
        ({}, {"pairs": [[4, 4]]}, "no similar pair"),
        ({}, {"pairs": PAIRS, "similar": [True]}, "for each pair"),
        ({"within": 1}, {"y": KINDS}, "within needs targets"),
        ({"n_bits": 0}, {"y": KINDS}, "bits"),
        ({"output": "bits"}, {"y": KINDS}, "output"),
    ],
)
def test_bad_input_is_named(options, given, message):
    with pytest.raises(InputError, match=message):
        quick(**options).fit(X, **given)


@pytest.mark.parametrize("fitted_before", [False, True])
def test_a_failed_fit_leaves_the_estimator_unfitted(fitted_before):
    model = quick().fit(X, KINDS) if fitted_before else quick()
    with pytest.raises(InputError, match="same label"):
        model.fit(X[:, :3], np.zeros(300, int))
    with pytest.raises(NotFittedError):
        model.transform(X[:, :3])
    with pytest.raises(NotFittedError):
        model.score(X[:, :3], KINDS)
    with pytest.raises(NotFittedError):
        model.get_feature_names_out()
    assert model.fit(X, KINDS).transform(X).shape == (300, 2)


def test_named_columns_are_categories():
    frame = pd.DataFrame({"zip": [10115, 80331, 20095] * 4, "size": np.arange(12.0)})
    model = SimilarityEmbedding(8, method="plain", category=["zip"]).fit(frame)
    assert len(model.embedding_.scaler.fill) == 4
    assert model.transform(frame[["size", "zip"]]).tolist() == model.transform(frame).tolist()

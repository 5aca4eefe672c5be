"""The library of comparisons, and matchers that name them."""

import shutil
from dataclasses import replace

import numpy as np
import pyarrow as pa
import pytest
from rapidfuzz.distance import OSA

import bsse
from bsse.linkage.comparisons import library
from bsse.linkage.comparisons.record_pairs import RecordPairs
from bsse.linkage.comparisons.vectors import Comparer, distinct_pairs
from bsse.linkage.records import StoredRecords
from bsse.linkage.scoring.scorer import scorer_of
from bsse.model.matching import NamedComparison
from bsse.text.fields import Field, Records, with_numbers
from bsse.text.sketcher import Sketcher, TokenCounts
from bsse.text.tokens import NumberScale
from bsse.text.words import nicknames

NAMES = ["Ann Lee", "ann lee", "Anne Lee", "Lee Ann", "Bob Ray", None] + ["Jo Smith"] * 20
YEARS = [1980, 1980, 1981, 1908, 2000, np.nan] + [1990] * 20


def features(name, place, pairs):
    fields = Field("name", "text"), Field("year", "number", 0, 1)
    years = np.array(YEARS, float)[:, None]
    texts = {"name": pa.array(NAMES), "year": pa.array(years[:, 0], from_pandas=True).cast("str")}
    values = with_numbers(texts, years)
    sketcher = Sketcher.unlearned(fields, 8, TokenCounts.of(fields, values), NumberScale.fit(years))
    compared = RecordPairs(sketcher, Records(fields, values), np.array(pairs), nicknames(), None)
    return {feature.name: feature.values for feature in library.LIBRARY[name](compared, place)}


def test_agreement_counts_for_more_the_rarer_the_value_is():
    rare, common, unequal = features("equality", 0, [[0, 1], [6, 7], [0, 2]])["rarity if equal"]
    assert rare > common > unequal == 0


def test_spelling_counts_edits_and_forgives_the_order_of_words():
    pairs = [[0, 1], [0, 2], [0, 3], [0, 4]]
    spelling = features("spelling", 0, pairs)
    edits = [OSA.distance(NAMES[a].lower(), NAMES[b].lower()) for a, b in pairs]
    np.testing.assert_allclose(np.expm1(spelling["edits"]), edits, rtol=1e-6)
    assert spelling["token-set ratio"][2] == 1 > spelling["token-set ratio"][3]


def test_tokens_are_shared_whatever_their_order():
    swapped, typo, other = features("tokens", 0, [[0, 3], [0, 2], [0, 4]])["cosine of words"]
    assert swapped == pytest.approx(1) and 0 == other < typo < 0.9


def test_numbers_are_compared_by_size_and_as_written():
    pairs = [[0, 2], [0, 3]]
    np.testing.assert_allclose(np.expm1(features("difference", 1, pairs)["difference"]), [1, 72])
    np.testing.assert_allclose(np.expm1(features("spelling", 1, pairs)["edits"]), [1, 1], rtol=1e-6)


def test_coordinates_are_compared_in_metres():
    fields = tuple(
        Field(n, "measure", at, 1, form=n) for at, n in enumerate(("latitude", "longitude"))
    )
    places = np.array([[60, 10], [60, 10.09], [60.00045, 10]])
    pairs = RecordPairs(
        None, Records(fields, with_numbers({}, places)), np.array([[0, 1], [0, 2]]), None, None
    )
    (feature,) = library.distance(pairs, 0)
    np.testing.assert_allclose(np.exp(feature.values) - 10, [5004, 50], rtol=0.01)


def test_no_feature_depends_on_the_order_of_the_rows_and_an_empty_cell_is_missing(index):
    fields = index.version.schema.fields
    comparer = Comparer.of(
        index.version, library.comparisons_for(fields, context=True), 6, nicknames()
    )
    pairs, source = (
        np.random.default_rng(0).integers(2000, size=(300, 2)),
        StoredRecords(index.version),
    )
    vectors = comparer.vectors(source, pairs)
    np.testing.assert_allclose(
        comparer.vectors(source, pairs[:, ::-1]).values, vectors.values, 1e-5
    )
    has_email = np.asarray(source.take(np.arange(2000)).values["email"].is_valid())[pairs].all(
        axis=1
    )
    of_email = vectors.values[:, vectors.columns == "email"]
    assert np.isnan(of_email).any(axis=1).tolist() == (~has_email).tolist()


def test_one_more_comparison_reaches_new_matchers_and_leaves_stored_ones_alone(
    customers, index, tmp_path, monkeypatch
):
    rows = customers[0][:200]
    before = index.judge(rows[1:], rows[:-1])
    shutil.copytree(index.version.index.url, tmp_path / "index")

    def same_length(pairs, place):
        lengths = np.array([len(cell or "") for cell in pairs.records.texts[place].to_pylist()])
        yield library.Feature("same length", library.FOR, np.equal(*lengths[pairs.pairs.T]))

    monkeypatch.setitem(library.LIBRARY, "length", same_length)
    monkeypatch.setitem(library.FOR_KIND, "text", ("length", *library.FOR_KIND["text"]))
    fields = index.version.schema.fields
    assert NamedComparison("length", "email") in library.comparisons_for(fields, context=False)
    assert bsse.open_index(tmp_path / "index").judge(rows[1:], rows[:-1]) == before


def test_a_comparison_from_a_later_release_is_named(index):
    version = replace(index.version)
    vars(version)["matching"] = index.version.matching.model_copy(
        update={"comparisons": [NamedComparison("telepathy")]}
    )
    with pytest.raises(bsse.RunError, match="'telepathy'; upgrade bsse"):
        scorer_of(version).probabilities(StoredRecords(version), np.array([[0, 1]]))


def test_a_pair_and_its_reverse_are_compared_once():
    pairs = np.array([[7, 2], [1 << 60, 3], [2, 7], [2, 3], [7, 2], [3, 1 << 60]])
    distinct, places = distinct_pairs(pairs)
    assert distinct.tolist() == [[7, 2], [1 << 60, 3], [2, 3]]
    assert places.tolist() == [0, 1, 0, 2, 0, 1]

"""An index that a release stored must open, whole, for ever. Never regenerate these archives.

- `format-1` has an index of `tests.support.products()` for each projection family.
- `format-2` has one of those with a kept column and with replaced and deleted rows (`changed`),
  and one of `benchmarks.people.customers` (`records`).
- `format-2-matching` has matchers from labels (`labelled`), from answered suggestions (`answered`),
  from judged pairs with a `--link` table (`linked`), and from answers across two tables
  (`crossed`). The first three have deleted rows. `vectors` has answers but no matcher.
- `format-3` has resolved people with rules, decisions and deleted rows (`entities`), texts beside
  vectors with a rescorer (`rescored`), and three aspects (`aspects`). It holds their answers too.
- `answers-64ab690` holds what that commit answered to `verbs.ask_every_verb` on those indexes.
"""

import numpy as np
import pyarrow.parquet as pq
import pytest

import bsse
from bsse.storage.verify import verify
from tests.storage.verbs import FORMAT_3_QUESTIONS, ask_every_verb
from tests.support import products, unpack_released

FAMILIES = ["axis", "linear", "polynomial", "neural"]
MATCHERS = ["labelled", "answered", "linked", "crossed"]
QUESTIONS = {
    "changed": {
        "encode": lambda index, rows: index.encode(rows),
        "search": lambda index, rows: index.search(rows, where="kind <> 'a'", show="x0"),
        "predict": lambda index, rows: index.predict(rows, details=True),
    },
    "records": {
        "encode": lambda index, rows: index.encode(rows),
        "search": lambda index, rows: index.search(rows),
        "judge": lambda index, rows: index.judge(rows[1:], rows[:-1]),
    },
}

# The columns in which verbs of 64ab690 disagreed on one pair, or None if the rows differed too.
# tests/linkage/test_one_probability.py holds these to the verbs whose answers are pinned here.
JOINS = dict.fromkeys(["join", "join queries"], ("probability",))  # They ignored the matcher.
JUDGES = dict.fromkeys(
    ["judge", "judge stored"], ("probability",)
)  # They had a curve of their own.
LINKS = dict.fromkeys(["link", "link one to one"])  # Their context came from the batch.
INSIDE = {"explain": ("adds",)}  # It took one of two indexed rows for a row of the linked table.
ADDRESSES = {"merged": ("street", "city", "postcode")}  # Each part came from a row of its own.
CORRECTED = {
    "changed": JUDGES,
    "records": JOINS | ADDRESSES,
    "labelled": JOINS | ADDRESSES,
    "answered": JOINS | {"merged": ("street", "city")},
    "linked": JOINS | LINKS,
    "crossed": JOINS | LINKS | INSIDE,
    "vectors": dict.fromkeys(JUDGES, ("probability", "similar")),
}


@pytest.fixture
def archives(tmp_path):
    for name in ("format-1", "format-2", "format-2-matching"):
        unpack_released(name, tmp_path)
    unpack_released("answers-64ab690", tmp_path / "answers")
    return tmp_path


def queries_of(archives, name):
    return pq.read_table(
        archives / ("queries.parquet" if name in FAMILIES else f"{name}-queries.parquet")
    )


def assert_same(now, path, but=()):
    then = pq.read_table(path).drop_columns(list(but))
    for name in then.column_names:
        if then[name].type == "double":
            np.testing.assert_allclose(now[name], then[name], 1e-4, 1e-5, err_msg=path.name)
        else:
            assert now[name].to_pylist() == then[name].to_pylist(), path.name


@pytest.mark.parametrize("family", FAMILIES)
def test_format_1_gives_the_answers_that_it_gave_and_takes_new_rows(family, archives, client):
    index, queries = bsse.open_index(archives / family), queries_of(archives, family)
    assert verify(index.version) == []
    for verb in ("encode", "search", "predict"):
        assert_same(getattr(index, verb)(queries), archives / f"{family}-{verb}.parquet")
    grown = bsse.append(archives / family, products(10, first=400), client=client)
    assert grown.info()["rows"] == 410
    assert verify(grown.version) == []


@pytest.mark.parametrize("name", QUESTIONS)
def test_format_2_gives_the_answers_that_it_gave_and_takes_new_rows(name, archives, client):
    index, queries = bsse.open_index(archives / name), queries_of(archives, name)
    assert verify(index.version) == []
    for verb, ask in QUESTIONS[name].items():
        assert_same(ask(index, queries), archives / f"{name}-{verb}.parquet")
    grown = bsse.append(archives / name, queries, client=client)
    assert grown.info()["rows"] == index.info()["rows"] + len(queries)
    assert verify(grown.version) == []


@pytest.mark.parametrize("name", FORMAT_3_QUESTIONS)
def test_format_3_gives_the_answers_that_it_gave_and_takes_new_rows(name, tmp_path, client):
    unpack_released("format-3", tmp_path)
    index, queries = bsse.open_index(tmp_path / name), queries_of(tmp_path, name)
    assert verify(index.version) == []
    for verb, ask in FORMAT_3_QUESTIONS[name].items():
        assert_same(ask(index, queries), tmp_path / f"{name}-{verb}.parquet")
    grown = bsse.append(tmp_path / name, queries, client=client)
    assert len(grown) == len(index) + len(queries)
    assert verify(grown.version) == []


@pytest.mark.parametrize("name", MATCHERS)
def test_a_stored_matcher_judges_sure_and_doubtful_pairs_as_it_did(name, archives):
    sides = [pq.read_table(archives / f"{name}-{side}.parquet") for side in ("left", "right")]
    judged = bsse.open_index(archives / name).judge(*sides)
    assert_same(judged, archives / f"{name}-judged.parquet")
    counts, _ = np.histogram(judged["probability"], [0, 0.1, 0.9, 1])
    assert counts.min() > 15


@pytest.mark.parametrize("name", ["axis", "neural", *QUESTIONS, *MATCHERS, "vectors"])
def test_every_verb_answers_as_the_release_did(name, archives, client):
    index = bsse.open_index(archives / name)
    for verb, answer in ask_every_verb(index, queries_of(archives, name), client).items():
        corrected = CORRECTED.get(name, {}).get(verb, ())
        path = archives / "answers" / name / f"{verb}.parquet"
        if verb == "suggest":  # Which questions teach most is not part of a stored model.
            then = pq.read_table(path)
            assert answer.schema == then.schema
            assert len(answer.group_by(answer.column_names).aggregate([])) == len(then)
        elif corrected is not None:
            assert_same(answer, path, but=corrected)

import numpy as np
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st

import bsse
from bsse.errors import InputError
from bsse.ingest.pairs import PairRows, clean_pairs
from bsse.io.inputs import Input
from tests.support import products


def read_pairs(data, ids, id_type):
    return PairRows(Input(data)).read().pairs(ids, id_type)


def text_ids():
    return iter([pa.array(["007", "7"]), pa.array(["b", "c"])])


def integer_ids():
    return iter([pa.array([2**53 + 1, 2**53]), pa.array([5, 6])])


def listed(pairs):
    return list(zip(pairs.left.tolist(), pairs.right.tolist(), pairs.similar.tolist(), strict=True))


@given(st.lists(st.tuples(st.integers(0, 4), st.integers(0, 4), st.booleans())))
def test_cleaning_follows_the_documented_rule(given):
    given = [*given, (8, 9, True)]
    distinct = {(min(a, b), max(a, b), s) for a, b, s in given if a != b}
    expected = sorted((a, b, s) for a, b, s in distinct if (a, b, not s) not in distinct)
    assert listed(clean_pairs(*zip(*given, strict=True))) == expected


def test_what_cleaning_drops_is_counted():
    pairs = clean_pairs([0, 1, 0, 2, 3, 4], [1, 0, 1, 2, 4, 3], [1, 1, 1, 1, 1, 0])
    counts = [" ".join(warning.split()[:2]) for warning in pairs.warnings]
    assert counts == ["1 pair(s)", "2 repeated", "1 contradictory"]


@pytest.mark.parametrize(
    "words", ["true false", "YES no", "1 0", "1 -1", "1.0 0.0", "1.000e+00 0E+00", "Y N"]
)
def test_similar_can_be_spelt_in_many_ways(words, save):
    yes, no = words.split()
    path = save(f"Pairs\nSimilar;RIGHT;left \n{yes};c;007\n{no};7;b\n")
    assert listed(read_pairs(path, text_ids, "string")) == [(0, 3, True), (1, 2, False)]


def test_large_integer_ids_stay_apart(save):
    path = save(f"left,right\n{2**53},5\n")
    for data in (path, np.array([[2**53, 5]]), [(2**53, 5)], {"left": [2**53], "right": [5.0]}):
        assert listed(read_pairs(data, integer_ids, "int64")) == [(1, 2, True)]


def test_a_verdict_column_under_another_name_is_pointed_out(save):
    pairs = read_pairs(save("left,right,match\n5,6,0\n"), integer_ids, "int64")
    assert "'match' is not read" in pairs.warnings[0]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("left,right\n", "no pairs"),
        ("a,b\n5,6\n", "no column 'left'"),
        ("5,6\n", "no header"),
        ("left,right\n5,6\n6,99\n", "data row 2, column 'right': unknown id 99"),
        ("left,right\n5,x\n", "unknown.*'x'"),
        ("left,right\n5,\n", "the id is empty"),
        ("left,right,similar\n5,6,maybe\n", "data row 1.*'maybe'"),
        ("left,right,similar\n5,6,0.7\n", "'0.7'"),
        ("left,right,similar\n5,6,\n", "empty"),
        ("left,right,similar\n5,6,no\n", "no similar pair"),
        ("left,right\n5,5\n", "no similar pair.*with itself"),
    ],
)
def test_bad_pairs_name_their_cause(text, message, save):
    with pytest.raises(InputError, match=message):
        read_pairs(save(text), integer_ids, "int64")


def test_integer_ids_may_have_been_written_as_floats(save):
    pairs = read_pairs(save("left,right\n5.0,6.0\n"), integer_ids, "int64")
    assert listed(pairs) == [(2, 3, True)]
    with pytest.raises(InputError, match="unknown kind of id"):
        read_pairs(save(f"left,right\n{2**53}.0,6\n"), integer_ids, "int64")


@pytest.mark.parametrize("header", ["left,right,similar", "left,right,similar,bsse_check"])
def test_pairs_with_an_unknown_id_can_be_skipped_and_counted(header, save):
    def across(lines, unknown):
        end = "," if "check" in header else ""
        path = save(header + "\n" + "".join(f"{line}{end}\n" for line in lines))
        side = text_ids, "string"
        return PairRows(Input(path)).read().across(side, side, unknown=unknown)

    few = ["b,c,no", "gone,b,yes", "gone,c,yes", "gone,007,yes", "c,007,yes"]
    for unknown in ("skip", "skip unless most"):
        pairs = across(few, unknown)
        assert listed(pairs) == [(2, 3, False), (3, 0, True)]
        (warning,) = pairs.warnings
        assert warning.startswith("3 pair(s) were skipped")
        assert warning.endswith("data row 2, column 'left': unknown id 'gone'")
    most = ["b,x,yes", "c,y,yes", "b,c,yes"]
    assert listed(across(most, "skip")) == [(2, 3, True)]
    for lines, unknown in [(few, "refuse"), (most, "skip unless most")]:
        with pytest.raises(InputError, match="unknown id"):
            across(lines, unknown)
    with pytest.raises(InputError, match="data row 1, column 'right'"):
        across(["b,,yes"], "skip")


def test_a_header_alone_can_be_accepted(save):
    table = PairRows(Input(save("left,right,similar,note\n"))).read(allow_empty=True)
    pairs = table.across((text_ids, "string"), (text_ids, "string"))
    assert listed(pairs) == [] and pairs.warnings == []


def test_a_build_skips_the_pairs_of_deleted_rows_but_not_unknown_row_numbers(tmp_path, client):
    rows = products(60).drop_columns("kind")
    skus = rows["sku"].to_pylist()
    options = {"method": "whitened", "bits": 8, "client": client}
    pairs = {"left": skus[::2], "right": skus[1::2]}
    index = bsse.build(rows[2:], tmp_path / "a", id="sku", pairs=pairs, **options)
    assert "1 pair(s) were skipped" in str(index.info()["warnings"])
    with pytest.raises(InputError, match="unknown id 'p00000'"):
        bsse.build(rows[40:], tmp_path / "b", id="sku", pairs=pairs, **options)
    from_one = np.arange(1, 61).reshape(-1, 2)
    with pytest.raises(InputError, match="unknown id 60"):
        bsse.build(rows, tmp_path / "c", ignore="sku", pairs=from_one, **options)

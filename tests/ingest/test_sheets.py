"""Suggestions, as spreadsheets give them back."""

import pyarrow as pa
import pytest

from bsse import InputError
from bsse.ingest.answer_sheets import as_written, check_of
from bsse.ingest.pairs import PairRows
from bsse.io.inputs import Input
from bsse.io.output import write_file

IDS = ["007", "7", "0042", "=1+1", "a", "b", "12345678901234567890", "1.50"]
HEADER = ["left", "right", "similar", "left_name", "right_name", "bsse_check"]


def sheet(path, *rows, separator=",", checks=True):
    """Each row is the two ids as suggested, as they came back, and the answer."""
    lines = [HEADER] + [
        [left, right, answer, "x", "y", check_of(*pair)] for pair, left, right, answer in rows
    ]
    if not checks:
        lines = [cells[:-1] for cells in lines]
    path.write_text("".join(separator.join(cells) + "\n" for cells in lines))
    return path


def same(left, right, answer):
    return (left, right), left, right, answer


def read(location):
    side = lambda: iter([pa.array(IDS[:3]), pa.array(IDS[3:])]), "string"
    found = PairRows(Input(str(location))).read().across(side, side)
    return [
        (IDS[a], IDS[b], bool(s))
        for a, b, s in zip(found.left, found.right, found.similar, strict=True)
    ], found


@pytest.mark.parametrize("separator", [",", ";", "\t"])
def test_answers_come_in_many_spellings_and_the_rest_are_counted(tmp_path, separator):
    said = ["Y", " n ", "", "?", "TRUE", "0"]
    rows = [same("a", other, word) for other, word in zip(IDS[:4] + IDS[5:], said, strict=False)]
    pairs, found = read(sheet(tmp_path / "r.csv", *rows, separator=separator))
    assert [similar for *_, similar in pairs] == [True, False, True, False]
    assert found.unsure.tolist() == [[4, 3]]
    assert "2 unanswered row(s)" in found.warnings[-1]


@pytest.mark.parametrize(
    ("others", "expected"),
    [("nn", [True, False, False]), ("yy", [False, True, True]), ("yn", [True, False])],
)
def test_an_x_means_yes_unless_its_file_has_a_yes(tmp_path, others, expected):
    rows = [same("a", other, word) for other, word in zip(IDS, "x" + others, strict=False)]
    pairs, found = read(sheet(tmp_path / "r.csv", *rows))
    assert [similar for *_, similar in pairs] == expected
    assert "1 x count as" in found.warnings[0]


def test_changed_ids_are_told_by_the_check(tmp_path):
    rows = [
        (("007", "0042"), "7", "42", "y"),
        (("7", "=1+1"), "7", "'=1+1", "n"),
        (("1.50", "a"), "1.5", "a", "n"),
    ]
    assert [pair[:2] for pair in read(sheet(tmp_path / "r.csv", *rows))[0]] == [r[0] for r in rows]


@pytest.mark.parametrize(
    ("row", "checks", "message"),
    [
        ((("007", "a"), "7", "a", "y"), False, "may have been '007' or '7'"),
        (((IDS[6], "a"), "1.23457E+19", "a", "y"), True, "unknown id"),
        ((("a", "0042"), "b", "0042", "y"), True, "not the pair that was suggested"),
        (same("a", "0042", "ask Kim"), True, "not understood"),
    ],
)
def test_what_can_no_longer_be_told_names_its_row(tmp_path, row, checks, message):
    with pytest.raises(InputError, match=f"data row 2.*{message}"):
        read(sheet(tmp_path / "r.csv", same("a", "b", "n"), row, checks=checks))


def test_rounds_may_differ_in_separator_and_notes(tmp_path):
    sheet(tmp_path / "round1.csv", same("a", "b", "y"), separator=";")
    (tmp_path / "round2.csv").write_text(
        "note,similar,right,left,left_name,right_name\nhm,n,0042,a,x,y\n"
    )
    for location in (tmp_path, tmp_path / "round*.csv"):
        assert read(location)[0] == [("a", "b", True), ("a", "0042", False)]


def test_a_sheet_that_is_saved_again_gains_no_apostrophes(tmp_path):
    path = sheet(tmp_path / "r.csv", (("a", "=1+1"), "a", "'=1+1", "y"))
    before = path.read_text()
    write_file([as_written(PairRows(Input(str(path))).whole())], str(path))
    assert path.read_text() == before

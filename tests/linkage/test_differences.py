import pytest

from bsse.linkage.active_learning.differences import marked
from bsse.text.fields import Field


def test_a_typo_is_marked_and_case_is_not():
    assert marked("Newark", "NEWARK") == ([("Newark", False)], [("NEWARK", False)])
    _, right = marked("İpek Evans", "İPEK EVENS")
    assert right == [("İPEK EV", False), ("E", True), ("NS", False)]


@pytest.mark.parametrize(
    ("left", "right", "form", "differ"),
    [
        ("+44 20 7946 0123", "(020) 7946-0123", "phone", False),
        ("+44 20 7946 0123", "(020) 7946-0124", "phone", True),
        ("000-000-0000", "(020) 7946-0124", "phone", False),
        ("5 N Main St.", "5 north main street", "address", False),
        ("5 S Main St.", "5 north main street", "address", True),
        ("N/A", "Leeds", "", False),
        ("José", "Jose", "", True),
    ],
)
def test_formats_and_placeholders_are_not_marked(left, right, form, differ):
    cells = marked(left, right, Field("cell", "text", form=form, placeholders=("000000000",)))
    assert ["".join(run for run, _ in runs) for runs in cells] == [left, right]
    assert any(is_odd for runs in cells for _, is_odd in runs) == differ

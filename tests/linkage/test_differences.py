from bsse.linkage.active_learning.differences import marked


def test_a_typo_is_marked_and_case_is_not():
    assert marked("Newark", "NEWARK") == ([("Newark", False)], [("NEWARK", False)])
    _, right = marked("İpek Evans", "İPEK EVENS")
    assert right == [("İPEK EV", False), ("E", True), ("NS", False)]

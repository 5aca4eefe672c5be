"""Marking where two cells differ, for the terminal and for the web page."""

from difflib import SequenceMatcher

_SHOWN_CHARACTERS = 600  # Two cells of this length still fit one screen.
_LEAST_SHARED = 0.5  # Cells with less in common share letters by chance, and are marked whole.

Runs = list[tuple[str, bool]]
"""A cell in runs of characters, each with whether the other cell lacks it."""


def marked(left: str, right: str) -> tuple[Runs, Runs]:
    """Both cells, shortened if they are long. Beside an empty cell nothing is marked."""
    left, right = _shortened(left), _shortened(right)
    if not (left and right) or left == right:
        return [(left, False)], [(right, False)]
    matcher = SequenceMatcher(None, left, right, autojunk=False)
    if matcher.ratio() < _LEAST_SHARED:
        return [(left, True)], [(right, True)]
    changes = matcher.get_opcodes()
    return (
        [
            (left[start:stop], kind != "equal")
            for kind, start, stop, _, _ in changes
            if start < stop
        ],
        [
            (right[start:stop], kind != "equal")
            for kind, _, _, start, stop in changes
            if start < stop
        ],
    )


def _shortened(text: str) -> str:
    return text if len(text) <= _SHOWN_CHARACTERS else text[:_SHOWN_CHARACTERS] + "…"

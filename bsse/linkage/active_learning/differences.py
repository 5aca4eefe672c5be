"""Marking where two cells differ, for the terminal and for the web page."""

from difflib import SequenceMatcher

_SHOWN_CHARACTERS = 600  # Two cells of this length still fit one screen.
_LEAST_SHARED = 0.5  # Cells with less in common share letters by chance, and are marked whole.

Runs = list[tuple[str, bool]]
"""A cell in runs of characters, each with whether the other cell lacks it."""


def marked(left: str, right: str) -> tuple[Runs, Runs]:
    """Both cells, shortened if long. Case is not marked, nor is a cell beside an empty one."""
    left, right = _shortened(left), _shortened(right)
    # Some capitals become two characters, so each is lowered by itself, to keep the places.
    lowered = [[character.lower() for character in cell] for cell in (left, right)]
    if not (left and right) or lowered[0] == lowered[1]:
        return [(left, False)], [(right, False)]
    matcher = SequenceMatcher(None, lowered[0], lowered[1], autojunk=False)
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

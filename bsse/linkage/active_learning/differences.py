"""Marking where two cells differ, for the terminal and for the web page."""

from difflib import SequenceMatcher

import pyarrow as pa

from bsse.text.fields import Field
from bsse.text.folding import fold
from bsse.text.forms import respell

_SHOWN_CHARACTERS = 600  # Two cells of this length still fit one screen.
_LEAST_SHARED = 0.5  # Cells with less in common share letters by chance, and are marked whole.

Runs = list[tuple[str, bool]]
"""A cell in runs of characters, each with whether the other cell lacks it."""


def marked(left: str, right: str, field: Field | None = None) -> tuple[Runs, Runs]:
    """Both cells, shortened if long. Case is not marked, nor is a cell beside an empty one.

    Nor is a difference that a matcher overlooks in their `field`.
    """
    whole = left, right
    left, right = _shortened(left), _shortened(right)
    # Some capitals become two characters, so each is lowered by itself, to keep the places.
    lowered = [[character.lower() for character in cell] for cell in (left, right)]
    if not (left and right) or lowered[0] == lowered[1] or (field and is_overlooked(*whole, field)):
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


def is_overlooked(left: str, right: str, field: Field) -> bool:
    """Whether one cell is a placeholder, or both are one phone number or address."""
    cells = respell(fold(pa.array([left, right]), field.folding), field.form).to_pylist()
    if any(cell is None or cell in field.placeholders for cell in cells):
        return True
    return field.form in ("phone", "address") and cells[0] == cells[1]


def _shortened(text: str) -> str:
    return text if len(text) <= _SHOWN_CHARACTERS else text[:_SHOWN_CHARACTERS] + "…"

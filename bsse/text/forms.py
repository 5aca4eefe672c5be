"""Columns that hold a known form of value, such as a phone number, and one spelling for each."""

import re
from typing import Literal

import pyarrow as pa
import pyarrow.compute as pc

Form = Literal[
    "", "phone", "address", "latitude", "longitude", "given name", "surname", "birth date", "name"
]
"""`name` is that of a whole thing, such as a person, a firm or a paper."""

_PHONE_DIGITS = 9  # The last so many are the same with or without a country's or a trunk prefix.
_PHONE = r"^\+?[ ()./-]*(\d[ ()./-]*){7,15}$"
_MOSTLY = 0.8  # A form is recognised if this share of the cells has it, as the rest may be typos.
_STREET_SHARE = 0.3  # Many addresses name no kind of street.

_STREETS = {
    "street": "st|str",
    "road": "rd",
    "avenue": "ave|av",
    "boulevard": "blvd",
    "drive": "dr",
    "lane": "ln",
    "court": "ct",
    "place": "pl",
    "square": "sq",
    "terrace": "ter|terr",
    "crescent": "cres",
    "highway": "hwy",
    "parkway": "pkwy",
    "circle": "cir",
}
_ADDRESS_WORDS = _STREETS | {
    "north": "n",
    "south": "s",
    "east": "e",
    "west": "w",
    "northeast": "ne",
    "northwest": "nw",
    "southeast": "se",
    "southwest": "sw",
    "apartment": "apt",
    "suite": "ste",
    "floor": "fl",
    "building": "bldg",
    "mount": "mt",
}
"""Each word with its usual abbreviations. Stored codes depend on these, so they must not change."""

_STREET = rf"\d.*\b({'|'.join([*_STREETS, *_STREETS.values()])})\b"

_HEADERS: dict[Form, str] = {
    "phone": r"\b(tele|cell)?phone\b|\b(tel|mobile|cell|fax)\b",
    "latitude": r"\blat(itude)?\b",
    "longitude": r"\b(lon|lng|long|longitude)\b",
    "given name": r"^((first|given|fore|christian) ?names?|first|fname)$",
    "surname": r"^((last|family|sur) ?names?|last|lname)$",
    "birth date": r"\bdob\b|\bbirth ?(date|day)\b|\bdate of birth\b|^born$",
    "name": r"^((full|company|business|product|customer|person|display) ?)?(name|title)$",
}


def recognise(name: str, texts: pa.Array, is_number: bool) -> Form:
    """The form of a column, from its name and from a sample of its folded cells."""
    header = " ".join(re.findall("[a-z]+", re.sub("([a-z])([A-Z])", r"\1 \2", name).lower()))
    named = next((form for form, words in _HEADERS.items() if re.search(words, header)), "")
    texts = texts.drop_null()

    def share(pattern: str) -> float:
        return pc.match_substring_regex(texts, pattern).true_count / max(len(texts), 1)

    # Ids and dates are digits too, so a phone number needs its header or its own punctuation.
    if share(_PHONE) >= _MOSTLY and (named == "phone" or share(r"^\+|\(") >= 1 - _MOSTLY):
        return "phone"
    if named in ("latitude", "longitude"):
        return named if is_number else ""  # type: ignore[return-value]
    if named == "name" and header == "title" and len(texts.unique()) < len(texts) / 10:
        return ""  # These are Mr and Ms.
    if named not in ("", "phone"):
        return named  # type: ignore[return-value]
    return "address" if share(_STREET) >= _STREET_SHARE else ""


def respell(texts: pa.Array, form: Form) -> pa.Array:
    """Folded cells in the one spelling that their form has."""
    if form == "phone":
        digits = pc.replace_substring_regex(texts, r"\D+", "")
        number = pc.utf8_slice_codeunits(digits, -_PHONE_DIGITS)
        return pc.if_else(pc.match_substring_regex(texts, _PHONE), number, texts)
    if form == "address":
        # A table repeats few addresses, but a batch of pairs repeats many.
        cells = texts.dictionary_encode()
        return pa.array(map(_respell_address, cells.dictionary.to_pylist()), texts.type).take(
            cells.indices
        )
    return texts


_IN_FULL = {short: word for word, shorts in _ADDRESS_WORDS.items() for short in shorts.split("|")}


def _respell_address(text: str) -> str:
    words = text.replace(",", " ").replace(".", " ").split()
    return " ".join([_IN_FULL.get(word, word) for word in words])

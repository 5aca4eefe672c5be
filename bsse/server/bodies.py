"""The bodies of requests and answers, with their limits.

The index's verbs take a string for the name of a file. So rows are objects or lists of numbers
here, and never strings.
"""

from difflib import get_close_matches
from typing import Annotated, Any, Literal, Self, TypeVar

from pydantic import (
    BaseModel,
    ConfigDict,
    Field,
    ValidationError,
    WithJsonSchema,
    model_validator,
)

from bsse.errors import InputError

MAX_BODY_BYTES = 2**24  # This holds a thousand vectors of 768 numbers.
MAX_ROWS = 10_000  # Matching so many records takes seconds. `link` suits more.
MAX_K = 1_000  # Nobody reads further, and a radius or `join` gives more.
MAX_RESULTS = 200_000  # So many rows are about 20 MB of JSON.

_MAX_CONDITION = 20_000  # Characters. This allows an IN with a thousand ids.
_MAX_NAMES = 1_000  # Columns to show or to map, or aspects to mix.

_SCALAR = {"type": ["string", "number", "boolean", "null"]}
# Arrow checks the cells a column at a time, which is several times quicker than a union here.
Cell = Annotated[Any, WithJsonSchema({"anyOf": [_SCALAR, {"type": "array", "items": _SCALAR}]})]
Row = Annotated[dict[str, Cell] | list[float | None], Field(union_mode="left_to_right")]
Id = Annotated[int | str, Field(description="A number, or text where that would lose digits.")]
Rows = Annotated[list[Row], Field(min_length=1, max_length=MAX_ROWS)]
Ids = Annotated[list[Id], Field(min_length=1, max_length=MAX_ROWS)]
Side = Annotated[
    Id | Annotated[list[Id | Row], Field(min_length=1, max_length=1)] | Row,
    Field(union_mode="left_to_right"),
]

Parsed = TypeVar("Parsed", bound=BaseModel)

_FORMS = {
    "queries": f"1 to {MAX_ROWS:,} rows in a list, such as " + '[{"name": "Ada"}]',
    "ids": f"1 to {MAX_ROWS:,} ids in a list",
    "id": "a whole number or a text",
    "left": f"a row or a stored id; judge also takes a list of 1 to {MAX_ROWS:,} rows, or of ids",
    "by": 'the name of an aspect; search also takes weights, such as {"kind": 2}',
    "show": "a list of columns",
}
_FORMS["right"] = _FORMS["left"]


class Body(BaseModel):
    model_config = ConfigDict(extra="forbid", strict=True, allow_inf_nan=False, defer_build=True)


class VerbBody(Body):
    decimal: Literal[".", ","] | None = Field(None, description="The mark of numbers in text.")
    map: dict[str, str] | None = Field(
        None, max_length=_MAX_NAMES, description="The rows' own names for the index's columns."
    )
    by: str | None = Field(None, description="One aspect, if the index has several.")

    def options(self, *besides: str) -> dict[str, Any]:
        """The options that were given, as the verb's keywords."""
        given = ((name, getattr(self, name)) for name in self.model_fields_set.difference(besides))
        return {name: value for name, value in given if value is not None}


class Search(VerbBody):
    """Each query's nearest rows. Give one of `queries`, `id` and `ids`."""

    queries: Rows | None = None
    id: Id | None = None
    ids: Ids | None = None
    k: int = Field(10, ge=1, le=MAX_K)
    radius: float | None = Field(None, description="All rows within this distance, in place of k.")
    exact: bool = Field(False, description="Compare with every row, and miss nothing.")
    rescore: bool = Field(False, description="Order the rows by a finer `score`, and add it.")
    where: str | None = Field(None, max_length=_MAX_CONDITION, examples=["price < 20"])
    show: Annotated[list[str], Field(max_length=_MAX_NAMES)] | str | None = Field(
        None, description="Stored columns to add."
    )
    by: dict[str, float | list[float]] | str | None = Field(  # type: ignore[assignment]
        None, description="An aspect, or the weight of each: one, or one for each query."
    )

    @model_validator(mode="after")
    def _check(self) -> Self:
        if (self.queries is None) + (self.id is None) + (self.ids is None) != 2:
            raise ValueError("give exactly one of queries, id and ids")
        if self.radius is None:
            _check_results(len(self.queries or self.ids or [self.id]), self.k)
        elif "k" in self.model_fields_set:
            raise ValueError("give k or radius, not both")
        return self


class Match(VerbBody):
    """Each record's likeliest matches. A record with no match is absent."""

    queries: Rows
    k: int = Field(3, ge=1, le=MAX_K)
    threshold: float | None = Field(None, ge=0, le=1, description="The least probability.")

    @model_validator(mode="after")
    def _check(self) -> Self:
        _check_results(len(self.queries), self.k)
        return self


class Predict(VerbBody):
    """The label or the targets, from the nearest labelled rows."""

    queries: Rows
    details: bool = Field(False, description="Add a label's probability, or a target's interval.")


class Encode(VerbBody):
    """Each row's code in hexadecimal, its bucket keys and any blocking keys."""

    queries: Rows


class Judge(VerbBody):
    """Row i of `left` against row i of `right`. Both hold rows, or both hold stored ids."""

    left: Ids | Rows | Id | dict[str, Cell]
    right: Ids | Rows | Id | dict[str, Cell]
    prior: float | None = Field(None, description="The share of similar pairs to assume.")


class Explain(VerbBody):
    """What each column adds to one pair. Each side is a stored id or a row."""

    left: Side
    right: Side


class Answer(BaseModel):
    """`judge` adds its `prior`, and `explain` its `distance`, `probability` and `unit`."""

    model_config = ConfigDict(extra="allow", defer_build=True)

    version: str
    rows: list[dict[str, Cell]]
    warnings: list[str] = []


class Refusal(BaseModel):
    detail: str


def parse(kind: type[Parsed], content: bytes) -> Parsed:
    """Read a body, or raise an InputError that names each bad key and quotes no value."""
    try:
        return kind.model_validate_json(content)
    except ValidationError as error:
        problems: dict[str, str] = {}
        for problem in error.errors(include_url=False, include_input=False):
            key = str(problem["loc"][0]) if problem["loc"] else ""
            message = problem["msg"].removeprefix("Value error, ")
            if problem["type"] == "extra_forbidden":
                near = get_close_matches(key, kind.model_fields, 1, 0.7)
                message = "unknown key" + (f", did you mean {near[0]}?" if near else "")
            elif key in _FORMS:  # Pydantic words each side of a union apart.
                message = f"give {_FORMS[key]}"
            problems.setdefault(key and f"{key}: ", message)
        raise InputError("; ".join(key + message for key, message in problems.items())) from None


def _check_results(n_rows: int, k: int) -> None:
    if n_rows * k > MAX_RESULTS:
        raise ValueError(
            f"k = {k:,} for {n_rows:,} queries is more than {MAX_RESULTS:,} results; "
            "lower k, or ask in batches"
        )

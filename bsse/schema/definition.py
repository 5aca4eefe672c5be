"""What an index remembers about its input's columns, so that later rows are read alike."""

import unicodedata
from collections.abc import Sequence
from functools import cached_property
from typing import Any, Literal

from bsse.settings import ColumnMap, Strict
from bsse.text.fields import Field, Rule
from bsse.text.folding import FIRST_FOLDING, Folding
from bsse.text.forms import Form

# Rows are dense in memory, and at this width one row of float64 takes half a megabyte.
MAX_FEATURES = 65_536
# Each category is a feature, so a column with more values is better compared as text.
MAX_CATEGORIES = 1_000
# What reports call the features that text becomes.
SKETCH_NAME = "(text)"
# A record has a few numbers whose digits matter, such as a postcode. More are measurements.
_MAX_SPELT_NUMBERS = 16

Decimal = Literal[".", ","]
Dtype = Literal["float32", "float64"]
IdType = Literal["int64", "string"]
LabelType = Literal["int64", "float64", "bool", "string"]
KeptType = Literal["int64", "float32", "float64", "bool", "date32", "timestamp[us]", "string"]


def name_key(name: str) -> str:
    """Return the key by which a column is matched: `Net weight` and `net_weight` have one key."""
    return "_".join(unicodedata.normalize("NFKC", name).casefold().split())


class Column(Strict):
    """One column of the input, and the features that it becomes."""

    name: str
    kind: Literal["number", "boolean", "date", "category", "list", "text"]
    categories: tuple[str, ...] = ()
    length: int = 1  # the numbers in each cell of a list column
    day_first: bool | None = None
    """Whether 01/02/2024 is in February. None if the training rows did not show it."""
    listed: bool = False  # whether a text column's cells are lists of texts
    form: Form = ""
    placeholders: tuple[str, ...] = ()
    """Folded values that many unrelated records share, and which therefore count as empty."""
    compared: bool = True
    """False for a column of records that is no evidence, such as each row's source."""
    rule: Rule = ""

    @property
    def width(self) -> int:
        """The number of features. A text column has none, as all text shares the sketch."""
        return 0 if self.kind == "text" else len(self.categories) or self.length

    @property
    def feature_names(self) -> list[str]:
        if self.kind in ("list", "text"):
            return [f"{self.name}[{position}]" for position in range(self.width)]
        return [f"{self.name}={category}" for category in self.categories] or [self.name]


class KeptColumn(Strict):
    """A column whose values the index stores, for `--where` and `--show`."""

    name: str
    type: KeptType
    day_first: bool = False


class Schema(Strict):
    """How the columns of a table or an array become features, ids, labels and targets."""

    columns: tuple[Column, ...]
    dtype: Dtype
    named: bool = True
    """False for an array, which is one list column and is matched by position."""
    id_column: str | None = None
    id_type: IdType = "int64"
    label: str | None = None
    label_type: LabelType = "string"
    label_is_list: bool = False
    targets: tuple[str, ...] = ()
    group: str | None = None
    decimal: Decimal | None = None
    """None when no number had a comma in it and no mark was given."""
    sketch: int = 0
    """The number of features that tokens are projected onto. They follow those of the columns."""
    records: bool = False
    """Whether rows describe entities. Then every column has tokens, and no cell is unreadable."""
    retrieval: bool = False  # whether the rows are documents, whose queries may lack columns
    free_text: bool = False  # whether any column could only be read as text
    kept: tuple[KeptColumn, ...] = ()
    verbatim: tuple[str, ...] = ()
    """In a table without text, the columns that features cannot give back, and so are also stored
    as written: categories, as a new one has no feature, and numbers with codes such as 03909."""
    folding: Folding = FIRST_FOLDING
    """Which spellings of a text count as one. Indexes of formats 1 and 2 do not store it."""
    map: ColumnMap = ()  # the names that other tables have for these columns
    missing: tuple[str, ...] = ()  # further values that stand for an empty cell
    source: str | None = None
    """The column that names each row's source: the last column of records, and else a kept one."""

    @property
    def width(self) -> int:
        return sum(column.width for column in self.columns) + self.sketch

    @cached_property
    def fields(self) -> tuple[Field, ...]:
        """The columns as record linkage compares them."""
        kinds: dict[str, Any] = {"list": "vector", "boolean": "measure"}
        if self.many_numbers:
            kinds["number"] = "measure"
        fields = []
        start = 0
        for column in self.columns:
            width = 0 if column.kind == "category" else column.width
            kind = kinds.get(column.kind, column.kind)
            fields.append(
                Field(
                    column.name,
                    kind,
                    start,
                    width,
                    self.folding,
                    column.form,
                    column.placeholders,
                    column.compared,
                    column.rule,
                )
            )
            start += width
        return tuple(fields)

    def with_columns(self, **changes: Sequence[Any]) -> "Schema":
        """This schema with, for each named attribute, the given value in each column."""
        columns = (
            column.model_copy(update={name: values[place] for name, values in changes.items()})
            for place, column in enumerate(self.columns)
        )
        kept = {name: getattr(self, name) for name in Schema.model_fields}
        return Schema.model_validate(kept | {"columns": tuple(columns)})

    @property
    def has_rules(self) -> bool:
        return any(column.rule for column in self.columns)

    @property
    def sketched_fields(self) -> tuple[Field, ...]:
        """The fields that have tokens: all those of records, and otherwise the text columns."""
        return tuple(field for field in self.fields if self.records or field.kind == "text")

    @property
    def many_numbers(self) -> bool:
        """Whether the number columns are so many that they are measurements, not codes or years."""
        return sum(column.kind == "number" for column in self.columns) > _MAX_SPELT_NUMBERS

    @property
    def feature_names(self) -> list[str]:
        names = [name for column in self.columns for name in column.feature_names]
        return names + [SKETCH_NAME] * self.sketch

    @property
    def answers(self) -> list[str]:
        """The names of the columns to predict: the label, or the targets."""
        return [self.label] if self.label else list(self.targets)

    @property
    def roles(self) -> list[str]:
        """The columns that describe a row without being features."""
        return [name for name in (self.id_column, self.label, *self.targets, self.group) if name]

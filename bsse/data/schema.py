"""What an index remembers about its input's columns, so that later rows are read alike."""

import unicodedata
from typing import Literal

from bsse.settings import Strict

MAX_FEATURES = 65_536
MAX_CATEGORIES = 1_000

Decimal = Literal[".", ","]
Dtype = Literal["float32", "float64"]
IdType = Literal["int64", "string"]
LabelType = Literal["int64", "float64", "bool", "string"]


def name_key(name: str) -> str:
    """What two spellings of one column name share: case, spaces and underscores are forgiven."""
    return "_".join(unicodedata.normalize("NFKC", name).casefold().split())


class Column(Strict):
    """One column of the input, and the features that it becomes."""

    name: str
    kind: Literal["number", "boolean", "date", "category", "list"]
    categories: tuple[str, ...] = ()
    length: int = 1
    day_first: bool | None = None
    """How 01/02/2024 reads, if the training rows showed it."""

    @property
    def width(self) -> int:
        return len(self.categories) or self.length

    @property
    def feature_names(self) -> list[str]:
        if self.kind == "list":
            return [f"{self.name}[{position}]" for position in range(self.length)]
        return [f"{self.name}={category}" for category in self.categories] or [self.name]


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

    @property
    def width(self) -> int:
        return sum(column.width for column in self.columns)

    @property
    def feature_names(self) -> list[str]:
        return [name for column in self.columns for name in column.feature_names]

    @property
    def answers(self) -> list[str]:
        """The label or the targets."""
        return [self.label] if self.label else list(self.targets)

    @property
    def roles(self) -> list[str]:
        """The columns that describe a row without being features."""
        return [name for name in (self.id_column, self.label, *self.targets, self.group) if name]

"""Groups of settings that several commands share, and the checking of them.

Each setting is declared once, with its default, its bounds and its help. The command line, the
Python functions and job files are all derived from these declarations: see `bsse.options`.
"""

from collections.abc import Mapping
from difflib import get_close_matches
from typing import Annotated, Any, Literal, Self, TypeVar

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, ValidationError, model_validator

from bsse.errors import InputError

MAX_BITS = 4096  # A longer code is larger than the features of most rows.
MAX_TABLES = 1024  # Every table holds every row, so more would dwarf the data.
MAX_KEY_BITS = 63  # Every SQL engine reads a key of this many bits as the same int64.
MAX_SHARDS = 4096  # Each shard is at least one file.
WAIT_SECONDS = 300.0  # An adaptive cluster may take minutes to start a machine.

Method = Literal["auto", "plain", "whitened", "ridge", "boostpro", "psh", "joint"]
Family = Literal["auto", "axis", "linear", "polynomial", "neural"]
Scaling = Literal["auto", "standard", "shared", "quantile"]
AskedTask = Literal["auto", "classes", "entities", "retrieval"]

_FAMILIES = {
    "plain": ("axis", "linear"),
    "whitened": ("linear",),
    "ridge": ("linear",),
    "boostpro": ("axis", "linear", "polynomial"),
    "psh": ("axis",),
    "joint": ("linear", "neural"),
}


def _split_names(value: Any) -> Any:
    return [name.strip() for name in value.split(",")] if isinstance(value, str) else value or ()


def _split_values(value: Any) -> tuple[str, ...]:
    """YAML and Python give numbers and dates as such, and they are compared as they are spelt."""
    items = value.split(",") if isinstance(value, str) else value
    items = items if isinstance(items, list | tuple | set) else [items]
    return tuple(sorted({str(item).strip() for item in items if item is not None} - {""}))


def _split_map(value: Any) -> tuple[tuple[str, str], ...]:
    """Take a dict, or a list of pairs or of texts such as `name=title`."""
    items = list(value.items()) if isinstance(value, Mapping) else value or ()
    pairs: dict[str, str] = {}
    for item in items if isinstance(items, list | tuple) else [items]:
        sides = item.split("=", 1) if isinstance(item, str) else item
        is_pair = isinstance(sides, list | tuple) and len(sides) == 2
        if not is_pair or not all(isinstance(side, str) and side.strip("+ ") for side in sides):
            raise ValueError(f"give OURS=THEIRS, such as name=title, and not {item!r}")
        ours, theirs = map(str.strip, sides)
        if pairs.setdefault(ours, theirs) != theirs:
            raise ValueError(f"{ours!r} is mapped twice")
    return tuple(pairs.items())


Names = Annotated[tuple[str, ...], BeforeValidator(_split_names)]
Values = Annotated[tuple[str, ...], BeforeValidator(_split_values)]
ColumnMap = Annotated[tuple[tuple[str, str], ...], BeforeValidator(_split_map)]


def option(
    default: Any, metavar: str, help: str, shown: str = "", spelt: str = "", **bounds: Any
) -> Any:
    """Declare an option.

    `shown` words a default that is not simply a value. `spelt` is its flag, if not its name.
    """
    extra: dict[str, Any] = {"metavar": metavar, "shown": shown, "spelt": spelt}
    return Field(default, description=help, json_schema_extra=extra, **bounds)


def flag(help: str, default: bool | None = False, shown: str = "") -> Any:
    """Declare an option that is on or off."""
    return option(default, "", help, shown)


class Strict(BaseModel):
    """A record that refuses unknown keys, so that a misspelt one is an error."""

    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False, defer_build=True)


class ReadSettings(Strict):
    """How any command reads its rows."""

    decimal: Literal[".", ","] | None = option(
        None, "MARK", "The decimal mark, . or , where a CSV file is ambiguous."
    )
    map: ColumnMap = option(
        (), "OURS=THEIRS", "A column's name in another table; + joins columns. Repeatable."
    )


class LearnSettings(Strict):
    """How the code is learned."""

    bits: Annotated[int, Field(ge=1, le=MAX_BITS)] | Literal["auto"] = option(
        128, "N", "1 to 4096, or auto.", shown="128; 1024 for records with text"
    )
    task: AskedTask = option(
        "auto",
        "NAME",
        "auto, classes (kinds of thing), entities (one thing, recorded twice) "
        "or retrieval (queries and their documents).",
    )
    method: Method = option("auto", "NAME", "auto, plain, whitened, ridge, joint, boostpro or psh.")
    projection: Family = option("auto", "NAME", "auto, axis, linear, polynomial or neural.")
    scaling: Scaling = option("auto", "NAME", "auto, standard, shared or quantile.")
    within: float | None = option(None, "D", "How near two targets must be.", ge=0)
    seed: int = option(0, "N", "One seed gives one code.", ge=0)
    keep_geometry: float | None = option(
        None, "W", "How much a joint code keeps of what labels do not say.", ge=0
    )
    candidates: int = option(32, "N", "Projections tried in a boosting round.", ge=1, le=1024)
    rebalance: bool = flag("Give both kinds of pair equal weight in each boosting round.", True)
    shrinkage: float = option(0.5, "S", "Scales each boosted bit's weight.", gt=0, le=1)
    random_pairs: bool = flag("Boost random pairs beside the unlabelled rows.", True)

    @model_validator(mode="after")
    def _method_has_projection(self) -> Self:
        families = _FAMILIES.get(self.method)
        if families and self.projection not in ("auto", *families):
            raise ValueError(
                f"method {self.method} has no {self.projection} projection; "
                f"use {' or '.join(families)}"
            )
        return self


class ColumnSettings(ReadSettings):
    """What the columns of a table mean."""

    label: str | None = option(None, "COLUMN", "Similar: the same label.")
    target: Names = option((), "COLUMNS", "Similar: near values.")
    id: str | None = option(None, "COLUMN", "Unique ids; else row numbers.")
    group: str | None = option(None, "COLUMN", "Keep each group on one side of the validation.")
    ignore: Names = option((), "COLUMNS", "Not features.")
    category: Names = option((), "COLUMNS", "Categories, even if they look like numbers.")
    text: Names = option((), "COLUMNS", "Text, even if they look like something else.")
    keep: Names = option((), "COLUMNS", "Store them for search's --where and --show.")
    source: str | None = option(
        None, "NAME", "DATA's files are separate sources, and this new column names each."
    )
    missing: Values = option((), "VALUES", "Further values that stand for an empty cell.")
    one_per: Names = option((), "COLUMNS", "Rows that agree in one of these are never one entity.")
    must_agree: Names = option(
        (), "COLUMNS", "Rows that differ in one of these are never one entity."
    )


class BuildSettings(LearnSettings, ColumnSettings):
    """All that decides what a build stores. The manifest records these."""

    recall: float = option(0.95, "P", "Share of the 10 nearest that buckets must find.", gt=0, le=1)
    tables: int | None = option(None, "N", "Bucket tables; else tuned.", ge=1, le=MAX_TABLES)
    key_bits: int | None = option(None, "N", "Bits a key; else tuned.", ge=1, le=MAX_KEY_BITS)
    shards: int | None = option(None, "N", "Bucket shards; else tuned.", ge=1, le=MAX_SHARDS)
    min_roc_area: float | None = option(
        None, "A", "Publish nothing under this held-out quality.", ge=0, le=1
    )
    max_drop: float | None = option(None, "D", "Publish nothing that scores this much worse.", ge=0)
    keep_features: bool | None = flag(
        "Store the features, for evaluate, and vectors for --rescore.", None, shown="up to 256 MiB"
    )

    @property
    def asked_bits(self) -> int | None:
        """The number of bits, if the user gave one."""
        return self.bits if "bits" in self.model_fields_set and self.bits != "auto" else None

    @property
    def has_targets(self) -> bool:
        return bool(self.target)

    @model_validator(mode="after")
    def _options_agree(self) -> Self:
        if self.within is not None and not self.has_targets:
            raise ValueError("within needs a target")
        if self.task != "auto" and self.target:
            raise ValueError("targets are a task of their own, so leave out task")
        if (self.one_per or self.must_agree) and (self.target or self.task == "classes"):
            raise ValueError(
                "one_per and must_agree are rules for entities, not classes or targets"
            )
        if self.key_bits and self.bits != "auto" and self.key_bits > self.bits:
            raise ValueError(f"key_bits ({self.key_bits}) cannot exceed bits ({self.bits})")
        return self


class RunSettings(Strict):
    """How a run uses the machine. None of these changes a result."""

    keep_versions: int = option(5, "N", "Versions to keep, at least 2.", ge=2)
    workers: int | None = option(None, "N", "Local worker processes.", shown="the cores", ge=1)
    worker_memory: str = option(
        "auto",
        "SIZE",
        "The memory limit of each local worker, such as 2GB.",
        pattern=r"(?i)^(auto|\d+(\.\d+)? ?[kmgt]i?b)$",
    )
    scheduler: str | None = option(
        None, "ADDRESS", "An existing Dask cluster, in place of local workers."
    )
    wait: float = option(WAIT_SECONDS, "SECONDS", "How long to wait if no worker is there.", ge=0)
    dashboard: bool = flag("Serve Dask's dashboard on loopback, and print its address.")


Checked = TypeVar("Checked", bound=BaseModel)


def check(model: type[Checked], values: Mapping[str, Any], where: str = "settings") -> Checked:
    """Build `model` from `values`, or raise an InputError that names each bad key."""
    try:
        return model.model_validate(values)
    except ValidationError as error:
        problems: dict[str, str] = {}
        for problem in error.errors():
            unknown = problem["type"] == "extra_forbidden"
            key = ".".join(map(str, problem["loc"] if unknown else problem["loc"][:1]))
            message = "unknown key" if unknown else problem["msg"].removeprefix("Value error, ")
            if unknown and (near := get_close_matches(key, model.model_fields, 1, 0.7)):
                message += f", did you mean {near[0]}?"
            elif key == "bits":  # Pydantic words each side of the union apart.
                message = f"give 1 to {MAX_BITS:,}, or auto"
            problems.setdefault(key and f"{key}: ", message)
        listed = "; ".join(key + message for key, message in problems.items())
        raise InputError(f"{where}: {listed}") from None


def part_of(settings: BaseModel, group: type[Checked]) -> Checked:
    """The settings of one group alone. Those that were left to their defaults stay so."""
    names = settings.model_fields_set & group.model_fields.keys()
    return group(**{name: getattr(settings, name) for name in names})

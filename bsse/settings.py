"""The settings of a build, checked once for the command, job files and Python."""

from collections.abc import Mapping
from difflib import get_close_matches
from typing import Annotated, Any, Literal, Self, TypeVar

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, ValidationError, model_validator

from bsse.errors import InputError

MAX_BITS = 4096
MAX_TABLES = 1024
MAX_KEY_BITS = 63
MAX_SHARDS = 4096
WAIT_SECONDS = 300.0

Method = Literal["auto", "plain", "whitened", "boostpro", "psh", "joint"]
Family = Literal["auto", "axis", "linear", "polynomial", "neural"]
Scaling = Literal["auto", "standard", "shared", "quantile"]

_FAMILIES = {
    "plain": ("axis", "linear"),
    "whitened": ("linear",),
    "boostpro": ("axis", "linear", "polynomial"),
    "psh": ("axis",),
    "joint": ("linear", "neural"),
}


def _split_names(value: Any) -> Any:
    return [name.strip() for name in value.split(",")] if isinstance(value, str) else value or ()


Names = Annotated[tuple[str, ...], BeforeValidator(_split_names)]


class Strict(BaseModel):
    """A record that refuses unknown keys, so that a misspelt one is an error."""

    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False)


class LearnSettings(Strict):
    """How the code is learned."""

    bits: Annotated[int, Field(ge=1, le=MAX_BITS)] | Literal["auto"] = 128
    method: Method = "auto"
    projection: Family = "auto"
    scaling: Scaling = "auto"
    within: float | None = Field(None, ge=0)
    seed: int = Field(0, ge=0)
    keep_geometry: float | None = Field(None, ge=0)
    candidates: int = Field(32, ge=1, le=1024)
    rebalance: bool = True
    shrinkage: float = Field(0.5, gt=0, le=1)
    random_pairs: bool = True

    @model_validator(mode="after")
    def _method_has_projection(self) -> Self:
        families = _FAMILIES.get(self.method)
        if families and self.projection not in ("auto", *families):
            raise ValueError(
                f"method {self.method} has no {self.projection} projection; "
                f"use {' or '.join(families)}"
            )
        return self


class BuildSettings(LearnSettings):
    """What the columns mean, and how the index is laid out."""

    label: str | None = None
    target: Names = ()
    id: str | None = None
    group: str | None = None
    ignore: Names = ()
    category: Names = ()
    text: Names = ()
    keep: Names = ()
    decimal: Literal[".", ","] | None = None
    recall: float = Field(0.95, gt=0, le=1)
    tables: int | None = Field(None, ge=1, le=MAX_TABLES)
    key_bits: int | None = Field(None, ge=1, le=MAX_KEY_BITS)
    shards: int | None = Field(None, ge=1, le=MAX_SHARDS)
    min_roc_area: float | None = Field(None, ge=0, le=1)
    max_drop: float | None = Field(None, ge=0)
    keep_features: bool | None = None

    @model_validator(mode="after")
    def _options_agree(self) -> Self:
        if self.within is not None and not self.target:
            raise ValueError("within needs a target")
        if self.key_bits and self.bits != "auto" and self.key_bits > self.bits:
            raise ValueError(f"key_bits ({self.key_bits}) cannot exceed bits ({self.bits})")
        return self


class JoinSettings(Strict):
    """Which pairs a join finds, and the sizes past which it refuses."""

    radius: float | None = Field(None, ge=0)
    prior: float | None = Field(None, gt=0, lt=1)
    exact: bool = False
    max_candidates: float = Field(1e12, gt=0)
    max_pairs: float = Field(2e8, gt=0)


class DedupeSettings(Strict):
    threshold: float | None = Field(None, gt=0, le=1)


class LinkSettings(Strict):
    threshold: float | None = Field(None, ge=0, le=1)
    one_to_one: bool = False


class RunSettings(Strict):
    """How a run uses the machine. None of these changes a code."""

    workers: int | None = Field(None, ge=1)
    scheduler: str | None = None
    worker_memory: str = Field("auto", pattern=r"(?i)^(auto|\d+(\.\d+)? ?[kmgt]i?b)$")
    keep_versions: int = Field(5, ge=2)
    wait: float = Field(WAIT_SECONDS, ge=0)  # for a worker, when the cluster has none
    dashboard: bool = False


Checked = TypeVar("Checked", bound=BaseModel)


def check(model: type[Checked], values: Mapping[str, Any], where: str = "settings") -> Checked:
    """Build `model` from `values`, or raise an InputError that names each bad key."""
    try:
        return model.model_validate(values)
    except ValidationError as error:
        problems: dict[str, str] = {}
        for found in error.errors():
            unknown = found["type"] == "extra_forbidden"
            key = ".".join(map(str, found["loc"] if unknown else found["loc"][:1]))
            message = "unknown key" if unknown else found["msg"].removeprefix("Value error, ")
            if unknown and (near := get_close_matches(key, model.model_fields, 1, 0.7)):
                message += f", did you mean {near[0]}?"
            elif key == "bits":  # Pydantic words each side of the union apart.
                message = f"give 1 to {MAX_BITS:,}, or auto"
            problems.setdefault(key and f"{key}: ", message)
        listed = "; ".join(key + message for key, message in problems.items())
        raise InputError(f"{where}: {listed}") from None


def check_with_running(
    model: type[Checked], options: Mapping[str, Any]
) -> tuple[Checked, RunSettings]:
    """As `check`, for options that also say how to use the machine."""
    running = {name: own for name, own in options.items() if name in RunSettings.model_fields}
    others = {name: own for name, own in options.items() if name not in running}
    return check(model, others), check(RunSettings, running)

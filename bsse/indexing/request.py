"""What a build is asked for, and whether that has changed."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from bsse.errors import InputError
from bsse.folder import Folder
from bsse.indexing.draft import digest
from bsse.io.inputs import Input
from bsse.learning.texts import with_bits
from bsse.schema.definition import Schema
from bsse.settings import BuildSettings, LearnSettings

_LEARNING = {*LearnSettings.model_fields, "group", "category", "text"} - {"seed"}
_WAY_IN = (
    ". With no examples yet, build with --method plain, answer the pairs that "
    "`bsse suggest INDEX -o round1.csv` lists, and build again with --pairs round1.csv"
)


@dataclass(frozen=True)
class BuildRequest:
    """`data`, `pairs`, `meta` and `link` are resolved locations, or frames or arrays."""

    data: Any
    index: Folder
    settings: BuildSettings
    pairs: Any = None
    meta: Any = None
    force: bool = False
    link: Any = None
    model: Any = None  # a resolved index, or a fitted SimilarityEmbedding

    def __post_init__(self) -> None:
        given = [
            self.pairs is not None,
            self.settings.label is not None,
            bool(self.settings.target),
        ]
        if self.model is not None:
            asked = {*self.settings.model_dump(include=_LEARNING, exclude_defaults=True)}
            asked |= {name for name in ("pairs", "link") if getattr(self, name) is not None}
            if asked or all(given[1:]):
                option = min(asked, default="target").replace("_", "-")
                raise InputError(f"--model learns nothing, so leave out --{option}")
            return
        if not any(given) and self.settings.max_drop is not None:
            raise InputError("max_drop needs examples to measure on: pairs, labels or targets")
        if sum(given) > 1 or not (any(given) or self.settings.method == "plain"):
            raise InputError(
                "say what is similar with exactly one of --pairs, --label and --target"
                + _WAY_IN * (not any(given))
            )
        if not any(given) and self.settings.min_roc_area is not None:
            raise InputError("min_roc_area needs examples to measure on: pairs, labels or targets")
        if self.link is not None and (any(given[1:]) or self.settings.group):
            raise InputError("--link learns from --pairs; leave out --label, --target and --group")

    @property
    def asked_bits(self) -> int | None:
        bits = self.settings.bits
        return bits if "bits" in self.settings.model_fields_set and bits != "auto" else None

    def settings_for(self, schema: Schema) -> BuildSettings:
        return with_bits(self.settings, schema, asked=bool(self.asked_bits))

    def fingerprint(self, given: Sequence[Input | None]) -> str:
        inputs = [own.fingerprint() if own else "" for own in given]
        # Without the defaults, a setting added by a later release changes no fingerprint.
        settings = self.settings.model_dump(
            exclude={"min_roc_area", "max_drop"}, exclude_defaults=True
        )
        return digest(inputs, settings)

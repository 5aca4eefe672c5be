"""`--aspect`: what each notion of "similar" learns from, and the settings that it then has."""

import re
from collections.abc import Callable, Mapping
from typing import Annotated, Any, Self

from pydantic import BeforeValidator, model_validator

from bsse.errors import InputError
from bsse.settings import BuildSettings, LearnSettings, Names, check

_WAYS = ("label", "target", "pairs", "near")
_NAME = re.compile(r"\w[\w-]{0,63}")  # It names a folder and a column, and is written in --by.
_FORM = "give NAME=HOW:WHAT, such as kind=label:category, where HOW is label, target, pairs or near"


class AspectSettings(LearnSettings):
    """One aspect. The learning settings that it leaves out are the build's."""

    label: str | None = None
    target: Names = ()
    pairs: Any = None
    near: Names = ()
    ignore: Names = ()  # besides those that the build ignores

    @model_validator(mode="after")
    def _has_one_way(self) -> Self:
        if sum(map(bool, (self.label, self.target, self.pairs is not None, self.near))) != 1:
            raise ValueError("it needs exactly one of label, target, pairs and near")
        if self.near and (self.ignore or self.method not in ("auto", "plain")):
            raise ValueError(
                "near learns nothing and names its columns, so give no method or ignore"
            )
        return self

    @property
    def answers(self) -> tuple[str, ...]:
        """Its label or its targets."""
        return (self.label,) if self.label else self.target

    def located(self, locate: Callable[[Any], Any]) -> Self:
        return self if self.pairs is None else self.model_copy(update={"pairs": locate(self.pairs)})


def _named_aspects(value: Any) -> tuple[tuple[str, AspectSettings], ...]:
    """Take a dict by name, or a list of texts such as `kind=label:category`."""
    items = list(value.items()) if isinstance(value, Mapping) else value or ()
    aspects: dict[str, AspectSettings] = {}
    for item in items if isinstance(items, list | tuple) else [items]:
        sides = [side.strip() for side in item.split("=", 1)] if isinstance(item, str) else item
        if not isinstance(sides, list | tuple) or len(sides) != 2:
            raise ValueError(f"{_FORM}, and not {item!r}")
        name, keys = sides
        if not isinstance(name, str) or not _NAME.fullmatch(name):
            raise ValueError(f"{name!r} is no name; use up to 64 letters, digits, _ and -")
        if name.casefold() in map(str.casefold, aspects):  # Some disks ignore a folder's case.
            raise ValueError(f"{name!r} is named twice")
        if isinstance(keys, str):
            way, _, what = map(str.strip, keys.partition(":"))
            if way not in _WAYS or not what:
                raise ValueError(f"{_FORM}, and not '{name}={keys}'")
            keys = {way: what}
        if isinstance(keys, Mapping):
            keys = {str(key).replace("-", "_"): v for key, v in keys.items() if v is not None}
        aspects[name] = check(AspectSettings, keys, name)
    return tuple(aspects.items())


Aspects = Annotated[tuple[tuple[str, AspectSettings], ...], BeforeValidator(_named_aspects)]


def settings_of(
    build: BuildSettings, aspects: Aspects, key: Callable[[str], str]
) -> dict[str, BuildSettings]:
    """Each aspect's settings, as for an index of its own. Names with one `key` are one column."""
    _check_roles(build, aspects, key)
    answers = [column for _, aspect in aspects for column in aspect.answers]
    settings: dict[str, BuildSettings] = {}
    for name, aspect in aspects:
        values = _given(build, BuildSettings)
        if settings:  # The first aspect stores the kept columns for all.
            values.pop("keep", None)
        if aspect.target or aspect.near:
            values.pop("task", None)
        if not aspect.target:
            values.pop("within", None)
        if aspect.near or "method" in aspect.model_fields_set:  # It may lack that projection.
            values.pop("projection", None)
        values |= _given(aspect, BuildSettings) | ({"method": "plain"} if aspect.near else {})
        if values.get("task") in ("entities", "retrieval"):
            raise InputError(f"--aspect does not go with --task {values['task']}")

        own = {*map(key, (*aspect.answers, *aspect.near))}
        ignored = {
            key(c): c for c in (*build.ignore, *aspect.ignore, *answers) if key(c) not in own
        }
        values["ignore"] = tuple(ignored.values())
        for kind in values.keys() & {"category", "text"}:  # Each takes those that it reads.
            read = own if aspect.near else {*map(key, values[kind])} - ignored.keys()
            values[kind] = tuple(column for column in values[kind] if key(column) in read)
        settings[name] = check(BuildSettings, values, f"aspect {name}")
    return settings


def _given(settings: LearnSettings, group: type[BuildSettings]) -> dict[str, Any]:
    names = settings.model_fields_set & group.model_fields.keys()
    return {name: getattr(settings, name) for name in names}


def _check_roles(build: BuildSettings, aspects: Aspects, key: Callable[[str], str]) -> None:
    """Refuse a column that is given two roles, since each column is read once, in one way."""
    roles = {key(build.id): "the id"} if build.id else {}
    for name, aspect in aspects:
        if build.group and key(build.group) in map(key, aspect.near):
            raise InputError(f"Column {build.group!r} is the group, so it is no feature of {name}")
        role = "a label" if aspect.label else "a target" if aspect.target else "a feature"
        for column in (*aspect.answers, *aspect.near):
            if (other := roles.setdefault(key(column), role)) != role:
                raise InputError(
                    f"Column {column!r} is {other} already, so it cannot be {role} of the aspect "
                    f"{name}"
                )

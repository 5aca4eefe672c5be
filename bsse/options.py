"""The options of each command that runs as a job.

One class here gives a command its flags, its Python function its keywords and documentation, and
a job file its keys. To add an option, add a field.
"""

import inspect
from collections.abc import Callable
from typing import Annotated, Any, Self, TypeVar

from pydantic import BeforeValidator, model_validator
from pydantic.fields import FieldInfo

from bsse.aspect_settings import Aspects
from bsse.errors import InputError
from bsse.settings import (
    BuildSettings,
    LearnSettings,
    Names,
    ReadSettings,
    RunSettings,
    Strict,
    check,
    flag,
    option,
)

_LOCATION = object()
Location = Annotated[Any, _LOCATION]
"""A path, a URL or a catalog name. From Python, an input may also be a frame or an array."""

FORMS = "a path, URL or catalog name of a CSV, Parquet, .npy, Zarr or SQL table"
INDEX_HELP = "The index: a path, URL or catalog name."
META_HELP = "A table of ids, labels, targets or groups, a row for each row."
BY_HELP = "The aspect to go by, if the index has several."
RAW_HELP = "In CSV, put no apostrophe before text that looks like a formula."

_LEARNING = {*LearnSettings.model_fields} - {"seed"}
_LEARNING |= {"group", "category", "text", "source", "one_per", "must_agree"}
_NOT_WITH_ASPECTS = ("label", "target", "pairs", "link", "model", "one_per", "must_agree")
_NO_EXAMPLES_ADVICE = (
    ". With no examples yet, build with --method plain, answer the pairs that "
    "`bsse suggest INDEX -o round1.csv` lists, and build again with --pairs round1.csv"
)


class Located(Strict):
    """Options of which some say where data is."""

    @classmethod
    def locations(cls) -> list[str]:
        """The names of the options that are a `Location`."""
        return [name for name, field in cls.model_fields.items() if _LOCATION in field.metadata]

    def located(self, locate: Callable[[Any], Any]) -> Self:
        """These options, with `locate` applied to each location that was given."""
        given = {name: getattr(self, name) for name in self.locations()}
        return self.model_copy(
            update={name: locate(value) for name, value in given.items() if value is not None}
        )


class Options(RunSettings, Located):
    """What the options of every command that may run on Dask have in common."""


class BuildOptions(Options, BuildSettings):
    data: Location = option(..., "DATA", f"The rows: {FORMS}.")
    out: Location = option(..., "INDEX", "A new folder or URL, or an index to renew.")
    pairs: Location = option(None, "FILE", "Similar: listed as left, right[, similar] ids.")
    meta: Location = option(None, "FILE", META_HELP)
    link: Location = option(None, "FILE", "A second table, whose ids are the left of --pairs.")
    model: Location = option(None, "INDEX", "Encode with that index's model; learn nothing.")
    aspects: Aspects = option(
        (),
        "NAME=HOW:WHAT",
        "One of several notions of similar. HOW is label, target, pairs or near. Repeatable.",
        spelt="--aspect",
    )
    force: bool = flag("Build even if nothing has changed.")

    @property
    def has_targets(self) -> bool:
        return bool(self.target) or any(aspect.target for _, aspect in self.aspects)

    def located(self, locate: Callable[[Any], Any]) -> Self:
        aspects = tuple((name, aspect.located(locate)) for name, aspect in self.aspects)
        return super().located(locate).model_copy(update={"aspects": aspects})

    def check_examples(self) -> None:
        """Refuse a build that says what is similar in no way, or in several."""
        if self.aspects:
            self._check_aspects()
            return
        by_column = [self.label is not None, bool(self.target)]
        n_ways = sum(by_column) + (self.pairs is not None)
        if self.model is not None:
            learning = {*self.model_dump(include=_LEARNING, exclude_defaults=True)}
            learning |= {name for name in ("pairs", "link") if getattr(self, name) is not None}
            if learning or all(by_column):
                name = min(learning, default="target").replace("_", "-")
                raise InputError(f"--model learns nothing, so leave out --{name}")
            return
        for guard in ("max_drop", "min_roc_area"):
            if not n_ways and getattr(self, guard) is not None:
                raise InputError(f"{guard} needs examples to measure on: pairs, labels or targets")
        if n_ways > 1 or (not n_ways and self.method != "plain"):
            advice = "" if n_ways else _NO_EXAMPLES_ADVICE
            raise InputError(
                f"say what is similar with exactly one of --pairs, --label and --target{advice}"
            )
        if self.task == "retrieval" and (self.link is None or self.pairs is None):
            raise InputError("--task retrieval needs the queries as --link, and --pairs")
        if self.link is not None and (any(by_column) or self.group):
            raise InputError("--link learns from --pairs; leave out --label, --target and --group")

    def _check_aspects(self) -> None:
        for name in _NOT_WITH_ASPECTS:
            if not isinstance(value := getattr(self, name), tuple | None) or value:
                raise InputError(f"--aspect does not go with --{name.replace('_', '-')}")
        for guard in ("max_drop", "min_roc_area"):
            if getattr(self, guard) is not None and all(one.near for _, one in self.aspects):
                raise InputError(f"{guard} needs examples to measure on: pairs, labels or targets")


class AppendOptions(Options, ReadSettings):
    index: Location = option(..., "INDEX", INDEX_HELP)
    data: Location = option(..., "DATA", f"The rows: {FORMS}.")
    meta: Location = option(None, "FILE", META_HELP)
    new_files: bool = flag("Take only the files that the index has not seen.")
    replace: bool = flag("A row whose id is there replaces it.")
    sync: bool = flag("As --replace, and delete the rows that DATA lacks.")
    fail_on_drift: bool = flag("Publish nothing if the rows are unlike the build's.")

    @model_validator(mode="after")
    def _sync_reads_everything(self) -> Self:
        if self.sync and self.new_files:
            raise ValueError("--sync needs all the rows, so leave out --new-files")
        return self


class DeleteOptions(Options):
    index: Location = option(..., "INDEX", INDEX_HELP)
    ids: Location = option(..., "IDS", "A table with the index's id column, or with one column.")
    erase: bool = flag("Also remove every earlier version. This cannot be undone.")


class MatchingOptions(Options):
    """What `join`, `dedupe` and `link` have in common. Each reads an index that is open already."""

    out: Location = option(None, "FILE", "A .parquet or .csv file, or an SQL table.")
    raw: bool = flag(RAW_HELP)
    by: str | None = option(None, "NAME", BY_HELP)


class JoinOptions(MatchingOptions, ReadSettings):
    data: Location = option(None, "DATA", f"Other rows to match with the index: {FORMS}.")
    out: Location = option(None, "DIR", "A folder for Parquet files, a .csv file or an SQL table.")
    radius: float | None = option(None, "R", "The largest distance to return.", ge=0)
    prior: float | None = option(
        None, "P", "The share of all pairs that are similar; else as measured.", gt=0, lt=1
    )
    clusters: Location = option(None, "FILE", "Also write the connected groups of ids.")
    exact: bool = flag("Compare with every row, and miss nothing.")
    max_candidates: float = option(1e12, "N", "Refuse to compare more pairs than this.", gt=0)
    max_pairs: float = option(2e8, "N", "Refuse to write more pairs than this.", gt=0)


def _threshold(**bounds: Any) -> Any:
    return option(
        None, "P", "The probability from which rows match.", "the index's", le=1, **bounds
    )


def _listed(value: Any) -> Any:
    return [value] if isinstance(value, str) else value or ()


def _grouped(value: Any) -> Any:
    """A list of plain names is one group."""
    items = _listed(value)
    is_list = isinstance(items, list | tuple) and len(items) > 0
    return [items] if is_list and all(isinstance(n, str) and "," not in n for n in items) else items


class MergeOptions(Located):
    merged: Location = option(None, "FILE", "Also write one record for each cluster or entity.")
    together: Annotated[tuple[Names, ...], BeforeValidator(_grouped)] = option(
        (), "COLUMNS", "A merged record takes these from one row. Repeatable."
    )
    prefer: Annotated[tuple[str, ...], BeforeValidator(_listed)] = option(
        (), "RULE", 'Whose values to merge first: "updated desc" or source=crm,web. Repeatable.'
    )
    provenance: bool = flag("Give the id of the row that each merged value is from.")


_DECISIONS_HELP = "Ids left and right that must, or by `similar` must never, be together."


class ResolveOptions(Options):
    index: Location = option(..., "INDEX", INDEX_HELP)
    pairs: Location = option(None, "FILE", f"{_DECISIONS_HELP} They are stored.")
    threshold: float | None = _threshold(gt=0)
    full: bool = flag("Score and cluster every row, and not only what has changed.")


class EntitiesOptions(MergeOptions):
    out: Location = option(None, "FILE", "A .parquet or .csv file, or an SQL table.")
    changes: Location = option(None, "FILE", "Write each creation, merge, split and retirement.")
    since: str | int | None = option(None, "VERSION", "Only the changes after this version.")
    raw: bool = flag(RAW_HELP)


class DedupeOptions(MatchingOptions, MergeOptions):
    threshold: float | None = _threshold(gt=0)
    pairs: Location = option(None, "FILE", _DECISIONS_HELP)
    previous: Location = option(None, "FILE", "An earlier result, whose clusters keep their ids.")

    @staticmethod
    def among(options: dict[str, Any]) -> dict[str, Any]:
        """The options that were given for an index, which must not be those of a build."""
        given = {name: value for name, value in options.items() if value is not None}
        of_a_table = TableDedupeOptions.model_fields.keys() - DedupeOptions.model_fields.keys()
        for name in sorted(given.keys() & of_a_table):
            raise InputError(
                f"--{name.replace('_', '-')} is for a table; an index got it from `bsse build`"
            )
        return given


class TableDedupeOptions(DedupeOptions, BuildSettings):
    """`dedupe` of a table, which is a build and a `dedupe` of its index in one job."""

    data: Location = option(..., "DATA", f"An index, or the rows themselves: {FORMS}.")
    meta: Location = option(None, "FILE", META_HELP)

    def for_build(self, with_pairs: bool) -> BuildOptions:
        """The same for the build. Its rows are entities, and need no examples."""
        if self.by is not None:
            raise InputError("--by names an aspect of an index, and this is a table")
        given = self.model_fields_set & BuildOptions.model_fields.keys()
        given -= set() if with_pairs and not (self.label or self.target) else {"pairs"}
        has_examples = self.label or self.target or with_pairs
        defaults = {} if self.target else {"task": "entities"}
        defaults |= {} if has_examples else {"method": "plain"}
        return check(BuildOptions, defaults | {name: getattr(self, name) for name in given})


class LinkOptions(MatchingOptions, ReadSettings):
    data: Location = option(..., "DATA", f"The rows to match with the index: {FORMS}.")
    threshold: float | None = _threshold(ge=0)
    one_to_one: bool = flag("Give each row of either table at most one partner.")


def in_help_order(options: type[Located]) -> dict[str, FieldInfo]:
    """A command's locations first, and last the options on how to use the machine."""
    locations = options.locations()

    def rank(name: str) -> int:
        return 0 if name in locations else 2 if name in RunSettings.model_fields else 1

    return {name: options.model_fields[name] for name in sorted(options.model_fields, key=rank)}


def help_text(field: FieldInfo) -> str:
    """An option's help, with its default where that says something."""
    assert isinstance(field.json_schema_extra, dict)
    default = field.json_schema_extra["shown"]
    has_value = not (field.is_required() or isinstance(field.default, bool | tuple | None))
    if has_value and not default:
        default = f"{field.default:g}" if isinstance(field.default, float) else field.default
    return f"{field.description}  [default: {default}]" if default else str(field.description)


Function = TypeVar("Function", bound=Callable[..., Any])


def takes(options: type[Located]) -> Callable[[Function], Function]:
    """Show `options` in place of a function's `**options`, in its signature and its docstring."""

    def document(function: Function) -> Function:
        signature = inspect.signature(function)
        *named, _ = signature.parameters.values()
        fields = in_help_order(options)
        keywords = [
            inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY, default=field.default)
            for name, field in fields.items()
            if name not in signature.parameters
        ]
        vars(function)["__signature__"] = signature.replace(parameters=[*named, *keywords])
        lines = [f"{name} : {help_text(field)}" for name, field in fields.items()]
        introduction = inspect.cleandoc(function.__doc__ or "")
        function.__doc__ = "\n".join([introduction, "", "Options", "-------", *lines])
        return function

    return document

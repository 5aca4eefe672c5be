"""Arguments and options that several commands share, and commands' options from `bsse.options`."""

from collections.abc import Callable, Sequence
from inspect import Parameter, Signature, signature
from typing import Annotated, Any, Literal, TypeVar, get_args

from pydantic.fields import FieldInfo
from typer import Argument, Option

from bsse.options import (
    BY_HELP,
    FORMS,
    INDEX_HELP,
    META_HELP,
    RAW_HELP,
    Located,
    MatchingOptions,
    help_text,
    in_help_order,
)
from bsse.settings import ReadSettings


def data_argument(what: str) -> Any:
    return Argument(help=f"{what}: {FORMS}.", show_default=False)


IndexPath = Annotated[str, Argument(help=INDEX_HELP)]
Meta = Annotated[str | None, Option(metavar="FILE", help=META_HELP)]
Decimal = Annotated[
    Literal[".", ","] | None, Option(help=ReadSettings.model_fields["decimal"].description)
]
Map = Annotated[
    list[str] | None,
    Option(metavar="OURS=THEIRS", help=ReadSettings.model_fields["map"].description),
]
Output = Annotated[
    str | None,
    Option(
        "-o",
        "--output",
        metavar="FILE",
        help="A .parquet or .csv file, or an SQL table; else standard output.",
    ),
]
Raw = Annotated[bool, Option("--raw", help=RAW_HELP)]
At = Annotated[
    str | None, Option(metavar="VERSION", help="A version's name or number; else the current one.")
]
By = Annotated[str | None, Option(metavar="NAME", help=BY_HELP)]
Json = Annotated[bool, Option("--json", help="Print JSON.")]

Command = TypeVar("Command", bound=Callable[..., None])


def with_options(
    options: type[Located], arguments: Sequence[str] = ()
) -> Callable[[Command], Command]:
    """Show Typer these `options` in place of a command's `**options`.

    Those named in `arguments` are positional. An option that is not typed arrives as None.
    """
    fields, writes_a_result = in_help_order(options), issubclass(options, MatchingOptions)
    if writes_a_result:
        del fields["keep_versions"]

    def declare(command: Command) -> Command:
        *named, _ = signature(command).parameters.values()
        parameters = [parameter.replace(kind=Parameter.KEYWORD_ONLY) for parameter in named]
        for name in arguments:
            parameters.append(_parameter(name, fields[name], Argument, fields[name].is_required()))
        for name, field in fields.items():
            if name == "out" and not field.is_required():
                parameters.append(
                    _parameter(name, field, Option, writes_a_result, "-o", "--output")
                )
            elif name not in arguments:
                parameters.append(_parameter(name, field, Option, field.is_required()))
        vars(command)["__signature__"] = Signature(parameters)
        return command

    return declare


def _parameter(
    name: str, field: FieldInfo, declare: Callable[..., Any], required: bool, *flags: str
) -> Parameter:
    assert isinstance(field.json_schema_extra, dict)
    # Anything that is not plainly a number or a flag arrives as text, for the options to check.
    types = set(get_args(field.annotation) or [field.annotation]) - {type(None)}
    kind: Any = next((kind for kind in (bool, int, float) if types == {kind}), str)
    if str(field.description).endswith("Repeatable."):
        kind = list[str]
    if kind is bool and field.default is False:
        flags = (f"--{name.replace('_', '-')}",)  # It needs no --no- form.
    if spelt := field.json_schema_extra["spelt"]:
        flags = (str(spelt),)
    metavar = None if declare is Argument else field.json_schema_extra["metavar"] or None
    declared = declare(*flags, metavar=metavar, help=help_text(field), show_default=False)
    annotation = Annotated[kind if required else kind | None, declared]  # type: ignore[valid-type]
    default = Parameter.empty if required else None
    return Parameter(name, Parameter.KEYWORD_ONLY, default=default, annotation=annotation)


def given(**options: Any) -> dict[str, Any]:
    """The options that were typed, so that every default is set in one place."""
    return {name: value for name, value in options.items() if value is not None}

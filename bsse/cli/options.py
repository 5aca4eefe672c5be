"""Arguments and options that several commands share."""

from inspect import Signature, signature
from typing import Annotated, Any, Literal

from typer import Argument, Option

_FORMS = "a path, URL or catalog name of a CSV, Parquet, .npy or Zarr"


def data_argument(what: str) -> Any:
    return Argument(help=f"{what}: {_FORMS}.", show_default=False)


IndexPath = Annotated[str, Argument(help="The index: a path, URL or catalog name.")]
Data = Annotated[str, data_argument("The rows")]
Queries = Annotated[str, data_argument("The rows to ask about")]
Meta = Annotated[
    str | None,
    Option(metavar="FILE", help="A table of ids, labels, targets or groups, a row for each row."),
]
Decimal = Annotated[
    Literal[".", ","] | None, Option(help="The decimal mark, where a CSV file is ambiguous.")
]
Output = Annotated[
    str | None,
    Option("-o", "--output", metavar="FILE", help="A .parquet or .csv file; else standard output."),
]
Raw = Annotated[
    bool, Option("--raw", help="In CSV, put no apostrophe before text that looks like a formula.")
]
At = Annotated[
    str | None, Option(metavar="VERSION", help="A version's name or number; else the current one.")
]
Json = Annotated[bool, Option("--json", help="Print JSON.")]
KeepVersions = Annotated[
    int | None, Option(metavar="N", help="Versions to keep, at least 2.  [default: 5]")
]


def _cluster_options(
    workers: Annotated[
        int | None, Option(metavar="N", help="Local worker processes.  [default: the cores]")
    ] = None,
    worker_memory: Annotated[
        str | None,
        Option(metavar="SIZE", help="The memory limit of each local worker, such as 2GB."),
    ] = None,
    scheduler: Annotated[
        str | None,
        Option(metavar="ADDRESS", help="An existing Dask cluster, in place of local workers."),
    ] = None,
    wait: Annotated[
        float | None,
        Option(metavar="SECONDS", help="How long to wait if no worker is there.  [default: 300]"),
    ] = None,
    dashboard: Annotated[
        bool,
        Option("--dashboard", help="Serve Dask's dashboard on loopback, and print its address."),
    ] = False,
) -> None: ...


def on_a_cluster(command: Any) -> Any:
    """Show Typer those options in place of the command's `**cluster`."""
    *own, _ = signature(command).parameters.values()
    command.__signature__ = Signature([*own, *signature(_cluster_options).parameters.values()])
    return command


def given(**options: Any) -> dict[str, Any]:
    """The options that were typed, so that every default is set in one place: the settings."""
    options |= options.pop("cluster", {})
    return {name: value for name, value in options.items() if value is not None}

"""Arguments and options that several commands share."""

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
Workers = Annotated[
    int | None, Option(metavar="N", help="Local worker processes.  [default: the cores]")
]
Scheduler = Annotated[
    str | None,
    Option(metavar="ADDRESS", help="An existing Dask cluster, in place of local workers."),
]
WorkerMemory = Annotated[
    str | None, Option(metavar="SIZE", help="The memory limit of each local worker, such as 2GB.")
]
Wait = Annotated[
    float | None,
    Option(metavar="SECONDS", help="How long to wait if no worker is there.  [default: 300]"),
]
Dashboard = Annotated[
    bool, Option("--dashboard", help="Serve Dask's dashboard on loopback, and print its address.")
]
KeepVersions = Annotated[
    int | None, Option(metavar="N", help="Versions to keep, at least 2.  [default: 5]")
]


def given(**options: Any) -> dict[str, Any]:
    """The options that were typed, so that every default is set in one place: the settings."""
    return {name: value for name, value in options.items() if value is not None}

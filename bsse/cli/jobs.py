"""The commands that run as jobs, on Dask if they need it. `bsse.options` declares their options."""

from typing import Any

import bsse
from bsse.cli.maintenance import print_summary
from bsse.cli.options import At, IndexPath, with_options
from bsse.options import (
    AppendOptions,
    BuildOptions,
    DedupeOptions,
    DeleteOptions,
    JoinOptions,
    LinkOptions,
    TableDedupeOptions,
)


@with_options(BuildOptions, arguments=["data"])
def build(**options: Any) -> None:
    """Learn a code, encode every row and publish an index.

    Say what is similar with exactly one of --pairs, --label and --target. With --method plain
    nothing is learned, and none is needed.

    Example: bsse build products.csv --out out/products --id sku --label kind
    """
    print_summary(bsse.build(**options).version)


@with_options(AppendOptions, arguments=["index", "data"])
def append(**options: Any) -> None:
    """Add rows under the published model, as a new version.

    Example: bsse append out/products arrivals.csv
    """
    print_summary(bsse.append(**options).version)


@with_options(DeleteOptions, arguments=["index", "ids"])
def delete(**options: Any) -> None:
    """Remove rows, as a new version.

    Example: bsse delete out/products withdrawn.csv
    """
    print_summary(bsse.delete(**options).version)


@with_options(JoinOptions, arguments=["data"])
def join(index: IndexPath, at: At = None, **options: Any) -> None:
    """Write all similar pairs inside the index, or between DATA and it.

    Example: bsse join out/products -o out/pairs --clusters out/duplicates.parquet
    """
    print(bsse.open_index(index, at).join(**options))


@with_options(TableDedupeOptions, arguments=["data"])
def dedupe(at: At = None, **options: Any) -> None:
    """Give each row of a table, or of an index, a cluster.

    A table needs no examples, and takes the options of `build`. No index of it is kept.

    Example: bsse dedupe customers.csv -o clusters.csv --id id --merged merged.csv
    """
    from bsse.index import is_index

    if at is None and not is_index(options["data"]):
        print(bsse.dedupe(**options))
    else:
        print(bsse.open_index(options.pop("data"), at).dedupe(**DedupeOptions.among(options)))


@with_options(LinkOptions, arguments=["data"])
def link(index: IndexPath, at: At = None, **options: Any) -> None:
    """Match the rows of another table with the index's.

    Example: bsse link out/catalogue offers.csv -o links.csv --one-to-one
    """
    print(bsse.open_index(index, at).link(**options))

"""The commands that run as jobs, on Dask if they need it. `bsse.options` declares their options."""

from typing import Any

import bsse
from bsse.cli.maintenance import print_summary
from bsse.cli.options import At, IndexPath, with_options
from bsse.cli.output import write_table
from bsse.options import (
    AppendOptions,
    BuildOptions,
    DedupeOptions,
    DeleteOptions,
    EntitiesOptions,
    JoinOptions,
    LinkOptions,
    ResolveOptions,
    TableDedupeOptions,
)


@with_options(BuildOptions, arguments=["data"])
def build(**options: Any) -> None:
    """Learn a code, encode every row and publish an index.

    Say what is similar with exactly one of --pairs, --label and --target, or in several ways
    with --aspect. With --method plain nothing is learned, and none is needed.

    Example: bsse build products.csv --out out/products --id sku --label kind
    """
    print_summary(bsse.build(**options).version)


@with_options(AppendOptions, arguments=["index", "data"])
def append(**options: Any) -> None:
    """Add rows under the published model, as a new version.

    Example: bsse append out/products arrivals.csv
    """
    print_summary(bsse.append(**options).version, only_changes=True)


@with_options(DeleteOptions, arguments=["index", "ids"])
def delete(**options: Any) -> None:
    """Remove rows, as a new version.

    Example: bsse delete out/products withdrawn.csv
    """
    print_summary(bsse.delete(**options).version, only_changes=True)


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


@with_options(ResolveOptions, arguments=["index"])
def resolve(**options: Any) -> None:
    """Store every row's entity, as a new version. Only what has changed is clustered again.

    Example: bsse resolve out/customers --pairs decisions.csv
    """
    print_summary(bsse.resolve(**options).version, only_changes=True)


@with_options(EntitiesOptions)
def entities(index: IndexPath, at: At = None, **options: Any) -> None:
    """Give the stored entities, their merged records or their changes.

    Example: bsse entities out/customers -o entities.csv --changes changes.csv
    """
    from bsse.index import checked
    from bsse.linkage.entities.export import run_entities

    opened = bsse.open_index(index, at)
    if options["out"] or options["merged"] or options["changes"]:
        print(run_entities(opened.version, checked(EntitiesOptions, **options)))
    else:
        write_table(opened.entities(**options), None, bool(options["raw"]))

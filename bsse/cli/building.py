"""The commands that write an index directly on Dask."""

from typing import Annotated, Any

from typer import Argument, Option

import bsse
from bsse.cli import options as shared
from bsse.cli.keeping import print_summary
from bsse.settings import BuildSettings


def _setting(name: str, metavar: str, text: str) -> Any:
    default = BuildSettings.model_fields[name].default
    shown = "" if default in (None, ()) else f"  [default: {default}]"
    return Option(metavar=metavar, help=text + shown)


@shared.on_a_cluster
def build(
    data: shared.Data,
    out: Annotated[str, Option(metavar="INDEX", help="A new folder or URL, or an index to renew.")],
    pairs: Annotated[
        str | None, Option(metavar="FILE", help="Similar: listed as left, right[, similar] ids.")
    ] = None,
    label: Annotated[str | None, _setting("label", "COLUMN", "Similar: the same label.")] = None,
    target: Annotated[str | None, _setting("target", "COLUMNS", "Similar: near values.")] = None,
    within: Annotated[float | None, _setting("within", "D", "How near, for --target.")] = None,
    id: Annotated[str | None, _setting("id", "COLUMN", "Unique ids; else row numbers.")] = None,
    meta: shared.Meta = None,
    group: Annotated[
        str | None, _setting("group", "COLUMN", "Keep each group on one side of the validation.")
    ] = None,
    ignore: Annotated[str | None, _setting("ignore", "COLUMNS", "Not features.")] = None,
    category: Annotated[
        str | None, _setting("category", "COLUMNS", "Categories, even if they look like numbers.")
    ] = None,
    text: Annotated[
        str | None, _setting("text", "COLUMNS", "Text, even if they look like something else.")
    ] = None,
    keep: Annotated[
        str | None, _setting("keep", "COLUMNS", "Store them for search's --where and --show.")
    ] = None,
    model: Annotated[
        str | None, Option(metavar="INDEX", help="Encode with that index's model; learn nothing.")
    ] = None,
    link: Annotated[
        str | None,
        Option(metavar="FILE", help="A second table, whose ids are the left of --pairs."),
    ] = None,
    decimal: shared.Decimal = None,
    bits: Annotated[
        str | None,
        Option(metavar="N", help="1 to 4096, or auto.  [default: 128; 1024 for records with text]"),
    ] = None,
    method: Annotated[
        str | None, _setting("method", "NAME", "auto, plain, whitened, joint, boostpro or psh.")
    ] = None,
    projection: Annotated[
        str | None, _setting("projection", "NAME", "auto, axis, linear, polynomial or neural.")
    ] = None,
    scaling: Annotated[
        str | None, _setting("scaling", "NAME", "auto, standard, shared or quantile.")
    ] = None,
    keep_geometry: Annotated[
        float | None,
        _setting("keep_geometry", "W", "How much a joint code keeps of what labels do not say."),
    ] = None,
    candidates: Annotated[
        int | None, _setting("candidates", "N", "Projections tried in a boosting round.")
    ] = None,
    shrinkage: Annotated[
        float | None, _setting("shrinkage", "S", "Scales each boosted bit's weight.")
    ] = None,
    rebalance: Annotated[
        bool, Option(help="Give similar and dissimilar pairs equal weight each boosting round.")
    ] = True,
    random_pairs: Annotated[
        bool, Option(help="Boost random pairs beside the unlabelled rows.")
    ] = True,
    recall: Annotated[
        float | None, _setting("recall", "P", "Share of the 10 nearest that buckets must find.")
    ] = None,
    tables: Annotated[int | None, _setting("tables", "N", "Bucket tables; else tuned.")] = None,
    key_bits: Annotated[int | None, _setting("key_bits", "N", "Bits a key; else tuned.")] = None,
    shards: Annotated[int | None, _setting("shards", "N", "Bucket shards; else tuned.")] = None,
    min_roc_area: Annotated[
        float | None, _setting("min_roc_area", "A", "Publish nothing under this held-out quality.")
    ] = None,
    max_drop: Annotated[
        float | None, _setting("max_drop", "D", "Publish nothing that scores this much worse.")
    ] = None,
    keep_features: Annotated[
        bool | None,
        Option(help="Store the features, for evaluate's plain distance.  [default: up to 256 MiB]"),
    ] = None,
    seed: Annotated[int | None, _setting("seed", "N", "One seed gives one code.")] = None,
    force: Annotated[bool, Option("--force", help="Build even if nothing has changed.")] = False,
    keep_versions: shared.KeepVersions = None,
    **cluster: Any,
) -> None:
    """Learn a code, encode every row and publish an index.

    Say what is similar with exactly one of --pairs, --label and --target. With --method plain
    nothing is learned, and none is needed.

    Example: bsse build products.csv --out out/products --id sku --label kind
    """
    options = shared.given(**locals())
    print_summary(bsse.build(**options).version)


@shared.on_a_cluster
def append(
    index: shared.IndexPath,
    data: shared.Data,
    meta: shared.Meta = None,
    decimal: shared.Decimal = None,
    new_files: Annotated[
        bool, Option("--new-files", help="Take only the files that the index has not seen.")
    ] = False,
    replace: Annotated[
        bool, Option("--replace", help="A row whose id is there replaces it.")
    ] = False,
    sync: Annotated[
        bool, Option("--sync", help="As --replace, and delete the rows that DATA lacks.")
    ] = False,
    fail_on_drift: Annotated[
        bool, Option("--fail-on-drift", help="Publish nothing if the rows are unlike the build's.")
    ] = False,
    keep_versions: shared.KeepVersions = None,
    **cluster: Any,
) -> None:
    """Add rows under the published model, as a new version.

    Example: bsse append out/products arrivals.csv
    """
    options = shared.given(**locals())
    print_summary(bsse.append(**options).version)


@shared.on_a_cluster
def delete(
    index: shared.IndexPath,
    ids: Annotated[str, Argument(help="A table with the index's id column, or with one column.")],
    erase: Annotated[
        bool, Option("--erase", help="Also remove every earlier version. This cannot be undone.")
    ] = False,
    keep_versions: shared.KeepVersions = None,
    **cluster: Any,
) -> None:
    """Remove rows, as a new version.

    Example: bsse delete out/products withdrawn.csv
    """
    options = shared.given(**locals())
    print_summary(bsse.delete(**options).version)

"""The questions that a published index answers in the calling process."""

import logging
from collections.abc import Iterator
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from bsse.data.catalog import locate
from bsse.data.inputs import Input
from bsse.data.pairs import PairRows
from bsse.data.queries import Rows, read_queries, read_tests
from bsse.data.schema import Decimal
from bsse.errors import InputError
from bsse.kernels.hamming import as_words, paired_distances
from bsse.kernels.keys import make_keys
from bsse.model.calibration import no_probability
from bsse.report.summary import Findings, scores
from bsse.search.cells import CellSearch, ranks
from bsse.search.predictor import Predictor
from bsse.search.scan import check_count
from bsse.storage.codes import code_column
from bsse.storage.versions import REPORT, Version

if TYPE_CHECKING:
    from bsse.matching.judging import Judge

MAX_RESULTS = 100_000_000
"""The most rows that one search may return: queries times k, or all the matches in a radius."""

logger = logging.getLogger("bsse")


class IndexReader:
    """Rows come as a file, a folder, a catalog name, an array, or a pandas, Polars or Arrow table.

    Their ids are the index's id column where they have it, and otherwise their row numbers.
    `decimal` is the decimal mark of a CSV file, where that is ambiguous.
    """

    def __init__(self, version: Version) -> None:
        self.version = version

    def __repr__(self) -> str:
        about = self.version.manifest
        return f"<Index of {about.rows:,} rows and {about.bits} bits at {self.version.folder.url}>"

    def search(
        self,
        queries: Any,
        k: int = 10,
        radius: float | None = None,
        exact: bool = False,
        *,
        decimal: Decimal | None = None,
    ) -> pa.Table:
        """`query_id`, `rank`, `id` and `distance` of each query's `k` nearest rows.

        A `radius` takes the place of `k`, and is always answered exactly.
        """
        check_count("k", k)
        ids, codes, _ = self._read_codes(queries, decimal)
        if radius is not None:
            found = self.cells.within(codes, radius, MAX_RESULTS)
        elif len(codes) * min(k, self.version.manifest.rows) <= MAX_RESULTS:
            found = self.cells.nearest(codes, k, exact)
        else:
            raise InputError(
                f"k = {k:,} for {len(codes):,} queries is more than {MAX_RESULTS:,} results; "
                "lower k, or ask in batches"
            )
        numbers = found["query"].to_numpy()
        columns = [ids.take(numbers), ranks(numbers), found["id"], found["distance"]]
        return pa.table(columns, ["query_id", "rank", "id", "distance"])

    def judge(
        self, left: Any, right: Any, prior: float | None = None, *, decimal: Decimal | None = None
    ) -> pa.Table:
        """`left_id`, `right_id`, `distance`, `probability` and `similar`, row against row.

        A matcher gives the probability for a candidate, and `similar` from its threshold on.
        Otherwise the probability assumes that half of such pairs are similar, and `similar` is
        whether the distance is within the calibrated radius. `prior` is another share to assume;
        the table's metadata says which was. Both are null if there is nothing to go by.
        """
        assessment, matching = self.version.assessment, self.version.matching
        if prior is not None and not 0 < prior < 1:
            raise InputError(f"prior is a share, above 0 and below 1, not {prior}")
        left_ids, left_codes, left_values = self._read_codes(left, decimal)
        right_ids, right_codes, right_values = self._read_codes(right, decimal)
        if len(left_ids) != len(right_ids):
            raise InputError(
                f"judge needs as many rows on each side, but the left has {len(left_ids):,} "
                f"and the right has {len(right_ids):,}"
            )
        weights = self.version.embedding.weights
        distances = paired_distances(as_words(left_codes), as_words(right_codes), weights)
        probability, similar = no_probability(distances), pa.nulls(len(distances), pa.bool_())
        share = prior or (matching.prior if matching else 0.5)
        if matching and len(distances):
            codes, values = (
                np.vstack([left_codes, right_codes]),
                pa.concat_tables(left_values + right_values),
            )
            probability = self._judge.probabilities(codes, values, prior)
            similar = probability >= matching.threshold
        elif assessment:
            probability = assessment.calibration.probability(distances, share)
            similar = distances <= assessment.calibration.radius
            logger.info(
                "probabilities assume that %g%% of such pairs are similar (--prior)", 100 * share
            )
        columns = {
            "left_id": left_ids,
            "right_id": right_ids,
            "distance": distances,
            "probability": probability,
            "similar": similar,
        }
        return pa.table(columns, metadata={"prior": str(share)})

    def explain(self, left_id: int | str, right_id: int | str) -> pa.Table:
        """Two stored rows by `column`, `left` and `right`, with what each column `adds`.

        The table's metadata has the `unit` of that (a matcher's log odds, or else the code's
        distance), the `distance` and any `probability`.
        """
        from bsse.matching.explaining import explain

        return explain(self._judge, left_id, right_id)

    def predict(self, queries: Any, *, decimal: Decimal | None = None) -> pa.Table:
        """`query_id`, and the label or each target, from the nearest labelled rows."""
        predictor = self._predictor
        return pa.concat_tables(
            predictor.predict(features).add_column(0, "query_id", known["id"])
            for features, known, _ in self._batches(queries, decimal)
        )

    def encode(self, data: Any, *, decimal: Decimal | None = None) -> pa.Table:
        """`id`, `code`, and `buckets`: the key in each table."""
        layout, tables = self.version.manifest.tables, []
        for features, known, _ in self._batches(data, decimal):
            codes = self.version.embedding.encode(features)
            words = as_words(codes)
            keys = np.column_stack([make_keys(words, bits) for bits in layout.keys])
            starts = np.arange(len(codes) + 1) * layout.tables
            buckets = pa.ListArray.from_arrays(starts, keys.ravel())
            code = code_column(codes).cast(pa.binary())
            tables.append(pa.table({"id": known["id"], "code": code, "buckets": buckets}))
        return pa.concat_tables(tables)

    def evaluate(
        self, data: Any, pairs: Any = None, *, meta: Any = None, decimal: Decimal | None = None
    ) -> dict[str, Any]:
        """How well the index serves test rows, each figure beside `plain_...` for no learning.

        The truth is their label or target columns, in `data` or `meta`; or `pairs`, in which
        `left` holds their ids and `right` the index's.
        """
        from bsse.learning.evaluation import evaluate_answers, evaluate_pairs

        version, schema = self.version, self.version.schema
        if pairs is None and version.neighbourhood is None:
            raise InputError(
                "this index has no label or target to test; give --pairs, with the test rows' ids "
                "as left and the index's as right"
            )
        tests = read_tests(locate(data), schema, locate(meta), decimal, version.sketcher)
        known = tests.known
        if schema.id_column and known["id"].type == pa.type_for_alias(schema.id_type):
            _warn_of_indexed(known["id"], version)
        if version.features is None and not schema.records:
            logger.warning(
                "the index keeps no features for the plain distance; see --keep-features"
            )
        if pairs is None:
            return evaluate_answers(version, self._predictor, tests)
        table = PairRows(Input(locate(pairs), "the pairs")).read()
        listed = table.links(known["id"], version.store.ids, schema.id_type)
        for warning in listed.warnings:
            logger.warning("%s", warning)
        return evaluate_pairs(version, tests, listed)

    def info(self) -> dict[str, Any]:
        """What `bsse info --json` prints."""
        about = self.version.manifest
        layout, folder = about.tables, self.version.folder
        return {
            **about.model_dump(include={"version", "format", "created", "rows", "bits"}),
            "weights": self.version.embedding.weights.tolist(),
            **scores(Findings.of(self.version)),
            "features": about.feature_names,
            "settings": about.settings,
            "tables": layout.tables,
            "key_bits": layout.key_bits,
            **layout.model_dump(include={"keys", "shards", "target_recall", "recall", "touched"}),
            "search_recall": layout.cells.recall,
            "search_touched": layout.cells.touched,
            "buckets": (folder / "buckets").url,
            "row_files": (folder / "rows").url,
            "codes": (folder / "codes.zarr").url,
            "report": (folder / REPORT).url,
        }

    @cached_property
    def cells(self) -> CellSearch:
        """The search by codes, for callers who have encoded their rows already."""
        version = self.version
        return CellSearch(version.folder, version.manifest.tables, version.embedding.weights)

    @cached_property
    def _predictor(self) -> Predictor:
        return Predictor(self.version)

    @cached_property
    def _judge(self) -> "Judge":
        from bsse.matching.judging import Judge  # A search needs none of its libraries.

        return Judge(self.version, self.cells)

    def _batches(self, data: Any, decimal: Decimal | None) -> Iterator[Rows]:
        """No rows give one empty batch, so that results keep their types."""
        schema, rows = self.version.schema, None
        for rows in read_queries(
            locate(data), schema, decimal=decimal, sketcher=self.version.sketcher
        ):
            yield rows
        if rows is None:
            no_ids = pa.table({"id": pa.array([], schema.id_type)})
            yield Rows(np.empty((0, schema.width), schema.dtype), no_ids)

    def _read_codes(
        self, data: Any, decimal: Decimal | None
    ) -> tuple[pa.ChunkedArray, np.ndarray, list[pa.Table | None]]:
        """Ids, codes, and each batch's values."""
        encode = self.version.embedding.encode
        parts = [
            (known, encode(features), own) for features, known, own in self._batches(data, decimal)
        ]
        known, codes, values = zip(*parts, strict=True)
        return pa.concat_tables(known)["id"], np.concatenate(codes), list(values)


def _warn_of_indexed(ids: pa.ChunkedArray, version: Version) -> None:
    wanted = ids.combine_chunks()
    if count := sum(pc.is_in(own, wanted).true_count for own in version.store.ids()):
        logger.warning(
            "%s test row(s) have an id that is in the index; a row that finds itself flatters",
            f"{count:,}",
        )

"""The questions that a published index answers in the calling process."""

import logging
from collections.abc import Iterator
from functools import cached_property
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from bsse.data.catalog import locate
from bsse.data.inputs import Input
from bsse.data.pairs import PairRows
from bsse.data.queries import read_queries, read_tests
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
        ids, codes = self._read_codes(queries, decimal)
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

        The probability assumes that a share `prior` of such pairs is similar; the table's metadata
        says which. `similar` is whether the distance is within the calibrated radius. Both are null
        if the index had no examples.
        """
        assessment = self.version.assessment
        prior = 0.5 if prior is None else prior
        if not 0 < prior < 1:
            raise InputError(f"prior is a share, above 0 and below 1, not {prior}")
        left_ids, left_codes = self._read_codes(left, decimal)
        right_ids, right_codes = self._read_codes(right, decimal)
        if len(left_ids) != len(right_ids):
            raise InputError(
                f"judge needs as many rows on each side, but the left has {len(left_ids):,} "
                f"and the right has {len(right_ids):,}"
            )
        weights = self.version.embedding.weights
        distances = paired_distances(as_words(left_codes), as_words(right_codes), weights)
        probability, similar = no_probability(distances), pa.nulls(len(distances), pa.bool_())
        if assessment:
            probability = assessment.calibration.probability(distances, prior)
            similar = distances <= assessment.calibration.radius
            logger.info(
                "probabilities assume that %g%% of such pairs are similar (--prior)", 100 * prior
            )
        columns = {
            "left_id": left_ids,
            "right_id": right_ids,
            "distance": distances,
            "probability": probability,
            "similar": similar,
        }
        return pa.table(columns, metadata={"prior": str(prior)})

    def predict(self, queries: Any, *, decimal: Decimal | None = None) -> pa.Table:
        """`query_id`, and the label or each target, from the nearest labelled rows."""
        predictor = self._predictor
        return pa.concat_tables(
            predictor.predict(features).add_column(0, "query_id", ids)
            for ids, features in self._batches(queries, decimal)
        )

    def encode(self, data: Any, *, decimal: Decimal | None = None) -> pa.Table:
        """`id`, `code`, and `buckets`: the key in each table."""
        layout, tables = self.version.manifest.tables, []
        for ids, features in self._batches(data, decimal):
            codes = self.version.embedding.encode(features)
            words = as_words(codes)
            keys = np.column_stack([make_keys(words, bits) for bits in layout.keys])
            starts = np.arange(len(codes) + 1) * layout.tables
            buckets = pa.ListArray.from_arrays(starts, keys.ravel())
            code = code_column(codes).cast(pa.binary())
            tables.append(pa.table({"id": ids, "code": code, "buckets": buckets}))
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
        features, known = read_tests(locate(data), schema, locate(meta), decimal)
        if schema.id_column and known["id"].type == pa.type_for_alias(schema.id_type):
            _warn_of_indexed(known["id"], version)
        if version.features is None:
            logger.warning(
                "the index keeps no features for the plain distance; see --keep-features"
            )
        if pairs is None:
            return evaluate_answers(version, self._predictor, features, known.drop_columns("id"))
        table = PairRows(Input(locate(pairs), "the pairs")).read()
        listed = table.links(known["id"], version.store.ids, schema.id_type)
        for warning in listed.warnings:
            logger.warning("%s", warning)
        return evaluate_pairs(version, features, listed)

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

    def _batches(
        self, data: Any, decimal: Decimal | None
    ) -> Iterator[tuple[pa.ChunkedArray, np.ndarray]]:
        """Ids and features. No rows give one empty batch, so that results keep their types."""
        schema = self.version.schema
        known = None
        for features, known in read_queries(locate(data), schema, decimal=decimal):
            yield known["id"], features
        if known is None:
            yield pa.chunked_array([[]], schema.id_type), np.empty((0, schema.width), schema.dtype)

    def _read_codes(self, data: Any, decimal: Decimal | None) -> tuple[pa.ChunkedArray, np.ndarray]:
        chunks, codes = [], []
        for ids, features in self._batches(data, decimal):
            chunks += ids.chunks
            codes.append(self.version.embedding.encode(features))
        return pa.chunked_array(chunks, ids.type), np.concatenate(codes)


def _warn_of_indexed(ids: pa.ChunkedArray, version: Version) -> None:
    wanted = ids.combine_chunks()
    if count := sum(pc.is_in(own, wanted).true_count for own in version.store.ids()):
        logger.warning(
            "%s test row(s) have an id that is in the index; a row that finds itself flatters",
            f"{count:,}",
        )

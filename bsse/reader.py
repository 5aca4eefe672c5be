"""The questions that a published index answers in the calling process."""

import logging
from collections.abc import Sequence
from contextlib import nullcontext
from functools import cached_property, lru_cache, partial
from html import escape
from numbers import Real
from threading import RLock
from typing import TYPE_CHECKING, Any, NamedTuple, TypeVar

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from bsse.errors import InputError
from bsse.ingest.pairs import PairRows
from bsse.ingest.queries import Warn, read_tests, text_as_row
from bsse.io.catalog import locate
from bsse.io.inputs import Input
from bsse.kernels.hamming import as_words
from bsse.kernels.keys import make_keys
from bsse.kernels.predicates import NO_KEY
from bsse.query_reader import QueryReader, read_for_aspects, rereadable
from bsse.report.summary import Findings, describe_versions, scores, summary
from bsse.schema.definition import Decimal
from bsse.search.cells import CellSearch
from bsse.search.loaded import as_array, as_table
from bsse.search.mix_weights import Mix
from bsse.search.predictor import Predictor
from bsse.search.scan import check_count
from bsse.search.searcher import MAX_RESULTS, Searcher
from bsse.storage.codes import code_column
from bsse.storage.entities import StoredEntities
from bsse.storage.ids import find_rows, named_rows
from bsse.storage.names import BLOCKS, BUCKETS, CODES, ENTITIES, REPORT, ROWS, aspect_report
from bsse.storage.versions import Version
from bsse.text.fields import Records

if TYPE_CHECKING:
    from bsse.linkage.judge import Judge
    from bsse.linkage.match import Matching
    from bsse.search.mix_searcher import MixSearcher

logger = logging.getLogger("bsse")

_KNOWN_WARNINGS = 256  # An open index says each warning once.
Part = TypeVar("Part")


class _Search(NamedTuple):
    """The arguments of `search`. `stored` has the ids of the queries, if they are stored rows."""

    queries: Any
    stored: Any
    k: int
    radius: float | None
    exact: bool
    where: str | pc.Expression | None
    show: str | Sequence[str]
    rescore: bool
    decimal: Decimal | None
    map: Any


class _loaded_once(cached_property[Part]):
    """A cached property that is computed once, even if threads ask for it together."""

    def __get__(self, reader: Any, owner: Any = None) -> Any:
        with reader._loading if reader is not None else nullcontext():
            return super().__get__(reader, owner)


class IndexReader:
    """Rows come as a file, a folder, a catalog name, an array, or a pandas, Polars or Arrow table.

    Their ids are the index's id column where they have it, and otherwise their row numbers.
    `decimal` is the decimal mark of a CSV file, where that is ambiguous. `map` gives the rows' own
    names for the index's columns, as `{"name": "first+last"}` or `["name=first+last"]`.
    `by` names the aspect to go by, where the index has several.
    """

    _max_results = MAX_RESULTS

    def __init__(self, version: Version, whole: "IndexReader | None" = None) -> None:
        """`whole` is the index of which `version` is one aspect."""
        self.version, self._loading, self._whole = version, RLock(), whole
        warn = lru_cache(_KNOWN_WARNINGS)(partial(logger.warning, "%s"))
        self._warn: Warn = whole._warn if whole else warn
        if whole:
            self._max_results = whole._max_results

    def __reduce__(self) -> tuple[type, tuple[Version]]:
        return type(self), (self.version.unread(),)

    def __repr__(self) -> str:
        manifest = self.version.manifest
        bits = " + ".join(str(aspect.manifest.bits) for aspect in self.version.aspects.values())
        size = f"{manifest.rows:,} rows and {bits} bits"
        return f"<Index of {size} at {self.version.folder.url}>"

    def __len__(self) -> int:
        return self.version.manifest.rows

    def __bool__(self) -> bool:
        return True  # An index whose rows were all deleted is still an index.

    def _repr_html_(self) -> str:
        """The verdict and the main facts, as a notebook shows them."""
        rows = (
            f'<tr><th style="text-align:left">{escape(name)}</th>'
            f'<td style="text-align:left">{escape(text)}</td></tr>'
            for name, text in summary(Findings.of(self.version))
        )
        return f'<table class="tex2jax_ignore mathjax_ignore">{"".join(rows)}</table>'

    def search(
        self,
        queries: Any = None,
        k: int = 10,
        radius: float | None = None,
        exact: bool = False,
        *,
        id: int | str | None = None,
        ids: Any = None,
        where: str | pc.Expression | None = None,
        show: str | Sequence[str] = (),
        rescore: bool = False,
        by: Any = None,
        decimal: Decimal | None = None,
        map: Any = None,
    ) -> pa.Table:
        """`query_id`, `rank`, `id` and `distance` of each query's `k` nearest rows.

        A `radius` takes the place of `k`, and is always answered exactly. `id` or `ids` ask for the
        neighbours of stored rows. `where` filters by kept, label or target columns before the
        nearest are taken, and `show` adds such columns. `rescore` orders the rows by a finer
        `score`, highest first. If the index has one text column, `queries` may be a text.

        `by` is an aspect's name, or a mix such as `{"kind": 2, "brand": -1}`. It adds each one's
        `distance_NAME`. A list of weights, or of such dicts, gives each query its own. By default
        all aspects count equally.
        """
        check_count("k", k)
        if (queries is None) + (id is None) + (ids is None) != 2:
            raise InputError("give exactly one of queries, --id and --ids")
        stored = ids if id is None else [id]
        asked = _Search(queries, stored, k, radius, exact, where, show, rescore, decimal, map)
        if by is None and not self.version.manifest.aspect:
            return self._search_aspect(asked)
        mix = Mix.read(by, self.version)
        if len(mix.named) == len(mix.weights) == 1:  # That aspect's own cells suit it best.
            (name,), weight = mix.named, float(mix.weights.max())
            asked = asked._replace(radius=None if radius is None else radius / weight)
            table = self._by(name)._search_aspect(asked)
            own = table["distance"].to_numpy()
            table = table.set_column(3, "distance", as_array(weight * own))
            return _with_distances(table, {name: own}, rescore)
        return self._search_mix(asked, mix)

    def mix(
        self,
        pairs: Any = None,
        *,
        id: int | str | None = None,
        liked: Any = None,
        disliked: Any = None,
    ) -> dict[str, float]:
        """The weights of the aspects that best explain some examples, for `search`'s `by`.

        The examples are `pairs` of stored rows, as for `build`. Or they are the ids of rows that
        were `liked` or `disliked` as neighbours of the row `id`, or without it, of the liked rows.
        """
        from bsse.search.mix_fitting import fit_mix, pairs_of_likes  # SciPy is slow to load.

        if (pairs is None) == (liked is None) or (liked is None and (id, disliked) != (None, None)):
            raise InputError("give --pairs, or else --liked with any --id and --disliked")
        if pairs is None:
            given = ([] if id is None else [id], liked, [] if disliked is None else disliked)
            rows = (self._rows_named(ids) if np.size(ids) else np.zeros(0, int) for ids in given)
            return fit_mix(self.version, *pairs_of_likes(*rows))
        ids = self.version.store.ids, self.version.schema.id_type
        listed = PairRows(Input(locate(pairs), "the table of pairs")).read().across(ids, ids)
        for warning in listed.warnings:
            self._warn(warning)
        return fit_mix(self.version, np.column_stack([listed.left, listed.right]), listed.similar)

    def judge(
        self,
        left: Any = None,
        right: Any = None,
        prior: float | None = None,
        *,
        pairs: Any = None,
        by: str | None = None,
        decimal: Decimal | None = None,
        map: Any = None,
    ) -> pa.Table:
        """`left_id`, `right_id`, `distance`, `probability` and `similar`, row against row.

        `pairs` names stored rows instead, by their ids in `left` and `right`.

        A matcher gives the probability for a candidate, and `similar` from its threshold on.
        Otherwise the probability assumes that half of such pairs are similar, and `similar` is
        whether the distance is within the calibrated radius. `prior` is another share to assume;
        the table's metadata says which was. Both are null if there is nothing to go by.
        """
        from bsse.linkage.judge import GivenRows

        if prior is not None and not 0 < prior < 1:
            raise InputError(f"prior is a share, above 0 and below 1, not {prior}")
        if (left is None, right is None) != (pairs is not None,) * 2:
            raise InputError("give LEFT and RIGHT, or else --pairs")
        reader = self._by(by)
        if pairs is not None:
            listed = PairRows(Input(locate(pairs), "the table of pairs")).read(verdicts=False)
            return reader._judge.stored_rows(listed, prior)
        sides = (GivenRows(*reader._queries.codes(side, decimal, map)) for side in (left, right))
        return reader._judge.given_rows(next(sides), next(sides), prior)

    def match(
        self,
        records: Any,
        k: int = 3,
        threshold: float | None = None,
        *,
        by: str | None = None,
        decimal: Decimal | None = None,
        map: Any = None,
    ) -> pa.Table:
        """`query_id`, `rank`, `id` and `probability` of each record's `k` likeliest matches.

        A record may be a dict, which may lack columns. One with no match is absent. `threshold`
        is the least probability of a match, and by default the matcher's own. Once the index has
        been resolved, `entity` is each match's.
        """
        if (reader := self._by(by)) is not self:
            return reader.match(records, k, threshold, decimal=decimal, map=map)
        check_count("k", k)
        if threshold is not None and not (isinstance(threshold, Real) and 0 <= threshold <= 1):
            raise InputError(f"threshold is a probability, from 0 to 1, not {threshold!r}")
        matching, embedding = self._matching, self.version.aspect.embedding
        fields, one = self.version.schema.sketched_fields, self._queries.record(records, map)
        batches = (
            (features, ids, None if values is None else Records(fields, values))
            for features, ids, values in self._queries.batches(records, decimal, map)
        )
        tables = [
            matching.matches(ids, embedding.encode(features), rows, k, threshold)
            for features, ids, rows in ([one] if one else batches)
        ]
        return tables[0] if len(tables) == 1 else pa.concat_tables(tables)

    def explain(
        self,
        left_id: Any,
        right_id: Any,
        *,
        by: str | None = None,
        decimal: Decimal | None = None,
        map: Any = None,
    ) -> pa.Table:
        """Two rows by `column`, `left` and `right`, with what each column `adds`.

        Each is a stored row's id, or else a new record: a dict, a table or a `Path` with one row.
        The table's metadata has the `unit` of that (a matcher's log odds, or else the code's
        distance), the `distance` and any `probability`.
        """
        from bsse.linkage.explain import explain

        reader = self._by(by)
        left, right = (
            reader._queries.id_or_row(side, decimal, map) for side in (left_id, right_id)
        )
        return explain(reader.version, reader._judge.scorer, left, right)

    def predict(
        self,
        queries: Any,
        *,
        details: bool = False,
        by: str | None = None,
        decimal: Decimal | None = None,
        map: Any = None,
    ) -> pa.Table:
        """`query_id`, and the label or each target, from the nearest labelled rows.

        `details` adds a label's `NAME_probability`, or a target's 90% `NAME_low` and `NAME_high`.
        Without `by`, every aspect that has a label or targets gives its own.
        """
        readers = [one for one in self._aspects.values() if one.version.aspect.neighbourhood]
        readers = [self._by(by)] if by is not None else readers or [self]
        if readers != [self]:
            queries, columns = rereadable(queries), dict[str, pa.ChunkedArray]()
            for reader in readers:
                table = reader.predict(queries, details=details, decimal=decimal, map=map)
                columns |= {n: table[n] for n in table.column_names if n not in columns}
            return pa.table(columns)
        predictor, queries = self._predictor, text_as_row(queries, self.version.schema)
        tables = [
            as_table({"query_id": ids} | predictor.predict(features, details))
            for features, ids, _ in self._queries.batches(queries, decimal, map)
        ]
        return tables[0] if len(tables) == 1 else pa.concat_tables(tables)

    def encode(
        self, data: Any, *, by: str | None = None, decimal: Decimal | None = None, map: Any = None
    ) -> pa.Table:
        """`id`, `code`, and `buckets`: the key in each table.

        Records also get `blocks`: their key, or null, in each table of `blocks/`.
        """
        if (reader := self._by(by)) is not self:
            return reader.encode(data, decimal=decimal, map=map)
        layout, tables = self.version.aspect.layout, []
        for features, ids, values in self._queries.batches(data, decimal, map):
            codes = self.version.aspect.embedding.encode(features)
            words = as_words(codes)
            keys = np.column_stack([make_keys(words, bits) for bits in layout.keys])
            starts = np.arange(len(codes) + 1) * layout.tables
            buckets = pa.ListArray.from_arrays(starts, keys.ravel())
            code = code_column(codes).cast(pa.binary())
            columns = {"id": ids, "code": code, "buckets": buckets}
            if self.version.blocking:
                columns["blocks"] = _block_lists(self.version, values, codes)
            tables.append(pa.table(columns))
        return pa.concat_tables(tables)

    def evaluate(
        self,
        data: Any,
        pairs: Any = None,
        *,
        meta: Any = None,
        by: str | None = None,
        decimal: Decimal | None = None,
        map: Any = None,
    ) -> dict[str, Any]:
        """How well the index serves test rows, each figure beside `plain_...` for no learning.

        The truth is their label or target columns, in `data` or `meta`; or `pairs`, in which
        `left` holds their ids and `right` the index's.
        """
        from bsse.evaluation.evaluate import evaluate_labels_or_targets, evaluate_pairs

        if (reader := self._by(by)) is not self:
            return reader.evaluate(data, pairs, meta=meta, decimal=decimal, map=map)
        version, schema = self.version, self.version.schema
        if pairs is None and version.aspect.neighbourhood is None:
            raise InputError(
                "this index has no label or target to test; give --pairs, with the test rows' ids "
                "as left and the index's as right"
            )
        tests = read_tests(locate(data), schema, locate(meta), decimal, version.sketcher, map)
        known = tests.known
        if (
            tests.has_ids
            and schema.id_column
            and known["id"].type == pa.type_for_alias(schema.id_type)
        ):
            _warn_of_indexed(known["id"], version)
        if version.features is None and not schema.records:
            logger.warning(
                "the index keeps no features for the plain distance; see --keep-features"
            )
        if pairs is None:
            return evaluate_labels_or_targets(version, self._predictor, tests)
        table = PairRows(Input(locate(pairs), "the table of pairs")).read()
        listed = table.links(known["id"], version.store.ids, schema.id_type)
        for warning in listed.warnings:
            logger.warning("%s", warning)
        return evaluate_pairs(version, tests, listed)

    def info(self, *, by: str | None = None) -> dict[str, Any]:
        """What `bsse info --json` prints. What each aspect has is the first's, unless `by` says."""
        if by is not None:
            return self._by(by).info()
        manifest = self.version.manifest
        layout, folder, mix = manifest.tables, self.version.folder, manifest.mix
        report = aspect_report(manifest.aspect) if self._whole else REPORT
        return {
            **manifest.model_dump(include={"version", "format", "created", "rows", "bits"}),
            "weights": self.version.aspect.embedding.weights.tolist(),
            **scores(Findings.of(self.version)),
            "features": manifest.feature_names,
            "settings": manifest.settings,
            "tables": layout.tables,
            "key_bits": layout.key_bits,
            **layout.model_dump(include={"keys", "shards", "target_recall", "recall", "touched"}),
            "search_recall": layout.cells.recall,
            "search_touched": layout.cells.touched,
            "rescoring": layout.rescoring and layout.rescoring.model_dump(),
            "buckets": (folder / BUCKETS).url,
            "blocks": (folder / BLOCKS).url if self.version.blocking else None,
            "row_files": (folder / ROWS).url,
            "entities": (folder / ENTITIES).url if StoredEntities.of(self.version) else None,
            "codes": (folder / CODES).url,
            "report": (self.version.root / report).url,
            "aspects": list(self.version.aspects),
            "by_aspect": mix and {name: self.info(by=name) for name in self.version.aspects},
            "mix": mix and mix.model_dump(include={"tuned", "correlations"}),
        }

    def versions(self) -> list[dict[str, Any]]:
        """What `bsse versions --json` prints: the index's versions now, oldest first."""
        return describe_versions(self.version.index)

    @property
    def cells(self) -> CellSearch:
        """The search by codes, for callers who have encoded their rows already."""
        return self._searcher.cells

    @_loaded_once
    def _searcher(self) -> Searcher:
        # A filter may name a column of any aspect.
        columns = self._whole._searcher.columns if self._whole else None
        return Searcher(self.version, self._max_results, columns)

    @_loaded_once
    def _mix_searcher(self) -> "MixSearcher":
        from bsse.search.mix_searcher import MixSearcher  # It loads a kernel of its own.

        return MixSearcher(self.version, self._searcher.columns, self._max_results)

    @_loaded_once
    def _aspects(self) -> dict[str, "IndexReader"]:
        aspects = self.version.aspects.items()
        return {n: self if one is self.version else IndexReader(one, self) for n, one in aspects}

    @_loaded_once
    def _predictor(self) -> Predictor:
        return Predictor(self.version, self._searcher.rescoring)

    @_loaded_once
    def _judge(self) -> "Judge":
        from bsse.linkage.judge import Judge  # A search needs none of its libraries.

        return Judge(self.version)

    @_loaded_once
    def _matching(self) -> "Matching":
        from bsse.linkage.match import Matching

        return Matching(self.version, self.cells)

    @cached_property
    def _queries(self) -> QueryReader:
        return QueryReader(self.version, self._warn)

    def _by(self, name: str | None) -> "IndexReader":
        """The reader of one aspect, which is this one if there is no other."""
        aspect = self.version.by(name)
        return self if aspect is self.version else self._aspects[aspect.manifest.aspect]

    def _search_aspect(self, asked: _Search) -> pa.Table:
        queries, stored, k, radius, exact, where, show, rescore, decimal, map = asked
        searcher, own_slots = self._searcher, None
        queries = text_as_row(queries, self.version.schema)
        usual = radius is None and where is None and not (exact or show or map or rescore)
        if (
            usual
            and searcher.cells.probes_in_memory(k)
            and (one := self._queries.one_row.read(queries))
        ):
            return searcher.nearest_to_one(self.version.aspect.embedding.encode(one[0]), k, one[1])
        shown = self._shown(show)
        if queries is None:
            rows, store = self._rows_named(stored), self.version.store
            ids, codes, own_slots = (
                store.ids_of(rows).combine_chunks(),
                store.codes.take(rows),
                store.codes.slots_of(rows),
            )
            unrounded = searcher.rescoring.stored(codes, own_slots) if rescore else None
        elif rescore:
            ids, unrounded = self._queries.unrounded(searcher.rescoring, queries, decimal, map)
        else:
            (ids, codes, _), unrounded = self._queries.codes(queries, decimal, map), None
        options = k, radius, exact, where, own_slots
        if unrounded is None:
            return searcher.table(searcher.find(codes, *options), ids, shown)
        return searcher.table(searcher.find_rescored(unrounded, *options), ids, shown)

    def _search_mix(self, asked: _Search, mix: Mix) -> pa.Table:
        if not self.version.manifest.mix:
            raise InputError("this index has one aspect, so by takes one weight")
        readers = {place: self._aspects[name] for name, place in mix.named.items()}
        rescorings = {n: one._searcher.rescoring for n, one in readers.items() if asked.rescore}
        shown, own_slots = self._shown(asked.show), None
        if asked.queries is None:
            rows, store = self._rows_named(asked.stored), self.version.store
            ids, own_slots = store.ids_of(rows).combine_chunks(), store.codes.slots_of(rows)
            codes = {place: one.version.store.codes.take(rows) for place, one in readers.items()}
            forms = {n: one.stored(codes[n], own_slots) for n, one in rescorings.items()}
        else:
            of_rows = {place: one._queries for place, one in readers.items()}
            given = asked.queries, asked.decimal, asked.map
            ids, codes, forms = read_for_aspects(of_rows, rescorings, *given)
        rescorers = {place: (rescorings[place], forms[place]) for place in forms}
        options = asked.k, asked.radius, asked.exact, asked.where, own_slots, rescorers
        found = self._mix_searcher.find(codes, mix, *options)
        table = self._searcher.table(found.scored if rescorers else found.neighbours, ids, shown)
        own = {name: found.distances[:, place] for name, place in mix.named.items()}
        return _with_distances(table, own, asked.rescore)

    def _shown(self, show: str | Sequence[str]) -> list[str]:
        names = [name.strip() for name in show.split(",")] if isinstance(show, str) else show or ()
        return list(dict.fromkeys(self._searcher.columns.resolve(name) for name in names))

    def _rows_named(self, ids: Any) -> np.ndarray:
        written, rows = named_rows(self.version, ids)
        if len(unknown := np.flatnonzero(rows < 0)):
            others = f", nor {len(unknown) - 1:,} more of those given" if len(unknown) > 1 else ""
            raise InputError(f"there is no id {written[unknown[0]].as_py()!r} in the index{others}")
        return rows


def _with_distances(table: pa.Table, own: dict[str, np.ndarray], has_score: bool) -> pa.Table:
    """Put each aspect's own distance before any columns of `--show`."""
    first = table.column_names.index("score" if has_score else "distance") + 1
    for place, (name, distances) in enumerate(own.items(), first):
        if (column := f"distance_{name}") in table.column_names:
            raise InputError(f"--by adds a column {column!r}, so --show cannot name one")
        table = table.add_column(place, column, as_array(distances))
    return table


def _block_lists(version: Version, values: pa.Table | None, codes: np.ndarray) -> pa.Array:
    if values is None:  # There are no rows.
        return pa.array([], pa.list_(pa.int64()))
    keys = version.blocking_keys.of(values, codes).T
    flat = pa.array(keys.ravel(), mask=keys.ravel() == NO_KEY)
    return pa.ListArray.from_arrays(np.arange(len(keys) + 1) * keys.shape[1], flat)


def _warn_of_indexed(ids: pa.ChunkedArray, version: Version) -> None:
    if count := int((find_rows(version, ids.combine_chunks()) >= 0).sum()):
        logger.warning(
            "%s test row(s) have an id that is in the index; a row that finds itself flatters",
            f"{count:,}",
        )

"""Splink beside bsse. It learns without labels, from rules that are written for each table.

The rules for Splink's own two sets are those of its documentation's examples, "Evaluation when you
have fully labelled data" and "Linking a dataset of real historical persons". Those for the
generated people follow the second. Run as a module, it is a whole process to time and measure.
"""

import logging
import sys
from collections.abc import Callable
from dataclasses import dataclass, replace

import duckdb
import pyarrow as pa
import splink.comparison_library as compare
from splink import DuckDBAPI, Linker, SettingsCreator, block_on

DOCUMENTED = 0.95
_MEMORY = "8GB"  # Twice what our two workers may have. Past it, DuckDB spills.
_WHOLE_NAME = "first_name || ' ' || surname AS whole_name"


@dataclass(frozen=True)
class Rules:
    """Keys are SQL expressions, joined by ` & `."""

    blocks: list[str]
    comparisons: list
    sure: list
    sure_recall: float
    random_pairs: float
    trained_on: list[str]
    thresholds: tuple[float, ...] = (0.01, 0.1, 0.3, 0.5, 0.8, 0.95, 0.99)


def _on(keys: str):
    return block_on(*keys.split(" & "))


def _exact(column: str):
    return compare.ExactMatch(column).configure(term_frequency_adjustments=True)


def _fake() -> Rules:
    near_dob = "levenshtein(l.dob, r.dob) <= 1"
    return Rules(
        ["first_name", "surname", "dob", "email"],
        [
            compare.ForenameSurnameComparison("first_name", "surname"),
            compare.DateOfBirthComparison("dob", input_is_string=True),
            _exact("city"),
            compare.EmailComparison("email"),
        ],
        [
            f"l.first_name = r.first_name AND {near_dob}",
            f"l.surname = r.surname AND {near_dob}",
            "l.first_name = r.first_name AND levenshtein(l.surname, r.surname) <= 2",
            "l.email = r.email",
        ],
        0.7,
        1e6,
        ["dob", "email", "first_name & surname"],
    )


def _persons(postcode: str, place: str, others: list, more_blocks: tuple = ()) -> Rules:
    area, first, last = f"substr({postcode},1,3)", "substr(first_name,1,{})", "substr(surname,1,{})"
    blocks = [
        f"{first.format(3)} & {last.format(4)}",
        f"{first.format(2)} & {last.format(2)} & substr(dob,1,4)",
        *(f"dob & {key}" for key in ("first_name", "surname", place, area)),
        *(f"{where} & {name}" for where in (postcode, area) for name in ("first_name", "surname")),
    ]
    sure = [
        "first_name & surname & dob",
        f"{first.format(2)} & surname & substr({postcode},1,2)",
        f"dob & {postcode}",
    ]
    comparisons = [
        compare.ForenameSurnameComparison(
            "first_name", "surname", forename_surname_concat_col_name="whole_name"
        ),
        compare.DateOfBirthComparison("dob", input_is_string=True),
        _exact(place),
        *others,
    ]
    trained_on = ["first_name & surname", "dob"]
    return Rules([*blocks, *more_blocks], comparisons, list(map(_on, sure)), 0.6, 1e7, trained_on)


def _historical() -> Rules:
    others = [compare.PostcodeComparison("postcode_fake"), _exact("occupation")]
    return _persons("postcode_fake", "birth_place", others)


def _people() -> Rules:
    others = [
        compare.LevenshteinAtThresholds("postcode", 1),
        compare.JaroWinklerAtThresholds("street"),
        compare.EmailComparison("email"),
    ]
    # Among so many rows, lower thresholds only chain more, until memory runs out.
    higher = DOCUMENTED, 0.99, 0.999, 0.9999, 0.99999
    return replace(_persons("postcode", "city", others, ("email",)), thresholds=higher)


RULES = {"splink-fake-1000": _fake, "historical-50k": _historical, "people": _people}


def dedupe(name: str, path: str, out: str, thresholds=(DOCUMENTED,)) -> None:
    """Writes `id` and `cluster` to `out`-THRESHOLD.parquet."""
    database = _database(temp_directory=f"{out}-spill")
    rows = database.read_csv(path, all_varchar=True)
    rows = rows.project(f"* EXCLUDE (entity), id AS unique_id, {_WHOLE_NAME}").to_arrow_table()
    linker = _trained(RULES[name](), DuckDBAPI(database).register(rows))
    pairs = linker.inference.predict(threshold_match_probability=min(thresholds))
    for threshold in thresholds:
        clusters = linker.clustering.cluster_pairwise_predictions_at_threshold(pairs, threshold)
        found = clusters.as_duckdbpyrelation().project("id, cluster_id AS cluster")
        found.write_parquet(f"{out}-{threshold}.parquet")


def searcher(name: str, rows: pa.Table) -> Callable[[dict], str | None]:
    """Gives the id of a new record's best match. The rows are held in DuckDB's own table."""
    database = _database()
    added = f"* EXCLUDE (entity), id AS unique_id, {_WHOLE_NAME}"
    database.from_arrow(rows).project(added).create("stored")
    api = DuckDBAPI(database)
    stored = api.register("stored")
    linker = _trained(RULES[name](), stored)
    for column in linker._settings_obj._term_frequency_columns:
        linker.table_management.compute_tf_table(column.unquote().name)

    def best(record: dict) -> str | None:
        one = pa.Table.from_pylist([record | {"id": "new"}], rows.schema)
        new = api.register(database.from_arrow(one).project(added).to_arrow_table())
        pairs = linker.inference.predict_between(
            stored, new, threshold_match_probability=DOCUMENTED
        )
        first = pairs.as_duckdbpyrelation().order("match_weight DESC").project("unique_id_l")
        return next((id for (id,) in first.limit(1).fetchall()), None)

    return best


def _database(**config: str) -> duckdb.DuckDBPyConnection:
    logging.disable(logging.WARNING)
    database = duckdb.connect(config={"threads": 2, "memory_limit": _MEMORY, **config})
    database.execute("SET enable_progress_bar = false")
    return database


def _trained(rules: Rules, rows) -> Linker:
    settings = SettingsCreator(
        "dedupe_only",
        comparisons=rules.comparisons,
        blocking_rules_to_generate_predictions=list(map(_on, rules.blocks)),
    )
    linker = Linker(rows, settings)
    linker.training.estimate_probability_two_random_records_match(rules.sure, rules.sure_recall)
    linker.training.estimate_u_using_random_sampling(rules.random_pairs, seed=5)
    for keys in rules.trained_on:
        linker.training.estimate_parameters_using_expectation_maximisation(
            _on(keys), estimate_without_term_frequencies=True
        )
    return linker


if __name__ == "__main__":
    dedupe(*sys.argv[1:])

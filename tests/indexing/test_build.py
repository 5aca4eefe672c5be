import dask.array as da
import duckdb
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import zarr

import bsse
from bsse.errors import InputError, RunError
from bsse.execution.job import Runtime
from bsse.indexing.build import run_build
from bsse.options import BuildOptions
from bsse.settings import RunSettings
from bsse.storage.verify import verify
from bsse.storage.versions import open_version
from tests.support import QUICK, products, stored_codes, twins

LABELLED = {"id": "sku", "label": "kind", **QUICK}
BOOSTED = {"method": "boostpro", "projection": "linear", "scaling": "standard", "bits": 5}


@pytest.fixture(scope="module")
def built(client, tmp_path_factory):
    out = tmp_path_factory.mktemp("built") / "index"
    bsse.build(products(), out, client=client, **LABELLED)
    return out


def test_duckdb_alone_finds_every_row_once_in_every_table(built):
    about = bsse.open_index(built).info()
    found = duckdb.execute(
        "SELECT table_id, list(id ORDER BY id), bool_and(bucket >= 0 AND shard = bucket % ?) "
        "FROM read_parquet(?, hive_partitioning = true) GROUP BY 1 ORDER BY 1",
        [about["shards"], about["buckets"] + "/*/*.parquet"],
    ).fetchall()
    ids = products()["sku"].to_pylist()
    assert found == [(table, ids, True) for table in range(about["tables"])]


def test_zarr_reads_the_codes_that_each_row_gets_alone(built):
    index = bsse.open_index(built)
    codes = zarr.open_array(index.info()["codes"], mode="r")[:]
    assert codes.shape == (400, 3)
    for row in range(0, 400, 40):
        assert index.encode(products().slice(row, 1))["code"][0].as_py() == codes[row].tobytes()


def test_neighbours_are_of_the_same_kind(built):
    queries = products(50, first=1000)
    assert bsse.open_index(built).predict(queries)["kind"].equals(queries["kind"])
    assert open_version(built).aspect.pair_metrics.prediction > 0.9


def test_the_estimator_learns_the_same_code_as_the_cluster(built):
    table = products()
    features = np.column_stack(table.drop_columns(["sku", "kind"]).columns)
    options = {name: value for name, value in QUICK.items() if name != "bits"}
    model = bsse.SimilarityEmbedding(n_bits=20, random_state=0, **options)
    codes = model.fit_transform(features, table["kind"].to_pylist())
    np.testing.assert_array_equal(codes, stored_codes(built))


def test_unchanged_inputs_do_nothing_unless_forced(built, client, caplog):
    before = open_version(built).manifest.version
    with caplog.at_level("INFO", "bsse"):
        assert bsse.build(products(), built, client=client, **LABELLED).info()["version"] == before
    assert "nothing to do" in caplog.text
    again = bsse.build(products(), built, client=client, force=True, **LABELLED)
    assert again.version.manifest.parent == before


def replaced(name, row, value):
    values = products()[name].to_pylist()
    values[row] = value
    return products().drop_columns(name).append_column(name, pa.array(values))


@pytest.mark.parametrize(
    ("data", "options", "cause"),
    [
        ("absent.csv", {}, "absent.csv"),
        (products(), {"label": "colour"}, "colour"),
        (replaced("sku", 7, "p00003"), {}, "row 8, column 'sku': duplicate id 'p00003'.*row 4"),
        (replaced("x1", 7, np.inf), {}, "x1"),
        (products(), {"label": None}, "exactly one of"),
        (products(), {"bits": 5000}, "bits: give 1 to 4,096"),
        (products(), {"bitz": 8}, "bitz: unknown key, did you mean bits"),
        (
            products(),
            {"label": None, "pairs": pa.table({"left": ["p00001"], "right": ["q"]})},
            "'q'",
        ),
    ],
)
def test_bad_input_is_named_and_leaves_the_index_as_it_was(built, client, data, options, cause):
    before = open_version(built)
    with pytest.raises(InputError, match=cause):
        bsse.build(data, built, client=client, **LABELLED | options)
    assert open_version(built) == before
    assert verify(before) == []


def test_a_build_under_the_floor_publishes_nothing(built, client):
    before = open_version(built)
    noise = products().drop_columns(["x0", "x1"])
    with pytest.raises(RunError, match="under min_roc_area"):
        bsse.build(noise, built, client=client, min_roc_area=0.9, **LABELLED)
    assert open_version(built) == before


def test_a_floor_is_never_met_by_training_pairs(tmp_path, client):
    rows = np.random.default_rng(0).normal(size=(50, 4))
    with pytest.raises(RunError, match="too few to hold any out"):
        bsse.build(rows, tmp_path / "index", pairs=[[0, 1]], client=client, min_roc_area=0.1)


def test_a_join_warns_of_a_list_that_leaves_out_most_partners(tmp_path, client, caplog):
    rng = np.random.default_rng(0)
    rows = np.repeat(rng.normal(size=(200, 16)), 5, axis=0) + rng.normal(0, 0.1, (1000, 16))
    pairs = 5 * np.arange(100)[:, None] + [0, 1]
    index = bsse.build(rows, tmp_path / "index", pairs=pairs, method="plain", client=client)
    assert index.info()["recipe"]["method"] == "plain"
    for prior, warned in ((None, True), (0.004, False)):
        caplog.clear()
        index.join(prior=prior, client=client)
        assert ("--prior" in caplog.text) == warned


def test_few_held_out_groups_and_crowded_codes_bring_warnings(tmp_path, client):
    table = products().append_column("shop", pa.array(np.arange(400) % 2))
    options = LABELLED | {"bits": 2, "group": "shop"}
    version = bsse.build(table, tmp_path, client=client, **options).version
    assert any("come from 2 group" in warning for warning in version.aspect.training.warnings)
    assert any("the same code as ten others" in warning for warning in version.manifest.warnings)


def test_a_folder_of_other_files_is_never_written_to(tmp_path, client):
    (tmp_path / "notes.txt").write_text("mine")
    with pytest.raises(InputError, match="not an index"):
        bsse.build(products(), tmp_path, client=client, **LABELLED)
    assert [path.name for path in tmp_path.iterdir()] == ["notes.txt"]


def attempt(out, client, stop_before=None, **options):
    """The stages that a build runs, up to the one before which it breaks."""
    ran = []

    def run_stage(name, stage):
        if name == stop_before:
            raise KeyboardInterrupt
        ran.append(name)
        stage()

    request = BuildOptions(data=products(), out=out, **LABELLED | options)
    try:
        run_build(request, Runtime(RunSettings(), client, run_stage))
    except KeyboardInterrupt:
        assert not (out / "CURRENT").exists()
    return ran


def test_a_build_resumes_after_each_stage_and_repeats_none(tmp_path, client, built):
    stages = [
        "ingest",
        "gather",
        "learn",
        "encode",
        "calibrate",
        "tune",
        "buckets",
        "report",
        "publish",
    ]
    ran = [attempt(tmp_path, client, stop_before=stop) for stop in [*stages[1:], None]]
    assert ran == [[stage] for stage in stages]
    np.testing.assert_array_equal(stored_codes(tmp_path), stored_codes(built))
    assert verify(open_version(tmp_path)) == []
    assert not list(tmp_path.glob(".bsse/work/*"))


def test_work_of_other_settings_is_never_reused(tmp_path, client):
    attempt(tmp_path, client, stop_before="report")
    assert attempt(tmp_path, client, seed=1)[0] == "ingest"
    assert len(list((tmp_path / "versions").iterdir())) == 1


@pytest.fixture(scope="module")
def wide_codes(client, tmp_path_factory):
    features, pairs = twins()
    out = tmp_path_factory.mktemp("wide")
    bsse.build(features, out, pairs=pairs, client=client, **BOOSTED)
    assert open_version(out).store.n_chunks > 1
    assert open_version(out).aspect.training.semi_supervised
    return stored_codes(out)


@pytest.mark.parametrize("workers", [1, 3])
@pytest.mark.slow
def test_one_seed_gives_one_code_at_any_worker_count(tmp_path, wide_codes, workers):
    features, pairs = twins()
    bsse.build(features, tmp_path, pairs=pairs, workers=workers, **BOOSTED)
    np.testing.assert_array_equal(stored_codes(tmp_path), wide_codes)


@pytest.mark.parametrize("chunks", [(700, 2048), (2400, 2048), (2400, 100), (1, 2048), "dask"])
@pytest.mark.slow
def test_any_chunking_of_the_input_gives_the_same_codes(tmp_path, client, wide_codes, chunks):
    features, pairs = twins()
    data = tmp_path / "features.zarr"
    if chunks == "dask":
        data = da.from_array(features, chunks=(500, 700))
    else:
        zarr.create_array(data, data=features, chunks=chunks, compressors=None)
    bsse.build(data, tmp_path / "index", pairs=pairs, client=client, **BOOSTED)
    np.testing.assert_array_equal(stored_codes(tmp_path / "index"), wide_codes)


def test_a_zarr_input_has_its_gaps_counted_and_its_infinities_named(tmp_path, client):
    table = products()
    features = np.column_stack(table.drop_columns(["sku", "kind"]).columns)
    features[[3, 9], 4] = np.nan
    array = zarr.create_array(tmp_path / "x.zarr", data=features)
    pq.write_table(table.select(["sku", "kind"]), tmp_path / "meta.parquet")
    options = {"meta": tmp_path / "meta.parquet", "client": client, **LABELLED}
    index = bsse.build(tmp_path / "x.zarr", tmp_path / "index", **options)
    assert any("2 missing" in warning for warning in index.version.manifest.warnings)
    array[11, 2] = np.inf
    with pytest.raises(InputError, match="row 11, column 2"):
        bsse.build(tmp_path / "x.zarr", tmp_path / "index", **options)

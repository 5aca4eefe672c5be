"""Several notions of similar in one index, and searches that mix them."""

import json
import re
import shutil
from functools import partial, wraps
from pathlib import Path

import duckdb
import numpy as np
import pandas as pd
import pyarrow.compute as pc
import pytest
import yaml
from typer.testing import CliRunner

import bsse
from bsse.cli.main import app
from bsse.errors import RefusedError
from bsse.flows.job import load_job
from bsse.indexing.stages import LearningStages
from bsse.ingest import ambiguities
from bsse.storage.verify import verify
from tests.server.serving import in_process
from tests.support import sentences, unpack_released

# The two labels are learned in closed form, and a key or two spares their tuning.
QUICK = {"id": "sku", "method": "ridge", "scaling": "standard", "tables": 2, "key_bits": 6}
ASPECTS = {
    "kind": {"label": "kind", "bits": 20, "ignore": "price"},
    "maker": {"label": "maker", "bits": 70},
    "price": {"near": "price", "bits": 32},
}
MIXES = [
    {"kind": 1, "maker": 1, "price": 1},
    {"kind": 2, "price": 0.3},
    {"kind": 1, "maker": -0.5},
    {"price": 0.1, "maker": -1, "kind": 0},
]


def goods(n, first=0):
    """The kind shows in two columns and the maker in two others. The price is unrelated."""
    rng = np.random.default_rng(first)
    kinds, makers = rng.integers(0, 4, (2, n))
    signs = np.stack([kinds % 2, kinds // 2, makers % 2, makers // 2]) + rng.normal(0, 0.12, (4, n))
    columns = {
        "sku": [f"p{first + row:05d}" for row in range(n)],
        "kind": np.array(list("abcd"))[kinds],
        "maker": makers,
        "price": rng.uniform(1, 100, n).round(2),
        "stock": rng.integers(0, 9, n),
    }
    return pd.DataFrame(columns | {f"x{place}": values for place, values in enumerate(signs)})


ROWS, QUERIES = goods(4200), goods(200, first=9000)


@pytest.fixture(scope="module")
def index(tmp_path_factory, client):
    """It has just enough rows for cells. A third of them have no maker."""
    rows = ROWS.assign(maker=ROWS.maker.astype("Int64").where(ROWS.index % 3 > 0))
    out = tmp_path_factory.mktemp("aspects") / "goods"
    options = QUICK | {"ignore": "stock", "keep": "stock"}
    return bsse.build(rows, out, aspects=ASPECTS, client=client, **options)


@pytest.fixture
def copy(index, tmp_path):
    return shutil.copytree(index.version.index.url, tmp_path / "goods")


def probing(location):
    """Open an index so that it probes cells, though it is small enough to scan."""
    opened = bsse.open_index(location)
    opened._mix_searcher.cells.cells.probe_overhead_rows = 0
    return opened


def distances(index, queries, rows):
    """Each aspect's (queries, rows) distances, from its codes and its weights alone."""
    by_aspect = {}
    for name in index.info()["aspects"]:
        weights = np.array(index.info(by=name)["weights"])
        codes = (index.encode(side, by=name)["code"].to_pylist() for side in (queries, rows))
        left, right = (
            np.unpackbits([np.frombuffer(c, np.uint8) for c in side], 1, len(weights), "little")
            for side in codes
        )
        by_aspect[name] = (left * weights) @ (1 - right).T + ((1 - left) * weights) @ right.T
    return by_aspect


@pytest.fixture(scope="module")
def truth(index):
    return distances(index, QUERIES, ROWS)


def mixed(truth, mix):
    return sum(weight * truth[name] for name, weight in mix.items())


def column(table, name, k=10):
    return table[name].to_numpy().reshape(-1, k)


def places(table, k=10):
    return np.array([int(id[1:]) for id in table["id"].to_pylist()]).reshape(-1, k)


def test_each_aspect_has_its_own_features_and_a_common_unit(index, truth):
    about = index.info()
    assert about["aspects"] == ["kind", "maker", "price"]
    signs = ["x0", "x1", "x2", "x3"]
    features = [own["features"] for own in about["by_aspect"].values()]
    assert features == [signs, ["price", *signs], ["price"]]
    assert [own["bits"] for own in about["by_aspect"].values()] == [20, 70, 32]
    assert [own.mean() for own in truth.values()] == pytest.approx([1, 1, 1], abs=0.06)
    assert verify(index.version) == []


@pytest.mark.parametrize("mix", [*MIXES, {"maker": 3}])
def test_an_exact_search_agrees_with_numpy(index, truth, mix):
    found = index.search(QUERIES, by=mix, exact=True)
    names = [f"distance_{name}" for name in mix]
    assert found.column_names == ["query_id", "rank", "id", "distance", *names]
    assert column(found, "distance") == pytest.approx(np.sort(mixed(truth, mix))[:, :10])
    for name in mix:
        expected = np.take_along_axis(truth[name], places(found), 1)
        assert column(found, f"distance_{name}") == pytest.approx(expected)


def test_by_takes_a_text_and_is_all_aspects_by_default(index):
    assert index.search(QUERIES) == index.search(QUERIES, by="kind, maker=1,price")
    assert index.search(QUERIES, by="kind=1,maker=-.5") == index.search(QUERIES, by=MIXES[2])


@pytest.mark.parametrize("mix", MIXES)
def test_probing_cells_reaches_the_recall_under_any_mix(index, truth, mix):
    opened = probing(index.version.index.url)
    alone = opened.search(QUERIES[:1], by=mix)  # This reads only the cells that it probes.
    found = opened.search(QUERIES, by=mix)
    assert alone == found[:10]
    assert (column(found, "distance") <= np.sort(mixed(truth, mix))[:, 9:10] + 1e-9).mean() >= 0.95
    equal = index.version.manifest.mix.tuned[0]
    assert equal.probes < index.version.manifest.mix.tables.cells.count / 4


def test_more_neighbours_than_the_probed_cells_hold_are_all_returned(index, monkeypatch):
    monkeypatch.setattr("bsse.search.mix_cells.probes_for", lambda layout, mix: 1)
    found = probing(index.version.index.url).search(QUERIES[:5], 2000)
    assert found == index.search(QUERIES[:5], 2000, exact=True)


def test_a_negative_weight_finds_the_same_kind_from_another_maker(index):
    rows = places(index.search(QUERIES, by={"kind": 1, "maker": -0.5}))
    same_kind = ROWS.kind.to_numpy()[rows] == QUERIES.kind.to_numpy()[:, None]
    other_maker = ROWS.maker.to_numpy()[rows] != QUERIES.maker.to_numpy()[:, None]
    assert (same_kind & other_maker).mean() > 0.95


def test_each_query_may_have_its_own_weights(index, truth):
    mixes = [MIXES[number % 3] for number in range(len(QUERIES))]
    found = index.search(QUERIES, by=mixes)
    expected = [np.sort(mixed(truth, mix)[n])[:10] for n, mix in enumerate(mixes[:12])]
    assert column(found, "distance")[:12] == pytest.approx(np.array(expected))
    as_lists = {name: [mix.get(name, 0) for mix in mixes] for name in ASPECTS}
    assert index.search(QUERIES, by=as_lists) == found


@pytest.mark.parametrize(
    ("mix", "radius"), [(MIXES[2], -0.4), (MIXES[1], 0.3), ({"price": 2}, 0.1)]
)
def test_a_radius_is_of_the_mixed_distance(index, truth, mix, radius):
    found = index.search(QUERIES[:3], radius=radius, by=mix)
    expected = mixed(truth, mix)[:3]
    assert found["distance"].to_pylist() == pytest.approx(
        [value for row in np.sort(expected) for value in row[row <= radius]]
    )
    assert len(found)


@pytest.mark.parametrize("by", ["maker", "kind,price=2"])
@pytest.mark.parametrize("rescore", [False, True])
def test_a_stored_row_is_asked_about_under_a_filter_on_any_aspect(index, by, rescore):
    options = {"id": "p00007", "by": by, "rescore": rescore, "show": "kind,maker,price,stock"}
    found = index.search(where="maker = 2 AND kind <> 'a' AND stock < 8", **options)
    rows = ROWS.iloc[places(found)[0]]
    assert len(found) == 10 and found.column_names[-4:] == ["kind", "maker", "price", "stock"]
    assert set(rows.maker) == {2} and "a" not in set(rows.kind) and rows.stock.max() < 8
    assert found["price"].to_pylist() == pytest.approx(rows.price.tolist())
    passes = (pc.field("maker") == 2) & (pc.field("kind") != "a") & (pc.field("stock") < 8)
    assert index.search(where=passes, **options) == found
    assert "p00007" not in index.search(k=500, **options)["id"].to_pylist()
    assert not len(index.search(where="stock > 99", **options))


def test_a_rescored_mix_weighs_each_aspects_score(index):
    query, mix = QUERIES[:1], {"kind": 2, "maker": -1, "price": 1}
    scores = 0
    for name, weight in mix.items():
        own = index.search(query, len(ROWS), exact=True, rescore=True, by=name)
        scores += weight / 4 * own.sort_by("id")["score"].to_numpy()
    found = index.search(query, exact=True, rescore=True, by=mix)
    # A search by one aspect without vectors scores by whole numbers, and so less finely.
    assert found["score"].to_numpy() == pytest.approx(np.sort(scores)[::-1][:10], abs=0.02)
    assert found["score"].to_numpy() == pytest.approx(scores[places(found)[0]], abs=0.02)


@pytest.mark.parametrize("hidden", MIXES[1:3])
def test_twenty_pairs_give_back_the_mix_that_chose_them(index, truth, hidden):
    chosen = index.search(ids=ROWS.sku[:20].tolist(), by=hidden).to_pandas()[4::10]
    mix = index.mix(pd.DataFrame({"left": chosen.query_id, "right": chosen.id}))
    rows = places(index.search(QUERIES, by=mix))
    ranks = np.take_along_axis(mixed(truth, hidden).argsort().argsort(), rows, 1)
    assert np.median(ranks) < 30  # Equal weights give hundreds.


def test_liked_and_disliked_rows_say_which_aspect_counts(index):
    is_kind, is_maker = ROWS.kind[1:] == ROWS.kind[0], ROWS.maker[1:] == ROWS.maker[0]
    liked = ROWS.sku[1:][is_maker & ~is_kind][:8].tolist()
    disliked = ROWS.sku[1:][is_kind & ~is_maker][:8].tolist()
    mix = index.mix(id="p00000", liked=liked, disliked=disliked)
    assert mix["maker"] == 1 and mix["kind"] < 0
    assert index.mix(liked=liked)["maker"] == 1


def test_the_other_verbs_go_by_one_aspect(index, truth):
    predicted = index.predict(QUERIES).to_pandas()
    assert list(predicted) == ["query_id", "kind", "maker"]
    assert (predicted[["kind", "maker"]] == QUERIES[["kind", "maker"]]).mean().min() > 0.95
    assert index.predict(QUERIES, by="maker").column_names == ["query_id", "maker"]
    assert index.evaluate(QUERIES, by="maker")["accuracy"] > 0.95
    judged = index.judge(QUERIES, ROWS[:200], by="maker")
    assert judged["distance"].to_numpy() == pytest.approx(truth["maker"].diagonal())
    assert (judged["similar"].to_numpy() == (QUERIES.maker == ROWS.maker[:200])).mean() > 0.9
    assert index.explain("p00001", "p00002", by="price")["column"].to_pylist() == ["price"]
    joined = index.join(QUERIES[:2], radius=0.05, exact=True, by="price")
    assert len(joined) == (truth["price"][:2] <= 0.05).sum() > 0


def test_the_manuals_sql_mixes_two_aspects(index, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("info.json").write_text(json.dumps(index.info()))
    page = (Path(__file__).parents[1] / "docs/aspects.md").read_text()
    (recipe,) = re.findall(r"```sql\n(.*?)```", page, re.S)
    with duckdb.connect() as database:
        ids, found = zip(*database.sql(recipe.replace("LIMIT 10", "")).fetchall(), strict=True)
    ranked = index.search(id="p00007", k=len(ROWS), by="kind=2,price=1").to_pandas().set_index("id")
    assert found == pytest.approx(ranked.distance[list(ids)].tolist())
    assert ids[:10] == tuple(ranked.index[:10]) and len(ids) < len(ranked)


def test_the_commands_mix_and_describe_the_aspects(index):
    def run(command, *arguments):
        arguments = [command, index.version.index.url, *arguments]
        return CliRunner().invoke(app, arguments, catch_exceptions=False).stdout

    mix = run("mix", "--id", "p00000", "--liked", "p00001", "--disliked", "p00002").strip()
    header = run("search", "--id", "p00000", "--by", mix).splitlines()[0].replace('"', "")
    assert header.endswith("distance,distance_kind,distance_maker,distance_price")
    search = partial(run, "search", "--id", "p00000", "--by")
    assert search("kind=2", "--by", "price") == search("kind=2,price=1")
    assert run("info").count("Verdict") == 3 and "kind and maker" in run("info")
    assert json.loads(run("info", "--json", "--by", "maker"))["bits"] == 70
    page = Path(index.info()["report"]).read_text()
    assert all(f"<h3>By {name}</h3>" in page for name in ASPECTS) and "entangled" in page
    assert "the same maker" in Path(index.info(by="maker")["report"]).read_text()


@pytest.mark.parametrize(
    ("by", "message"),
    [
        ("knid", "no aspect 'knid'; it has kind, maker, price. Did you mean kind"),
        ("kind=0,price=-1", "at least one weight above 0"),
        ({}, "at least one weight above 0"),
        ("kind=much", "weight of kind must be a finite number, not 'much'"),
        ({"kind": float("nan")}, "finite number"),
        ("kind,kind", "twice"),
        ("kind,", "lacks a name"),
        ({"kind": [1, 0], "price": 0}, "query 1 has none"),
        ({"kind": [1, 2], "price": [1, 2, 3]}, "lists of 2 and of 3"),
        ({"kind": [1, 2], "price": 1}, "weights for 2 queries, but there are 200"),
        (3, "by must be"),
    ],
)
def test_a_bad_mix_is_refused(index, by, message):
    with pytest.raises(bsse.InputError, match=message):
        index.search(QUERIES, by=by)


def test_a_verb_of_one_aspect_asks_which(index):
    for ask in (index.encode, index.evaluate, index.join):
        with pytest.raises(bsse.InputError, match="name one with --by: kind, maker, price"):
            ask(QUERIES)
    with pytest.raises(bsse.InputError, match="only search takes a mix"):
        index.encode(QUERIES, by="kind=1,price=1")
    with pytest.raises(bsse.InputError, match="'price' has no label or target"):
        index.predict(QUERIES, by="price")
    with pytest.raises(bsse.InputError, match="resolve needs an index with one aspect"):
        bsse.resolve(index.version.index.url)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"aspects": ["kind"]}, "give NAME=HOW:WHAT"),
        ({"aspects": ["kind=colour:kind"]}, "HOW is label, target, pairs or near"),
        ({"aspects": ["../a=label:kind"]}, "is no name"),
        ({"aspects": ["a=label:kind", "A=label:maker"]}, "named twice"),
        ({"aspects": {"a": {"bits": 8}}}, "a: it needs exactly one of"),
        ({"aspects": {"a": {"label": "kind", "bitz": 8}}}, "did you mean bits"),
        ({"aspects": ["a=label:kind"], "label": "maker"}, "does not go with --label"),
        ({"aspects": ["a=target:price", "b=near:Price"]}, "'Price' is a target already"),
        ({"aspects": ["a=label:kind", "b=near:prize"]}, "b: .*prize"),
        ({"aspects": ["a=near:price", "b=label:blank"]}, "b: .*(label|example)"),
    ],
)
def test_a_bad_aspect_is_refused_and_nothing_is_left(options, message, tmp_path, client):
    rows = ROWS[:60].assign(blank=None)
    with pytest.raises(bsse.InputError, match=message):
        bsse.build(rows, tmp_path / "out", client=client, **QUICK | options)
    assert not list(tmp_path.glob("out/versions/*")) and not (tmp_path / "out/CURRENT").exists()


def test_changes_reach_every_aspect_and_the_mix(copy):
    # One replaced row changes in the price alone, and another in all aspects.
    repriced, renewed = ROWS[5:6].assign(price=99.5), goods(1, 7000).assign(sku="p00006")
    added = pd.concat([repriced, renewed, goods(30, len(ROWS))])
    bsse.append(copy, added, replace=True)
    bsse.append(copy, repriced.assign(price=1.5), replace=True)
    gone = ["p00003", "p04210"]
    assert verify(bsse.delete(copy, gone, erase=True).version) == []

    rows = pd.concat([ROWS, added, repriced.assign(price=1.5)]).drop_duplicates("sku", keep="last")
    opened, rows = bsse.open_index(copy), rows[~rows.sku.isin(gone)]
    expected = mixed(distances(opened, added, rows), MIXES[0])
    found = opened.search(added, len(rows), by=MIXES[0])
    assert column(found, "distance", len(rows)) == pytest.approx(np.sort(expected))
    cells = [path.read_bytes() for path in copy.rglob("*.cells")]
    assert any(b"p00004" in one for one in cells) and not any(b"p00003" in one for one in cells)


def test_verify_finds_damage_in_a_further_aspect_and_in_the_mix(copy):
    (version,) = copy.glob("versions/*")
    (version / "aspects/maker/buckets/shard=0/stray.parquet").touch()
    next(version.glob("mix/cells/0/*")).write_bytes(b"")
    damaged, stray = verify(bsse.open_index(copy).version)
    assert "mix/cells/0" in damaged and "aspects/maker/buckets/shard=0/stray" in stray


def test_another_table_takes_the_model_with_all_its_aspects(index, truth, tmp_path):
    other = bsse.build(ROWS[:50], tmp_path / "out", model=index, tables=2, key_bits=6)
    found = other.search(QUERIES, by=MIXES[2])
    assert column(found, "distance") == pytest.approx(
        np.sort(mixed(truth, MIXES[2])[:, :50])[:, :10]
    )


def test_an_index_with_one_notion_has_one_aspect_and_the_released_layout(tmp_path):
    unpack_released("format-2", tmp_path)
    released = next(tmp_path.rglob("CURRENT")).parent
    index = bsse.open_index(released)
    first = index.version.store.ids_of(np.arange(2)).to_pylist()
    assert index.info()["aspects"] == ["default"]
    doubled, plain = index.search(ids=first, by={"default": 2}), index.search(ids=first)
    assert doubled["id"] == plain["id"] and doubled["distance_default"] == plain["distance"]
    assert doubled["distance"].to_pylist() == [2 * d for d in plain["distance"].to_pylist()]
    manifest = json.loads(bsse.delete(released, first).version.folder.read("manifest.json"))
    assert manifest["format"] == 3 and not manifest.keys() & {"aspect", "further_aspects", "mix"}


def test_a_failed_build_of_an_array_resumes_each_aspect(tmp_path, client, monkeypatch):
    def fail(stages):
        raise OSError("the disk is full")

    features, meta = ROWS.filter(like="x")[:80].to_numpy(), ROWS[["kind", "maker"]][:80]
    options = QUICK | {"id": None, "bits": 8, "aspects": ["a=label:kind", "b=label:maker"]}
    build = partial(bsse.build, features, tmp_path / "out", meta=meta, client=client, **options)
    learned, learn = [], LearningStages.learn

    @wraps(learn)
    def counted(stages):
        result = learn(stages)
        learned.append(stages.asked.label)
        return result

    monkeypatch.setattr(LearningStages, "learn", counted)
    with monkeypatch.context() as patch, pytest.raises(OSError, match="the disk is full"):
        patch.setattr(LearningStages, "buckets", fail)
        build()
    assert learned and not (tmp_path / "out/CURRENT").exists()
    assert len(build().search(features[:3])) == 30 and sorted(learned) == ["kind", "maker"]
    emptied = bsse.delete(tmp_path / "out", list(range(80)))
    assert not len(emptied.search(features[:3])) and verify(emptied.version) == []


def test_a_job_of_pairs_and_targets_on_text_is_read_once_and_guarded(
    tmp_path, client, monkeypatch, caplog
):
    rows = ROWS[:240].drop(columns=["x0", "x1"])
    kinds = rows.kind.map("abcd".index).to_numpy()
    rows.assign(title=sentences(kinds, 8, np.random.default_rng(0))).to_csv(
        tmp_path / "rows.csv", index=False
    )
    alike = rows.sort_values("maker").sku.to_numpy().reshape(-1, 2)
    pd.DataFrame(alike, columns=["left", "right"]).to_csv(tmp_path / "pairs.csv", index=False)
    aspects = {
        "words": "near:title",
        "maker": {"pairs": "pairs.csv", "method": "whitened", "ignore": ["title", "maker", "kind"]},
        "price": {"target": "price", "ignore": "title"},
    }
    keys = {"version": 1, "data": "rows.csv", "out": "out", "bits": 16, "aspects": aspects}
    (tmp_path / "job.yaml").write_text(yaml.safe_dump(keys | QUICK, sort_keys=False))
    job = load_job(tmp_path / "job.yaml")
    options = QUICK | {"bits": 16, "aspects": job.aspects, "client": client}

    scans, scan = [], ambiguities.scan
    monkeypatch.setattr(ambiguities, "scan", lambda *given: scans.append(1) or scan(*given))
    built = bsse.build(job.data, job.out, **options)
    assert len(scans) == 1
    assert built.info(by="maker")["features"] == ["stock", "x2", "x3"]
    assert built.predict(job.data).column_names == ["query_id", "price"]
    found = built.search(job.data, 1, by="words,maker")
    assert found["distance"].to_pylist() == [0] * len(rows)
    assert bsse.build(job.data, job.out, **options).info()["version"] == built.info()["version"]

    # The aspect with text has wider rows, and so smaller chunks than the others.
    assert len({aspect.store.chunk_rows for aspect in built.version.aspects.values()}) == 2
    caplog.clear()
    later = pd.read_csv(job.data)[:20].assign(sku=lambda rows: "new " + rows.sku)
    grown = bsse.append(job.out, later)
    found = grown.search(id="p00001", by="words,price", where="price > 0", show="title,stock")
    assert found["id"][0].as_py() == "new p00001" and "no use for" not in caplog.text

    del options["aspects"]
    two = {"words": "near:title", "price": aspects["price"]}
    with pytest.raises(RefusedError, match="for the aspect price, the held-out ROC area"):
        bsse.build(job.data, job.out, aspects=two, min_roc_area=0.9, max_drop=1, **options)
    assert bsse.open_index(job.out).info()["aspects"] == list(aspects)


def test_a_server_mixes_aspects_within_its_limits_and_labels_one(index, tmp_path):
    http, live = in_process(index.version.index.url, tmp_path / "answers.csv", by="maker")
    live.load_current()
    assert http.get("healthz").json()["status"] == "ok"
    queries = QUERIES[:60].to_dict("records")
    for by in (MIXES[2], "price"):
        answer = http.post("search", json={"queries": queries[:2], "by": by}).json()
        assert answer["rows"] == index.search(queries[:2], by=by).to_pylist()
        refused = http.post("search", json={"queries": queries, "by": by, "radius": 1e9})
        assert "too many rows" in refused.json()["detail"]
    about = http.get("page/about").json()
    assert about["aspects"] == list(ASPECTS)
    assert {"price", "x0"} <= {column["name"] for column in about["columns"]}
    cells = dict(http.post("page/rows", json={"ids": ["p00001"]}).json()["rows"][0]["cells"])
    assert {"kind", "maker", "price", "stock", "x0"} <= cells.keys()
    report = http.post("page/report", json={"aspect": "price"}).json()["html"]
    assert "<h1>" in report and "bsse report on the aspect price" in report
    assert http.post("page/label", json={"action": "show"}).json()["pair"]
    unnamed, _ = in_process(index.version.index.url)
    refused = unnamed.post("page/review", json={"action": "show"})
    assert "start `bsse api` with --by" in refused.json()["detail"]

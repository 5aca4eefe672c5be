import shutil

import duckdb
import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from scipy.special import expit

import bsse
from benchmarks.matching_data import pairwise
from benchmarks.people import Population
from bsse.execution.job import Runtime
from bsse.linkage.dedupe import run_dedupe
from bsse.options import DedupeOptions
from bsse.storage.verify import verify
from tests.support import QUICK, products, run_bsse


@pytest.fixture(scope="module")
def found(index, client):
    return index.dedupe(client=client).to_pandas()


def home(index):
    return index.version.folder.url.rpartition("/versions/")[0]


def true_pairs(table):
    later = table[table.entity.duplicated()]
    firsts = table.drop_duplicates("entity").set_index("entity").id
    return pd.DataFrame({"left": later.id.to_numpy(), "right": firsts[later.entity].to_numpy()})


def test_clusters_are_the_entities_and_are_named_after_their_first_row(customers, found):
    table, known = customers
    unseen = known.entity.isna()
    assert pairwise(table.entity[unseen], found.cluster[unseen])[0] > 0.96
    assert found.id.tolist() == table.id.tolist()
    assert found.cluster.tolist() == found.groupby("cluster").id.transform("first").tolist()
    assert found.probability.between(0, 1).all()


def test_appended_rows_join_their_clusters_however_many_and_thin_ones_stay_alone(
    customers, index, found, client, tmp_path
):
    population, table = Population(7), customers[0].drop(columns="entity")
    person = population.person()
    crowd = pd.DataFrame([population.record(person) for _ in range(200)] + [person] * 100)
    thin = pd.DataFrame(
        [{"city": table.city[0]}] * 200 + [{"first_name": "Unknown"}] * 50 + [{}] * 50
    )
    new = pd.concat([table.dropna()[:20], crowd, thin], ignore_index=True)
    shutil.copytree(home(index), tmp_path / "index")
    grown = bsse.append(
        tmp_path / "index", new.assign(id=[f"n{n}" for n in new.index]), client=client
    )
    assert verify(grown.version) == []
    old, copies, crowd, thin = np.split(
        grown.dedupe(client=client)["cluster"].to_numpy(), [2000, 2020, 2320]
    )
    assert (old == found.cluster).mean() > 0.995
    assert copies.tolist() == old[table.dropna().index[:20]].tolist()
    assert pd.Series(crowd).value_counts().iloc[0] >= 295
    assert thin.tolist() == [f"n{n}" for n in range(320, 620)]


@pytest.mark.slow
def test_a_rebuild_from_similar_pairs_alone_carries_the_ids_over(
    customers, found, client, tmp_path
):
    table = customers[0]
    pairs, rows = true_pairs(table).sample(150, random_state=0), table[::-1]
    rebuilt = bsse.build(rows.drop(columns="entity"), tmp_path, id="id", pairs=pairs, client=client)
    again = rebuilt.dedupe(previous=found, client=client).to_pandas()[::-1]
    assert pairwise(table.entity, again.cluster)[0] > 0.94
    assert (again.cluster.to_numpy() == found.cluster).mean() > 0.97


def test_rules_hold_and_a_split_cluster_leaves_its_id_to_its_larger_part(index, found, client):
    sizes = found.groupby("cluster").id.transform("size")
    first, *others = found.id[found.cluster == found.cluster[sizes == 4].iloc[0]]
    loners = found.id[sizes == 1][:2].tolist()
    rules = [(first, other, False) for other in others] + [(*loners, True)]
    pairs = pd.DataFrame(rules, columns=["left", "right", "similar"])
    ruled = (
        index.dedupe(pairs=pairs, previous=found, client=client).to_pandas().set_index("id").cluster
    )
    assert set(ruled[others]) == {first} and (ruled == ruled[first]).sum() == 1
    assert ruled[loners[0]] == ruled[loners[1]]
    clash = pd.DataFrame(
        {"left": ["c0", "c1", "c0"], "right": ["c1", "c2", "c2"], "similar": [1, 1, 0]}
    )
    with pytest.raises(bsse.InputError, match="'c0' and 'c2' must be apart"):
        index.dedupe(pairs=clash, client=client)


def test_a_row_that_leaves_its_id_behind_takes_no_other_rows_id(index, found, client):
    sizes = found.groupby("cluster").id.transform("size")
    first, *others = found.id[found.cluster == found.cluster[sizes == 4].iloc[0]]
    apart = pd.DataFrame({"left": first, "right": others, "similar": False})
    runs = [found]
    for _ in range(2):
        runs.append(index.dedupe(pairs=apart, previous=runs[-1], client=client).to_pandas())
    names = runs[1].set_index("id").cluster
    assert names[first] not in set(found.id) and runs[2].equals(runs[1])
    assert (names.drop(first) == found.set_index("id").cluster.drop(first)).all()


def test_a_deleted_id_still_names_its_cluster_but_an_erased_one_does_not(
    index, found, client, tmp_path
):
    sizes = found.groupby("cluster").id.transform("size")
    first, *others = found.id[found.cluster == found.cluster[sizes == 4].iloc[0]]
    shutil.copytree(home(index), tmp_path / "index")
    for erase, name in ((False, first), (True, others[0])):
        smaller = bsse.delete(tmp_path / "index", [first], erase=erase)
        found = smaller.dedupe(previous=found, client=client).to_pandas()
        assert set(found.set_index("id").cluster[others]) == {name}
    assert first not in set(found.cluster)


def test_a_failed_run_writes_nothing_and_the_next_resumes(index, found, client, tmp_path):
    options, ran = DedupeOptions(out=str(tmp_path / "clusters.parquet")), []

    def fail_once(name, stage):
        ran.append(name)
        if ran == ["candidates", "score", "cluster"]:
            raise ZeroDivisionError
        stage()

    with pytest.raises(ZeroDivisionError):
        run_dedupe(index.version, options, Runtime(options, client, fail_once))
    assert not [*tmp_path.iterdir()]
    run_dedupe(index.version, options, Runtime(options, client, fail_once))
    assert ran[3:] == ["cluster"]
    assert pd.read_parquet(options.out).equals(found) and len([*tmp_path.iterdir()]) == 1
    assert not (index.version.index / ".bsse/matching").files()


def test_merged_records_keep_leading_zeros(customers, index, found, client, tmp_path):
    index.dedupe(tmp_path / "sharded.csv", merged=tmp_path / "merged.parquet", client=client)
    merged = pd.read_parquet(tmp_path / "merged.parquet")
    assert merged.cluster.tolist() == found.cluster.unique().tolist() and merged.rows.sum() == 2000
    assert set(merged.postcode.dropna()) <= set(customers[0].postcode)
    assert merged.postcode.str.startswith("0").any()


def test_every_verb_reads_text(customers, index, client):
    table = customers[0]
    rows, pairs = table.set_index("id", drop=False), true_pairs(table[table.entity % 5 > 0])
    left, right = (rows.loc[pairs[side]].reset_index(drop=True) for side in ("left", "right"))
    typed = index.encode(table[:50].assign(postcode=pd.to_numeric(table.postcode[:50])))
    assert typed["code"].equals(index.version.store.read_rows(0)["code"][:50])
    near = index.search(left, k=8).to_pandas()
    assert len(
        near.merge(pairs, left_on=["query_id", "id"], right_on=["left", "right"])
    ) > 0.97 * len(pairs)
    judged = index.judge(left, right)
    assert np.mean(judged["similar"]) > 0.93
    assert np.mean(index.judge(left[1:], right[:-1])["similar"]) < 0.01
    assert index.judge(left[3:4], right[3:4])["probability"][0] == judged["probability"][3]
    assert index.judge(left[:0], right[:0]).num_rows == 0
    known = table[table.entity % 5 == 0].dropna()[:40].assign(id="new", surname=None)
    assert index.predict(known)["entity"].to_pylist() == known.entity.tolist()
    figures = index.evaluate(known)
    assert figures["accuracy"] == figures["plain_accuracy"] == 1
    joined = index.join(client=client).to_pandas()
    assert (rows.entity[joined.left_id].to_numpy() == rows.entity[joined.right_id]).mean() > 0.8
    buckets = f"'{index.info()['buckets']}/*/*.parquet'"
    blocked = f"""SELECT DISTINCT a.id AS left, b.id AS right
                  FROM {buckets} a JOIN {buckets} b USING (table_id, bucket)"""
    assert len(duckdb.sql(blocked).df().merge(pairs)) > 0.95 * len(pairs)


def test_an_explanation_adds_up_to_the_probability_that_judge_gives(customers, index):
    table = customers[0].set_index("id", drop=False)
    left, right = true_pairs(table).iloc[0]
    explained = index.explain(left, right)
    judged = index.judge(table.loc[[left]], table.loc[[right]])["probability"][0].as_py()
    assert expit(np.sum(explained["adds"])) == pytest.approx(judged)
    assert explained["left"][:7].to_pylist() == [
        None if pd.isna(v) else v for v in table.loc[left][2:]
    ]
    assert "log odds" in run_bsse("explain", home(index), left, right).stderr
    assert "no id 'nobody'" in run_bsse("explain", home(index), left, "nobody", status=2).stderr


@pytest.mark.parametrize("column", ["first_name", "surname", "dob"])  # These people move house.
def test_a_spoiled_column_gets_the_blame(column, customers, index, tmp_path):
    rows = customers[0].drop(columns="entity").dropna()[:12].reset_index(drop=True)
    copies = rows.assign(id="copy " + rows.id)
    spoiled = rows.assign(id="spoiled " + rows.id, **{column: np.roll(rows[column], 1)})
    shutil.copytree(home(index), tmp_path / "index")
    grown = bsse.append(tmp_path / "index", pd.concat([copies, spoiled]))
    losses = []
    for id in rows.id:
        whole, broken = (
            grown.explain(id, f"{kind} {id}").to_pandas().set_index("column").adds[:7]
            for kind in ("copy", "spoiled")
        )
        losses.append(whole - broken)
    mean = pd.DataFrame(losses).mean()
    # Some of these people change their surname, so another one rightly costs little.
    assert mean[column] > max(2 * mean.drop(column).max(), 0.25 if column == "surname" else 0.5)


def test_the_command_judges_with_the_matcher(customers, index, tmp_path):
    customers[0].dropna()[:3].to_csv(rows := tmp_path / "rows.csv", index=False)
    assert run_bsse("judge", home(index), rows, rows).stdout.count("true") == 3


def test_an_index_without_a_matcher_goes_by_its_code(client, tmp_path):
    rng = np.random.default_rng(0)
    points = rng.normal(size=(300, 8)).repeat(2, axis=0) + rng.normal(0, 0.02, (600, 8))
    table = pa.table({f"x{n}": column for n, column in enumerate(points.T)})
    plain = bsse.build(
        table, tmp_path, pairs=np.arange(200).reshape(-1, 2), method="plain", client=client
    )
    assert plain.info()["matcher"] is None and plain.info()["bits"] == 128
    found = plain.dedupe(merged=tmp_path / "merged.csv", client=client)
    assert pairwise(np.arange(600) // 2, found["cluster"])[0] > 0.95
    explained = plain.explain(0, 5)
    assert np.sum(explained["adds"]) == pytest.approx(
        plain.judge(table[:1], table[5:6])["distance"][0].as_py()
    )


def test_classes_are_learned_from_text_and_get_no_matcher(client, tmp_path):
    rng, table = np.random.default_rng(0), products().to_pandas()[["kind", "x2"]]
    nouns = {"a": ["boot", "shoe"], "b": ["mug", "cup"], "c": ["hat", "cap"], "d": ["pen", "ink"]}
    table["title"] = [
        f"{rng.choice(nouns[kind])} no{rng.integers(999)} large" for kind in table.kind
    ]
    built = bsse.build(table[:300], tmp_path, label="kind", client=client, **QUICK)
    assert built.info()["matcher"] is None
    assert built.evaluate(table[300:])["accuracy"] > 0.9

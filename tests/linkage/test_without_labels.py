"""`dedupe` of a table, on tables of several shapes, with empty cells, defaults and rules."""

import numpy as np
import pandas as pd
import pytest

import bsse
from benchmarks import matching_shapes as shapes
from benchmarks.matching_data import pairwise
from benchmarks.people import Population, people
from tests.support import run_bsse


def f1(rows, **options):
    found = bsse.dedupe(rows.drop(columns="entity"), id="id", **options)
    return pairwise(rows.entity, found["cluster"].to_pylist())[0]


def test_one_command_gives_the_clusters_of_a_build_and_leaves_only_them(tmp_path, client):
    people(400).to_pandas().drop(columns="entity").to_csv(tmp_path / "rows.csv", index=False)
    run_bsse("dedupe", "rows.csv", "-o", "clusters.csv", "--id", "id", cwd=tmp_path)
    assert sorted(path.name for path in tmp_path.iterdir()) == ["clusters.csv", "rows.csv"]
    options = {"id": "id", "client": client}
    index = bsse.build(tmp_path / "rows.csv", tmp_path / "index", method="plain", **options)
    expected = bsse.dedupe(tmp_path / "index").to_pandas()
    pd.testing.assert_frame_equal(pd.read_csv(tmp_path / "clusters.csv"), expected)
    assert bsse.dedupe(tmp_path / "rows.csv", **options) == index.dedupe()


def test_a_table_is_not_overwritten_and_an_index_takes_no_option_of_a_build(index, tmp_path):
    people(50).to_pandas().to_csv(table := tmp_path / "rows.csv", index=False)
    with pytest.raises(bsse.InputError, match="also an input"):
        bsse.dedupe(table, table)
    with pytest.raises(bsse.InputError, match="--ignore is for a table"):
        bsse.dedupe(index.version.index.url, ignore="city")
    with pytest.raises(bsse.InputError, match="nobody"):
        bsse.dedupe(table, tmp_path / "clusters.csv", one_per="nobody")
    assert [path.name for path in tmp_path.iterdir()] == ["rows.csv"]


def test_vectors_need_no_index_either():
    rng = np.random.default_rng(0)
    vectors = rng.normal(size=(150, 32)).repeat(2, axis=0) + rng.normal(0, 0.02, (300, 32))
    assert bsse.dedupe(vectors)["cluster"].to_pylist() == (np.arange(300) // 2 * 2).tolist()


def test_short_common_columns_do_not_match_by_chance():
    assert f1(shapes.register(2000, seed=1)) > 0.9


@pytest.mark.parametrize("shape", [shapes.payments, shapes.mentions])
def test_large_entities_do_no_worse_than_equal_names(shape):
    rows = shape(25, 250, seed=1)
    assert f1(rows) > pairwise(rows.entity, rows.name)[0]


def test_common_names_alone_merge_nobody_and_the_verdict_says_so(tmp_path):
    population = Population(0)
    rng, words = population.random, [population.word(population.random) for _ in range(20)]
    names = [f"{rng.choice(words[:10])} {rng.choice(words[10:])}" for _ in range(1500)]
    others = pd.DataFrame([population.person() for _ in names])[["city", "surname"]]
    rows = others.set_axis(["town", "job"], axis=1).assign(name=names)
    index = bsse.build(rows, tmp_path / "index", method="plain")
    assert len(set(index.dedupe()["cluster"].to_pylist())) > 0.98 * len(rows)
    assert "many rows share a rare value of 'name'" in index.info()["verdict"]["evidence"]


def test_strangers_who_share_a_forms_defaults_stay_alone_and_are_reported(tmp_path):
    population, defaults = Population(3), {"dob": "1900-01-01", "email": "none@example.org"}
    strangers = pd.DataFrame([population.person() | defaults for _ in range(40)])
    rows = people(600).to_pandas().drop(columns=["id", "entity"])
    rows = pd.concat([strangers.assign(street="No fixed address"), rows], ignore_index=True)
    index = bsse.build(rows, tmp_path / "index", method="plain")
    assert index.dedupe()["cluster"].to_pylist()[:40] == list(range(40))
    assert index.info()["placeholders"] == {
        "dob": ["1900-01-01"],
        "email": ["none@example.org"],
        "street": ["no fixed address"],
    }


def test_namesakes_do_not_match_for_having_empty_cells(customers, index):
    rows, population = customers[0].drop(columns="entity").dropna()[:100], Population(9)
    others = pd.DataFrame([population.person() for _ in range(100)], rows.index)
    namesakes = others.assign(id=rows.id, first_name=rows.first_name, surname=rows.surname)
    for emptied in ([], ["email"], ["email", "postcode"]):
        judged = index.judge(namesakes.assign(**dict.fromkeys(emptied, "")), rows)
        assert not any(judged["similar"].to_pylist())


def test_a_partial_record_matches_by_what_identifies_and_not_by_what_is_common(tmp_path):
    population = Population(4)
    places = [("Cork", "Ireland"), *((town, "England") for town in ("York", "Hull", "Bath", "Ely"))]
    rows = pd.DataFrame([population.person() for _ in range(150)])
    rows[["city", "country"]] = places * 30
    rows = pd.concat([rows, rows.assign(street=rows.street.str[1:])[:100]], ignore_index=True)
    index, new = bsse.build(rows, tmp_path / "index", method="plain"), rows[100:150]
    found = index.match(new[["first_name", "surname", "email"]]).to_pandas()
    assert found.id.tolist() == new.index.tolist()
    assert not len(index.match(new[["city", "country"]]))


@pytest.mark.parametrize("answers", [["no"], ["yes", "no"], ["yes"], []])
@pytest.mark.slow
def test_a_stewards_few_odd_decisions_are_obeyed_and_do_no_harm(answers, tmp_path):
    rows = people(500, seed=3).to_pandas()
    twins = rows[rows.entity.duplicated(keep=False)].sort_values("entity").id.tolist()
    odd = {"no": twins[:2], "yes": [twins[20], twins[40]]}
    pairs = pd.DataFrame(
        [[*odd[said], said] for said in answers], None, ["left", "right", "similar"]
    )
    pairs.to_csv(tmp_path / "pairs.csv", index=False)
    found = bsse.dedupe(rows.drop(columns="entity"), id="id", pairs=tmp_path / "pairs.csv")
    clusters = found.to_pandas().set_index("id").cluster
    assert [clusters[odd[said]].nunique() for said in answers] == [1 + (a == "no") for a in answers]
    assert pairwise(rows.entity, clusters)[0] > f1(rows) - 0.05


def test_an_empty_record_matches_nothing_in_a_tiny_index(tmp_path):
    rows = people(400).to_pandas().sort_values("entity").drop(columns="entity")[:12]
    index = bsse.build(rows, tmp_path / "index", id="id", method="plain")
    copy = rows.dropna()[:1]
    links = index.link(pd.concat([copy, pd.DataFrame({"id": ["empty"]})])).to_pandas()
    assert set(links.left_id) == set(copy.id)


def test_a_rule_binds_every_verb(tmp_path):
    rows = people(500).to_pandas().drop(columns="entity")
    rows["shop"] = np.random.default_rng(0).choice(["north", "south", "web"], len(rows))
    index = bsse.build(rows, tmp_path / "index", id="id", method="plain", one_per="shop")
    shops, found = rows.set_index("id").shop, index.dedupe().to_pandas()
    assert found.cluster.duplicated().sum() > 100
    assert not found.assign(shop=rows.shop).duplicated(["cluster", "shop"]).any()
    assert not any(index.judge(rows, rows)["similar"].to_pylist())

    links = index.link(rows.assign(shop="post")).to_pandas()
    assert len(links) > 200 and not links.right_id.duplicated().any()
    assert not links.assign(shop=links.right_id.map(shops)).duplicated(["left_id", "shop"]).any()

    pairs = index.join(radius=index.version.aspect.embedding.weights.sum() / 4).to_pandas()
    assert len(pairs) and (pairs.left_id.map(shops) != pairs.right_id.map(shops)).all()
    with pytest.raises(bsse.InputError, match="use dedupe"):
        index.join(radius=1, clusters=tmp_path / "chains.csv")


def test_a_rows_partners_agree_where_they_must(tmp_path):
    rows = people(300).to_pandas().drop(columns="entity").assign(country="France")
    person = rows.dropna()[:1]
    rows = pd.concat([rows, person.assign(id="abroad", country="Spain")], ignore_index=True)
    index = bsse.build(rows, tmp_path / "index", id="id", method="plain", must_agree="country")
    links = index.link(person.assign(id="new", country="")).to_pandas()
    assert rows.set_index("id").country[links.right_id].nunique() == 1

import shutil
from functools import partial

import duckdb
import numpy as np
import pandas as pd
import pytest

import bsse
from benchmarks.matching_data import pairwise
from benchmarks.people import people
from bsse.execution.job import Runtime
from bsse.indexing import carry_entities
from bsse.indexing.resolve import run_resolve
from bsse.linkage.blocking import stored_rows
from bsse.linkage.entities import entity_ids
from bsse.linkage.scoring.matcher_scorer import MatcherScorer
from bsse.options import ResolveOptions
from bsse.storage import entities as stored_entities
from bsse.storage.publish import rollback
from bsse.storage.verify import verify
from tests.support import run_bsse, unpack_released

PEOPLE = people(700).to_pandas()
ROWS = PEOPLE.drop(columns="entity")


@pytest.fixture(scope="module")
def resolved(tmp_path_factory):
    """The first 600 people. Version 1 is the build, and version 2 has entities."""
    folder = tmp_path_factory.mktemp("resolved")
    known = PEOPLE.entity.astype("Int64").where(PEOPLE.entity % 2 == 0)
    bsse.build(PEOPLE.assign(entity=known)[:600], folder, id="id", label="entity")
    bsse.resolve(folder)
    return folder


@pytest.fixture
def folder(resolved, tmp_path):
    return shutil.copytree(resolved, tmp_path / "index")


def entities(folder):
    return bsse.open_index(folder).entities().to_pandas().set_index("id").entity


def changes(folder, since=None):
    """(change, entity, other) tuples, with 0 for no other."""
    path = folder.parent / "changes.parquet"
    bsse.open_index(folder).entities(changes=path, since=since)
    return [*pd.read_parquet(path).fillna(0).iloc[:, 1:].itertuples(index=False, name=None)]


def of_size(found, size, place=0):
    """An entity with so many rows, and their ids."""
    counts = found.value_counts().sort_index()
    entity = counts.index[counts == size][place]
    return entity, found.index[found == entity].tolist()


def decide(folder, left, right, similar):
    pairs = pd.DataFrame({"left": left, "right": right, "similar": similar})
    bsse.resolve(folder, pairs=pairs)
    return entities(folder)


def test_the_first_entities_are_dedupes_clusters_and_sql_reads_them(folder):
    index = bsse.open_index(folder)
    found, clusters = index.entities(), index.dedupe()
    assert pairwise(clusters["cluster"], found["entity"])[0] == 1
    assert found["probability"].equals(clusters["probability"])
    query = f"SELECT id, entity, probability FROM '{index.info()['entities']}/*.parquet'"
    assert duckdb.sql(query).df().equals(found.to_pandas())
    assert changes(folder) == [("created", n, 0) for n in sorted(set(entities(folder)))]
    assert abs(np.corrcoef(entities(folder).unique(), range(len(changes(folder))))[0, 1]) < 0.2
    assert bsse.resolve(folder).info()["version"] == index.info()["version"]
    assert verify(index.version) == []


@pytest.mark.parametrize("by_blocks", [False, True])
def test_new_rows_end_as_a_full_run_would_have_them(by_blocks, folder, caplog, monkeypatch):
    if by_blocks:  # As in a large index.
        monkeypatch.setattr(stored_rows, "_SCANNED_PAIRS", 0)
    before = entities(folder)
    bsse.append(folder, ROWS[600:])
    assert entities(folder)[600:].isna().all() and "is due for 100 rows" in caplog.text
    bsse.resolve(folder)
    after = entities(folder)
    bsse.resolve(folder, full=True)
    assert pairwise(entities(folder), after)[0] > 0.99
    assert pairwise(PEOPLE.entity, after)[0] > 0.95 and (after[:600] == before).mean() > 0.99


def test_a_sync_has_only_the_changed_rows_entity_scored(folder, monkeypatch):
    before, rows = entities(folder), ROWS[:600].copy()
    _, ids = of_size(before, 3)
    rows.loc[rows.id == ids[0], "email"] = "new@address.example"
    rows.to_parquet(table := folder.parent / "rows.parquet")
    bsse.append(folder, table, sync=True)
    scored, score = [], MatcherScorer.probabilities
    monkeypatch.setattr(
        MatcherScorer, "probabilities", lambda *given: scored.append(given[2]) or score(*given)
    )
    bsse.resolve(folder)
    assert rows.id.isin(ids).to_numpy()[np.vstack(scored)].any(axis=1).all()
    assert entities(folder).equals(before) and changes(folder, 2) == []
    bsse.append(folder, table, sync=True)
    assert len(bsse.open_index(folder).versions()) == 4


def test_the_larger_part_keeps_the_id_through_a_merge_and_a_split(folder):
    before = entities(folder)
    (small, few), (large, many) = of_size(before, 2), of_size(before, 4)
    after = decide(folder, [few[0]], [many[0]], True)
    assert after.equals(before.replace(small, large))
    assert changes(folder, 2) == [("merged", small, large)]
    after = decide(folder, [many[0]], [few[0]], False)
    assert changes(folder, 3) == [("split", before.max() + 1, large)]
    assert after.equals(before.replace(small, before.max() + 1))


def test_a_deletion_can_split_an_entity_and_retires_one_at_once(folder):
    before = entities(folder)
    (small, few), (large, many) = of_size(before, 2), of_size(before, 4)
    (bridge, (middle,)), (lone, (alone,)) = of_size(before, 1), of_size(before, 1, 1)
    assert decide(folder, middle, [few[0], many[0]], True)[few[1]] == large
    bsse.delete(folder, [middle, alone])
    assert changes(folder, 3) == [("retired", lone, 0)]
    bsse.resolve(folder)
    assert changes(folder, 4) == [("split", before.max() + 1, large)]
    assert not {small, bridge, lone} & set(entities(folder))


def test_a_row_that_becomes_another_person_leaves_the_id_to_the_row_that_stayed(folder):
    entity, (first, second) = of_size(entities(folder), 2)
    bsse.append(folder, people(1, seed=5).to_pandas().assign(id=first), replace=True)
    after = bsse.resolve(folder) and entities(folder)
    assert after[second] == entity != after[first]


def test_a_rollback_reuses_no_id_and_its_changes_are_undone(folder):
    before, strangers = entities(folder), people(50, seed=5).to_pandas().dropna()
    bsse.append(folder, strangers[:1].assign(id="one"))
    bsse.resolve(folder)
    rollback(folder, "2")
    assert entities(folder).equals(before)
    bsse.append(folder, strangers[1:2].assign(id="other"))
    bsse.resolve(folder)
    last = before.max()
    assert changes(folder, 4) == [("retired", last + 1, 0), ("created", last + 2, 0)]
    bsse.delete(folder, ["c0"], erase=True)
    assert changes(folder, 2)[0] == ("created", last + 2, 0)
    assert changes(folder, 1) == changes(folder)
    with pytest.raises(bsse.InputError, match="copy all the entities again"):
        changes(folder, 4)


def test_ids_and_decisions_outlast_a_rebuild_and_go_with_an_erasure(folder):
    (_, (one,)), (_, (other,)) = of_size(entities(folder), 1), of_size(entities(folder), 1, 1)
    before = decide(folder, [one], [other], True)
    bsse.build(ROWS[::-1], folder, id="id", method="plain", seed=1)
    assert entities(folder)[before.index].equals(before.astype(float))
    after = bsse.resolve(folder) and entities(folder)
    assert after[one] == after[other] and (after[before.index] == before).mean() > 0.95
    version = bsse.delete(folder, [one], erase=True).version
    assert not len(pd.read_parquet(f"{version.folder.url}/resolution/decisions.parquet"))
    assert one not in entities(folder) and verify(version) == []


def test_a_rebuild_with_other_ids_retires_every_entity(folder, resolved, caplog):
    before = entities(folder)
    bsse.build(ROWS.drop(columns="id"), folder, model=resolved)
    assert "every entity is retired" in caplog.text
    assert changes(folder, 2) == [("retired", n, 0) for n in sorted(set(before))]
    assert bsse.resolve(folder) and entities(folder).min() > before.max()


def test_a_decision_that_contradicts_the_stored_ones_is_refused_and_one_can_be_withdrawn(
    folder, caplog
):
    a, b, c = (of_size(entities(folder), 1, place)[1][0] for place in range(3))
    decide(folder, [a, b], [b, c], True)
    clusters = bsse.open_index(folder).dedupe().to_pandas().set_index("id").cluster
    assert clusters[a] == clusters[b] == clusters[c]
    with pytest.raises(bsse.InputError, match=r"must be apart.*stored decisions"):
        decide(folder, [a], [c], False)
    assert "withdraws" not in caplog.text
    after = decide(folder, [b], [a], "?")
    assert "a ? withdraws 1 stored decision" in caplog.text
    assert after[a] != after[b] == after[c]


def test_rules_bind_dedupe_resolve_and_the_steward(tmp_path, caplog):
    rng, folder = np.random.default_rng(0), tmp_path / "index"
    rows = ROWS.assign(shop=rng.choice(["a", "b", "c", None], 700), tax=None)
    rows.loc[::2, "tax"] = rng.choice(["gb", "fr"], 350)
    index = bsse.build(
        rows[:600], folder, id="id", method="plain", one_per="shop", must_agree="tax"
    )
    bsse.resolve(folder)
    bsse.append(folder, rows[600:])
    for found in (index.dedupe()["cluster"], bsse.resolve(folder).entities()["entity"]):
        groups = rows[: len(found)].groupby(found.to_numpy())
        assert groups.size().max() > 2 and groups.tax.nunique().max() == 1
        assert groups.shop.nunique().equals(groups.shop.count())

    one, other = rows.id[(rows.shop == "a") & rows.tax.isna()][:2]
    middle = rows.id[rows.shop.isna() & rows.tax.isna()].iloc[0]
    pairs = pd.DataFrame({"left": middle, "right": [one, other]})
    for run in (index.dedupe, partial(bsse.resolve, folder)):
        with pytest.raises(bsse.InputError, match="together breaks --one-per shop"):
            run(pairs=pairs)
    assert decide(folder, [one], [middle], True)[[one, middle]].nunique() == 1
    bsse.append(folder, rows[rows.id == middle].assign(shop="a"), replace=True)
    assert decide(folder, [one], [middle], True)[[one, middle]].nunique() == 2
    assert "set aside while they break a rule" in caplog.text


@pytest.mark.parametrize("failing", ["cluster", "entities", "publish"])
def test_a_failed_run_publishes_nothing_and_the_next_resumes(failing, folder, tmp_path):
    before = bsse.append(folder, ROWS[600:]).info()["version"]
    calm, ran = shutil.copytree(folder, tmp_path / "calm"), []

    def fail_once(name, stage):
        ran.append(name)
        if name != "publish" or ran.count(name) > 1 or name != failing:
            stage()
        if name == failing and ran.count(name) == 1:
            raise ZeroDivisionError

    options = ResolveOptions(index=str(folder))
    with pytest.raises(ZeroDivisionError):
        run_resolve(options, Runtime(options, run_stage=fail_once))
    assert bsse.open_index(folder).info()["version"] == before
    run_resolve(options, Runtime(options, run_stage=fail_once))
    assert ran.count("score") == 1
    assert bsse.open_index(folder).entities() == bsse.resolve(calm).entities()


@pytest.mark.slow
def test_workers_give_what_threads_do(folder, tmp_path, client):
    other = shutil.copytree(folder, tmp_path / "other")
    for place, workers in ((folder, None), (other, client)):
        bsse.append(place, ROWS[550:650].assign(city="Leeds"), replace=True, client=workers)
        bsse.resolve(place, client=workers)
    assert entities(folder).equals(entities(other))


@pytest.mark.slow
def test_entities_in_many_parts_and_changes_in_many_files(folder, tmp_path, monkeypatch):
    def history(place):
        rollback(place, "1")
        bsse.resolve(place)
        for ids in (ROWS.id[128:192], ROWS.id[:9]):
            bsse.delete(place, ids.tolist())
        bsse.append(place, ROWS[600:])
        assert verify(bsse.resolve(place).version) == []
        return entities(place).to_dict(), changes(place)

    expected = history(shutil.copytree(folder, tmp_path / "other"))
    for module in (stored_entities, carry_entities, entity_ids):
        monkeypatch.setattr(module, "PART_SLOTS", 64)
    monkeypatch.setattr(stored_entities, "_MOST_CHANGE_FILES", 2)
    assert history(folder) == expected


def test_an_index_of_format_2_can_be_resolved(tmp_path):
    unpack_released("format-2", tmp_path)
    for name in ("records", "changed"):
        before = bsse.open_index(tmp_path / name).dedupe()
        after = bsse.resolve(tmp_path / name)
        assert pairwise(before["cluster"], after.entities()["entity"])[0] == 1
        assert verify(after.version) == []


@pytest.mark.slow
def test_the_commands(folder):
    assert "`bsse resolve` finds them" in run_bsse("entities", folder, "--at", 1, status=2).stderr
    assert run_bsse("entities", folder).stdout.startswith("id,entity,probability\nc0,")
    assert "give --changes too" in run_bsse("entities", folder, "--since", 1, status=2).stderr

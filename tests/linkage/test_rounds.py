"""From no labels to a matcher, by answering what the index asks."""

import os
import pty
import select
import termios

import numpy as np
import pandas as pd
import pytest

import bsse
from benchmarks.matching_data import pairwise
from benchmarks.people import people
from tests.support import run_bsse, running, wait_until


@pytest.fixture(scope="module")
def rows():
    return people(1500, seed=5).to_pandas()


@pytest.fixture(scope="module")
def plain(rows, client, tmp_path_factory):
    out = tmp_path_factory.mktemp("plain")
    return out, bsse.build(rows.drop(columns="entity"), out, id="id", method="plain", client=client)


def answered(sheet, left, right=None):
    """`left` and `right` give each id's entity."""
    sheet = sheet.to_pandas()
    truth = (
        left[sheet.left].to_numpy() == (left if right is None else right)[sheet.right].to_numpy()
    )
    return sheet.assign(similar=np.where(truth, "y", "n"))


def f1(index, entities, client):
    return pairwise(entities, index.dedupe(client=client)["cluster"].to_pylist())[0]


@pytest.mark.slow
def test_rounds_improve_on_the_guess_and_show_a_slip(rows, plain, client, tmp_path, caplog):
    entities, table, index = rows.set_index("id").entity, rows.drop(columns="entity"), plain[1]
    guessed = f1(index, rows.entity, client)
    assert guessed > 0.8
    assert "unsupervised" in caplog.text
    sheets, states = [], []
    for number in range(3):
        sheets.append(sheet := answered(index.suggest(50), entities))
        assert 5 <= (sheet.similar == "y").sum() <= 45
        if not number:
            by_id = table.set_index("id")
            sure = index.judge(by_id.loc[sheet.left], by_id.loc[sheet.right])["probability"]
            slip = sheet.loc[np.argmax(sure)].copy()
            sheet.loc[slip.name, "similar"] = "n"
        sheet.to_csv(tmp_path / f"round{number}.csv", index=False)
        index = bsse.build(
            table, tmp_path / "index", id="id", pairs=f"{tmp_path}/round*.csv", client=client
        )
        states.append(index.info()["round"])
    assert not pd.concat(sheets).duplicated(["left", "right"]).any()
    assert f1(index, rows.entity, client) > max(guessed, 0.96)
    first, last = states[0], states[-1]
    true_pairs = (rows.entity.value_counts() * (rows.entity.value_counts() - 1) // 2).sum()
    assert last["matches"] == pytest.approx(true_pairs, rel=0.15)
    assert (first["changed"], last["answers"]) == (None, 150)
    assert 0 < last["changed"] < 0.1 * true_pairs
    assert last["doubtful"] < first["doubtful"]
    assert {last["disputes"][0][side] for side in ("left", "right")} == {slip.left, slip.right}
    assert index.info()["matcher"]["quality"] is None


def test_no_question_repeats_anothers_values(rows, tmp_path):
    table = rows.drop(columns=["id", "entity"])[:400]
    table = pd.concat([table, table.dropna()[:1].sample(600, replace=True)], ignore_index=True)
    sheet = bsse.build(table, tmp_path / "index", method="plain").suggest(30).to_pandas()
    cells = sheet.filter(regex="^(left|right)_")
    assert len(cells) == 30 and not cells.duplicated().any()


def test_answers_of_one_kind_say_what_is_needed(rows, plain, client, tmp_path):
    sheet = answered(plain[1].suggest(40), rows.set_index("id").entity)
    options = {"id": "id", "ignore": ["entity"], "client": client}
    with pytest.raises(bsse.InputError, match="needs both kinds"):
        bsse.build(rows, tmp_path, pairs=sheet[sheet.similar == "n"], **options)
    more = plain[1].suggest(20, pairs=sheet[sheet.similar == "n"])
    assert "y" in set(answered(more, rows.set_index("id").entity).similar)
    index = bsse.build(rows, tmp_path, pairs=sheet[sheet.similar == "y"], **options)
    assert "needs some answers that are no" in index.info()["verdict"]["headline"]
    with pytest.raises(bsse.InputError, match=r"--method plain.*bsse suggest"):
        bsse.build(rows, tmp_path, **options)


@pytest.mark.slow
def test_a_handful_of_answers_does_no_harm_and_swapped_ones_show(rows, plain, client, tmp_path):
    sheet = answered(plain[1].suggest(50), rows.set_index("id").entity)
    options, guessed = (
        {"id": "id", "ignore": ["entity"], "client": client},
        f1(plain[1], rows.entity, client),
    )
    for few in (sheet[:8], sheet[sheet.similar == "y"]):
        assert (
            f1(bsse.build(rows, tmp_path, pairs=few, **options), rows.entity, client)
            > guessed - 0.02
        )
    swapped = sheet.replace({"similar": {"y": "n", "n": "y"}})
    assert bsse.build(rows, tmp_path, pairs=swapped, **options).info()["verdict"]["tone"] == "poor"


def test_only_an_unanswered_file_is_overwritten(plain, tmp_path):
    path = tmp_path / "round.csv"
    plain[1].suggest(5, path)
    plain[1].suggest(6, path)
    sheet = pd.read_csv(path)
    assert len(sheet) == 6
    for kept in (sheet.assign(similar=["y", *[None] * 5]), sheet[["left_city"]]):
        kept.to_csv(path, sep=";", index=False)
        before = path.read_bytes()
        with pytest.raises(bsse.InputError, match="would be lost"):
            plain[1].suggest(5, path)
        assert path.read_bytes() == before
    sheet.assign(similar="y").to_csv(path, index=False)
    with pytest.raises(bsse.InputError, match="holds answers"):
        plain[1].dedupe(path)


def test_questions_cross_two_tables_whose_ids_overlap(rows, client, tmp_path):
    turn = rows.groupby("entity").cumcount()
    left, right = (rows[turn == n].reset_index(drop=True).rename_axis("key") for n in (1, 0))
    tables = [own.drop(columns=["id", "entity"]).reset_index() for own in (left, right)]
    options = {"id": "key", "link": tables[0], "client": client}
    index = bsse.build(tables[1], tmp_path, method="plain", **options)
    sheet = answered(index.suggest(60), left.entity, right.entity)
    assert sheet.left_city.fillna("").tolist() == left.city[sheet.left].fillna("").tolist()
    index = bsse.build(tables[1], tmp_path, pairs=sheet, **options)
    links = index.link(tables[0], client=client).to_pandas()
    hits = (left.entity[links.left_id].to_numpy() == right.entity[links.right_id]).sum()
    assert 2 * hits / (len(links) + len(left)) > 0.93
    assert index.suggest(60).to_pandas().merge(sheet, on=["left", "right"]).empty


def test_vectors_are_asked_about_too(client, tmp_path):
    rng = np.random.default_rng(0)
    entities = pd.Series(rng.integers(0, 500, 1000))
    vectors = rng.normal(size=(500, 40))[entities] + rng.normal(0, 0.2, (1000, 40))
    index = bsse.build(vectors, tmp_path, method="plain", client=client)
    assert f1(index, entities, client) > 0.9
    sheet = answered(index.suggest(40), entities)
    assert set(sheet.similar) == {"y", "n"}
    index = bsse.build(vectors, tmp_path, pairs=sheet, client=client)
    assert f1(index, entities, client) > 0.95
    joined = index.join(client=client).to_pandas()
    truth = entities[joined.left_id].to_numpy() == entities[joined.right_id]
    assert truth.mean() == pytest.approx(joined.probability.mean(), abs=0.05)


def test_distinct_vectors_are_left_alone(client, tmp_path):
    vectors = np.random.default_rng(0).normal(size=(600, 40))
    index = bsse.build(vectors, tmp_path, method="plain", client=client)
    assert len(set(index.dedupe(client=client)["cluster"].to_pylist())) == 600


def label(index, path, keys):
    """The screen after each key, on a real pseudo-terminal."""
    ours, theirs = pty.openpty()
    ends = dict.fromkeys(("stdin", "stdout", "stderr"), theirs)
    with running("bsse", "label", index, "-o", path, **ends) as process:
        for key in keys:
            screen = bytearray()

            def asks(screen=screen):
                while select.select([ours], [], [], 0)[0]:
                    screen += os.read(ours, 65536)
                assert process.poll() is None, screen
                return b"q quit" in screen and not termios.tcgetattr(theirs)[3] & termios.ICANON

            wait_until(asks)
            yield screen.decode()
            os.write(ours, key.encode())
        assert process.wait(120) == 0
    os.close(ours)
    os.close(theirs)


def test_label_saves_each_key_undoes_and_carries_on(plain, tmp_path):
    path, saved = tmp_path / "answers.csv", []
    screens = []
    for screen in label(plain[0], path, "yn?un" + "yn" * 30 + "q"):
        screens.append(screen)
        saved.append(pd.read_csv(path).similar.tolist() if path.exists() else [])
    assert saved[3:6] == [["yes", "no", "?"], ["yes", "no"], ["yes", "no", "no"]]
    assert screens[2].splitlines()[2:] == screens[4].splitlines()[2:]
    assert "≠" in "".join(screens)
    assert "Refitted" in "".join(screens)
    before = pd.read_csv(path).assign(note="seen")
    before.to_csv(path, sep=";", index=False)
    first, _ = label(plain[0], path, "y\x03")
    assert "63 answers" in first
    after = pd.read_csv(path)
    assert after.note.count() == 63
    assert len(after.drop_duplicates(["left", "right"])) == 64
    assert "needs a terminal" in run_bsse("label", plain[0], "-o", path, status=2).stderr

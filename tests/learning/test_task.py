"""Reading labels as classes or as entities."""

import numpy as np
import pandas as pd
import pytest

import bsse
from bsse.learning.examples.types import Similarity
from bsse.learning.task import read_task


def clusters(n_labels, size, noise=0.8):
    rng, labels = np.random.default_rng(0), np.arange(n_labels * size) % n_labels
    return rng.normal(size=(n_labels, 24))[labels] + rng.normal(0, noise, (len(labels), 24)), labels


def reading(points, labels, is_labelled, asked="auto", is_text=False):
    rows = np.flatnonzero(is_labelled)
    similarity = Similarity(rows, labels=labels[rows, None])
    return read_task(asked, similarity, len(points), points.__getitem__, is_text)


@pytest.mark.parametrize("n_labelled", [2, 3, 4, 16, 17])
def test_labels_that_the_unlabelled_rows_share_are_classes_however_few(n_labelled):
    points, labels = clusters(60, 40)
    assert not reading(points, labels, np.arange(2400) < 60 * n_labelled).are_entities


@pytest.mark.parametrize("size", [2, 16, 17, 100])
def test_labels_that_the_unlabelled_rows_lack_are_entities_however_large(size):
    points, labels = clusters(100, size)
    assert reading(points, labels, labels % 5 == 0).are_entities


def test_classes_that_were_labelled_in_one_source_only_stay_classes():
    points, labels = clusters(20, 100)
    from_first = np.arange(2000) < 1000
    assert not reading(points + 5 * from_first[:, None], labels, from_first).are_entities


@pytest.mark.parametrize(("size", "noise", "are_entities"), [(2, 0.8, True), (12, 1.2, False)])
def test_many_small_labels_are_classes_only_if_learning_each_one_helps(size, noise, are_entities):
    points, labels = clusters(60, size, noise)
    found = reading(points, labels, labels >= 0)
    assert found.are_entities == are_entities and "learning each one" in found.reason


@pytest.mark.parametrize(("noise", "are_entities"), [(0.5, True), (3, False)])
def test_texts_that_are_near_copies_are_entities(noise, are_entities):
    points, labels = clusters(30, 40, noise)
    assert reading(points, labels, labels >= 0, is_text=True).are_entities == are_entities


def test_the_task_can_be_asked_for_and_dedupe_warns_of_classes(tmp_path, client, caplog):
    rng, labels = np.random.default_rng(0), np.arange(120) % 4
    colours = np.array(["red", "green", "blue", "grey"])[labels]
    table = pd.DataFrame({"kind": labels, "colour": colours, "size": rng.normal(size=120)})
    options = {"label": "kind", "method": "plain", "client": client}
    classes = bsse.build(table, tmp_path / "classes", **options)
    assert classes.info()["task"] == "classes" and "classes, because" in classes._repr_html_()
    classes.dedupe(client=client)
    assert "--task entities" in caplog.text
    entities = bsse.build(table, tmp_path / "entities", task="entities", **options)
    assert entities.info()["task"] == "entities" and entities.version.schema.records

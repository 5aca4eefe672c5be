"""Every verb gives a pair the same probability, apart from the documented prior."""

import numpy as np
import pandas as pd
import pyarrow.parquet as pq
import pytest

import bsse
from tests.support import unpack_released


@pytest.fixture(scope="module")
def released(tmp_path_factory):
    folder = tmp_path_factory.mktemp("released")
    for name in ("format-2", "format-2-matching"):
        unpack_released(name, folder)
    return folder


def as_pairs(table):
    return table.rename(columns={"left_id": "left", "right_id": "right"})[["left", "right"]]


@pytest.mark.parametrize("name", ["labelled", "answered", "changed", "vectors"])
def test_join_judge_explain_and_dedupe_agree(name, released):
    index = bsse.open_index(released / name)
    joined = index.join()
    prior = float(joined.schema.metadata[b"prior"]) if name == "changed" else None
    joined = joined.to_pandas()
    judged = index.judge(pairs=as_pairs(joined), prior=prior)
    np.testing.assert_allclose(judged["probability"], joined.probability, rtol=1e-9)
    for pair in joined.sort_values("probability")[:: len(joined) // 5].itertuples():
        explained = index.explain(pair.left_id, pair.right_id).schema.metadata[b"probability"]
        assert float(explained) == pytest.approx(pair.probability, rel=1e-5)
    if name != "changed":  # Its clusters are whole classes.
        clusters = index.dedupe().to_pandas().groupby("cluster").filter(lambda rows: len(rows) == 2)
        of_two = joined.merge(clusters, left_on=["left_id"], right_on=["id"]).merge(
            clusters, left_on=["right_id", "cluster"], right_on=["id", "cluster"]
        )
        assert len(of_two) > 20
        np.testing.assert_allclose(of_two.probability_y, of_two.probability_x, rtol=1e-9)


@pytest.mark.parametrize("name", ["linked", "crossed", "labelled"])
def test_a_link_does_not_depend_on_the_rows_that_came_with_it(name, released):
    index = bsse.open_index(released / name)
    rows = pq.read_table(released / f"{name}-queries.parquet").to_pandas()
    together = index.link(rows, threshold=0.01).to_pandas()
    alone = pd.concat(index.link(rows[at : at + 1], threshold=0.01).to_pandas() for at in range(8))
    assert len(alone) >= 4
    pd.testing.assert_frame_equal(alone.reset_index(drop=True), together[: len(alone)])
    joined = index.join(rows).to_pandas().merge(together, on=["left_id", "right_id"])
    assert len(joined) > 10
    np.testing.assert_allclose(joined.probability_x, joined.probability_y, rtol=1e-9)


def test_a_prior_does_not_lift_a_sparse_row_over_the_threshold(customers, index):
    city = customers[0].city.mode()[0]
    row = customers[0][:1].assign(**dict.fromkeys(customers[0].columns[2:])).assign(city=city)
    judged = index.judge(row, row, prior=0.99).to_pylist()[0]
    assert judged["probability"] <= 0.01 and not judged["similar"]


@pytest.mark.parametrize("name", ["answered", "vectors"])
def test_a_reused_model_keeps_what_its_answers_showed(name, released, tmp_path):
    index = bsse.open_index(released / name)
    rows = pq.read_table(released / f"{name}-queries.parquet")
    reused = bsse.build(rows, tmp_path, model=index)
    assert reused.join().schema.metadata[b"radius"] == index.join().schema.metadata[b"radius"]
    assert reused.judge(rows[1:], rows[:-1]) == index.judge(rows[1:], rows[:-1])
    assert reused.info()["verdict"]["headline"] == index.info()["verdict"]["headline"]

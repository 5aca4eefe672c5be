import numpy as np
import pandas as pd
import pytest

import bsse
from benchmarks.people import people


@pytest.fixture(scope="module")
def sides():
    """Both count their ids from 0. Of the left rows, some 40% have no partner."""
    table = people(3000, seed=3).to_pandas()
    turn = table.groupby("entity").cumcount()
    lost = table.entity % 7 < 2
    left, right = (
        table[(turn == 1) | ((turn == 0) & lost & ~table.entity.duplicated(keep=False))],
        table[(turn == 0) & ~lost],
    )
    left, right = (side.assign(id=np.arange(len(side))) for side in (left, right))
    truth = left.merge(right, on="entity")[["id_x", "id_y"]].set_axis(["left", "right"], axis=1)
    return left.drop(columns="entity"), right.drop(columns="entity"), truth


@pytest.fixture(scope="module")
def linked(sides, client, tmp_path_factory):
    left, right, truth = sides
    return bsse.build(
        right,
        tmp_path_factory.mktemp("linked"),
        id="id",
        link=left,
        pairs=truth[:150],
        client=client,
    )


def hits(links, truth):
    return pd.MultiIndex.from_frame(links[["left_id", "right_id"]]).isin(
        pd.MultiIndex.from_frame(truth)
    )


def test_links_are_right_about_as_often_as_they_say(sides, linked, client):
    left, right, truth = sides
    assert linked.info()["rows"] == len(right)
    links = linked.link(left, client=client).to_pandas()
    assert hits(links, truth).sum() > 0.93 * len(truth)
    assert hits(links, truth).mean() == pytest.approx(links.probability.mean(), abs=0.04)
    assert hits(links, truth).mean() > 0.95


def test_one_to_one_gives_a_row_its_likeliest_partner_only(sides, linked, client):
    left, _, truth = sides
    twice = pd.concat([left, left.assign(id=left.id + 10_000)])
    links = linked.link(twice, one_to_one=True, client=client).to_pandas()
    assert links.left_id.is_unique and links.right_id.is_unique
    assert hits(links.assign(left_id=links.left_id % 10_000), truth).sum() > 0.93 * len(truth)


def test_no_rows_link_to_nothing_and_repeated_ids_are_refused(sides, linked, client, tmp_path):
    assert linked.link(sides[0][:0], client=client).shape == (0, 3)
    with pytest.raises(bsse.InputError, match="duplicate id"):
        linked.link(sides[0].assign(id=1), tmp_path / "links.csv", client=client)
    assert not [*tmp_path.iterdir()]


def test_explain_takes_its_left_id_from_the_linked_table(sides, linked):
    left, right, truth = sides
    one, other = truth.iloc[200]
    explained = linked.explain(one, other).to_pandas().set_index("column").fillna("")
    assert explained.left["street"] == left.fillna("").street.iloc[one]
    assert explained.right["street"] == right.fillna("").street.iloc[other]


def test_context_is_used_where_judged_pairs_show_that_it_pays(client, tmp_path):
    rng = np.random.default_rng(0)
    words = np.array(["".join(word) for word in rng.choice(list("abcdefghijkl"), (9000, 5))])
    # Families differ in how much their members share, so only rank tells a partner from a cousin.
    shared = [" ".join(rng.choice(words, rng.integers(1, 12))) for _ in range(150)]
    names = [f"{shared[row // 4]} {words[row]}" for row in range(600)]
    right = pd.DataFrame({"name": names})
    left = pd.DataFrame({"name": [f"{name[:-2]}zz {rng.choice(words)}" for name in names]})
    rows = np.arange(400)
    pairs = np.vstack(
        [np.column_stack([rows, rows ^ flip, np.full(400, not flip)]) for flip in (0, 1, 2)]
    )
    built = bsse.build(right, tmp_path, link=left, pairs=pairs, client=client)
    assert built.info()["matcher"]["context"]
    links = (
        built.link(left, client=client).to_pandas().query("left_id >= 400 and left_id == right_id")
    )
    assert len(links) > 180
    for sides in ((left, right), (right, left)):
        judged = built.judge(*(side.iloc[links.left_id].reset_index(drop=True) for side in sides))
        np.testing.assert_allclose(judged["probability"], links.probability, rtol=1e-4)

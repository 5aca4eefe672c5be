"""`search --rescore`, against the cosine of the rows as they were given."""

import shutil

import numpy as np
import pandas as pd
import pytest
from scipy.spatial.distance import cdist

import bsse
from bsse.errors import DamagedIndexError
from bsse.folder import Folder
from bsse.search.cells import CellSearch
from bsse.search.rescoring import Rescoring
from bsse.storage.verify import verify
from bsse.storage.versions import Version
from tests.support import run_bsse

RNG = np.random.default_rng(0)
ALL = RNG.normal(size=(60, 40))[RNG.integers(60, size=6200)] + RNG.normal(1, 0.7, (6200, 40))
ROWS, QUERIES = ALL[:6000].astype(np.float32), ALL[6000:].astype(np.float32)
COSINES = cdist(QUERIES, ROWS, "cosine")


def table(vectors, ids):
    return pd.DataFrame({"id": ids, "vector": list(vectors), "odd": ids % 2})


def build(out, client, **options):
    options = {"id": "id", "ignore": "odd", "keep": "odd", "method": "plain", "bits": 64} | options
    return bsse.build(table(ROWS, 3 * np.arange(6000)), out, client=client, **options)


@pytest.fixture(scope="module")
def out(client, tmp_path_factory):
    folder = tmp_path_factory.mktemp("rescored")
    build(folder, client)
    return folder


def column(result, name, k=10):
    return result[name].to_numpy().reshape(-1, k)


def recall(result, cosines=COSINES):
    true = 3 * cosines.argsort(axis=1)[:, :10]
    return (column(result, "id")[:, :, None] == true[:, None]).any(axis=2).mean()


def test_rescoring_finds_the_nearest_by_cosine_where_the_code_does_not(out):
    index = bsse.open_index(out)
    found, exact = (index.search(QUERIES, rescore=True, exact=exact) for exact in (False, True))
    assert recall(exact) > 0.97 and recall(found) > 0.93 and recall(index.search(QUERIES)) < 0.5
    assert index.info()["rescoring"]["depth"] < 300
    assert found.column_names == ["query_id", "rank", "id", "distance", "score"]
    assert (np.diff(column(found, "score")) <= 0).all()
    pairs = QUERIES.repeat(10, axis=0), ROWS[found["id"].to_numpy() // 3]
    assert found["distance"].equals(index.judge(*pairs)["distance"])


def test_a_score_is_1_for_the_same_row_and_0_for_the_average_one(out):
    scores = column(bsse.open_index(out).search(ROWS[:50], 9999, rescore=True), "score", 6000)
    assert scores[:, 0].min() > 0.999 and abs(scores.mean()) < 0.05


def test_filters_radii_and_stored_rows_can_be_rescored(out):
    index = bsse.open_index(out)
    odd = index.search(QUERIES, rescore=True, where="odd = 1", show="odd")
    assert recall(odd, COSINES + 9 * (np.arange(6000) % 2 == 0)) > 0.93
    assert odd.column_names[-2:] == ["score", "odd"]
    assert not len(index.search(QUERIES, rescore=True, where="odd = 2"))
    assert not len(index.search(QUERIES[:0], rescore=True))
    near, ordered = (index.search(QUERIES[:1], radius=15, rescore=r) for r in (False, True))
    assert sorted(near["id"].to_pylist()) == sorted(ordered["id"].to_pylist())
    assert np.corrcoef(ordered["score"], COSINES[0, ordered["id"].to_numpy() // 3])[0, 1] < -0.99
    assert (np.diff(ordered["score"]) <= 0).all()
    stored = index.search(ids=list(range(0, 300, 3)), rescore=True)
    assert recall(stored, cdist(ROWS[:100], ROWS, "cosine") + 9 * np.eye(100, 6000)) > 0.85
    assert "score" in run_bsse("search", out, "--id", 3, "--rescore").stdout


def test_rows_that_are_not_cached_are_read_alone_and_give_the_same_answer(out, monkeypatch):
    aspect, spans, read = bsse.open_index(out).version.aspect, [], Folder.read_ranges
    monkeypatch.setattr(
        Folder, "read_ranges", lambda at, some: spans.extend(some) or read(at, some)
    )
    monkeypatch.setattr("bsse.storage.arrays._GAP_BYTES", 0)
    warm = Rescoring(aspect, CellSearch.of(aspect))
    queries = warm.unrounded(QUERIES)
    expected = warm.find(queries, 10).take(np.arange(20))
    assert not spans
    cold = Rescoring(aspect, CellSearch.of(aspect, cache_bytes=160 * 5999), cache_bytes=0)
    found = cold.find(queries.take(slice(2)), 10)
    np.testing.assert_equal(
        (found.scores, *found.neighbours[:3]), (expected.scores, *expected.neighbours[:3])
    )
    assert 0 < sum(stop - start for _, start, stop in spans) <= 2 * 40 * cold.depth


def test_without_vectors_the_unrounded_query_still_helps(tmp_path, client):
    index = build(tmp_path, client, keep_features=False)
    assert index.info()["rescoring"] is None and not list(tmp_path.rglob("vectors.zarr"))
    found = index.search(QUERIES, rescore=True)
    assert recall(found) > recall(index.search(QUERIES)) + 0.03
    within = index.search(QUERIES[:1], radius=64, rescore=True)
    assert within["score"][:10].to_pylist() == pytest.approx(
        found["score"][:10].to_pylist(), abs=0.03
    )


def test_vectors_follow_appends_replacements_and_erasures(out, tmp_path, client):
    shutil.copytree(out, tmp_path, dirs_exist_ok=True)
    erased = bsse.open_index(out).version.aspect.vectors.take(np.array([5])).tobytes()
    bsse.append(tmp_path, table(QUERIES[:2], np.array([9, 1])), replace=True, client=client)
    index = bsse.delete(tmp_path, pd.DataFrame({"id": [15]}), erase=True, client=client)
    found = index.search(np.vstack([QUERIES[:2], ROWS[[6, 5, 3]]]), 1, rescore=True).to_pandas()
    assert found.id[:3].tolist() == [9, 1, 18]
    assert (found.score > 0.999).tolist() == [True, True, True, False, False]
    assert not any(erased in file.read_bytes() for file in tmp_path.rglob("*") if file.is_file())
    assert verify(index.version) == []


def test_vectors_that_are_damaged_or_out_of_step_are_noticed(out, tmp_path):
    shutil.copytree(out, tmp_path, dirs_exist_ok=True)
    version, name = bsse.open_index(tmp_path).version, "vectors.zarr/c/0/0"
    shifted = np.roll(np.frombuffer(version.read(name), np.uint8), 40).tobytes()
    files = version.manifest.files | {name: version.folder.write(name, shifted)}
    with pytest.raises(DamagedIndexError, match="vectors"):
        bsse.open_index(tmp_path).search(QUERIES, rescore=True)
    (problem,) = verify(
        Version(version.folder, version.manifest.model_copy(update={"files": files}))
    )
    assert "vectors.zarr" in problem and "disagrees" in problem

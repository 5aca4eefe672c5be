"""Stored rows as queries, filters, shown columns, single queries and confidence."""

from concurrent.futures import ThreadPoolExecutor

import duckdb
import numpy as np
import pyarrow.compute as pc
import pytest

import bsse
from bsse.search.cells import CellSearch
from bsse.search.searcher import Searcher
from bsse.search.subsets import Subset
from bsse.storage.cell_files import CellReader
from tests.storage.stores import index_codes
from tests.support import QUICK, products, run_bsse


@pytest.fixture(scope="module")
def frame():
    n = np.arange(400)
    return (
        products()
        .to_pandas()
        .assign(
            price=np.where(n % 7, n / 4, np.nan),
            zip=[f"{row % 30:03d}" for row in n],
            day=np.datetime64("2024-01-01") + n % 50,
            new=np.where(n % 3, "true", "false"),
            shop=np.where(n % 5, np.where(n % 2, "O'Neil", "Ana"), None),
        )
    )


@pytest.fixture(scope="module")
def out(frame, client, tmp_path_factory):
    folder = tmp_path_factory.mktemp("kept")
    frame.to_csv(folder / "rows.csv", index=False)
    options = {"ignore": "price,zip,day,new", "keep": "price,zip,day,new,shop,x0", "client": client}
    bsse.build(folder / "rows.csv", folder / "index", id="sku", label="kind", **options, **QUICK)
    return folder / "index"


@pytest.mark.parametrize(
    "condition",
    [
        "price < 20",
        "20.5 >= price AND x0 > -0.1",
        "NOT price = 3 OR kind <> 'a'",
        "zip = '007'",
        "new IS NOT TRUE",
        "shop NOT IN ('Ana', 'Bo')",
        "NOT (shop IN ('Ana', NULL)) OR price IN (1, 2.5)",
        "shop = 'O''Neil' AND NOT new",
        "shop IS NULL OR (price IS NOT NULL AND new = TRUE)",
        "day BETWEEN '2024-01-10' AND DATE '2024-01-12'",
        '"PRICE" > 1000',
    ],
)
def test_a_filter_keeps_what_duckdb_keeps_before_the_nearest_are_taken(out, frame, condition):
    index = bsse.open_index(out)
    rows = duckdb.read_csv(str(out.parent / "rows.csv"))
    passing = {id for (id,) in rows.filter(condition).project("sku").fetchall()}
    ranked = index.search(frame[:1], 400)["id"].to_pylist()
    for k in (5, 400):
        result = index.search(frame[:1], k, where=condition)["id"].to_pylist()
        assert result == [id for id in ranked if id in passing][:k]


@pytest.mark.parametrize(
    "condition",
    [
        "abs(price) < 3",
        "price < (SELECT 1)",
        "price IN (FROM 'rows.csv')",
        "price < 1; price > 0",
        "price + 1 < 3",
        "x1 > 0",
        "zip = 7",
        "price = 'a'",
        "shop = Ana",
        "price <",
        "price BETWEEN SYMMETRIC 8 AND 2",
        "",
        "(" * 3000,
    ],
)
def test_a_condition_can_do_nothing_else(out, condition):
    with pytest.raises(bsse.InputError):
        bsse.open_index(out).search(id="p00001", where=condition)


def test_stored_rows_ask_and_are_judged(out, frame, tmp_path):
    index = bsse.open_index(out)
    result = index.search(
        ids=["p00009", "p00002"], k=4, where=pc.field("x0") < 5, show=["zip", "price"]
    )
    assert result.column_names == ["query_id", "rank", "id", "distance", "zip", "price"]
    others = [id for id in index.search(frame[9:10], 5)["id"].to_pylist() if id != "p00009"]
    assert result["id"].to_pylist()[:4] == others[:4]
    assert (
        result["zip"].to_pylist() == frame.set_index("sku").zip[result["id"].to_pylist()].tolist()
    )
    assert "p00009" not in index.search(id="p00009", radius=0)["id"].to_pylist()
    with pytest.raises(bsse.InputError, match="no id 'p9'"):
        index.search(id="p9")
    pairs = {"left": ["p00003", "p00001"], "right": ["p00004", "p00001"]}
    assert index.judge(pairs=pairs).equals(index.judge(frame.iloc[[3, 1]], frame.iloc[[4, 1]]))
    lines = run_bsse(
        "search", out, "--id", "p00009", "--where", "price < 1", "--show", "day"
    ).stdout
    assert sorted(line[-10:] for line in lines.splitlines()[1:]) == [f"2024-01-0{d}" for d in "234"]


def test_one_query_is_answered_as_in_a_table_and_warns_once(out, frame, caplog):
    index = bsse.open_index(out)
    for row in frame[:8].assign(x1=None).to_dict("records"):
        assert index.search(row).equals(index.search([row]))
        assert index.predict(row, details=True).equals(index.predict([row], details=True))
    assert len(caplog.messages) == len(set(caplog.messages)) > 0
    with pytest.raises(bsse.InputError, match="infinite"):
        index.search(row | {"x0": np.inf})


def count_calls(monkeypatch, owner, name):
    """Return a list that grows with each call of a method, which still does its work."""
    calls = []
    method = getattr(owner, name)

    def counted(*arguments):
        calls.append(arguments)
        return method(*arguments)

    monkeypatch.setattr(owner, name, counted)
    return calls


@pytest.mark.parametrize("query_id", [{}, {"sku": "mine"}])
def test_the_fast_path_for_one_query_gives_the_same_table(out, frame, query_id, monkeypatch):
    index = bsse.open_index(out)
    index.cells.probe_overhead_rows = -1e9  # So few rows would be scanned, never probed.
    calls = count_calls(monkeypatch, Searcher, "nearest_to_one")
    index.search(frame)
    for row in frame.dropna()[:8].drop(columns="sku").to_dict("records"):
        assert index.search(row | query_id, k=3).equals(index.search([row | query_id], k=3))
    assert len(calls) == 8


def test_threads_load_the_index_once(out, frame, monkeypatch):
    index = bsse.open_index(out)
    reads = count_calls(monkeypatch, CellReader, "read")
    with ThreadPoolExecutor(16) as pool:
        list(pool.map(index.search, frame[:16].to_dict("records")))
    assert len(reads) == len(index.version.manifest.tables.cell_parts)


def test_a_filter_that_keeps_far_rows_or_most_rows_keeps_the_recall(runner, tmp_path):
    rng = np.random.default_rng(0)
    points = rng.normal(size=(31_000, 6))
    weights = rng.uniform(1, 2, 72)
    codes = np.packbits(points @ rng.normal(size=(6, 72)) > rng.normal(size=72), axis=1)
    asked, stored = codes[:1000], codes[1000:]
    version = index_codes(runner, tmp_path, stored, weights)
    cells = CellSearch(version.folder, version.manifest.tables, weights)
    for passing in (points[1000:, 0] > 1, points[1000:, 0] > -1):
        subset = Subset(cells, passing)
        assert subset.is_sublinear
        result = subset.find(asked, 10)
        true = bsse.CodeIndex(stored[passing], weights).search(asked, 10)[0]
        assert np.array_equal(subset.find(asked, 10, exact=True).distances, true.ravel())
        assert passing[result.slots].all()
        assert 0.95 < (result.distances.reshape(-1, 10) <= true[:, -1:]).mean() < 1


@pytest.mark.parametrize("answer", ["label", "target"])
def test_stated_confidence_holds_on_fresh_rows(answer, client, tmp_path):
    rng = np.random.default_rng(0)
    rows = rng.normal(size=(4000, 5))
    truth = 100 * (rows[:, 0] + rng.normal(size=4000) * np.where(rows[:, 0] > 0, 1, 0.2))
    truth = np.digitize(truth, [0, 80]) if answer == "label" else truth
    options = {"meta": {"y": truth[:2000]}, answer: "y", "method": "whitened", "client": client}
    result = (
        bsse.build(rows[:2000], tmp_path, **options).predict(rows[2000:], details=True).to_pandas()
    )
    if answer == "label":
        for half in (
            result.y_probability > result.y_probability.median(),
            result.y_probability < 0.7,
        ):
            assert (result.y == truth[2000:])[half].mean() == pytest.approx(
                result.y_probability[half].mean(), abs=0.06
            )
    else:
        assert (
            (result.y_low <= truth[2000:]) & (truth[2000:] <= result.y_high)
        ).mean() == pytest.approx(0.9, abs=0.03)
        widths = result.y_high - result.y_low
        assert widths[rows[2000:, 0] > 1].mean() > 1.3 * widths[rows[2000:, 0] < -1].mean()


def test_a_misspelt_column_of_a_filter_gets_the_near_name(out, frame):
    with pytest.raises(bsse.InputError, match="Did you mean 'kind'"):
        bsse.open_index(out).search(frame[:1], where="knid = 'a'")

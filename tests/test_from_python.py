"""bsse as a guest in someone else's program."""

import ctypes
import os

import numpy as np
import pandas as pd
import pytest

import bsse
from benchmarks.people import customers
from tests.support import QUICK, products, run_bsse


def test_a_build_leaves_the_callers_environment_as_it_was(tmp_path, monkeypatch):
    monkeypatch.setenv("OMP_NUM_THREADS", "7")
    monkeypatch.delenv("MKL_NUM_THREADS", raising=False)
    before = dict(os.environ)
    bsse.build(products(), tmp_path, method="plain", ignore="sku", workers=1)
    assert dict(os.environ) == before


def test_a_missing_openmp_is_found_before_any_learning(tmp_path, client, monkeypatch, caplog):
    load = ctypes.CDLL

    def without_openmp(name, *more, **options):
        if "lightgbm" in str(name):
            raise OSError("libgomp.so.1: cannot open shared object file")
        return load(name, *more, **options)

    monkeypatch.setattr(ctypes, "CDLL", without_openmp)
    with caplog.at_level("INFO", "bsse"), pytest.raises(bsse.RunError, match=r"libgomp1.*libomp"):
        bsse.build(customers(200), tmp_path, id="id", label="account", client=client)
    assert "gather" not in caplog.text


def test_an_index_has_a_length_and_a_notebook_view_in_which_text_stays_text(
    tmp_path, client, caplog
):
    table = products().drop_columns("sku").to_pandas().rename(columns={"kind": "<b>kind"})
    index = bsse.build(
        table.assign(n=range(400)), tmp_path, id="n", label="<b>kind", client=client, **QUICK
    )
    assert len(index) == 400
    assert index.info()["verdict"]["headline"][:10] in index._repr_html_()
    assert "&lt;b&gt;kind" in index._repr_html_() and "<b>" not in index._repr_html_()
    index.evaluate(table[:20])  # Without an id column, its row numbers are no ids of the index.
    assert "finds itself" not in caplog.text
    index.evaluate(table[:20].assign(n=range(20)))
    assert "finds itself" in caplog.text


@pytest.fixture(scope="module")
def wide(tmp_path_factory):
    """400 things, twice each, in 205 columns of short text."""
    rng, path = np.random.default_rng(0), tmp_path_factory.mktemp("wide") / "rows.csv"
    words = np.array(["".join(word) for word in rng.choice(list("abcdefghijklmnop"), (5000, 7))])
    cells = words[rng.integers(5000, size=(400, 205))].repeat(2, axis=0)
    cells[rng.random(cells.shape) < 0.1] = "other"
    table = pd.DataFrame(np.char.add(cells, np.char.add(" ", cells[:, ::-1]))).add_prefix("c")
    table.assign(thing=np.arange(800) // 2).to_csv(path, index=False)
    return path


@pytest.mark.slow
def test_hundreds_of_text_columns_fit_a_worker_of_2_gb(wide, tmp_path):
    cluster = ["--workers", 1, "--worker-memory", "2GB", "--wait", 30]
    built = run_bsse("build", wide, "--out", tmp_path / "index", "--label", "thing", *cluster)
    deduped = run_bsse("dedupe", tmp_path / "index", "-o", tmp_path / "clusters.csv", *cluster)
    assert "memory" not in built.stderr + deduped.stderr and "400 clusters" in deduped.stdout


@pytest.mark.slow
def test_a_worker_lost_to_memory_is_reported_with_the_stage(wide, tmp_path):
    cluster = ["--workers", 1, "--worker-memory", "330MB", "--wait", 30]
    said = run_bsse("build", wide, "--out", tmp_path, "--label", "thing", *cluster, status=1).stderr
    assert "error: in the stage " in said and "ran out of memory" in said.splitlines()[-1]

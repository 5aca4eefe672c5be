"""An index that a release stored must open, whole, for ever. Never regenerate these archives.

Each holds indexes built from `tests.support.products()`, one for each projection family, with
the answers that they gave to `products(20, first=900)`.
"""

import tarfile
from pathlib import Path

import numpy as np
import pyarrow.parquet as pq
import pytest

import bsse
from bsse.storage.verify import verify
from tests.support import products


@pytest.fixture(scope="module", params=["format-1.tar.xz"])
def released(request, tmp_path_factory):
    folder = tmp_path_factory.mktemp("released")
    with tarfile.open(Path(__file__).with_name(request.param)) as archive:
        archive.extractall(folder, filter="data")
    return folder


@pytest.mark.parametrize("family", ["axis", "linear", "polynomial", "neural"])
def test_it_gives_the_answers_that_it_gave_and_takes_new_rows(released, family, client):
    index, queries = bsse.open_index(released / family), pq.read_table(released / "queries.parquet")
    assert verify(index.version) == []
    for verb in ("encode", "search", "predict"):
        now = getattr(index, verb)(queries)
        then = pq.read_table(released / f"{family}-{verb}.parquet")
        for name in then.column_names:
            if then[name].type == "double":
                np.testing.assert_allclose(now[name], then[name], rtol=1e-4, atol=1e-5)
            else:
                assert now[name].to_pylist() == then[name].to_pylist()
    grown = bsse.append(released / family, products(10, first=400), client=client)
    assert grown.info()["rows"] == 410
    assert verify(grown.version) == []

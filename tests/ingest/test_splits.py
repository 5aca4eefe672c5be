"""However an input is cut up, its rows, its schema and its errors are those of the whole."""

import functools
import operator

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import scipy.sparse
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_array_equal

from bsse.errors import InputError
from bsse.folder import Folder
from bsse.ingest.infer_schema import TrainingRows
from bsse.io.batch_store import BatchStore
from bsse.io.inputs import Input
from bsse.io.matrix import Matrix
from bsse.schema.columns.profile import profile
from bsse.schema.columns.values import Place

CELLS = st.sampled_from(
    ["1", "2.5", "1,5", "1,234", "yes", "red", "NA", None, "01/02/2024", "31/01/2024"]
)


def in_small_splits(path):
    """A few hundred bytes make a split, so that a small file is read in many."""
    return Input(path, split_bytes=300)


def lines(*columns):
    return "".join(";".join(map(str, row)) + "\n" for row in zip(*columns, strict=True))


@given(st.lists(st.lists(CELLS, min_size=1, max_size=5), min_size=2, max_size=5), st.randoms())
def test_profiles_add_up_alike_in_any_order(batches, random):
    profiles = [
        profile(pa.array(cells, pa.string()), "guess from text", True, Place(split, 0))[0]
        for split, cells in enumerate(batches)
    ]
    orders = profiles, random.sample(profiles, len(profiles))
    one, other = (functools.reduce(operator.add, order) for order in orders)
    assert one == other and one.n_rows == sum(map(len, batches))


@pytest.mark.parametrize(
    ("early", "late", "features"),
    [
        ("1.234", "1,5", [[1234], [1.5]]),
        ("1", "no", [[1], [0]]),
        ("01/02/1970", "13/01/1970", [[31 * 86400], [12 * 86400]]),
        ("01/02/1970", "01/13/1970", [[86400], [12 * 86400]]),
        ("", "[1, 2]", [[np.nan, np.nan], [1, 2]]),
        ("007", "x", [[1, 0], [0, 1]]),
    ],
)
def test_the_last_split_settles_how_the_first_reads(early, late, features, save, read):
    path = save("n;x\n" + lines(range(300), [early] * 140 + [late] * 160))
    assert len(list(in_small_splits(path).rows.groups())) > 3
    assert_array_equal(read(in_small_splits(path), id="n").features[[0, -1]], features)


@pytest.mark.parametrize("end", ["\n", "\r\n", "\r"])
@pytest.mark.parametrize("note", ["plain", '"two\nlines;\n7;x"'])
def test_ranges_of_a_file_give_each_row_once(end, note, save, read):
    text = "n;note\n" + lines(range(500), [note] * 500)
    found = read(in_small_splits(save(text.replace("\n", end))), ignore=["note"])
    assert found.features[:, 0].tolist() == [*range(500)]


def test_row_groups_give_each_row_once(tmp_path, read):
    pq.write_table(pa.table({"n": range(500)}), tmp_path / "t.parquet", row_group_size=70)
    assert len(list(in_small_splits(tmp_path).rows.groups())) > 3
    assert read(in_small_splits(tmp_path)).features[:, 0].tolist() == [*range(500)]


@pytest.mark.parametrize(("cell", "problem"), [("oops", "not a number"), ("1;2", "3 cells")])
def test_the_first_fault_is_named_by_its_row_in_its_file(cell, problem, tmp_path, save, read):
    save("n;x\n" + lines(range(90), range(90)), "1.csv")
    save("n;x\n" + lines(range(400), [cell if n in (250, 390) else n for n in range(400)]), "2.csv")
    with pytest.raises(InputError, match=rf"2\.csv, data row 251,.*{problem}"):
        read(in_small_splits(tmp_path))


def test_small_files_share_a_task(tmp_path, save, read):
    for number in range(100):
        save(f"x\n{number}\n", f"{number:03d}.csv")
    assert len(list(Input(tmp_path).rows.groups())) <= 3
    assert read(tmp_path).features[:, 0].tolist() == [*range(100)]


def test_a_misspelt_column_is_refused_before_any_row_is_parsed(save):
    path = save("x,kind\n" + "1,a\n" * 300 + "ragged\n")
    with pytest.raises(InputError, match="did you mean 'kind'"):
        TrainingRows(Input(path), label="knid")


def test_category_overrides_the_guess(save, read):
    for data in (save("zip,x\n10,1\n20,2\n30,3\n"), {"zip": [10, 20, 30], "x": [1, 2, 3]}):
        assert read(data, category=["ZIP"]).names == ["zip=10", "zip=20", "zip=30", "x"]
    with pytest.raises(InputError, match="no feature here"):
        read(data, label="zip", category=["zip"])


def test_sparse_rows_are_stored_sparse(tmp_path):
    rows = scipy.sparse.random_array((500, 20_000), density=1e-3, format="csr", rng=0)
    shared = Matrix.of_array("x", rows).shared(BatchStore(Folder.at(tmp_path)), None, 64)
    assert sum(path.stat().st_size for path in tmp_path.iterdir()) < 3 * rows.data.nbytes
    assert_array_equal(shared.floats(50, 300, "float64"), rows[50:300].toarray())


def test_the_partition_that_was_named_is_not_called_an_index(tmp_path):
    (folder := tmp_path / "region=eu").mkdir()
    pq.write_table(pa.table({"x": [1.0, 2.0]}), folder / "part.parquet")
    (warning,) = TrainingRows(Input(str(folder))).read().warnings
    assert "'region' is the same partition in every file" in warning

import os
from pathlib import Path

import dask.array as da
import fsspec
import numpy as np
import pandas as pd
import pytest
import zarr

from bsse.errors import InputError
from bsse.io.catalog import resolve
from bsse.io.inputs import Input
from bsse.io.listing import list_files
from bsse.io.locations import shown

CATALOG = "version: 1\ndatasets:\n  rows: {path: data/rows.csv}\n  far: {path: 's3://b/x.zarr'}\n"


def fingerprint(data):
    return Input(data).fingerprint()


def test_catalog_paths_are_relative_to_the_catalog(tmp_path, monkeypatch, save):
    catalog = Path(save(CATALOG, "project/data_catalog.yaml"))
    monkeypatch.chdir(tmp_path)
    assert resolve("rows", catalog) == f"{tmp_path}/project/data/rows.csv"
    assert resolve("far", catalog) == "s3://b/x.zarr"
    assert resolve("rows") == f"{tmp_path}/rows"
    monkeypatch.chdir(catalog.parent)
    assert resolve("rows") == f"{tmp_path}/project/data/rows.csv"


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (CATALOG.replace("{path: d", "{pth: d"), "data set rows.*pth: unknown key"),
        (CATALOG.replace("1", "2", 1), "version"),
        ("version: 1\ndatasets: [", "not valid YAML at line 2"),
        ("", "version and datasets"),
    ],
)
def test_a_bad_catalog_names_its_fault(text, message, save):
    with pytest.raises(InputError, match=message):
        resolve("rows", Path(save(text, "catalog.yaml")))


@pytest.mark.parametrize("url", ["s3://key:se/c@ret@b/x.csv", "s3://b/x.csv?X-Amz-Signature=ret"])
def test_credentials_are_never_shown(url):
    assert shown(f"no {url} here") == "no s3://b/x.csv here"
    with pytest.raises(InputError, match=r"of s3://b/x\.csv holds credentials"):
        list_files(url)


def test_files_are_read_through_fsspec(tmp_path, read):
    root, rows = f"memory://{tmp_path.name}", np.array([[1.0, 2.0], [3.0, 4.0]])
    frame = pd.DataFrame(rows, columns=["a", "b"])
    frame.to_csv(f"{root}/csv/0.csv.gz", index=False)
    frame.to_parquet(f"{root}/parquet/0.parquet")
    with fsspec.open(f"{root}/x.npy", "wb") as file:
        np.save(file, rows)
    for name in ("csv", "parquet/*.parquet", "x.npy"):
        assert read(f"{root}/{name}").features.tolist() == rows.tolist()


def test_a_folder_lists_its_data_files_in_order(tmp_path, save):
    paths = [save("a\n1\n", name) for name in ("b.csv", "a/c.tsv", "README.txt", ".hidden.csv")]
    assert [file.location for file in list_files(str(tmp_path))[0]] == [paths[1], paths[0]]


def test_the_fingerprint_of_files_changes_only_with_them(tmp_path, save):
    path = save("a\n1\n", "in/1.csv")
    array = zarr.create_array(tmp_path / "x.zarr", data=np.ones((4, 2)), chunks=(2, 2))
    folder, store = fingerprint(tmp_path / "in"), fingerprint(tmp_path / "x.zarr")
    save("notes", "in/README.md")
    assert (fingerprint(tmp_path / "in"), fingerprint(tmp_path / "x.zarr")) == (folder, store)
    os.utime(path, (1, 1))
    array[2:] = np.array([[1.1, 2.2], [3.3, 4.4]])
    assert fingerprint(tmp_path / "in") != folder and fingerprint(tmp_path / "x.zarr") != store


@pytest.mark.parametrize("form", [np.array, da.from_array, pd.DataFrame])
def test_the_fingerprint_of_rows_in_memory_follows_their_content(form):
    marks = [fingerprint(form(np.array([[1.0, last]]))) for last in (2, 2, 3)]
    assert marks[0] == marks[1] != marks[2]

import json
import shutil
from pathlib import Path

import pyarrow.parquet as pq
import pytest

import bsse
from bsse.errors import DamagedIndexError, InputError, RunError
from bsse.folder import Folder
from bsse.storage.codes import parquet_bytes
from bsse.storage.index_lock import lock_index
from bsse.storage.publish import publish, remove_earlier, rollback
from bsse.storage.verify import verify
from bsse.storage.versions import open_version
from tests.support import QUICK, products, run_bsse

DAMAGE = {
    "missing": lambda path: path.unlink(),
    "truncated": lambda path: path.write_bytes(path.read_bytes()[:-3]),
    "altered": lambda path: path.write_bytes(flipped(path.read_bytes())),
}


def flipped(content):
    middle = len(content) // 2
    return content[:middle] + bytes([content[middle] ^ 1]) + content[middle + 1 :]


@pytest.fixture(scope="module")
def original(client, tmp_path_factory):
    out = tmp_path_factory.mktemp("original")
    bsse.build(products(), out, id="sku", label="kind", client=client, **QUICK)
    bsse.append(out, products(20, first=400), client=client)
    return out


@pytest.fixture
def index(original, tmp_path):
    return shutil.copytree(original, tmp_path / "index")


def current(index):
    return index / "versions" / (index / "CURRENT").read_text()


def answers(index):
    opened, queries = bsse.open_index(index), products(20, first=900)
    return [
        opened.search(queries),
        opened.search(queries, exact=True),
        opened.predict(queries),
        opened.judge(queries, queries[::-1]),
    ]


@pytest.mark.parametrize("harm", DAMAGE)
def test_damage_to_any_file_is_named_and_never_gives_a_wrong_answer(index, harm):
    right = answers(index)
    for name in open_version(index).manifest.files:
        path = current(index) / name
        content = path.read_bytes()
        DAMAGE[harm](path)
        assert verify(open_version(index)) == [f"{path} is {harm}"]
        try:
            assert answers(index) == right
        except DamagedIndexError as error:
            assert name in str(error)
        path.write_bytes(content)


@pytest.mark.parametrize("harm", DAMAGE)
def test_a_damaged_manifest_is_an_error_and_rollback_is_the_way_out(index, harm):
    DAMAGE[harm](current(index) / "manifest.json")
    with pytest.raises(DamagedIndexError, match=r"manifest\.json"):
        bsse.open_index(index)
    rollback(index)
    assert bsse.open_index(index).info()["rows"] == 400


def test_verify_exits_1_and_names_a_stray_file(index):
    run_bsse("verify", index)
    (current(index) / "buckets" / "extra.parquet").write_text("")
    assert "extra.parquet" in run_bsse("verify", index, status=1).stderr


def test_a_newer_format_is_refused(index):
    path = current(index) / "manifest.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | {"format": 99}))
    with pytest.raises(RunError, match=r"format 99.*upgrade"):
        bsse.open_index(index)


def test_rollback_goes_back_or_to_a_named_version(index):
    held = bsse.open_index(index)
    rollback(index)
    assert bsse.open_index(index).info()["rows"] == 400
    assert held.search(products(1), k=1000).num_rows == 420
    with pytest.raises(InputError, match="no earlier version"):
        rollback(index)
    assert rollback(index, "2") == held.info()["version"]


def test_rollback_refuses_a_damaged_version(index):
    next(index.glob("versions/000001-*/report.html")).unlink()
    with pytest.raises(DamagedIndexError, match=r"report\.html"):
        rollback(index)
    assert bsse.open_index(index).info()["rows"] == 420


def test_a_location_with_a_password_is_refused_without_repeating_it():
    with pytest.raises(InputError) as refusal:
        bsse.open_index("s3://someone:hunter2@bucket/index")
    assert "hunter2" not in str(refusal.value)


def test_after_a_rollback_the_version_before_is_the_parent_and_is_not_pruned(index):
    rollback(index)
    bsse.append(index, products(5, first=500), keep_versions=2)
    assert [own["rows"] for own in bsse.open_index(index).versions()] == [400, 405]
    rollback(index)
    bsse.append(index, products(7, first=600))
    assert rollback(index).startswith("000001")


def test_a_dead_writers_version_is_removed_by_the_next(index):
    (dead := index / "versions/000009-0123abcd/rows").mkdir(parents=True)
    (dead / "part-000000.parquet").write_text("")
    bsse.append(index, products(5, first=500))
    assert not dead.parent.exists()


def test_publishing_removes_strays_and_refuses_a_version_that_lacks_a_file(index):
    version, stray = open_version(index), current(index) / "buckets/shard=0/.draft.part"
    stray.write_text("")
    with lock_index(Folder.at(index)) as lock:
        publish(lock, version.manifest, 5)
    assert not stray.exists()
    before = rollback(index)
    version.folder.remove("report.html")
    with lock_index(Folder.at(index)) as lock, pytest.raises(DamagedIndexError, match="report"):
        publish(lock, version.manifest, 5)
    assert current(index).name == before


def test_half_a_pruned_version_is_none(index, monkeypatch):
    def cut_short(path):
        next(Path(path).rglob("*.parquet")).unlink()
        raise KeyboardInterrupt

    monkeypatch.setattr(shutil, "rmtree", cut_short)
    with lock_index(Folder.at(index)) as lock, pytest.raises(KeyboardInterrupt):
        remove_earlier(lock)
    assert [own["rows"] for own in bsse.open_index(index).versions()] == [420]


def test_verify_finds_stray_rows_and_rows_that_disagree_with_the_codes(index):
    version, name = open_version(index), "rows/part-000000.parquet"
    rows = pq.read_table(current(index) / name)
    changed = parquet_bytes(rows.set_column(2, "code", rows["code"][::-1]))
    version.manifest.files[name] = version.folder.write(name, changed)
    assert verify(version) == [f"{current(index) / name} disagrees with codes.zarr"]
    version.folder.write("rows/extra.parquet", changed)
    assert "extra.parquet is not in" in verify(version)[0]

import pyarrow as pa

from bsse.folder import Folder
from bsse.io.batch_store import BatchStore


def test_a_remote_batch_is_downloaded_again_only_if_it_was_written_again(monkeypatch):
    store, downloads, read = BatchStore(Folder.at("memory://stash")), [], Folder.read
    monkeypatch.setattr(Folder, "read", lambda *file: downloads.append(file[1]) or read(*file))
    for cell in ("old", "new"):
        store.put("0", pa.record_batch({"name": [cell]}))
        assert [store.get_again("0")["name"][0].as_py() for _ in range(3)] == [cell] * 3
    assert downloads == ["0", "0"]
    store.folder.remove()

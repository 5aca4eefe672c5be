"""Checking a stored version against its manifest, and its parts against each other."""

from collections.abc import Iterator

import numpy as np

from bsse.errors import DamagedIndexError
from bsse.progress import progress_bar
from bsse.storage.consistency import check_tables
from bsse.storage.names import MANIFEST
from bsse.storage.versions import Version


def verify(version: Version) -> list[str]:
    """Every problem found, one sentence each. Contents are compared once the files are whole."""
    return list(check_files(version)) or list(_check_rows(version)) or check_tables(version)


def check_files(version: Version) -> Iterator[str]:
    listed = version.manifest.files
    with progress_bar("verify", sum(checksum.size for checksum in listed.values()), "B") as bar:
        for name, checksum in sorted(listed.items()):
            try:
                version.read(name)
            except DamagedIndexError as error:
                yield str(error)
            bar.update(checksum.size)
    for name in version.folder.files():
        # A stray file here would be read as part of a table.
        if name.startswith(("buckets/", "rows/")) and name not in listed:
            yield f"{version.folder.url}/{name} is not in {MANIFEST}"


def _check_rows(version: Version) -> Iterator[str]:
    store = version.store
    for chunk in range(store.n_chunks):
        rows = store.read_rows(chunk, ["row", "code"])
        slots = store.codes.slots_in(store.rows_of(chunk))
        numbered = np.array_equal(rows["row"], slots)
        if not numbered or b"".join(rows["code"].to_pylist()) != store.read_codes(chunk).tobytes():
            yield f"{version.folder.url}/{store.rows_name(chunk)} disagrees with codes.zarr"

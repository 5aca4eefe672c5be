"""A folder on a disk or in an object store, with writes that land whole or not at all."""

import contextlib
import hashlib
import os
import shutil
import tempfile
import uuid
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import IO, NamedTuple, Self
from urllib.parse import urlsplit

import fsspec
from fsspec.implementations.local import LocalFileSystem

from bsse.errors import InputError

PRIVATE = ".bsse"  # Locks and unfinished work are in a hidden folder of this name.
_S3 = "s3://", "s3a://"


class Checksum(NamedTuple):
    size: int
    sha256: str

    @classmethod
    def of(cls, content: bytes | memoryview) -> Self:
        return cls(memoryview(content).nbytes, hashlib.sha256(content).hexdigest())


Checksums = dict[str, Checksum]  # by path inside a version


def open_filesystem(location: str) -> tuple[fsspec.AbstractFileSystem, str]:
    """Return the file system of a location, and the path inside it.

    Listings are never cached, because a cached one would hide what other processes write.
    """
    if location.startswith(_S3):
        fsspec.get_filesystem_class("s3")  # Its error says what to install.
        from bsse.s3 import RetryingS3

        return RetryingS3(use_listings_cache=False), RetryingS3._strip_protocol(location)
    if "://" in location and not location.startswith(("http", "file:")):
        return fsspec.url_to_fs(location, use_listings_cache=False)
    return fsspec.url_to_fs(location)


@dataclass(frozen=True)
class Folder:
    """A folder at `url`, an absolute path or an fsspec URL. File names may hold slashes."""

    url: str

    @classmethod
    def at(cls, location: str | os.PathLike[str]) -> Self:
        """Check a location that a user gave, and make it absolute."""
        url = os.fspath(location).removeprefix("file://")
        if "://" not in url:
            return cls(os.path.abspath(os.path.expanduser(url)))
        parts = urlsplit(url)
        if parts.password or parts.query:
            raise InputError("a location must not hold credentials; put them in the environment")
        try:
            fsspec.get_filesystem_class(parts.scheme)
        except (ImportError, ValueError) as error:
            raise InputError(f"cannot use {url}: {error}") from None
        return cls(url.rstrip("/"))

    def __truediv__(self, name: str) -> "Folder":
        return Folder(f"{self.url}/{name}")

    def __reduce__(self) -> tuple[type, tuple[str]]:
        # Only the location travels: each worker connects with its own credentials.
        return Folder, (self.url,)

    @property
    def is_local(self) -> bool:
        return "://" not in self.url

    @property
    def fs(self) -> fsspec.AbstractFileSystem:
        # A forked process must not use its parent's connections to an object store.
        if (pid := os.getpid()) not in self._fs_by_process:
            fs = LocalFileSystem() if self.is_local else open_filesystem(self.url)[0]
            self._fs_by_process[pid] = fs
        return self._fs_by_process[pid]

    @cached_property
    def _fs_by_process(self) -> dict[int, fsspec.AbstractFileSystem]:
        return {}

    def path(self, name: str = "") -> str:
        """Return the path by which `fs` knows a file, or the folder itself."""
        # Azure's file system would keep a final slash, which the others drop.
        return str(self.fs._strip_protocol(f"{self.url}/{name}" if name else self.url))

    def exists(self, name: str = "") -> bool:
        return bool(self.fs.exists(self.path(name)))

    def names(self) -> list[str]:
        """List the files and folders directly inside, sorted. A missing folder has none."""
        try:
            paths = self.fs.ls(self.path(), detail=False)
        except FileNotFoundError:
            return []
        marker = f"{self.path()}/"  # the empty object by which S3's console makes a folder
        return sorted(path.rstrip("/").rpartition("/")[2] for path in paths if path != marker)

    def files(self) -> list[str]:
        """List every file at any depth, sorted. The objects that mark folders are no files."""
        paths = (path for path in self.fs.find(self.path()) if not path.endswith("/"))
        return sorted(path[len(self.path()) + 1 :] for path in paths)

    def read(self, name: str) -> bytes:
        return bytes(self.fs.cat_file(self.path(name)))

    def read_range(self, name: str, start: int, stop: int) -> bytes:
        if stop <= start:
            return b""
        return bytes(self.fs.cat_file(self.path(name), start=start, end=stop))

    def read_ranges(self, spans: list[tuple[str, int, int]]) -> list[bytes | Exception]:
        """Read each (name, start, stop). An object store is asked for many at a time."""
        names, starts, stops = zip(*spans, strict=True)
        paths = list(map(self.path, names))
        return list(self.fs.cat_ranges(paths, list(map(int, starts)), list(map(int, stops))))

    def write(self, name: str, content: bytes | memoryview) -> Checksum:
        """Replace a file in one step, so that a task can be killed, or run twice."""
        if self.is_local:
            with self.writing(name) as file:
                file.write(content)
        else:
            self.fs.pipe_file(self.path(name), bytes(content))
        return Checksum.of(content)

    @contextlib.contextmanager
    def writing(self, name: str, durable: bool = True) -> Iterator[IO[bytes]]:
        """Open a file that appears once it is whole. Unless `durable`, a power cut may harm it."""
        if not self.is_local:
            with tempfile.NamedTemporaryFile(prefix="bsse-") as copy:
                yield copy
                copy.flush()
                self.fs.put_file(copy.name, self.path(name))
            return
        path = Path(self.path(name))
        path.parent.mkdir(parents=True, exist_ok=True)
        draft = path.with_name(f".{uuid.uuid4().hex}.part")
        try:
            with draft.open("wb") as file:
                yield file
                file.flush()
                if durable:
                    os.fsync(file.fileno())
            draft.replace(path)
        except OSError as error:
            raise OSError(error.errno, error.strerror or str(error), str(path)) from None
        finally:
            draft.unlink(missing_ok=True)

    def create(self, name: str, content: bytes) -> None:
        """Write a new file, or raise FileExistsError. Of two racing callers, one wins."""
        if self.is_local:
            os.makedirs(self.url, exist_ok=True)
            with open(self.path(name), "xb") as file:
                file.write(content)
            return
        try:
            self.fs.pipe_file(self.path(name), content, mode="create")
        except OSError as error:  # Stores differ in how they word a failed condition.
            if not self.exists(name):
                raise
            # If the content is ours, a repeated request has met its own first try.
            if self.read(name) != content:
                raise FileExistsError(self.path(name)) from error

    def stamp(self, name: str) -> str | None:
        """Return a mark of a file's present content for `replace_if`, or None if it is absent."""
        try:
            if self.url.startswith(_S3):
                return str(self.fs.info(self.path(name))["ETag"])
            return Checksum.of(self.read(name)).sha256
        except (FileNotFoundError, NotADirectoryError):
            return None

    def replace_if(self, name: str, stamp: str | None, draft: str) -> bool:
        """Put the file `draft` in place of `name`, and tell whether that was done.

        It is not done if `name` has changed since `stamp` was taken, or if the draft is gone.
        S3 checks the stamp in one step with the write. A disk checks the draft in one step with it.
        """
        try:
            content = self.read(draft)
            if self.stamp(name) != stamp:
                return self.read(name) == content  # This may be a second try.
            if self.is_local:
                os.replace(self.path(draft), self.path(name))
                return True
        except FileNotFoundError:
            return False
        if not self.url.startswith(_S3):
            self.write(name, content)
            return True
        try:
            self.fs.write_if(self.path(name), content, stamp)
        except OSError:
            if self.stamp(name) == stamp:
                raise
            return self.read(name) == content  # A repeated request may meet its own first try.
        return True

    def link(self, name: str, source: "Folder", new_name: str = "") -> None:
        """Add a file of `source` to this folder, by a hard link or by a copy inside the store."""
        if not self.is_local:
            self.fs.cp_file(source.path(name), self.path(new_name or name))
            return
        target = Path(self.path(new_name or name))
        target.parent.mkdir(parents=True, exist_ok=True)
        target.unlink(missing_ok=True)
        try:
            target.hardlink_to(source.path(name))
        except OSError:  # Some network drives have no hard links.
            shutil.copyfile(source.path(name), target)

    def remove(self, name: str = "") -> None:
        """Remove a file, or a folder with all it holds, if it is there."""
        with contextlib.suppress(FileNotFoundError):
            if not self.is_local:
                # Listed first, because `rm` would read a name such as `a[1]` as a pattern.
                for path in self.fs.find(self.path(name)):
                    self.fs.rm_file(path)
            elif os.path.isdir(self.path(name)):
                shutil.rmtree(self.path(name))
            else:
                os.unlink(self.path(name))

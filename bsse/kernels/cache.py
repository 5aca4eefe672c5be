"""Compiled kernels on disk, in the folder that numba chooses.

numba's own cache watches only the file that defines a kernel, not the helpers that it inlines. It
also numbers its files in an index, so processes that compile together can swap two of them.
Here a file is named for all that decides its content, and starts with its checksum.
"""

import contextlib
import functools
import hashlib
import pickle
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numba
from numba.core.caching import FunctionCache
from numba.core.serialize import dumps

from bsse.folder import Folder

_CHECKSUM_BYTES = 32


class KernelCache(FunctionCache):
    def __init__(self, function: Callable[..., Any]) -> None:
        super().__init__(function)
        self._cache_file = _Entries(Path(self.cache_path), self._impl.filename_base)

    def save_overload(self, signature: Any, compiled: Any) -> None:
        with contextlib.suppress(OSError):  # A full disk costs only the next compilation.
            super().save_overload(signature, compiled)


class _Entries:
    """One kernel's files: one for each signature and CPU."""

    def __init__(self, folder: Path, kernel: str) -> None:
        self._folder, self._kernel, self._edition = folder, kernel, _edition()

    def load(self, key: object) -> Any:
        """None, so that numba compiles and saves again, if the file is missing or damaged."""
        try:
            stored = (self._folder / self._name(key)).read_bytes()
        except OSError:
            return None
        checksum, content = stored[:_CHECKSUM_BYTES], stored[_CHECKSUM_BYTES:]
        return pickle.loads(content) if checksum == hashlib.sha256(content).digest() else None

    def save(self, key: object, compiled: object) -> None:
        content = dumps(compiled)
        with Folder(str(self._folder)).writing(self._name(key), durable=False) as file:
            file.write(hashlib.sha256(content).digest() + content)
        for path in self._folder.glob("*.kernel"):
            if not path.name.startswith(self._edition):
                path.unlink(missing_ok=True)

    def _name(self, key: object) -> str:
        return f"{self._edition}.{self._kernel}.{_digest(repr(key).encode())}.kernel"


@functools.cache
def _edition() -> str:
    sources = sorted(Path(__file__).parent.glob("*.py"))
    return _digest(b"".join([numba.__version__.encode(), *map(Path.read_bytes, sources)]))


def _digest(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()[:16]

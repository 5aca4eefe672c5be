"""Compiled kernels on disk, in the folder that numba chooses.

numba's own cache watches only the file that defines a kernel, not the helpers that it inlines. It
also numbers its files in an index, so processes that compile together can swap two of them.
Here a file is named for all that decides its content, and starts with its checksum. The content is
numba's: machine code, which is trusted as the `.pyc` files beside it are, and is never in an index.
"""

import contextlib
import functools
import hashlib
import pickle
from collections.abc import Callable
from pathlib import Path
from typing import Any

import locket
import numba
from numba.core.caching import FunctionCache
from numba.core.compiler_lock import global_compiler_lock
from numba.core.serialize import dumps

from bsse.folder import Folder

_CHECKSUM_BYTES = 32
_TURN_SECONDS = 120  # The process that has the turn may be stopped.


class KernelCache(FunctionCache):
    def __init__(self, function: Callable[..., Any]) -> None:
        super().__init__(function)
        self._cache_file = _Entries(Path(self.cache_path), self._impl.filename_base)

    def save_overload(self, signature: Any, compiled: Any) -> None:
        with contextlib.suppress(OSError):  # A full disk costs only the next compilation.
            super().save_overload(signature, compiled)

    def compile_in_turn(self, compile_: Callable[[Any], Any], signature: Any) -> Any:
        """Of the processes that need one kernel, the first compiles it and the others load it."""
        name = f"{self._impl.filename_base}.{_digest(repr(signature).encode())}.lock"
        turn = locket.lock_file(Path(self.cache_path, name), timeout=_TURN_SECONDS)
        # numba's lock first, or a thread could hold the turn that the compiling thread needs next.
        with global_compiler_lock, contextlib.ExitStack() as held:
            with contextlib.suppress(locket.LockError, OSError):  # Then both compile.
                held.enter_context(turn)
            return compile_(signature)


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

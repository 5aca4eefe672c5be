"""Compiled kernels on disk.

They are saved in the first writable folder of numba's usual ones: `NUMBA_CACHE_DIR`, `__pycache__`
and the user's cache. They are loaded from there, or else from `__pycache__` even if that is
read-only, so that an image which was built as root starts quickly for any user.

numba's own cache watches only the file that defines a kernel, not the helpers that it inlines. It
also numbers its files in an index, so processes that compile together can swap two of them.
Here a file is named for all that decides its content, and starts with its checksum. The content is
numba's: machine code, which is trusted as the `.pyc` files beside it are, and is never in an index.
"""

import contextlib
import functools
import hashlib
import inspect
import io
import pickle
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

import locket
import numba
from numba.core.caching import CompileResultCacheImpl, FunctionCache, InTreeCacheLocator
from numba.core.compiler_lock import global_compiler_lock
from numba.core.runtime import rtsys
from numba.core.serialize import dumps

from bsse.folder import Folder

_CHECKSUM_BYTES = hashlib.sha256().digest_size
_LOCK_SECONDS = 120  # The wait for another process's compilation ends, as that may be stopped.


class _ReadOnlyLocator(InTreeCacheLocator):
    """The last resort: `__pycache__`, without numba's demand that it be writable."""

    def ensure_cache_path(self) -> None:
        pass


class _CacheImpl(CompileResultCacheImpl):
    _locator_classes = (*CompileResultCacheImpl._locator_classes, _ReadOnlyLocator)


class KernelCache(FunctionCache):
    """numba's cache of one function, with the files that this module describes."""

    _impl_class = _CacheImpl

    def __init__(self, function: Callable[..., Any]) -> None:
        super().__init__(function)
        installed = Path(inspect.getfile(function)).parent / "__pycache__"
        self._cache_file = _KernelFiles(Path(self.cache_path), installed, self._impl.filename_base)

    def load_overload(self, signature: Any, context: Any) -> Any:
        """numba would first import its whole compiler and SciPy, which slows a first answer.

        Machine code that works only on arrays and numbers needs just numba's runtime.
        """
        rtsys.initialize(context)
        with self._guard_against_spurious_io_errors():
            return self._load_overload(signature, context)

    def save_overload(self, signature: Any, compiled: Any) -> None:
        with contextlib.suppress(OSError):  # A full or read-only disk costs only a compilation.
            super().save_overload(signature, compiled)

    def compile_in_turn(self, compile_: Callable[[Any], Any], signature: Any) -> Any:
        """Of the processes that need one kernel, the first compiles it and the others load it."""
        name = f"{self._impl.filename_base}.{_digest(repr(signature).encode())}.lock"
        lock = locket.lock_file(Path(self.cache_path, name), timeout=_LOCK_SECONDS)
        # numba's lock first, or a thread could hold the lock that the compiling thread needs next.
        with global_compiler_lock, contextlib.ExitStack() as held:
            with contextlib.suppress(locket.LockError, OSError):  # Then both compile.
                held.enter_context(lock)
            return compile_(signature)


class _KernelFiles:
    """One kernel's files: one for each signature and CPU."""

    def __init__(self, folder: Path, installed: Path, kernel: str) -> None:
        self._folder = folder
        self._installed = installed
        self._kernel = kernel
        self._source_digest = _source_digest()

    def load(self, key: object) -> Any:
        """Return None, so that numba compiles again, if the file is missing or damaged."""
        for folder in (self._folder, self._installed):
            try:
                stored = (folder / self._name(key)).read_bytes()
            except OSError:
                continue
            checksum, content = stored[:_CHECKSUM_BYTES], stored[_CHECKSUM_BYTES:]
            if checksum == hashlib.sha256(content).digest():
                return _KernelReader(io.BytesIO(content)).load()
        return None

    def save(self, key: object, compiled: object) -> None:
        content = dumps(compiled)
        with Folder(str(self._folder)).writing(self._name(key), durable=False) as file:
            file.write(hashlib.sha256(content).digest() + content)
        for path in self._folder.glob("*.kernel"):
            if not path.name.startswith(self._source_digest):
                path.unlink(missing_ok=True)

    def _name(self, key: object) -> str:
        return f"{self._source_digest}.{self._kernel}.{_digest(repr(key).encode())}.kernel"


class _KernelReader(pickle.Unpickler):
    """numba imports the module of each function that a kernel calls, and so for one `min` SciPy.

    It wants only their globals, which no code reads that was compiled without Python's objects.
    """

    def find_class(self, module: str, name: str) -> Any:
        found = super().find_class(module, name)
        if (module, name) != ("numba.core.environment", "_rebuild_env"):
            return found
        return lambda home, *rest: found(home if home in sys.modules else "builtins", *rest)


@functools.cache
def _source_digest() -> str:
    """A digest of numba's version and of the source of all kernels."""
    sources = sorted(Path(__file__).parent.glob("*.py"))
    return _digest(b"".join([numba.__version__.encode(), *map(Path.read_bytes, sources)]))


def _digest(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()[:16]

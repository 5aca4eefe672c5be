"""How every kernel is compiled."""

import contextlib
from collections.abc import Callable
from functools import partial
from typing import Any, TypeVar, cast

import numba

from bsse.kernels.cache import KernelCache

Function = TypeVar("Function", bound=Callable[..., Any])

_INLINE: dict[str, Any] = {"_nrt": False, "forceinline": True, "no_cpython_wrapper": True}


def kernel(function: Function) -> Function:
    """Compile serially and without the GIL: numba's own threads can abort under Dask's."""
    compiled = numba.njit(nogil=True, error_model="numpy")(function)
    with contextlib.suppress(RuntimeError):  # numba cannot cache a function that has no file.
        compiled._cache = cache = KernelCache(function)
        compiled.compile = partial(cache.compile_in_turn, compiled.compile)
    return cast(Function, compiled)


def inlined(function: Function) -> Function:
    """Compile a helper of kernels that allocates nothing, and so need not count references."""
    return cast(Function, numba.njit(error_model="numpy", **_INLINE)(function))


def reordered(function: Function) -> Function:
    """Like `inlined`, but let sums be taken in any order, so that they use vector instructions."""
    return cast(Function, numba.njit(fastmath={"reassoc", "contract"}, **_INLINE)(function))

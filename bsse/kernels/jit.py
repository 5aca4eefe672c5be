"""How every kernel is compiled."""

from collections.abc import Callable
from typing import Any, TypeVar, cast

import numba

Function = TypeVar("Function", bound=Callable[..., Any])


def kernel(function: Function) -> Function:
    """Compile serially and without the GIL: numba's own threads can abort under Dask's."""
    options: dict[str, Any] = {"nogil": True, "error_model": "numpy"}
    try:
        return cast(Function, numba.njit(cache=True, **options)(function))
    except RuntimeError:  # Neither the installation nor the home folder can hold a cache.
        return cast(Function, numba.njit(**options)(function))


def inlined(function: Function) -> Function:
    """Compile a helper of kernels that allocates nothing, and so need not count references."""
    options: dict[str, Any] = {"_nrt": False, "forceinline": True, "no_cpython_wrapper": True}
    return cast(Function, numba.njit(error_model="numpy", **options)(function))

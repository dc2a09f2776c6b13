"""Numba's compiler, with a disk cache that cannot go stale."""

import contextlib
import hashlib
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numba
import numba.extending

_HERE = Path(__file__).parent
_SHARED_SOURCE = b"".join(path.read_bytes() for path in sorted(_HERE.glob("*.py")))
_VERSION = hashlib.sha256(_SHARED_SOURCE).hexdigest()[:8]


def kernel(function: Callable[..., Any]) -> Any:
    """Compiles a function that Python calls, or that allocates. It runs without the GIL."""
    # Numba watches only the file that defines a function, not the files of those it calls.
    # It names the cache entry after the function, so put their version in that name.
    function.__qualname__ += f"_{_VERSION}"
    # No fastmath: fusing a multiply and an add would round distances unlike the reference.
    with contextlib.suppress(RuntimeError):  # raised if there is nowhere to write a cache
        return numba.njit(function, nogil=True, cache=True, error_model="numpy")
    return numba.njit(function, nogil=True, error_model="numpy")


def inline(function: Callable[..., Any]) -> Any:
    """Compiles a function that only kernels call, into its callers."""
    return numba.njit(
        function, forceinline=True, error_model="numpy", no_cpython_wrapper=True, _nrt=False
    )


def intrinsic(function: Callable[..., Any]) -> Any:
    """Defines a function by the LLVM code it emits. Callers omit its first argument, `typing`."""
    return numba.extending.intrinsic(function)

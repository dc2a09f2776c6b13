"""Numba's compiler, with a disk cache that cannot go stale."""

import contextlib
import functools
import hashlib
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numba
import numba.extending

# Python never calls these functions, and they never allocate, so they need no reference counts.
_INNER: dict[str, Any] = {"error_model": "numpy", "no_cpython_wrapper": True, "_nrt": False}


@functools.cache
def _version(folder: Path) -> str:
    """A hash of the code that a kernel may call: in its own folder, or in this one."""
    paths = sorted({*folder.glob("*.py"), *Path(__file__).parent.glob("*.py")})
    return hashlib.sha256(b"".join(map(Path.read_bytes, paths))).hexdigest()[:8]


def kernel(function: Callable[..., Any]) -> Any:
    """Compiles a function that Python calls, or that allocates. It runs without the GIL."""
    # Numba watches only the file that defines a function, not the files of those it calls.
    # It names the cache entry after the function, so put their version in that name.
    function.__qualname__ += f"_{_version(Path(function.__code__.co_filename).parent)}"
    # No fastmath: fusing a multiply and an add would round distances unlike the reference.
    with contextlib.suppress(RuntimeError):  # raised if there is nowhere to write a cache
        return numba.njit(function, nogil=True, cache=True, error_model="numpy")
    return numba.njit(function, nogil=True, error_model="numpy")


def inline(function: Callable[..., Any]) -> Any:
    """Compiles a function that only kernels call, into its callers."""
    return numba.njit(function, forceinline=True, **_INNER)


def routine(function: Callable[..., Any]) -> Any:
    """Compiles a function that only kernels call, and that is too long to repeat in each."""
    return numba.njit(function, **_INNER)


def intrinsic(function: Callable[..., Any]) -> Any:
    """Defines a function by the LLVM code it emits. Callers omit its first argument, `typing`."""
    return numba.extending.intrinsic(function)

"""Runs a kernel on torch's own threads.

After each operator, torch's OpenMP threads spin for a while in wait for the next. A second pool
would compete with them for the cores, so kernels borrow those threads instead. Numba's
`parallel=True` is avoided for that reason, and because its fallback pool aborts the process when
two Python threads use it.
"""

import ctypes
import os
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np
import torch
from llvmlite import ir
from numba import types
from numba.core.imputils import RefType, iternext_impl
from numba.extending import lower_builtin, models, register_model

from pointflow.ops.cpu.compiler import intrinsic

_Task = ctypes.CFUNCTYPE(None, ctypes.py_object)


def run(kernel: Callable[..., None], items: int, step: int, *arguments: Any) -> None:
    """Calls `kernel(queue, *arguments)` on each thread.

    The calls share out `range(items)`, `step` at a time, with `for start, stop in claim(queue)`.
    """
    queue = np.array([0, max(1, step), items])
    threads = torch.get_num_threads()
    if threads == 1 or items <= step:
        kernel(queue, *arguments)
        return

    errors: list[BaseException] = []

    def work() -> None:
        try:
            if queue[0] < items:
                kernel(queue, *arguments)
        except BaseException as error:  # it cannot pass through OpenMP
            errors.append(error)

    if _openmp is not None:
        # Always the whole team: OpenMP ends the threads that a smaller one leaves idle.
        _openmp(_call, work, threads, 0)
    else:
        with ThreadPoolExecutor(threads - 1) as pool:
            for _ in range(threads - 1):
                pool.submit(work)
            work()
    if errors:
        raise errors[0]


class _Claims(types.SimpleIteratorType):
    """The Numba type of `claim(queue)`: a pointer to the items taken, step and total."""


@register_model(_Claims)
class _Model(models.PrimitiveModel):
    def __init__(self, manager: Any, claims: _Claims) -> None:
        super().__init__(manager, claims, ir.IntType(64).as_pointer())


@intrinsic
def claim(typing: Any, queue: Any) -> Any:
    """Iterates, in ascending order, over (start, stop) of runs that no other thread has taken."""

    def emit(context: Any, builder: Any, _: Any, values: Any) -> Any:
        return context.make_array(queue)(context, builder, values[0]).data

    return _Claims("claims", types.UniTuple(types.int64, 2))(queue), emit


@lower_builtin("iternext", _Claims)
@iternext_impl(RefType.UNTRACKED)
def _next_run(context: Any, builder: Any, signature: Any, values: Any, result: Any) -> None:
    taken = values[0]
    step, items = (builder.load(builder.gep(taken, [ir.IntType(64)(n)])) for n in (1, 2))
    start = builder.atomic_rmw("add", taken, step, "monotonic")
    stop = builder.add(start, step)
    stop = builder.select(builder.icmp_signed("<", stop, items), stop, items)
    result.set_valid(builder.icmp_signed("<", start, items))
    result.yield_(context.make_tuple(builder, signature.args[0].yield_type, [start, stop]))


def _find_openmp() -> Any:
    """The function that starts a parallel region in the OpenMP library that torch links, if any."""
    try:
        start = ctypes.CDLL(torch._C.__file__).GOMP_parallel
    except (OSError, AttributeError):
        return None
    start.argtypes = [_Task, ctypes.py_object, ctypes.c_uint, ctypes.c_uint]
    start.restype = None
    return start


def _forget_openmp() -> None:
    global _openmp
    _openmp = None


_call = _Task(lambda work: work())
_openmp = _find_openmp()
if hasattr(os, "register_at_fork"):
    # OpenMP's threads do not survive a fork, and the child would wait for them for ever.
    os.register_at_fork(after_in_child=_forget_openmp)

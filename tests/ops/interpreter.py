"""Triton's interpreter, made to refuse any access outside a kernel's tensors."""

import functools

import numpy as np
import torch
from torch.utils._pytree import tree_leaves
from triton.runtime import interpreter
from triton.runtime.jit import JITFunction


def install(patch):
    spans = []
    run = interpreter.InterpretedFunction.run

    def run_within_tensors(kernel, *arguments, **keywords):
        leaves = tree_leaves((arguments, keywords))
        spans[:] = [_span(leaf) for leaf in leaves if torch.is_tensor(leaf) and leaf.numel()]
        with np.errstate(all="ignore"):  # a GPU does not warn of what masked lanes compute
            return run(kernel, *arguments, **keywords)

    def guard(name, pointers_at, mask_at):
        access = getattr(interpreter.InterpreterBuilder, name)

        def guarded(builder, *arguments, **keywords):
            addresses = arguments[pointers_at].data[arguments[mask_at].data.astype(bool)]
            if addresses.size:
                low, high = int(addresses.min()), int(addresses.max())
                assert any(a <= low and high < b for a, b in spans), f"{name} is out of bounds"
            return access(builder, *arguments, **keywords)

        patch.setattr(interpreter.InterpreterBuilder, name, guarded)

    def patch_tensor(tensor, scope, original=interpreter._patch_lang_tensor):
        original(tensor, scope)
        # Triton 3.6 calls int() on an array of one element, which NumPy 2.4 refuses.
        scope.set_attr(tensor, "__index__", lambda scalar: int(scalar.handle.data.item()))

    patch.setattr(interpreter, "_patch_lang_tensor", patch_tensor)
    guard("create_masked_load", 0, 1)
    guard("create_masked_store", 0, 2)
    guard("create_atomic_rmw", 1, 3)
    patch.setattr(interpreter.InterpretedFunction, "run", run_within_tensors)
    patch.setattr(interpreter.InterpretedFunction, "__call__", _call)
    # If Triton was imported before TRITON_INTERPRET was set, its library is of this type.
    patch.setattr(JITFunction, "__call__", _call)


def _span(tensor):
    last = sum((size - 1) * step for size, step in zip(tensor.shape, tensor.stride(), strict=True))
    return tensor.data_ptr(), tensor.data_ptr() + (last + 1) * tensor.itemsize


def _call(function, *arguments, **keywords):
    return _rewritten(function.fn)(*arguments, **keywords)


@functools.cache
def _rewritten(function):
    # Triton patches the language anew for every call within a kernel, which takes most of its time.
    interpreter._patch_lang(function)
    return interpreter.InterpretedFunction(function).rewrite()

"""Calls that, between them, launch every Triton kernel. `test_compiling.py` compiles each launch.

An entry takes a number and scales its point counts by it. Nothing runs, so what a kernel returns
is uninitialised. An entry may call a public operator on CPU tensors, or a `cuda` module on meta
tensors, which take no memory and raise wherever a GPU would be waited for.
"""

from functools import partial

import torch

from pointflow.ops.group import cuda as group

# Makes the larger sizes need more than 32 bits.
HUGE = 2_000_000


def meta(*shape, dtype=torch.float32):
    return torch.empty(shape, dtype=dtype, device="meta")


def in_both_orders(scatter, *arguments):
    for deterministic in (True, False):
        torch.use_deterministic_algorithms(deterministic)
        scatter(*arguments)


def grouping(dtype, channels, size):
    indices = meta(size * HUGE + size, 3, dtype=torch.int64)
    grouped = group.gather(meta(size, channels, dtype=dtype), indices)
    in_both_orders(group.scatter, grouped, indices, size)


LAUNCHES = {
    "group float32": partial(grouping, torch.float32, 3),
    "group bfloat16": partial(grouping, torch.bfloat16, 256),
    "group float16": partial(grouping, torch.float16, 35),
}

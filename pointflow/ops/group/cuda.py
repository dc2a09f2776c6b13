"""Gathering and its transpose on a GPU."""

import triton
import triton.language as tl
from torch import Tensor

from pointflow.ops.cuda.host import launch
from pointflow.ops.cuda.rows import block, block_shape, cells, load_indices, load_rows, scatter_add
from pointflow.ops.group import reference
from pointflow.ops.group.bits import BITS


def gather(values: Tensor, indices: Tensor) -> Tensor:
    """(N, C) -> (M, k, C)."""
    if values.itemsize not in BITS:  # complex128
        return reference.gather(values, indices)
    rows, channels = values.shape
    grouped = values.new_empty((*indices.shape, channels))
    if values.numel() == 0:
        return grouped.zero_()
    bits, count = BITS[values.itemsize], indices.numel()
    height, width = block_shape(channels)
    tensors = (grouped.view(bits), values.contiguous().view(bits), indices.contiguous())
    launch(_gather, triton.cdiv(count, height), *tensors, count, rows, channels, height, width)
    return grouped


def scatter(grouped: Tensor, indices: Tensor, rows: int) -> Tensor:
    """(M, k, C) -> (rows, C): the sum of all that each row was gathered into."""
    if not grouped.is_floating_point():
        return reference.scatter(grouped, indices, rows)
    return scatter_add(grouped.flatten(0, 1), indices, rows)


@triton.jit(do_not_specialize=["count", "rows"])
def _gather(
    grouped: tl.tensor,
    values: tl.tensor,
    indices: tl.tensor,
    count: tl.int64,
    rows: tl.int64,
    channels: tl.tensor,
    HEIGHT: tl.constexpr,
    WIDTH: tl.constexpr,
) -> None:
    entry = block(HEIGHT)
    row, valid = load_indices(indices + entry, entry < count, rows)
    for first in range(0, channels, WIDTH):
        column = first + tl.arange(0, WIDTH)
        pointers, mask = cells(grouped, entry, entry < count, column, channels)
        tl.store(pointers, load_rows(values, row, valid, column, channels), mask)

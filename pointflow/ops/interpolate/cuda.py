"""A weighted gather and its transpose on a GPU."""

import triton
import triton.language as tl
from torch import Tensor

from pointflow.ops.cuda.host import launch
from pointflow.ops.cuda.rows import block, block_shape, cells, load_indices, load_rows, scatter_add


def weighted_gather(values: Tensor, indices: Tensor, weights: Tensor) -> Tensor:
    """(N, C) -> (M, C), summed in the dtype of `weights`."""
    (rows, channels), (count, k) = values.shape, indices.shape
    sums = values.new_empty((count, channels))
    height, width = block_shape(channels)
    tensors = (sums, values.contiguous(), indices.contiguous(), weights.contiguous())
    launch(_gather, triton.cdiv(count, height), *tensors, count, rows, k, channels, height, width)
    return sums


def weighted_scatter(values: Tensor, indices: Tensor, weights: Tensor, rows: int) -> Tensor:
    """(M, C) -> (rows, C), summed in the dtype of `weights`."""
    return scatter_add(values, indices, rows, weights)


@triton.jit(do_not_specialize=["count", "rows", "k"])
def _gather(
    sums: tl.tensor,
    values: tl.tensor,
    indices: tl.tensor,
    weights: tl.tensor,
    count: tl.int64,
    rows: tl.int64,
    k: tl.int32,
    channels: tl.tensor,
    HEIGHT: tl.constexpr,
    WIDTH: tl.constexpr,
) -> None:
    query = block(HEIGHT)
    for first in range(0, channels, WIDTH):
        column = first + tl.arange(0, WIDTH)
        total = tl.full((HEIGHT, WIDTH), 0, weights.dtype.element_ty)
        for neighbour in range(k):
            entry = query * k + neighbour
            row, valid = load_indices(indices + entry, query < count, rows)
            weight = tl.load(weights + entry, valid, other=0.0)[:, None]
            total += weight * load_rows(values, row, valid, column, channels).to(total.dtype)
        pointers, mask = cells(sums, query, query < count, column, channels)
        tl.store(pointers, total.to(sums.dtype.element_ty), mask)

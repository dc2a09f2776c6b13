"""Gathering and its transpose. Both shift the indices by one, so that padding has a row."""

import torch
from torch import Tensor


def gather(values: Tensor, indices: Tensor) -> Tensor:
    """(N, C) -> (M, k, C)."""
    channels = values.shape[1]
    padded = torch.cat([values.new_zeros(1, channels), values])
    grouped = values.new_empty((*indices.shape, channels))
    torch.index_select(padded, 0, indices.flatten() + 1, out=grouped.flatten(0, 1))
    return grouped


def scatter(grouped: Tensor, indices: Tensor, rows: int) -> Tensor:
    """(M, k, C) -> (rows, C): the sum of all that each row was gathered into."""
    # A sum kept in bfloat16 stops growing at 256 times its terms.
    wide = grouped.flatten(0, 1).to(torch.promote_types(grouped.dtype, torch.float32))
    sums = wide.new_zeros(rows + 1, wide.shape[1]).index_add_(0, indices.flatten() + 1, wide)
    return sums[1:].to(grouped.dtype, copy=True)

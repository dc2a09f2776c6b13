"""A weighted gather and its transpose, by way of all the (M, k, C) terms."""

from torch import Tensor

from pointflow.ops.group.reference import gather, scatter


def weighted_gather(values: Tensor, indices: Tensor, weights: Tensor) -> Tensor:
    """(N, C) -> (M, C), summed in the dtype of `weights`."""
    return (gather(values, indices) * weights[..., None]).sum(dim=1).to(values.dtype)


def weighted_scatter(values: Tensor, indices: Tensor, weights: Tensor, rows: int) -> Tensor:
    """(M, C) -> (rows, C), summed in the dtype of `weights`."""
    return scatter(values[:, None] * weights[..., None], indices, rows).to(values.dtype)

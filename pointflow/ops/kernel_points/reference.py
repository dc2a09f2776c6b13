"""The sums and their transpose, by way of every neighbour's weight for every kernel point."""

import torch
from torch import Tensor

from pointflow.ops.group import reference as rows


def gather(features: Tensor, points: Tensor, indices: Tensor, kernel: Tensor) -> Tensor:
    """(N, C) -> (N, C, K)."""
    return rows.gather(features, indices).mT @ weights(points, indices, kernel).to(features.dtype)


def scatter(sums: Tensor, points: Tensor, indices: Tensor, kernel: Tensor) -> Tensor:
    """(N, C, K) -> (N, C)."""
    terms = weights(points, indices, kernel).to(sums.dtype) @ sums.mT
    return rows.scatter(terms, indices, len(points))


def weights(points: Tensor, indices: Tensor, kernel: Tensor) -> Tensor:
    """(N, k, K). Those of padding mean nothing."""
    relative = points[indices] - points[:, None]
    squares = relative.new_zeros((*indices.shape, len(kernel)))
    for axis in range(3):
        squares += torch.square(relative[..., axis, None] - kernel[:, axis])
    return (1 - squares.sqrt_()).relu_()

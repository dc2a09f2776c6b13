"""A binary search for each neighbour, and a matrix product for each step."""

import torch
from torch import Tensor

from pointflow.ops.fused.norms import wide


def find(keys: Tensor, order: Tensor, columns: list[int], size: int) -> Tensor:
    """(len(columns) * size, N): the row whose key is greater by a column's step and 0 to size - 1.

    The keys are sorted, and `order` has the row of each.
    """
    rows, ups = order.int(), torch.arange(size, device=keys.device)[:, None]
    neighbours = rows.new_empty((len(columns), size, len(keys)))
    for found, step in zip(neighbours, columns, strict=True):
        wanted = keys + (step + ups)
        places = torch.searchsorted(keys, wanted).clamp(max=len(keys) - 1)
        found.index_copy_(1, order, rows[places].where(keys[places] == wanted, -1))
    return neighbours.flatten(0, 1)


def convolve(features: Tensor, weight: Tensor, neighbours: Tensor) -> Tensor:
    """(N, C_in) and (steps, C_in, C_out) -> (N, C_out)."""
    features = wide(features)
    sums = features.new_zeros((len(features), weight.shape[2]))
    for matrix, (centres, others) in zip(wide(weight), pairs(neighbours), strict=True):
        sums.index_add_(0, centres, features.index_select(0, others) @ matrix)
    return sums


def correlate(features: Tensor, gradient: Tensor, neighbours: Tensor) -> Tensor:
    """(N, C_in) and (N, C_out) -> the weight's gradient."""
    features, gradient = wide(features), wide(gradient)
    return torch.stack([features[others].T @ gradient[own] for own, others in pairs(neighbours)])


def pairs(neighbours: Tensor) -> list[tuple[Tensor, Tensor]]:
    """For each step, the voxels that have a neighbour there, and those neighbours."""
    centres = [(step >= 0).nonzero()[:, 0] for step in neighbours]
    return [(own, step[own].long()) for own, step in zip(centres, neighbours, strict=True)]

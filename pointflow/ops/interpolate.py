"""Inverse-distance interpolation, built on `group`."""

import torch
from torch import Tensor

from pointflow.ops import checks
from pointflow.ops.group import group

# Keeps the weight of a coincident point finite. The value is Point Transformer's.
EPSILON = 1e-8


def interpolate(features: Tensor, indices: Tensor, distances: Tensor, power: float = 1) -> Tensor:
    """Averages each query's neighbours, weighted by 1 / (distance ** power + 1e-8).

    Args:
        features: (N, C) floating point.
        indices: (M, k) from `knn`. Padding has no weight.
        distances: (M, k) from `knn`.
        power: 1 for Point Transformer, 2 for PointNet++.

    Returns:
        (M, C) in the dtype of `features`, with zeros where a row is all padding.
    """
    checks.tensor("features", features, "N", "C")
    checks.tensor("indices", indices, "M", "k")
    checks.tensor("distances", distances, "M", "k")
    checks.same_device(features=features, indices=indices, distances=distances)
    if not features.is_floating_point():
        raise ValueError(f"features must be floating point, not {features.dtype}.")
    if distances.shape != indices.shape:
        raise ValueError(
            f"distances must have the shape of indices, {tuple(indices.shape)}, "
            f"not {tuple(distances.shape)}."
        )
    padding = indices < 0
    # Padding is at distance inf, which would make a NaN of the gradient.
    weights = (distances.masked_fill(padding, 1) ** power + EPSILON).reciprocal()
    weights = weights.masked_fill(padding, 0)
    total = weights.sum(dim=1, keepdim=True)
    weights = (weights / torch.where(total > 0, total, 1)).to(features.dtype)
    return (group(features, indices) * weights[..., None]).sum(dim=1, dtype=features.dtype)

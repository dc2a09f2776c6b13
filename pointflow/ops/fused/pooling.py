"""Linear, BatchNorm and ReLU layers, then a maximum: set abstraction, and PointNet's encoder."""

from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.functional import linear

from pointflow.ops.fused import passes
from pointflow.ops.fused.norms import as_tensor, moments_after, wide
from pointflow.ops.fused.rows import Rows


def max_rows(values: Tensor, indices: Tensor) -> Tensor:
    """Each group's maximum of the (N, C) values at (M, k) indices, which may be -1: (M, C)."""
    rows = Rows(values, (indices >= 0).float(), indices)
    return passes.summarise(rows, True)[1].to(values.dtype)


def max_mlp(
    mlp: nn.Module,
    features: Tensor,
    counts: Tensor,
    indices: Tensor | None = None,
    relative: Tensor | None = None,
) -> Tensor:
    """Each group's maximum of `mlp([relative, features[indices]])`: (M, C_out).

    Args:
        mlp: Linear, BatchNorm1d and ReLU, once or more. The last ReLU may be left out.
        features: (N, C_in), or (M * k, C_in) without indices.
        counts: (M, k) float32: how many equal rows each stands for. Zero marks padding.
        indices: (M, k) rows of `features`.
        relative: (M, k, 3) further inputs, which come first.
    """
    modules: list[Any] = list(mlp.children())
    linears, norms = modules[::3], modules[1::3]
    # Where its scale is negative, the last norm turns the minimum into the maximum. So flip those
    # channels, and take the maximum first.
    sign = torch.where(norms[-1].weight < 0, -1, 1).to(norms[-1].weight.dtype)
    weights = [layer.weight for layer in linears]
    weights[-1] = weights[-1] * sign[:, None]

    # The first layer is linear, so it can run before the gathering, on k times fewer rows.
    skipped = 0 if relative is None else relative.shape[2]
    values = linear(features, weights[0][:, skipped:])
    with torch.autocast(values.device.type, enabled=False):
        weights, total = [wide(weight) for weight in weights], counts.sum()
        basis = None if relative is None else weights[0][:, :skipped].T
        rows, moments = Rows(values, counts, indices, None, relative, basis), None
        if len(linears) == 1 or norms[0].training:
            moments, maxima = passes.summarise(rows, len(linears) == 1)
        for before in range(len(linears) - 1):
            norm = as_tensor(norms[before], moments, linears[before].bias, total)
            weight = weights[before + 1]
            if before + 2 < len(linears):
                moments, projected = passes.project(rows, norm, weight)
                rows = Rows(projected, counts)
            else:
                mean, covariance, maxima = passes.project_max(
                    rows, norm, weight, norms[-1].training
                )
                moments = moments_after(weight, mean, covariance) if norms[-1].training else None

        if moments is not None:
            moments = torch.stack([moments[0] * sign, moments[1]])
        centre, scale, shift = as_tensor(norms[-1], moments, linears[-1].bias, total)
        pooled = torch.addcmul(shift - centre * scale, maxima, sign * scale)
        return (pooled if len(modules) % 3 else pooled.relu_()).to(values.dtype)

"""Inverse-distance interpolation."""

from typing import Any

import torch
from torch import Tensor

from pointflow.ops import checks, dispatch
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
    checks.index_layout(indices)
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
    distances = distances.to(torch.promote_types(features.dtype, torch.float32))
    # Padding is at distance inf, which would make a NaN of the gradient.
    weights = (distances.masked_fill(padding, 1) ** power + EPSILON).reciprocal()
    weights = weights.masked_fill(padding, 0)
    total = weights.sum(dim=1, keepdim=True)
    return _gather(features, indices, weights / torch.where(total > 0, total, 1))


def _run_gather(values: Tensor, indices: Tensor, weights: Tensor) -> Tensor:
    checks.index_range(indices, values.shape[0])
    return dispatch.backend(__name__, values.device).weighted_gather(values, indices, weights)


def _run_scatter(values: Tensor, indices: Tensor, weights: Tensor, rows: int) -> Tensor:
    return dispatch.backend(__name__, values.device).weighted_scatter(
        values, indices, weights, rows
    )


_gather = dispatch.register(
    "weighted_gather(Tensor values, Tensor indices, Tensor weights) -> Tensor",
    _run_gather,
    lambda values, indices, weights: values.new_empty((indices.shape[0], values.shape[1])),
)
_scatter = dispatch.register(
    "weighted_scatter(Tensor values, Tensor indices, Tensor weights, SymInt rows) -> Tensor",
    _run_scatter,
    lambda values, indices, weights, rows: values.new_empty((rows, values.shape[1])),
)


def _remember(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
    values, indices, weights = inputs[:3]
    ctx.rows = values.shape[0]
    ctx.save_for_backward(values if weights.requires_grad else None, indices, weights)


def _weight_gradient(sources: Tensor, targets: Tensor, indices: Tensor, weights: Tensor) -> Tensor:
    """Each target's dot product with its sources. Models seldom need it, so it has no kernel."""
    products = weights.new_empty(weights.shape)
    for column in range(indices.shape[1]):  # one at a time, so that nothing is (M, k, C)
        source = group(sources, indices[:, column, None])[:, 0]
        products[:, column] = (source.to(weights.dtype) * targets).sum(dim=1)
    return products


def _gather_backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
    values, indices, weights = ctx.saved_tensors
    to_values = _scatter(gradient, indices, weights, ctx.rows) if ctx.needs_input_grad[0] else None
    to_weights = None if values is None else _weight_gradient(values, gradient, indices, weights)
    return to_values, None, to_weights


def _scatter_backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
    values, indices, weights = ctx.saved_tensors
    to_weights = None if values is None else _weight_gradient(gradient, values, indices, weights)
    return _gather(gradient, indices, weights), None, to_weights, None


torch.library.register_autograd(_gather, _gather_backward, setup_context=_remember)
torch.library.register_autograd(_scatter, _scatter_backward, setup_context=_remember)

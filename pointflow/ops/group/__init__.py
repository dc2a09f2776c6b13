"""Gathers the rows that a search found."""

from typing import Any

import torch
from torch import Tensor

from pointflow.ops import checks, dispatch


def group(values: Tensor, indices: Tensor) -> Tensor:
    """Gathers each neighbourhood's rows. On a CPU, the gradient has the same bits on every run.

    Args:
        values: (N, C).
        indices: (M, k) int64 rows of `values`, or -1.

    Returns:
        (M, k, C), with zeros where the index is -1.
    """
    checks.tensor("values", values, "N", "C")
    checks.index_layout(indices)
    checks.same_device(values=values, indices=indices)
    return _gather(values, indices)


def _run_gather(values: Tensor, indices: Tensor) -> Tensor:
    checks.index_range(indices, values.shape[0])
    return dispatch.backend(__name__, values.device).gather(values, indices)


def _run_scatter(grouped: Tensor, indices: Tensor, rows: int) -> Tensor:
    if grouped.shape[:-1] != indices.shape:
        raise ValueError(f"Cannot scatter {grouped.shape} by indices of {indices.shape}.")
    return dispatch.backend(__name__, grouped.device).scatter(grouped, indices, rows)


# Compiled as ordinary indexing, the backward pass would add with atomics, in no fixed order.
_gather = dispatch.register(
    "gather(Tensor values, Tensor indices) -> Tensor",
    _run_gather,
    lambda values, indices: values.new_empty((*indices.shape, values.shape[1])),
)
_scatter = dispatch.register(
    "scatter(Tensor grouped, Tensor indices, SymInt rows) -> Tensor",
    _run_scatter,
    lambda grouped, indices, rows: grouped.new_empty((rows, grouped.shape[2])),
)


def _remember(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
    ctx.rows = inputs[0].shape[0]
    ctx.save_for_backward(inputs[1])


# Each is linear, and the transpose of the other.
torch.library.register_autograd(
    _gather,
    lambda ctx, gradient: (_scatter(gradient, *ctx.saved_tensors, ctx.rows), None),
    setup_context=_remember,
)
torch.library.register_autograd(
    _scatter,
    lambda ctx, gradient: (_gather(gradient, *ctx.saved_tensors), None, None),
    setup_context=_remember,
)

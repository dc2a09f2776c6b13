"""Ordinary attention within each of many equally long patches."""

from typing import Any

import torch
from torch import Tensor

from pointflow.ops import checks, dispatch
from pointflow.ops.patch_attention import reference


def patch_attention(qkv: Tensor, bias: Tensor | None = None) -> Tensor:
    """For each patch and head, `softmax(q k^T / sqrt(d) + bias) v`.

    Args:
        qkv: (patches, K, 3, heads, d) floating point: queries, keys and values.
        bias: (patches, heads, K, K).

    Returns:
        (patches, K, heads, d).
    """
    checks.tensor("qkv", qkv, "patches", "K", "3", "heads", "d")
    if qkv.shape[2] != 3 or not qkv.is_floating_point():
        found = f"{qkv.dtype} of {tuple(qkv.shape)}"
        raise ValueError(f"qkv must be floating point of (patches, K, 3, heads, d), not {found}.")
    suits = bias is None and qkv.dtype == torch.float32 and qkv.numel()
    if suits and dispatch.has_kernels(__name__, qkv.device):
        return _forward(qkv)[0]
    return reference.attend(qkv, bias)


def _fake(qkv: Tensor) -> tuple[Tensor, Tensor]:
    """The result, and the logarithm of each softmax's denominator."""
    patches, count, _, heads, size = qkv.shape
    return qkv.new_empty((patches, count, heads, size)), qkv.new_empty((patches, count, heads))


_forward = dispatch.register(
    "patch_attention(Tensor qkv) -> (Tensor, Tensor)",
    lambda qkv: dispatch.backend(__name__, qkv.device).attend(qkv),
    _fake,
)
_backward = dispatch.register(
    "patch_attention_backward(Tensor qkv, Tensor attended, Tensor log_sums, Tensor gradient)"
    " -> Tensor",
    lambda qkv, *rest: dispatch.backend(__name__, qkv.device).attend_backward(qkv, *rest),
    lambda qkv, *_: qkv.new_empty(qkv.shape),
)


def _remember(ctx: Any, inputs: tuple[Tensor], output: tuple[Tensor, Tensor]) -> None:
    ctx.mark_non_differentiable(output[1])
    ctx.save_for_backward(*inputs, *output)


torch.library.register_autograd(
    _forward,
    lambda ctx, gradient, _: _backward(*ctx.saved_tensors, gradient),
    setup_context=_remember,
)

"""Attention within windows, with contextual relative position encoding."""

from typing import Any, NamedTuple

import torch
from torch import Tensor

from pointflow.ops import checks, dispatch
from pointflow.ops.window_attention import reference
from pointflow.ops.window_attention.layout import Layout
from pointflow.ops.window_attention.windows import Windows


class RelativeEncoding(NamedTuple):
    """Learned vectors for the offset r of a query from its key.

    Along each axis, r picks row `floor((r - slack) / step) + L // 2`, clamped to the table.
    """

    tables: Tensor  # (3, 3, L, heads, d): for queries, keys and values; along x, y and z
    positions: Tensor  # (N, 3) float32. They get no gradient.
    step: float
    slack: float = 0.0


def window_attention(
    qkv: Tensor, windows: Windows, encoding: RelativeEncoding | None = None
) -> Tensor:
    """Each point's softmax-weighted sum of `v + e_v` over its keys, for each head.

    A key's logit is `q . (k + e_q) / sqrt(d) + k . e_k`. Each e is the sum of a table's three rows.

    Args:
        qkv: (N, 3, heads, d) floating point: queries, keys and values.
        windows: from `find_windows`.
        encoding: without it, each e is zero.

    Returns:
        (N, heads, d) in the dtype of `qkv`.
    """
    checks.tensor("qkv", qkv, "N", "3", "heads", "d")
    if encoding is None:
        encoding = RelativeEncoding(qkv.new_zeros(3, 3, 1, *qkv.shape[2:]), windows.places, 1.0)
    tables, positions, step, slack = encoding
    _check_shapes(qkv, windows, tables, positions)
    numbers = checks.number("step", step), checks.number("slack", slack)
    layout = Layout(windows.members, windows.spans, positions.detach(), *numbers)
    if qkv.dtype == torch.float64 or not dispatch.has_kernels(__name__, qkv.device):
        layout.check()
        return reference.attend(qkv, tables, layout)
    return _forward(qkv, tables, *layout)[0]


def _check_shapes(qkv: Tensor, windows: Windows, tables: Tensor, positions: Tensor) -> None:
    count, parts, heads, size = qkv.shape
    if parts != 3 or heads == 0 or size == 0 or not qkv.is_floating_point():
        found = f"{qkv.dtype} of {tuple(qkv.shape)}"
        raise ValueError(f"qkv must be floating point of shape (N, 3, heads, d), not {found}.")
    checks.tensor("tables", tables, "3", "3", "L", "heads", "d")
    if tables.shape != (3, 3, max(1, tables.shape[2]), heads, size):
        wanted = f"(3, 3, L, {heads}, {size})"
        raise ValueError(f"tables must have shape {wanted}, not {tuple(tables.shape)}.")
    checks.tensor("positions", positions, "N", "3")
    if positions.shape != (count, 3) or positions.dtype != torch.float32:
        found = f"{positions.dtype} of {tuple(positions.shape)}"
        raise ValueError(f"positions must be float32 of shape ({count}, 3), not {found}.")
    if windows.spans.shape != (count, 3, 2) or windows.members.shape[0] < count:
        raise ValueError(f"windows are of {windows.spans.shape[0]} points, and qkv of {count}.")
    checks.same_device(qkv=qkv, windows=windows.spans, tables=tables, positions=positions)


def _run(qkv: Tensor, tables: Tensor, *parts: Any) -> tuple[Tensor, Tensor]:
    """The result, and the logarithm of each softmax's denominator: (N, heads) float32."""
    layout = Layout(*parts)
    layout.check()
    return dispatch.backend_for(__name__, qkv).attend(qkv, tables, layout)


def _run_backward(
    gradient: Tensor, attended: Tensor, log_sums: Tensor, qkv: Tensor, tables: Tensor, *parts: Any
) -> tuple[Tensor, Tensor]:
    kernel = dispatch.backend_for(__name__, qkv).attend_backward
    to_qkv, to_tables = kernel(gradient, attended, log_sums, qkv, tables, Layout(*parts))
    return to_qkv.to(qkv.dtype).contiguous(), to_tables.to(tables.dtype).contiguous()


def _fake(qkv: Tensor, *_: Any) -> tuple[Tensor, Tensor]:
    count, _parts, heads, size = qkv.shape
    return qkv.new_empty((count, heads, size)), qkv.new_empty((count, heads), dtype=torch.float32)


def _fake_backward(*arguments: Any) -> tuple[Tensor, Tensor]:
    qkv, tables = arguments[3:5]
    return qkv.new_empty(qkv.shape), tables.new_empty(tables.shape)


_ARGUMENTS = (
    "Tensor qkv, Tensor tables, Tensor members, Tensor spans, Tensor positions,"
    " float step, float slack"
)
_forward = dispatch.register(f"window_attention({_ARGUMENTS}) -> (Tensor, Tensor)", _run, _fake)
_backward = dispatch.register(
    f"window_attention_backward(Tensor gradient, Tensor attended, Tensor log_sums, {_ARGUMENTS})"
    " -> (Tensor, Tensor)",
    _run_backward,
    _fake_backward,
)


def _remember(ctx: Any, inputs: tuple[Any, ...], output: tuple[Tensor, Tensor]) -> None:
    ctx.numbers = inputs[-2:]
    ctx.mark_non_differentiable(output[1])
    ctx.save_for_backward(*output, *inputs[:-2])


def _differentiate(ctx: Any, gradient: Tensor, _: Tensor) -> tuple[Tensor | None, ...]:
    return *_backward(gradient, *ctx.saved_tensors, *ctx.numbers), *[None] * len(Layout._fields)


torch.library.register_autograd(_forward, _differentiate, setup_context=_remember)

"""The geometric half of a kernel point convolution. A matrix product is the other."""

from typing import Any

import torch
from torch import Tensor

from pointflow.ops import checks, dispatch


def kernel_point_sums(features: Tensor, points: Tensor, indices: Tensor, kernel: Tensor) -> Tensor:
    """Sums each point's neighbours once for each kernel point, weighted by max(0, 1 - distance).

    Args:
        features: (N, C) floating point. Only they get a gradient.
        points: (N, 3) float32, in units of a kernel point's reach.
        indices: (N, k) neighbours of each point, or -1.
        kernel: (K, 3) float32 offsets of the kernel points from their centre.

    Returns:
        (N, C, K) in the dtype of `features`.
    """
    checks.tensor("features", features, "N", "C")
    checks.index_layout(indices)
    checks.layout(points, None, checks.POINTS)
    checks.layout(kernel, None, ("kernel", ""))
    checks.same_device(features=features, points=points, indices=indices, kernel=kernel)
    if not features.is_floating_point():
        raise ValueError(f"features must be floating point, not {features.dtype}.")
    if points.dtype != torch.float32 or kernel.dtype != torch.float32:
        raise ValueError(f"points and kernel must be float32, not {points.dtype}, {kernel.dtype}.")
    if not features.shape[0] == points.shape[0] == indices.shape[0]:
        found = f"{features.shape[0]}, {points.shape[0]} and {indices.shape[0]}"
        raise ValueError(f"features, points and indices must have as many rows, not {found}.")
    return _gather(features, points.detach(), indices, kernel.detach())


def _define(name: str, fake: Any) -> Any:
    def run(values: Tensor, points: Tensor, indices: Tensor, kernel: Tensor) -> Tensor:
        checks.index_range(indices, len(points))
        wide = values.to(torch.promote_types(values.dtype, torch.float32))
        step = getattr(dispatch.backend_for(__name__, values), name)
        with torch.autocast(values.device.type, enabled=False):
            return step(wide, points, indices, kernel).to(values.dtype).contiguous()

    schema = "(Tensor values, Tensor points, Tensor indices, Tensor kernel) -> Tensor"
    return dispatch.register(f"kernel_point_{name}{schema}", run, fake)


_gather = _define(
    "gather", lambda rows, _, __, kernel: rows.new_empty(*rows.shape, kernel.shape[0])
)
_scatter = _define("scatter", lambda sums, *_: sums.new_empty(sums.shape[:2]))


def _transposes(operator: Any, transpose: Any) -> None:
    torch.library.register_autograd(
        operator,
        lambda ctx, gradient: (transpose(gradient, *ctx.saved_tensors), None, None, None),
        setup_context=lambda ctx, inputs, output: ctx.save_for_backward(*inputs[1:]),
    )


_transposes(_gather, _scatter)
_transposes(_scatter, _gather)

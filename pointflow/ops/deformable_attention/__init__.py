"""Multi-scale deformable attention, as Deformable DETR defines it."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from pointflow.ops import checks, dispatch
from pointflow.ops.deformable_attention import reference

# Pixels of one image, over all levels. The CPU kernels number them in float32.
MAX_PIXELS = 2**24


def deformable_attention(
    values: Tensor, shapes: Sequence[tuple[int, int]], locations: Tensor, weights: Tensor
) -> Tensor:
    """For each query and head, a weighted sum of bilinear samples from L feature maps.

    Args:
        values: (B, S, M, D) floating point: each map's pixels row by row, for M heads of size D.
        shapes: each map's (height, width), as Python integers. Their areas add up to S.
        locations: (B, Q, M, L, K, 2): x and y of K samples a map, whose outer edges are 0 and 1.
            Beyond a map, and at a location that is not finite, the values are zero.
        weights: (B, Q, M, L, K).

    Returns:
        (B, Q, M * D) in the dtype of `values`. Locations, weights and sums are float32 or wider.
    """
    levels = _levels(shapes)
    _check_shapes(values, levels, locations, weights)
    wide = torch.promote_types(values.dtype, torch.float32)
    locations, weights = locations.to(wide), weights.to(wide)
    idle = values.numel() == 0 or weights.numel() == 0
    if idle or wide == torch.float64 or not dispatch.has_kernels(__name__, values.device):
        return reference.attend(values, levels, locations, weights)
    return _forward(values, locations, weights, [side for level in levels for side in level])


def _levels(shapes: Any) -> list[tuple[int, int]]:
    # Reading a tensor of shapes would stall its device.
    if not isinstance(shapes, Sequence) or not shapes:
        found = shapes if isinstance(shapes, Sequence) else type(shapes).__name__
        raise ValueError(f"shapes must be a list with a (height, width) for each map, not {found}.")
    if not all(isinstance(shape, Sequence) and len(shape) == 2 for shape in shapes):
        raise ValueError(f"Each of shapes must be a (height, width), but they are {shapes}.")
    return [
        (checks.integer("A map's height", height, 1), checks.integer("A map's width", width, 1))
        for height, width in shapes
    ]


def _check_shapes(
    values: Tensor, levels: list[tuple[int, int]], locations: Tensor, weights: Tensor
) -> None:
    checks.tensor("values", values, "B", "S", "M", "D")
    checks.tensor("locations", locations, "B", "Q", "M", "L", "K", "2")
    checks.tensor("weights", weights, "B", "Q", "M", "L", "K")
    checks.same_device(values=values, locations=locations, weights=weights)
    if not all(each.is_floating_point() for each in (values, locations, weights)):
        found = f"{values.dtype}, {locations.dtype} and {weights.dtype}"
        raise ValueError(f"values, locations and weights must be floating point, not {found}.")
    batch, pixels, heads, _ = values.shape
    area = sum([height * width for height, width in levels])
    if pixels != area:
        raise ValueError(f"values has {pixels} pixels, but maps of shapes {levels} have {area}.")
    if pixels > MAX_PIXELS:
        raise ValueError(f"values has {pixels} pixels, and the limit is {MAX_PIXELS}.")
    wanted = (batch, locations.shape[1], heads, len(levels), locations.shape[4])
    if locations.shape != (*wanted, 2):
        raise ValueError(f"locations must have shape {(*wanted, 2)}, not {tuple(locations.shape)}.")
    if weights.shape != wanted:
        raise ValueError(f"weights must have shape {wanted}, not {tuple(weights.shape)}.")


def _kernel(name: str) -> Any:
    """Calls a backend's function with contiguous tensors, and the sides paired up again."""

    def run(*arguments: Any) -> Any:
        *tensors, sides = arguments
        step = getattr(dispatch.backend(__name__, tensors[0].device), name)
        shapes = list(zip(sides[::2], sides[1::2], strict=True))
        return step(*(each.contiguous() for each in tensors), shapes)

    return run


def _fake(values: Tensor, locations: Tensor, *_: Any) -> Tensor:
    return values.new_empty((*locations.shape[:2], values.shape[2] * values.shape[3]))


_ARGUMENTS = "Tensor values, Tensor locations, Tensor weights, SymInt[] sides"
_forward = dispatch.register(
    f"deformable_attention({_ARGUMENTS}) -> Tensor", _kernel("attend"), _fake
)
_backward = dispatch.register(
    f"deformable_attention_backward(Tensor gradient, {_ARGUMENTS}) -> (Tensor, Tensor, Tensor)",
    _kernel("attend_backward"),
    lambda _, *inputs: tuple(each.new_empty(each.shape) for each in inputs[:3]),
)


def _remember(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
    ctx.sides = inputs[3]
    ctx.save_for_backward(*inputs[:3])


def _differentiate(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
    return *_backward(gradient, *ctx.saved_tensors, ctx.sides), None


torch.library.register_autograd(_forward, _differentiate, setup_context=_remember)

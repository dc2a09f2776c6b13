"""Convolution that reads and writes only occupied voxels (Graham and van der Maaten, 2017)."""

from itertools import product
from typing import Any

import torch
from torch import Tensor

from pointflow.ops import checks, curves, dispatch
from pointflow.ops.cuda.host import upload

LARGEST_SIZE = 9
# A voxel's key has its cloud, x, y and z as digits, with room for a kernel to overhang.
_BASE = 2**curves.DEEPEST + LARGEST_SIZE
MOST_CLOUDS = 2**63 // _BASE**3


def voxel_neighbours(cells: Tensor, size: int = 3, offsets: Tensor | None = None) -> Tensor:
    """What lies in a cube around each voxel, within its own cloud.

    Args:
        cells: (N, 3) int64 from 0 to 65,535. No two of a cloud may be the same.
        size: the cube's side, which is odd.
        offsets: (B + 1,) bounds of the clouds in `cells`. None means one cloud.

    Returns:
        (size ** 3, N) int32 rows of `cells`, or -1. The steps run as in `conv3d`: z fastest.
    """
    checks.layout(cells, offsets, ("cells", "offsets"))
    if checks.integer("size", size, 1) % 2 == 0 or size > LARGEST_SIZE:
        raise ValueError(f"size must be odd and at most {LARGEST_SIZE}, not {size}.")
    return _find(cells, size, offsets)


def submanifold_conv(features: Tensor, weight: Tensor, neighbours: Tensor) -> Tensor:
    """Each voxel's sum, over the steps, of its neighbour's features times that step's weight.

    Args:
        features: (N, C_in) floating point.
        weight: (size ** 3, C_in, C_out).
        neighbours: from `voxel_neighbours`. The gradient relies on its being mutual.

    Returns:
        (N, C_out) in the dtype of `features`, or in autocast's.
    """
    checks.tensor("features", features, "N", "C_in")
    checks.tensor("weight", weight, "steps", "C_in", "C_out")
    checks.tensor("neighbours", neighbours, "steps", "N")
    checks.same_device(features=features, weight=weight, neighbours=neighbours)
    if not features.is_floating_point() or neighbours.dtype != torch.int32:
        found = f"{features.dtype} and {neighbours.dtype}"
        raise ValueError(f"features and neighbours must be floating point and int32, not {found}.")
    if (neighbours.shape[1], weight.shape[1]) != features.shape or len(weight) != len(neighbours):
        found = ", ".join(str(tuple(each.shape)) for each in (features, weight, neighbours))
        raise ValueError(f"features, weight and neighbours do not fit together: {found}.")
    if torch.is_autocast_enabled(features.device.type) and features.dtype != torch.float64:
        features = features.to(torch.get_autocast_dtype(features.device.type))
    return _convolve(features, weight.to(features.dtype), neighbours)


def _run_find(cells: Tensor, size: int, offsets: Tensor | None) -> Tensor:
    curves.check_cells(cells)
    bounds = checks.bounds_of(len(cells), offsets, ("cells", "offsets"))
    if len(bounds) - 1 > MOST_CLOUDS:
        raise ValueError(f"There are {len(bounds) - 1} clouds, and the limit is {MOST_CLOUDS}.")
    rows = torch.arange(len(cells), device=cells.device)
    cloud = torch.searchsorted(upload(bounds[1:], cells.device), rows, right=True)
    x, y, z = cells.unbind(1)
    keys, order = (((cloud * _BASE + x) * _BASE + y) * _BASE + z).sort()
    if keys.is_cpu and not keys.diff().all():
        raise ValueError("cells must not repeat within a cloud.")
    steps = range(-(size // 2), size // 2 + 1)
    columns = [(i * _BASE + j) * _BASE + steps[0] for i, j in product(steps, steps)]
    return dispatch.backend(__name__, cells.device).find(keys, order, columns, size)


def _define(name: str, fake: Any) -> Any:
    def run(features: Tensor, other: Tensor, neighbours: Tensor) -> Tensor:
        checks.within("neighbours", neighbours, -1, len(features) - 1)
        if not (features.numel() and other.numel()):
            return fake(features, other, neighbours).zero_()
        step = getattr(dispatch.backend_for(__name__, features), name)
        with torch.autocast(features.device.type, enabled=False):
            return step(features, other, neighbours).to(features.dtype)

    schema = "(Tensor features, Tensor other, Tensor neighbours) -> Tensor"
    return dispatch.register(f"submanifold_{name}{schema}", run, fake)


_find = dispatch.register_search(
    "voxel_neighbours(Tensor cells, int size, Tensor? offsets) -> Tensor",
    _run_find,
    lambda cells, size, _: cells.new_empty((size**3, cells.shape[0]), dtype=torch.int32),
)
_convolve = _define(
    "convolve", lambda features, weight, _: features.new_empty(features.shape[0], weight.shape[2])
)
_correlate = _define(
    "correlate",
    lambda features, gradient, neighbours: features.new_empty(
        neighbours.shape[0], features.shape[1], gradient.shape[1]
    ),
)


def _differentiate(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
    features, weight, neighbours = ctx.saved_tensors
    of_features, of_weight, _ = ctx.needs_input_grad
    # A voxel is its neighbour's neighbour by the opposite step, so nothing need be scattered.
    return (
        _convolve(gradient, weight.mT, neighbours.flip(0)) if of_features else None,
        _correlate(features, gradient, neighbours) if of_weight else None,
        None,
    )


torch.library.register_autograd(
    _convolve,
    _differentiate,
    setup_context=lambda ctx, inputs, output: ctx.save_for_backward(*inputs),
)

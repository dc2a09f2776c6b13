"""Distances, and the keys that rank them. Launch any kernel that uses these with `EXACT`."""

import triton
import triton.language as tl

# A fused multiply and add would round distances unlike the reference, and break ties otherwise.
EXACT = {"enable_fp_fusion": False}

INFINITY = tl.constexpr(float("inf"))
LAST_INDEX = tl.constexpr(2**31 - 1)
LAST_KEY = tl.constexpr(2**63 - 1)


@triton.jit
def load_points(points: tl.tensor, row: tl.tensor, present: tl.tensor) -> tl.tuple:
    """x, y and z of some rows of an (N, 3) tensor."""
    at = points + row.to(tl.int64) * 3
    x = tl.load(at, present, other=0.0)
    y = tl.load(at + 1, present, other=0.0)
    z = tl.load(at + 2, present, other=0.0)
    return x, y, z


@triton.jit
def squared_length(x: tl.tensor, y: tl.tensor, z: tl.tensor) -> tl.tensor:
    return x * x + y * y + z * z


@triton.jit
def bounding_box(
    x: tl.tensor, y: tl.tensor, z: tl.tensor, present: tl.tensor, AXIS: tl.constexpr
) -> tl.tuple:
    """The lowest x, y and z along an axis of the tensors, then the highest."""
    return (
        tl.min(tl.where(present, x, INFINITY), AXIS),
        tl.min(tl.where(present, y, INFINITY), AXIS),
        tl.min(tl.where(present, z, INFINITY), AXIS),
        tl.max(tl.where(present, x, -INFINITY), AXIS),
        tl.max(tl.where(present, y, -INFINITY), AXIS),
        tl.max(tl.where(present, z, -INFINITY), AXIS),
    )


@triton.jit
def squared_gap(box: tl.tuple, other: tl.tuple) -> tl.tensor:
    """No two points of two boxes are nearer than this. Rounding keeps order, so that is exact."""
    x = tl.maximum(tl.maximum(box[0] - other[3], other[0] - box[3]), 0.0)
    y = tl.maximum(tl.maximum(box[1] - other[4], other[1] - box[4]), 0.0)
    z = tl.maximum(tl.maximum(box[2] - other[5], other[2] - box[5]), 0.0)
    return squared_length(x, y, z)


@triton.jit
def pack(squared: tl.tensor, index: tl.tensor) -> tl.tensor:
    """A key that orders by distance, then by index. Floats above zero sort as their bits do."""
    return (squared.to(tl.int32, bitcast=True).to(tl.int64) << 32) | index.to(tl.int64)


@triton.jit
def unpack(key: tl.tensor) -> tl.tuple:
    return (key >> 32).to(tl.int32).to(tl.float32, bitcast=True), key & LAST_INDEX


@triton.jit
def owner(starts: tl.tensor, count: tl.tensor, item: tl.tensor) -> tl.tensor:
    """The last of `count` ascending `starts` that is at most `item`. The first is 0."""
    low = item * 0
    while count > 1:
        half = count // 2
        low = tl.where(tl.load(starts + low + half) <= item, low + half, low)
        count -= half
    return low

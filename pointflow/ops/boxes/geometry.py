"""The geometry of upright boxes, written once for every backend.

The formulas have no branches, and call only each other and `xp`. As they stand they run on torch's
tensors, and `compiled` makes the same source into functions for a Numba or a Triton kernel.
"""

from collections.abc import Callable
from types import FunctionType
from typing import Any

import torch
import torch as xp
from torch import Tensor

# A tensor, a Triton block, a vector or a number.
Value = Any
# A point's x, y and z, or a box's row of `table`, as a tuple of values.
Fields = Any

# Beyond this, a volume could overflow float32.
LARGEST = 1e12


def table(boxes: Tensor, hulls: bool = False) -> Tensor:
    """(..., 7) -> (n, 9): the centre, the half sizes, and the yaw with its cosine and sine.

    A box that is not finite, or has a negative size, becomes one that holds and overlaps nothing.
    """
    boxes = boxes.reshape(-1, 7)
    sound = (boxes.abs().amax(1, True) <= LARGEST) & (boxes[:, 3:6].amin(1, True) >= 0)
    centre, size, yaw = boxes.where(sound, 0).split(3, dim=1)
    if hulls:
        length, width, height = size.split(1, dim=1)
        cos, sin, yaw = yaw.cos().abs(), yaw.sin().abs(), torch.zeros_like(yaw)
        size = torch.cat([cos * length + sin * width, sin * length + cos * width, height], dim=1)
    return torch.cat([centre, (size / 2).where(sound, -1), yaw, yaw.cos(), yaw.sin()], dim=1)


def holds(box: Fields, point: Fields) -> Value:
    """Whether a point is inside a box, or on a face."""
    x, y, z = _seen_from(box, point)
    return (xp.abs(x) <= box[3]) & (xp.abs(y) <= box[4]) & (xp.abs(z) <= box[5])


def iou(box: Fields, other: Fields) -> Value:
    """Intersection over union. In the frame of `box`, its footprint is |x| <= a, |y| <= b."""
    x, y, z = _seen_from(box, other)
    a, b, length, width = box[3], box[4], other[3], other[4]
    cos, sin = xp.cos(other[6] - box[6]), xp.sin(other[6] - box[6])
    # From the other's centre to its front left corner, and to its front right one.
    left_x, left_y = length * cos - width * sin, length * sin + width * cos
    right_x, right_y = length * cos + width * sin, length * sin - width * cos
    # Clamping the other's outline into the footprint gives a curve around just what they share.
    area = (
        _swept(x + right_x, y + right_y, x + left_x, y + left_y, a, b)
        + _swept(x + left_x, y + left_y, x - right_x, y - right_y, a, b)
        + _swept(x - right_x, y - right_y, x - left_x, y - left_y, a, b)
        + _swept(x - left_x, y - left_y, x + right_x, y + right_y, a, b)
    )
    height = xp.minimum(z + other[5], box[5]) - xp.maximum(z - other[5], -box[5])
    # Where an axis separates the boxes the area cancels only up to rounding, so test for that.
    meet = (
        (xp.abs(x) < a + length * xp.abs(cos) + width * xp.abs(sin))
        & (xp.abs(y) < b + length * xp.abs(sin) + width * xp.abs(cos))
        & (xp.abs(x * cos + y * sin) < length + a * xp.abs(cos) + b * xp.abs(sin))
        & (xp.abs(y * cos - x * sin) < width + a * xp.abs(sin) + b * xp.abs(cos))
    )
    volume, other_volume = 8 * a * b * box[5], 8 * length * width * other[5]
    shared = xp.minimum(area * height, xp.minimum(volume, other_volume))
    overlap = meet & (height > 0) & (shared > 0)
    return xp.where(overlap, _share(shared, volume + other_volume - shared), 0.0)


def _seen_from(box: Fields, point: Fields) -> Fields:
    """A point in a box's own frame. Subtracting first keeps the digits far from the origin."""
    x, y = point[0] - box[0], point[1] - box[1]
    return x * box[7] + y * box[8], y * box[7] - x * box[8], point[2] - box[2]


def _swept(x0: Value, y0: Value, x1: Value, y1: Value, a: Value, b: Value) -> Value:
    """The integral of x dy along an edge, with x clamped to [-a, a] and y to [-b, b].

    It is continuous in the corners, so edges that touch or are parallel are no special case.
    """
    first_y, last_y = _within(y0, b), _within(y1, b)
    start = x0 + (x1 - x0) * _share(first_y - y0, y1 - y0)
    stop = x0 + (x1 - x0) * _share(last_y - y0, y1 - y0)
    # From start to stop, the clamped x rests at first_x, moves evenly, then rests at last_x.
    first_x, last_x = _within(start, a), _within(stop, a)
    halfway = (_share(first_x - start, stop - start) + _share(last_x - start, stop - start)) / 2
    return (last_y - first_y) * (last_x - (last_x - first_x) * halfway)


def _within(value: Value, limit: Value) -> Value:
    return xp.minimum(xp.maximum(value, -limit), limit)


def _share(part: Value, whole: Value) -> Value:
    """`part / whole`, kept from 0 to 1."""
    return xp.clamp(part / xp.where(whole == 0, 1.0, whole), 0.0, 1.0)


def compiled(jit: Callable[..., Any], **names: Any) -> tuple[Any, Any]:
    """`holds` and `iou` under a compiler's decorator, with `names` in place of this module's."""
    scope = {"__name__": __name__, **names}
    for formula in (holds, iou, _seen_from, _swept, _within, _share):
        scope[formula.__name__] = jit(FunctionType(formula.__code__, scope))
    return scope["holds"], scope["iou"]

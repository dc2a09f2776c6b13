"""Orders each cloud along a Hilbert curve, so that any run of its points is compact."""

import torch
import triton
import triton.language as tl
from torch import Tensor

from pointflow.ops.cuda.geometry import load_points, owner
from pointflow.ops.cuda.host import launch
from pointflow.ops.cuda.rows import block

# Per axis: cells of a millimetre in a scene of a kilometre.
MOST_BITS = 20
BLOCK = 256


class Curve:
    """The curve through the bounding cube of some points, which must not be empty."""

    def __init__(self, points: Tensor) -> None:
        self.low, self.high = points.aminmax(dim=0)

    def sort(self, points: Tensor, offsets: Tensor) -> tuple[Tensor, Tensor]:
        """Sorted places on the curve, and the row of each. Every cloud stays within its offsets.

        Points outside the cube count as on its surface. `offsets` is on the device.
        """
        count, clouds = len(points), len(offsets) - 1
        bits = min(MOST_BITS, (63 - clouds.bit_length()) // 3)
        places = points.new_empty(count, dtype=torch.int64)
        arguments = (places, points, count, offsets, clouds, self.low, self.high, bits)
        launch(_place, triton.cdiv(count, BLOCK), *arguments, BLOCK)
        # Stable, so that duplicates stay in the order in which searches rank them.
        return places.sort(stable=True)


@triton.jit
def _cell(offset: tl.tensor, side: tl.tensor, bits: tl.tensor) -> tl.tensor:
    cells = 1 << bits
    fraction = offset / side
    fraction = tl.where(fraction > 0, tl.minimum(fraction, 1.0), 0.0)  # NaN too becomes 0
    return tl.minimum((fraction * cells).to(tl.int32), cells - 1)


@triton.jit
def _turn(x: tl.tensor, other: tl.tensor, level: tl.tensor) -> tl.tuple:
    """Below `level`, mirrors x if `other` has that bit, and otherwise swaps the two."""
    below = (1 << level) - 1
    mirrored = ((other >> level) & 1) == 1
    swap = tl.where(mirrored, 0, (x ^ other) & below)
    return x ^ tl.where(mirrored, below, swap), other ^ swap


@triton.jit(do_not_specialize=["points", "count", "offsets", "clouds", "bits"])
def _place(
    places: tl.tensor,
    points: tl.tensor,
    count: tl.int64,
    offsets: tl.tensor,
    clouds: tl.int32,
    low: tl.tensor,
    high: tl.tensor,
    bits: tl.int32,
    BLOCK: tl.constexpr,
) -> None:
    row = block(BLOCK)
    x, y, z = load_points(points, row, row < count)
    x0, y0, z0 = tl.load(low), tl.load(low + 1), tl.load(low + 2)
    side = tl.maximum(
        tl.maximum(tl.load(high) - x0, tl.load(high + 1) - y0), tl.load(high + 2) - z0
    )
    i, j, k = _cell(x - x0, side, bits), _cell(y - y0, side, bits), _cell(z - z0, side, bits)
    place = owner(offsets, clouds, row)
    # Skilling's method: turn each octant into the frame of its parent, and read a Gray code.
    parity = i * 0
    for step in range(bits):
        level = bits - 1 - step
        first = parity ^ ((i >> level) & 1)
        second = first ^ ((j >> level) & 1)
        parity = second ^ ((k >> level) & 1)
        place = place * 8 + (first * 4 + second * 2 + parity)
        i, _ = _turn(i, i, level)
        i, j = _turn(i, j, level)
        i, k = _turn(i, k, level)
    tl.store(places + row, place, row < count)

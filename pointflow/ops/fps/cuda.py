"""Farthest point sampling on a GPU, with one program for each cloud.

A point's gap is its squared distance to the nearest sample. A sample's own is -1, which is below
that of its duplicates.
"""

from itertools import accumulate

import torch
import triton
import triton.language as tl
from torch import Tensor

from pointflow.ops.cuda.curve import Curve
from pointflow.ops.cuda.geometry import (
    EXACT,
    INFINITY,
    LAST_INDEX,
    LAST_KEY,
    bounding_box,
    load_points,
    pack,
    squared_gap,
    squared_length,
    unpack,
)
from pointflow.ops.cuda.host import largest, launch, upload

# Points that a program can keep in registers, and the warps it takes. Each size is one binary.
WARPS_FOR = {1024: 4, 4096: 8, 8192: 16}
# A larger cloud is cut into at most TILES tiles, which are read STEP points at a time.
TILES = 1024
STEP = 256


def farthest_point_sample(points: Tensor, offsets: list[int], counts: list[int]) -> Tensor:
    """`counts[b]` samples of each cloud b, one cloud after another."""
    samples = points.new_full((sum(counts),), -1, dtype=torch.int64)
    if len(samples) == 0 or len(points) == 0:
        return samples
    points, clouds, most = points.contiguous(), len(counts), largest(offsets)
    table = upload([offsets, [0, *accumulate(counts)]], points.device)
    shared = (samples, table, clouds, points)
    if size := min((size for size in WARPS_FOR if size >= most), default=None):
        launch(_sweep, clouds, *shared, size, num_warps=WARPS_FOR[size], **EXACT)
        return samples
    _, order = Curve(points).sort(points, table[0])
    ordered = (points.index_select(0, order), order, points.new_full((len(points),), torch.inf))
    launch(_prune, clouds, *shared, *ordered, TILES, STEP, num_warps=8, **EXACT)
    return samples


@triton.jit
def _own_cloud(table: tl.tensor, clouds: tl.tensor) -> tl.tuple:
    """The start and stop of this program's points, then those of the samples it can take."""
    offsets = table + tl.program_id(0)
    start, stop = tl.load(offsets), tl.load(offsets + 1)
    first, last = tl.load(offsets + clouds + 1), tl.load(offsets + clouds + 2)
    return start, stop, first, tl.minimum(last, first + stop - start)


@triton.jit
def _narrow(gaps: tl.tensor, xyz: tl.tuple, sample: tl.tuple, is_sample: tl.tensor) -> tl.tensor:
    squared = squared_length(sample[0] - xyz[0], sample[1] - xyz[1], sample[2] - xyz[2])
    # No NaN gets into a gap this way, so the farthest point is always a real one.
    return tl.where(is_sample, -1.0, tl.where(squared < gaps, squared, gaps))


@triton.jit(do_not_specialize=["clouds", "points"])
def _sweep(
    samples: tl.tensor, table: tl.tensor, clouds: tl.int32, points: tl.tensor, SIZE: tl.constexpr
) -> None:
    start, stop, first, last = _own_cloud(table, clouds)
    lane = tl.arange(0, SIZE)
    present = lane < (stop - start).to(tl.int32)
    xyz = load_points(points + start * 3, lane, present)
    gaps = tl.where(present, INFINITY, -1.0)
    for step in range(first, last):
        farthest = tl.argmax(gaps, 0, tie_break_left=True)
        tl.store(samples + step, start + farthest)
        sample = load_points(points, start + farthest, step < last)
        gaps = _narrow(gaps, xyz, sample, lane == farthest)


@triton.jit
def _farthest(gaps: tl.tensor, index: tl.tensor) -> tl.tensor:
    """The key of the largest gap, and of the lowest index among equals."""
    return tl.max(pack(gaps, index ^ LAST_INDEX), 0)


@triton.jit(do_not_specialize=["clouds", "points"])
def _prune(
    samples: tl.tensor,
    table: tl.tensor,
    clouds: tl.int32,
    points: tl.tensor,
    ordered: tl.tensor,
    indices: tl.tensor,
    gaps: tl.tensor,
    TILES: tl.constexpr,
    STEP: tl.constexpr,
) -> None:
    """Keeps each tile's box and farthest point in registers, to skip those out of reach."""
    start, stop, first, last = _own_cloud(table, clouds)
    length = tl.maximum(tl.cdiv(stop - start, TILES * STEP), 1) * STEP
    tiles, lane = tl.arange(0, TILES), tl.arange(0, STEP)

    x0 = tl.full((TILES,), INFINITY, tl.float32)
    y0, z0, x1, y1, z1 = x0, x0, -x0, -x0, -x0
    keys = pack(tl.full((TILES,), -1.0, tl.float32), tiles)
    for begin in range(start, stop, STEP):
        row = begin + lane.to(tl.int64)
        x, y, z = load_points(ordered, row, row < stop)
        box = bounding_box(x, y, z, row < stop, 0)
        here = tiles == (begin - start) // length
        x0, x1 = _stretch(x0, x1, box[0], box[3], here)
        y0, y1 = _stretch(y0, y1, box[1], box[4], here)
        z0, z1 = _stretch(z0, z1, box[2], box[5], here)
        index = tl.load(indices + row, row < stop, other=0)
        key = _farthest(tl.load(gaps + row, row < stop, other=-1.0), index)
        keys = tl.where(here, tl.maximum(keys, key), keys)

    for step in range(first, last):
        top = tl.max(keys, 0)
        farthest = unpack(top)[1] ^ LAST_INDEX
        tl.store(samples + step, farthest)
        sx, sy, sz = load_points(points, farthest, step < last)
        reach = squared_gap((x0, y0, z0, x1, y1, z1), (sx, sy, sz, sx, sy, sz))
        # The sample's own tile is always due, even when all its gaps are 0.
        due = tl.where((reach < unpack(keys)[0]) | (keys == top), tiles, TILES)
        tile = tl.min(due, 0)
        while tile < TILES:
            tile_start = start + tile * length
            tile_key = tl.full((), -LAST_KEY, tl.int64)
            for begin in range(tile_start, tl.minimum(tile_start + length, stop), STEP):
                row = begin + lane.to(tl.int64)
                index = tl.load(indices + row, row < stop, other=0)
                old = tl.load(gaps + row, row < stop, other=-1.0)
                xyz = load_points(ordered, row, row < stop)
                new = _narrow(old, xyz, (sx, sy, sz), index == farthest)
                tl.store(gaps + row, new, row < stop)
                tile_key = tl.maximum(tile_key, _farthest(new, index))
            keys = tl.where(tiles == tile, tile_key, keys)
            tile = tl.min(tl.where(due > tile, due, TILES), 0)
        # The next sample reads these gaps, and Triton does not promise it the same threads.
        tl.debug_barrier()


@triton.jit
def _stretch(
    low: tl.tensor, high: tl.tensor, down_to: tl.tensor, up_to: tl.tensor, here: tl.tensor
) -> tl.tuple:
    low = tl.where(here, tl.minimum(low, down_to), low)
    return low, tl.where(here, tl.maximum(high, up_to), high)

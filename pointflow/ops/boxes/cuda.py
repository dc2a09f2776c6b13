"""The box operators on a GPU. Boxes are rows of `geometry.table`."""

import torch
import triton
import triton.language as tl
from torch import Tensor

from pointflow.ops.boxes import geometry
from pointflow.ops.cuda.geometry import EXACT, load_points
from pointflow.ops.cuda.host import launch, upload
from pointflow.ops.cuda.queries import own_share, share_out
from pointflow.ops.cuda.rows import block

# (Rows of one program, what they test in one step): boxes scan many points, and points few boxes.
BY_BOX, BY_POINT = (2, 512), (128, 8)
# Pairs of boxes that a program measures at once.
PAIRS = 128

_holds, _iou = geometry.compiled(triton.jit, xp=tl, Value=tl.tensor, Fields=tl.tuple)


def contain(
    points: Tensor, boxes: Tensor, offsets: list[int], box_offsets: list[int], k: int, by_box: bool
) -> tuple[Tensor, Tensor]:
    """Each box's first k points, and their full count; or each point's first k boxes, and none."""
    bounds = (offsets, box_offsets) if by_box else (box_offsets, offsets)
    indices = points.new_full((bounds[1][-1], k), -1, dtype=torch.int64)
    counts = indices.new_empty(len(boxes) if by_box else 0)
    height, step = BY_BOX if by_box else BY_POINT
    table, programs = share_out(*bounds, height, points.device)
    tensors = indices, counts, points.contiguous(), boxes, table
    launch(_scan, programs, *tensors, len(offsets) - 1, k, by_box, height, step, **EXACT)
    return indices, counts


def iou(first: Tensor, second: Tensor, first_rows: Tensor, second_rows: Tensor) -> Tensor:
    """The IoU of each pair of rows."""
    overlaps = first.new_empty(len(first_rows))
    tensors = overlaps, first, second, first_rows, second_rows
    launch(_measure, triton.cdiv(len(overlaps), PAIRS), *tensors, len(overlaps), PAIRS, **EXACT)
    return overlaps


def suppress(boxes: Tensor, classes: Tensor, offsets: list[int], threshold: float) -> Tensor:
    """Which boxes survive, given each cloud's in order of falling score."""
    kept = torch.ones_like(classes, dtype=torch.int32)
    tensors = kept, boxes, classes, upload(offsets, boxes.device)
    launch(_suppress, len(offsets) - 1, *tensors, threshold, PAIRS, **EXACT)
    return kept.bool()


@triton.jit
def _load_boxes(boxes: tl.tensor, row: tl.tensor, present: tl.tensor) -> tl.tuple:
    x, y, z = load_points(boxes, 3 * row, present)
    length, width, height = load_points(boxes, 3 * row + 1, present)
    yaw, cos, sin = load_points(boxes, 3 * row + 2, present)
    return x, y, z, length, width, height, yaw, cos, sin


@triton.jit(do_not_specialize=["points", "clouds", "k"])
def _scan(
    indices: tl.tensor,
    counts: tl.tensor,
    points: tl.tensor,
    boxes: tl.tensor,
    table: tl.tensor,
    clouds: tl.int32,
    k: tl.int32,
    BOXES_ASK: tl.constexpr,
    HEIGHT: tl.constexpr,
    STEP: tl.constexpr,
) -> None:
    start, stop, first_row, row_stop = own_share(table, clouds, HEIGHT)
    row = first_row + tl.arange(0, HEIGHT)
    active = row < row_stop
    if BOXES_ASK:
        asking = _load_boxes(boxes, row[:, None], active[:, None])
    else:
        asking = load_points(points, row[:, None], active[:, None])
    found = tl.full((HEIGHT,), 0, tl.int32)
    while start < stop:
        other = start + tl.arange(0, STEP)[None, :]
        if BOXES_ASK:
            inside = _holds(asking, load_points(points, other, other < stop))
        else:
            inside = _holds(_load_boxes(boxes, other, other < stop), asking)
        inside = inside & (other < stop) & active[:, None]
        rank = found[:, None] + tl.cumsum(inside.to(tl.int32), 1) - 1
        tl.store(indices + row[:, None] * k + rank, other, inside & (rank < k))
        found += tl.sum(inside.to(tl.int32), 1)
        start += STEP
    if BOXES_ASK:
        tl.store(counts + row, found, active)


@triton.jit(do_not_specialize=["count"])
def _measure(
    overlaps: tl.tensor,
    boxes: tl.tensor,
    others: tl.tensor,
    rows: tl.tensor,
    other_rows: tl.tensor,
    count: tl.int64,
    SIZE: tl.constexpr,
) -> None:
    pair = block(SIZE)
    present = pair < count
    box = _load_boxes(boxes, tl.load(rows + pair, present, other=0), present)
    other = _load_boxes(others, tl.load(other_rows + pair, present, other=0), present)
    tl.store(overlaps + pair, _iou(box, other), present)


@triton.jit
def _suppress(
    kept: tl.tensor,
    boxes: tl.tensor,
    classes: tl.tensor,
    offsets: tl.tensor,
    threshold: tl.float32,
    SIZE: tl.constexpr,
) -> None:
    """A program takes one cloud. Each box that still stands in its turn strikes out later ones."""
    better, stop = tl.load(offsets + tl.program_id(0)), tl.load(offsets + tl.program_id(0) + 1)
    while better < stop:
        if tl.load(kept + better) != 0:
            box, label = _load_boxes(boxes, better, better < stop), tl.load(classes + better)
            start = better + 1
            while start < stop:
                worse = start + tl.arange(0, SIZE)
                rival = (worse < stop) & (tl.load(classes + worse, worse < stop, other=0) == label)
                overlap = _iou(box, _load_boxes(boxes, worse, rival))
                tl.store(kept + worse, 0, rival & (overlap > threshold))
                start += SIZE
            tl.debug_barrier()  # every thread must see these stores before it reads the next box
        better += 1

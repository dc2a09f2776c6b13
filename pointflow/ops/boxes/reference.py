"""The box operators by brute force. Boxes are rows of `geometry.table`."""

from itertools import pairwise

import torch
from torch import Tensor

from pointflow.ops.boxes import geometry
from pointflow.ops.distance import CHUNK, pair_blocks

# The formula for IoU keeps dozens of values for each pair.
PAIRS = CHUNK // 16


def contain(
    points: Tensor, boxes: Tensor, offsets: list[int], box_offsets: list[int], k: int, by_box: bool
) -> tuple[Tensor, Tensor]:
    """Each box's first k points, and their full count; or each point's first k boxes, and none."""
    bounds = (offsets, box_offsets) if by_box else (box_offsets, offsets)
    indices = points.new_full((bounds[1][-1], k), -1, dtype=torch.int64)
    counts = indices.new_zeros(len(boxes) if by_box else 0)
    for rows, start, stop in pair_blocks(*bounds):
        if by_box:
            inside = geometry.holds(boxes.T[:, rows, None], points.T[:, start:stop])
            counts[rows] = inside.sum(dim=1)
        else:
            inside = geometry.holds(boxes.T[:, start:stop], points.T[:, rows, None])
        ranks = torch.arange(1, k + 1, device=points.device).repeat(len(inside), 1)
        found = start + torch.searchsorted(inside.cumsum(dim=1), ranks)
        indices[rows] = found.where(found < stop, -1)
    return indices, counts


def iou(first: Tensor, second: Tensor, first_rows: Tensor, second_rows: Tensor) -> Tensor:
    """The IoU of each pair of rows."""
    pairs = zip(first_rows.split(PAIRS), second_rows.split(PAIRS), strict=True)
    return torch.cat([geometry.iou(first.T[:, left], second.T[:, right]) for left, right in pairs])


def suppress(boxes: Tensor, classes: Tensor, offsets: list[int], threshold: float) -> Tensor:
    """Which boxes survive, given each cloud's in order of falling score."""
    kept = torch.ones_like(classes, dtype=torch.bool)
    for start, stop in pairwise(offsets):
        cloud, labels, alive = boxes[start:stop], classes[start:stop], kept[start:stop]
        better, worse = (labels[:, None] == labels).triu(1).nonzero().T
        clash = iou(cloud, cloud, better, worse) > threshold
        better, worse = better[clash], worse[clash]
        # Each round settles at least one more box, and only the greedy answer is a fixed point.
        while True:
            unbeaten = torch.ones_like(alive).index_fill(0, worse[alive[better]], False)
            if torch.equal(unbeaten, alive):
                break
            alive.copy_(unbeaten)
    return kept

"""Operators on upright 3D boxes.

A box is seven float32: its centre, its full length, width and height, and the yaw of its length,
anticlockwise from +x. One that is not finite, or has a negative size, holds and overlaps nothing.
"""

import math
from typing import Any

import torch
from torch import Tensor

from pointflow.ops import checks, dispatch
from pointflow.ops.boxes.geometry import table
from pointflow.ops.cuda.host import upload


def points_in_boxes(
    points: Tensor,
    boxes: Tensor,
    k: int,
    offsets: Tensor | None = None,
    box_offsets: Tensor | None = None,
) -> tuple[Tensor, Tensor]:
    """Finds the first k points, in storage order, inside each box or on its faces.

    Args:
        points: (N, 3) float32.
        boxes: (K, 7) float32. Each searches only its own cloud.
        k: the most points listed per box.
        offsets: (B + 1,) bounds of the clouds in `points`. None means one cloud.
        box_offsets: (B + 1,) bounds of the clouds in `boxes`.

    Returns:
        (K, k) int64 indices, whose short rows end in -1; and (K,) int64 counts of all the points
        that each box holds, which may exceed k.
    """
    return _search(points, boxes, k, offsets, box_offsets, by_box=True)


def enclosing_boxes(
    points: Tensor,
    boxes: Tensor,
    k: int,
    offsets: Tensor | None = None,
    box_offsets: Tensor | None = None,
) -> Tensor:
    """Finds the first k boxes that hold each point. The arguments are those of `points_in_boxes`.

    Returns:
        (N, k) int64 rows of `boxes`, ascending. Short rows end in -1.
    """
    return _search(points, boxes, k, offsets, box_offsets, by_box=False)[0]


def box_iou(first: Tensor, second: Tensor) -> Tensor:
    """The exact intersection over union of pairs of boxes. It has no gradient.

    Args:
        first: (..., 7) float32.
        second: (..., 7) float32. The two broadcast: (K, 1, 7) and (G, 7) give all (K, G) pairs.

    Returns:
        (...) float32, with 0 where a box has no volume.
    """
    _check_shape("first", first)
    _check_shape("second", second)
    checks.same_device(first=first, second=second)
    sizes = zip(first.shape[::-1], second.shape[::-1], strict=False)
    if any(left != right and left != 1 and right != 1 for left, right in sizes):
        raise ValueError(
            f"first and second must broadcast, but are {tuple(first.shape)} and "
            f"{tuple(second.shape)}. For all pairs, pass first[:, None]."
        )
    return _iou(first.detach(), second.detach())


def box_nms(
    boxes: Tensor,
    scores: Tensor,
    threshold: float,
    classes: Tensor | None = None,
    offsets: Tensor | None = None,
    hulls: bool = False,
) -> Tensor:
    """Greedy non-maximum suppression, within each cloud and class.

    Args:
        boxes: (K, 7) float32.
        scores: (K,) floating point. Ties go to the lower index, and NaN counts as -inf.
        threshold: a box goes if its IoU with a better one that stays is above this, from 0 to 1.
        classes: (K,) int64. None means one class.
        offsets: (B + 1,) bounds of the clouds in `boxes`. None means one cloud.
        hulls: compare the boxes' axis-aligned hulls, as VoteNet does.

    Returns:
        (K,) bool: which boxes stay.
    """
    _check_packed(boxes, offsets, "offsets")
    checks.tensor("scores", scores, "K")
    classes = torch.zeros_like(scores, dtype=torch.int64) if classes is None else classes
    checks.tensor("classes", classes, "K")
    checks.same_device(boxes=boxes, scores=scores, classes=classes)
    if not boxes.shape[0] == scores.shape[0] == classes.shape[0]:
        found = f"{boxes.shape[0]}, {scores.shape[0]} and {classes.shape[0]}"
        raise ValueError(f"boxes, scores and classes must have as many rows, not {found}.")
    if not scores.is_floating_point() or classes.dtype != torch.int64:
        found = f"{scores.dtype} and {classes.dtype}"
        raise ValueError(f"scores must be floating point and classes int64, not {found}.")
    threshold = checks.number("threshold", threshold)
    return _nms(boxes.detach(), scores.detach(), threshold, classes, offsets, bool(hulls))


def _check_shape(name: str, boxes: Tensor) -> None:
    if not isinstance(boxes, Tensor) or boxes.shape[-1:] != (7,):
        found = tuple(boxes.shape) if isinstance(boxes, Tensor) else type(boxes).__name__
        raise ValueError(f"{name} must be a tensor of shape (..., 7), not {found}.")


def _check_packed(boxes: Tensor, offsets: Tensor | None, offsets_name: str) -> None:
    checks.tensor("boxes", boxes, "K", "7")
    _check_shape("boxes", boxes)
    checks.offset_layout(offsets_name, offsets)


def _search(
    points: Tensor,
    boxes: Tensor,
    k: int,
    offsets: Tensor | None,
    box_offsets: Tensor | None,
    by_box: bool,
) -> tuple[Tensor, Tensor]:
    checks.layout(points, offsets, checks.POINTS)
    _check_packed(boxes, box_offsets, "box_offsets")
    checks.same_device(points=points, boxes=boxes)
    k = checks.integer("k", k, minimum=1)
    return _contain(points.detach(), boxes.detach(), k, offsets, box_offsets, by_box)


def _run_contain(
    points: Tensor,
    boxes: Tensor,
    k: int,
    offsets: Tensor | None,
    box_offsets: Tensor | None,
    by_box: bool,
) -> tuple[Tensor, Tensor]:
    checks.float32("boxes", boxes)
    bounds = checks.clouds(points, offsets, checks.POINTS)
    box_bounds = checks.bounds_of(len(boxes), box_offsets, ("boxes", "box_offsets"))
    checks.as_many_clouds(bounds, box_bounds, "box_offsets")
    contain = dispatch.backend(__name__, points.device).contain
    return contain(points, table(boxes), bounds, box_bounds, k, by_box)


def _fake_contain(points: Tensor, boxes: Tensor, k: int, *rest: Any) -> tuple[Tensor, Tensor]:
    by_box = rest[-1]
    indices = points.new_empty(((boxes if by_box else points).shape[0], k), dtype=torch.int64)
    return indices, indices.new_empty(boxes.shape[0] if by_box else 0)


def _run_iou(first: Tensor, second: Tensor) -> Tensor:
    checks.float32("first", first)
    checks.float32("second", second)
    left, right = torch.broadcast_tensors(_row_numbers(first), _row_numbers(second))
    rows = left.contiguous().view(-1), right.contiguous().view(-1)
    iou = dispatch.backend(__name__, first.device).iou
    return iou(table(first), table(second), *rows).view(left.shape)


def _row_numbers(boxes: Tensor) -> Tensor:
    return torch.arange(boxes.numel() // 7, device=boxes.device).view(boxes.shape[:-1])


def _run_nms(
    boxes: Tensor,
    scores: Tensor,
    threshold: float,
    classes: Tensor,
    offsets: Tensor | None,
    hulls: bool,
) -> Tensor:
    checks.float32("boxes", boxes)
    if not 0 <= threshold <= 1:
        raise ValueError(f"threshold must be from 0 to 1, not {threshold}.")
    bounds = checks.bounds_of(len(boxes), offsets, ("boxes", "offsets"))
    order = scores.masked_fill(scores.isnan(), -math.inf).argsort(descending=True, stable=True)
    clouds = torch.bucketize(order, upload(bounds, boxes.device), right=True)
    order = order[clouds.argsort(stable=True)]
    suppress = dispatch.backend(__name__, boxes.device).suppress
    kept = suppress(table(boxes[order], hulls), classes[order], bounds, threshold)
    return torch.empty_like(kept).scatter_(0, order, kept)


_contain = dispatch.register_search(
    "box_contents(Tensor points, Tensor boxes, SymInt k, Tensor? offsets, Tensor? box_offsets,"
    " bool by_box) -> (Tensor, Tensor)",
    _run_contain,
    _fake_contain,
)
_iou = dispatch.register_search(
    "box_iou(Tensor first, Tensor second) -> Tensor",
    _run_iou,
    lambda first, second: first.new_empty(torch.broadcast_shapes(first.shape, second.shape)[:-1]),
)
_nms = dispatch.register_search(
    "box_nms(Tensor boxes, Tensor scores, float threshold, Tensor classes, Tensor? offsets,"
    " bool hulls) -> Tensor",
    _run_nms,
    lambda boxes, *_: boxes.new_empty(boxes.shape[0], dtype=torch.bool),
)

"""The box operators on a CPU. Boxes are rows of `geometry.table`."""

from types import ModuleType

import numpy as np
import torch
from torch import Tensor

from pointflow.ops.boxes import geometry
from pointflow.ops.boxes.geometry import Fields
from pointflow.ops.cpu import threads
from pointflow.ops.cpu.compiler import inline, kernel
from pointflow.ops.cpu.lanes import WIDTH, bits, first, load
from pointflow.ops.cpu.tree import as_array, point
from pointflow.ops.cuda.host import largest

# Tests of a point against a box, and pairs for IoU, that make it worth waking a thread.
TESTS = 2**18
PAIRS = 2**12

# Numba looks up a function in a module, but in no other kind of object.
_xp = ModuleType("xp")
vars(_xp).update(abs=abs, minimum=min, maximum=max, cos=np.cos, sin=np.sin)
vars(_xp).update(
    where=inline(lambda condition, yes, no: yes if condition else no),
    clamp=inline(lambda value, low, high: min(max(value, low), high)),
)
_holds, _iou = geometry.compiled(inline, xp=_xp)


def contain(
    points: Tensor, boxes: Tensor, offsets: list[int], box_offsets: list[int], k: int, by_box: bool
) -> tuple[Tensor, Tensor]:
    """Each box's first k points, and their full count; or each point's first k boxes, and none."""
    asking, scanned = (boxes, points) if by_box else (points, boxes)
    bounds = [box_offsets, offsets] if by_box else [offsets, box_offsets]
    by_field = np.zeros((scanned.shape[1], len(scanned) + WIDTH), np.float32)
    by_field[:, : len(scanned)] = as_array(scanned).T
    indices = np.empty((len(asking), k), np.int64)
    counts = np.empty(len(boxes) if by_box else 0, np.int64)
    step = TESTS // max(WIDTH, largest(bounds[1]))
    arguments = as_array(asking), by_field, np.array(bounds), by_box, indices, counts
    threads.run(_scan, len(asking), step, *arguments)
    return torch.from_numpy(indices), torch.from_numpy(counts)


def iou(first: Tensor, second: Tensor, first_rows: Tensor, second_rows: Tensor) -> Tensor:
    """The IoU of each pair of rows."""
    overlaps = first.new_empty(len(first_rows))
    arrays = (each.numpy() for each in (first, second, first_rows, second_rows, overlaps))
    threads.run(_measure, len(overlaps), PAIRS, *arrays)
    return overlaps


def suppress(boxes: Tensor, classes: Tensor, offsets: list[int], threshold: float) -> Tensor:
    """Which boxes survive, given each cloud's in order of falling score."""
    kept = np.ones(len(boxes), np.bool_)
    arguments = boxes.numpy(), classes.numpy(), np.array(offsets), np.float32(threshold), kept
    threads.run(_suppress, len(offsets) - 1, 1, *arguments)
    return torch.from_numpy(kept)


@inline
def _box(boxes: np.ndarray, row: int) -> Fields:
    box = boxes[row]
    return box[0], box[1], box[2], box[3], box[4], box[5], box[6], box[7], box[8]


@inline
def _three(by_field: np.ndarray, field: int, start: int) -> Fields:
    """Three fields of the 16 points or boxes from `start` on."""
    return (
        load(by_field, (field, start)),
        load(by_field, (field + 1, start)),
        load(by_field, (field + 2, start)),
    )


@kernel
def _scan(
    queue: np.ndarray,
    asking: np.ndarray,
    by_field: np.ndarray,
    bounds: np.ndarray,
    by_box: bool,
    indices: np.ndarray,
    counts: np.ndarray,
) -> None:
    cloud, k = 0, indices.shape[1]
    for first_row, last_row in threads.claim(queue):
        for row in range(first_row, last_row):
            while row >= bounds[0, cloud + 1]:
                cloud += 1
            start, stop, count = bounds[1, cloud], bounds[1, cloud + 1], 0
            while start < stop and (by_box or count < k):
                places = _three(by_field, 0, start)
                if by_box:
                    hits = bits(_holds(_box(asking, row), places))
                else:
                    boxes = places + _three(by_field, 3, start) + _three(by_field, 6, start)
                    hits = bits(_holds(boxes, point(asking, row)))
                while hits and start + first(hits) < stop:
                    if count < k:
                        indices[row, count] = start + first(hits)
                    count += 1
                    hits &= hits - 1
                start += WIDTH
            for rank in range(count, k):
                indices[row, rank] = -1
            if by_box:
                counts[row] = count


@inline
def _overlap(box: Fields, other: Fields) -> np.float32:
    """IoU. Most pairs are far apart, which is much quicker to see."""
    reach = box[3] + box[4] + other[3] + other[4]
    far = (abs(box[0] - other[0]) > reach) | (abs(box[1] - other[1]) > reach)
    return np.float32(0 if far else _iou(box, other))


@kernel
def _measure(
    queue: np.ndarray,
    boxes: np.ndarray,
    others: np.ndarray,
    rows: np.ndarray,
    other_rows: np.ndarray,
    overlaps: np.ndarray,
) -> None:
    for start, stop in threads.claim(queue):
        for pair in range(start, stop):
            overlaps[pair] = _overlap(_box(boxes, rows[pair]), _box(others, other_rows[pair]))


@kernel
def _suppress(
    queue: np.ndarray,
    boxes: np.ndarray,
    classes: np.ndarray,
    offsets: np.ndarray,
    threshold: np.float32,
    kept: np.ndarray,
) -> None:
    for cloud, _ in threads.claim(queue):
        for better in range(offsets[cloud], offsets[cloud + 1]):
            if not kept[better]:
                continue
            for worse in range(better + 1, offsets[cloud + 1]):
                if kept[worse] & (classes[worse] == classes[better]):
                    kept[worse] = _overlap(_box(boxes, better), _box(boxes, worse)) <= threshold

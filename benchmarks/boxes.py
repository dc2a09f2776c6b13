"""The box operators at a detector's sizes, against plain torch, NumPy and Shapely."""

from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor

from benchmarks.timing import CPU, Contest, Peer
from pointflow import ops
from pointflow.ops.boxes import geometry, reference
from pointflow.runtime.process import keep_freed_memory

TITLE = "Box operators, on 8 generated rooms"
TARGET = 2
CLOUDS, POINTS, PIXELS, PROPOSALS, OBJECTS, K = 8, 20_000, 390_000, 256, 64, 512
ROOM = torch.tensor([6.0, 6, 2.5])
THRESHOLD, CLASSES = 0.25, 10
# Compiled code rounds differently, which can move a point across a face.
AGREEMENT = 0.999


def contests() -> Iterator[Contest]:
    keep_freed_memory()  # as in training; page faults would slow every contender
    return on(CPU)


def on(device: torch.device) -> Iterator[Contest]:
    torch.manual_seed(0)
    objects = torch.rand(CLOUDS, OBJECTS, 7) * torch.tensor([*ROOM, 1.5, 1, 1, 2 * torch.pi])
    objects[..., 3:6] += 0.5
    # Proposals crowd around a few of the objects, and share their class.
    proposals = objects[:, :16].repeat(1, PROPOSALS // 16, 1)
    proposals += 0.1 * torch.randn_like(proposals)
    objects, proposals = objects.to(device), proposals.to(device)
    yield _iou(proposals, objects)
    yield _nms(proposals, hulls=True)
    yield _nms(proposals, hulls=False)
    yield _contents(proposals, POINTS, by_box=True)
    yield _contents(objects, PIXELS, by_box=False)


def _in_torch(
    run: Callable[..., Any], formula: Any, boxes: Tensor, agrees: Any, **choices: Any
) -> list[Peer]:
    """`run(formula)` as it is and, on a GPU, with the formula compiled."""
    forms = {"eager": formula} | ({} if boxes.is_cpu else {"compiled": torch.compile(formula)})
    return [Peer(name, partial(run, form), choices, agrees) for name, form in forms.items()]


def _fields(boxes: Tensor) -> Tensor:
    """(..., 7) -> (9, ...), for the formulas of `geometry`."""
    return geometry.table(boxes).T.contiguous().unflatten(1, boxes.shape[:-1])


def _contents(boxes: Tensor, count: int, by_box: bool) -> Contest:
    points = (torch.rand(CLOUDS, count, 3) * ROOM).to(boxes.device)
    packed, steps = (points.flatten(0, 1), boxes.flatten(0, 1)), torch.arange(CLOUDS + 1)
    offsets = steps * count, steps * boxes.shape[1]

    def first_points(holds: Any, pairs: int) -> Tensor:
        found = torch.full((CLOUDS, PROPOSALS, K + 1), -1, device=boxes.device)
        for cloud, (fields, axes) in enumerate(
            zip(_fields(boxes).unbind(1), points.mT.contiguous(), strict=True)
        ):
            rows = max(1, pairs // count)
            for part, lists in zip(fields.split(rows, 1), found[cloud].split(rows), strict=True):
                box, point = holds(part[..., None], axes).nonzero().T.contiguous()
                rank = torch.arange(len(box), device=box.device) - torch.searchsorted(box, box)
                lists[box, rank.clamp(max=K)] = point + cloud * count
        return found.flatten(0, 1)[:, :K]

    def first_box(holds: Any, pairs: int) -> Tensor:
        found = []
        for cloud, fields in enumerate(_fields(boxes).unbind(1)):
            for part in points[cloud].split(pairs // OBJECTS):
                held, box = holds(fields, part.T[..., None]).max(dim=1, keepdim=True)
                found.append((box + cloud * OBJECTS).where(held, -1))
        return torch.cat(found)

    def ours() -> Tensor:
        if by_box:
            return ops.points_in_boxes(*packed, K, *offsets)[0]
        return ops.enclosing_boxes(*packed, 1, *offsets)

    pairs = (2**18, 2**20) if boxes.is_cpu else (2**26,)
    plain = first_points if by_box else first_box
    peers = _in_torch(plain, geometry.holds, boxes, _mostly_equal, pairs=pairs)
    name = "points in boxes" if by_box else "enclosing boxes"
    return Contest(f"{name}; {count:,} points x {boxes.shape[1]} boxes", ours, peers, boxes.device)


def _iou(proposals: Tensor, objects: Tensor) -> Contest:
    first, second = proposals[:, :, None], objects[:, None]
    close = partial(torch.allclose, atol=1e-5)
    peers = _in_torch(lambda iou: iou(_fields(first), _fields(second)), geometry.iou, first, close)
    if first.is_cpu:
        pool = ThreadPoolExecutor(torch.get_num_threads())
        rooms = proposals.double().numpy(), objects.double().numpy()
        by_room = partial(pool.map, _shapely_iou, *rooms)
        peers.append(Peer("Shapely", lambda: torch.stack([*by_room()]), {}, close))
    ours = partial(ops.box_iou, first, second)
    return Contest(f"box IoU; {PROPOSALS} x {OBJECTS} boxes", ours, peers, first.device)


def _shapely_iou(first: np.ndarray, second: np.ndarray) -> Tensor:
    """Intersects only the footprints that its tree finds to meet, and whose heights overlap."""
    import shapely  # here, since the GPU benchmark does without it

    def footprints(boxes: np.ndarray) -> np.ndarray:
        x, y, _, length, width, _, yaw = boxes.T[..., None]
        corners = (length * [1, -1, -1, 1] + 1j * width * [1, 1, -1, -1]) / 2
        corners = x + 1j * y + corners * np.exp(1j * yaw)
        return shapely.polygons(np.stack([corners.real, corners.imag], axis=2))

    (_, _, z, _, _, h, _), (_, _, other_z, _, _, other_h, _) = first.T[..., None], second.T
    tops = np.minimum(z + h / 2, other_z + other_h / 2)
    heights = tops - np.maximum(z - h / 2, other_z - other_h / 2)
    left, right = footprints(first), footprints(second)
    pairs = shapely.STRtree(right).query(left, "intersects")
    i, j = pairs[:, heights[*pairs] > 0]
    shared = np.zeros_like(heights)
    shared[i, j] = shapely.area(shapely.intersection(left[i], right[j])) * heights[i, j]
    volumes = first[:, None, 3:6].prod(axis=2) + second[:, 3:6].prod(axis=1)
    return torch.from_numpy(shared / (volumes - shared)).float()


def _nms(proposals: Tensor, hulls: bool) -> Contest:
    boxes, device = proposals.flatten(0, 1), proposals.device
    offsets = torch.arange(CLOUDS + 1) * PROPOSALS
    # In falling order already, which spares the peers the sort.
    scores = -torch.arange(len(boxes), device=device).float()
    classes = torch.arange(len(boxes), device=device) % 16 % CLASSES

    def plain() -> Tensor:
        table = geometry.table(boxes, hulls)
        return reference.suppress(table, classes, offsets.tolist(), THRESHOLD)

    def greedy() -> Tensor:
        table, labels = geometry.table(boxes, hulls).numpy(), classes.numpy()
        low, high = table[:, :3] - table[:, 3:6], table[:, :3] + table[:, 3:6]
        volumes, kept = (high - low).prod(axis=1), np.zeros(len(table), bool)
        for left in np.arange(len(table)).reshape(CLOUDS, -1):
            while len(left):
                best, left = left[0], left[1:]
                kept[best] = True
                sides = np.minimum(high[best], high[left]) - np.maximum(low[best], low[left])
                shared = sides.clip(min=0).prod(axis=1)
                iou = shared / (volumes[best] + volumes[left] - shared)
                left = left[(iou <= THRESHOLD) | (labels[left] != labels[best])]
        return torch.from_numpy(kept)

    peers = [Peer("eager", plain, {}, _mostly_equal)]
    if hulls and boxes.is_cpu:
        peers.append(Peer("NumPy", greedy, {}, _mostly_equal))
    ours = partial(ops.box_nms, boxes, scores, THRESHOLD, classes, offsets, hulls)
    return Contest(f"box NMS; {PROPOSALS} {'hulls' if hulls else 'boxes'}", ours, peers, device)


def _mostly_equal(expected: Tensor, found: Tensor) -> bool:
    return (expected == found).float().mean().item() >= AGREEMENT

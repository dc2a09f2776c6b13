"""Two levels of bounding boxes over points in curve order: tiles of points, and nodes of tiles.

Tiles run on from one cloud into the next. A box that straddles two is loose, but still a bound.
"""

from typing import NamedTuple

import torch
import triton
import triton.language as tl
from torch import Tensor

from pointflow.ops.cuda.geometry import LAST_INDEX, bounding_box, load_points
from pointflow.ops.cuda.host import launch

TILE = 16
# Tiles in a node: one for each thread of a warp.
FAN = 32


class Level(NamedTuple):
    boxes: Tensor  # (count, 6): lowest x, y and z, then highest
    lowest: Tensor  # (count,): the lowest index in each box


class Tree(NamedTuple):
    points: Tensor  # (N, 3) in curve order
    indices: Tensor  # (N,): where each came from
    tiles: Level
    nodes: Level


def build(points: Tensor, order: Tensor) -> Tree:
    """The tree over `points`, taken in `order`."""
    count = triton.cdiv(len(points), TILE * FAN)
    tiles, nodes = (
        Level(points.new_empty(boxes, 6), points.new_empty(boxes, dtype=torch.int32))
        for boxes in (count * FAN, count)
    )
    tree = Tree(points.new_empty(points.shape), order, tiles, nodes)
    launch(_build, count, points, len(points), tree, TILE, FAN)
    return tree


@triton.jit
def load_boxes(level: Level, box: tl.tensor, present: tl.tensor) -> tl.tuple:
    """Some boxes, and the lowest index in each."""
    x0, y0, z0 = load_points(level.boxes, box * 2, present)
    x1, y1, z1 = load_points(level.boxes, box * 2 + 1, present)
    return (x0, y0, z0, x1, y1, z1), tl.load(level.lowest + box, present, other=0)


@triton.jit(do_not_specialize=["points", "count"])
def _build(
    points: tl.tensor, count: tl.int64, tree: Tree, TILE: tl.constexpr, FAN: tl.constexpr
) -> None:
    node = tl.program_id(0).to(tl.int64)
    tile = node * FAN + tl.arange(0, FAN)
    row = tile[:, None] * TILE + tl.arange(0, TILE)[None, :]
    present = row < count
    index = tl.load(tree.indices + row, present, other=LAST_INDEX)
    xyz = load_points(points, index, present)
    box = bounding_box(xyz[0], xyz[1], xyz[2], present, 1)
    for axis in tl.static_range(3):
        tl.store(tree.points + row * 3 + axis, xyz[axis], present)
        tl.store(tree.tiles.boxes + tile * 6 + axis, box[axis])
        tl.store(tree.tiles.boxes + tile * 6 + axis + 3, box[axis + 3])
        tl.store(tree.nodes.boxes + node * 6 + axis, tl.min(box[axis], 0))
        tl.store(tree.nodes.boxes + node * 6 + axis + 3, tl.max(box[axis + 3], 0))
    lowest = tl.min(index.to(tl.int32), 1)
    tl.store(tree.tiles.lowest + tile, lowest)
    tl.store(tree.nodes.lowest + node, tl.min(lowest, 0))

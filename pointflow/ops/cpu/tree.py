"""The spatial index behind all three searches: a tree of boxes, 16 to a node, over tiles of points.

Everything is stored by axis, so that one vector step measures a query against a whole tile, or
against all the boxes of a node.
"""

from typing import Any, NamedTuple

import numpy as np
from torch import Tensor

from pointflow.ops.cpu import threads
from pointflow.ops.cpu.compiler import inline, kernel
from pointflow.ops.cpu.lanes import WIDTH, aligned, highest, load, lowest, maximum, where
from pointflow.ops.cpu.ordering import kd_order

# Levels of nodes that 2**31 points need.
MAX_DEPTH = 7
NO_INDEX = 2**31 - 1


class Tree(NamedTuple):
    """Unused lanes are infinitely far from everything, and have the index NO_INDEX."""

    tiles: np.ndarray  # (tiles, 3, 16) coordinates
    indices: np.ndarray  # (tiles, 16) rows of those points in the packed array
    boxes: np.ndarray  # (nodes, 6, 16) the low corner of each child, then the high one
    earliest: np.ndarray  # (nodes, 16) the lowest index within each child
    children: np.ndarray  # (nodes, 16) a node's number, or ~ a tile's
    roots: np.ndarray  # (clouds,) nodes


def as_array(points: Tensor) -> np.ndarray:
    """A view if possible, and always contiguous, so that each kernel is compiled only once."""
    return np.ascontiguousarray(points.detach().numpy())


def build(points: np.ndarray, offsets: np.ndarray) -> Tree:
    """Indexes packed clouds."""
    starts = _allot(offsets)
    tiles, nodes = starts[-1].tolist()
    tree = Tree(
        tiles=aligned((tiles, 3), np.float32),
        indices=aligned((tiles,), np.int32),
        boxes=aligned((nodes, 6), np.float32),
        earliest=aligned((nodes,), np.int32),
        children=np.empty((nodes, WIDTH), np.int32),
        roots=starts[1:, 1] - 1,
    )
    threads.run(_assemble, len(offsets) - 1, tree, kd_order(points, offsets), offsets, starts)
    return tree


@inline
def to_points(tree: Tree, tile: int, query: Any) -> Any:
    """Squared distances from an (x, y, z) to the points of a tile."""
    x = load(tree.tiles, (tile, 0)) - query[0]
    y = load(tree.tiles, (tile, 1)) - query[1]
    z = load(tree.tiles, (tile, 2)) - query[2]
    return x * x + y * y + z * z


@inline
def to_boxes(tree: Tree, node: int, query: Any) -> Any:
    """Squared distances to a node's boxes. Rounding is monotonic, so no point inside is nearer."""
    x = _outside(tree.boxes, node, 0, query[0])
    y = _outside(tree.boxes, node, 1, query[1])
    z = _outside(tree.boxes, node, 2, query[2])
    return x * x + y * y + z * z


@inline
def _outside(boxes: np.ndarray, node: int, axis: int, value: float) -> Any:
    below, above = load(boxes, (node, axis)) - value, value - load(boxes, (node, axis + 3))
    return maximum(maximum(below, above), 0)


@inline
def _groups(count: int) -> int:
    # An empty cloud gets an empty tile and a root too, so that searches need no special case.
    return max(1, (count + WIDTH - 1) // WIDTH)


@kernel
def _allot(offsets: np.ndarray) -> np.ndarray:
    """(B + 1, 2): where each cloud's tiles and nodes start."""
    starts = np.zeros((len(offsets), 2), np.int64)
    for cloud in range(len(offsets) - 1):
        tiles = _groups(offsets[cloud + 1] - offsets[cloud])
        nodes = level = _groups(tiles)
        while level > 1:
            level = _groups(level)
            nodes += level
        starts[cloud + 1, 0] = starts[cloud, 0] + tiles
        starts[cloud + 1, 1] = starts[cloud, 1] + nodes
    return starts


@kernel
def _assemble(
    queue: np.ndarray, tree: Tree, records: np.ndarray, offsets: np.ndarray, starts: np.ndarray
) -> None:
    """Fills in each cloud's tiles, then its nodes, a level at a time, ending with the root."""
    indices = records.view(np.int32)
    for cloud in threads.claim(queue):
        row, stop = offsets[cloud], offsets[cloud + 1]
        for tile in range(starts[cloud, 0], starts[cloud + 1, 0]):
            for slot in range(WIDTH):
                for axis in range(3):
                    tree.tiles[tile, axis, slot] = records[row, axis] if row < stop else np.inf
                tree.indices[tile, slot] = indices[row, 3] if row < stop else NO_INDEX
                row += 1

        child, stop, node = starts[cloud, 0], starts[cloud + 1, 0], starts[cloud, 1]
        over_tiles = True
        while node <= tree.roots[cloud]:
            level = node
            while child < stop:
                for slot in range(WIDTH):
                    if child >= stop:
                        _leave_empty(tree, node, slot)
                    elif over_tiles:
                        _enclose_tile(tree, node, slot, child)
                    else:
                        _enclose_node(tree, node, slot, child)
                    child += 1
                node += 1
            child, stop, over_tiles = level, node, False


@inline
def _leave_empty(tree: Tree, node: int, slot: int) -> None:
    for axis in range(3):
        tree.boxes[node, axis, slot], tree.boxes[node, axis + 3, slot] = np.inf, -np.inf
    tree.earliest[node, slot] = NO_INDEX


@inline
def _enclose_tile(tree: Tree, node: int, slot: int, tile: int) -> None:
    for axis in range(3):
        values = load(tree.tiles, (tile, axis))
        tree.boxes[node, axis, slot] = lowest(values)
        tree.boxes[node, axis + 3, slot] = highest(where(values < np.inf, values, -np.inf))
    tree.earliest[node, slot] = lowest(load(tree.indices, tile))
    tree.children[node, slot] = ~tile


@inline
def _enclose_node(tree: Tree, node: int, slot: int, child: int) -> None:
    for axis in range(3):
        tree.boxes[node, axis, slot] = lowest(load(tree.boxes, (child, axis)))
        tree.boxes[node, axis + 3, slot] = highest(load(tree.boxes, (child, axis + 3)))
    tree.earliest[node, slot] = lowest(load(tree.earliest, child))
    tree.children[node, slot] = child

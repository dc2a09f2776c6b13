"""The spatial index behind all three searches: a tree of boxes, 16 to a node, over tiles of points.

Everything is stored by axis, so that one vector step measures a query against a whole tile, or
against all the boxes of a node.
"""

from typing import NamedTuple

import numpy as np
from torch import Tensor

from pointflow.ops.cpu.compiler import inline, kernel
from pointflow.ops.cpu.lanes import WIDTH, Vector, aligned, highest, load, lowest, maximum, where
from pointflow.ops.cpu.ordering import kd_order

# Levels of nodes that 2**31 points need.
MAX_DEPTH = 7
NO_INDEX = 2**31 - 1

Point = tuple[float, float, float]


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
    return _assemble(kd_order(points, offsets), offsets)


@kernel
def tiled(points: np.ndarray, spare: int) -> np.ndarray:
    """(N, 3) -> tiles in storage order, then `spare` empty ones, for searches that use no tree."""
    count = _groups(len(points)) + spare
    tiles = aligned(count * 3, np.float32).reshape(count, 3, WIDTH)
    _lay_out(points, 0, len(points), tiles, 0, count)
    return tiles


@inline
def point(points: np.ndarray, row: int) -> Point:
    """A row of an (N, 3) array, in registers."""
    return points[row, 0], points[row, 1], points[row, 2]


@inline
def to_points(tiles: np.ndarray, tile: int, query: Point) -> Vector:
    """Squared distances from a query to the points of a tile."""
    x = load(tiles, (tile, 0)) - query[0]
    y = load(tiles, (tile, 1)) - query[1]
    z = load(tiles, (tile, 2)) - query[2]
    return x * x + y * y + z * z


@inline
def to_boxes(tree: Tree, node: int, query: Point) -> Vector:
    """Squared distances to a node's boxes. Rounding is monotonic, so no point inside is nearer."""
    x = _outside(tree.boxes, node, 0, query[0])
    y = _outside(tree.boxes, node, 1, query[1])
    z = _outside(tree.boxes, node, 2, query[2])
    return x * x + y * y + z * z


@inline
def _outside(boxes: np.ndarray, node: int, axis: int, value: float) -> Vector:
    below, above = load(boxes, (node, axis)) - value, value - load(boxes, (node, axis + 3))
    return maximum(maximum(below, above), 0)


@inline
def _groups(count: int) -> int:
    # An empty cloud gets an empty tile and a root too, so that searches need no special case.
    return max(1, (count + WIDTH - 1) // WIDTH)


@inline
def _nodes_over(tiles: int) -> int:
    nodes = level = _groups(tiles)
    while level > 1:
        level = _groups(level)
        nodes += level
    return nodes


@kernel
def _assemble(records: np.ndarray, offsets: np.ndarray) -> Tree:
    tiles = nodes = 0
    for cloud in range(len(offsets) - 1):
        count = _groups(offsets[cloud + 1] - offsets[cloud])
        tiles, nodes = tiles + count, nodes + _nodes_over(count)
    tree = Tree(
        aligned(tiles * 3, np.float32).reshape(tiles, 3, WIDTH),
        aligned(tiles, np.int32),
        aligned(nodes * 6, np.float32).reshape(nodes, 6, WIDTH),
        aligned(nodes, np.int32),
        aligned(nodes, np.int32),
        np.empty(len(offsets) - 1, np.int64),
    )

    indices, slots = records.view(np.int32), tree.indices.reshape(-1)
    tile = node = 0
    for cloud in range(len(offsets) - 1):
        start, stop = offsets[cloud], offsets[cloud + 1]
        count = _groups(stop - start)
        _lay_out(records, start, stop, tree.tiles, tile, count)
        for slot in range(count * WIDTH):
            row = start + slot
            slots[tile * WIDTH + slot] = indices[row, 3] if row < stop else NO_INDEX
        tree.roots[cloud] = _enclose(tree, tile, tile + count, node)
        tile, node = tile + count, tree.roots[cloud] + 1
    return tree


@inline
def _lay_out(
    points: np.ndarray, row: int, stop: int, tiles: np.ndarray, first_tile: int, count: int
) -> None:
    for tile in range(first_tile, first_tile + count):
        for slot in range(WIDTH):
            for axis in range(3):
                tiles[tile, axis, slot] = points[row, axis] if row < stop else np.inf
            row += 1


@inline
def _enclose(tree: Tree, child: int, stop: int, node: int) -> int:
    """Builds levels of nodes, from `node` on, over tiles `child` to `stop`. Returns the root."""
    over_tiles = True
    while over_tiles or stop - child > 1:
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
    return child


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

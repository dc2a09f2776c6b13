"""The tree search behind kNN and ball query.

Each point has an int64 key: its squared distance in the high half and its index in the low half.
kNN wants the k lowest keys. So does ball query, once the distance is left out. A box gets the key
of its nearest corner and its earliest index, which no point inside can beat. That prunes ties as
well, so a heap of duplicates costs no more than distinct points.
"""

import numpy as np
import torch
from torch import Tensor

from pointflow.ops.cpu import threads
from pointflow.ops.cpu.compiler import inline, kernel
from pointflow.ops.cpu.lanes import (
    WIDTH,
    Vector,
    aligned,
    bits,
    first,
    lane,
    load,
    lowest,
    maximum,
    minimum,
    pack,
    prefetch,
    shift,
    store,
    where,
)
from pointflow.ops.cpu.tree import (
    MAX_DEPTH,
    NO_INDEX,
    Point,
    Tree,
    as_array,
    build,
    point,
    to_boxes,
    to_points,
)

# The key of distance inf and index -1, which is both the worst key and the padding.
NOTHING = 0x7F800000_FFFFFFFF
# Queries that a thread takes at a time.
JOB = 64


def search(
    points: Tensor,
    queries: Tensor,
    offsets: list[int],
    query_offsets: list[int],
    k: int,
    limit: float,
    nearest: bool,
) -> tuple[Tensor, Tensor]:
    """Indices and distances of the nearest k points within a squared distance, or the first k.

    For the first k, the distances have no columns.
    """
    centres, bounds = as_array(queries), np.array(query_offsets)
    tree = build(as_array(points), np.array(offsets))
    # Queries that are near each other visit the same tiles, and take the same branches.
    if queries is points and query_offsets == offsets:
        order = tree.indices[tree.indices != NO_INDEX]
    else:
        order = np.arange(len(centres), dtype=np.int32)
    indices = np.empty((len(centres), k), np.int64)
    distances = np.empty((len(centres), k if nearest else 0), np.float32)
    threads.run(
        _search, len(centres), JOB, tree, centres, bounds, order, limit, nearest, indices, distances
    )
    return torch.from_numpy(indices), torch.from_numpy(distances)


@kernel
def _search(
    queue: np.ndarray,
    tree: Tree,
    queries: np.ndarray,
    offsets: np.ndarray,
    order: np.ndarray,
    limit: float,
    nearest: bool,
    indices: np.ndarray,
    distances: np.ndarray,
) -> None:
    k = indices.shape[1]
    # The best keys ascend to the very end of `best`, after at least one vector of filler.
    best = aligned(1 + (k + WIDTH - 1) // WIDTH, np.int64)
    best.fill(-1)
    found = best.reshape(-1)[-k:]
    path, waiting = np.empty(MAX_DEPTH, np.int64), aligned(MAX_DEPTH, np.int64)
    cloud, answered = 0, (-1, (np.float32(0), np.float32(0), np.float32(0)))
    for start, stop in threads.claim(queue):
        for position in range(start, stop):
            while position >= offsets[cloud + 1]:
                cloud += 1
            row = order[position]
            # In a large cloud the rows of the next query are not in the cache yet.
            ahead = order[min(position + 1, len(order) - 1)]
            prefetch(queries, ahead)
            prefetch(indices, ahead)
            prefetch(distances, ahead)
            query = point(queries, row)
            if (cloud, query) != answered:  # duplicates follow each other in the tree's order
                answered = (cloud, query)
                for rank in range(k):
                    found[rank] = NOTHING
                _descend(tree, tree.roots[cloud], query, limit, nearest, best, path, waiting)
            for rank in range(k):
                indices[row, rank] = np.int32(found[rank])
            for rank in range(distances.shape[1]):
                distances[row, rank] = np.sqrt(np.int32(found[rank] >> 32).view(np.float32))


@inline
def _descend(
    tree: Tree,
    node: int,
    query: Point,
    limit: float,
    nearest: bool,
    best: np.ndarray,
    path: np.ndarray,
    waiting: np.ndarray,
) -> None:
    """Visits the children of each node in the order of their keys, while any can improve `best`."""
    tail, depth = load(best, len(best) - 1), 0  # for k up to 16, all of `best` is in registers
    keys = _keys(to_boxes(tree, node, query), load(tree.earliest, node), limit, nearest)
    while True:
        if not bits(keys < lane(tail, WIDTH - 1)):
            if depth == 0:
                store(best, len(best) - 1, tail)
                return
            depth -= 1
            node, keys = path[depth], load(waiting, depth)
            continue
        chosen = keys == lowest(keys)
        child = tree.children[node, first(bits(chosen))]
        keys = where(chosen, NOTHING, keys)
        if child < 0:
            squared, indices = to_points(tree.tiles, ~child, query), load(tree.indices, ~child)
            tail = _admit(best, tail, _keys(squared, indices, limit, nearest))
        else:
            path[depth] = node
            store(waiting, depth, keys)
            node, depth = child, depth + 1
            keys = _keys(to_boxes(tree, node, query), load(tree.earliest, node), limit, nearest)


@inline
def _keys(squared: Vector, indices: Vector, limit: float, nearest: bool) -> Vector:
    return where(squared < limit, pack(squared * nearest, indices), NOTHING)


@inline
def _admit(best: np.ndarray, tail: Vector, keys: Vector) -> Vector:
    """Inserts the keys that beat the worst so far. `tail` stands in for the last row of `best`."""
    better = bits(keys < lane(tail, WIDTH - 1))
    while better:
        key = lane(keys, first(better))
        better &= better - 1
        before = load(best, 0)
        for row in range(1, len(best) - 1):
            current = load(best, row)
            store(best, row, _insert(before, current, key))
            before = current
        tail = _insert(before, tail, key)
    return tail


@inline
def _insert(before: Vector, current: Vector, key: int) -> Vector:
    """Values below the key stay, the key takes the next place, and the rest move up a lane."""
    return minimum(current, maximum(shift(before, current), key))

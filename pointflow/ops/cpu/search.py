"""The tree search behind kNN and ball query.

Each point has an int64 key: its squared distance in the high half and its index in the low half.
kNN wants the k lowest keys. So does ball query, once the distance is left out. A box gets the key
of its nearest corner and its earliest index, which no point inside can beat. That prunes ties as
well, so a heap of duplicates costs no more than distinct points.
"""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from pointflow.ops.cpu import threads
from pointflow.ops.cpu.compiler import inline, kernel
from pointflow.ops.cpu.lanes import (
    WIDTH,
    aligned,
    bits,
    first,
    lane,
    load,
    lowest,
    maximum,
    minimum,
    pack,
    shift,
    store,
    where,
)
from pointflow.ops.cpu.ordering import kd_order
from pointflow.ops.cpu.tree import MAX_DEPTH, NO_INDEX, Tree, as_array, build, to_boxes, to_points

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
    jobs = -(-len(centres) // JOB)
    threads.run(_search, jobs, tree, centres, bounds, order, limit, nearest, indices, distances)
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
    best = np.full((1 + (k + WIDTH - 1) // WIDTH, WIDTH), -1, np.int64)
    found = best.reshape(-1)[-k:]
    path, waiting = np.empty(MAX_DEPTH, np.int64), np.empty((MAX_DEPTH, WIDTH), np.int64)
    cloud = 0
    for job in threads.claim(queue):
        for position in range(job * JOB, min((job + 1) * JOB, len(queries))):
            while position >= offsets[cloud + 1]:
                cloud += 1
            row = order[position]
            query = (queries[row, 0], queries[row, 1], queries[row, 2])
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
    query: Any,
    limit: float,
    nearest: bool,
    best: np.ndarray,
    path: np.ndarray,
    waiting: np.ndarray,
) -> None:
    """Visits the children of each node in the order of their keys, while any can improve `best`."""
    worst, depth = NOTHING, 0
    keys = _keys(to_boxes(tree, node, query), load(tree.earliest, node), limit, nearest)
    while True:
        if not bits(keys < worst):
            if depth == 0:
                return
            depth -= 1
            node, keys = path[depth], load(waiting, depth)
            continue
        chosen = keys == lowest(keys)
        child = tree.children[node, first(bits(chosen))]
        keys = where(chosen, NOTHING, keys)
        if child < 0:
            points = to_points(tree, ~child, query), load(tree.indices, ~child)
            worst = _admit(best, _keys(points[0], points[1], limit, nearest), worst)
        else:
            path[depth] = node
            store(waiting, depth, keys)
            node, depth = child, depth + 1
            keys = _keys(to_boxes(tree, node, query), load(tree.earliest, node), limit, nearest)


@inline
def _keys(squared: Any, indices: Any, limit: float, nearest: bool) -> Any:
    return where(squared < limit, pack(squared * nearest, indices), NOTHING)


@inline
def _admit(best: np.ndarray, keys: Any, worst: int) -> int:
    """Inserts the keys that beat the worst of `best`, and returns its new worst."""
    better = bits(keys < worst)
    last = len(best) - 1
    while better:
        key = lane(keys, first(better))
        better &= better - 1
        before = load(best, 0)
        for block in range(1, last + 1):
            # Values below the key stay, the key takes the next place, and the rest move up.
            current = load(best, block)
            store(best, block, minimum(current, maximum(shift(before, current), key)))
            before = current
    return best[last, WIDTH - 1]

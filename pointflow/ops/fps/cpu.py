"""Farthest point sampling on a CPU.

A small cloud is swept whole for each sample. In a large one, a tree finds the few tiles that a new
sample can affect.

A point's gap is its squared distance to the nearest sample. Its key holds the gap in the high half
and the complement of its index in the low half, so that the highest key is the next sample. Each
node keeps the highest key within each child. A child whose box is farther from the new sample
than its widest gap cannot change.
"""

from itertools import accumulate, pairwise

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
    highest,
    load,
    lowest,
    maximum,
    minimum,
    pack,
    spread,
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
    tiled,
    to_boxes,
    to_points,
)

# Up to this many points, sweeping is faster than building a tree and keeping it up to date.
SWEPT_UP_TO = 2048
# Keys: of a point that was picked or is not there, and of one that no sample has measured yet.
SPENT = -1
UNMEASURED = 2**63 - 1


def farthest_point_sample(points: Tensor, offsets: list[int], counts: list[int]) -> Tensor:
    """`counts[b]` samples of each cloud b, one cloud after another."""
    array, bounds = as_array(points), np.array([offsets, [0, *accumulate(counts)]])
    samples = np.full(bounds[1, -1], -1, np.int64)
    if all(stop - start <= SWEPT_UP_TO for start, stop in pairwise(offsets)):
        threads.run(_sweep, len(counts), 1, array, bounds, samples)
    else:
        tree = build(array, bounds[0])
        keys = _unmeasured(tree.indices), _unmeasured(tree.earliest)
        threads.run(_sample, len(counts), 1, array, bounds, samples, tree, *keys)
    return torch.from_numpy(samples)


@inline
def _places(bounds: np.ndarray, cloud: int) -> range:
    """Where a cloud's samples go. There are no more of them than it has points."""
    size = bounds[0, cloud + 1] - bounds[0, cloud]
    return range(bounds[1, cloud], min(bounds[1, cloud + 1], bounds[1, cloud] + size))


@kernel
def _sweep(queue: np.ndarray, points: np.ndarray, bounds: np.ndarray, samples: np.ndarray) -> None:
    for cloud, _ in threads.claim(queue):
        start, stop = bounds[0, cloud], bounds[0, cloud + 1]
        tiles = tiled(points[start:stop], 0)
        gaps = aligned(len(tiles), np.float32)
        for slot in range(gaps.size):
            gaps[slot // WIDTH, slot % WIDTH] = np.inf if slot < stop - start else SPENT
        slot = 0
        for place in _places(bounds, cloud):
            samples[place] = index = start + slot
            gaps[slot // WIDTH, slot % WIDTH] = SPENT
            sample = point(points, index)
            # Each lane keeps its widest gap, and the first tile that has it.
            widest, holder = spread(np.float32(SPENT)), spread(np.int32(0))
            for tile in range(len(tiles)):
                narrowed = minimum(load(gaps, tile), to_points(tiles, tile, sample))
                store(gaps, tile, narrowed)
                holder = where(widest < narrowed, tile, holder)
                widest = maximum(widest, narrowed)
            holder = where(widest == highest(widest), holder, NO_INDEX)
            slot = lowest(holder) * WIDTH + first(bits(holder == lowest(holder)))


@kernel
def _unmeasured(indices: np.ndarray) -> np.ndarray:
    keys = aligned(len(indices), np.int64)
    for row in range(len(indices)):
        store(keys, row, where(load(indices, row) == NO_INDEX, SPENT, spread(UNMEASURED)))
    return keys


@kernel
def _sample(
    queue: np.ndarray,
    points: np.ndarray,
    bounds: np.ndarray,
    samples: np.ndarray,
    tree: Tree,
    gaps: np.ndarray,
    widest: np.ndarray,
) -> None:
    path = np.empty((MAX_DEPTH, 2), np.int64)
    for cloud, _ in threads.claim(queue):
        index = bounds[0, cloud]
        for place in _places(bounds, cloud):
            samples[place] = index
            key = _narrow(tree, tree.roots[cloud], point(points, index), index, gaps, widest, path)
            index = ~key & NO_INDEX


@inline
def _narrow(
    tree: Tree,
    node: int,
    sample: Point,
    index: int,
    gaps: np.ndarray,
    widest: np.ndarray,
    path: np.ndarray,
) -> int:
    """Narrows the gaps around a new sample, and returns the highest key that is left."""
    depth = 0
    todo = _affected(tree, node, sample, index, widest)
    while True:
        if todo:
            child = tree.children[node, first(todo)]
            if child >= 0:
                path[depth, 0], path[depth, 1] = node, todo
                node, depth = child, depth + 1
                todo = _affected(tree, node, sample, index, widest)
                continue
            indices = load(tree.indices, ~child)
            keys = minimum(
                load(gaps, ~child), pack(to_points(tree.tiles, ~child, sample), indices ^ -1)
            )
            keys = where(indices == index, SPENT, keys)
            store(gaps, ~child, keys)
        else:
            keys = load(widest, node)
            if depth == 0:
                return highest(keys)
            depth -= 1
            node, todo = path[depth, 0], path[depth, 1]
        widest[node, first(todo)] = highest(keys)
        todo &= todo - 1


@inline
def _affected(tree: Tree, node: int, sample: Point, index: int, widest: np.ndarray) -> int:
    """A bit for each child that may change.

    Once only duplicates are left, every gap is zero. The index in the key then singles out the
    child that holds the sample, so that the others are not visited over and over.
    """
    return bits(pack(to_boxes(tree, node, sample), ~index) <= load(widest, node))

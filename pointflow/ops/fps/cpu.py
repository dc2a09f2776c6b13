"""Farthest point sampling on a CPU, touching only the tiles that a new sample can affect.

A point's gap is its squared distance to the nearest sample. Its key holds the gap in the high half
and the complement of its index in the low half, so that the highest key is the next sample. Each
node keeps the highest key within each child. A child whose box is farther from the new sample
than its widest gap cannot change.
"""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from pointflow.ops.cpu import threads
from pointflow.ops.cpu.compiler import inline, kernel
from pointflow.ops.cpu.lanes import aligned, bits, first, highest, load, minimum, pack, store, where
from pointflow.ops.cpu.tree import MAX_DEPTH, NO_INDEX, Tree, as_array, build, to_boxes, to_points

# Keys: of a point that was picked or is not there, and of one that no sample has measured yet.
SPENT = -1
UNMEASURED = 2**63 - 1


def farthest_point_sample(points: Tensor, offsets: list[int], counts: list[int]) -> Tensor:
    """`counts[b]` samples of each cloud b, one cloud after another."""
    array, bounds = as_array(points), np.array(offsets)
    tree = build(array, bounds)
    gaps = np.where(tree.indices == NO_INDEX, SPENT, UNMEASURED)
    widest = np.where(tree.earliest == NO_INDEX, SPENT, UNMEASURED)
    starts = np.cumsum([0, *counts])
    samples = np.full(starts[-1], -1, np.int64)
    threads.run(_sample, len(counts), tree, array, bounds, gaps, widest, starts, samples)
    return torch.from_numpy(samples)


@kernel
def _sample(
    queue: np.ndarray,
    tree: Tree,
    points: np.ndarray,
    offsets: np.ndarray,
    gaps: np.ndarray,
    widest: np.ndarray,
    starts: np.ndarray,
    samples: np.ndarray,
) -> None:
    path = np.empty((MAX_DEPTH, 2), np.int64)
    for cloud in threads.claim(queue):
        index = offsets[cloud]
        count = min(starts[cloud + 1] - starts[cloud], offsets[cloud + 1] - index)
        for step in range(count):
            samples[starts[cloud] + step] = index
            sample = (points[index, 0], points[index, 1], points[index, 2])
            key = _narrow(tree, tree.roots[cloud], sample, index, gaps, widest, path)
            index = ~key & NO_INDEX


@inline
def _narrow(
    tree: Tree,
    node: int,
    sample: Any,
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
            keys = minimum(load(gaps, ~child), pack(to_points(tree, ~child, sample), indices ^ -1))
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
def _affected(tree: Tree, node: int, sample: Any, index: int, widest: np.ndarray) -> int:
    """A bit for each child that may change.

    Once only duplicates are left, every gap is zero. The index in the key then singles out the
    child that holds the sample, so that the others are not visited over and over.
    """
    return bits(pack(to_boxes(tree, node, sample), ~index) <= load(widest, node))

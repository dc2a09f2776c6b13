"""Ball query on a CPU: a plain scan if clouds are small or queries few, or else a tree search."""

from itertools import pairwise

import numpy as np
import torch
from torch import Tensor

from pointflow.ops.cpu import threads
from pointflow.ops.cpu.compiler import inline, kernel
from pointflow.ops.cpu.lanes import WIDTH, bits, first
from pointflow.ops.cpu.search import search
from pointflow.ops.cpu.tree import Point, as_array, point, tiled, to_points

# What the tree costs, counted in the distances that a scan computes in the same time.
COST_PER_QUERY = 2560
COST_PER_POINT = 256
# Distances that make it worth waking a thread.
JOB = 2**18
# A scan gathers the hits of this many tiles in one integer, so that it branches less often.
STRIDE = 4


def ball_query(
    points: Tensor,
    queries: Tensor,
    offsets: list[int],
    query_offsets: list[int],
    k: int,
    limit: float,
) -> Tensor:
    """The first k points whose squared distance is below `limit`."""
    clouds = zip(pairwise(offsets), pairwise(query_offsets), strict=True)
    pairs = sum((stop - start) * (end - begin) for (start, stop), (begin, end) in clouds)
    if pairs > COST_PER_QUERY * query_offsets[-1] + COST_PER_POINT * offsets[-1]:
        return search(points, queries, offsets, query_offsets, k, limit, nearest=False)[0]

    tiles = tiled(as_array(points), STRIDE)  # a tile may span two clouds
    indices = np.empty((query_offsets[-1], k), np.int64)
    bounds = np.array([offsets, query_offsets])
    step = len(indices) // max(1, pairs // JOB)
    threads.run(_scan, len(indices), step, tiles, as_array(queries), bounds, limit, indices)
    return torch.from_numpy(indices)


@kernel
def _scan(
    queue: np.ndarray,
    tiles: np.ndarray,
    queries: np.ndarray,
    bounds: np.ndarray,
    limit: float,
    indices: np.ndarray,
) -> None:
    cloud = 0
    for start, stop in threads.claim(queue):
        for row in range(start, stop):
            while row >= bounds[1, cloud + 1]:
                cloud += 1
            query = point(queries, row)
            count = _fill(tiles, bounds[0, cloud], bounds[0, cloud + 1], query, limit, indices[row])
            for rank in range(count, indices.shape[1]):
                indices[row, rank] = -1


@inline
def _fill(
    tiles: np.ndarray, start: int, stop: int, query: Point, limit: float, ball: np.ndarray
) -> int:
    """Writes the first points from `start` to `stop` that are in the ball. Returns their number."""
    count = 0
    for tile in range(start // WIDTH, (stop + WIDTH - 1) // WIDTH, STRIDE):
        hits = 0
        for step in range(STRIDE):
            hits |= bits(to_points(tiles, tile + step, query) < limit) << step * WIDTH
        while hits:
            index = tile * WIDTH + first(hits)
            hits &= hits - 1
            if start <= index < stop:
                ball[count] = index
                count += 1
                if count == len(ball):
                    return count
    return count
